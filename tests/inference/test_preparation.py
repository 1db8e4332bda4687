import numpy as np
import pytest

from hpcwl.inference.preparation import Standardiser, held_out_mocks, sky_folds
from hpcwl.inference.ridge import fit_ridge


def test_splits_keep_skies_whole():
    rng = np.random.default_rng(0)
    skies = rng.permutation(np.repeat(np.arange(100, 300, 10), 7))
    held_out, folds = held_out_mocks(skies, rng), sky_folds(skies, 10, rng)
    assert len(set(skies[held_out])) == 4
    assert not set(skies[held_out]) & set(skies[~held_out])
    assert np.bincount(folds).tolist() == [14] * 10
    assert all(len(set(folds[skies == sky])) == 1 for sky in skies)


def test_one_sky_cannot_be_split():
    with pytest.raises(ValueError, match="at least 3 skies"):
        held_out_mocks(np.zeros(50, dtype=int), np.random.default_rng(0))


def test_constant_columns_are_told_from_tiny_ones():
    signal = np.array([-1.0, 1.0] * 5)
    rounding = np.where(signal > 0, 0.1 + 0.2, 0.3)
    rows = np.column_stack([0 * signal, rounding, 1e-16 * signal, 70 + signal])
    np.testing.assert_allclose(Standardiser.fit("rows", rows)(rows), np.c_[signal, signal])


@pytest.mark.parametrize("width", [5, 60])
def test_ridge_equals_a_direct_solution_in_every_fold(width):
    rng = np.random.default_rng(1)
    x = 3 + rng.normal(size=(40, width))
    y = x[:, :5].sum(axis=1, keepdims=True) + rng.normal(size=(40, 1))
    folds = np.arange(40) % 4

    def predict(rows, at, penalty):
        centred = x[rows] - x[rows].mean(axis=0)
        gram = centred.T @ centred + len(centred) * penalty * np.eye(width)
        slope = np.linalg.solve(gram, centred.T @ y[rows])
        return (at - x[rows].mean(axis=0)) @ slope + y[rows].mean()

    def out_of_fold(penalty):
        return np.array([predict(folds != folds[i], x[i], penalty) for i in range(40)])

    best = min(np.logspace(-9, 3, 25), key=lambda penalty: np.sum((out_of_fold(penalty) - y) ** 2))
    fit = fit_ridge(x, y, folds)
    np.testing.assert_allclose(fit.out_of_fold, out_of_fold(best), atol=1e-4)
    np.testing.assert_allclose(
        x @ fit.slope + fit.intercept, predict(folds >= 0, x, best), atol=1e-4
    )
