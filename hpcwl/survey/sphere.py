"""Pixel-level mocks on the sphere: eqs. 2 to 4 of Gatti et al. (2023)."""

from collections.abc import Sequence

import numpy as np

from hpcwl import compiled
from hpcwl.arrays import Floats, Singles
from hpcwl.skies.lensing import BornLens, between_planes
from hpcwl.skies.placements import SkyViewer
from hpcwl.skies.sky import ConvergenceSky, Sky
from hpcwl.survey.noise import ShapeNoise
from hpcwl.survey.viewing import LOWEST_DENSITY, Viewing

_BLOCK = 1024


def source_sums(sky: Sky, viewer: SkyViewer, viewings: Sequence[Viewing], pixels: int) -> Singles:
    """The sums over shells in eq. 2, as (mocks, bins, 3, pixels).

    The rows are Q and U weighted by the source density, and that density. A mock's sums do not
    depend on which other mocks share the call.
    """
    sums = np.zeros((len(viewings), len(viewings[0].sources), 3, pixels), np.float32)
    members: dict[int, list[int]] = {}
    for index, viewing in enumerate(viewings):
        members.setdefault(viewing.placement, []).append(index)
    if isinstance(sky, ConvergenceSky):
        # A plane is a shell that lenses nothing behind it, and its own sources by its whole map.
        own = np.array([_plane_shares(sky, viewing) for viewing in viewings])
        weights = own[..., None] * [1, 0, 1]
        field, lens_weights, count = sky.convergence, np.zeros((own.shape[2], 2)), own.shape[2]
    else:
        lens = BornLens.of(sky.space, sky.z_edges)
        weights = np.array(
            [
                [lens.source_weights(s.z, s.share, v.a_ia, v.eta_ia) for s in v.sources]
                for v in viewings
            ]
        )
        field, lens_weights, count = sky.overdensity, lens.shell_weights(), len(sky.z_edges) - 1
    weights = np.ascontiguousarray(np.moveaxis(weights, 2, 0), np.float32)
    bias = np.array([viewing.source_bias for viewing in viewings], np.float32)
    nearer = {placement: np.zeros((4, pixels), np.float32) for placement in members}
    last = np.flatnonzero(weights.any(axis=(1, 2, 3)))[-1]
    # Shells are streamed from near to far, so that only one is ever a map.
    for shell, lensing in enumerate(lens_weights[: last + 1].astype(np.float32)):
        if not (lensing.any() or weights[shell].any()):
            continue
        if shell < count:
            views = viewer.views(field(shell), members)
        else:
            views = ((placement, np.zeros_like(sums[0, 0])) for placement in members)
        for placement, view in views:
            mocks = np.array(members[placement])
            _add_shell(view, nearer[placement], lensing, weights[shell], bias, mocks, sums)
    if isinstance(sky, ConvergenceSky):
        sums[:, :, 2] = 1
    return sums


def _plane_shares(sky: ConvergenceSky, viewing: Viewing) -> Floats:
    """(bins, maps): how much of each map a bin's convergence is."""
    if sky.z is None:
        return np.eye(len(viewing.sources))
    shares = np.array([between_planes(sky.space, sky.z, s.z, s.share)[1] for s in viewing.sources])
    return shares[..., 1] + np.pad(shares[:, 1:, 0], ((0, 0), (0, 1)))


def observed_shear(
    sums: Singles,
    viewing: Viewing,
    noise: Sequence[ShapeNoise],
    rngs: Sequence[np.random.Generator],
) -> Singles:
    """Eq. 2: masked shear (bins, 2, pixels) from one mock's sums, with a generator per bin."""
    shear = noise_map(sums, viewing, noise, rngs)
    for target, rows, m, bin_noise in zip(shear, sums, viewing.m, noise, strict=True):
        target += rows[:2] * (np.float32(1 + m) * bin_noise.observed / rows[2])
    return shear


def noise_map(
    sums: Singles,
    viewing: Viewing,
    noise: Sequence[ShapeNoise],
    rngs: Sequence[np.random.Generator],
) -> Singles:
    """The noise term of eq. 2 alone: lower where the sky puts more sources."""
    maps = np.stack([bin_noise.draw(rng) for bin_noise, rng in zip(noise, rngs, strict=True)])
    if viewing.source_bias:
        for target, rows, bin_noise in zip(maps, sums, noise, strict=True):
            target *= bin_noise.clustered(rows[2])
    return maps


@compiled.kernel()
def _add_shell(
    view: Singles,
    nearer: Singles,
    lens: Singles,
    weights: Singles,
    bias: Singles,
    mocks: np.ndarray,
    sums: Singles,
) -> None:
    """Add one shell's sources to some mocks' sums, then its mass to the running sums `nearer`."""
    density = np.empty(_BLOCK, np.float32)
    for start in range(0, view.shape[1], _BLOCK):
        block = slice(start, start + _BLOCK)
        delta = view[2, block]
        for mock in mocks:
            b = bias[mock]
            for i in range(len(delta)):
                density[i] = max(np.float32(1) + b * delta[i], np.float32(LOWEST_DENSITY))
            for bin_index in range(sums.shape[1]):
                n, r, own = weights[mock, bin_index]
                if n == 0:
                    continue
                for part in range(2):
                    total, tidal = sums[mock, bin_index, part, block], view[part, block]
                    a_sum, b_sum = nearer[part, block], nearer[2 + part, block]
                    for i in range(len(delta)):
                        total[i] += density[i] * (n * a_sum[i] - r * b_sum[i] + own * tidal[i])
                total = sums[mock, bin_index, 2, block]
                for i in range(len(delta)):
                    total[i] += n * density[i]
        for row in range(4):
            total, tidal, weight = nearer[row, block], view[row % 2, block], lens[row // 2]
            for i in range(len(delta)):
                total[i] += weight * tidal[i]
