"""Stop on a scheduler's signal or at a time limit. This module does not start MPI."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGALRM
requested = False
_interruptible = False


class Stopped(BaseException):
    """Work was dropped on request. Libraries do not catch it, as they would an Exception."""


def listen() -> None:
    for number in SIGNALS:
        signal.signal(number, _on_signal)


def after(seconds: float) -> None:
    signal.setitimer(signal.ITIMER_REAL, seconds)


def _on_signal(*_: object) -> None:
    global requested, _interruptible
    requested = True
    if _interruptible:
        _interruptible = False
        raise Stopped


@contextmanager
def interruptible(allowed: bool = True) -> Iterator[None]:
    """A block that a signal may end at any line, or else one that it may not.

    Outputs appear by rename or under a checksum, so only calls of MPI need to be kept whole.
    """
    global _interruptible
    before, _interruptible = _interruptible, allowed
    try:
        if allowed and requested:
            raise Stopped
        yield
    finally:
        _interruptible = before
    if before and requested:
        raise Stopped
