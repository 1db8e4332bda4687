"""Clocks, errors and the rows of the table."""

import ctypes
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

import ducc0
import numpy as np

from hpcwl.maps.harmonics import gaussian_alm

# A call that takes longer than this is timed once.
_LONG_S = 3
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Row:
    """Our time for some work, and that of what it is compared with. Errors are from exact."""

    work: str
    ours_s: float
    against: str
    theirs_s: float
    target: float | None  # The least ratio of their time to ours.
    errors: str = ""

    def __str__(self) -> str:
        ratio = self.theirs_s / self.ours_s
        verdict = "" if self.target is None else f"{self.target:g}x"
        verdict += " MISSED" if ratio < (self.target or 0) else ""
        times = [
            f"{s:.3g} s" if s >= 1 else f"{1e3 * s:.3g} ms" for s in (self.ours_s, self.theirs_s)
        ]
        cells = self.work, times[0], self.against, times[1], f"{ratio:.1f}x", verdict, self.errors
        return f"| {' | '.join(cells)} |"


HEADER = (
    "| Work | hpcwl | Against | Time | Ratio | Target | Error: ours; theirs |\n" + "|---" * 7 + "|"
)


def timed(call: Callable[[], object], repeats: int = 3) -> tuple[float, object]:
    """The least processor time of a few calls after the first, and the result."""
    times = []
    while len(times) <= repeats and min(times, default=0) < _LONG_S:
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
    return min(times), result


def in_turns(ours: Callable[[], object], theirs: Callable[[], object]) -> tuple[float, float]:
    """Median times of warm calls. In turns, a machine's changing load cancels in the ratio."""
    times: list[tuple[float, float]] = []
    while len(times) < 3 or np.sum(times) < _LONG_S:
        own = timed(ours, 1)[0]
        with memory_kept():
            times.append((own, timed(theirs, 1)[0]))
    return tuple(np.median(times, axis=0).tolist())


def unit_s() -> float:
    """T: one ducc0 spin-0 synthesis at nside 512, lmax 1024, in single precision."""
    alm = gaussian_alm(np.ones(1025), np.random.default_rng(0))[None]
    rings, out = ducc0.healpix.Healpix_Base(512, "RING").sht_info(), np.ones((1, 12 * 512**2), "f4")
    return timed(lambda: ducc0.sht.synthesis(alm=alm, lmax=1024, spin=0, map=out, **rings))[0]


@contextmanager
def memory_kept() -> Iterator[None]:
    """Tell glibc to keep freed memory, which makes torch up to twice as fast. For peers only."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    mallopt(_M_MMAP_MAX, 0), mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        mallopt(_M_MMAP_MAX, 65536), mallopt(_M_TRIM_THRESHOLD, 2**26)


def present(*modules: str) -> bool:
    if missing := [name for name in modules if not find_spec(name)]:
        print(f"Left out, as it cannot be imported: {', '.join(missing)}")
    return not missing


def largest_error(found: Mapping[str, np.ndarray], exact: Mapping[str, np.ndarray]) -> str:
    """Relative in blocks that are all positive, else over the rms of the block."""
    worst = 0.0
    for name, values in found.items():
        kept = np.isfinite(exact[name])
        truth = exact[name][kept]
        size = truth if name.endswith(("s1", "s2")) else np.sqrt(np.mean(truth**2))
        worst = max(worst, np.max(abs(np.asarray(values)[kept] - truth) / size))
    return f"{worst:.0e}"
