"""Distances between posteriors, and the scale cuts that could lessen them."""

from collections.abc import Iterator, Sequence

import numpy as np

from hpcwl.arrays import Floats, Ints
from hpcwl.statistics.base import Label

_CUT_RATIO = 1.4


def sigmas(shift: Floats, covariance: Floats) -> float:
    """The Mahalanobis distance: the largest shift of any combination, in its own errors."""
    return float(np.sqrt(shift @ np.linalg.solve(covariance, shift)))


def figure_of_merit(covariance: Floats) -> float:
    return float(np.linalg.det(covariance) ** -0.5)


def smallest_angle_arcmin(label: Label, pixel_arcmin: float) -> float:
    """The radius of a top hat that sees about the same multipoles as an entry's finest filter."""
    if label.unit == "j":
        return 2 ** min(label.scales) * pixel_arcmin
    return 10_800 / max(label.scales) if label.unit == "ell" else min(label.scales)


def scale_cuts(labels: Sequence[Label], pixel_arcmin: float) -> Iterator[tuple[float, Ints]]:
    """Ever larger smallest angles, and the entries that each keeps."""
    angles = np.array([smallest_angle_arcmin(label, pixel_arcmin) for label in labels])
    last = angles.min()
    for angle in np.unique(angles):
        if angle >= _CUT_RATIO * last:
            last = angle
            yield float(angle), np.flatnonzero(angles >= angle)


def cut_as_options(kept: Sequence[Label]) -> str:
    """The lines of an analysis that select these entries by their scales."""
    scales: dict[str, list[float]] = {}
    for label in kept:
        scales.setdefault(label.name, []).extend(label.scales)
    names = ", ".join(f'"{name}"' for name in scales)
    ranges = ", ".join(f'"{name}" = [{min(s)!r}, {max(s)!r}]' for name, s in scales.items())
    return f"statistics = [{names}]\nscales = {{ {ranges} }}"


def disagreement(offset: Floats, covariance: Floats, reference: Floats) -> tuple[float, float]:
    """A posterior's shift in the reference's sigmas, and its ratio of widths furthest from 1."""
    ratios = np.sqrt(np.diag(covariance) / np.diag(reference))
    return sigmas(offset, reference), float(ratios[abs(np.log(ratios)).argmax()])
