"""Users' files go through the same code as the mocks."""

import healpy as hp
import numpy as np
import pytest
from astropy.table import Table
from sample_files import save_map, write_gower_street
from support import (
    STATED,
    WHOLE_SKY,
    ccl_cosmology,
    lognormal,
    lognormal_maps,
    plan_of,
    problems_of,
    shears_of,
    vectors_of,
)

import hpcwl

NPIX = 12 * 32**2
STATISTICS = {"moments": {"scales_arcmin": [120.0, 240.0]}, "wph": {}, "scattering": {}}


def assert_same_vector(plan, expected):
    vector = plan.vector.measure(plan.observation)
    names = np.array([(label.name, len(label.bins)) for label in plan.vector.labels])
    for block in (np.all(names == name, 1) for name in np.unique(names, axis=0)):
        np.testing.assert_allclose(
            vector[block], expected[block], atol=5e-3 * abs(expected[block]).max()
        )


@pytest.fixture
def mock(tmp_path):
    """A mock's shear and noise as full-sky maps (2, bins, 2, npix), and its plan."""
    plan = plan_of(tmp_path, statistics=STATISTICS)
    maps = np.full((2, 4, 2, NPIX), hp.UNSEEN)
    maps[..., plan.survey.layout.pixels] = shears_of(plan)[0]
    return maps, plan


def saved(tmp_path, name, maps):
    return [save_map(tmp_path / f"{name}{i}.fits", one) for i, one in enumerate(maps)]


def test_observed_shear_gives_the_vector_of_the_mock_it_came_from(tmp_path, mock):
    maps, plan = mock
    maps[:, :, 0, plan.survey.layout.pixels] *= -1
    files = {"shear": saved(tmp_path, "g", maps[0]), "noise": saved(tmp_path, "n", maps[1])}
    observed = plan_of(tmp_path, statistics=STATISTICS, observation=files | {"signs": "des"})
    np.testing.assert_array_equal(
        observed.vector.measure(observed.observation), vectors_of(plan)[0]
    )

    files = {"shear": files["shear"], "signs": "des"}
    assert "subtract noise" in problems_of(tmp_path, observation=files)["observation.noise"]
    variance = saved(tmp_path, "v", np.full((4, NPIX), 1e-4))
    drawn = plan_of(tmp_path, observation=files | {"variance": variance}).observation.noise
    modes_above_ten = drawn.alm["E"][:, hp.Alm.getlm(64)[0] > 10]
    expected = 1e-4 * 4 * np.pi / NPIX * len(plan.survey.layout.pixels) / NPIX
    assert np.mean(abs(modes_above_ten) ** 2) == pytest.approx(expected, rel=0.1)

    maps[0, 1, 0, plan.survey.layout.pixels[:3]] = np.nan
    files = files | {"shear": saved(tmp_path, "g", maps[0]), "variance": variance}
    assert "has 3 NaN" in problems_of(tmp_path, observation=files)[files["shear"][1]]


def test_observed_convergence_is_cut_like_the_mocks_or_refused(tmp_path, mock):
    maps, plan = mock
    kappa = hpcwl.sphere_convergence(maps[:, :, 0], maps[:, :, 1])[0]
    files = {"convergence": saved(tmp_path, "k", kappa[0]), "noise": saved(tmp_path, "n", kappa[1])}
    assert_same_vector(
        plan_of(tmp_path, statistics=STATISTICS, observation=files), vectors_of(plan)[0]
    )

    kappa[maps[:, :, 0] == hp.UNSEEN] = hp.UNSEEN
    files = {"convergence": saved(tmp_path, "k", kappa[0]), "noise": saved(tmp_path, "n", kappa[1])}
    assert "mask_convergence" in str(problems_of(tmp_path, observation=files))
    cut = plan_of(
        tmp_path,
        maps={"nside": 32, "mask_convergence": True},
        statistics=STATISTICS,
        observation=files,
    )
    assert_same_vector(cut, vectors_of(cut)[0])


