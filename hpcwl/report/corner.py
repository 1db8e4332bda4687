"""The corner plot, drawn by GetDist."""

import logging
from collections.abc import Mapping
from pathlib import Path

import matplotlib
from getdist import chains, loadMCSamples, plots

# Okabe and Ito's colours, which stay distinct with colour blindness.
_COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"


def corner_plot(
    roots: Mapping[str, Path], truth: Mapping[str, float], caption: str, path: Path
) -> None:
    """68% and 95% regions of the chains at `roots`, with any true values as dashed lines."""
    matplotlib.use("agg")
    chains.print_load_details = False
    logging.disable(logging.WARNING)  # GetDist remarks on the bandwidth of flat posteriors.
    samples = [loadMCSamples(str(root), no_cache=True) for root in roots.values()]
    names = dict.fromkeys(name for one in samples for name in one.getParamNames().list())
    plotter = plots.get_subplot_plotter(width_inch=max(5, 1.8 * len(names)))
    plotter.triangle_plot(
        samples,
        list(names),
        legend_labels=list(roots),
        contour_colors=[_COLOURS[i % len(_COLOURS)] for i in range(len(samples))],
        filled=len(samples) <= 2,
        markers={name: truth[name] for name in names if name in truth},
    )
    plotter.fig.text(0.5, 0, caption, ha="center", va="top", fontsize=9)
    plotter.fig.savefig(path, dpi=130, bbox_inches="tight")
    logging.disable(logging.NOTSET)
