"""Band-limited fields on evenly spaced rings, as Fourier coefficients (rings, m).

HEALPix has 1.6 times more rings than l = 2 nside needs, and Legendre transforms are paid for by
the ring. So they run on these fewer rings. Along a meridian the field is a Fourier series that
ends at lmax, so short stencils give its values and derivatives on any other ring.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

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
# That fails within this many 1 / lmax of a pole, where fields hold only the m up to the second.
_POLAR, _POLAR_ORDERS = 60, 96


@dataclass(frozen=True)
class Stencil:
    """A banded matrix over rings, held as dense blocks of rows so that BLAS applies it."""

    rows: int
    blocks: list[tuple[slice, slice, np.ndarray]]

    @classmethod
    def of(cls, taps: np.ndarray, starts: Ints, columns: int) -> "Stencil":
        """Row i has `taps`[i] from column `starts`[i] on. Those beyond either end are dropped."""
        blocks = []
        for first in range(0, len(taps), _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            at = starts[rows, None] + np.arange(taps.shape[1]) - starts[first]
            block = np.zeros((len(at), at.max() + 1), taps.dtype)
            np.put_along_axis(block, at, taps[rows], axis=1)
            kept = np.clip([starts[first], starts[first] + block.shape[1]], 0, columns)
            blocks.append((rows, slice(*kept), block[:, slice(*kept - starts[first])].copy()))
        return cls(len(taps), blocks)

    def __call__(self, values: Legendre, out: Legendre | None = None) -> Legendre:
        """Of one field, in single precision."""
        out = np.empty((self.rows, values.shape[1]), np.complex64) if out is None else out
        source, target = values.view(np.float32), out.view(np.float32)
        for rows, columns, block in self.blocks:
            np.matmul(block, source[columns], out=target[rows])
        return out


class Rings:
    """The evenly spaced rings from which those at the colatitudes `wanted` can be had.

    They run on past a pole, where they are the rings on its near side turned by half a turn.
    """

    def __init__(self, wanted: Floats, lmax: int) -> None:
        self.wanted, self.lmax = wanted, lmax
        self._count = max(int(np.ceil(_OVERSAMPLING * lmax)), _FEWEST_RINGS)
        self.step = np.pi / self._count
        first, last = np.floor(wanted[[0, -1]] / self.step - 0.5 + 1e-9).astype(int)
        self._numbers = np.arange(first - _REACH + 1, last + _REACH + 1)
        self.theta = (self._numbers + 0.5) * self.step
        self._past_pole = np.flatnonzero(np.sin(self.theta) < 0)
        self._folded = np.pi - abs(np.pi - abs(self.theta))

    def synthesise(self, alm: Alm) -> Legendre:
        """(rings, m) of a scalar field, in the precision of its coefficients."""
        return self._turned(ducc0.sht.alm2leg(alm=alm[None], **self._transform)[0])

    def analyse(self, values: Legendre) -> Alm:
        """The adjoint of `synthesise` and `interpolate`, for values (wanted rings, m)."""
        return self._adjoint(self.interpolate, lambda rows: values[rows], np.complex64)

    def analyse_shear(self, q: Legendre, u: Legendre) -> Alm:
        """The adjoint of taking Q and U on the wanted rings from a potential."""

        def derivatives(rows: slice) -> Legendre:
            return _from_shear(q[rows], u[rows], self.wanted[rows])

        return self._adjoint(self._derivatives, derivatives, np.complex128).astype(np.complex64)

    def _adjoint(self, stencil: Stencil, part: Callable[[slice], Legendre], dtype: type) -> Alm:
        values: Legendre = np.zeros((len(self.theta), self.lmax + 1), dtype)
        for rows, columns, block in stencil.blocks:
            values[columns] += (block.T @ part(rows).view(block.dtype)).view(dtype)
        return ducc0.sht.leg2alm(leg=self._turned(values)[None], **self._transform)[0]

    @cached_property
    def interpolate(self) -> Stencil:
        """From these rings to the wanted ones."""
        return self._stencil(self.wanted, _REACH, np.ones_like, np.float32)

    def shear_and_field(self, alm: Alm) -> Legendre:
        """Q, U and the field itself (3, wanted rings, m), as derivatives of its potential.

        This takes one scalar transform in place of that and a spin-2 one, which costs twice as
        much. Large scales dominate a potential, so it needs double precision.
        """
        ell = np.arange(self.lmax + 1)
        potential = self.synthesise(alm * (1 / np.maximum(ell * (ell + 1), 1))[degrees(self.lmax)])
        out = np.empty((3, len(self.wanted), self.lmax + 1), np.complex64)
        source = potential.view(np.float64)
        for rows, columns, block in self._derivatives.blocks:
            derivatives = (block @ source[columns]).view(np.complex128)
            _shear_and_field(derivatives, self.wanted[rows], rows.start, out)
        out[2, :, 0] += alm[0] / np.sqrt(4 * np.pi)  # A mean has no potential.
        return out

    def smoothed(self, alm: Alm, values: Legendre, windows: Floats, out: Legendre) -> None:
        """Write (windows, rings, m): the field with these coefficients and values, smoothed.

        Windows (count, lmax + 1) that turn only a few times are short polynomials in the
        Laplacian, which a stencil applies for a twentieth of a transform's cost. Unless the wanted
        rings reach a pole, the field must be small towards their ends.
        """
        north, south = self.lmax * self.theta, self.lmax * (np.pi - self.theta)
        near = [(x < _POLAR) & (x[self.areas > 0].min() < _POLAR / 5) for x in (north, south)]
        polar = np.flatnonzero(near[0] | near[1])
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
            _combine(series, terms.view(np.float32), 2 * part.start, out.view(np.float32))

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
    def _derivatives(self) -> Stencil:
        """Each block's rows give the value on the wanted rings, the slope, then the curvature."""
        gains = np.ones_like, lambda k: 1j * k, lambda k: -k * k
        each = (self._stencil(self.wanted, _REACH, gain, np.float64).blocks for gain in gains)
        blocks = [
            (a[0], a[1], np.vstack([a[2], b[2], c[2]])) for a, b, c in zip(*each, strict=True)
        ]
        return Stencil(len(self.wanted), blocks)

    @cached_property
    def _laplacian(self) -> tuple[Stencil, Singles]:
        """Its part along the meridian, and 1 / sin^2, both negated and in units of lmax^2."""

        def gain(k: Floats) -> np.ndarray:
            return (k**2 - 1j * k / np.tan(self.theta)) / self.lmax**2

        along_meridian = self._stencil(self.theta, _LAPLACIAN_REACH, gain, np.float32)
        return along_meridian, ((self.lmax * np.sin(self.theta)) ** -2).astype(np.float32)

    def _stencil(self, theta: Floats, reach: int, gain: Callable[..., Any], dtype: type) -> Stencil:
        """The least-squares stencils that give exp(i k theta) times `gain`(k) at each `theta`.

        The longest waves weigh most, since their derivatives are small beside their values.
        """
        k = self._count / _OVERSAMPLING * np.sin(np.linspace(0, np.pi / 2, 3 * reach))[:, None]
        place = (theta - self.theta[0]) / self.step
        starts = np.floor(place + 1e-9).astype(int) + 1 - reach
        weight = 1 / (k**2 + 4)
        waves = weight * np.exp(1j * k * self.step * (np.arange(2 * reach) - reach))
        wanted = weight * gain(k) * np.exp(1j * k * self.step * (place - starts - reach))
        waves, wanted = (np.vstack([x.real, x.imag]) for x in (waves, wanted))
        taps = np.linalg.lstsq(waves, wanted)[0]
        return Stencil.of(taps.T.astype(dtype), starts, len(self.theta))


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
def _combine(series: Singles, terms: Singles, first: int, out: Singles) -> None:
    for ring in range(terms.shape[1]):
        for window in range(len(series)):
            total = out[window, ring, first : first + terms.shape[2]]
            total[:] = 0
            for order in range(len(terms)):
                factor, term = series[window, order], terms[order, ring]
                for i in range(len(total)):
                    total[i] += factor * term[i]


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
        value, slope = derivatives[ring], derivatives[len(theta) + ring]
        curvature = derivatives[2 * len(theta) + ring]
        cosecant = 1 / np.sin(theta[ring])
        cotangent = np.cos(theta[ring]) * cosecant
        for m in range(out.shape[2]):
            k = m * cosecant
            across = _scaled(slope[m], cotangent) - _scaled(value[m], k * k)
            mixed = _scaled(slope[m] - _scaled(value[m], cotangent), 2 * k)
            out[0, first + ring, m] = across - curvature[m]
            out[1, first + ring, m] = complex(mixed.imag, -mixed.real)
            out[2, first + ring, m] = -across - curvature[m]


@compiled.kernel(fastmath=True)
def _from_shear(q: Legendre, u: Legendre, theta: Floats) -> Legendre:
    out = np.empty((3 * len(theta), q.shape[1]), np.complex128)
    for ring in range(len(theta)):
        value, slope, curvature = out[ring], out[len(theta) + ring], out[2 * len(theta) + ring]
        cosecant = 1 / np.sin(theta[ring])
        cotangent = np.cos(theta[ring]) * cosecant
        for m in range(q.shape[1]):
            k, plus = m * cosecant, np.complex128(q[ring, m])
            cross = _scaled(complex(-np.float64(u[ring, m].imag), u[ring, m].real), 2 * k)
            value[m] = -_scaled(plus, k * k) - _scaled(cross, cotangent)
            slope[m] = _scaled(plus, cotangent) + cross
            curvature[m] = -plus
    return out


@compiled.kernel(fastmath=True, inline="always")
def _scaled(z: complex, factor: float) -> complex:
    return complex(z.real * factor, z.imag * factor)
