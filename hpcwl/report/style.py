"""The look that all figures share, and their files."""

import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from hpcwl.formats.chains import latex
from hpcwl.formats.files import replacing
from hpcwl.report.content import Picture

# Okabe and Ito's colours, which stay distinct with colour blindness.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
LIGHT, DARK = "0.9", "0.75"
COLUMN_INCH, PAGE_INCH, DOTS_PER_INCH = 3.5, 7.2, 150
_SETTINGS: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": cycler(color=COLOURS),
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "pdf.fonttype": 42,  # Journals refuse type 3.
}


def symbol(parameter: str, prefix: str = "") -> str:
    return f"${prefix}{latex(parameter)}$"


def panels(
    rows: int, columns: int, width: float, height: float, **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure of this size in inches, and its axes (rows, columns)."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def save_picture(picture: Picture, folder: Path, caveat: str) -> None:
    """As PNG for the page and as PDF for a paper. The caveat travels with both."""
    matplotlib.use("agg")
    with matplotlib.rc_context(_SETTINGS):
        figure = picture.draw()
        if engine := figure.get_layout_engine():  # Laid out once, not again for each file.
            engine.execute(figure)
            figure.set_layout_engine(None)
        lines = textwrap.fill(caveat, int(22 * figure.get_figwidth()))
        figure.text(0.5, 0, lines, ha="center", va="top", fontsize=6, color="0.4")
        box = figure.get_tightbbox().padded(0.05)
        for path in picture.files(folder):
            with replacing(path) as scratch:
                figure.savefig(scratch, dpi=DOTS_PER_INCH, bbox_inches=box)
