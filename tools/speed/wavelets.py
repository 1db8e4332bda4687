"""Scattering and phase harmonics of planar maps, beside Cheng's code, kymatio, pywph and torch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

import hpcwl
from hpcwl.wavelets.filters import make_band
from speed.timing import Row, in_turns, largest_error, memory_kept, present, timed

Blocks = dict[str, np.ndarray]
# Shape, scales, orientations, whether j2 = j1 is kept, and whether there is a mask.
SCATTERING = [
    ((128, 128), range(6), 3, True, False),
    ((128, 128), range(6), 3, False, False),
    ((256, 256), range(7), 4, False, False),
    ((512, 512), range(5), 4, False, True),
    ((512, 512), range(2, 5), 4, False, True),
    ((682, 682), range(5), 4, False, True),
    ((682, 682), range(2, 5), 4, False, True),
    ((1024, 1024), range(8), 4, False, False),
    ((333, 517), range(5), 4, False, False),
    ((211, 149), range(5), 4, True, True),
]


def lognormal_maps(shape: tuple[int, ...]) -> np.ndarray:
    rng = np.random.default_rng(0)
    field = gaussian_filter(rng.normal(size=shape), 2, mode="wrap", axes=(-2, -1))
    return (np.exp(field / field.std()) + rng.normal(size=shape)).astype(np.float32)


def full_filters(wavelet: str, shape: tuple[int, int], scales: range, count: int) -> torch.Tensor:
    """(J, L, ny, nx), for peers whose own builders take minutes. They agree to rounding."""
    filters = np.zeros((len(scales), count, *shape), np.float32)
    for target, j in zip(filters, scales, strict=True):
        band = make_band(wavelet, shape, j, count, 0)
        for one, values, corner in zip(target, band.values, band.corners, strict=True):
            one[: band.box[0], : band.box[1]] = values
            one[:] = np.roll(one, corner, (0, 1))
    return torch.from_numpy(filters)


def cheng(filters: torch.Tensor, finest: int, weight: np.ndarray | None, equal: bool) -> Callable:
    """Its quickest routine. The results keep the offsets between orientations."""
    from scattering import Scattering2d

    scales, count, *shape = filters.shape
    bank = {"psi": filters, "phi": filters[0, 0]}
    weight = None if weight is None else weight.astype(np.float32)
    code = Scattering2d(
        *shape, scales, count, "cpu", filters_set=bank, weight=weight, frequency_factor=0.5**finest
    )

    def measure(maps: np.ndarray, by_orientation: bool = False) -> Blocks:
        out = code.scattering_coef_simple(maps, by_orientation, "j2>=j1" if equal else "j2>j1")
        return {"s1": out["S1_iso"].numpy(), "s2": out["S2_iso"].numpy()}

    return measure


def kymatio(shape: tuple[int, int], scales: int, count: int) -> Callable:
    """Its core routine, with no more padding than it must have. It takes no mask."""
    from kymatio.scattering2d.backend.torch_backend import backend
    from kymatio.scattering2d.core.scattering2d import scattering2d

    padded = tuple(-(-n // 2**scales) * 2**scales for n in shape)
    ky, kx = (2 * np.pi * np.fft.fftfreq(n) for n in padded)
    low_pass = torch.from_numpy(np.exp(-((0.4 * 2**scales) ** 2) * (ky[:, None] ** 2 + kx**2) / 2))

    def levels(values: torch.Tensor) -> list[torch.Tensor]:
        modes = [
            [np.fft.fftfreq(n >> j, 1 / (n >> j)).round().astype(int) for n in padded]
            for j in range(scales)
        ]
        return [values[y][:, x].float().contiguous()[..., None] for y, x in modes]

    filters = full_filters("morlet", padded, range(scales), count)
    psi = [
        {"j": j, "theta": l, "levels": levels(filters[j, l])}
        for j, l in product(range(scales), range(count))
    ]
    pad = partial(torch.nn.functional.pad, pad=(0, padded[1] - shape[1], 0, padded[0] - shape[0]))
    ends = (lambda x: pad(x)[..., None]), (lambda x: x[..., 0])
    phi = {"levels": levels(low_pass)}

    def measure(maps: np.ndarray) -> Blocks:
        out = scattering2d(torch.from_numpy(maps), *ends, backend, scales, count, phi, psi, 2)
        s1 = out.mean((-2, -1)).numpy()[:, 1 : 1 + scales * count]
        return {"s1": s1.reshape(-1, scales, count).mean(-1) * np.prod(padded) / np.prod(shape)}

    return measure


def scattering_blocks(out: object) -> Blocks:
    first = np.arange(out.s1.shape[-1])
    offsets = out.s2[..., first, (first + first[:, None]) % len(first)]
    return {"s1": out.s1.mean(-1), "s2": offsets.mean(-1)}


@dataclass(frozen=True)
class _Entrant:
    """A code at the better of a large batch and a small one."""

    name: str
    call: Callable[[], object]
    maps: int
    seconds: float  # For each map, roughly.
    first: Blocks

    @classmethod
    def of(cls, name: str, measure: Callable, maps: np.ndarray) -> "_Entrant":
        sizes = {len(maps), max(len(maps) // 4, 1)}
        seconds, n = min((timed(partial(measure, maps[:n]), 1)[0] / n, n) for n in sizes)
        return cls(name, partial(measure, maps[:n]), n, seconds, measure(maps[:1]))


def scattering() -> Iterator[Row]:
    peers = {name: present(name) for name in ("scattering", "kymatio")}
    for shape, scales, count, equal, masked in SCATTERING:
        maps, mask = lognormal_maps((max(2**19 // np.prod(shape), 1), *shape)), None
        if masked:
            outline = gaussian_filter(np.random.default_rng(1).normal(size=shape), 8)
            maps *= (mask := outline > np.quantile(outline, 0.2))
        ours, exact = (
            hpcwl.Scattering(shape, scales, count, "morlet", equal, flag) for flag in (False, True)
        )
        weight = None if mask is None else ours.prepare(mask)
        own = _Entrant.of("", lambda x, f=ours, w=weight: scattering_blocks(f(x, w)), maps)
        rivals = []
        with memory_kept():
            if peers["scattering"]:
                code = cheng(full_filters("morlet", shape, scales, count), scales[0], mask, equal)
                for flag in False, True:
                    rivals.append(_Entrant.of("Cheng", partial(code, by_orientation=flag), maps))
            if peers["kymatio"] and not equal and not scales[0]:
                rivals.append(_Entrant.of("kymatio", kymatio(shape, len(scales), count), maps))
        if rivals:
            best = min(rivals, key=lambda one: one.seconds)
            ours_s, theirs_s = in_turns(own.call, best.call)
            truth = scattering_blocks(exact(maps[:1], mask))
            work = (
                f"Scattering, {shape[0]} x {shape[1]}{', masked' * masked}, j {scales[0]}-"
                f"{scales[-1]}, L {count}, j2 {'>=' if equal else '>'} j1"
            )
            errors = "; ".join(largest_error(one.first, truth) for one in (own, best))
            yield Row(work, ours_s / own.maps, best.name, theirs_s / best.maps, 3, errors)


def torch_harmonics(
    filters: torch.Tensor,
    maps: np.ndarray,
    weight: np.ndarray | None = None,
    noise: np.ndarray | None = None,
) -> Blocks:
    """One patch (bins, ny, nx) as a few lines of torch: each field once, then matrix products."""
    scales, count = filters.shape[:2]

    def fields(values: np.ndarray) -> torch.Tensor:
        spectra = torch.fft.fft2(torch.from_numpy(values))
        return torch.fft.ifft2(filters[:, :, None] * spectra).flatten(-2)

    w = fields(maps)
    u, re, im = w.abs(), w.real.contiguous(), w.imag.contiguous()
    less = u if noise is None else u - fields(noise).abs()
    share = 1 / u.shape[-1] if weight is None else torch.from_numpy(weight.ravel() / weight.sum())

    def covariance(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if weight is None:
            return x @ y.mT * share - x.mean(-1)[..., None] * y.mean(-1)[..., None, :]
        return (x * share) @ y.mT - (x @ share)[..., None] * (y @ share)[..., None, :]

    mixed = covariance(less.flatten(0, 2), re.flatten(0, 2)).reshape(*2 * u.shape[:3]).numpy()
    l = np.arange(count)
    c01 = np.stack([mixed[:, (l + d) % count, :, :, l].mean(0) for d in (0, 1)], axis=-1)
    c01 = c01.transpose(1, 3, 0, 2, 4)
    return {
        "s11": (covariance(re, re) + covariance(im, im)).mean(1).permute(1, 2, 0).numpy(),
        "s00": covariance(u, u).mean(1).permute(1, 2, 0).numpy(),
        "s01": c01[:, :, range(scales), range(scales), 0],
        "c01": c01,
    }


def pywph_calls(side: int, scales: int) -> Callable:
    """The fewest calls that give all pairs of four classes, and their noise terms."""
    from pywph import WPHOp

    auto, cross, mixed = (WPHOp(side, side, scales, L=3) for _ in range(3))
    auto.load_model(["S11", "S00", "S01", "C01"])
    cross.load_model(["S11", "S00", "S01", "C01"], cross_moments=True)
    mixed.load_model(["S01", "C01"])

    def measure(maps: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        """Returns the S11 (bins, J) of each bin with itself."""
        for a, b in combinations(maps, 2):
            cross([a, b], cross=True)
        for a, b in product(() if noise is None else noise, maps):
            mixed([a, b], cross=True)
        own = torch.stack([auto(one)[: 3 * scales] for one in maps])
        return own.real.reshape(-1, scales, 3).mean(-1).numpy()

    return measure


def harmonics() -> Iterator[Row]:
    maps, work = lognormal_maps((16, 4, 128, 128)), "WPH, 128 x 128, 4 bins, all pairs"
    ours = hpcwl.PhaseHarmonics((128, 128))
    own = _Entrant.of("", lambda x: vars(ours(x)), maps)
    exact = {
        k: v[0] for k, v in vars(hpcwl.PhaseHarmonics((128, 128), exact=True)(maps[:1])).items()
    }
    error = largest_error({name: values[0] for name, values in own.first.items()}, exact)
    plain = partial(torch_harmonics, full_filters("bump", (128, 128), range(6), 3), maps[0])
    ours_s, theirs_s = in_turns(own.call, plain)
    errors = f"{error}; {largest_error(plain(), exact)}"
    yield Row(work, ours_s / own.maps, "batched torch", theirs_s, 3, errors)
    if present("pywph"):
        published = partial(pywph_calls(128, 6), maps[0])
        ours_s, theirs_s = in_turns(own.call, published)
        theirs = largest_error({"s11": published()}, {"s11": exact["s11"].diagonal().T})
        yield Row(work, ours_s / own.maps, "pywph", theirs_s, 100, f"{error}; {theirs}")
