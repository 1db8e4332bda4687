"""Every rank writes its own rows into the store."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import h5py
from mpi4py import MPI

from hpcwl.arrays import Floats
from hpcwl.formats.store import checksums
from hpcwl.parallel.world import Team


class RowWriter(Protocol):
    def __call__(self, row: int, vector: Floats) -> None: ...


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
