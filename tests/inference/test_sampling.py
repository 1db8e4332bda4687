import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from hpcwl.distributions import LogUniform, Normal, Uniform
from hpcwl.inference.sampling import sample_posterior

SQUARE = [Uniform(0, 1)] * 2


def gaussian(mean, std):
    return lambda points: -0.5 * (((points - mean) / std) ** 2).sum(axis=1)


def sample(log_likelihood, priors, seed=0, **options):
    def guarded(points):
        for prior, values in zip(priors, points.T, strict=True):
            assert np.all((values >= prior.low) & (values <= prior.high))
        return log_likelihood(points)

    return sample_posterior(guarded, priors, np.random.default_rng(seed), **options)


@pytest.mark.parametrize("count", [1, 4, 12])
def test_correlated_gaussian_in_mixed_units(count):
    units = np.logspace(-16, 2, count)
    correlation = 0.8 ** np.abs(np.subtract.outer(range(count), range(count)))
    exact = multivariate_normal(np.zeros(count), correlation)
    priors = [Uniform(-20 * unit, 40 * unit) for unit in units]
    chain = sample(lambda x: np.atleast_1d(exact.logpdf(x / units)), priors, walkers=64)
    assert chain.converged
    assert chain.effective_samples >= 64 * 50
    error = 4 / np.sqrt(chain.effective_samples)
    np.testing.assert_allclose((chain.samples / units).mean(axis=0), 0, atol=error)
    np.testing.assert_allclose(np.cov((chain.samples / units).T), correlation, atol=1.5 * error)
    expected = exact.logpdf(chain.samples / units) - np.log(60 * units).sum()
    np.testing.assert_allclose(chain.log_posterior, expected)


def test_priors_shape_the_posterior():
    chain = sample(gaussian([2, 0], [1, np.inf]), [Normal(0, 1), LogUniform(1, 10)])
    first, second = chain.samples[:, 0], np.log10(chain.samples[:, 1])
    assert (first.mean(), first.std()) == pytest.approx((1, 0.5**0.5), abs=0.03)
    assert (second.mean(), second.std()) == pytest.approx((0.5, 12**-0.5), abs=0.015)


def test_walkers_are_rescued_from_a_false_island():
    peak, bump = gaussian([0.995, 0.5], 0.001), gaussian([0.2, 0.2], 0.1)
    chain = sample(lambda x: np.logaddexp(peak(x), bump(x) - 50), SQUARE)
    assert chain.converged
    np.testing.assert_allclose(chain.samples.mean(axis=0), [0.995, 0.5], atol=1e-4)
    np.testing.assert_allclose(chain.samples.std(axis=0), 0.001, rtol=0.05)


def test_stranded_walkers_leave_the_chain_unconverged():
    peak, bump = gaussian([0.995, 0.5], 0.001), gaussian([0.2, 0.2], 0.1)
    chain = sample(lambda x: np.logaddexp(peak(x), bump(x) - 50), SQUARE, max_steps=100)
    assert np.any(chain.samples[:, 0] < 0.5)
    assert not chain.converged


def test_two_modes_get_their_true_shares():
    left, right = gaussian([0.2, 0.3], 0.03), gaussian([0.8, 0.6], 0.03)
    chain = sample(lambda x: np.logaddexp(left(x), right(x) + np.log(3)), SQUARE, walkers=48)
    assert chain.converged
    assert np.mean(chain.samples[:, 0] > 0.5) == pytest.approx(0.75, abs=0.03)


def test_observation_50_sigma_outside_the_prior_piles_up_at_its_edge():
    chain = sample(gaussian([1 + 50 * 0.02, 0.5], 0.02), SQUARE)
    assert chain.converged
    assert chain.samples[:, 0].max() <= 1
    assert 1 - chain.samples[:, 0].mean() == pytest.approx(0.02 / 50, rel=0.06)


def test_walkers_avoid_zero_likelihood():
    chain = sample(lambda x: np.where(x[:, 0] < 0.1, 0, -np.inf), SQUARE[:1])
    assert np.isfinite(chain.log_posterior).all()
    assert chain.samples.mean() == pytest.approx(0.05, abs=0.002)


@pytest.mark.parametrize("max_steps", [1, 2, 130])
def test_short_chain_is_marked_unconverged(max_steps):
    chain = sample(gaussian(0.5, 0.1), SQUARE, max_steps=max_steps)
    assert (chain.steps, chain.converged) == (max_steps, False)
    assert len(chain.samples) == len(chain.log_posterior) >= 128


def test_chain_depends_on_its_generator_alone():
    first, again, other = (
        sample(lambda x: norm.logpdf(x[:, 0]), SQUARE, seed, max_steps=20) for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first.samples, again.samples)
    assert not np.array_equal(first.samples, other.samples)


@pytest.mark.parametrize(
    ("log_likelihood", "options", "message"),
    [
        (lambda x: np.where(x[:, 0] > 0.9, np.nan, 0), {}, "is nan at"),
        (lambda x: np.full(len(x), -np.inf), {}, "zero at all but 0"),
        (lambda x: x, {}, "one value for each"),
        (gaussian(0, 1), {"walkers": 4}, "at least 6"),
        (gaussian(0, 1), {"max_steps": 0}, "must be positive"),
    ],
)
def test_bad_input_is_refused(log_likelihood, options, message):
    with pytest.raises(ValueError, match=message):
        sample(log_likelihood, SQUARE, **options)


def test_an_interrupted_chain_prints_no_walker(capsys):
    calls = iter(range(5))

    def log_likelihood(points):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return -(points[:, 0] ** 2)

    with pytest.raises(KeyboardInterrupt):
        sample_posterior(log_likelihood, [Uniform(-1, 1)], np.random.default_rng(0), walkers=8)
    assert capsys.readouterr() == ("", "")
