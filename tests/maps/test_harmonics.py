import healpy as hp
import numpy as np
import pytest
from support import lognormal_maps

import hpcwl
from hpcwl.maps.harmonics import gaussian_alm
from hpcwl.maps.healpix import pixel_window, regrade


def shear_of(kappa, lmax, as_b=False):
    ell = np.arange(lmax + 1.0)
    factor = np.sqrt(np.maximum((ell + 2) * (ell - 1), 0) / np.maximum(ell * (ell + 1), 1))
    alm = hp.almxfl(hp.map2alm(kappa, lmax=lmax), factor)
    modes = [0 * alm, alm] if as_b else [alm, 0 * alm]
    return hp.alm2map([0 * alm, *modes], hp.get_nside(kappa))[1:]


@pytest.mark.parametrize("as_b", [False, True])
def test_kaiser_squires_inverts_healpys_shear(as_b):
    kappa = lognormal_maps(64, 1)[0]
    e, b = hpcwl.sphere_convergence(*shear_of(kappa, 128, as_b), lmax=128)
    signal, other = (b, e) if as_b else (e, b)
    assert np.std(signal - kappa) < 2e-3 * kappa.std()
    assert other.std() < 2e-3 * kappa.std()


def test_tangential_shear_gives_a_positive_peak():
    theta, phi = hp.pix2ang(64, np.arange(12 * 64**2))
    north, east = np.pi / 2 - theta, phi - 1
    profile = (north**2 + east**2) * np.exp(-(north**2 + east**2) / 0.01)
    # Due east of the mass galaxies stretch north-south (Q > 0); north-east of it, along NW-SE.
    angle = np.arctan2(north, east)
    q, u = profile * np.cos(2 * angle), profile * np.sin(2 * angle)
    e, b = hpcwl.sphere_convergence(q, u)
    assert e[hp.ang2pix(64, np.pi / 2, 1)] > 0.9 * abs(e).max() > 50 * abs(b).max()
    e, b = hpcwl.sphere_convergence(q, -u)
    assert b.std() > 0.5 * e.std()


def test_callers_maps_are_normalised_and_left_alone():
    q, u = shear_of(lognormal_maps(16, 1)[0], 32).astype(np.float32)
    q[:500] = u[:500] = 0
    expected = hpcwl.sphere_convergence(q, u)
    marked = np.array([q, u], ">f4")
    marked[:, :500] = hp.UNSEEN
    before = marked.copy()
    np.testing.assert_array_equal(hpcwl.sphere_convergence(*marked), expected)
    np.testing.assert_array_equal(marked, before)
    np.testing.assert_array_equal(hpcwl.sphere_convergence([q, q], [u, u])[0][1], expected[0])
    q[600] = np.nan
    with pytest.raises(ValueError, match="1 pixels are NaN"):
        hpcwl.sphere_convergence(q, u)


def test_band_limits():
    zero = np.zeros(12 * 32**2)
    with pytest.warns(UserWarning, match="lose accuracy"):
        hpcwl.sphere_convergence(zero, zero, lmax=95)
    with pytest.raises(ValueError, match="Use 64"):
        hpcwl.sphere_convergence(zero, zero, lmax=200)
    with pytest.raises(ValueError, match="not a full HEALPix map"):
        hpcwl.sphere_convergence(zero[1:], zero[1:])


def test_gaussian_coefficients_have_their_spectrum():
    rng = np.random.default_rng(0)
    spectrum = 1 / np.arange(1.0, 12)
    drawn = [gaussian_alm(spectrum, rng).astype(complex) for _ in range(4000)]
    assert not drawn[0][:11].imag.any()
    np.testing.assert_allclose(np.mean([hp.alm2cl(a) for a in drawn], 0), spectrum, rtol=0.07)


def test_pixel_window_is_what_averaging_does_to_a_map():
    rng = np.random.default_rng(1)
    cross = auto = 0
    for _ in range(8):
        alm = gaussian_alm(np.ones(33), rng).astype(complex)
        coarse = hp.map2alm(hp.ud_grade(hp.alm2map(alm, 256), 16), lmax=32)
        cross, auto = cross + hp.alm2cl(alm, coarse), auto + hp.alm2cl(alm)
    np.testing.assert_allclose(pixel_window(16, 32)[2:], (cross / auto)[2:], atol=4e-3)


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i4", ">f4"])
@pytest.mark.parametrize("nside", [1, 2, 8, 16, 64])
def test_regrading_neither_overflows_nor_truncates(dtype, nside):
    values = np.random.default_rng(2).integers(200, 256, 12 * 16**2).astype(dtype)
    np.testing.assert_allclose(regrade(values, nside), hp.ud_grade(values.astype(float), nside))
