"""A schwimmbad pool in which every rank works."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
from mpi4py import MPI
from schwimmbad.pool import BasePool

from hpcwl.parallel.world import Team

Task = TypeVar("Task")
Result = TypeVar("Result")
_NEXT_TASK, _DONE = 0, 1


class SharedPool(BasePool):
    """Ranks pull tasks from a shared counter as they finish, so that none has to dispatch.

    All ranks call `map` with the same tasks. `on_progress` runs on the root, with the total
    that all ranks have passed to `advance`.
    """

    def __init__(self, team: Team, on_progress: Callable[[int], None] = lambda done: None) -> None:
        self.team, self.rank, self.size = team, team.rank, team.size
        self._on_progress = on_progress

    @staticmethod
    def enabled() -> bool:
        return True

    def map(self, worker: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
        """The results in the order of the tasks, on every rank."""
        queue = list(tasks)
        self._counters = MPI.Win.Allocate(16 * self.is_master(), 8, comm=self.team.comm)
        self._counters.tomemory()[:] = 0
        self.team.wait()
        # One lock for the whole map: a lock per access would wait for the root's next MPI call.
        self._counters.Lock_all()
        results = {}
        while (number := self._add(_NEXT_TASK, 1)) < len(queue):
            results[number] = worker(queue[number])
        self.team.wait(lambda: self.advance(0) if self.is_master() else None)
        self.advance(0)
        self._counters.Unlock_all()
        self._counters.Free()
        for part in self.team.comm.allgather(results):
            results |= part
        return [results[number] for number in range(len(queue))]

    def advance(self, units: int) -> None:
        """Count finished work, from inside a task."""
        done = self._add(_DONE, units) + units
        if self.is_master():
            self._on_progress(done)

    def _add(self, counter: int, amount: int) -> int:
        before, step = np.zeros(1, np.int64), np.array([amount], np.int64)
        self._counters.Fetch_and_op(step, before, 0, counter)
        self._counters.Flush(0)
        return int(before[0])
