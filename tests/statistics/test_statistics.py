from collections import Counter
from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from scipy.special import eval_legendre
from support import lognormal, lognormal_maps, plan_of, shears_of, vectors_of

import hpcwl
from hpcwl.maps.sphere import SphereMaps

SCALES = [30.0, 90.0, 400.0]
EVERYTHING = {"moments": {}, "wph": {}, "scattering": {"combine": "cross"}, "power": {}}


def smoothed_by_healpy(maps, radius_arcmin, lmax):
    ell, cosine = np.arange(2, lmax + 1), np.cos(np.radians(radius_arcmin / 60))
    window = eval_legendre(ell - 1, cosine) - eval_legendre(ell + 1, cosine)
    window = np.r_[0, 0, window / (2 * ell + 1) / (1 - cosine)]
    nside = hp.get_nside(maps[0])
    return np.array([hp.alm2map(hp.almxfl(hp.map2alm(m, lmax=lmax), window), nside) for m in maps])


@pytest.mark.parametrize(("exact", "tolerance"), [(True, 1e-3), (False, 3e-3)])
def test_moments_match_plain_healpy(exact, tolerance):
    maps = lognormal_maps(64, 3) + np.random.default_rng(0).normal(0.3, 0.003, (3, 12 * 64**2))
    out = hpcwl.moments(maps, scales_arcmin=SCALES, lmax=128, exact=exact)
    errors = []
    for index, scale in enumerate(SCALES):
        k = smoothed_by_healpy(maps, scale, 128)
        second, third = np.einsum("ap,bp", k, k), np.einsum("ap,bp,cp", k, k, k)
        for ours, theirs in (out.second, second), (out.third, third):
            errors.append(abs(ours[..., index] * k.shape[1] - theirs).max() / abs(theirs).max())
    print(f"largest error of moments, exact={exact}: {max(errors):.1e}")
    assert max(errors) < tolerance


def test_moments_do_not_depend_on_units():
    maps = lognormal_maps(16, 2)
    plain, tiny = (hpcwl.moments(unit * maps, [200.0]) for unit in (1, 1e-20))
    np.testing.assert_allclose(tiny.third, 1e-60 * plain.third, rtol=1e-4)
    with pytest.raises(ValueError, match="radii above 0"):
        hpcwl.moments(maps, [0.0])


def test_the_papers_vector_has_its_distinct_entries(tmp_path):
    labels = plan_of(tmp_path, maps={"nside": 512}, statistics=EVERYTHING).vector.labels
    assert len({str(label) for label in labels}) == len(labels)
    assert Counter(label.name for label in labels) == {
        "moments.second": 80,
        "moments.third": 160,
        "wph.s11": 60,
        "wph.s00": 60,
        "wph.s01": 96,
        "wph.c01": 480,
        "scattering.s1": 60,
        "scattering.s2": 630,
        "power.cl": 120,
    }


