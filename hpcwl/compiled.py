"""Numba kernels that a node compiles once, whatever the install allows and however it changes.

Numba's own cache sits beside the source, where ranks of many nodes race for it, and it misses
changes to the constants and kernels that a kernel takes from other files.
"""

import hashlib
import inspect
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from filelock import FileLock
from numba.core.dispatcher import Dispatcher

F = TypeVar("F", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[F], F]:
    """As `numba.njit`, with a cache in the node's temporary folder or in $NUMBA_CACHE_DIR."""

    def decorate(function: F) -> F:
        folder, users = _root() / _version(function), numba.config.CACHE_DIR  # type: ignore[attr-defined]
        numba.config.CACHE_DIR = str(folder)  # type: ignore[attr-defined]
        try:
            dispatcher = numba.njit(cache=True, **options)(function)
        finally:
            numba.config.CACHE_DIR = users  # type: ignore[attr-defined]
        compile_or_load = dispatcher.compile

        def in_turn(signature: Any) -> Any:
            dispatcher.targetctx.refresh()  # Slow, and every process needs its own.
            with _lock():
                try:
                    return compile_or_load(signature)
                except (EOFError, pickle.UnpicklingError):
                    for damaged in folder.glob(f"*/*.{function.__name__}-*"):
                        damaged.unlink()
                    return compile_or_load(signature)

        dispatcher.compile = in_turn
        return dispatcher

    return decorate


@cache
def _root() -> Path:
    """Cached kernels are run, so the folder must be this user's alone."""
    parent = Path(os.environ.get("NUMBA_CACHE_DIR") or tempfile.gettempdir())
    root = parent / f"hpcwl-kernels-{os.getuid()}"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (state := root.lstat()).st_uid != os.getuid() or state.st_mode & 0o022:
        raise PermissionError(
            f"Others can write to {root}. Set NUMBA_CACHE_DIR to your own folder."
        )
    return root


@cache
def _lock() -> FileLock:
    """The first process to need a kernel compiles it, while the others sleep and then load it."""
    return FileLock(_root() / "lock")


def _version(function: Callable[..., Any]) -> str:
    """A digest of the kernel's file, and of the numbers and kernels that the file has taken in."""
    known = function.__globals__
    modules = {function.__module__} | {
        v.py_func.__module__ for v in known.values() if isinstance(v, Dispatcher)
    }
    sources = [Path(inspect.getfile(sys.modules[name])).read_bytes() for name in sorted(modules)]
    numbers = {name: value for name, value in known.items() if isinstance(value, int | float)}
    return hashlib.sha256(repr((sources, numbers)).encode()).hexdigest()[:16]
