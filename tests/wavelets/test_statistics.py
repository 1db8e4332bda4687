"""Analytic answers, symmetries, a plain restatement, and the bounds on the default grids."""

import math

import numpy as np
import pytest
from wavelets import grid_errors

from hpcwl.wavelets import PhaseHarmonics, Scattering
from hpcwl.wavelets.filters import make_band

STATISTICS = pytest.mark.parametrize("statistic", [Scattering, PhaseHarmonics])
SHAPES = pytest.mark.parametrize("shape", [(45, 70), (34, 33), (16, 16)])


def assert_close(ours, expected, tolerance=1e-5):
    atol = tolerance * np.nanmax(np.abs(expected))
    np.testing.assert_allclose(ours, expected, rtol=0, atol=atol)


def wavelet_fields(maps, wavelet, scales, orientations):
    """W[..., j, l, y, x] in float64, from filters that test_reference.py checks."""
    bank = np.zeros((len(scales), orientations, *maps.shape[-2:]))
    for filters, j in zip(bank, scales, strict=True):
        band = make_band(wavelet, maps.shape[-2:], j, orientations, cutoff=0)
        filters[:, : band.box[0], : band.box[1]] = band.values
        filters[:] = [np.roll(f, c, (0, 1)) for f, c in zip(filters, band.corners, strict=True)]
    return np.fft.ifft2(np.fft.fft2(maps)[..., None, None, :, :] * bank)


@SHAPES
@pytest.mark.parametrize(
    ("wavelet", "orientations", "bins"), [("bump", 3, 3), ("bump", 2, 1), ("morlet", 5, 6)]
)
def test_weighted_phase_harmonics_with_noise(shape, wavelet, orientations, bins):
    rng = np.random.default_rng(0)
    maps, noise = rng.lognormal(size=(2, bins, *shape))
    noise *= rng.uniform(0.3, 3, (bins, 1, 1))
    weight = rng.random(shape) * grid_errors.random_mask(rng, shape, 0.4)
    w, n = (wavelet_fields(m, wavelet, [0, 2], orientations) for m in (maps, noise))

    def mean(x):
        return np.tensordot(x, weight / weight.sum())

    def covariance(x, y):
        x, y = x[:, None], y[None].conj()
        return (mean(x * y) - mean(x) * mean(y)).real.mean(axis=-1)

    wph = PhaseHarmonics(shape, [0, 2], orientations, exact=True, wavelet=wavelet)
    out, excess = wph(maps, weight, noise), abs(w) - abs(n)
    assert_close(out.s11, covariance(w, w))
    assert_close(out.s00, covariance(abs(w), abs(w)))
    assert_close(out.s01, covariance(excess, w))
    for d in (0, 1):
        finer = excess[:, 0, (np.arange(orientations) + d) % orientations]
        assert_close(out.c01[:, :, 0, 1, d], covariance(finer, w[:, 1]))
    assert np.isnan(out.c01[:, :, [0, 1, 1], [0, 0, 1]]).all()


@SHAPES
@pytest.mark.parametrize("equal_scales", [True, False])
@pytest.mark.parametrize(
    ("wavelet", "scales"), [("bump", [1, 2]), ("morlet", [0, 2]), ("bump", [2])]
)
def test_weighted_scattering(shape, wavelet, scales, equal_scales):
    rng = np.random.default_rng(1)
    field, weight = rng.lognormal(size=shape), rng.random(shape)
    u1 = abs(wavelet_fields(field, wavelet, scales, 2))
    u2 = abs(wavelet_fields(u1, wavelet, scales, 2)).swapaxes(1, 2)
    u2[np.tril_indices(len(scales), -1 if equal_scales else 0)] = np.nan
    out = Scattering(shape, scales, 2, wavelet, equal_scales, exact=True)(field, weight)
    for ours, plain in ((out.s1, u1), (out.power, u1**2), (out.s2, u2)):
        np.testing.assert_allclose(ours, np.tensordot(plain, weight / weight.sum()), rtol=1e-5)


def test_a_plane_wave_has_a_constant_modulus():
    # 17 cycles in 160 pixels is the centre of the bump of j = 2, along x.
    wave = 3 * np.cos(2 * np.pi * 17 * np.arange(160) / 160 + 1) * np.ones((135, 1))
    modulus = 1.5 * 0.730860 * np.cos(np.arange(3) * math.pi / 3) ** 2
    out = Scattering(wave.shape, [2, 4])(wave)
    assert_close(out.s1, np.stack([modulus, np.zeros(3)]))
    assert_close(out.power[0], modulus**2)
    assert np.nanmax(out.s2) < 1e-6
    out = PhaseHarmonics(wave.shape, [2, 4])(np.stack([wave, -2 * wave]))
    assert_close(out.s11[..., 0], np.mean(modulus**2) * np.array([[1, -2], [-2, 4]]))
    assert max(np.abs(out.s00).max(), np.nanmax(np.abs(out.c01))) < 1e-6


@STATISTICS
@pytest.mark.parametrize("wavelet", ["bump", "morlet"])
def test_transposing_leaves_orientation_averages_alone(statistic, wavelet):
    rng = np.random.default_rng(2)
    maps, weight = rng.lognormal(size=(2, 45, 70)), rng.random((45, 70))
    a = grid_errors.measure(statistic((45, 70), range(4), 4, wavelet=wavelet), maps, weight)
    transposed = statistic((70, 45), range(4), 4, wavelet=wavelet)
    b = grid_errors.measure(transposed, maps.swapaxes(1, 2), weight.T)
    for name in a:
        # A mirror reverses the offset between orientations, so only offset 0 is kept.
        part = np.s_[..., 0] if name in ("s2", "c01") else np.s_[...]
        assert_close(a[name][part], b[name][part], 1e-4)


@STATISTICS
def test_shifting_map_and_weight_together_changes_nothing(statistic):
    rng = np.random.default_rng(3)
    maps, weight = rng.lognormal(size=(2, 33, 40)), rng.random((33, 40))
    transform = statistic((33, 40), range(4), exact=True)
    shifted = transform(*(np.roll(x, (5, -11), axis=(-2, -1)) for x in (maps, weight)))
    for name, values in vars(transform(maps, weight)).items():
        assert_close(getattr(shifted, name), values)


@STATISTICS
@pytest.mark.parametrize("family", grid_errors.FAMILIES)
def test_default_grids_are_within_a_thousandth_of_exact(statistic, family):
    rng = np.random.default_rng(4)
    for shape, scales in (((128, 128), None), ((181, 270), [2, 3, 4])):
        pair = grid_errors.transforms(statistic, shape, family, scales)
        for kind in grid_errors.KINDS:
            for coverage in grid_errors.COVERAGES:
                errors = grid_errors.map_errors(rng, pair, kind, coverage, draws=1)
                assert max(errors.values()) < 1e-3, (shape, kind, coverage, errors)


@STATISTICS
@pytest.mark.parametrize("side", [128, 64, 32, 16])
def test_default_grids_move_a_survey_by_little_of_its_scatter(statistic, side):
    pair = grid_errors.transforms(statistic, (side, side), ("bump", 3), pooled=True)
    errors = grid_errors.survey_errors(np.random.default_rng(5), pair, patches=40, mocks=6)
    assert max(errors.values()) < 0.03, errors
