"""Run folders that released versions wrote, less their figure. 0.1.0 is commit cfe07ea."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import hpcwl, stored

from hpcwl import load


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("0.1.0.tar.xz"), tmp_path / "run")
    return tmp_path / "run"


def test_its_chains_and_likelihoods_open_and_agree(folder):
    run = load(folder)
    assert (run.blind, run.vectors.shape, run.observation.shape) == (False, (60, 6), (6,))
    for name in run.analyses:
        s8, stored_values = run.chain(name)["S8"], np.loadtxt(folder / f"chains/{name}.txt")[:, 1]
        assert s8.mean() == pytest.approx(run.summary["analyses"][name]["parameters"]["S8"]["mean"])
        np.testing.assert_allclose(
            run.likelihood(name)(S8=s8), np.log(0.4) - stored_values, atol=1e-5
        )


def test_its_deck_resumes_with_the_same_mocks_models_and_posterior(folder):
    before, vectors = load(folder).summary["analyses"], stored(folder)
    said = hpcwl("run", folder / "deck.toml", "-o", folder, "--until", "sample")
    assert [line.split(":")[0] for line in said.splitlines() if "to do" in line] == ["chains"]
    assert stored(folder).tobytes() == vectors.tobytes()
    for name, result in before.items():
        found, was = load(folder).chain(name)["S8"], result["parameters"]["S8"]
        assert found.mean() == pytest.approx(was["mean"], abs=0.3 * was["std"])
