"""How far the default grids are from `exact=True`. Run this file for the manual's table."""

import itertools

import numpy as np
from scipy import ndimage

from hpcwl.wavelets import PhaseHarmonics, Scattering, largest_scale

KINDS = ("white", "red", "smoothed", "lognormal")
# Just above the least areas that the coarsest grids and some finer ones serve, and a tiny one.
COVERAGES = (1, 0.71, 0.18, 0.01)
FAMILIES = (("bump", 3), ("bump", 2), ("morlet", 3), ("morlet", 4))


def gaussian_field(rng, shape, amplitude):
    """Fields (..., ny, nx) of unit variance, with Fourier amplitudes `amplitude(|k|)`."""
    ky, kx = 2 * np.pi * np.fft.fftfreq(shape[-2]), 2 * np.pi * np.fft.rfftfreq(shape[-1])
    k = np.hypot(ky[:, None], kx)
    k[0, 0] = np.inf
    field = np.fft.irfft2(np.fft.rfft2(rng.normal(size=shape)) * amplitude(k), shape[-2:])
    return field / field.std()


def random_maps(rng, shape, kind):
    if kind == "white":
        return rng.normal(size=shape)
    if kind == "smoothed":
        return gaussian_field(rng, shape, lambda k: np.exp(-((2.5 * k) ** 2) / 2))
    red = gaussian_field(rng, shape, lambda k: 1 / k)
    return red if kind == "red" else np.exp(red)


def random_mask(rng, shape, coverage):
    """A ragged 0/1 footprint with small holes."""
    outline = gaussian_field(rng, shape, lambda k: k**-2.0)
    outline[ndimage.binary_dilation(rng.random(shape) < 0.004)] = -np.inf
    return outline > np.quantile(outline, 1 - coverage, method="lower")


def scattering_entries(out):
    n_l = out.s1.shape[-1]
    s2 = [np.roll(out.s2, -d, axis=-1).diagonal(0, -2, -1).mean(axis=-1) for d in range(n_l)]
    return {"s1": out.s1.mean(axis=-1), "power": out.power.mean(axis=-1), "s2": np.stack(s2, -1)}


def measure(transform, maps, weight, noise=None):
    """Orientation-averaged entries, by name."""
    if isinstance(transform, Scattering):
        return scattering_entries(transform(maps, weight))
    return vars(transform(maps, weight, noise))


def transforms(statistic, shape, family, scales=None, **options):
    """The default transform and the exact one."""
    scales = scales or range(largest_scale(shape) + 1)
    return [
        statistic(shape, scales, family[1], wavelet=family[0], exact=e, **options)
        for e in (False, True)
    ]


def map_errors(rng, pair, kind, coverage, draws):
    """Largest error of an entry: relative, or over the rms of its block if it has a sign."""
    shape, worst = pair[0].shape, {}
    for _ in range(draws):
        maps = random_maps(rng, (2, *shape), kind)
        weight = random_mask(rng, shape, coverage) if coverage < 1 else None
        default, exact = (measure(transform, maps, weight) for transform in pair)
        for name, values in exact.items():
            size = values if name in ("s1", "power", "s2") else np.sqrt(np.nanmean(values**2))
            worst[name] = max(worst.get(name, 0), np.nanmax(np.abs(default[name] - values) / size))
    return worst


def survey_patches(rng, survey, bins):
    """Band-limited noise, resampled to the nearest pixel and zeroed outside the survey."""
    n = survey.shape[-1]
    fine = gaussian_field(rng, (len(survey), bins, n, n), lambda k: k < 0.65 * np.pi)
    y, x = np.indices((n, n))
    rows, columns = (np.rint(v).astype(int) % n for v in (0.96 * y + 0.3 * x, 0.96 * x - 0.3 * y))
    return fine[..., rows, columns] * survey[:, None]


def survey_errors(rng, pair, patches, mocks):
    """Largest rms shift of a patch-averaged entry, over its scatter from mock to mock."""
    shape = pair[0].shape
    weight = np.array([random_mask(rng, shape, c) for c in np.linspace(0.1, 0.9, patches)])
    # Every other patch lies inside the survey, so its map continues beyond its weight.
    survey = weight | (np.arange(patches) % 2 == 1)[:, None, None]
    prepared = [transform.prepare(weight) for transform in pair]
    rows = [[], []]
    for _ in range(mocks):
        if isinstance(pair[0], Scattering):
            maps, noise = survey_patches(rng, survey, 1)[:, 0], None
        else:
            maps, noise = (survey_patches(rng, survey, 2) for _ in range(2))
        for row, transform, w in zip(rows, pair, prepared, strict=True):
            entries = measure(transform, maps, w, noise).items()
            row.append({k: np.average(v, 0, weight.sum(axis=(1, 2))) for k, v in entries})
    worst = {}
    for name in rows[0][0]:
        default, exact = (np.array([mock[name] for mock in row]) for row in rows)
        worst[name] = np.nanmax(np.sqrt(((default - exact) ** 2).mean(0)) / exact.std(0, ddof=1))
    return worst


def main():
    rng = np.random.default_rng(1)
    fields = (((128, 128), None, 4), ((256, 280), None, 1), ((400, 700), [2, 3, 4], 1))
    sides = (128, 64, 32, 16)
    print("statistic, wavelet, L", *(shape for shape, *_ in fields), *sides, sep=" | ")
    for statistic, family in itertools.product((Scattering, PhaseHarmonics), FAMILIES):
        cells = []
        for shape, scales, draws in fields:
            pair = transforms(statistic, shape, family, scales)
            cases = itertools.product(KINDS, COVERAGES)
            worst = max(max(map_errors(rng, pair, *case, draws).values()) for case in cases)
            cells.append(f"{worst:.1e}")
        for n in sides:
            errors = survey_errors(rng, transforms(statistic, (n, n), family, pooled=True), 40, 8)
            cells.append(f"{max(errors.values()):.4f}")
        print(f"{statistic.__name__}, {family[0]}, {family[1]}", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
