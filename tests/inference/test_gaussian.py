import numpy as np
import pytest
from scipy.stats import kstest

from hpcwl.inference.emulator import Emulator, noise_share
from hpcwl.inference.gaussian import GaussianLikelihood, change, fit_response, whitening_of

LOGGED = np.array([True, False])


def polynomial(points):
    x, y = np.log(points[:, 0]), points[:, 1]
    return np.column_stack([3 + x**3 - x * y**2, y - 0.5 + x * y])


def design(rng, count=40):
    return rng.uniform([0.1, -1], [0.7, 1], (count, 2))


def test_the_emulator_recovers_a_polynomial_in_the_logarithm():
    rng = np.random.default_rng(0)
    points, others = design(rng), design(rng)
    for order, exact in (2, False), (3, True), (6, True):
        emulator = Emulator.fit(points, polynomial(points), order, LOGGED)
        assert np.allclose(emulator(others), polynomial(others), atol=1e-6) == exact
    with pytest.raises(ValueError, match="only 40 of the 45 terms"):
        Emulator.fit(points, polynomial(points), 8, LOGGED)


def test_left_out_residuals_equal_refitting_without_each_sky():
    rng = np.random.default_rng(1)
    skies = np.repeat(np.arange(20), 3)
    points = design(rng, 20)[skies]
    vectors = polynomial(points) + rng.normal(0, 0.1, (60, 2))
    found = Emulator.fit(points, vectors, 2, LOGGED).left_out_residuals(points, vectors, skies)
    for sky in 0, 7:
        others = Emulator.fit(points[skies != sky], vectors[skies != sky], 2, LOGGED)
        np.testing.assert_allclose(found[sky], (vectors - others(points))[skies == sky].mean(0))


@pytest.mark.parametrize(("noise", "low", "high"), [(0.002, 0, 0.01), (1.0, 0.4, np.inf)])
def test_noise_in_an_emulator_is_told_from_information(noise, low, high):
    rng = np.random.default_rng(2)
    points = design(rng)
    signal = np.hstack([polynomial(points), np.zeros((40, 100))])
    halves = [Emulator.fit(points, rng.normal(signal, noise), 3, LOGGED) for _ in range(2)]
    assert (
        low < noise_share(halves, np.array([0.3, 0.0]), np.array([0.01, 0.01]), np.eye(102)) < high
    )


def likelihood_of(mocks, slopes, **changes):
    """A mean that is linear in the parameters, with the fiducial mocks at 0."""
    count, entries = slopes.shape
    points = np.vstack([np.eye(count), -np.eye(count)])
    arrays = {
        "emulator": Emulator.fit(points, 10 + points @ slopes, 1, np.zeros(count, bool)),
        "emulated": np.arange(count),
        "responding": np.zeros(0, int),
        "responses": np.zeros((0, 2, entries)),
        "exponential": np.zeros(0, bool),
        "fiducial": np.zeros(count),
        "anchor": mocks.mean(0),
        "positive": np.zeros(entries, bool),
        "whitening": whitening_of(mocks),
        "mocks": len(mocks),
    }
    return GaussianLikelihood.load(GaussianLikelihood(**arrays | changes).save())


def test_few_mocks_still_give_calibrated_intervals_and_p_values():
    rng = np.random.default_rng(3)
    slopes, grid = rng.normal(size=(1, 30)), np.linspace(-3, 3, 601)[:, None]
    held, naive, p_values, misfit = [], [], [], []
    for _ in range(1000):
        likelihood = likelihood_of(rng.standard_normal((60, 30)), slopes)
        observed = rng.standard_normal(30)
        chi_squared = likelihood.chi_squared(observed, grid)
        for found, log_density in (
            (held, likelihood.log_likelihood(observed, grid)),
            (naive, -chi_squared / 2),
        ):
            density = np.exp(log_density - log_density.max())
            found.append(abs((density[:300].sum() + density[300] / 2) / density.sum() - 0.5) < 0.34)
        p_values.append(likelihood.p_value(chi_squared.min(), 1))
        misfit.append(likelihood.p_value(likelihood.chi_squared(2.5 * observed, grid).min(), 1))
    assert np.mean(held) == pytest.approx(0.68, abs=0.045)
    assert np.mean(naive) < 0.5
    assert kstest(p_values, "uniform").pvalue > 0.01
    assert np.median(misfit) < 1e-3


