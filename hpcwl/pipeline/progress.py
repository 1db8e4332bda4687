"""Progress with the time left: a bar on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from hpcwl.parallel.pool import SharedPool
from hpcwl.parallel.world import Team

_LINE_EVERY_S = 15


@contextmanager
def pool_with_progress(team: Team, what: str, total: int) -> Iterator[SharedPool]:
    """A pool whose root shows how many of `total` units are done."""
    if not team.is_root or not total:
        yield SharedPool(team)
    elif sys.stdout.isatty():
        columns = *Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn()
        with Progress(*columns, speed_estimate_period=1e6, refresh_per_second=2) as bar:
            task = bar.add_task(what, total=total)
            yield SharedPool(team, lambda done: bar.update(task, completed=done))
    else:
        yield SharedPool(team, _lines(what, total))


def _lines(what: str, total: int) -> Callable[[int], None]:
    start = shown_at = time.monotonic()
    shown = 0
    print(f"{what}: {total} to do", flush=True)

    def show(done: int) -> None:
        nonlocal shown_at, shown
        now = time.monotonic()
        if done > shown and (done == total or now - shown_at > _LINE_EVERY_S):
            left = timedelta(seconds=round((now - start) * (total - done) / done))
            tail = f"{left} left" if done < total else f"took {now - start:.1f} s"
            print(f"{what}: {done}/{total}, {tail}", flush=True)
            shown_at, shown = now, done

    return show
