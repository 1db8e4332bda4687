"""Theory's pseudo-spectra, baryons and PSF errors, against CCL, healpy and formulae."""

import healpy as hp
import numpy as np
import pytest
from sample_files import write_stars
from support import (
    COSMOLOGY,
    ccl_cosmology,
    ccl_spectra,
    flat_sections,
    flat_survey,
    lognormal,
    maps_of,
    plan_of,
    problems_of,
    shears_of,
    vectors_of,
)

from hpcwl.maps.healpix import pixel_window
from hpcwl.maps.sphere import SphereMaps
from hpcwl.skies.lensing import alignment_factor
from hpcwl.statistics.base import DataVector
from hpcwl.statistics.noise import NoiseShape
from hpcwl.survey.redshifts import Sources
from hpcwl.theory.cosmology import background, matter_power
from hpcwl.theory.limber import LightCone
from hpcwl.validation import pseudo_spectra

TWO_BINS = {"mean_z": [0.4, 0.9], "std_z": [0.15, 0.25], "sigma_e": [0.3] * 2}


def limber(sources, ell, cosmology=COSMOLOGY, a_ia=0.0):
    space, z_max = background(cosmology), max(one.z.max() for one in sources)
    cone = LightCone.of(space, matter_power(cosmology, z_max=z_max, lmax=600), z_max, ell)
    aligned = [alignment_factor(one.z, a_ia, 0, space) for one in sources]
    return cone.spectra(
        np.array([cone.weights(s.z, s.share, a) for s, a in zip(sources, aligned, strict=True)])
    )


def test_limber_with_alignment_agrees_with_ccl():
    sources, ell = [Sources.from_moments(0.4, 0.15), Sources.from_moments(0.9, 0.2)], [30, 100, 400]
    theirs = ccl_spectra(ccl_cosmology(COSMOLOGY), sources, 400, a_ia=0.7)[..., ell]
    np.testing.assert_allclose(limber(sources, np.array(ell, float), a_ia=0.7), theirs, rtol=0.015)


def test_feedback_is_a_power_of_hmcodes_suppression():
    k, options = np.array([0.01, 1, 3]), {"z_max": 1, "lmax": 500}
    plain, strong = (matter_power(COSMOLOGY, feedback=x, **options)(0.3, k) for x in (0, 3))
    hydro, dark = (
        matter_power(COSMOLOGY, nonlinear=model, **options)(0.3, k)
        for model in ("mead2020_feedback", "mead2020")
    )
    np.testing.assert_allclose(strong / plain, (hydro / dark) ** 3, rtol=1e-3)
    assert strong[2] < 0.7 * plain[2]


def test_the_spheres_coupling_and_covariance_match_healpys_gaussian_skies(tmp_path):
    survey = {"preset": "des_like", "density_arcmin2": [0.3, 0.3]} | TWO_BINS
    layout, rng = (
        (built := plan_of(tmp_path, survey=survey).survey).layout,
        np.random.default_rng(0),
    )
    observed = np.array([np.ones(layout.pixel_count, bool), rng.random(layout.pixel_count) > 0.2])
    variance, edges = observed * [one.variance for one in built.noise], np.array([8, 22, 42, 65])
    coupling = pseudo_spectra.sphere_coupling(layout, 64, observed, variance, edges)
    ell, gains = np.arange(65.0), np.array([1, 2.0])
    signal = coupling.signal(
        np.outer(gains, gains)[..., None] * 4e-7 / pseudo_spectra.multipoles(layout)
    )
    e_mode = np.sqrt(
        4e-7 * np.maximum((ell + 2) * (ell - 1), 0) / np.maximum(ell**2 * (ell + 1), 1)
    )
    found = []
    for _ in range(600):
        alm = rng.normal(size=(hp.Alm.getsize(64), 2)) @ [1, 1j] / np.sqrt(2)
        alm[:65] = alm[:65].real * np.sqrt(2)
        alm = hp.almxfl(alm, e_mode * pixel_window(32, 64))
        true = np.array(hp.alm2map_spin([alm, 0 * alm], 32, 2, 64))[:, layout.pixels]
        shear = (gains[:, None] * observed)[:, None] * true
        shear += np.sqrt(variance)[:, None] * rng.normal(size=shear.shape)
        found.append(
            SphereMaps.from_shear(layout, shear.astype("f4"), None).band_powers("E", edges)
        )
    entries = np.array([(a, b, band) for a, b in ((0, 0), (0, 1), (1, 1)) for band in range(3)])
    measured, covariance = np.array(found)[:, *entries.T], coupling.covariance(signal, entries)
    errors = np.sqrt(np.diag(covariance))
    assert abs((measured.mean(0) - (signal + coupling.noise)[*entries.T]) / errors).max() < 0.15
    np.testing.assert_allclose(measured.std(0), errors, rtol=0.13)
    np.testing.assert_allclose(
        np.corrcoef(measured.T), covariance / np.outer(errors, errors), atol=0.15
    )


