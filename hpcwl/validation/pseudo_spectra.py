"""The pseudo-C_l that theory expects of a masked, noisy survey, and their Gaussian covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import ducc0
import numpy as np

from hpcwl.arrays import Flags, Floats, Ints
from hpcwl.maps import harmonics
from hpcwl.maps.base import Layout
from hpcwl.maps.flat import FlatLayout, FlatMaps, convolved, shear_per_convergence
from hpcwl.maps.healpix import pixel_window
from hpcwl.maps.sphere import SphereLayout
from hpcwl.skies.flat import square_pixel_window
from hpcwl.survey.fields import Field

_SPHERE_NODES, _FLAT_NODES = 64, 24
_SIGNAL_DRAWS, _NOISE_DRAWS = 6, 128


@dataclass(frozen=True)
class Coupling:
    """From convergence spectra at the layout's `multipoles` to the E-mode power in bands."""

    response: Floats  # (bins, bins, bands, multipoles)
    noise: Floats  # (bins, bins, bands)
    overlap: Floats  # (bands, bands): covariance per product of two pseudo-spectra.

    def signal(self, spectra: Floats) -> Floats:
        """(bins, bins, bands) from spectra (bins, bins, multipoles)."""
        return np.einsum("abkl,abl->abk", self.response, spectra)

    def covariance(self, signal: Floats, entries: Ints) -> Floats:
        """Of the entries whose rows are two bins and a band, for narrow mask kernels."""
        total, (a, b, band) = signal + self.noise, entries.T

        def product(first: Ints, second: Ints) -> Floats:
            return total[a[:, None], first, band[:, None]] * total[b[:, None], second, band]

        pairs = product(a, b) + product(b, a)
        return (pairs + pairs.T) / 2 * self.overlap[np.ix_(band, band)]


def multipoles(layout: Layout) -> Floats:
    """Where spectra are tabulated."""
    if isinstance(layout, SphereLayout):
        return np.geomspace(2, 3 * layout.nside, _SPHERE_NODES)
    return np.geomspace(30, 1.5 * layout.highest_multipole, _FLAT_NODES)


def _hats(ell: np.ndarray, nodes: Floats) -> Floats:
    """(nodes, *ell.shape): the weights that interpolate l C_l linearly in log l."""
    safe = np.maximum(ell, 1)
    hats = [np.interp(np.log(safe), np.log(nodes), row * nodes) for row in np.eye(len(nodes))]
    return np.array(hats) / safe * (ell >= 2)


def sphere_coupling(
    layout: SphereLayout, sky_lmax: int, observed: Flags, variance: Floats, edges: Ints
) -> Coupling:
    """For each bin's `observed` pixels and noise `variance`, both (bins, footprint pixels).

    Transforms are sums over pixel centres. The coupling of such a comb is exact (Hivon et al.
    2002; Brown, Castro & Taylor 2005), given its spectrum beyond what the pixels resolve.
    """
    top, ell = layout.lmax + sky_lmax, np.arange(layout.lmax + 1)
    alm = replace(layout, lmax=top).from_cut(observed.astype(np.float32))
    mask_spectra = harmonics.summed_power(alm, top) / (2 * np.arange(top + 1) + 1)
    in_bands = (ell >= edges[:-1, None]) & (ell < edges[1:, None])
    means = in_bands * (2 * ell + 1) / np.diff(edges**2)[:, None]
    e_per_kappa = harmonics.shear_per_convergence(sky_lmax) ** 2
    from_e = means / np.maximum(e_per_kappa[: layout.lmax + 1], 0.1)
    nodes, sky_ell = multipoles(layout), np.arange(sky_lmax + 1)
    window = (2 * sky_ell + 1) * e_per_kappa * pixel_window(layout.nside, sky_lmax) ** 2
    to_modes = (_hats(sky_ell, nodes) * window).T
    response = np.empty((layout.bins, layout.bins, len(means), len(nodes)))
    for a, b in zip(*np.triu_indices(layout.bins), strict=True):
        mixing = _mixing(mask_spectra[a, b], 2, layout.lmax, sky_lmax)
        response[a, b] = response[b, a] = from_e @ mixing @ to_modes
    white = variance.sum(1) * 4 * np.pi / (12 * layout.nside**2) ** 2
    # For the covariance a band limit is right: the comb's aliases are other modes, counted there.
    smooth = mask_spectra.mean((0, 1))[: 2 * layout.nside]
    share = observed.sum(1).mean() / (12 * layout.nside**2)
    overlap = means @ _mixing(smooth, 0, layout.lmax, layout.lmax) @ means.T / share**2
    return Coupling(response, np.diag(white)[..., None] * from_e.sum(1), overlap)


