"""Flat mass maps as FITS images with a world coordinate system."""

from pathlib import Path

import healpy as hp
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from hpcwl.formats.files import replacing
from hpcwl.maps.flat import FlatMaps
from hpcwl.maps.grid import Grid

FORMAT_VERSION = 1


def world_coordinates(grid: Grid) -> WCS:
    wcs = WCS(naxis=2)
    wcs.wcs.ctype = "RA---TAN", "DEC--TAN"
    wcs.wcs.crval = np.concatenate(hp.vec2ang(grid.frame[0], lonlat=True))
    wcs.wcs.crpix = (np.array(grid.shape[::-1]) + 1) / 2
    wcs.wcs.cdelt = [grid.pixel_arcmin / 60] * 2
    wcs.wcs.lonpole = 180  # The default differs at the pole itself.
    return wcs


def write_mass_maps(path: Path, maps: FlatMaps, smooth_arcmin: float) -> None:
    """Extensions E, B and MASK, with the field's number as EXTVER. Several bins make cubes."""
    extensions = fits.HDUList([fits.PrimaryHDU()])
    extensions[0].header["FORMAT"] = FORMAT_VERSION, "hpcwl mass-map format version"
    extensions[0].header["SMOOTH"] = smooth_arcmin, "[arcmin] sigma of the Gaussian smoothing"
    fields = zip(maps.fields, maps.layout.grids, maps.layout.masks, strict=True)
    for number, (field, grid, mask) in enumerate(fields, 1):
        values = field[0] if len(field) == 1 else field
        header = world_coordinates(grid).to_header()
        for name, data in ("E", values.real), ("B", values.imag), ("MASK", mask.astype(np.uint8)):
            extensions.append(fits.ImageHDU(np.ascontiguousarray(data), header, name, ver=number))
    with replacing(path) as scratch:
        extensions.writeto(scratch)
