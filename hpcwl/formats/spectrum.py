"""An angular power spectrum as a text table."""

from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats.text import read_table


def read_spectrum(path: Path) -> tuple[Floats, Floats]:
    """Increasing multipoles, and C_l at each."""
    table = read_table(path)
    if table.width != 2 or len(table.rows) < 2 or table.column(1).min() < 0:
        raise refuse(path, "is no power spectrum.", "Give rows of l and C_l, none negative.")
    order = np.argsort(table.column(0))
    return table.column(0)[order], table.column(1)[order]
