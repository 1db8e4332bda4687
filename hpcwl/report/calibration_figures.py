"""Figures of how mocks fall in their posteriors and their likelihood."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from hpcwl.arrays import Floats
from hpcwl.report.style import DARK, LIGHT, PAGE_INCH, panels, symbol
from hpcwl.validation.calibration import LEVELS, Calibration

_COLUMNS = 3


def coverage(
    joint: Mapping[str, Calibration], ranks: Mapping[str, Calibration], smallest_p: float
) -> Figure:
    curves = {**joint} | {f"ranks of {symbol(name)}": curve for name, curve in ranks.items()}
    rows = -(-len(curves) // _COLUMNS)
    figure, grid = panels(rows, _COLUMNS, PAGE_INCH, 2.2 * rows + 0.2, sharex=True, sharey=True)
    levels = np.linspace(0.005, 0.995, 100)
    for axes, (title, curve) in zip(grid.flat, curves.items(), strict=False):
        error = np.array([curve.error(level) for level in levels])
        axes.fill_between(levels, *curve.band(levels, smallest_p), color=LIGHT, linewidth=0)
        axes.fill_between(levels, levels - error, levels + error, color=DARK, linewidth=0)
        (line,) = axes.plot(levels, curve.covered(levels))
        axes.plot(LEVELS, curve.covered(LEVELS), ".", color=line.get_color())
        words = [symbol(w.strip(",")) if w.strip(",") in ranks else w for w in title.split()]
        axes.set(title=" ".join(words).replace("$ $", "$, $"), xlim=(0, 1), ylim=(0, 1))
    for axes in grid.flat[len(curves) :]:
        axes.set_visible(False)
    figure.supxlabel("posterior probability", fontsize=8)
    figure.supylabel("share of truths", fontsize=8)
    return figure


def residuals(of_mocks: Floats, drawn: Floats) -> Figure:
    """Whitened residuals (mocks, k) and (mocks, draws, k)."""
    figure, ((each, length),) = panels(1, 2, PAGE_INCH, 2.3)
    lengths = [np.linalg.norm(values, axis=-1).ravel() for values in (of_mocks, drawn)]
    reach = max(4, 4 * drawn.std())
    for axes, (mocks, draws), edges in (
        (each, (of_mocks.ravel(), drawn.ravel()), np.linspace(-reach, reach, 33)),
        (length, lengths, np.histogram_bin_edges(np.concatenate(lengths), 24)),
    ):
        axes.hist(draws, edges, density=True, color=DARK, label="draws")
        axes.hist(mocks, edges, density=True, histtype="step", linewidth=1.1, label="mocks")
    each.set(xlabel="residual of one summary", ylabel="density", yscale="log")
    length.set(xlabel=f"length of all {of_mocks.shape[1]} residuals")
    length.legend()
    return figure
