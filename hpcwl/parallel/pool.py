"""A schwimmbad pool in which every rank works."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import TypeVar

import numpy as np
from mpi4py import MPI
from schwimmbad.pool import BasePool

from hpcwl.parallel import stopping
from hpcwl.parallel.stopping import Stopped
from hpcwl.parallel.world import Team

Task = TypeVar("Task")
Result = TypeVar("Result")
_NEXT_TASK, _DONE, _STOPS = range(3)
_REPORT_EVERY_S, _SERVE_EVERY_S = 1.0, 0.002


class SharedPool(BasePool):
    """Ranks pull tasks from a shared counter as they finish, so that none has to dispatch.

    All ranks call `map` with the same tasks. `on_progress` runs on the root, with the total
    that all ranks have passed to `advance`.
    """

    def __init__(self, team: Team, on_progress: Callable[[int], None] = lambda done: None) -> None:
        self.team, self.rank, self.size = team, team.rank, team.size
        self._on_progress = on_progress
        self._unreported, self._reported_at = 0, -np.inf

    @staticmethod
    def enabled() -> bool:
        return True

    def map(self, worker: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
        """The results in the order of the tasks, on every rank. A stop on one rank stops all."""
        if not (queue := list(tasks)):
            return []
        self._counters = MPI.Win.Allocate(24 * self.is_master(), 8, comm=self.team.comm)
        self._counters.tomemory()[:] = 0
        self.team.wait()
        # One lock for the whole map: a lock per access would wait for the root's next MPI call.
        self._counters.Lock_all()
        results = {}
        with self._serving() as works:
            try:
                while works and (number := self._exchange(take=1)) < len(queue):
                    with stopping.interruptible():
                        results[number] = worker(queue[number])
            except Stopped:
                stopping.requested = True
        self._add(take=0)
        self.team.wait(lambda: self._add(take=0) if self.is_master() else None)
        self._add(take=0)
        self._counters.Unlock_all()
        self._counters.Free()
        self.team.stop_if_asked()
        for part in self.team.comm.allgather(results):
            results |= part
        return [results[number] for number in range(len(queue))]

    def advance(self, units: int) -> None:
        """Count finished work, from inside a task."""
        self._unreported += units
        if self.is_master() or time.monotonic() - self._reported_at > _REPORT_EVERY_S:
            with stopping.interruptible(False):
                self._exchange(take=0)

    def _exchange(self, take: int) -> int:
        before = self._add(take)
        if before[_STOPS]:
            raise Stopped
        return int(before[_NEXT_TASK])

    def _add(self, take: int) -> np.ndarray:
        """Add to all counters at once, and return what they were."""
        step = np.array([take, self._unreported, stopping.requested], np.int64)
        before = np.zeros_like(step)
        self._counters.Get_accumulate(step, before, 0)
        self._counters.Flush(0)
        self._unreported, self._reported_at = 0, time.monotonic()
        if self.is_master():
            self._on_progress(int(before[_DONE] + step[_DONE]))
        return before

    @contextmanager
    def _serving(self) -> Iterator[bool]:
        """Keep the counters answering other nodes. Says whether this rank may work meanwhile.

        Many networks serve a request only while its target is inside MPI.
        """
        if not self.is_master() or self.team.node.size == self.size:
            yield True
        elif MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            yield False
        else:
            done = Event()

            def serve() -> None:
                while not done.wait(_SERVE_EVERY_S):
                    self.team.comm.Iprobe()

            (thread := Thread(target=serve, daemon=True)).start()
            try:
                yield True
            finally:
                done.set()
                thread.join()
