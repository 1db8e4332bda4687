"""Opening FITS files, with errors that name the file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from hpcwl.errors import refuse


def is_fits(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".fits", ".fit"))


@contextmanager
def opened(path: Path) -> Iterator[fits.HDUList]:
    """The file's extensions. Damage found while reading them is an input error."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*truncated", AstropyWarning)
            with fits.open(path) as extensions:
                yield extensions
    except (OSError, EOFError, AstropyWarning) as error:
        raise refuse(path, f"is not a whole FITS file ({error}).", "Copy it again.") from error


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
    return table.data[name].astype(np.float64).ravel()
