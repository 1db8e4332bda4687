"""Source planes as square FITS images, and the table of their skies' cosmologies."""

from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats import fits
from hpcwl.formats.text import read_table
from hpcwl.skies.design import COSMOLOGICAL


def read_image(path: Path) -> tuple[Floats, float | None]:
    """The primary image, and its side in degrees if the header gives it as ANGLE."""
    with fits.opened(path) as extensions:
        shape = extensions[0].shape
        if len(shape) != 2 or shape[0] != shape[1]:
            raise refuse(path, f"has a primary image of shape {shape}.", "Give a square map.")
        image, side_deg = extensions[0].data.astype(np.float64), extensions[0].header.get("ANGLE")
    if bad := np.count_nonzero(~(abs(image) < 1e29)):
        raise refuse(path, f"has {bad} pixels that are NaN or UNSEEN.", "Give a whole map.")
    return image, side_deg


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
