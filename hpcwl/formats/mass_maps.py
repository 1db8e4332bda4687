"""Mass maps in FITS: flat images with a world coordinate system, or HEALPix tables."""

from pathlib import Path

import healpy as hp
import numpy as np
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

from hpcwl.arrays import Flags, Singles
from hpcwl.formats.files import replacing
from hpcwl.maps.flat import FlatMaps
from hpcwl.maps.grid import Grid
from hpcwl.maps.healpix import nside_of

FORMAT_VERSION = 1


def world_coordinates(grid: Grid) -> WCS:
    wcs = WCS(naxis=2)
    wcs.wcs.ctype = "RA---TAN", "DEC--TAN"
    wcs.wcs.crval = np.concatenate(hp.vec2ang(grid.frame[0], lonlat=True))
    wcs.wcs.crpix = (np.array(grid.shape[::-1]) + 1) / 2
    wcs.wcs.cdelt = [grid.pixel_arcmin / 60] * 2
    wcs.wcs.lonpole = 180  # The default differs at the pole itself.
    return wcs


def write_flat_maps(path: Path, maps: FlatMaps, smooth_arcmin: float) -> None:
    """Extensions E, B and MASK, with the field's number as EXTVER. Several bins make cubes."""
    extensions = []
    fields = zip(maps.fields, maps.layout.grids, maps.layout.masks, strict=True)
    for number, (field, grid, mask) in enumerate(fields, 1):
        values = field[0] if len(field) == 1 else field
        header = world_coordinates(grid).to_header()
        for name, data in ("E", values.real), ("B", values.imag), ("MASK", mask.astype(np.uint8)):
            extensions.append(fits.ImageHDU(np.ascontiguousarray(data), header, name, ver=number))
    _write(path, extensions, smooth_arcmin)


def write_sphere_maps(
    path: Path, bins: list[tuple[Singles, Singles, Flags]], smooth_arcmin: float
) -> None:
    """A table for each bin, with the RING columns E, B and MASK."""
    extensions = []
    for number, (e, b, mask) in enumerate(bins, 1):
        table = Table({"E": e, "B": b, "MASK": mask.astype(np.uint8)}, copy=False)
        extensions.append(fits.BinTableHDU(table, name=f"BIN{number}"))
        extensions[-1].header.update(
            PIXTYPE="HEALPIX",
            ORDERING="RING",
            COORDSYS="C",
            NSIDE=nside_of(len(e)),
            INDXSCHM="IMPLICIT",
        )
    _write(path, extensions, smooth_arcmin)


def _write(path: Path, extensions: list, smooth_arcmin: float) -> None:
    primary = fits.PrimaryHDU()
    primary.header["FORMAT"] = FORMAT_VERSION, "hpcwl mass-map format version"
    primary.header["SMOOTH"] = smooth_arcmin, "[arcmin] sigma of the Gaussian smoothing"
    with replacing(path) as scratch:
        fits.HDUList([primary, *extensions]).writeto(scratch)
