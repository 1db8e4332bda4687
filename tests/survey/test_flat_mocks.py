from collections import Counter
from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_files import hsc_catalogue, save_image, save_map
from scipy.ndimage import gaussian_filter
from support import (
    COSMOLOGY,
    STATED,
    band_ratios,
    ccl_cosmology,
    ccl_spectra,
    flat_sections,
    flat_survey,
    lognormal,
    maps_of,
    plan_of,
    problems_of,
    smooth_image,
    sphere_plane,
    vectors_of,
)

import hpcwl
from hpcwl.maps.flat import FlatMaps
from hpcwl.pipeline.flat_mocks import source_planes
from hpcwl.skies.placements import overlaps
from hpcwl.survey.flat import distorted, observed_shear

SMALL = st.floats(-0.3, 0.3)


@settings(derandomize=True, database=None, deadline=None)
@given(st.complex_numbers(max_magnitude=0.6), SMALL, SMALL, st.floats(-0.2, 0.2))
def test_adding_distortions_is_the_complex_reduced_shear_formula(epsilon, g1, g2, kappa):
    def distortion(e):
        return 2 * e / (1 + abs(e) ** 2)

    g, intrinsic = complex(g1, g2) / (1 - kappa), distortion(epsilon)
    expected = distortion((epsilon + g) / (1 + g.conjugate() * epsilon))
    assert complex(*distorted(intrinsic.real, intrinsic.imag, kappa, g1, g2)) == pytest.approx(
        expected, abs=1e-9
    )


def unmasked_spectra(tmp_path, skies, lmin, options, **parameters):
    """Mock over Limber spectra, on a field that fills its 400 x 400 grid."""
    half = 399.5 * 0.88 / 120
    plan = plan_of(
        tmp_path,
        maps={"pixel_arcmin": 0.88, "smooth_arcmin": 0},
        survey=flat_survey(
            [[-half * 0.999, half * 0.999, -half * 0.998, half * 0.998]], density=30, sigma_e=0
        ),
        suites={
            "main": lognormal(skies, shells=20, w=COSMOLOGY.w, b_source=0, **parameters) | options
        },
        statistics={"power": {"bands": 4, "lmin": lmin}},
    )
    assert plan.survey.layout.masks[0].mean() > 0.99
    theory = ccl_spectra(
        ccl_cosmology(COSMOLOGY), plan.survey.sources, 3500, parameters.get("A_IA", 0)
    )
    x = np.arange(3501)[:, None] * np.radians(0.88 / 60) / (2 * np.pi)
    angle = np.linspace(0, np.pi / 2, 20)
    window = np.mean((np.sinc(x * np.cos(angle)) * np.sinc(x * np.sin(angle))) ** 2, axis=1)
    return band_ratios(plan, vectors_of(plan), theory * window)


def test_nearly_gaussian_flat_skies_follow_limber_with_alignment(tmp_path):
    # Without skewness, reduced shear adds no power.
    np.testing.assert_allclose(
        unmasked_spectra(tmp_path, 12, 1000, {"shift": 100}, A_IA=1), 1, atol=0.05
    )


@pytest.mark.slow
def test_noise_free_flat_spectra_follow_limber(tmp_path):
    ratios = unmasked_spectra(tmp_path, 200, 300, {})
    print("\nflat spectra over Limber:", ratios.round(3))
    np.testing.assert_allclose(ratios, 1, atol=0.05)


def test_the_embedded_survey_and_vector_have_the_papers_sizes(tmp_path):
    plan = plan_of(
        tmp_path,
        maps={"pixel_arcmin": 0.88},
        survey={"preset": "hsc_like"},
        statistics={"scattering": {}, "power": {}},
    )
    fields, labels = plan.survey.fields, plan.vector.labels
    area_arcmin2 = (
        sum(len(np.unique(np.concatenate([b.pixel for b in f.bins]))) for f in fields) * 0.88**2
    )
    counts = np.sum([[one.effective_count for one in field.bins] for field in fields], axis=0)
    assert (len(fields), area_arcmin2 / 3600) == (6, pytest.approx(137, abs=1.5))
    assert sum(len(one.pixel) for field in fields for one in field.bins) == pytest.approx(
        8.5e6, rel=0.015
    )
    np.testing.assert_allclose(counts / area_arcmin2, [5.14, 5.23, 3.99, 2.33], rtol=0.005)
    names = {"scattering.s1": 45, "scattering.s2": 45, "scattering.power": 30, "power.cl": 80}
    assert Counter(label.name for label in labels) == names
    assert sum(label.name == "power.cl" and label.scales[1] <= 1900 for label in labels) == 60


