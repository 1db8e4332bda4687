"""HEALPix maps: FITS tables, bare arrays, and the source planes of Takahashi et al. (2017)."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from hpcwl.arrays import Floats, Ints
from hpcwl.errors import refuse
from hpcwl.formats import fits
from hpcwl.formats.files import reading, suffix_of
from hpcwl.lazy import healpy as hp
from hpcwl.maps.healpix import nside_of, regrade

Ordering = Literal["RING", "NESTED"]
LARGEST_NSIDE = 8192
_SHEAR_NAMES = [
    *(("Q" + end, "U" + end) for end in ("", "_POLARISATION", "_STOKES")),
    *((start + "1", start + "2") for start in ("G", "E", "GAMMA")),
]
# Fortran splits records of over 2 GB. These are the lengths of the first piece and of the others.
TAKAHASHI_PIECES = 536_870_908, 536_870_910


@dataclass(frozen=True)
class SkyFile:
    """An open file's maps, none of which has been read yet."""

    path: Path
    nside: int
    nested: bool
    columns: list[list[np.ndarray]]  # Each map as consecutive two-dimensional pieces.
    names: list[str]
    listed: Ints | None = None  # The pixels of a partial sky.
    bins: int = 1  # How many of the first maps are redshift bins of one quantity.
    equatorial: bool = True  # Unless the file says otherwise.

    def __post_init__(self) -> None:
        size = sum(piece.size for piece in self.columns[0])
        inside = (
            self.listed is not None
            and ((self.listed >= 0) & (self.listed < 12 * self.nside**2)).all()
        )
        if not inside and (self.listed is not None or size != 12 * self.nside**2):
            raise refuse(self.path, f"does not fit NSIDE = {self.nside}.", "Correct its header.")

    def require(self, columns: int) -> None:
        if len(self.columns) < columns:
            cause = f"holds only {len(self.columns)} of the {columns} maps needed."
            raise refuse(self.path, cause, "Give kappa and the two components of its shear.")

    def read(self, column: int) -> np.ndarray:
        """A whole map in RING order, with NaN where nothing was observed."""
        pieces = self.columns[column]
        kind = np.result_type(pieces[0].dtype.newbyteorder("="), np.float32)
        values = np.concatenate([piece.ravel() for piece in pieces], dtype=kind)
        if self.listed is not None:
            listed, values = values, np.full(12 * self.nside**2, np.nan, kind)
            values[self.listed] = listed
        values[~(abs(values) < 1e29)] = np.nan  # UNSEEN, even if rounded or rescaled.
        return hp.reorder(values, n2r=True) if self.nested else values

    def at(self, points: Floats, columns: int) -> Floats:
        """(columns, n): the first maps at unit vectors (n, 3), reading no more than that."""
        self.require(columns)
        pixels = hp.vec2pix(self.nside, *points.T, nest=self.nested)
        values, start = np.full((columns, len(pixels)), np.nan), 0
        for pieces in zip(*self.columns[:columns], strict=True) if self.listed is None else ():
            within = (pixels >= start) & (pixels < start + pieces[0].size)
            cells = np.divmod(pixels[within] - start, pieces[0].shape[1])
            values[:, within] = [piece[cells] for piece in pieces]
            start += pieces[0].size
        if not (abs(values) < 1e29).all():
            raise refuse(self.path, "has UNSEEN, NaN or unlisted pixels.", "Give a full-sky map.")
        return values


@contextmanager
def open_sky(path: Path, ordering: Ordering | None = None) -> Iterator[SkyFile]:
    """`ordering` is for files that do not state their own."""
    if fits.is_fits(path):
        with fits.opened(path) as extensions:
            first = fits.first_table(extensions, path)
            bins = [one for one in extensions if re.fullmatch(r"BIN\d+", one.name)]
            skies = [_fits_sky(path, table, ordering) for table in bins or [first]]
            if len(skies) > 1:  # From `hpcwl map`: E of each bin, then the first bin's others.
                columns = [sky.columns[0] for sky in skies] + skies[0].columns[1:]
                names = ["E"] * len(skies) + skies[0].names[1:]
                skies = [replace(skies[0], columns=columns, names=names, bins=len(skies))]
            yield skies[0]
    elif suffix_of(path) == ".npy":
        with reading(path, "HEALPix array"):
            maps = np.atleast_2d(np.load(path, mmap_mode="r", allow_pickle=False))
            nside = nside_of(maps.shape[-1])
        columns = [[row[:, None]] for row in maps.reshape(-1, maps.shape[-1])]
        yield SkyFile(
            path, nside, _is_nested(path, ordering), columns, [""] * len(columns), bins=len(columns)
        )
    else:
        with reading(path, "Takahashi source plane (.dat), FITS map or .npy array"):
            sky = _takahashi_sky(path)
        yield sky


