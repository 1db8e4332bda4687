"""HEALPix maps in FITS tables."""

from pathlib import Path

import healpy as hp
import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats import fits
from hpcwl.maps.healpix import regrade

LARGEST_NSIDE = 8192


def read_maps(path: Path, columns: int = 1) -> Floats:
    """The first columns as (columns, npix) in RING order, with NaN where nothing was observed."""
    with fits.opened(path) as extensions:
        table = fits.first_table(extensions, path)
        header, names = table.header, table.columns.names
        nside, ordering = header.get("NSIDE"), str(header.get("ORDERING")).strip().upper()
        if (
            not isinstance(nside, int)
            or not hp.isnsideok(nside, nest=True)
            or nside > LARGEST_NSIDE
        ):
            raise refuse(
                path, f"has NSIDE = {nside}.", f"Give a power of two up to {LARGEST_NSIDE}."
            )
        if ordering not in ("RING", "NESTED", "NEST"):
            raise refuse(path, "does not state its ORDERING.", "Set it to RING or NESTED.")
        partial = str(header.get("INDXSCHM")).strip() == "EXPLICIT" or names[0].upper() == "PIXEL"
        if len(names) - partial < columns:
            raise refuse(
                path, f"has too few columns ({', '.join(names)}).", f"Give {columns} maps."
            )
        values = [fits.column(table, name, path) for name in names[: columns + partial]]
    maps = np.full((columns, 12 * nside**2), np.nan)
    pixels = values.pop(0).astype(np.int64) if partial else np.arange(len(values[0]))
    whole = partial or len(pixels) == maps.shape[1]
    if not whole or not ((pixels >= 0) & (pixels < maps.shape[1])).all():
        raise refuse(path, f"has pixels that do not fit NSIDE = {nside}.", "Correct its header.")
    maps[:, pixels if ordering == "RING" else hp.nest2ring(nside, pixels)] = values
    maps[~np.isfinite(maps) | (maps < -1e29)] = np.nan  # UNSEEN, even if rounded or rescaled.
    return maps


def read_coverage(path: Path, nside: int) -> Floats:
    """A mask of any resolution as the observed fraction of each pixel at `nside`."""
    mask = np.nan_to_num(read_maps(path)[0])
    if mask.min() < 0 or mask.max() > 1 + 1e-6:
        raise refuse(
            path,
            f"runs from {mask.min():g} to {mask.max():g}, so it is not a mask.",
            "Give the observed fraction of each pixel, from 0 to 1.",
        )
    return regrade(mask, nside)
