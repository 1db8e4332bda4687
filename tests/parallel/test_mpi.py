import os

import h5py
import numpy as np
import pytest
from sample_files import save_map, write_gower_street
from support import hpcwl, lognormal, plan_of, started, stored, wait_for, write_deck

from hpcwl.formats import store
from hpcwl.pipeline.mocks import batches

SECTIONS = {
    "suites": {
        "main": lognormal(5, 6, S8={"uniform": [0.6, 0.9]}, A_IA={"uniform": [-1, 1]}),
        "turned": lognormal(1, 3, draws=2) | {"moves": "rotations"},
    },
    "statistics": {"moments": {}, "wph": {}, "scattering": {}, "power": {}},
}


@pytest.fixture(scope="module")
def lone(tmp_path_factory):
    """A deck, and the folder of its run on one rank with no launcher."""
    folder = tmp_path_factory.mktemp("lone")
    deck = write_deck(folder, **SECTIONS)
    hpcwl("run", deck, "-o", folder / "run")
    return deck, folder / "run"


def copy_of(lone, tmp_path):
    (tmp_path / "mocks.h5").write_bytes((lone[1] / "mocks.h5").read_bytes())
    return lone[0]


@pytest.mark.parametrize("ranks", [2, 3])
def test_vectors_are_bit_identical_on_any_number_of_ranks(lone, tmp_path, ranks):
    folder = tmp_path / "12:30 run"
    hpcwl("run", lone[0], "-o", folder, ranks=ranks)
    vectors = stored(folder)
    assert vectors.tobytes() == stored(lone[1]).tobytes()
    assert np.isfinite(vectors).all()
    assert len(np.unique(vectors[:, 0])) == len(vectors) == 36


def test_few_skies_are_shared_out_by_placement(tmp_path):
    plan = plan_of(tmp_path, suites={"main": lognormal(5, 16)})
    sizes = [len(batch.rows) for batch in batches(plan, np.zeros(80, bool), 4)]
    assert sizes == [16] * 4 + [4] * 4


def test_a_killed_run_resumes_on_other_ranks(lone, tmp_path):
    with started("run", lone[0], "-o", tmp_path) as running:
        wait_for(
            lambda: (tmp_path / "mocks.h5").exists() and stored(tmp_path, "checksums").any(),
            running,
        )
    left = (~store.finished(tmp_path / "mocks.h5")).sum()
    assert 0 < left < 36
    assert f"mocks: {left} to do" in hpcwl("run", lone[0], "-o", tmp_path, ranks=2)
    assert stored(tmp_path).tobytes() == stored(lone[1]).tobytes()


def test_a_damaged_row_is_made_again(lone, tmp_path):
    deck = copy_of(lone, tmp_path)
    with h5py.File(tmp_path / "mocks.h5", "r+") as file:
        file["vectors"][8, 100] *= 2
    assert "mocks: 1 to do" in hpcwl("run", deck, "-o", tmp_path)
    assert stored(tmp_path).tobytes() == stored(lone[1]).tobytes()


def test_a_suite_grows_and_shrinks_without_losing_mocks(lone, tmp_path):
    deck = copy_of(lone, tmp_path)
    smaller = "--set", "suites.main.skies=2", "--set", "suites.main.placements=7"
    assert "mocks: 2 to do" in hpcwl("run", deck, "-o", tmp_path, *smaller)
    assert "all 36 are finished" in hpcwl("run", deck, "-o", tmp_path)
    assert stored(tmp_path)[:36].tobytes() == stored(lone[1]).tobytes()
    assert stored(tmp_path, "parameters")[:36].tobytes() == stored(lone[1], "parameters").tobytes()
    assert stored(tmp_path, "index")["placement"][36:].tolist() == [6, 6]


def test_a_change_that_would_mix_unlike_mocks_is_refused(lone, tmp_path):
    deck = copy_of(lone, tmp_path)
    changes = "--set", "statistics.power.bands=3", "--set", "suites.main.parameters.w=-0.9"
    said = hpcwl("run", deck, "-o", tmp_path, *changes, status=2)
    assert "statistics.power.bands: is 3, but was 12" in said
    assert "suites.main.parameters.w: is -0.9, but was -1.0" in said
    assert (tmp_path / "mocks.h5").read_bytes() == (lone[1] / "mocks.h5").read_bytes()


def test_an_error_on_one_rank_ends_the_job_and_keeps_finished_mocks(tmp_path):
    rng = np.random.default_rng(0)
    suite = write_gower_street(
        tmp_path, range(1, 8), [0, 0.5, 1, 3], lambda *_: rng.poisson(50, 12 * 32**2)
    )
    shell = tmp_path / "sim00005/run.00004.lightcone.npy"
    whole = shell.read_bytes()
    deck = write_deck(tmp_path, suites={"main": suite | {"placements": 2}})
    shell.write_bytes(whole[:1000])
    said = hpcwl("run", deck, "-o", tmp_path / "run", ranks=3, status=2, timeout=120)
    assert f"{shell}: is not a whole shell" in said
    assert not (tmp_path / "run").exists()

    # Bad values show only when a rank reads them.
    np.save(shell, np.full(12 * 32**2, np.nan))
    said = hpcwl("run", deck, "-o", tmp_path / "run", ranks=3, status=2, timeout=120)
    assert "stopped, making the mock of suite main, sky 5, placement 0, draw 0" in said
    assert str(shell) in said
    assert "Rank " in said
    shell.write_bytes(whole)
    assert "mocks: 14 to do" not in hpcwl("run", deck, "-o", tmp_path / "run")
    assert np.isfinite(stored(tmp_path / "run")).all()


def test_lone_ranks_under_the_wrong_launcher_write_nothing(lone, tmp_path):
    environment = os.environ | {"SLURM_STEP_NUM_TASKS": "3"}
    said = hpcwl("run", lone[0], "-o", tmp_path / "run", status=2, env=environment)
    assert "started 3 tasks" in said
    assert not (tmp_path / "run").exists()


def test_mocks_that_are_not_finite_are_listed_and_dropped_only_on_request(tmp_path):
    s8 = np.linspace(0.5, 0.98, 25).round(2)
    rows = [f"{sky},0.3,{value}" for sky, value in enumerate(s8)]
    (tmp_path / "skies.csv").write_text("\n".join(["sky,Omega_m,S8", *rows]))
    for sky, value in enumerate(s8):
        kappa = np.random.default_rng(sky).normal(0, 1e20 if value > 0.9 else 0.01, 12 * 32**2)
        save_map(tmp_path / f"{sky}.fits", kappa)
    suite = {"kind": "sphere_maps", "path": ".", "pattern": "{sky}.fits", "table": "skies.csv"}
    survey = {"preset": "des_like", "source_planes": 1.0, "density_arcmin2": 5, "sigma_e": 0.3}
    deck = write_deck(tmp_path, survey=survey, suites={"main": suite | {"placements": 8}})
    said = hpcwl("run", deck, "-o", tmp_path / "run", ranks=2, status=2)
    assert "32 mocks have entries that are not finite, with S8 0.92 to 0.98" in said
    assert "[21, 22, 23, 24]" in said
    skip = "--set", "suites.main.skip=[21, 22, 23, 24]"
    assert "all 168 are finished" in hpcwl("run", deck, "-o", tmp_path / "run", *skip)