def test_gower_street_shells_lens_as_thin_planes_do(tmp_path):
    delta = 10 * lognormal_maps(64, 1)[0]

    def counts(serial, shell):
        return np.rint(1e4 * (1 + delta * (shell == 1))).astype(np.uint16)

    suite = write_gower_street(tmp_path, [3], [0, 0.3, 0.31, 1.0], counts)
    plan = plan_of(
        tmp_path,
        survey={"boxes_deg": WHOLE_SKY, "source_planes": 0.9, "density_arcmin2": 1, "sigma_e": 0},
        suites={"main": suite | {"placements": 1, "parameters": {"m_1": 0.1}}},
    )
    cosmology = plan.suites["main"].cosmology(0)
    near, lens, far, source = ccl_cosmology(cosmology).comoving_radial_distance(
        1 / np.array([1.3, 1.305, 1.31, 1.9])
    )
    strength = (
        1.5 * 0.23 * (0.7 / 2997.92458) ** 2 * 1.305 * lens * (1 - lens / source) * (far - near)
    )
    band_limited = hp.alm2map(hp.map2alm(hp.ud_grade(delta, 32), lmax=64), 32)
    kappa = hpcwl.sphere_convergence(*shears_of(plan)[0][0][0])[0]
    assert np.std(kappa / (1.1 * strength) - band_limited) < 0.01 * delta.std()


def test_a_convergence_suite_returns_its_map_scaled(tmp_path):
    kappa = lognormal_maps(32, 1)[0]
    save_map(tmp_path / "k.fits", kappa)
    suite = {
        "kind": "sphere_maps",
        "path": ".",
        "pattern": "k.fits",
        "scale": 1.3,
        "parameters": STATED,
    }
    survey = {"boxes_deg": WHOLE_SKY, "source_planes": 0.5, "density_arcmin2": 1, "sigma_e": 0}
    plan = plan_of(tmp_path, survey=survey, suites={"main": suite | {"placements": 1}})
    recovered = hpcwl.sphere_convergence(*shears_of(plan)[0][0][0])[0]
    assert np.std(recovered - 1.3 * kappa) < 5e-3 * kappa.std()
    aligned = {"main": suite | {"parameters": STATED | {"A_IA": 1}}}
    assert "suites.main.parameters.A_IA" in problems_of(tmp_path, survey=survey, suites=aligned)


def test_a_catalogue_a_variance_map_and_a_density_give_the_same_noise(tmp_path):
    rng = np.random.default_rng(0)
    mask = np.zeros(12 * 64**2, np.uint8)
    mask[:20_000] = 1
    pixels = np.repeat(np.flatnonzero(hp.ud_grade(mask.astype(float), 32) >= 0.5), 50)
    ra, dec = hp.pix2ang(32, pixels, lonlat=True)
    e1, e2 = rng.normal(0, 0.26, (2, len(pixels))) + 0.01
    columns = {
        "RA": ra - 360,
        "DEC": dec,
        "E1": e1,
        "E2": e2,
        "W": 0 * ra + 3,
        "BIN": 0 * pixels + 1,
    }
    Table(columns).write(tmp_path / "galaxies.fits")
    catalogue = {
        "path": "galaxies.fits",
        "columns": {"weight": "w", "bin": "bin"},
        "clustering_a": 1,
        "clustering_b": 0,
    }
    survey = {"mask": save_map(tmp_path / "mask.fits", mask, dtype=np.uint8), "source_planes": 1.0}
    for noise in (
        {"catalogue": catalogue},
        {"noise_variance": save_map(tmp_path / "variance.fits", np.full(NPIX, 0.26**2 / 50))},
        {"density_arcmin2": 50 / hp.nside2resol(32, arcmin=True) ** 2, "sigma_e": 0.26},
    ):
        plan = plan_of(tmp_path, survey=survey | noise, suites={"main": lognormal(b_source=0)})
        drawn = shears_of(plan)[0][1]
        assert drawn.std() == pytest.approx(0.26 / np.sqrt(50), rel=0.025)
        assert abs(drawn.mean()) < 0.002
