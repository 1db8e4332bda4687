"""Keep a second run out of a folder, and tell `hpcwl status` what the first is doing.

A file lock dies with its holder, but some file systems refuse locks or keep them to one node.
The holder therefore also rewrites the file every second, and a newcomer watches it for a while.
"""

import errno
import fcntl
import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

from hpcwl.errors import InputError, refuse

_BEAT_S = 1.0
SILENCE_S = 15.0  # After so long without a beat, the holder is taken for dead.
_RECORD_BYTES = 512

doing: dict[str, Any] = {}
"""What this process's beats say of its work."""


def _path(folder: Path) -> Path:
    return folder / ".running"


def _record(folder: Path) -> dict[str, Any]:
    """Reopened each time, since network file systems refresh their caches only then."""
    try:
        return json.loads(_path(folder).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _is_gone(record: dict[str, Any]) -> bool:
    """Whether its process is known to have ended."""
    if record.get("host") == socket.gethostname():
        try:
            os.kill(record["pid"], 0)
        except OSError as error:
            return error.errno == errno.ESRCH
    return not record


def live_run(folder: Path) -> dict[str, Any] | None:
    """The last beat of the run in a folder, if there is one. This takes no lock."""
    record = _record(folder)
    return None if _is_gone(record) or time.time() - record["time"] > SILENCE_S else record


def _occupied(folder: Path) -> InputError:
    record = _record(folder)
    where = f" (process {record['pid']} on {record['host']})" if record else ""
    return refuse(folder, f"is in use by another run{where}.", "Stop it, or use another -o folder.")


def _await_silence(folder: Path) -> None:
    first, deadline = _record(folder), time.monotonic() + SILENCE_S
    while not _is_gone(first) and time.monotonic() < deadline:
        time.sleep(_BEAT_S / 4)
        if (latest := _record(folder)) != first and latest:
            raise _occupied(folder)


@contextmanager
def occupying(folder: Path, ranks: int) -> Iterator[None]:
    """Hold the folder for a block, or refuse it. Nothing that a killed run leaves can block it."""
    folder.mkdir(parents=True, exist_ok=True)
    own = {"host": socket.gethostname(), "pid": os.getpid(), "ranks": ranks}
    with open(os.open(_path(folder), os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as file:  # noqa: PTH123
        locked, done = False, Event()
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        except BlockingIOError:
            raise _occupied(folder) from None
        except OSError:
            pass  # This file system has no locks.
        if not (locked and _record(folder).get("host") == own["host"]):
            _await_silence(folder)

        def write(record: dict[str, Any]) -> None:
            with suppress(OSError):  # A full disk is for the run's real output to report.
                os.pwrite(file.fileno(), json.dumps(record).ljust(_RECORD_BYTES).encode(), 0)
                os.fsync(file.fileno())

        def beat() -> None:
            while not done.wait(_BEAT_S):
                write(own | doing | {"time": time.time()})

        write(first := own | {"time": time.time()})
        if not locked:  # Of two runs that start together, the later writer stays.
            time.sleep(_BEAT_S / 2)
            if _record(folder) not in (first, {}):
                raise _occupied(folder)
        (thread := Thread(target=beat, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            write({})
