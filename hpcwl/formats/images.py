"""Flat maps: FITS images, NumPy arrays, HDF5 datasets, and the raw files of kappaTNG and SLICS."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np
from astropy.io.fits import Header

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats import fits
from hpcwl.formats.files import reading, require_size, suffix_of
from hpcwl.maps.grid import MOST_PIXELS

Raw = Literal["kappatng", "slics"]
_RAW_LAYOUTS = {"kappatng": ("<f8", 4), "slics": ("<f4", 0)}  # The type, and the bytes at each end.


@dataclass(frozen=True)
class Image:
    """An open map (ny, nx) or cube (bins, ny, nx), which has not been read yet."""

    path: Path
    data: Any
    stated_arcmin: float | None = None
    mask: Any = None

    def __post_init__(self) -> None:
        if len(self.data.shape) not in (2, 3) or self.data.dtype.kind not in "fiub":
            cause = f"holds {self.data.dtype} values of shape {self.data.shape}."
            raise refuse(self.path, cause, "Give a two-dimensional map of real numbers.")
        require_size(self.path, math.prod(self.data.shape), 4 * MOST_PIXELS)

    def read(self) -> Floats:
        """With NaN where nothing was observed."""
        values = np.array(self.data, np.float64)
        values[~(abs(values) < 1e29)] = np.nan
        return values

    def pixel_arcmin(self, given: float | None, key: str) -> float:
        """The side of a pixel, from the file or else `given` by the option `key`."""
        stated = self.stated_arcmin
        if stated and given and not math.isclose(stated, given, rel_tol=0.02):
            cause = f"has pixels of {stated:.4g} arcmin, but {key} makes them {given:.4g}."
            raise refuse(self.path, cause, f"Leave out {key}, or correct it.")
        if not (pixel := stated or given):
            raise refuse(self.path, "does not state its angular scale.", f"Give {key}.")
        return pixel


def file_of(path: Path) -> tuple[Path, str]:
    """Split "maps.hdf5:z01/kappa" into the file and the dataset."""
    file, _, dataset = str(path).rpartition(":")
    return (Path(file), dataset) if suffix_of(Path(file)) in (".h5", ".hdf5") else (path, "")


@contextmanager
def open_images(path: Path, raw: Raw | None = None) -> Iterator[list[Image]]:
    """A file's map, or each field's in a file from `hpcwl map`."""
    file, dataset = file_of(path)
    if fits.is_fits(file):
        with fits.opened(file) as extensions:
            images = [one for one in extensions if one.is_image and one.shape]
            masks = {one.ver: fits.data_of(one, file) for one in images if one.name == "MASK"}
            if not (chosen := [one for one in images if one.name == "E"] or images[:1]):
                raise refuse(file, "holds no image.", "Is it the right file?")
            yield [
                Image(path, fits.data_of(one, file), _scale(file, one.header), masks.get(one.ver))
                for one in chosen
            ]
    elif suffix_of(file) in (".h5", ".hdf5"):
        with reading(path, "HDF5 map, named as FILE:DATASET"), h5py.File(file, locking=False) as h5:
            if not isinstance(h5[dataset], h5py.Dataset):
                raise ValueError("that is a group")
            yield [Image(path, h5[dataset])]
    else:
        with reading(path, "flat map"):
            data = (
                np.load(path, mmap_mode="r", allow_pickle=False)
                if suffix_of(path) == ".npy"
                else _raw(path, raw)
            )
        yield [Image(path, data)]


def _raw(path: Path, raw: Raw | None) -> np.ndarray:
    if raw is None:
        raise ValueError("it is not FITS, HDF5 or .npy, and no raw layout is named")
    dtype, ends = _RAW_LAYOUTS[raw]
    size, item = path.stat().st_size - 2 * ends, np.dtype(dtype).itemsize
    side = math.isqrt(max(size, 0) // item)
    if not side or side**2 * item != size:
        raise ValueError(f"its {size + 2 * ends} bytes are no square {raw} map")
    return np.memmap(path, dtype, "r", ends, (side, side))


def _scale(path: Path, header: Header) -> float | None:
    """From LensTools' ANGLE, the side in degrees, or from a world coordinate system."""
    if "ANGLE" in header:
        return 60 * float(header["ANGLE"]) / header["NAXIS1"]
    if "CDELT1" not in header and "CD1_1" not in header:
        return None
    from astropy import wcs  # It is slow to import.

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wcs.FITSFixedWarning)
        celestial = wcs.WCS(header).celestial
    if not celestial.naxis:  # Axes in unknown units tell nothing.
        return None
    x, y = 60 * wcs.utils.proj_plane_pixel_scales(celestial)
    if not math.isclose(x, y, rel_tol=1e-3):
        raise refuse(path, f"has pixels of {x:.4g} by {y:.4g} arcmin.", "Resample it to squares.")
    return float(x)
