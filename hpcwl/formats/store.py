"""mocks.h5: one preallocated HDF5 file, with a fixed place for each row.

A row counts as finished when its checksum matches, so a run may be killed at any moment.
"""

import errno
import json
import os
import shutil
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from hpcwl.arrays import Flags, Ints, Singles
from hpcwl.errors import refuse
from hpcwl.formats.files import replacing, require_version

FORMAT_VERSION = 1
_BLOCK_BYTES = 1 << 24
# HDF5's first superblock: its signature and version, and where it says that the file ends.
_SUPERBLOCK = struct.Struct("<9s31xQ")


@dataclass(frozen=True, kw_only=True)
class Contents:
    """All of a store but its vectors."""

    index: np.ndarray  # Records of suite, variant, sky, placement and draw.
    parameters: np.ndarray  # Records with one field per parameter.
    labels: list[str]
    fingerprints: dict[str, Any]  # What the rows depend on, by deck key.


def checksums(vectors: Singles) -> NDArray[np.uint32]:
    """Never zero, which marks a row that was not written."""
    return np.array([zlib.crc32(vector) | 1 for vector in vectors], "<u4")


def size_bytes(contents: Contents) -> int:
    row_bytes = (
        contents.index.itemsize + contents.parameters.itemsize + 4 * len(contents.labels) + 4
    )
    return len(contents.index) * row_bytes + 100 * len(contents.labels)


def create(path: Path, contents: Contents, versions: dict[str, str], old_rows: Ints) -> None:
    """Write the whole file, from one rank. It takes over the `old_rows` that are not negative.

    Every row is written, so a disk that is too small shows now. The vectors come last, so a file
    that is cut short loses nothing else.
    """
    shape = len(contents.index), len(contents.labels)
    early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with replacing(path) as scratch:
        if shutil.disk_usage(path.parent).free < size_bytes(contents):  # HDF5 would crash on it.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        with h5py.File(scratch, "w", locking=False) as file:
            file.attrs["format_version"] = FORMAT_VERSION
            file.attrs["versions"] = json.dumps(versions)
            file.attrs["fingerprints"] = json.dumps(contents.fingerprints)
            file["labels"] = np.array(contents.labels, h5py.string_dtype())
            file["index"], file["parameters"] = contents.index, contents.parameters
            file["checksums"] = np.zeros(shape[0], "<u4")
            file.create_dataset("vectors", shape, "<f4", dcpl=early, fill_time="never")
        starts, sums = offsets(scratch), np.zeros(shape[0], "<u4")
        with scratch.open("r+b") as raw:
            raw.seek(starts["vectors"])
            for block in _blocks(shape):
                kept = old_rows[block] >= 0
                values = np.full((len(kept), shape[1]), np.nan, "<f4")
                if kept.any():
                    values[kept] = vectors(path, old_rows[block][kept])
                    sums[block][kept] = checksums(values[kept])
                raw.write(values.data)
            raw.seek(starts["checksums"])
            raw.write(sums.data)


def restore_length(path: Path) -> None:
    """Give a truncated store its length back. The lost rows then fail their checksums."""
    with path.open("rb") as file:
        signature, end = _SUPERBLOCK.unpack(file.read(_SUPERBLOCK.size).ljust(_SUPERBLOCK.size))
    if signature == b"\x89HDF\r\n\x1a\n\x00" and path.stat().st_size < end < 1 << 42:
        os.truncate(path, end)


def offsets(path: Path) -> dict[str, int]:
    """Where the rows and their checksums begin. Both are contiguous."""
    with _opened(path) as file:
        return {name: file[name].id.get_offset() for name in ("vectors", "checksums")}


def contents(path: Path) -> Contents:
    with _opened(path) as file:
        return Contents(
            index=file["index"][:],
            parameters=file["parameters"][:],
            labels=list(file["labels"].asstr()),
            fingerprints=json.loads(file.attrs["fingerprints"]),
        )


def written(path: Path) -> Flags:
    """The rows that have a checksum, which takes no time to find."""
    with _opened(path) as file:
        return file["checksums"][:] != 0


def finished(path: Path) -> Flags:
    """The rows that match their checksum."""
    with _opened(path) as file:
        stored, rows = file["checksums"][:], file["vectors"]
        sound = stored != 0
        for block in _blocks(rows.shape):
            if sound[block].any():
                sound[block] = stored[block] == checksums(rows[block])
    return sound


def vectors(path: Path, rows: Ints | None = None) -> Singles:
    """Some rows, or all. Those that are not finished hold NaN."""
    with _opened(path) as file:
        stored = file["vectors"]
        rows = np.arange(len(stored)) if rows is None else rows
        values = np.empty((len(rows), stored.shape[1]), np.float32)
        for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows) != 1) + 1):
            stored.read_direct(
                values, np.s_[rows[run[0]] : rows[run[-1]] + 1], np.s_[run[0] : run[-1] + 1]
            )
        values[file["checksums"][:][rows] != checksums(values)] = np.nan
    return values


def _blocks(shape: tuple[int, int]) -> list[slice]:
    step = max(_BLOCK_BYTES // (4 * shape[1]), 1)
    return [slice(start, start + step) for start in range(0, shape[0], step)]


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    """Without a lock, which many clusters refuse and which could stop a live run."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            require_version(path, file.attrs.get("format_version"), FORMAT_VERSION)
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise refuse(
            path, f"cannot be read ({error}).", "Move it away, or choose another folder with -o."
        ) from error
