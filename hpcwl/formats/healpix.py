"""HEALPix maps in FITS tables."""

from pathlib import Path

import healpy as hp
import numpy as np
from astropy.io.fits import BinTableHDU

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats import fits
from hpcwl.maps.healpix import pixel_arcmin, regrade

LARGEST_NSIDE = 8192


def _described(table: BinTableHDU, path: Path, columns: int) -> tuple[int, bool, bool]:
    """The nside, and whether the map is nested and whether it lists its pixels."""
    header, names = table.header, table.columns.names
    nside, ordering = header.get("NSIDE"), str(header.get("ORDERING")).strip().upper()
    if not isinstance(nside, int) or not hp.isnsideok(nside, nest=True) or nside > LARGEST_NSIDE:
        raise refuse(path, f"has NSIDE = {nside}.", f"Give a power of two up to {LARGEST_NSIDE}.")
    if ordering not in ("RING", "NESTED", "NEST"):
        raise refuse(path, "does not state its ORDERING.", "Set it to RING or NESTED.")
    partial = str(header.get("INDXSCHM")).strip() == "EXPLICIT" or names[0].upper() == "PIXEL"
    if len(names) - partial < columns:
        raise refuse(path, f"has too few columns ({', '.join(names)}).", f"Give {columns} maps.")
    return nside, ordering != "RING", partial


def sample_maps(path: Path, points: Floats, columns: int, largest_pixel_arcmin: float) -> Floats:
    """(columns, n): a full-sky file at unit vectors (n, 3), reading no more of it than that."""
    with fits.opened(path) as extensions:
        table = fits.first_table(extensions, path)
        nside, nested, partial = _described(table, path, columns)
        stored = [table.data.field(i).reshape(len(table.data), -1) for i in range(columns)]
        if partial or stored[0].size != 12 * nside**2:
            raise refuse(path, f"is not a whole sky of NSIDE = {nside}.", "Give a full-sky map.")
        if pixel_arcmin(nside) > largest_pixel_arcmin:
            sizes = (
                f"{pixel_arcmin(nside):.3g} arcmin, larger than the maps' {largest_pixel_arcmin:g}"
            )
            raise refuse(path, f"has pixels of {sizes}.", "Raise maps.pixel_arcmin.")
        cells = np.divmod(hp.vec2pix(nside, *points.T, nest=nested), stored[0].shape[1])
        values = np.array([column[cells] for column in stored], np.float64)
    if not (abs(values) < 1e29).all():
        raise refuse(path, "has UNSEEN or NaN pixels.", "Give a full-sky map.")
    return values


def read_maps(path: Path, columns: int = 1) -> Floats:
    """The first columns as (columns, npix) in RING order, with NaN where nothing was observed."""
    with fits.opened(path) as extensions:
        table = fits.first_table(extensions, path)
        nside, nested, partial = _described(table, path, columns)
        values = [fits.column(table, n, path) for n in table.columns.names[: columns + partial]]
    maps = np.full((columns, 12 * nside**2), np.nan)
    pixels = values.pop(0).astype(np.int64) if partial else np.arange(len(values[0]))
    whole = partial or len(pixels) == maps.shape[1]
    if not whole or not ((pixels >= 0) & (pixels < maps.shape[1])).all():
        raise refuse(path, f"has pixels that do not fit NSIDE = {nside}.", "Correct its header.")
    maps[:, hp.nest2ring(nside, pixels) if nested else pixels] = values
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