def test_labelled_flat_entries_are_what_their_labels_say(tmp_path):
    survey = flat_survey([[10, 13, -1, 1], [50, 52, 40, 42]], (0.5, 0.8, 1.1)) | {"holes": 0.2}
    statistics = {
        "scattering": {"scales": [1, 2]},
        "wph": {"scales": [1, 2], "subtract_noise": True},
    }
    survey["density_arcmin2"] = [2, 4, 9]
    plan = plan_of(tmp_path, **flat_sections(survey=survey, statistics=statistics))
    maps = maps_of(plan)[0]
    value = dict(zip(map(str, plan.vector.labels), plan.vector.measure(maps), strict=True))
    found = []
    for field, noise, mask in zip(maps.fields, maps.noise.fields, maps.layout.masks, strict=True):
        joint = np.tensordot([[2 / 15, 4 / 15, 9 / 15], [2 / 11, 0, 9 / 11]], field.real, 1)
        st = hpcwl.Scattering(mask.shape, [1, 2], 4, "morlet", exact=True)(joint, mask)
        wph = hpcwl.PhaseHarmonics(mask.shape, [1, 2], 4, wavelet="morlet")(
            field.real, mask, noise.real
        )
        found.append(
            [st.s1[0, 0].mean(), st.s2[0, 0, 1].mean(), st.power[1, 1].mean(), wph.s01[2, 1, 0]]
        )
    labels = (
        "scattering.s1 E bins=1-2-3 j=1",
        "scattering.s2 E bins=1-2-3 j=1-2",
        "scattering.power E bins=1-3 j=2",
        "wph.s01 E bins=3-2 j=1",
    )
    expected = np.average(found, 0, [mask.sum() for mask in maps.layout.masks])
    np.testing.assert_allclose([value[label] for label in labels], expected, rtol=3e-3)


def test_weighted_smoothing_beats_smoothing_the_pixel_means(tmp_path):
    survey = flat_survey([[0, 5, -2.5, 2.5]], [0.9], density=2.33)
    plan = plan_of(
        tmp_path, **flat_sections(maps={"pixel_arcmin": 0.88, "smooth_arcmin": 1}, survey=survey)
    )
    field, suite = plan.survey.fields[0], plan.suites["main"]
    planes = source_planes(suite, 0, 0, field.grid)
    # The same galaxies and noise, with each pixel's own weighted mean as eq. 11 has it.
    galaxies = field.bins[0]
    total = np.bincount(galaxies.pixel, galaxies.weight, field.grid.size).reshape(field.grid.shape)
    gain = np.float32(np.where(total > 0, 1 / np.maximum(total, 1e-9), 0))
    unsmoothed = replace(
        field, window=np.ones_like(field.window), bins=[replace(galaxies, gain=gain)]
    )
    noise_free = replace(
        field, bins=[replace(galaxies, intrinsic=0 * galaxies.intrinsic, error_std=0 * gain)]
    )
    weighted, means, truth = (
        observed_shear(one, planes, suite.viewing(0), [np.random.default_rng(0)])[0]
        for one in (field, unsmoothed, noise_free)
    )
    plain = gaussian_filter(means, 1 / 0.88) * field.mask
    truth, weighted, plain = (
        hpcwl.flat_convergence(g.real, g.imag)[0][field.mask] for g in (truth, weighted, plain)
    )
    correlations = [np.corrcoef(truth, estimate)[0, 1] for estimate in (weighted, plain)]
    print("correlation with the true map, eq. 9 and eq. 11:", np.round(correlations, 3))
    assert correlations[0] > 1.05 * correlations[1]


