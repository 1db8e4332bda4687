"""history.json: when a folder was run, with what, and how long each stage took."""

import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version

from hpcwl import __version__
from hpcwl.parallel.stopping import Stopped
from hpcwl.parallel.world import Team
from hpcwl.pipeline.folder import RunFolder, now

_LIBRARIES = (
    *("numpy", "scipy", "numba", "ducc0", "pyfftw", "healpy", "camb", "glass", "h5py"),
    *("mpi4py", "torch", "zuko", "emcee"),
)


@cache
def versions() -> dict[str, str]:
    own = {"hpcwl": __version__, "python": platform.python_version()}
    return own | {name: version(name) for name in _LIBRARIES}


class History:
    """Adds this run to the folder's earlier ones. Only the root writes."""

    def __init__(self, folder: RunFolder, deck_name: str, team: Team) -> None:
        self._folder, self._writes = folder, team.is_root
        self._run = {"deck": deck_name, "started": now(), "ranks": team.size}
        self._seconds: dict[str, float] = {}
        self._earlier = folder.read("history").get("runs", []) if team.is_root else []

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        except Stopped:
            self._add(name, time.monotonic() - start)
            raise
        self._add(name, time.monotonic() - start)

    def _add(self, stage: str, seconds: float) -> None:
        self._seconds[stage] = round(seconds, 2)
        if self._writes:
            run = self._run | {"seconds": self._seconds, "versions": versions()}
            self._folder.write("history", {"runs": [*self._earlier, run]})
