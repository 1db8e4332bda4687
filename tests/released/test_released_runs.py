"""Run folders that released versions wrote, less their figures.

0.1.0 is commit cfe07ea, and 0.2.0 is 264adfa.
"""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import hpcwl, stored

from hpcwl import load


@pytest.fixture
def folder(tmp_path):
    return unpacked("0.1.0", tmp_path)


def unpacked(version, place):
    shutil.unpack_archive(Path(__file__).with_name(f"{version}.tar.xz"), place / "run")
    return place / "run"


def test_its_chains_and_likelihoods_open_and_agree(folder):
    run = load(folder)
    assert (run.blind, run.vectors.shape, run.observation.shape) == (False, (60, 6), (6,))
    for name in run.analyses:
        s8, stored_values = run.chain(name)["S8"], np.loadtxt(folder / f"chains/{name}.txt")[:, 1]
        assert s8.mean() == pytest.approx(run.summary["analyses"][name]["parameters"]["S8"]["mean"])
        np.testing.assert_allclose(
            run.likelihood(name)(S8=s8), np.log(0.4) - stored_values, atol=1e-5
        )


def test_its_deck_resumes_with_the_same_mocks_compressors_and_posterior(folder):
    before, vectors = load(folder).summary["analyses"], stored(folder)
    said = hpcwl("run", folder / "deck.toml", "-o", folder, "--until", "sample")
    redone = [line.split(":")[0] for line in said.splitlines() if "to do" in line]
    assert redone == ["likelihoods", "chains"]
    assert stored(folder).tobytes() == vectors.tobytes()
    for name, result in before.items():
        found, was = load(folder).chain(name)["S8"], result["parameters"]["S8"]
        assert found.mean() == pytest.approx(was["mean"], abs=0.3 * was["std"])


def test_a_run_of_0_2_0_opens_and_its_lost_mocks_are_made_again_alike(tmp_path):
    folder = unpacked("0.2.0", tmp_path)
    run, vectors = load(folder), stored(folder)
    was, chain = run.summary["analyses"]["all"]["parameters"]["S8"], run.chain("all")
    assert chain["S8"].mean() == pytest.approx(was["mean"])
    found = run.likelihood("all")(S8=chain["S8"], Omega_m=chain["Omega_m"])
    assert np.std(found + np.loadtxt(folder / "chains/all.txt")[:, 1]) < 1e-4
    with h5py.File(folder / "mocks.h5", "r+") as file:
        file["checksums"][4:12] = 0
    assert "mocks: 8 to do" in hpcwl("run", folder / "deck.toml", "-o", folder, "--until", "sample")
    scatter = np.sqrt(vectors.reshape(9, 4, -1).astype(float).var(1, ddof=1).mean(0))
    moved = np.sqrt(np.mean(((stored(folder) - vectors)[4:12] / scatter) ** 2, 0))
    assert 0 < moved.max() < 0.03
    assert load(folder).chain("all")["S8"].mean() == pytest.approx(
        was["mean"], abs=0.5 * was["std"]
    )