def image_suite(tmp_path, **options):
    """Two planes of one smooth image, the farther twice as strong."""
    image = 0.01 * smooth_image((240, 240), np.random.default_rng(0), 12)
    for plane in 1, 2:
        if not (tmp_path / f"0_{plane}.fits").exists():
            save_image(tmp_path / f"0_{plane}.fits", plane * image, ANGLE=4.0)
    suite = {
        "kind": "flat_maps",
        "path": ".",
        "pattern": "{sky}_{plane}.fits",
        "redshifts": [0.75, 1.4],
    }
    return (
        suite | {"placements": 1} | options | {"parameters": STATED | options.get("parameters", {})}
    )


@pytest.mark.parametrize("shapes", ["made up", "distortion", "shear"])
def test_mocks_have_the_catalogues_noise_and_an_unbiased_response(tmp_path, shapes):
    rng = np.random.default_rng(3)
    survey = {"boxes_deg": [[0, 2, 0, 2]], "density_arcmin2": 40, "sigma_e": 0.27}
    if shapes != "made up":
        ra, dec = rng.uniform(0, 2, (2, 600_000))
        hsc_catalogue(ra, dec, 0, rng, sigma=np.hypot(0.4, 0.2)).write(tmp_path / "shapes.fits")
        columns = {
            "ra": "ira",
            "dec": "idec",
            "e1": "ishape_hsm_regauss_e1",
            "e2": "ishape_hsm_regauss_e2",
        }
        hsc = {"preset": "hsc_y1", "z_edges": [0, 2], "extra_m": 0.2}
        survey = {
            "catalogue": {"path": "shapes.fits"}
            | (hsc if shapes == "distortion" else {"columns": columns})
        }
    suites = {"main": image_suite(tmp_path, parameters={"m_1": 0.06, "delta_m": 0.04})}
    plan = plan_of(tmp_path, **flat_sections(survey=survey | {"source_planes": 1.0}, suites=suites))
    field, suite = plan.survey.fields[0], plan.suites["main"]
    planes = source_planes(suite, 0, 0, field.grid)
    mock, noise = (
        observed_shear(field, sky, suite.viewing(0), [np.random.default_rng(0)])[0]
        for sky in (planes, None)
    )
    near, source, far = ccl_cosmology(replace(COSMOLOGY, w=-1)).comoving_radial_distance(
        [1 / 1.75, 1 / 2, 1 / 2.4]
    )
    strength = 1 + (1 / near - 1 / source) / (1 / near - 1 / far)
    kappa, g1, g2 = strength * planes.lensing[1].T
    true = ((g1 + 1j * g2) / (1 - kappa)).reshape(field.grid.shape)
    true = gaussian_filter(true, 1, mode="wrap")[8:-8, 8:-8]
    response = np.vdot(true, (mock - noise)[8:-8, 8:-8]).real / np.vdot(true, true).real
    assert response == pytest.approx(1 + 0.1 / (1 + field.bins[0].m), abs=0.01)
    if shapes == "made up":
        expected = np.sqrt(2) * 0.27 / np.sqrt(40 * 4 * np.pi * 2**2)
    else:
        expected = (field.observed[0] - field.observed[0][field.mask].mean())[8:-8, 8:-8].std()
    assert noise[8:-8, 8:-8].std() == pytest.approx(expected, rel=0.08)


def test_flat_images_keep_their_power_and_need_their_scale(tmp_path):
    survey = flat_survey([[0, 7.8, -3.9, 3.9]], [1.0], sigma_e=0)
    plan = plan_of(tmp_path, **flat_sections(survey=survey, suites={"main": image_suite(tmp_path)}))
    planes = source_planes(plan.suites["main"], 0, 0, plan.survey.fields[0].grid)
    np.testing.assert_allclose(planes.lensing[..., 0].std(1), [0, 0.01, 0.02], rtol=0.02)
    np.testing.assert_allclose(np.hypot(*planes.lensing[2, :, 1:].std(0)), 0.02, rtol=0.02)
    for sections, words in (
        (
            {"suites": {"main": image_suite(tmp_path, side_deg=5.0)}},
            "1 arcmin, but the suite's side_deg makes them 1.25",
        ),
        ({"suites": {"main": image_suite(tmp_path)}, "maps": {"pixel_arcmin": 0.88}}, "1 arcmin"),
        ({"suites": {"main": image_suite(tmp_path, redshifts=[1.5, 2.5])}}, "far from every plane"),
        ({"suites": {"main": image_suite(tmp_path, skies=2)}}, "1_2.fits: is missing"),
        ({"suites": {"main": image_suite(tmp_path, pattern="0_1.fits")}}, "the same file"),
        ({"suites": {"main": image_suite(tmp_path, pattern="{sky.real}")}}, "unknown field"),
        ({"suites": {"main": image_suite(tmp_path, parameters={"A_IA": 1})}}, "finished maps"),
    ):
        assert words in str(problems_of(tmp_path, **flat_sections(survey=survey, **sections)))


