"""Means of products of three smoothed maps, on the cheapest grid that each smoothing allows."""

import ducc0
import numpy as np

from hpcwl import compiled, threads
from hpcwl.arrays import Alm, Floats, Scratch, Singles
from hpcwl.maps import harmonics
from hpcwl.maps.base import Mode
from hpcwl.maps.harmonics import Band
from hpcwl.maps.rings import Legendre
from hpcwl.maps.sphere import SphereLayout, SphereMaps

# Values of l theta. A top hat has its third zero at the last, and little power beyond it.
_NEEDS_PIXELS, _THIRD_ZERO = 3.2, 10.2
# Large top hats leave little of a smaller share of the sky, so their faint tails matter more.
_SMALL_FOOTPRINT = 0.08
_WINDOWS_AT_ONCE, _RINGS_AT_ONCE, _ROW = 5, 16, 1024


def triples(maps: Singles, weights: Floats, bins: int) -> Floats:
    """Sums of K_a K_b K_c less the three K N N, for maps (K then any N, rows, points).

    Each point has the weight of its row.
    """
    part = _pair_times_field(maps, weights, bins)
    return part + part.transpose(0, 2, 1) + part.transpose(2, 0, 1)


def sphere_triples(
    maps: SphereMaps, noise: SphereMaps | None, mode: Mode, windows: Floats, radii: Floats
) -> Floats:
    """Full-sky means (bins, bins, bins, scales) under top hats with these windows and radii."""
    layout, bins = maps.layout, len(maps.alm[mode])
    fields = [alm for one in (maps, noise) if one for alm in one.alm[mode]]
    means = np.zeros((bins, bins, bins, len(radii)))
    # Large top hats keep few multipoles. The small ones keep all, but leak little.
    kept = np.maximum(_THIRD_ZERO / radii, max(layout.lmax // 4, 64)).astype(int)
    kept *= 2 if layout.sky_fraction < _SMALL_FOOTPRINT else 1
    small = (layout.lmax * radii <= _THIRD_ZERO) & (not layout.exact)
    for index in np.flatnonzero(~small):
        if layout.exact:
            sphere, window = Band.whole(layout.nside), windows[index]
            smoothed = (harmonics.filtered(alm, window) for alm in fields)
            values = [*map(sphere.rings(layout.lmax).synthesise, smoothed)]
            means[..., index] = _on_pixels(values, sphere, bins, layout.scratch)
        else:
            means[..., index] = _on_gauss_rings(fields, windows[index, : kept[index] + 1], bins)
    for first in range(0, small.sum(), _WINDOWS_AT_ONCE):
        some = np.flatnonzero(small)[first : first + _WINDOWS_AT_ONCE]
        values = [own for one in (maps, noise) if one for own in one.on_rings(mode)]
        means[..., some] = _near_footprint(fields, values, windows[some], radii[some], layout, bins)
    return means


def _near_footprint(
    fields: list[Alm],
    values: list[Legendre],
    windows: Floats,
    radii: Floats,
    layout: SphereLayout,
    bins: int,
) -> Floats:
    """Under small top hats, what leaks beyond the footprint's band is too faint to count."""
    lmax, band = layout.lmax, layout.band
    rings, shape = band.rings(lmax), (len(fields), len(windows), len(values[0]), 2 * lmax + 2)
    smoothed = layout.scratch("smoothed", shape).view(np.complex64)
    for alm, own, target in zip(fields, values, smoothed, strict=True):
        if alm[[0, 1, lmax + 1]].any():  # The windows' series do not take out l < 2.
            own = rings.synthesise(harmonics.filtered(alm, np.r_[0, 0, np.ones(lmax - 1)]))
        rings.smoothed(alm, own, windows, target)
    means = []
    for radius, own in zip(radii, smoothed.swapaxes(0, 1), strict=True):
        # With much power left at lmax, cubes alias on HEALPix too, so no other grid agrees.
        if lmax * radius < _NEEDS_PIXELS:
            means.append(_on_pixels(list(own), band, bins, layout.scratch))
        else:
            means.append(_on_rings(own, rings.theta, rings.areas, 2.5, bins))
    return np.stack(means, axis=-1)


def _on_pixels(values: list[Legendre], band: Band, bins: int, scratch: Scratch) -> Floats:
    # Rows are short enough for sums in single precision, and zeros fill up the last.
    maps = scratch("pixels", (len(values), -(-band.size // _ROW), _ROW))
    maps[:, -1] = 0
    for own, target in zip(values, maps, strict=True):
        harmonics.on_pixels(own, band, target.reshape(1, -1)[:, : band.size])
    return triples(maps, np.full(maps.shape[1], band.pixel_area / (4 * np.pi)), bins)


def _on_gauss_rings(fields: list[Alm], window: Floats, bins: int) -> Floats:
    """Cubes alias on fewer than 1.5 lmax rings, but hardly once the window has fallen away."""
    lmax = len(window) - 1
    theta = ducc0.misc.GL_thetas(lmax + 1)
    areas = ducc0.misc.GL_weights(lmax + 1, 1) / (4 * np.pi)
    values = np.empty((len(fields), len(theta), lmax + 1), np.complex64)
    for alm, target in zip(fields, values, strict=True):
        smoothed = harmonics.filtered(alm[None], window)
        ducc0.sht.alm2leg(
            alm=smoothed, lmax=lmax, theta=theta, leg=target[None], nthreads=threads.count
        )
    return _on_rings(values, theta, areas, 2, bins)


def _on_rings(
    values: Legendre, theta: Floats, areas: Floats, points_per_order: float, bins: int
) -> Floats:
    """Of fields (K then any N, rings, m). Rings near a pole hold few m, and so get few points."""
    lmax, total = values.shape[-1] - 1, np.zeros((bins, bins, bins))
    for first in np.flatnonzero(areas)[::_RINGS_AT_ONCE]:
        part = slice(first, first + _RINGS_AT_ONCE)
        top = min(int(lmax * np.sin(theta[part]).max() + 3 * lmax ** (1 / 3)), lmax)
        points = ducc0.fft.good_size(int(points_per_order * top) + 2, True)
        modes = np.zeros((len(values), len(areas[part]), points // 2 + 1), np.complex64)
        modes[..., : top + 1] = values[:, part, : top + 1]
        maps = ducc0.fft.c2r(modes, (2,), points, forward=False, allow_overwriting_input=True)
        total += triples(maps, areas[part] / points, bins)
    return total


@compiled.kernel(fastmath=True)
def _pair_times_field(maps: Singles, weights: Floats, bins: int) -> Floats:
    """The sum of (K_a K_b / 3 - N_a N_b) K_c, for maps K followed by any noise maps N."""
    means, last = np.zeros((bins, bins, bins)), bins - 1
    for row in range(maps.shape[1]):
        for a in range(bins):
            for b in range(a + 1):
                k_a, k_b = maps[a, row], maps[b, row]
                n_a, n_b = maps[(bins + a) % len(maps), row], maps[(bins + b) % len(maps), row]
                noisy = np.float32(len(maps) > bins)
                for c in range(0, bins, 4):  # Four at a time share their loads of the pair.
                    k0, k1 = maps[c, row], maps[min(c + 1, last), row]
                    k2, k3 = maps[min(c + 2, last), row], maps[min(c + 3, last), row]
                    s0 = s1 = s2 = s3 = np.float32(0)
                    for i in range(len(k_a)):
                        pair = k_a[i] * k_b[i] * np.float32(1 / 3) - noisy * n_a[i] * n_b[i]
                        s0, s1 = s0 + pair * k0[i], s1 + pair * k1[i]
                        s2, s3 = s2 + pair * k2[i], s3 + pair * k3[i]
                    for step, total in enumerate((s0, s1, s2, s3)):
                        if c + step < bins:
                            means[a, b, c + step] += weights[row] * total
                            means[b, a, c + step] = means[a, b, c + step]
    return means
