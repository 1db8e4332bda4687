import healpy as hp
import numpy as np
import pytest
from support import (
    COSMOLOGY,
    WHOLE_SKY,
    band_ratios,
    ccl_cosmology,
    ccl_spectra,
    lognormal,
    plan_of,
    shears_of,
    vectors_of,
)

import hpcwl
from hpcwl.maps.healpix import pixel_window
from hpcwl.maps.sphere import SphereMaps
from hpcwl.skies.lensing import alignment_factor
from hpcwl.skies.lognormal import ShellTheory, lognormal_sky
from hpcwl.skies.placements import SHIFTS, SkyViewer
from hpcwl.survey.noise import GaussianNoise, RotatedGalaxies
from hpcwl.survey.redshifts import Sources
from hpcwl.survey.sphere import noise_map, observed_shear, source_sums
from hpcwl.survey.viewing import Viewing

TWO_BINS = {"mean_z": [0.336, 0.936], "std_z": [0.15, 0.275], "density_arcmin2": [1.5, 1.5]}
NOISE_FREE = TWO_BINS | {"boxes_deg": WHOLE_SKY, "sigma_e": [0, 0]}


def test_spectra_follow_limber_and_alignment_lowers_them_by_the_nla_amount(tmp_path):
    ccl, measured, theory = ccl_cosmology(COSMOLOGY), {}, {}
    for a_ia in 0.0, 1.0:
        plan = plan_of(
            tmp_path,
            maps={"nside": 64},
            survey=NOISE_FREE,
            suites={"main": lognormal(16, shells=20, w=-0.85, b_source=0, A_IA=a_ia)},
            statistics={"power": {"bands": 1, "lmin": 30}},
        )
        spectra = ccl_spectra(ccl, plan.survey.sources, 128, a_ia) * pixel_window(64, 128) ** 2
        vectors = vectors_of(plan)
        ratios = band_ratios(plan, vectors, spectra)
        np.testing.assert_allclose(ratios, 1, atol=0.03)
        measured[a_ia], theory[a_ia] = vectors.mean(0)[1], vectors.mean(0)[1] / ratios[1]
    drop, expected = (1 - values[1] / values[0] for values in (measured, theory))
    print(f"A_IA = 1 lowers the cross-spectrum by {drop:.4f}; NLA gives {expected:.4f}")
    assert expected > 0.2
    assert drop == pytest.approx(expected, rel=0.03)


def test_the_kernel_is_equation_2():
    pixels = np.arange(3000, 5500)
    sky = lognormal_sky(ShellTheory(cosmology=COSMOLOGY, shells=6, z_max=1.0, lmax=64), 32, 0)
    viewer = SkyViewer(32, 64, pixels, list(SHIFTS))
    z, share = np.array([0.05, 0.3, 0.33, 0.9, 1.4]), np.array([0.1, 0.3, 0.2, 0.3, 0.1])
    viewing = Viewing(
        placement=6, sources=[Sources(z, share)], m=[0.1], a_ia=2, eta_ia=-1, source_bias=5
    )
    views = [dict(viewer.views(sky.overdensity(s), [6]))[6] for s in range(6)]
    views.append(np.zeros_like(views[0]))
    grid = np.linspace(0, 1.4, 140_001)
    chi = sky.space.distance_at(grid)
    shell_of = np.searchsorted(sky.z_edges, grid, side="right") - 1
    top = bottom = 0
    for z_source, n in zip(z, share, strict=True):
        kernel = chi * (1 + grid) * np.maximum(1 - chi / sky.space.distance_at(z_source), 0)
        kernel *= 1.5 * 0.3 * (0.7022 / 2997.92458) ** 2 * np.gradient(chi)
        own = views[np.searchsorted(sky.z_edges, z_source) - 1]
        shear = sum(
            w * view[:2] for w, view in zip(np.bincount(shell_of, kernel), views, strict=True)
        )
        shear = shear + alignment_factor(z_source, 2, -1, sky.space) * own[:2]
        density = np.maximum(1 + 5 * own[2], 0.01)
        top, bottom = top + n * density * shear, bottom + n * density
    assert (views[0][2] < -0.2).any()  # So the floor on the density matters.
    observed = pixels % 7 > 0
    noise = GaussianNoise(np.float32(0.01) * observed, observed)
    sums = source_sums(sky, viewer, [viewing], len(pixels))[0]
    ours = observed_shear(sums, viewing, [noise], [np.random.default_rng(0)])[0]
    drawn = noise.draw(np.random.default_rng(0))
    expected = 1.1 * top / bottom * observed + drawn / np.sqrt(bottom)
    np.testing.assert_allclose(ours, expected, atol=1e-3 * np.std(top / bottom))


def test_only_source_clustering_makes_kappa_noise_noise(tmp_path):
    significance = {}
    for b in 0.0, 1.0:
        plan = plan_of(
            tmp_path,
            maps={"nside": 64},
            survey=NOISE_FREE | {"sigma_e": [0.03, 0.03]},
            suites={"main": lognormal(4, shells=12, draws=12, b_source=b)},
        )
        terms = []
        for shear, noise in shears_of(plan):
            maps = SphereMaps.from_shear(plan.survey.layout, shear, noise)
            alm = np.stack([maps.alm["E"][0], maps.noise.alm["E"][0]]).astype(complex)
            terms.append(hpcwl.moments([hp.alm2map(a, 64) for a in alm], [30.0]).third[0, 1, 1, 0])
        significance[b] = np.mean(terms) / np.std(terms) * np.sqrt(len(terms))
    print("<kappa N N> over its error, by source bias:", significance)
    assert significance[1] < -5  # More sources, and so less noise, behind mass.
    assert abs(significance[0]) < 3


