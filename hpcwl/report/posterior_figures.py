"""Figures that compare posteriors. They show differences only, so they are safe when blind."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hpcwl.arrays import Floats
from hpcwl.report.style import COLOURS, COLUMN_INCH, DARK, LIGHT, PAGE_INCH, panels, symbol

_RADII = np.sqrt(-2 * np.log([0.32, 0.05]))  # Of the regions of 68% and 95% in a plane.
_CHANGE = r"\delta "


def _ellipse(centre: Floats, covariance: Floats, radius: float) -> Floats:
    turn = np.linspace(0, 2 * np.pi, 200)
    return centre[:, None] + radius * np.linalg.cholesky(covariance) @ [np.cos(turn), np.sin(turn)]


def _plane(names: Sequence[str]) -> tuple[Figure, Any]:
    figure, ((axes,),) = panels(1, 1, 1.4 * COLUMN_INCH, 0.9 * COLUMN_INCH)
    axes.axvline(0, color=DARK, linewidth=0.6)
    axes.axhline(0, color=DARK, linewidth=0.6)
    axes.set_xlabel(symbol(names[0], _CHANGE))
    axes.set_ylabel(symbol(names[1], _CHANGE)) if len(names) > 1 else axes.set_yticks([])
    return figure, axes


def ellipses(plane: Sequence[str], labels: Sequence[str], offsets: Any, covariances: Any) -> Figure:
    """Gaussian regions of 68% and 95%, or curves if the plane is a line."""
    figure, axes = _plane(plane)
    for label, offset, covariance, colour in zip(labels, offsets, covariances, cycle(COLOURS)):
        if len(plane) == 1:
            x = np.linspace(-4, 4, 200)
            axes.plot(
                offset + x * np.sqrt(covariance[0]), np.exp(-(x**2) / 2), color=colour, label=label
            )
            continue
        axes.plot(*_ellipse(offset, covariance, _RADII[0]), color=colour, label=label)
        axes.plot(*_ellipse(offset, covariance, _RADII[1]), color=colour, linewidth=0.6)
    figure.legend(loc="outside right upper")
    return figure


def shifts(
    plane: Sequence[str], labels: Sequence[str], offsets: Floats, covariance: Floats, limit: float
) -> Figure:
    figure, axes = _plane(plane)
    allowed = {"color": LIGHT, "label": rf"${limit:g}\,\sigma$", "zorder": 0}
    if len(plane) == 1:
        axes.axvspan(*limit * np.sqrt(covariance[0]) * [-1, 1], **allowed)
    else:
        axes.fill(*_ellipse(np.zeros(2), covariance, limit), **allowed)
    for label, offset, marker in zip(labels, offsets, cycle("osD^vP")):
        axes.plot(*np.append(offset, 0)[:2], marker, markersize=4, label=label)
    figure.legend(loc="outside right upper")
    return figure


def dropped_bins(bins: Sequence[int], plane: Sequence[str], values: Floats) -> Figure:
    """`values` is (bins, mocks and then the observation, plane)."""
    figure, (row,) = panels(
        1, len(plane), PAGE_INCH * len(plane) / 2, 0.8 + 0.25 * len(bins), sharey=True
    )
    for axes, name, own in zip(row, plane, values.T, strict=True):
        for colour, tail in (LIGHT, 2.5), (DARK, 16):
            low, high = np.percentile(own[:-1], [tail, 100 - tail], axis=0)
            axes.barh(range(len(bins)), high - low, 0.6, low, color=colour)
        axes.use_sticky_edges = False
        axes.plot(own[-1], range(len(bins)), "o", markersize=4)
        axes.set_xlabel(symbol(name, _CHANGE))
    row[0].set_yticks(range(len(bins)), [f"without bin {number}" for number in bins])
    row[0].invert_yaxis()
    return figure


def sky_curve(curves: Mapping[str, Sequence[Sequence[float]]]) -> Figure:
    """Each analysis has rows of (skies, figure of merit, coverage of 68% regions)."""
    figure, ((merit, covered),) = panels(1, 2, PAGE_INCH, 0.7 * COLUMN_INCH, sharex=True)
    for name, rows in curves.items():
        skies, merits, shares = np.transpose(rows)
        merit.plot(skies, merits, "o-", markersize=3, label=name)
        covered.plot(skies, shares, "o-", markersize=3)
    counts = sorted({int(row[0]) for rows in curves.values() for row in rows})
    covered.axhline(68, color=DARK, linewidth=0.6, zorder=0)
    merit.set(xlabel="training skies", ylabel="median figure of merit", xscale="log", ylim=0)
    merit.set_xticks(counts, map(str, counts))
    merit.set_xticks([], minor=True)
    covered.set(xlabel="training skies", ylabel="truths in 68% regions (%)", ylim=(0, 100))
    figure.legend(loc="outside right upper")
    return figure


def convergence(histories: Mapping[str, Sequence[Sequence[float]]]) -> Figure:
    figure, ((axes,),) = panels(1, 1, PAGE_INCH, 0.7 * COLUMN_INCH)
    for name, history in histories.items():
        axes.plot(*np.reshape(history, (-1, 2)).T, ".-", label=name)
    axes.set(xlabel="steps", ylabel="autocorrelation time in steps", xlim=0, ylim=0)
    figure.legend(loc="outside right upper", ncols=-(-len(histories) // 12))
    return figure
