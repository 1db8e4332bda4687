"""Errors that a user can mend, shown without a traceback."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """One fault: the deck key or file that holds it, its cause and its remedy."""

    where: str
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"  {self.where}: {self.cause}\n    {self.remedy}"


class InputError(Exception):
    """A bad deck or input file. Commands end with status 2."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))

    def report(self) -> str:
        count = len(self.problems)
        return f"Found {count} problem{'s' * (count != 1)}; nothing more was run.\n\n{self}"


def is_out_of_space(error: BaseException | None) -> bool:
    """MPI and HDF5 give only the system's words, and some writers fail again as they close."""
    words = map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
    found = isinstance(error, OSError) and any(text in str(error) for text in words)
    return found or (error is not None and is_out_of_space(error.__context__))


def refuse(where: object, cause: str, remedy: str) -> InputError:
    """The error for a single problem, ready to raise."""
    return InputError(Problem(str(where), cause, remedy))


@contextmanager
def collecting(problems: list[Problem]) -> Iterator[None]:
    """Add a block's input errors to `problems`, so that all can be reported together."""
    try:
        yield
    except InputError as error:
        problems.extend(error.problems)


def explained(where: str, error: ValueError) -> Problem:
    """A problem from a ValueError, whose last sentence is its remedy."""
    cause, _, remedy = str(error).rpartition(". ")
    return Problem(where, f"{cause}.", remedy) if cause else Problem(where, remedy, "Check it.")


@contextmanager
def unsuitable(where: object) -> Iterator[None]:
    """Blame a file or key for the ValueError of numerical code, which knows neither."""
    try:
        yield
    except ValueError as error:
        raise InputError(explained(str(where), error)) from error
