"""Whole runs, as a user starts them."""

import json
import os
import pty
import re
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from getdist import loadMCSamples
from sample_files import write_cosmogrid, write_gower_street, write_metacal
from support import DECKS, command, hpcwl, stored

from hpcwl import load
from hpcwl.inference.compression import compress
from hpcwl.pipeline.models import Model, load_weights

SMOKE = DECKS / "smoke.toml"
QUICK = 'validation.skip=["fit", "bins", "nulls", "estimators", "contents"]'


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A smoke run in its default folder, on three ranks of which two train."""
    home = tmp_path_factory.mktemp("smoke")
    hpcwl("run", SMOKE, "--set", "inference.ranks=2", ranks=3, cwd=home)
    return home / "runs/smoke"


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def test_the_summary_agrees_with_getdist_and_the_store(finished):
    result = summary_of(finished)["analyses"]["all"]
    chain = loadMCSamples(str(finished / "chains/all"), no_cache=True)
    s8 = result["parameters"]["S8"]
    assert (s8["mean"], s8["std"]) == pytest.approx((chain.mean("S8"), chain.std("S8")))
    assert np.mean((chain["S8"] > s8["lower"]) & (chain["S8"] < s8["upper"])) == pytest.approx(
        0.68, abs=0.01
    )
    assert result["fom"] == pytest.approx(np.linalg.det(chain.cov(["S8", "Omega_m"])) ** -0.5, 1e-2)
    np.testing.assert_allclose(
        chain["sigma_8"] * np.sqrt(chain["Omega_m"] / 0.3), chain["S8"], 1e-6
    )
    assert chain.ranges.getUpper("S8") == 1.0
    assert s8["truth"] == stored(finished, "parameters")["S8"][0]
    assert all(check["passed"] for check in summary_of(finished)["checks"])
    assert (finished / "corner.png").read_bytes().startswith(b"\x89PNG")
    with h5py.File(finished / "mocks.h5") as file:
        assert file["vectors"].shape == (len(file["index"]), len(file["labels"]))
        assert file.attrs["format_version"] == 1
    for path in (finished / "models").glob("*.npz"):
        assert all(array.dtype.kind in "fiub" for array in np.load(path).values())


def test_each_training_mock_is_summarised_by_the_fold_that_left_its_sky_out(finished):
    model, skies = Model.load(finished / "models", "all"), stored(finished, "index")["sky"]
    assert sorted(sky for one in model.compressors for sky in one.fold) == list(range(1, 9))
    vectors = stored(finished)
    summaries, each = model.summarise(vectors, skies), []
    for one in model.compressors:
        weights, unseen = load_weights(model.folder / one.file), np.isin(skies, one.fold)
        each.append(compress(weights, vectors[:, one.entries]))
        np.testing.assert_array_equal(summaries[unseen], each[-1][unseen])
        seen = stored(finished, "parameters")["S8"][~unseen & (skies > 0)]
        assert weights["output_mean"][1] == pytest.approx(seen.mean())
    np.testing.assert_allclose(model.summarise(vectors), np.mean(each, 0))


def test_training_on_one_rank_from_the_filled_in_deck_gives_the_same_posterior(finished, folder):
    shutil.rmtree(folder / "models")
    shutil.rmtree(folder / "chains")
    hpcwl("run", finished / "deck.toml", "-o", folder, "--until", "sample")
    assert (folder / "chains/all.txt").read_bytes() == (finished / "chains/all.txt").read_bytes()


def test_a_second_run_redoes_only_what_changed(finished, folder):
    assert "to do" not in hpcwl("run", SMOKE, "-o", folder, "--set", "inference.ranks=2")
    said = hpcwl(
        "run", SMOKE, "-o", folder, "--set", "analyses.all.priors.Omega_m=0.3", "--set", QUICK
    )
    redone = [line.split(":")[0] for line in said.splitlines() if "to do" in line]
    assert redone == ["chains", "figures"]
    result = summary_of(folder)["analyses"]["all"]
    assert (list(result["parameters"]), result["fom"]) == (["S8", "sigma_8"], None)
    said = hpcwl(
        "run", SMOKE, "-o", folder, "--set", "observation.placements=[1]", "--until", "sample"
    )
    assert "chains: 1 to do" in said
    assert load(folder).chain("all")["S8"].mean() != load(finished).chain("all")["S8"].mean()


def test_the_cost_is_estimated_for_any_number_of_ranks(tmp_path):
    said = hpcwl(
        "check",
        SMOKE,
        "--ranks",
        64,
        "--set",
        "validation.null_mocks=44",
        "--set",
        'validation.skip=["bins", "fit", "contents"]',
        cwd=tmp_path,
    )
    stages = dict(re.findall(r"(?m)^  (\w+) +0:(\d\d:\d\d)$", said))
    assert list(stages) == ["start", "mocks", "train", "sample", "validate", "report"]
    assert re.search(
        r"core-hours: [\d.]+\nmemory per rank: [01]\.\d\d GB.*\ndisk: \d\.\d MB\nRanks sleep", said
    )
    assert not list(tmp_path.iterdir())


def test_no_file_of_the_users_is_overwritten_and_no_stale_summary_stays(folder, tmp_path):
    (tmp_path / "deck.toml").write_text("mine")
    assert "would be overwritten" in hpcwl("run", SMOKE, "-o", tmp_path, status=2)
    assert (tmp_path / "deck.toml").read_text() == "mine"
    hpcwl("run", SMOKE, "-o", folder, "--set", "observation.placements=[2]", "--until", "observe")
    assert not (folder / "summary.json").exists()


def test_an_earlier_chain_that_getdist_would_merge_is_refused(folder):
    shutil.copy(folder / "chains/all.txt", folder / "chains/all_2.txt")
    both = loadMCSamples(str(folder / "chains/all"), no_cache=True)
    assert both.numrows == 2 * len(load(folder).chain("all")["S8"])
    assert "all_2.txt" in hpcwl("run", SMOKE, "-o", folder, status=2)


def test_an_unconverged_chain_fails_its_check_with_all_output_written(folder):
    said = hpcwl(
        "run",
        SMOKE,
        "-o",
        folder,
        "--set",
        "inference.max_steps=20",
        "--set",
        QUICK,
        ranks=2,
        status=3,
    )
    assert said.count("FAILED: convergence of all") == 1
    assert summary_of(folder)["checks"][0]["passed"] is False
    assert "FAIL" in (folder / "report.html").read_text()


def test_a_terminal_gets_a_progress_bar_and_until_stops_early(tmp_path):
    screen, terminal = pty.openpty()
    arguments = "run", SMOKE, "--until", "observe", "--set", "suites.training.placements=1"
    environment = os.environ | {"TERM": "xterm"}
    running = subprocess.Popen(command(*arguments), stdout=terminal, cwd=tmp_path, env=environment)
    os.close(terminal)
    shown = subprocess.run(["cat"], stdin=screen, capture_output=True).stdout.decode()
    assert running.wait() == 0
    assert "100%" in shown
    assert "9/9" in shown
    written = {path.name for path in (tmp_path / "runs/smoke").iterdir()}
    assert written == {".running", "deck.toml", "history.json", "mocks.h5", "observation.csv"}


def test_the_papers_deck_runs_on_files_in_the_public_layouts(tmp_path):
    rng = np.random.default_rng(0)
    runs = list(range(1, 13))
    write_gower_street(tmp_path, runs, [0, 0.3, 1, 3], lambda *_: rng.poisson(900, 12 * 64**2))
    (tmp_path / "runs.csv").rename(tmp_path / "gower_street_runs.csv")
    count = 40_000
    galaxies = {"ra": rng.uniform(0, 60, count), "dec": rng.uniform(-50, -10, count)}
    galaxies |= {name: rng.normal(0, 0.26, count) for name in ("e1", "e2")}
    galaxies |= {"weight": np.ones(count), "bin": rng.integers(1, 5, count)}
    write_metacal(tmp_path, galaxies, rng)
    z = np.linspace(0.005, 2.995, 300)
    extensions = [fits.PrimaryHDU()]
    shifts = {f"nz_source_realisation_{i}": 0.01 * (i - 2) for i in range(5)}
    for name, shift in ({"nz_source": 0} | shifts).items():
        bins = {f"BIN{i}": np.exp(-20 * (z - i / 4 - shift) ** 2) for i in range(1, 5)}
        extensions.append(fits.BinTableHDU(Table({"Z_MID": z} | bins), name=name))
    fits.HDUList(extensions).writeto(
        tmp_path / "2pt_NG_final_2ptunblind_02_26_21_wnz_maglim_covupdate.fits"
    )
    write_cosmogrid(
        tmp_path / "fiducial/cosmo_fiducial/run_0000",
        [0, 0.3, 1, 3],
        rng.poisson(900, (3, 12 * 64**2)),
    )
    smaller = {
        "maps": "{nside = 32}",
        "suites.gower_street.placements": 4,
        "observation.skies": [6],
        "inference.parameters": '["Omega_m", "dz_2"]',
        "inference.priors": "{Omega_m.uniform = [0.22, 0.32], dz_2.uniform = [-0.01, 0.01]}",
        "inference.max_epochs": 2,
        "inference.walkers": 16,
    }
    settings = [part for key, value in smaller.items() for part in ("--set", f"{key}={value}")]
    environment = os.environ | dict.fromkeys(["GOWER_STREET", "COSMOGRID", "DES_Y3"], str(tmp_path))
    said = hpcwl(
        "run",
        DECKS / "des_y3.toml",
        "-o",
        tmp_path / "run",
        "--until",
        "sample",
        *settings,
        ranks=2,
        env=environment,
    )
    assert "compressors: 12 to do" in said  # Six statistics, two parameters, shared by all rows.
    run = load(tmp_path / "run")
    assert [list(run.chain(name)) for name in run.analyses] == [["Omega_m", "dz_2"]] * 6
    assert set(run.index["variant"]) == {"baseline", "baryons", "low_bias", "high_bias"}
