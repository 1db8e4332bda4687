from functools import partial

import numpy as np
import pytest
from scipy.stats import kstest, norm, truncnorm

from hpcwl.distributions import Normal, Uniform
from hpcwl.inference.sampling import sample_posterior
from hpcwl.validation.calibration import LEVELS, Calibration, prior_weights
from hpcwl.validation.coverage import truth_quantiles

PRIORS = [Uniform(0.1, 0.5), Normal(70, 5)]
NOISE = np.array([0.01, 1.0])


def gaussian(summary, parameters, shift=0.0, width=1.0):
    return -0.5 * ((((parameters - summary) / NOISE - shift) / width) ** 2).sum(axis=1)


def mocks(rng, count):
    truths = np.column_stack([prior.quantile(rng.random(count)) for prior in PRIORS])
    return rng.normal(truths, NOISE), truths


def test_quantiles_and_widths_match_the_exact_posterior():
    rng = np.random.default_rng(0)
    summaries, truths = mocks(rng, 50)
    result = truth_quantiles(gaussian, summaries, truths, PRIORS, rng)
    cut = truncnorm(*(np.array([[0.1], [0.5]]) - summaries[:, 0]) / 0.01, summaries[:, 0], 0.01)
    shrunk = norm((25 * summaries[:, 1] + 70) / 26, np.sqrt(25 / 26))
    assert result.effective_samples.min() >= 1000
    for column, exact in enumerate([cut, shrunk]):
        expected = exact.cdf(truths[:, column])
        np.testing.assert_allclose(result.quantiles[:, column], expected, atol=0.06)
        np.testing.assert_allclose(result.stds[:, column], exact.std(), rtol=0.1)


@pytest.mark.parametrize(
    ("fault", "passes"), [({}, True), ({"shift": 1}, False), ({"width": 0.5}, False)]
)
def test_only_exact_posteriors_have_uniform_quantiles(fault, passes):
    rng = np.random.default_rng(1)
    summaries, truths = mocks(rng, 300)
    result = truth_quantiles(partial(gaussian, **fault), summaries, truths, PRIORS, rng)
    for levels in *result.quantiles.T, result.regions, result.tarp:
        assert (kstest(levels, "uniform").pvalue > 1e-3) == passes
        assert (Calibration.of(levels, np.ones(300), np.arange(300)).p_value > 1e-3) == passes


def test_agrees_with_the_chain_on_a_curved_bimodal_posterior():
    def log_likelihood(summary, points):
        model = np.c_[points[:, 0] + 0.3 * points[:, 1] ** 2, points[:, 1] ** 2, points[:, 2]]
        return -0.5 * (((model - summary) / [0.03, 0.1, 0.5]) ** 2).sum(axis=1)

    rng = np.random.default_rng(2)
    priors, summary, truth = [Uniform(-1, 1)] * 3, np.array([0.3, 0.35, 0.8]), [0.2, 0.55, 0.4]
    result = truth_quantiles(log_likelihood, [summary], [truth], priors, rng)
    samples = sample_posterior(partial(log_likelihood, summary), priors, rng, walkers=48).samples
    np.testing.assert_allclose(result.quantiles[0], (samples < truth).mean(axis=0), atol=0.06)
    np.testing.assert_allclose(result.stds[0], samples.std(axis=0), rtol=0.1)


def test_narrow_posterior_of_eight_parameters_is_found_reproducibly():
    def log_likelihood(summary, points):
        return -0.5 * (((points - summary) / 0.01) ** 2).sum(axis=1)

    summaries = np.linspace(0.1, 0.9, 8)[None]
    arguments = (log_likelihood, summaries, summaries + 0.01, [Uniform(0, 1)] * 8)
    result, again = (truth_quantiles(*arguments, np.random.default_rng(3)) for _ in range(2))
    np.testing.assert_allclose(result.quantiles, norm.cdf(1), atol=0.05)
    np.testing.assert_allclose(result.stds, 0.01, rtol=0.1)
    np.testing.assert_array_equal(result.quantiles, again.quantiles)


def test_posterior_too_thin_to_sample_is_refused():
    def ring(summary, points):
        return -0.5 * ((np.hypot(*points.T) - summary) / 1e-5) ** 2

    with pytest.raises(ValueError, match=r"Test mock 0 reached \d+ of 1000"):
        truth_quantiles(ring, [[0.5]], [[0.5, 0]], [Uniform(-1, 1)] * 2, np.random.default_rng(4))


def test_bad_input_is_refused():
    rng = np.random.default_rng(5)
    summaries, truths = mocks(rng, 3)
    with pytest.raises(ValueError, match="2 columns but there are 1 priors"):
        truth_quantiles(gaussian, summaries, truths, PRIORS[:1], rng)
    summaries[1, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        truth_quantiles(gaussian, summaries, truths, PRIORS, rng)


def test_regions_match_the_gaussians_own():
    rng = np.random.default_rng(6)
    truths = np.array([0.3, 70]) + NOISE * rng.normal(size=(40, 2))
    flat = [Uniform(0.1, 0.5), Uniform(50, 90)]
    result = truth_quantiles(gaussian, np.tile([0.3, 70], (40, 1)), truths, flat, rng)
    exact = -np.expm1(gaussian(np.array([0.3, 70]), truths))
    assert np.std(result.regions - exact) < 0.06


@pytest.mark.parametrize(("skies", "shared"), [(8, 0.7), (20, 0.3), (60, 1.0), (60, 0.0)])
def test_the_band_allows_for_mocks_that_share_a_sky(skies, shared):
    rng, sky = np.random.default_rng(7), np.repeat(np.arange(skies), 12)
    honest, naive = [], []
    for _ in range(400):
        z = shared**0.5 * rng.normal(size=skies)[sky] + (1 - shared) ** 0.5 * rng.normal(
            size=len(sky)
        )
        weights = rng.uniform(0.5, 2, skies)[sky]
        honest.append(Calibration.of(norm.cdf(z), weights, sky))
        naive.append(Calibration.of(norm.cdf(z), weights, np.arange(len(sky))).p_value)
    assert np.mean([one.p_value < 0.02 for one in honest]) <= 0.03
    assert (np.mean(np.less(naive, 0.02)) > 0.1) == (shared > 0)
    scatter = np.std([one.covered(np.array([0.68]))[0] for one in honest])
    assert np.mean([one.error(0.68) for one in honest]) == pytest.approx(scatter, rel=0.25)
    low, high = honest[0].band(LEVELS, honest[0].p_value * 0.9)
    assert (
        (low - 1e-3 <= honest[0].covered(LEVELS)) & (honest[0].covered(LEVELS) <= high + 1e-3)
    ).all()


def test_weights_turn_any_design_into_draws_from_the_prior():
    rng = np.random.default_rng(8)
    design = np.column_stack([0.05 + 0.5 * rng.beta(2, 2, 4000), rng.uniform(50, 90, 4000)])
    weights = prior_weights(design, PRIORS)
    assert not weights[(design[:, 0] < 0.1) | (design[:, 0] > 0.5)].any()
    np.testing.assert_allclose(np.average(design, 0, weights), [0.3, 70], rtol=0.01)
    stds = np.sqrt(np.diag(np.cov(design.T, aweights=weights)))
    np.testing.assert_allclose(stds, [0.4 / 12**0.5, 5], rtol=0.04)
