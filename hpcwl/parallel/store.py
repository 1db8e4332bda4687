"""Every rank writes its own rows into the store, with either build of h5py."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
from mpi4py import MPI

from hpcwl.arrays import Floats
from hpcwl.formats.store import checksums, offsets
from hpcwl.parallel import stopping
from hpcwl.parallel.stopping import Stopped
from hpcwl.parallel.world import Team

_Put = Callable[[str, int, np.ndarray], object]
_kept_open: list[object] = []  # h5py would close a file that nothing refers to.


@contextmanager
def writing(path: Path, team: Team) -> Iterator[Callable[[int, Floats], None]]:
    """Open the store on all ranks, which then write rows independently."""
    # ROMIO reads the text before a colon as the name of a file system.
    prefix = "ufs:" if ":" in str(path) and MPI.get_vendor()[0] != "Open MPI" else ""
    put, close = (_through_hdf5 if h5py.get_config().mpi else _through_mpi)(prefix, path, team)

    def write(row: int, vector: Floats) -> None:
        values = vector.astype("<f4")[None]
        with stopping.interruptible(False):
            try:
                put("vectors", row, values)
                put("checksums", row, checksums(values))
            except (MPI.Exception, OSError) as error:
                raise OSError(f"Cannot write to {path}: {error}") from error

    # Closing is collective. All ranks stop together, but one that fails must not get there.
    try:
        yield write
    except BaseException as error:
        if isinstance(error, Stopped) or team.size == 1:
            close()
        _kept_open.append(close)
        raise
    close()


def _through_hdf5(prefix: str, path: Path, team: Team) -> tuple[_Put, Callable[[], None]]:
    file = h5py.File(prefix + str(path), "r+", driver="mpio", comm=team.comm, locking=False)
    datasets = {name: file[name] for name in ("vectors", "checksums")}

    def put(name: str, row: int, values: np.ndarray) -> None:
        datasets[name][row : row + 1] = values

    return put, file.close


def _through_mpi(prefix: str, path: Path, team: Team) -> tuple[_Put, Callable[[], None]]:
    starts = team.from_root(lambda: offsets(path))
    file = MPI.File.Open(team.comm, prefix + str(path), MPI.MODE_WRONLY)

    def put(name: str, row: int, values: np.ndarray) -> None:
        file.Write_at(starts[name] + row * values.nbytes, values)

    return put, file.Close
