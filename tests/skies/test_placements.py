import healpy as hp
import numpy as np
import pytest

from hpcwl.maps.harmonics import Band, gaussian_alm, kaiser_squires, synthesise
from hpcwl.skies.placements import SHIFTS, SkyViewer, choose_placements, overlaps
from hpcwl.survey.footprint import box_coverage

NSIDE, LMAX = 32, 64
SPHERE = np.arange(12 * NSIDE**2)
SOUTH = np.flatnonzero(box_coverage(NSIDE, np.array([[-50, 90, -60, -10]])))
NORTH_CAP = np.flatnonzero(box_coverage(NSIDE, np.array([[0, 360, 60, 90]])))
PLACEMENTS = [*SHIFTS, *choose_placements(NSIDE, NORTH_CAP, 4, "rotations")[1:]]


def test_a_point_mass_gives_positive_e_and_no_b_in_every_placement():
    mass = hp.ang2vec(33.0, -41.0, lonlat=True)
    points = np.array(hp.pix2vec(NSIDE, SPHERE)).T
    alm = hp.map2alm(np.exp((points @ mass - 1) / 0.07**2), lmax=LMAX).astype(np.complex64)
    band = Band.whole(NSIDE)
    views = dict(SkyViewer(NSIDE, LMAX, SPHERE, PLACEMENTS).views(alm, range(19)))
    assert sorted(views) == list(range(19))
    for number, view in views.items():
        # An independent route: the analytic profile at the directions that the placement sees.
        profile = np.exp((PLACEMENTS[number].directions(points) @ mass - 1) / 0.07**2)
        e, b = (synthesise(mode, LMAX, band) for mode in kaiser_squires(view[:2], LMAX, band))
        np.testing.assert_allclose(view[2], profile, atol=1e-3)
        np.testing.assert_allclose(e, hp.remove_dipole(profile), atol=3e-3)
        assert e.max() > 0.85
        assert abs(b).max() < 1e-3


def test_all_families_of_placements_see_the_same_power():
    alm = gaussian_alm(np.ones(LMAX + 1), np.random.default_rng(0))
    views = SkyViewer(NSIDE, LMAX, SPHERE, PLACEMENTS).views(alm, range(19))
    power = np.array([[np.mean(view[:2] ** 2), view[2].var()] for _, view in views])
    np.testing.assert_allclose(power / power[0], 1, atol=1e-3)


def test_a_view_does_not_depend_on_the_others_asked_for():
    alm = gaussian_alm(np.ones(LMAX + 1), np.random.default_rng(0))
    viewer = SkyViewer(NSIDE, LMAX, SOUTH, PLACEMENTS)
    whole = dict(SkyViewer(NSIDE, LMAX, SPHERE, PLACEMENTS).views(alm, range(19)))
    for number, view in viewer.views(alm, range(19)):
        np.testing.assert_array_equal(view, dict(viewer.views(alm, [number]))[number])
        np.testing.assert_allclose(view, whole[number][:, SOUTH], atol=1e-3)


def test_a_footprint_that_shifts_cannot_separate_gets_rotations():
    assert overlaps(NSIDE, NORTH_CAP, list(SHIFTS[:4]))[0, 1] == 1
    chosen = choose_placements(NSIDE, NORTH_CAP, 6, "auto")
    np.testing.assert_allclose(overlaps(NSIDE, NORTH_CAP, chosen), np.eye(6), atol=0.02)
    assert choose_placements(NSIDE, SOUTH, 16, "auto") == list(SHIFTS)


@pytest.mark.parametrize("pixels", [SOUTH, NORTH_CAP])
def test_more_placements_keep_the_first(pixels):
    longer = choose_placements(NSIDE, pixels, 21, "auto")
    assert len(set(longer)) == 21
    assert choose_placements(NSIDE, pixels, 3, "auto") == longer[:3]
