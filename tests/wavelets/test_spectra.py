"""Scattering spectra across bins and under weights, against their definition in plain numpy."""

import numpy as np
import pytest
from support import smooth_image

from hpcwl import ScatteringSpectra
from hpcwl.wavelets import Scattering
from hpcwl.wavelets.filters import bump


def convolved(image, j, l):
    ky, kx = np.meshgrid(*(2 * np.pi * np.fft.fftfreq(n) for n in image.shape), indexing="ij")
    return np.fft.ifft2(np.fft.fft2(image) * bump(j, l, 3)[0](ky, kx))


@pytest.mark.parametrize(("exact", "tolerance"), [(True, 2e-5), (False, 1e-3)])
def test_weighted_spectra_of_unlike_bins_at_half_octaves(exact, tolerance):
    rng, shape, scales = np.random.default_rng(0), (130, 171), [1, 1.5, 3]
    first = np.exp(smooth_image(shape, rng, 1.5))
    maps = np.array([first, 1e-3 * (first + rng.normal(size=shape))])
    weight = smooth_image(shape, rng, 8) > -0.5
    w = weight / weight.mean()
    out = ScatteringSpectra(shape, scales, exact=exact)(np.array([maps[::-1], maps]), weight)

    def v(a, j, l):
        modulus = abs(convolved(maps[a], scales[j], l))
        return w * (modulus - np.mean(w * modulus))

    def check(block, a, b, at, expected):
        size = np.sqrt(np.nanmean(block[1, a, b] ** 2))
        assert block[1, a, b][at] == pytest.approx(expected.real.mean(), abs=tolerance * size)

    for a, b, j1, j2, l1, l2 in (0, 1, 0, 2, 1, 1), (1, 0, 1, 1, 0, 2), (1, 1, 0, 1, 2, 0):
        field = convolved(maps[b], scales[j2], l2)
        check(out.c01, a, b, (j1, j2, l1, l2), v(a, j1, l1) * field)
        left, right = (convolved(x, scales[2], 1) for x in (v(a, j1, l1), v(b, j2, l2)))
        check(out.c11, a, b, (j1, j2, 2, l1, l2, 1), left * right.conj() / np.mean(w**2))
        assert out.power[1, b, j2, l2] == pytest.approx(np.mean(w * abs(field) ** 2), rel=tolerance)
    np.testing.assert_allclose(out.c01[0, ::-1, ::-1], out.c01[1], rtol=1e-3, atol=1e-12)
    plain = ScatteringSpectra(shape, scales, exact=exact, isotropic=True)(maps, weight)
    np.testing.assert_allclose(plain.c01[..., 0, :], out.c01[1].mean(-2), rtol=1e-3)
    np.testing.assert_allclose(plain.c11[..., 0, 0, :], out.c11[1].mean((-3, -2)), rtol=1e-3)
    assert np.isnan(out.c11[:, :, :, 2, 0, 1]).all() and np.isnan(out.c01[:, :, :, 1, 0]).all()


def test_scattering_between_the_octaves():
    image = np.exp(smooth_image((128, 150), np.random.default_rng(1), 1.0))
    out = Scattering(image.shape, [1, 4 / 3, 2.5])(image)
    modulus = abs(convolved(image, 4 / 3, 2))
    assert out.s1[1, 2] == pytest.approx(modulus.mean(), rel=1e-3)
    assert out.s2[1, 2, 2, 0] == pytest.approx(abs(convolved(modulus, 2.5, 0)).mean(), rel=2e-3)
