"""How unlike some mocks a vector is: as a whole, in groups of entries, and along templates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpcwl.arrays import Floats, Ints
from hpcwl.inference.precision import Precision
from hpcwl.inference.preparation import sky_folds
from hpcwl.inference.ridge import fit_ridge
from hpcwl.survey.redshifts import Sources
from hpcwl.theory.cosmology import Background

FEWEST_SKIES = 5
_FOLDS = 5
_LEAKING_AXES = 3


@dataclass(frozen=True)
class Distances:
    """Roots of chi-squared, with a row for each vector. Templates keep their sign."""

    whole: Floats
    groups: Floats  # (vectors, groups): what freeing a group's entries would take off the whole.
    templates: Floats  # (vectors, templates): the same for a template of free amplitude.


def distances(
    mocks: Floats,
    skies: Ints,
    observed: Floats,
    groups: Sequence[Ints],
    templates: Floats,
    rng: np.random.Generator,
) -> Distances:
    """Of each mock from the mocks of other skies, and then of the `observed` vectors.

    The covariance is that of all mocks, so whatever a change of their parameters can mimic
    counts for little, and no parameter has to be fitted.
    """
    folds = sky_folds(skies, _FOLDS, rng)
    squares = np.zeros((len(mocks) + len(observed), 1 + len(groups) + len(templates)))
    signs = np.zeros((len(squares), len(templates)))
    for fold in range(_FOLDS):
        scored, spare = folds == fold, folds == (fold + 1) % _FOLDS
        precision = Precision.fit(mocks[~scored & ~spare], mocks[spare])
        residuals = np.vstack([mocks[scored], observed]) - precision.mean
        pulls = precision(residuals)
        lengths = np.sqrt(np.maximum(np.sum(precision(templates) * templates, axis=1), 1e-300))
        along = pulls @ templates.T / lengths
        freed = [_freed(precision, pulls, group) for group in groups]
        rows = np.append(scored, np.ones(len(observed), bool))
        squares[rows] += np.column_stack([np.sum(pulls * residuals, axis=1), *freed, along**2])
        signs[rows] += along
    squares[len(mocks) :] /= _FOLDS
    roots = np.sqrt(np.maximum(squares, 0))
    return Distances(
        roots[:, 0], roots[:, 1 : 1 + len(groups)], roots[:, 1 + len(groups) :] * np.sign(signs)
    )


def _freed(precision: Precision, pulls: Floats, group: Ints) -> Floats:
    group = group[precision.gain[group] > 0]
    own = pulls[:, group] / precision.gain[group]
    return np.sum(own.T * np.linalg.solve(precision.block(group), own.T), axis=0)


def levelled(values: Floats, amplitude: Floats, mocks: int) -> Floats:
    """Distances (vectors, k) without their growth with the signal's `amplitude` (vectors,).

    Stronger skies scatter more. The trend comes from the first `mocks` rows, and ends with them.
    """
    known = amplitude[:mocks]
    x = np.clip(amplitude, known.min(), known.max()) - known.mean()
    sizes = abs(values[:mocks])
    growth = x[:mocks] @ sizes / max(x[:mocks] @ x[:mocks], 1e-300) / (sizes.mean(0) + 1e-300)
    return values * np.exp(-np.outer(x, growth))


def without_leakage(
    b_modes: Floats, e_modes: Floats, skies: Ints, rng: np.random.Generator
) -> Floats:
    """B-mode vectors less what the mask leaks into them from their own E-mode vectors.

    The first rows are mocks, one for each of `skies`, and give the regression.
    """
    count, scatter = len(skies), e_modes[: len(skies)].std(0)
    standard = (e_modes - e_modes[:count].mean(0)) / np.where(scatter > 0, scatter, np.inf)
    axes = np.linalg.svd(standard[:count], full_matrices=False)[2][:_LEAKING_AXES]
    leading = standard @ axes.T / np.sqrt(standard.shape[1])
    fit = fit_ridge(leading[:count], b_modes[:count], sky_folds(skies, _FOLDS, rng))
    return b_modes - np.vstack([fit.out_of_fold, leading[count:] @ fit.slope + fit.intercept])


def bin_faults(
    space: Background, sources: Sequence[Sources], entries: Sequence[Sequence[int]]
) -> Floats:
    """(2, bins, entries): how a wrong calibration, or n(z), of a bin moves each entry's signal.

    They are relative to a change of amplitude in all bins. An entry lists its bins, from 1. Its
    signal is taken as a projection of their lensing efficiencies, with a typical spectral slope.
    """
    chi = np.linspace(0, space.distance_at(max(one.z.max() for one in sources)), 200)
    near, far = (
        np.array(
            [
                np.maximum(1 - chi[:, None] / space.distance_at(s.z + dz), 0) @ s.share
                for s in sources
            ]
        )
        for dz in (0, 0.05)
    )
    faults = np.zeros((2, len(sources), len(entries)))
    for entry, numbers in enumerate(entries):
        own = np.repeat(np.subtract(numbers, 1), 2 if len(numbers) == 1 else 1)
        for index in set(own):
            moved = np.where((own == index)[:, None], far[own], near[own])
            ratio = moved.prod(0) @ chi**1.3 / (near[own].prod(0) @ chi**1.3)
            faults[:, index, entry] = np.mean(own == index), np.log(ratio) / len(own)
    return faults
