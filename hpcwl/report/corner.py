"""Corner plots, drawn by GetDist."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import getdist
import numpy as np
from getdist import plots
from getdist.gaussian_mixtures import GaussianND
from matplotlib import pyplot
from matplotlib.figure import Figure

from hpcwl.formats.chains import latex
from hpcwl.report.style import COLOURS, PAGE_INCH


def chains(roots: Mapping[str, Path], truth: Mapping[str, float]) -> Figure:
    """68% and 95% regions of the chains at `roots`, with any true values as dashed lines."""
    getdist.chains.print_load_details = False
    samples = [getdist.loadMCSamples(str(root), no_cache=True) for root in roots.values()]
    return _triangle(samples, list(roots), truth)


def centred(records: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Gaussians about zero with the `covariance` of each record's `parameters`."""
    gaussians = [
        GaussianND(
            np.zeros(len(names := record["parameters"])),
            np.array(record["covariance"]),
            names=names,
            labels=[rf"\delta {latex(name)}" for name in names],
        )
        for record in records.values()
    ]
    return _triangle(gaussians, list(records), {})


def _triangle(posteriors: Sequence[Any], labels: list[str], truth: Mapping[str, float]) -> Figure:
    logging.disable(logging.WARNING)  # GetDist remarks on the bandwidth of flat posteriors.
    names = dict.fromkeys(name for one in posteriors for name in one.paramNames.list())
    plotter = plots.get_subplot_plotter(width_inch=float(np.clip(1.6 * len(names), 3.5, PAGE_INCH)))
    plotter.triangle_plot(
        list(posteriors),
        list(names),
        legend_labels=labels,
        contour_colors=list(COLOURS[: len(labels)]),
        filled=len(labels) <= 2,
        markers={name: truth[name] for name in names if name in truth},
    )
    logging.disable(logging.NOTSET)
    pyplot.close(plotter.fig)
    return plotter.fig
