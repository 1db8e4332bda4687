from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import glass
import healpy as hp
import numpy as np
from scipy.stats import skew
from support import COSMOLOGY, ccl_cosmology, real_data

from hpcwl.maps.harmonics import Band, analyse_scalar, kaiser_squires, synthesise
from hpcwl.skies.design import even_share, sobol_points
from hpcwl.skies.lognormal import (
    SHIFT,
    ShellTheory,
    gaussian_spectrum,
    lognormal_shell,
    lognormal_sky,
)
from hpcwl.skies.placements import SHIFTS, SkyViewer
from hpcwl.survey.redshifts import Sources
from hpcwl.survey.sphere import source_sums
from hpcwl.survey.viewing import Viewing


def test_a_strongly_lognormal_shell_keeps_its_spectrum():
    ell, band, rng = np.arange(65), Band.whole(32), np.random.default_rng(0)
    spectrum = 0.02 / (1 + ell / 3) ** 1.2
    gaussian = gaussian_spectrum(spectrum)
    assert gaussian[-1] < 0.9 * spectrum[-1]  # The correction far exceeds the tolerance below.
    shells = [lognormal_shell(gaussian, band, rng) for _ in range(2000)]
    ratio = np.mean([hp.alm2cl(alm.astype(complex)) for alm in shells], 0) / spectrum
    np.testing.assert_allclose(ratio[5:].reshape(4, -1).mean(1), 1, atol=0.015)
    assert np.mean([skew(synthesise(alm, 64, band)) for alm in shells[:20]]) > 1


def test_convergence_agrees_with_glass_on_the_same_shells():
    nside, lmax = 32, 64
    band, pixels = Band.whole(nside), np.arange(12 * nside**2)
    sky = lognormal_sky(ShellTheory(cosmology=COSMOLOGY, shells=30, z_max=2.0, lmax=lmax), nside, 0)
    ccl = ccl_cosmology(COSMOLOGY)

    def distance_mpc(z):
        return ccl.comoving_radial_distance(1 / np.add(1, z))

    peer = glass.MultiPlaneConvergence(
        SimpleNamespace(
            Omega_m0=COSMOLOGY.Omega_m,
            hubble_distance=2997.92458 / COSMOLOGY.h,
            H_over_H0=lambda z: ccl.h_over_h0(1 / (1 + z)),
            transverse_comoving_distance=lambda z1, z2=None: (
                distance_mpc(z1) if z2 is None else distance_mpc(z2) - distance_mpc(z1)
            ),
        )
    )
    planes, expected = [], []
    for shell, (near, far) in enumerate(pairwise(sky.z_edges)):
        z = np.linspace(near, far, 100)
        profile = distance_mpc(z) * (1 + z) / ccl.h_over_h0(1 / (1 + z))
        window = glass.RadialWindow(z, profile, np.trapezoid(z * profile) / np.trapezoid(profile))
        peer.add_window(synthesise(sky.overdensity(shell), lmax, band).astype(float), window)
        if shell in (5, 12, 20, 29):
            # An empty plane puts GLASS's sources behind the shell, where ours are.
            peer.add_plane(np.zeros(len(pixels)), far, 0.0)
            planes.append(Sources.plane(far))
            expected.append(hp.remove_dipole(peer.kappa))
    viewer = SkyViewer(nside, lmax, pixels, list(SHIFTS))
    sums = source_sums(sky, viewer, [Viewing(placement=0, sources=planes, m=[0] * 4)], len(pixels))
    errors = [
        np.std(synthesise(kaiser_squires(rows[:2], lmax, band)[0], lmax, band) - kappa)
        / kappa.std()
        for rows, kappa in zip(sums[0], expected, strict=True)
    ]
    print("rms difference from GLASS, relative:", np.round(errors, 4))
    assert max(errors) < 0.01


def test_a_design_keeps_its_first_points_and_both_halves_fill_the_cube():
    points = sobol_points(3, "main", 200)
    np.testing.assert_array_equal(sobol_points(3, "main", 37), points[:37])
    chosen = even_share(np.arange(200), 0.5)
    assert abs(chosen.sum() - 100) <= 1
    for half in points[chosen], points[~chosen]:
        np.testing.assert_allclose(half.mean(0), 0.5, atol=0.06)
    assert abs(points[::2].mean(0) - 0.5).max() > 0.06  # Why every other sky would not do.


def test_the_default_shift_gives_the_skewness_of_an_n_body_map():
    pixels, band = np.arange(12 * 256**2), Band.whole(256)
    n_body = hp.read_map(real_data() / "sphere_maps/allskymap_nres08r081_zs9_mag.fits")
    cosmology = replace(COSMOLOGY, Omega_m=0.279, S8=0.791, w=-1)
    viewing = Viewing(placement=0, sources=[Sources.plane(0.5078)], m=[0])
    ratios = []
    for shift in SHIFT, 1:
        theory = ShellTheory(cosmology=cosmology, shells=8, z_max=0.5078, lmax=512, shift=shift)
        viewer = SkyViewer(256, 512, pixels, list(SHIFTS[:1]))
        shear = source_sums(lognormal_sky(theory, 256, 0), viewer, [viewing], len(pixels))[0, 0, :2]
        ours, theirs = kaiser_squires(shear, 512, band)[0], analyse_scalar(n_body, 512, band)
        ratios.append(skew(synthesise(ours, 512, band)) / skew(synthesise(theirs, 512, band)))
    print("skewness over the N-body map's, with the default shift and with 1:", np.round(ratios, 2))
    assert abs(ratios[0] - 1) < 0.2 < 1 - ratios[1]
