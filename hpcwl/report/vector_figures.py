"""Figures of data vectors and their summaries."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hpcwl.arrays import Floats, Ints
from hpcwl.report.style import COLOURS, COLUMN_INCH, DARK, LIGHT, PAGE_INCH, panels, symbol
from hpcwl.statistics.base import Label

_MOST_TICKS = 10
_ROW_INCH = 1.05


def _blocks(labels: Sequence[Label]) -> dict[str, Ints]:
    names = np.array([label.name + " B" * (label.mode == "B") for label in labels])
    return {name: np.flatnonzero(names == name) for name in dict.fromkeys(names.tolist())}


def _by_bins(axes: Any, labels: Sequence[Label]) -> None:
    """Mark the runs of entries that share their bins."""
    runs = [(bins, len(list(run))) for bins, run in groupby(label.bins for label in labels)]
    ends = np.cumsum([length for _, length in runs]) - 0.5
    every = -(-len(runs) // _MOST_TICKS)
    mark = "," * (max(max(bins) for bins, _ in runs) > 9)
    names = [mark.join(map(str, bins)) for bins, _ in runs]
    axes.set_xticks((ends - [length / 2 for _, length in runs])[::every], names[::every])
    axes.vlines(ends[:-1], 0, 1, "0.6", linewidth=0.3, transform=axes.get_xaxis_transform())
    axes.tick_params(axis="x", length=0, labelsize=6.5)
    axes.set_xlim(-0.5, len(labels) - 0.5)


def _residuals(axes: Any, labels: Sequence[Label], values: Floats) -> None:
    axes.axhspan(-2, 2, color=LIGHT, linewidth=0)
    axes.axhspan(-1, 1, color=DARK, linewidth=0)
    axes.plot(values, ".", markersize=3 if len(values) < 150 else 1.5)
    axes.set_ylim(np.array([-1, 1]) * max(3.5, 1.1 * abs(values).max()))
    _by_bins(axes, labels)


def _rows_of(
    labels: Sequence[Label], columns: int
) -> tuple[Figure, list[tuple[Any, list[Label], Ints]]]:
    blocks = _blocks(labels)
    figure, grid = panels(len(blocks), columns, PAGE_INCH, _ROW_INCH * len(blocks) + 0.45)
    for row, name in zip(grid, blocks, strict=True):
        row[0].set_ylabel(name.replace(".", "\n"))
    for axes in grid[-1]:
        axes.set_xlabel("entries, by redshift bins and then by scale")
    return figure, [
        (row, [labels[e] for e in own], own) for row, own in zip(grid, blocks.values(), strict=True)
    ]


def null_residuals(labels: Sequence[Label], residuals: Floats) -> Figure:
    figure, rows = _rows_of(labels, 1)
    for (axes,), own, entries in rows:
        _residuals(axes, own, residuals[entries])
    return figure


def vector(
    labels: Sequence[Label],
    residuals: Floats,
    scatter: Floats,
    values: tuple[Floats, Floats] | None,
) -> Figure:
    """Residuals and, unless blind, the `values` of the observation and of the mocks."""
    if values is None:
        return null_residuals(labels, residuals)
    observed, mocks = ((one - np.median(values[1], axis=0)) / scatter for one in values)
    figure, rows = _rows_of(labels, 2)
    for (left, right), own, entries in rows:
        for colour, tail in (LIGHT, 2.5), (DARK, 16):
            ends = np.percentile(mocks[:, entries], [tail, 100 - tail], axis=0)
            left.fill_between(range(len(own)), *ends, color=colour, linewidth=0, step="mid")
        left.plot((observed - residuals)[entries], color=COLOURS[1], linewidth=0.6, label="fit")
        left.plot(observed[entries], ".", color=COLOURS[0], markersize=2, label="observation")
        _by_bins(left, own)
        _residuals(right, own, residuals[entries])
    rows[0][0][0].set_title("less the mocks' median, over the scatter")
    rows[0][0][1].set_title("less the fit (orange line), over the scatter")
    return figure


def correlation(labels: Sequence[Label], residuals: Floats) -> Figure:
    figure, ((axes,),) = panels(1, 1, 0.8 * PAGE_INCH, 0.68 * PAGE_INCH)
    scatter = residuals.std(0)
    standard = (residuals - residuals.mean(0)) / np.where(scatter > 0, scatter, np.inf)
    blocks = _blocks(labels)
    # Each block gets the same room, or the long ones would hide the rest.
    edges = np.append(
        np.concatenate([n + np.arange(len(e)) / len(e) for n, e in enumerate(blocks.values())]),
        len(blocks),
    )
    order = np.concatenate([*blocks.values()])
    matrix = standard[:, order].T @ standard[:, order] / len(standard)
    image = axes.pcolormesh(edges, edges, matrix, cmap="RdBu_r", vmin=-1, vmax=1, rasterized=True)
    axes.set_xticks(np.arange(len(blocks)) + 0.5, blocks, rotation=40, ha="right")
    axes.set_yticks(np.arange(len(blocks)) + 0.5, blocks)
    for line in axes.hlines, axes.vlines:
        line(range(1, len(blocks)), 0, len(blocks), "0.2", linewidth=0.4)
    axes.tick_params(length=0)
    axes.invert_yaxis()
    axes.set_aspect(1)
    figure.colorbar(image, label="correlation", shrink=0.8)
    return figure


def compression(
    names: Sequence[str],
    blocks: Sequence[str],
    truths: Floats,
    summaries: Floats,
    observed: Floats | None,
) -> Figure:
    """Summaries (mocks, blocks times parameters) against their parameters."""
    width = min(PAGE_INCH, 0.7 * COLUMN_INCH * len(names))
    figure, grid = panels(len(blocks), len(names), width, 1.4 * len(blocks) + 0.5, sharex="col")
    for number, axes in enumerate(grid.flat):
        truth = truths[:, number % len(names)]
        axes.plot(*[[truth.min(), truth.max()]] * 2, color="0.5", linewidth=0.6)
        axes.plot(truth, summaries[:, number], ".", markersize=1.5, alpha=0.6, rasterized=True)
        if observed is not None:
            axes.axhline(observed[number], color=COLOURS[1])
    for axes, name in zip(grid[-1], names, strict=True):
        axes.set_xlabel(symbol(name))
    for axes, block in zip(grid[:, 0], blocks, strict=True):
        axes.set_ylabel(block or "summary")
    return figure


def spectrum_ratios(
    labels: Sequence[Label], ratios: Floats, errors: Floats, allowed: float
) -> Figure:
    """Of the auto-spectra, or of all if there are none."""
    pairs = list(dict.fromkeys(label.bins for label in labels))
    pairs = [pair for pair in pairs if pair[0] == pair[1]] or pairs
    columns = min(len(pairs), 4)
    rows = -(-len(pairs) // columns)
    figure, grid = panels(
        rows,
        columns,
        min(PAGE_INCH, COLUMN_INCH * columns),
        1.7 * rows + 0.4,
        sharex=True,
        sharey=True,
    )
    for axes, pair in zip(grid.flat, pairs, strict=False):
        own = [label.bins == pair for label in labels]
        ell = [np.mean(label.scales) for label in labels if label.bins == pair]
        axes.axhspan(1 - allowed, 1 + allowed, color=LIGHT, linewidth=0)
        axes.axhline(1, color="0.5", linewidth=0.6)
        axes.errorbar(ell, ratios[own], errors[own], fmt="o", markersize=2.5, linewidth=0.8)
        axes.set(xscale="log", title=f"bins {pair[0]}, {pair[1]}", xlabel=r"$\ell$")
        axes.tick_params(which="minor", labelbottom=False)
    grid[0, 0].set_ylabel("mocks over theory")
    return figure