def test_labelled_entries_are_what_their_labels_say(tmp_path):
    statistics = EVERYTHING | {"power": {"modes": ["E", "B"]}, "moments": {"scales_arcmin": SCALES}}
    plan = plan_of(tmp_path, maps={"nside": 64, "exact": True}, statistics=statistics)
    layout = plan.survey.layout
    maps = SphereMaps.from_shear(layout, *shears_of(plan)[0])
    value = dict(zip(map(str, plan.vector.labels), plan.vector.measure(maps), strict=True))
    alm, noise_alm = maps.alm["E"].astype(complex), maps.noise.alm["E"].astype(complex)

    def agrees(label, expected):
        assert value[label] == pytest.approx(expected, rel=2e-3, abs=0)

    k, n = (smoothed_by_healpy([hp.alm2map(a, 64) for a in x], 90.0, 128) for x in (alm, noise_alm))
    agrees("moments.second E bins=2-4 arcmin=90", np.mean(k[1] * k[3]))
    noise_terms = k[0] * n[1] * n[3] + k[1] * n[0] * n[3] + k[3] * n[0] * n[1]
    agrees("moments.third E bins=1-2-4 arcmin=90", np.mean(k[0] * k[1] * k[3] - noise_terms))
    ell, b_alm = np.arange(102, 129), maps.alm["B"].astype(complex)
    spectrum = hp.alm2cl(b_alm[0], b_alm[2])[ell]
    agrees("power.cl B bins=1-3 ell=102-128", np.average(spectrum, weights=2 * ell + 1))

    def patches(fields):
        return np.array(
            [layout.tiling.cut(np.float32(hp.alm2map(a, 64)[layout.pixels])) for a in fields]
        )

    def mean(values):
        return np.average(values, weights=layout.tiling.weight.sum((1, 2)))

    wph = hpcwl.PhaseHarmonics((16, 16), scales=range(3), orientations=3, exact=True)
    out = wph(patches([*alm, *noise_alm]).swapaxes(0, 1), layout.tiling.weight)
    agrees("wph.s00 E bins=2-3 j=1", mean(out.s00[:, 1, 2, 1]))
    agrees("wph.s11 E bins=4-4 j=2", mean(out.s11[:, 3, 3, 2]))
    agrees("wph.s01 E bins=3-1 j=0", mean(out.s01[:, 2, 0, 0] - out.s01[:, 6, 0, 0]))
    c01 = out.c01[:, :, 1, 0, 2, 1]
    agrees("wph.c01 E bins=4-2 j=0-2 offset=1", mean(c01[:, 3] - c01[:, 7]))
    scattering = hpcwl.Scattering((16, 16), scales=range(3), orientations=3, exact=True)
    out = scattering(patches([alm[2], alm[1] * alm[3]]), layout.tiling.weight)
    agrees("scattering.s1 E bins=3 j=1", mean(out.s1[0, :, 1].mean(-1)))
    s2 = out.s2[1, :, 1, 2]
    agrees("scattering.s2 E bins=2-4 j=1-2 offset=1", mean(s2[:, [0, 1, 2], [1, 2, 0]].mean(-1)))


@pytest.mark.parametrize(
    "nside", [64, *(pytest.param(nside, marks=pytest.mark.slow) for nside in (128, 256, 512))]
)
def test_the_default_path_moves_no_entry_by_much_of_its_scatter(tmp_path, nside):
    suites = {"main": lognormal(placements=16, shells=8, draws=2)}
    fast, exact = (
        plan_of(
            tmp_path, maps={"nside": nside, "exact": flag}, suites=suites, statistics=EVERYTHING
        )
        for flag in (False, True)
    )
    vectors, reference = vectors_of(fast), vectors_of(exact)
    moved = np.sqrt(np.mean((vectors - reference) ** 2, 0)) / reference.std(0, ddof=1)
    names = np.array([label.name for label in fast.vector.labels])
    print(nside, {str(name): f"{moved[names == name].max():.4f}" for name in np.unique(names)})
    assert 0 < moved.max() < 0.03, fast.vector.labels[moved.argmax()]


@pytest.mark.parametrize("box", [[0, 20, -4, 12], [0, 200, -4, 4], [0, 360, -90, -60]])
def test_third_moments_of_a_small_or_polar_footprint_move_little(tmp_path, box):
    survey = {"preset": "des_like", "boxes_deg": [box]}
    statistics = {"moments": {"scales_arcmin": [40.0, 110.0, 270.0, 430.0, 690.0]}}
    plan = plan_of(tmp_path, maps={"nside": 64}, survey=survey, statistics=statistics)
    rng, layout = np.random.default_rng(0), plan.survey.layout
    draws = rng.standard_normal((12, 2, 4, 2, layout.pixel_count), np.float32)
    fast, exact = (
        np.array([plan.vector.measure(SphereMaps.from_shear(one, *draw)) for draw in draws])
        for one in (layout, replace(layout, exact=True))
    )
    assert 0 < (np.sqrt(np.mean((fast - exact) ** 2, 0)) / exact.std(0, ddof=1)).max() < 0.03