def test_full_sky_planes_give_their_kappa_and_no_b_in_all_21_placements(tmp_path):
    kappa, q, u = sphere_plane(256, 0.005)
    save_map(tmp_path / "plane1.fits", [kappa, -q, u], dtype=np.float32)
    suite = {
        "kind": "sphere_maps",
        "path": ".",
        "pattern": "plane{plane}.fits",
        "redshifts": [1.0],
    }
    suite |= {"placements": 21, "parameters": STATED}
    sections = {
        "maps": {"pixel_arcmin": 14.0, "smooth_arcmin": 0},
        "survey": {
            "boxes_deg": [[340, 20, 50, 66]],
            "source_planes": 1.0,
            "density_arcmin2": 0.1,
            "sigma_e": 0,
        },
        "statistics": {"power": {"lmin": 60, "bands": 2}},
    }
    plan = plan_of(tmp_path, suites={"main": suite}, **sections)
    grid, inner = (
        plan.survey.fields[0].grid,
        gaussian_filter(1.0 * plan.survey.fields[0].mask, 4) > 0.99,
    )
    for placement, maps in zip(plan.suites["main"].placements, maps_of(plan), strict=True):
        angles = hp.vec2ang(placement.directions(grid.points()))
        seen = hp.get_interp_val(kappa, *angles).reshape(grid.shape)[inner]
        assert np.corrcoef(maps.fields[0][0].real[inner], seen)[0, 1] > 0.97
        assert maps.fields[0][0].imag[inner].std() < 0.2 * seen.std()
    assert (
        overlaps(*plan.survey.footprint, plan.suites["main"].placements) - np.eye(21)
    ).max() < 0.1
    save_map(tmp_path / "plane1.fits", [kappa, kappa, kappa], dtype=np.float32)
    assert "under any signs" in str(problems_of(tmp_path, suites={"main": suite}, **sections))


def test_psf_residuals_have_their_spectrum_and_are_shared_by_the_bins(tmp_path):
    (tmp_path / "psf.txt").write_text("ell C_l\n100 2e-10\n4000 2e-10\n")
    suite = lognormal() | {"variants": {"clean": {"parameters": {"A_psf": 0}}}}
    plan = plan_of(
        tmp_path,
        maps={"pixel_arcmin": 2.0, "smooth_arcmin": 0},
        survey=flat_survey([[0, 7.9, -3.95, 3.95]], density=10) | {"psf_spectrum": "psf.txt"},
        suites={"main": suite},
        statistics={"power": {}},
    )
    with_psf, clean = (maps.fields[0] for maps in maps_of(plan))
    residual = FlatMaps(layout=plan.survey.layout, fields=[with_psf - clean])
    np.testing.assert_allclose(residual.band_powers("E", np.array([300, 3500])), 2e-10, rtol=0.05)
    assert residual.band_powers("B", np.array([300, 3500])).max() < 1e-11


def test_density_weighting_skews_the_alignment(tmp_path):
    skewness = {}
    for b in 0, 1:
        variants = {"variants": {"aligned": {"parameters": {"A_IA": -1}}}}
        survey = flat_survey([[0, 5, -2.5, 2.5]], [0.5], sigma_e=0)
        plan = plan_of(
            tmp_path,
            **flat_sections(
                survey=survey, suites={"main": lognormal(shells=12, b_source=b) | variants}
            ),
        )
        plain, aligned = (maps.fields[0][0] for maps in maps_of(plan))
        extra = (aligned - plain)[plan.survey.layout.masks[0]]
        skewness[b] = np.mean(extra.real**3), extra.imag.std() / extra.real.std()
    assert skewness[1][0] > 1.2 * skewness[0][0] > 0
    assert skewness[1][1] > skewness[0][1]  # It also makes B modes, which pure NLA cannot.
