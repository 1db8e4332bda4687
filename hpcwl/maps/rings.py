"""Band-limited fields on evenly spaced rings, as Fourier coefficients (rings, m).

HEALPix has 1.6 times more rings than l = 2 nside needs, and Legendre transforms are paid for by
the ring. So they run on these fewer rings. Along a meridian the field is a Fourier series that
ends at lmax, so short stencils give its values and derivatives on any other ring.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import ducc0
import numpy as np
from numpy.polynomial import chebyshev

from hpcwl import compiled, threads
from hpcwl.arrays import Alm, Floats, Ints, Singles

Legendre = np.ndarray  # Complex (..., rings, m).

_OVERSAMPLING = 1.25
_FEWEST_RINGS = 32
# Rings on each side that a stencil takes in: for errors of 2e-6, and of 1e-4 in the Laplacian.
_REACH, _LAPLACIAN_REACH = 17, 12
_BLOCK_ROWS = 32
_BLOCK_ORDERS = 256
# In units of lmax^2: the Laplacian is held at these where no field of lmax has any power.
_MOST_ALONG_MERIDIAN, _MOST_ALONG_RING = 1.7, 1.5
_WINDOW_ERROR, _HIGHEST_DEGREE = 2e-4, 16
# That fails where lmax sin(theta) is below the first of these. The second is the last m there.
_POLAR, _POLAR_ORDERS = 60, 96


@dataclass(frozen=True)
class Stencil:
    """A banded matrix over rings, held as dense blocks so that BLAS applies it."""

    rows: int
    blocks: list[tuple[slice, slice, np.ndarray]]

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Stencil":
        blocks = []
        for first in range(0, len(matrix), _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            used = np.flatnonzero(matrix[rows].any(0))
            columns = slice(used[0], used[-1] + 1) if len(used) else slice(0)
            blocks.append((rows, columns, matrix[rows, columns].copy()))
        return cls(len(matrix), blocks)

    def __call__(self, values: Legendre, out: Legendre | None = None) -> Legendre:
        if out is None:
            out = np.empty((*values.shape[:-2], self.rows, values.shape[-1]), values.dtype)
        source, target = values.view(values.real.dtype), out.view(values.real.dtype)
        for rows, columns, block in self.blocks:
            np.matmul(block, source[..., columns, :], out=target[..., rows, :])
        return out


class Rings:
    """The evenly spaced rings from which those at the colatitudes `wanted` can be had.

    They run on past a pole, where they are the rings on its near side turned by half a turn.
    """

    def __init__(self, wanted: Floats, lmax: int) -> None:
        self.wanted, self.lmax = wanted, lmax
        self._count = max(int(np.ceil(_OVERSAMPLING * lmax)), _FEWEST_RINGS)
        self.step = np.pi / self._count
        first, last = np.floor(wanted[[0, -1]] / self.step - 0.5).astype(int)
        self._numbers = np.arange(first - _REACH + 1, last + _REACH + 1)
        self.theta = (self._numbers + 0.5) * self.step
        self._past_pole = np.flatnonzero(np.sin(self.theta) < 0)
        self._folded = np.pi - abs(np.pi - abs(self.theta))

    def synthesise(self, alm: Alm) -> Legendre:
        """(rings, m) of a scalar field, in the precision of its coefficients."""
        return self._turned(ducc0.sht.alm2leg(alm=alm[None], **self._transform)[0])

    def analyse(self, values: Legendre) -> Alm:
        """The adjoint, of (1, wanted rings, m) for a scalar or (2, ...) for shear."""
        on_rings = self._turned(self._spreading(values))
        return ducc0.sht.leg2alm(leg=on_rings, spin=2 * (len(values) - 1), **self._transform)

    @cached_property
    def interpolate(self) -> Stencil:
        """From these rings to the wanted ones."""
        return Stencil.of(self._derivative(0).astype(np.float32))

    def shear_and_field(self, alm: Alm) -> Legendre:
        """Q, U and the field itself (3, wanted rings, m), as derivatives of its potential.

        This takes one scalar transform in place of that and a spin-2 one, which costs twice as
        much. Large scales dominate a potential, so it needs double precision.
        """
        ell = np.arange(self.lmax + 1)
        potential = self.synthesise(alm * (1 / np.maximum(ell * (ell + 1), 1))[degrees(self.lmax)])
        out = np.empty((3, len(self.wanted), self.lmax + 1), np.complex64)
        source = potential.view(np.float64)
        for rows, columns, block in self._derivatives:
            derivatives = (block @ source[columns]).view(np.complex128)
            _shear_and_field(derivatives, self.wanted[rows], rows.start, out)
        return out

    def smoothed(self, alm: Alm, values: Legendre, windows: Floats, out: Legendre) -> None:
        """Write (windows, rings, m): the field with these coefficients and values, smoothed.

        Windows (count, lmax + 1) that turn only a few times are short polynomials in the
        Laplacian, which a stencil applies for a twentieth of a transform's cost. Beyond the
        wanted rings the result is wrong, unless the field is small there.
        """
        polar = np.flatnonzero(self.lmax * np.sin(self.theta) < _POLAR)
        if len(polar) < len(self.theta):
            self._apply_series(values, _window_series(windows.tobytes(), self.lmax), out)
        if len(polar):
            m = np.arange(min(_POLAR_ORDERS, self.lmax) + 1, dtype=np.uint64)
            starts = m * (2 * self.lmax + 1 - m) // 2
            low = degrees(self.lmax)[: starts[-1] + self.lmax + 1]
            transform = self._transform | {
                "theta": self._folded[polar],
                "mval": m,
                "mstart": starts,
            }
            out[:, polar] = 0
            for target, window in zip(out, windows.astype(np.float32), strict=True):
                part = ducc0.sht.alm2leg(alm=alm[None, : len(low)] * window[low], **transform)[0]
                part[np.sin(self.theta[polar]) < 0, 1::2] *= -1
                target[polar, : len(m)] = part

    def _apply_series(self, values: Legendre, series: Singles, out: Legendre) -> None:
        laplacian, inverse_sine_squared = self._laplacian
        memory = np.empty(series.shape[1] * len(values) * _BLOCK_ORDERS, np.complex64)
        for orders in np.array_split(
            np.arange(self.lmax + 1), -(-self.lmax // (_BLOCK_ORDERS - 1))
        ):
            part = slice(orders[0], orders[-1] + 1)
            shape = len(values), len(orders)
            terms = memory[: series.shape[1] * math.prod(shape)].reshape(-1, *shape)
            terms[0] = values[:, part]
            for order in range(1, len(terms)):
                laplacian(terms[order - 1], terms[order])
                _recur(terms.view(np.float32), order, part.start, inverse_sine_squared)
            by_ring = terms.view(np.float32).swapaxes(0, 1)
            np.matmul(series, by_ring, out=out[..., part].view(np.float32).swapaxes(0, 1))

    @cached_property
    def areas(self) -> Floats:
        """The share of the sphere that each ring stands for; 0 beyond the wanted ones."""
        shares = ducc0.sht.get_gridweights("F1", self._count) / (4 * np.pi)
        reached = (self.theta > self.wanted[0] - self.step) & (
            self.theta < self.wanted[-1] + self.step
        )
        return shares.take(self._numbers, mode="clip") * (reached & (np.sin(self.theta) > 0))

    @property
    def _transform(self) -> dict:
        return {"lmax": self.lmax, "theta": self._folded, "nthreads": threads.count}

    def _turned(self, values: Legendre) -> Legendre:
        values[..., self._past_pole, 1::2] *= -1
        return values

    @cached_property
    def _spreading(self) -> Stencil:
        return Stencil.of(self._derivative(0).T.astype(np.float32))

    @cached_property
    def _derivatives(self) -> list[tuple[slice, slice, Floats]]:
        """Blocks whose rows give the value, then the slope, then the curvature."""
        each = (Stencil.of(self._derivative(order)).blocks for order in range(3))
        return [
            (*same[0][:2], np.vstack([one[2] for one in same])) for same in zip(*each, strict=True)
        ]

    def _derivative(self, order: int) -> Floats:
        return self._matrix(self.wanted, _REACH, lambda k: (1j * k) ** order)

    @cached_property
    def _laplacian(self) -> tuple[Stencil, Singles]:
        """Its part along the meridian, and 1 / sin^2, both negated and in units of lmax^2."""
        sine, cosine = np.sin(self.theta), np.cos(self.theta)
        matrix = self._matrix(self.theta, _LAPLACIAN_REACH, lambda k: k**2 - 1j * k * cosine / sine)
        unit = np.float32(self.lmax**-2)
        return Stencil.of(matrix.astype(np.float32) * unit), (sine**-2).astype(np.float32) * unit

    def _matrix(self, theta: Floats, reach: int, gain: Callable[[Floats], np.ndarray]) -> Floats:
        """(theta, rings): the least-squares stencils that multiply exp(i k theta) by `gain`(k).

        The longest waves weigh most, since their derivatives are small beside their values.
        """
        highest = self._count / _OVERSAMPLING
        k = highest * np.sin(np.linspace(0, np.pi / 2, 3 * reach))[:, None]
        place = (theta - self.theta[0]) / self.step
        nearest = np.floor(place + 1e-9).astype(int)
        offsets = np.arange(1 - reach, reach + 1)
        weight = 1 / (k**2 + 4)
        waves = weight * np.exp(1j * k * self.step * offsets)
        wanted = weight * gain(k) * np.exp(1j * k * self.step * (place - nearest))
        taps = np.linalg.lstsq(*(np.vstack([x.real, x.imag]) for x in (waves, wanted)))[0]
        padded = np.zeros((len(theta), len(self.theta) + 2 * reach))
        np.put_along_axis(padded, nearest[:, None] + offsets + reach, taps.T, axis=1)
        return padded[:, reach:-reach]


@lru_cache(maxsize=16)
def degrees(lmax: int) -> Ints:
    """The l of each coefficient. Those with m = 0 come first."""
    return np.concatenate([np.arange(m, lmax + 1) for m in range(lmax + 1)])


@lru_cache(maxsize=8)
def _window_series(data: bytes, lmax: int) -> Singles:
    """Windows, from l = 2 on, as the shortest Chebyshev series in the Laplacian that fit them.

    A series must also stay moderate above lmax, where it meets rounding and the rings' ends.
    """
    windows, ell = np.frombuffer(data).reshape(-1, lmax + 1)[:, 2:], np.arange(2.0, lmax + 1)
    top = _MOST_ALONG_MERIDIAN + _MOST_ALONG_RING
    x = 2 / top * np.r_[ell * (ell + 1) / lmax**2, np.linspace(1.2, top, len(ell))] - 1
    targets = np.hstack([windows, 0 * windows]).T
    weight = np.repeat([1, _WINDOW_ERROR / 4], len(ell))
    for degree in range(1, _HIGHEST_DEGREE + 1):
        series = chebyshev.chebfit(x, targets, degree, w=weight)
        if (chebyshev.chebval(x[: len(ell)], series) - windows).std(1).max() < _WINDOW_ERROR:
            return np.ascontiguousarray(series.T, np.float32)
    raise ValueError(f"No polynomial of degree {_HIGHEST_DEGREE} fits these windows.")


@compiled.kernel(fastmath=True)
def _recur(terms: Singles, order: int, first_m: int, inverse_sine_squared: Singles) -> None:
    """Finish Chebyshev's recurrence in a term that holds the meridian's part of the Laplacian."""
    gain = np.float32(2 / (_MOST_ALONG_MERIDIAN + _MOST_ALONG_RING))
    m_squared = ((first_m + np.arange(terms.shape[2]) // 2) ** 2).astype(np.float32)
    twice, once = (np.float32(2), np.float32(1)) if order > 1 else (np.float32(1), np.float32(0))
    for ring in range(terms.shape[1]):
        new, last, before = (
            terms[order, ring],
            terms[order - 1, ring],
            terms[max(order - 2, 0), ring],
        )
        inverse = inverse_sine_squared[ring]
        for i in range(len(new)):
            along_ring = min(m_squared[i] * inverse, np.float32(_MOST_ALONG_RING))
            new[i] = twice * (gain * (new[i] + along_ring * last[i]) - last[i]) - once * before[i]


@compiled.kernel(fastmath=True)
def _shear_and_field(derivatives: Legendre, theta: Floats, first: int, out: Legendre) -> None:
    for ring in range(len(theta)):
        value, slope, curvature = derivatives[ring :: len(theta)]
        cosecant = 1 / np.sin(theta[ring])
        cotangent = np.cos(theta[ring]) * cosecant
        for m in range(out.shape[2]):
            k = m * cosecant
            across = _scaled(slope[m], cotangent) - _scaled(value[m], k * k)
            mixed = _scaled(slope[m] - _scaled(value[m], cotangent), 2 * k)
            out[0, first + ring, m] = across - curvature[m]
            out[1, first + ring, m] = complex(mixed.imag, -mixed.real)
            out[2, first + ring, m] = -across - curvature[m]


@compiled.kernel(fastmath=True, inline="always")
def _scaled(z: complex, factor: float) -> complex:
    return complex(z.real * factor, z.imag * factor)
