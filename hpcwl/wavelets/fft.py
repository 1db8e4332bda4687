"""Repeatable one-dimensional FFT plans over fixed buffers."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from threading import Lock
from typing import Any

import ducc0
import numpy as np
from numpy.typing import NDArray

# FFTW's untimed plans for these beat ducc0 by up to four times. For others they do not.
QUICK_LENGTHS = 8, 16, 20, 32, 48, 64, 80, 96, 128, 144, 160, 192, 240, 256, 320, 384, 400, 512, 640
_PLANNER = Lock()


def _import_pyfftw() -> Any:
    """Bind it to its own FFTW. MKL exports the same names, and would refuse these plans."""
    import_module("scipy.fft")  # pyfftw imports it, and only pyfftw is to be bound so.
    flags = sys.getdlopenflags()
    sys.setdlopenflags(flags | getattr(os, "RTLD_DEEPBIND", 0))
    try:
        return import_module("pyfftw")
    finally:
        sys.setdlopenflags(flags)


pyfftw = _import_pyfftw()


def plan(source: NDArray, target: NDArray[np.complex64], *, forward: bool) -> Callable[[], object]:
    """Plan an unnormalised FFT along the last axis, which leaves `source` intact.

    The library and the algorithm depend on shapes and strides alone, so every process rounds
    alike. A real `source` gives the non-negative modes. Call this inside `planning`.
    """
    if source.dtype == np.float32:
        return partial(ducc0.fft.r2c, source, axes=(-1,), out=target)
    if source.shape[-1] not in QUICK_LENGTHS:
        return partial(ducc0.fft.c2c, source, axes=(-1,), forward=forward, out=target)
    direction = "FFTW_FORWARD" if forward else "FFTW_BACKWARD"
    pyfftw.forget_wisdom()  # FFTW would use it even for an untimed plan.
    return pyfftw.FFTW(source, target, direction=direction, flags=["FFTW_ESTIMATE"]).execute


def padded_zeros(batch: int, rows: int, columns: int) -> NDArray[np.complex64]:
    """A buffer to be read down its columns: an odd row stride spreads them over the cache."""
    stride = (-(-columns // 4) | 1) * 4
    return pyfftw.zeros_aligned((batch, rows, stride), np.complex64, n=64)[..., :columns]


def zeros(shape: tuple[int, ...], dtype: type) -> NDArray:
    """A buffer whose alignment, which steers FFTW's choice of plan, is always the same."""
    return pyfftw.zeros_aligned(shape, dtype, n=64)


def fast_length(least: float) -> int:
    """The first length from `least` up that is quick to transform."""
    quick = (n for n in QUICK_LENGTHS if n >= least)
    return next(quick, ducc0.fft.good_size(math.ceil(least)))


@contextmanager
def planning() -> Iterator[None]:
    """Give the process its FFTW wisdom back after calls of `plan`. This takes milliseconds."""
    with _PLANNER:
        wisdom = pyfftw.export_wisdom()
        try:
            yield
        finally:
            pyfftw.forget_wisdom()
            pyfftw.import_wisdom(wisdom)
