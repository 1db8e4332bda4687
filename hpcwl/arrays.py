"""Names for the array types that pass between modules, and memory for temporary ones."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Alm = NDArray[np.complex64]  # Harmonic coefficients along the last axis, in healpy's order.


class Scratch:
    """Named work arrays that outlive a call, because fresh pages cost as much as an FFT."""

    def __init__(self) -> None:
        self._memory: dict[str, Singles] = {}

    def __call__(self, name: str, shape: tuple[int, ...]) -> Singles:
        """It starts on a cache line, since alignment steers FFTW and the rounding of sums."""
        size = math.prod(shape)
        if name not in self._memory or len(self._memory[name]) < size:
            memory = np.zeros(size + 16, np.float32)
            self._memory[name] = memory[-memory.ctypes.data % 64 // 4 :][:size]
        return self._memory[name][:size].reshape(shape)