def _is_nested(path: Path, ordering: str | None) -> bool:
    if ordering not in ("RING", "NESTED", "NEST"):
        remedy = 'Give ordering = "RING" or "NESTED" beside it in the deck, or --ordering.'
        raise refuse(path, "does not state its ORDERING.", remedy)
    return ordering != "RING"


def _checked_nside(path: Path, nside: object) -> int:
    if not isinstance(nside, int) or not 0 < nside <= LARGEST_NSIDE or nside & (nside - 1):
        raise refuse(path, f"has NSIDE = {nside}.", f"Give a power of two up to {LARGEST_NSIDE}.")
    return nside


def _fits_sky(path: Path, table: fits.fits.BinTableHDU, ordering: Ordering | None) -> SkyFile:
    header, names = table.header, [name.upper() for name in table.columns.names]
    nside = _checked_nside(path, header.get("NSIDE"))
    nested = _is_nested(path, str(header.get("ORDERING", ordering)).strip().upper())
    data = fits.data_of(table, path)
    columns = [[data.field(i).reshape(len(data), -1)] for i in range(len(names))]
    listed = None
    if str(header.get("INDXSCHM")).strip() == "EXPLICIT" or names[0] == "PIXEL":
        listed, names = columns.pop(0)[0].ravel().astype(np.int64), names[1:]
    frame = str(header.get("COORDSYS")).strip().upper()
    equatorial = frame not in ("G", "E", "GALACTIC", "ECLIPTIC")
    return SkyFile(path, nside, nested, columns, names, listed, equatorial=equatorial)


def _takahashi_sky(path: Path) -> SkyFile:
    """Fortran records: nside and the pixel count, then kappa, two shears and the rotation."""
    with path.open("rb") as file:
        before, nside, pixels, after = struct.unpack("<iiqi", file.read(20))
    if (before, after) != (12, 12) or pixels != 12 * _checked_nside(path, nside) ** 2:
        raise ValueError("its first record is not nside and the number of pixels")
    ends = [*range(TAKAHASHI_PIECES[0], pixels, TAKAHASHI_PIECES[1]), pixels]
    expected = 20 + 4 * (4 * pixels + 8 * len(ends))
    if path.stat().st_size != expected:
        raise ValueError(f"it has {path.stat().st_size} bytes, and nside {nside} needs {expected}")
    words, start, columns = np.memmap(path, "<f4", "r"), 6, []
    for _ in range(3):
        pieces = []
        for size in np.diff(ends, prepend=0):
            markers = words[[start - 1, start + size]].view("<i4")
            if len(ends) == 1 and (markers != 4 * size).any():
                raise ValueError("the lengths around a record do not match it")
            pieces.append(words[start : start + size, None])
            start += size + 2
        columns.append(pieces)
    return SkyFile(path, nside, False, columns, ["KAPPA", "GAMMA1", "GAMMA2"])


def read_maps(path: Path, columns: int = 1, ordering: Ordering | None = None) -> np.ndarray:
    """One map, or the two of a shear, as (columns, npix) in RING order; NaN where unobserved."""
    with open_sky(path, ordering) as sky:
        if sky.bins > columns:
            raise refuse(path, f"holds {sky.bins} maps.", "Give a file for each bin.")
        return np.array(
            [sky.read(column) for column in (_shear_columns(sky) if columns == 2 else [0])]
        )


def _shear_columns(sky: SkyFile) -> list[int]:
    for pair in _SHEAR_NAMES:
        if set(pair) <= set(sky.names):
            return [sky.names.index(name) for name in pair]
    if len(sky.columns) != 2:
        cause = f"has {len(sky.columns)} columns, and none is clearly the shear."
        raise refuse(sky.path, cause, "Give just two, or name them Q and U, or G1 and G2.")
    return [0, 1]


def as_mask(path: Path, values: np.ndarray) -> np.ndarray:
    """Observed fractions, with 0 for what is not observed at all."""
    mask = np.nan_to_num(values, copy=False)
    if mask.min() < 0 or mask.max() > 1 + 1e-6:
        raise refuse(
            path,
            f"runs from {mask.min():g} to {mask.max():g}, so it is not a mask.",
            "Give the observed fraction of each pixel, from 0 to 1.",
        )
    return mask


def read_coverage(path: Path, nside: int, ordering: Ordering | None = None) -> Floats:
    """A mask of any resolution as the observed fraction of each pixel at `nside`."""
    return regrade(as_mask(path, read_maps(path, 1, ordering)[0]), nside)
