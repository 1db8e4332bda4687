"""Tables that go with simulated skies: their cosmologies, and the galaxies of SLICS."""

from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats.tables import open_table
from hpcwl.formats.text import read_table
from hpcwl.skies.design import COSMOLOGICAL

_SLICS_COLUMNS = "x_arcmin", "y_arcmin", "shear1", "shear2"


def read_slics_galaxies(path: Path, *, read: bool) -> Floats:
    """(4, galaxies): x and y in arcmin and the noise-free shear; none of them unless `read`."""
    table = open_table(path)
    names = [table.find(name) or "" for name in _SLICS_COLUMNS]
    if not all(names):
        raise refuse(path, f"lacks one of {', '.join(_SLICS_COLUMNS)}.", "Is it the right file?")
    parts = [table.read(part, names) for part in table.parts(names) if read]
    return np.concatenate([np.empty((4, 0)), *parts], axis=1)


def read_cosmologies(path: Path) -> tuple[list[int], dict[str, Floats]]:
    """The column "sky", and those named after cosmological parameters."""
    table = read_table(path)
    skies = table.column("sky").astype(int).tolist()
    names = {name.lower(): name for name in (*COSMOLOGICAL, "sigma_8")}
    if unknown := [name for name in table.names if name not in (*names, "sky")]:
        remedy = f"Rename or remove them; the parameters are {', '.join(names.values())}."
        raise refuse(path, f"has unknown columns: {', '.join(unknown)}.", remedy)
    if len(set(skies)) < len(skies) or min(skies) < 0:
        raise refuse(path, "repeats a sky, or has a negative number.", "List each sky once.")
    return skies, {names[name]: table.column(name) for name in table.names if name != "sky"}
