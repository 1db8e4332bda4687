"""mocks.h5: one preallocated HDF5 file into which every rank writes its own rows.

A row counts as finished when its checksum matches, so a run may be killed at any moment.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import h5py
import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from hpcwl.arrays import Flags, Floats, Singles
from hpcwl.errors import refuse
from hpcwl.formats.files import replacing, require_version
from hpcwl.parallel.world import Team

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Rows:
    """The contents of a store. Rows that are not finished hold NaN."""

    index: np.ndarray  # Records of suite, variant, sky, placement and draw.
    parameters: np.ndarray  # Records with one field per parameter.
    labels: list[str]
    vectors: Singles
    fingerprints: dict[str, Any]  # What the rows depend on, by deck key.

    @property
    def finished(self) -> Flags:
        return np.isfinite(self.vectors[:, 0])


class RowWriter(Protocol):
    def __call__(self, row: int, vector: Floats) -> None: ...


def checksums(vectors: Singles) -> NDArray[np.uint32]:
    """Never zero, which marks a row that was not written."""
    return np.array([zlib.crc32(vector) | 1 for vector in vectors], "<u4")


def create(path: Path, rows: Rows, versions: dict[str, str]) -> None:
    """Write the whole file, from one rank. Contiguous data gives each row a fixed place."""
    with replacing(path) as scratch, h5py.File(scratch, "w", locking=False) as file:
        file["vectors"] = rows.vectors.astype("<f4", copy=False)
        file["checksums"] = np.where(rows.finished, checksums(rows.vectors), 0).astype("<u4")
        file["index"], file["parameters"] = rows.index, rows.parameters
        file["labels"] = np.array(rows.labels, h5py.string_dtype())
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["versions"] = json.dumps(versions)
        file.attrs["fingerprints"] = json.dumps(rows.fingerprints)


def read(path: Path) -> Rows:
    """The store, with damaged rows marked as not finished."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            require_version(path, file.attrs.get("format_version"), FORMAT_VERSION)
            vectors = file["vectors"][:]
            vectors[file["checksums"][:] != checksums(vectors)] = np.nan
            return Rows(
                index=file["index"][:],
                parameters=file["parameters"][:],
                labels=list(file["labels"].asstr()),
                vectors=vectors,
                fingerprints=json.loads(file.attrs["fingerprints"]),
            )
    except OSError as error:
        raise refuse(
            path, f"cannot be read ({error}).", "Move it away, or choose another folder with -o."
        ) from error


@contextmanager
def writing(path: Path, team: Team) -> Iterator[RowWriter]:
    """Open the store on all ranks. MPI-IO writes the rows, so h5py need not be parallel."""

    def offsets() -> list[int]:
        with h5py.File(path, "r", locking=False) as file:
            return [file[name].id.get_offset() for name in ("vectors", "checksums")]

    vectors_at, checksums_at = team.from_root(offsets)
    # ROMIO reads the text before a colon as the name of a file system.
    prefix = "ufs:" if ":" in str(path) and MPI.get_vendor()[0] != "Open MPI" else ""
    file = MPI.File.Open(team.comm, prefix + str(path), MPI.MODE_WRONLY)

    def write(row: int, vector: Floats) -> None:
        values = vector.astype("<f4")[None]
        file.Write_at(vectors_at + row * values.nbytes, values)
        file.Write_at(checksums_at + row * 4, checksums(values))

    yield write
    file.Close()  # Collective, so a rank that fails must not reach it.
