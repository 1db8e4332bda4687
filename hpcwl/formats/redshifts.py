"""n(z) in text tables and in two-point FITS files."""

import re
from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats import fits
from hpcwl.formats.text import read_table
from hpcwl.survey.redshifts import RedshiftTable
from hpcwl.theory.cosmology import HIGHEST_REDSHIFT

_EDGES = "z(lo|low|lower|min|left|hi|high|upper|max|right)"
_CENTRES = "z(mid|centre|center)?|redshift"


def read_nz(path: Path) -> RedshiftTable:
    """A text table of z and one column per bin, or the source extension of a FITS file."""
    if fits.is_fits(path):
        return _extensions(path, "NZ_(SOURCE|SAMPLE)")[0]
    table = read_table(path)
    names = (
        [re.sub("[-_ ]", "", name) for name in table.names]
        if len(table.names) == table.width
        else []
    )
    edges = [i for i, name in enumerate(names) if re.fullmatch(_EDGES, name)]
    centres = [i for i, name in enumerate(names) if re.fullmatch(_CENTRES, name)]
    if len(edges) == 1 and not centres:
        raise refuse(
            path, f'has only the edge "{names[edges[0]]}".', "Give both edges, or centres."
        )
    z_columns = centres[:1] or edges or [0]
    densities = [
        table.column(i) for i in range(table.width) if i not in (*z_columns, *edges, *centres)
    ]
    return _checked(
        path, np.mean([table.column(i) for i in z_columns], axis=0), np.array(densities)
    )


def read_realisations(path: Path) -> list[RedshiftTable]:
    """The hyperrank draws of a FITS file, or a text table as one draw."""
    if fits.is_fits(path):
        return _extensions(path, r"NZ_SOURCE_REALI[SZ]ATION_\d+")
    return [read_nz(path)]


def _extensions(path: Path, pattern: str) -> list[RedshiftTable]:
    found = []
    with fits.opened(path) as extensions:
        for table in extensions:
            if re.fullmatch(pattern, table.name, re.IGNORECASE):
                bins = sum(bool(re.fullmatch(r"BIN\d+", n, re.I)) for n in table.columns.names)
                densities = [fits.column(table, f"BIN{i + 1}", path) for i in range(bins)]
                found.append(_checked(path, fits.column(table, "Z_MID", path), np.array(densities)))
    if not found:
        raise refuse(path, f"has no extension named {pattern}.", "Give a two-point FITS file.")
    return found


def _checked(path: Path, z: Floats, density: Floats) -> RedshiftTable:
    if not len(density) or len(z) < 2:
        raise refuse(path, "is too small for an n(z).", "Give rows of z, then n for each bin.")
    order = np.argsort(z)
    z, density = z[order], density[:, order]
    if not (z[0] >= 0 and z[-1] <= HIGHEST_REDSHIFT and (np.diff(z) > 0).all()):
        raise refuse(
            path,
            f"has redshifts from {z[0]:g} to {z[-1]:g}, or repeats one.",
            f"Give distinct redshifts from 0 to {HIGHEST_REDSHIFT:g} in the first column.",
        )
    for number, n in enumerate(density, 1):
        if not (np.isfinite(n).all() and -np.minimum(n, 0).sum() < 0.02 * n.sum()):
            raise refuse(
                path,
                f"n(z) of bin {number} is empty, not finite, or over 2% negative.",
                "Give counts or densities of galaxies.",
            )
    return RedshiftTable(z, density)
