"""Opening FITS files, with errors that name the file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from hpcwl.errors import refuse
from hpcwl.formats.files import reading, require_size, suffix_of

# No archive expands further than this, so a header that needs more cannot be right.
_MOST_COMPRESSION = 10_000


def is_fits(path: Path) -> bool:
    return suffix_of(path) in (".fits", ".fit")


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".xz")


@contextmanager
def opened(path: Path) -> Iterator[fits.HDUList]:
    """The file's extensions. Damage found while reading them is an input error."""
    with reading(path, "FITS file", AstropyWarning), warnings.catch_warnings():
        warnings.filterwarnings("error", ".*truncated", AstropyWarning)
        with fits.open(path) as extensions:
            yield extensions


def data_of(extension: fits.BinTableHDU | fits.ImageHDU, path: Path) -> Any:
    """An extension's data, mapped into memory unless the file is compressed."""
    require_size(path, extension.size, _MOST_COMPRESSION * path.stat().st_size)
    with reading(path, "FITS file", TypeError):  # How astropy meets a short compressed file.
        return extension.data


def first_table(extensions: fits.HDUList, path: Path) -> fits.BinTableHDU:
    for extension in extensions:
        if isinstance(extension, fits.BinTableHDU):
            return extension
    raise refuse(path, "holds no binary table.", "Is it the right file?")


def column(table: fits.BinTableHDU, name: str, path: Path) -> np.ndarray:
    """A column as native floats, by its name in any letter case."""
    if name.lower() not in (known.lower() for known in table.columns.names):
        found = ", ".join(table.columns.names)
        raise refuse(path, f'has no column "{name}".', f"Its columns are {found}.")
    return data_of(table, path)[name].astype(np.float64).ravel()