def test_the_flat_coupling_matches_galaxy_mocks(tmp_path):
    survey = flat_survey([[10, 13, -1, 1.5]], density=8.0) | {"holes": 0.15}
    suite = lognormal(1, 128, 8, b_source=0, w=COSMOLOGY.w) | {"shift": 10.0}
    power = {"power": {"lmin": 300, "lmax": 2400, "bands": 3}}
    plan = plan_of(
        tmp_path, **flat_sections(survey=survey, statistics=power), suites={"main": suite}
    )
    layout, edges = plan.survey.layout, plan.deck.statistics.power.edges()
    coupling = pseudo_spectra.flat_coupling(
        layout, plan.survey.fields, edges, np.random.default_rng(0)
    )
    signal = coupling.signal(limber(plan.survey.sources, pseudo_spectra.multipoles(layout)))
    entries = np.array([(a, b, band) for a, b in ((0, 0), (0, 1), (1, 1)) for band in range(3)])
    measured, errors = vectors_of(plan), np.sqrt(np.diag(coupling.covariance(signal, entries)))
    assert abs((measured.mean(0) - (signal + coupling.noise)[*entries.T]) / errors).max() < 0.5
    assert np.mean(measured.std(0) / errors) == pytest.approx(1, abs=0.15)


def test_gaussian_noise_has_its_analytic_shape(tmp_path):
    survey = {"boxes_deg": [[0, 360, -90, 90]], "density_arcmin2": [1, 4]} | TWO_BINS
    plan = plan_of(
        tmp_path, maps={"nside": 64}, survey=survey, suites={"main": lognormal(b_source=0)}
    )
    vector = DataVector({"noise": NoiseShape()}, plan.survey.layout)
    values = dict(zip(map(str, vector.labels), vector.measure(maps_of(plan)[0].noise), strict=True))
    ell, radius = np.arange(2, 129), np.radians(55 / 60)
    window = hp.beam2bl(1.0 * (np.linspace(0, radius, 400) >= 0), np.linspace(0, radius, 400), 128)
    white = 0.3**2 * np.radians(1 / 60) ** 2 / (4 * np.pi)
    expected = white * np.sum((2 * ell + 1) * (window[2:] / window[0]) ** 2)
    assert values["noise.variance E bins=1 arcmin=55"] == pytest.approx(expected, rel=0.04)
    assert values["noise.variance E bins=2 arcmin=55"] == pytest.approx(expected / 4, rel=0.04)
    assert values["noise.skewness E bins=1 arcmin=55"] == pytest.approx(0, abs=0.07)
    assert values["noise.kurtosis E bins=1 arcmin=55"] == pytest.approx(3, abs=0.15)
    assert values["noise.cdf E bins=2 arcmin=55 threshold=-1"] == pytest.approx(0.841, abs=0.01)


FACTORS = {"alpha": [0.1, 0.0], "beta": [1.0, 2.0], "eta": [0.5, -1.0]}


def with_stars(path, **options):
    return {
        "main": lognormal() | {"variants": {"psf": {"psf": FACTORS | {"path": path} | options}}}
    }


def test_psf_errors_on_the_sphere_follow_eq_25(tmp_path):
    rng = np.random.default_rng(0)
    ra, dec = rng.uniform([[0], [-20]], [[40], [20]], (2, 1500))  # Some pixels have no star.
    e, model = 0.02 + 0.01j, 0.015 + 0.02j
    path = write_stars(tmp_path / "stars.csv", ra, dec, e, model, 0.1)
    survey = {"boxes_deg": [[0, 40, -20, 20]], "density_arcmin2": [1, 1]} | TWO_BINS
    (clean, noise), (dirty, same) = shears_of(
        plan_of(tmp_path, survey=survey, suites=with_stars(path))
    )
    added = np.transpose([*FACTORS.values()]) @ [model, e - model, 0.1 * e]
    expected = np.column_stack([-added.real, added.imag])[..., None]  # DES signs negate e1.
    np.testing.assert_allclose(dirty - clean, expected + 0 * clean, atol=1e-7)
    np.testing.assert_array_equal(noise, same)
    far = survey | {"boxes_deg": [[100, 140, -20, 20]]}
    assert "no star near 100%" in problems_of(tmp_path, survey=far, suites=with_stars(path))[path]
    wrong = with_stars(path, columns={"size": "TT"}, alpha=0.1)
    assert "2 redshift bins" in str(problems_of(tmp_path, survey=survey, suites=wrong))
    wrong = with_stars(path, columns={"size": "TT"})
    assert 'no column "TT"' in problems_of(tmp_path, survey=survey, suites=wrong)[path]
    bad = write_stars(tmp_path / "bad.csv", ra, dec, np.where(ra < 1, -999, e))
    assert "impossible" in problems_of(tmp_path, survey=survey, suites=with_stars(bad))[bad]


def test_psf_errors_on_flat_fields_make_the_pattern_of_their_stars(tmp_path):
    rng = np.random.default_rng(1)
    ra, dec = rng.uniform([[9.9], [-1.1]], [[12.1], [0.6]], (2, 30_000))
    # Ellipticities along a wave's direction are pure E, and those at 45 degrees pure B.
    for turn, mode in (1, "real"), (1j, "imag"):
        path = write_stars(tmp_path / f"{mode}.fits", ra, dec, 0.01 * turn * np.sin(4 * np.pi * ra))
        plan = plan_of(tmp_path, **flat_sections(), suites=with_stars(path))
        clean, dirty = (maps.fields[0][0] for maps in maps_of(plan))
        added = (dirty - clean)[plan.survey.layout.masks[0]]
        smoothing = np.exp(-0.5 * (4 * np.pi * 2 / 60) ** 2)
        assert getattr(added, mode).std() == pytest.approx(0.01 * smoothing / 2**0.5, rel=0.15)
        assert added.std() < 1.1 * getattr(added, mode).std()
