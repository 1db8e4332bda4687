"""The power of a Gaussian likelihood whose width is known to be wrong."""

import numpy as np
import pytest

from hpcwl.inference.tempering import tempering_power


def power(claimed, slopes=(1, 1), sky_count=4000):
    """Of data with noise 0.01 and a likelihood that claims `claimed` times that."""
    rng, mixing = np.random.default_rng(0), np.array([[1, 0.9], [0.2, 1]])
    truths, response = rng.normal(size=(4000, 2)), np.diag(slopes) @ mixing
    data = truths @ response + rng.normal(0, 0.01, truths.shape)

    def log_density(points):
        return -np.sum(((data - points @ response) / (0.01 * claimed)) ** 2, 1) / 2

    return tempering_power(log_density, truths, np.ones(2), np.arange(4000) % sky_count)


@pytest.mark.parametrize(("claimed", "expected"), [(0.5, 0.25), (0.8, 0.64), (1, 1), (2, 1)])
@pytest.mark.parametrize("slopes", [(1, 1), (1, 0)])
def test_it_restores_a_narrow_likelihood_and_never_sharpens_one(claimed, expected, slopes):
    assert power(claimed, slopes) == pytest.approx(expected, rel=0.06)


def test_without_information_or_a_second_sky_nothing_changes():
    assert power(0.5, slopes=(0, 0)) == power(0.5, sky_count=1) == 1