def test_noise_has_the_survey_variance_and_differs_between_bins_and_mocks(tmp_path):
    plan = plan_of(tmp_path, maps={"nside": 64}, suites={"main": lognormal(draws=6, b_source=0)})
    shear, noise = np.array(shears_of(plan)).swapaxes(0, 1)
    expected = (
        np.array([0.243, 0.262, 0.259, 0.301]) / np.sqrt([1.476, 1.479, 1.484, 1.461]) / 54.97
    )
    np.testing.assert_allclose(noise.std(axis=(0, 2, 3)), expected, rtol=0.01)
    maps = np.concatenate([noise.reshape(24, -1), (shear[0] - shear[1]).reshape(4, -1)])
    assert abs(np.corrcoef(maps) - np.eye(28)).max() < 0.05


def test_shifts_and_realisations_move_the_mean_redshift_by_the_stored_amount(tmp_path):
    z = np.linspace(0, 2, 201)
    files = []
    for mean in 0.7, 0.65, 0.8:
        files.append(str(tmp_path / f"{mean}.txt"))
        np.savetxt(files[-1], np.column_stack([z, np.exp(-0.5 * ((z - mean) / 0.1) ** 2)]))
    survey = {"boxes_deg": WHOLE_SKY, "nz": files[0], "density_arcmin2": 1, "sigma_e": 0}
    drawn = plan_of(
        tmp_path,
        survey=survey | {"nz_realisations": files[1:]},
        suites={"main": lognormal(draws=8)},
    )
    shifts = drawn.suites["main"].parameters["dz_1"]
    assert set(shifts.round(6)) == {-0.05, 0.1}
    vectors = vectors_of(drawn)
    for dz in -0.05, 0.1:
        shifted = plan_of(tmp_path, survey=survey, suites={"main": lognormal(dz_1=dz)})
        np.testing.assert_allclose(vectors[abs(shifts - dz).argmin()], vectors_of(shifted)[0], 2e-3)
    assert vectors[shifts.argmax(), 0] > 1.2 * vectors[shifts.argmin(), 0]


class TestRotatedGalaxies:
    def test_one_galaxy_keeps_its_size_and_turns_uniformly(self):
        count = 300_000
        noise = RotatedGalaxies.of(
            [(np.arange(count), np.full(count, 0.3), np.ones(count))], size=count, a=1, b=0
        )
        q, u = noise.draw(np.random.default_rng(0))
        np.testing.assert_allclose(np.hypot(q, u), 0.3, rtol=1e-5)
        for harmonic in range(1, 5):
            assert abs(np.mean(((q + 1j * u) / 0.3) ** harmonic)) < 4 / np.sqrt(count)

    def test_pixels_have_the_variance_of_a_weighted_mean(self):
        rng = np.random.default_rng(1)
        pixel = rng.permutation(np.repeat([1, 2, 4, 5], [3, 40_000, 250_000, 10]))
        modulus, weight = rng.rayleigh(0.26, len(pixel)), rng.uniform(1, 9, len(pixel))
        noise = RotatedGalaxies.of(
            [(pixel[h], modulus[h], weight[h]) for h in np.s_[:9, 9:]], size=7, a=0.97, b=0.1
        )
        variance = np.zeros(7)
        for p in 1, 2, 4, 5:
            variance[p] = (
                np.sum((weight * modulus)[pixel == p] ** 2) / weight[pixel == p].sum() ** 2
            )
        drawn = np.array([noise.draw(rng) for _ in range(1500)])
        np.testing.assert_allclose((drawn**2).sum(1).mean(0), variance, rtol=0.1)
        np.testing.assert_array_equal(noise.observed, variance > 0)
        np.testing.assert_allclose(
            noise.clustered(np.ones(7)), 0.97 * np.sqrt(1 - 0.1 * variance), 1e-6
        )

    def test_without_its_constants_f_keeps_the_catalogues_variance(self):
        noise = RotatedGalaxies.of([(np.arange(3), np.ones(3), np.ones(3))], size=4, a=None, b=0)
        variance = noise.clustered(np.float32([0.5, 1, 2, 0.01]))[:3] ** 2
        np.testing.assert_allclose(variance, np.array([4, 2, 1]) * 3 / 7, rtol=1e-6)

    def test_f_applies_only_with_source_clustering(self):
        noise = RotatedGalaxies.of([(np.arange(5), np.ones(5), np.ones(5))], size=5, a=0.5, b=0)
        for bias, size in (0, 1), (1, 0.5):
            viewing = Viewing(placement=0, sources=[], m=[], source_bias=bias)
            drawn = noise_map(np.ones((1, 3, 5)), viewing, [noise], [np.random.default_rng(0)])
            np.testing.assert_allclose(np.hypot(*drawn[0]), size, rtol=1e-5)
