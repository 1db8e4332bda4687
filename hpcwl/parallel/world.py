"""The ranks of a job: waiting without spinning, and failing together."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from mpi4py import MPI

from hpcwl.errors import InputError, is_out_of_space, refuse
from hpcwl.parallel import stopping
from hpcwl.parallel.sharing import broadcast
from hpcwl.parallel.stopping import Stopped

T = TypeVar("T")
_MOST_HELPERS = 16
_LAUNCHER_SIZES = (
    "PMI_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "PALS_LOCAL_SIZE",
    "SLURM_STEP_NUM_TASKS",
)


class Team:
    """A communicator, and the part of it on this node. Rank 0 is its root."""

    def __init__(self, comm: MPI.Intracomm = MPI.COMM_WORLD) -> None:
        self.comm, self.rank, self.size = comm, comm.rank, comm.size
        self.node = MPI.Intracomm(comm.Split_type(MPI.COMM_TYPE_SHARED, comm.rank))
        self.nodes: int = comm.allreduce(int(self.node.rank == 0))

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def say(self, text: str) -> None:
        """Print once for the whole team."""
        if self.is_root:
            print(text, flush=True)

    def wait(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        """A barrier that sleeps, where MPI's own would keep a core busy."""
        request, pause_s = self.comm.Ibarrier(), 1e-4
        while not request.Test():
            meanwhile()
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 0.02)

    def from_root(self, make: Callable[[], T]) -> T:
        """What the root makes, on every rank, with one copy of large arrays on each node.

        Bad input ends them all with status 2.
        """
        return self.led(lambda _: make())

    def led(self, make: Callable[[Any], T]) -> T:
        """As `from_root`, but `make` is given a `map` whose calls the other ranks help with."""
        made: tuple[Any] | None = None
        if self.is_root:
            try:
                with stopping.interruptible():
                    made = (make(self._map),)
            except Stopped:
                made = (None,)
            except InputError as error:
                print(error.report(), file=sys.stderr, flush=True)
        while self._round(None):
            pass
        shared = broadcast(made, self.comm, self.node) if self.size > 1 else made
        if shared is None:
            raise SystemExit(2)
        self.stop_if_asked()
        return shared[0]

    def stop_if_asked(self) -> None:
        """Raise `Stopped` on all ranks if any had a signal. They must arrive close together."""
        if self.comm.allreduce(stopping.requested, MPI.LOR):
            stopping.requested = True
            raise Stopped

    def _map(self, work: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """Results reach the root in order, a round at a time, so its memory stays bounded."""
        helpers = min(self.size, _MOST_HELPERS)
        for start in range(0, len(items), helpers):
            with stopping.interruptible(False):
                results = self._round((work, items[start : start + helpers]))
            for result in results:
                if isinstance(result, InputError):
                    raise result
                yield result

    def _round(self, job: tuple[Callable[[Any], Any], Sequence[Any]] | None) -> list:
        """Each rank does one item of the root's job. An empty list means that there was none."""
        self.wait()
        if (job := self.comm.bcast(job)) is None:
            return []
        work, items = job
        try:
            result = work(items[self.rank]) if self.rank < len(items) else None
        except InputError as error:
            result = error
        others = self.comm.gather(None if self.is_root else result) or []
        return [result, *others[1 : len(items)]]

    def by_first(self, size: int, work: Callable[["Team"], int]) -> int:
        """The status of `work` by a team of the first `size` ranks. The others sleep."""
        comm, status = self.comm.Split(0 if self.rank < size else MPI.UNDEFINED, self.rank), 0
        if self.rank < size:
            try:
                status = work(Team(MPI.Intracomm(comm)))
            except Stopped:
                stopping.requested = True
            except SystemExit as refusal:  # The team has said why.
                status = int(refusal.code or 0)
        return self.from_root(lambda: status)

    def check_launcher(self) -> None:
        """Refuse to be one of several lone ranks that would all write the same files."""
        for name in _LAUNCHER_SIZES:
            if self.size == 1 and int(os.environ.get(name, 1)) > 1:
                raise refuse(
                    name,
                    f"the launcher started {os.environ[name]} tasks, but MPI sees only one.",
                    "Use the mpiexec of the MPI that mpi4py loads, or srun --mpi=pmi2.",
                )

    def fail(self, error: BaseException) -> NoReturn:
        """End every rank at once, since the others would wait for this one for ever."""
        context = "".join(f", {note}" for note in getattr(error, "__notes__", ()))
        if is_out_of_space(error):
            status = 1
            text = (
                f"Rank {self.rank} found the disk or a quota full{context}.\n"
                "Make room and run the same command. Finished work is kept."
            )
        elif isinstance(error, InputError):
            status, text = 2, f"Rank {self.rank} stopped{context}:\n{error}"
        else:
            trace = "".join(traceback.format_exception(error))
            status, text = 1, f"{trace}Rank {self.rank} failed{context}: {error}"
        print(text, file=sys.stderr, flush=True)
        if self.size > 1:
            time.sleep(0.2)  # Launchers drop output that is still on its way when a rank aborts.
            self.comm.Abort(status)
        raise SystemExit(status)