def _mixing(mask_spectrum: Floats, spin: int, rows: int, columns: int) -> Floats:
    """The mixing matrix over 2 l' + 1. For spin 2 it is that from E to E."""
    matrix = np.empty((1, rows + 1, columns + 1))
    return ducc0.misc.experimental.coupling_matrix_rect(mask_spectrum[None], (spin,), matrix)[0]


def flat_coupling(
    layout: FlatLayout, fields: Sequence[Field], edges: Ints, rng: np.random.Generator
) -> Coupling:
    """By passing Gaussian fields through the map making, which weights, smooths and masks twice."""

    def band_powers(shear: list[np.ndarray]) -> Floats:
        return FlatMaps.from_shear(layout, shear, None).band_powers("E", edges)

    nodes = multipoles(layout)
    response = np.zeros((layout.bins, layout.bins, len(edges) - 1, len(nodes)))
    amplitudes, weights = zip(*(_signal_filters(field, nodes) for field in fields), strict=True)
    for node in np.tile(np.arange(len(nodes)), _SIGNAL_DRAWS):
        shear = []
        for field, amplitude, weight in zip(fields, amplitudes, weights, strict=True):
            # Random phases of fixed amplitude leave only the mask's share of the scatter.
            modes = ducc0.fft.c2c(rng.standard_normal(field.grid.shape, np.float32) + 0j)
            true = ducc0.fft.c2c(modes / abs(modes) * amplitude[node], forward=False)
            shear.append(field.shear(weight * true))
        response[..., node] += band_powers(shear) / _SIGNAL_DRAWS
    scatter = [np.array([one.sum_std for one in field.bins]) for field in fields]
    noise = np.zeros(response.shape[:3])
    for _ in range(_NOISE_DRAWS):
        sums = [
            std * rng.standard_normal((*std.shape, 2), "f4").view("c8")[..., 0] for std in scatter
        ]
        noise += band_powers([*map(Field.shear, fields, sums)]) / _NOISE_DRAWS
    modes_in_band = sum(np.bincount(b, w, len(edges) - 1) for _, b, w in layout.band_modes(edges))
    return Coupling(response, noise * np.eye(layout.bins)[..., None], np.diag(1 / modes_in_band))


def _signal_filters(field: Field, nodes: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Each node's shear modes, and each bin's sum of w e per unit shear in each pixel."""
    grid = field.grid
    ly, lx = grid.multipoles()
    modes = np.sqrt(_hats(np.hypot(ly, lx), nodes) / grid.size) / grid.pixel_radians
    modes = modes * square_pixel_window(ly, lx, grid.pixel_radians)
    weights = np.array([np.bincount(b.pixel, b.weight, grid.size) for b in field.bins], "c8")
    weights = weights.reshape(-1, *grid.shape)
    # A uniform shear comes back unchanged, which fixes the galaxies' response.
    uniform = convolved(weights, field.window).real * [one.gain for one in field.bins]
    gains = np.array([one[one > 0].mean() for one in uniform], np.float32)
    return (modes * shear_per_convergence(grid.shape)).astype("c8"), weights / gains[:, None, None]
