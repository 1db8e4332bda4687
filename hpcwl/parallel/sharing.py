"""Broadcast an object whose large arrays each node holds only once."""

import pickle
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

_SMALLEST_SHARED_BYTES = 1 << 16
_PIECE_BYTES = 1 << 30  # Older MPI libraries count in 32 bits.
_ALIGNMENT = 64
_SHARED_MEMORY = Path("/dev/shm")
# The arrays live as long as the process, so their windows are never freed.
_windows: list[MPI.Win] = []


def broadcast(item: Any, comm: MPI.Intracomm, node: MPI.Intracomm) -> Any:
    """The root's `item` on every rank. Its arrays are shared, and must not be changed."""
    large: list[pickle.PickleBuffer] = []

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _SMALLEST_SHARED_BYTES:
            return True
        large.append(buffer)
        return False

    frame = pickle.dumps(item, 5, buffer_callback=in_band) if comm.rank == 0 else b""
    frame, sizes = comm.bcast((frame, [buffer.raw().nbytes for buffer in large]))
    if not sizes:
        return pickle.loads(frame) if comm.rank else item
    starts = np.cumsum([0, *(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)])
    memory, receives = _allocate(int(starts[-1]), node)
    views = [memory[start : start + size] for start, size in zip(starts, sizes, strict=False)]
    for view, buffer in zip(views, large, strict=False):
        view[:] = np.frombuffer(buffer.raw(), np.uint8)
    receivers = comm.Split(0 if receives else MPI.UNDEFINED, comm.rank)
    if receives:
        for start in range(0, len(memory), _PIECE_BYTES):
            receivers.Bcast(memory[start : start + _PIECE_BYTES])
        receivers.Free()
    node.Barrier()
    return pickle.loads(frame, buffers=views)


def _allocate(size: int, node: MPI.Intracomm) -> tuple[np.ndarray, bool]:
    """Bytes, and whether this rank must fill them."""
    # Containers often have a small /dev/shm, and overfilling it kills with a bus error.
    fits = not _SHARED_MEMORY.is_dir() or shutil.disk_usage(_SHARED_MEMORY).free > 2 * size
    if not node.bcast(fits and node.size > 1):
        return np.empty(size, np.uint8), True
    _windows.append(MPI.Win.Allocate_shared(size * (node.rank == 0), 1, comm=node))
    return np.asarray(_windows[-1].Shared_query(0)[0])[:size], node.rank == 0
