"""Survey outlines as text tables of RA and Dec in degrees."""

from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats.text import read_table


def read_polygon(path: Path) -> tuple[Floats, Floats]:
    """RA and Dec of the vertices: the columns with those names, or else the only two."""
    table = read_table(path)
    if {"ra", "dec"} <= set(table.names) and len(table.names) == table.width:
        ra_deg, dec_deg = table.column("ra"), table.column("dec")
    elif table.width == 2:
        ra_deg, dec_deg = table.column(0), table.column(1)
    else:
        raise refuse(path, f"has {table.width} columns.", 'Give two, or name them "ra" and "dec".')
    if len(ra_deg) < 3 or np.abs(dec_deg).max() > 90:
        raise refuse(
            path,
            f"has {len(ra_deg)} vertices, with |Dec| up to {np.abs(dec_deg).max():g}.",
            "Give at least three, as RA then Dec in degrees.",
        )
    return ra_deg, dec_deg