def test_a_mean_of_mocks_forecasts_the_errors_of_one():
    rng = np.random.default_rng(4)
    slopes, grid = rng.normal(size=(1, 30)), np.linspace(-3, 3, 601)[:, None]

    def variance(log_density):
        return np.cov(grid[:, 0], aweights=np.exp(log_density - log_density.max()), ddof=0)

    single, forecast, naive = [], [], []
    for _ in range(300):
        likelihood = likelihood_of(rng.standard_normal((60, 30)), slopes)
        observed = rng.standard_normal((50, 30))
        single.append(variance(likelihood.log_likelihood(observed[0], grid)))
        forecast.append(variance(likelihood.log_likelihood(observed.mean(0), grid, averaged=50)))
        naive.append(variance(likelihood.log_likelihood(observed.mean(0), grid)))
    assert np.mean(forecast) == pytest.approx(np.mean(single), rel=0.05)
    assert np.mean(naive) < 0.6 * np.mean(single)


def test_calibration_and_responses_are_ratios_or_differences():
    positive, base = np.array([True, False]), np.array([4.0, -1.0])

    def response(steps, means, exponential):
        return fit_response(
            np.array(steps),
            change(np.array(means), base, positive),
            positive,
            exponential=exponential,
        )

    likelihood = likelihood_of(
        np.random.default_rng(4).standard_normal((20, 2)),
        np.array([[5.0, 5.0]]),
        anchor=np.array([2.0, 2.0]),
        positive=positive,
        fiducial=np.array([0.0, 0.0, 1.0]),
        responding=np.array([1, 2]),
        responses=np.array(
            [
                response([1.5], [[8.0, -4.0]], True),
                response([-1, 1], [[8.0, 1.0], [4.0, -1.0]], False),
            ]
        ),
        exponential=np.array([True, False]),
    )
    means = likelihood.mean(np.array([[0, 0, 1], [1, 0, 1], [0, 3, 1], [0, 0, 0], [0, 0, 3.0]]))
    # Eq. 23 doubles the positive entry at each step of 1.5; the parabola is 1 - x/2 + x^2/2.
    np.testing.assert_allclose(means, [[2, 2], [3, 7], [8, -4], [4, 4], [4, 4]])


def test_a_singular_covariance_is_refused():
    vectors = np.random.default_rng(5).standard_normal((50, 3))
    with pytest.raises(ValueError, match="1 entries are combinations"):
        whitening_of(np.column_stack([vectors, 1e-20 * vectors.sum(1)]))
    with pytest.raises(ValueError, match="never vary"):
        whitening_of(np.column_stack([vectors, np.ones(50)]))


def test_residuals_of_further_mocks_scatter_as_the_draws_in_every_entry():
    rng, covariance = np.random.default_rng(9), 0.6 ** abs(np.subtract.outer(range(60), range(60)))
    fiducial, further = (rng.multivariate_normal(np.zeros(60), covariance, n) for n in (150, 4000))
    flat = Emulator.fit(rng.random((9, 1)), np.zeros((9, 60)), 1, np.array([False]))
    likelihood = GaussianLikelihood(
        emulator=flat,
        emulated=np.array([0]),
        responding=np.array([], int),
        responses=np.empty((0, 2, 60)),
        exponential=np.array([], bool),
        fiducial=np.array([0.5]),
        anchor=fiducial.mean(0),
        positive=np.zeros(60, bool),
        whitening=whitening_of(fiducial),
        mocks=150,
    )
    at = np.full((4000, 1), 0.5)
    own, drawn = likelihood.residuals(further, at), likelihood.draw_residuals(at, rng)
    np.testing.assert_allclose(np.sum(own**2, axis=1), likelihood.chi_squared(further, at))
    assert own.std() == pytest.approx(drawn.std(), rel=0.05)
    np.testing.assert_allclose(own.std(0), drawn.std(), rtol=0.25)
