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
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from hpcwl.wavelets import kernels

# FFTW's untimed plans for these beat ducc0 by up to four times. For others they do not.
QUICK_LENGTHS = (
    8,
    16,
    20,
    32,
    48,
    64,
    80,
    96,
    128,
    144,
    160,
    192,
    240,
    256,
    320,
    384,
    400,
    512,
    640,
    1024,
)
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


def plan(source: NDArray, target: NDArray[np.complex64], *, forward: bool) -> Callable[..., object]:
    """Plan an unnormalised FFT along the last axis, which leaves `source` intact.

    The library and the algorithm depend on shapes and strides alone, so every process rounds
    alike. The plan may be given another target of the same layout. Call this inside `planning`.
    """
    if source.shape[-1] not in QUICK_LENGTHS:
        return partial(_one_by_one, partial(ducc0.fft.c2c, forward=forward), source, target)
    direction = "FFTW_FORWARD" if forward else "FFTW_BACKWARD"
    pyfftw.forget_wisdom()  # FFTW would use it even for an untimed plan.
    fftw = pyfftw.FFTW(source, target, direction=direction, flags=["FFTW_ESTIMATE"])

    def execute(out: NDArray = target) -> None:
        nonlocal target
        if out is not target:
            fftw.update_arrays(source, target := out)
        fftw.execute()

    return execute


def plan_real(source: NDArray[np.float32], modes: int) -> tuple[Callable[[], object], NDArray]:
    """As `plan`, for the first `modes` of real rows (batch, ny, nx). Also returns their buffer."""
    batch, ny, nx = source.shape
    target = padded_zeros(batch, ny, nx // 2 + 1)
    if nx / 2 not in QUICK_LENGTHS:
        return partial(_one_by_one, ducc0.fft.r2c, source, target), target[..., :modes]
    # Both libraries' real transforms take twice as long as a complex one of half the length.
    packed = zeros((batch, ny, nx // 2 + 1), np.complex64)
    halved = plan(source.view(np.complex64), packed[..., :-1], forward=True)
    angles = 2 * np.pi * np.arange(modes) / nx
    arguments = (
        packed.view(np.float32).reshape(batch * ny, -1),
        np.cos(angles, dtype=np.float32),
        np.sin(angles, dtype=np.float32),
        as_strided(target, (batch * ny, target.strides[1] // 8), target.strides[1:]).view("f4"),
    )
    return lambda: (halved(), kernels.untangle(*arguments)), target[..., :modes]


def _one_by_one(transform: Callable, source: NDArray, *targets: NDArray) -> None:
    """Ducc0 rounds the last rows of a call differently, so each field of a batch gets its own."""
    for field, target in zip(source, targets[-1], strict=True):
        transform(field, (-1,), out=target)


def padded_zeros(batch: int, rows: int, columns: int) -> NDArray[np.complex64]:
    """A buffer to be read down its columns: an odd row stride spreads them over the cache."""
    stride = (-(-columns // 4) | 1) * 4
    return pyfftw.zeros_aligned((batch, rows, stride), np.complex64, n=64)[..., :columns]


def zeros(shape: tuple[int, ...], dtype: type) -> NDArray:
    """A buffer whose alignment, which steers FFTW's choice of plan, is always the same."""
    return pyfftw.zeros_aligned(shape, dtype, n=64)


def fast_length(least: float) -> int:
    """The first length from `least` up that is quick to transform."""
    quick = (n for n in QUICK_LENGTHS if least <= n <= max(1.25 * least, 128))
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
