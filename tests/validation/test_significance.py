import numpy as np
import pytest

from hpcwl.inference.precision import Precision
from hpcwl.validation import anomalies
from hpcwl.validation.significance import p_of_largest, p_value


@pytest.mark.parametrize("count", [24, 96, 500])
@pytest.mark.parametrize("law", ["normal", "chi", "exponential"])
def test_small_p_values_are_not_too_frequent(count, law):
    rng, skies = np.random.default_rng(0), np.arange(count)
    draw = {
        "normal": lambda n: abs(rng.normal(size=n)),
        "chi": lambda n: np.sqrt(rng.chisquare(30, n)),
        "exponential": lambda n: rng.exponential(size=n),
    }[law]
    found = np.array([p_value(draw(1)[0], draw(count), skies) for _ in range(6000)])
    assert np.mean(found < 0.3) == pytest.approx(0.3, abs=0.035)
    assert np.mean(found < 0.004) < 0.007  # The exponential is the limit, at 0.004 +- 0.0008.
    assert p_value(100, draw(count), skies) < 1e-6


def test_the_largest_of_many_distances_pays_for_the_choice():
    rng, skies = np.random.default_rng(1), np.arange(60)
    tables = abs(rng.normal(size=(1500, 61, 30))) * np.geomspace(1e-8, 1e8, 30)
    found = np.array([p_of_largest(one[-1], one[:-1], skies)[0] for one in tables])
    assert 0.07 < np.mean(found < 0.1) < 0.125
    tables[0, -1, 3] = 12 * tables[0, :, 3].mean()
    p, far = p_of_largest(tables[0, -1], tables[0, :-1], skies)
    assert (p < 1e-3, far.argmax()) == (True, 3)


@pytest.mark.parametrize(("entries", "mocks"), [(20, 3000), (300, 100)])
def test_the_precision_gives_fresh_mocks_their_chi_squared(entries, mocks):
    rng = np.random.default_rng(2)
    covariance = 0.9 ** abs(np.subtract.outer(range(entries), range(entries)))
    vectors = rng.multivariate_normal(np.ones(entries), covariance, (3, mocks))
    vectors = np.dstack([vectors * np.geomspace(1e-16, 1, entries), np.ones((3, mocks))])
    precision = Precision.fit(*vectors[:2])
    residuals = vectors[2] - precision.mean
    assert np.sum(precision(residuals) * residuals) / mocks == pytest.approx(entries, rel=0.1)


def test_distances_equal_generalised_least_squares_and_find_the_fault():
    rng = np.random.default_rng(3)
    covariance = 0.7 ** abs(np.subtract.outer(range(12), range(12))) + 50  # With a free amplitude.
    mocks, groups = (
        rng.multivariate_normal(np.zeros(12), covariance, 5000),
        np.split(np.arange(12), 4),
    )
    templates = np.array([np.arange(12) < 6, np.arange(12) % 2], float)
    observed = np.array([np.full(12, 10.0), 3 * templates[1], 4 * np.eye(12)[7]])
    found = anomalies.distances(mocks, np.arange(5000), observed, groups, templates, rng)
    inverse = np.linalg.inv(covariance)
    exact = np.sqrt(np.sum(observed @ inverse * observed, axis=1))
    np.testing.assert_allclose(found.whole[-3:], exact, rtol=0.06)
    assert found.templates[-2, 1] == pytest.approx(exact[1], rel=0.06)
    assert found.groups[-1].argmax() == 2
    assert found.groups[-1, 2] == pytest.approx(exact[2], rel=0.06)


def test_leakage_from_e_modes_is_taken_out_and_true_b_modes_stay():
    rng = np.random.default_rng(4)
    e_modes = np.append(rng.uniform(1, 9, 100), [9, 5])[:, None] + 0.1 * rng.normal(size=(102, 20))
    b_modes = e_modes + rng.normal(size=(102, 20))
    b_modes[-1] += 4
    left = anomalies.without_leakage(b_modes, e_modes, np.arange(100), rng)
    assert left[:100].std() == pytest.approx(1, abs=0.07)
    np.testing.assert_allclose(left[-2:].mean(1), [0, 4], atol=0.7)
