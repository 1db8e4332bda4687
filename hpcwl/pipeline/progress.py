"""Progress with the time left: a bar on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from hpcwl.parallel.pool import SharedPool
from hpcwl.parallel.world import Team
from hpcwl.pipeline import presence

_LINE_EVERY_S = 15


@contextmanager
def pool_with_progress(team: Team, what: str, total: int) -> Iterator[SharedPool]:
    """A pool whose root shows how many of `total` units are done."""
    if not team.is_root or not total:
        yield SharedPool(team)
        return
    start = time.monotonic()
    with _bar(what, total) if sys.stdout.isatty() else _lines(what, total) as show:

        def update(done: int) -> None:
            seconds = time.monotonic() - start
            presence.doing = {"what": what, "done": done, "total": total, "seconds": seconds}
            show(done, seconds)

        update(0)
        yield SharedPool(team, update)
    presence.doing = {}


@contextmanager
def _bar(what: str, total: int) -> Iterator[Callable[[int, float], None]]:
    columns = *Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, speed_estimate_period=1e6, refresh_per_second=2) as bar:
        task = bar.add_task(what, total=total)
        yield lambda done, _: bar.update(task, completed=done)


@contextmanager
def _lines(what: str, total: int) -> Iterator[Callable[[int, float], None]]:
    shown, shown_at = 0, 0.0
    print(f"{what}: {total} to do", flush=True)

    def show(done: int, seconds: float) -> None:
        nonlocal shown_at, shown
        if done > shown and (done == total or seconds - shown_at > _LINE_EVERY_S):
            left = timedelta(seconds=round(seconds * (total - done) / done))
            tail = f"{left} left" if done < total else f"took {seconds:.1f} s"
            print(f"{what}: {done}/{total}, {tail}", flush=True)
            shown_at, shown = seconds, done

    yield show
