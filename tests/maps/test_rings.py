"""Stencils along the meridian, against ducc0's own transforms on the HEALPix rings."""

import ducc0
import numpy as np
import pytest

from hpcwl.maps import harmonics
from hpcwl.maps.harmonics import Band
from hpcwl.statistics.moments import top_hat

# Whole skies, caps and strips; a band limit far below the pixels', and the highest they hold.
BANDS = pytest.mark.parametrize(
    ("band", "lmax"),
    [
        (Band.whole(2), 4),
        (Band.whole(64), 128),
        (Band.whole(64), 20),
        (Band.whole(32), 95),
        (Band(64, 0, 40), 128),
        (Band(128, 250, 470), 256),
        (Band(64, 200, 201), 128),
    ],
)


def field(lmax, slope=-1):
    return harmonics.gaussian_alm((np.arange(lmax + 1.0) + 1) ** slope, np.random.default_rng(0))


def directly(transform, band, lmax, spin, **data):
    rings = ducc0.healpix.Healpix_Base(band.nside, "RING").sht_info()
    rings = {name: values[band.first : band.end] for name, values in rings.items()}
    rings["ringstart"] = rings["ringstart"] - rings["ringstart"][0]
    return transform(lmax=lmax, spin=spin, **data, **rings)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@BANDS
@pytest.mark.parametrize("slope", [0, -3])
def test_a_field_and_its_shear_are_those_of_the_direct_transforms(band, lmax, slope):
    alm = field(lmax, slope)
    e = harmonics.filtered(alm, harmonics.shear_per_convergence(lmax))
    scalar = directly(ducc0.sht.synthesis, band, lmax, 0, alm=alm[None])[0]
    shear = directly(ducc0.sht.synthesis, band, lmax, 2, alm=np.array([e, 0 * e]))
    both = band.to_pixels(band.rings(lmax).shear_and_field(alm))
    assert error(harmonics.synthesise(alm, lmax, band), scalar) < 1e-5
    assert error(both[:2], shear) < 5e-5
    assert error(both[2], scalar) < 5e-5


@BANDS
def test_analysis_is_that_of_the_direct_transforms_down_to_the_lowest_multipoles(band, lmax):
    maps = np.random.default_rng(1).standard_normal((2, band.size), np.float32)
    scalar = directly(ducc0.sht.adjoint_synthesis, band, lmax, 0, map=maps[:1])[0]
    assert error(harmonics.analyse(maps[0], lmax, band), band.pixel_area * scalar) < 1e-5
    expected = band.pixel_area * directly(ducc0.sht.adjoint_synthesis, band, lmax, 2, map=maps)
    kappa = harmonics.kaiser_squires(maps, lmax, band)
    found = harmonics.filtered(kappa, harmonics.shear_per_convergence(lmax))
    for kept in lmax, 4:
        assert error(*(harmonics.filtered(x, np.ones(kept + 1)) for x in (found, expected))) < 1e-4


@pytest.mark.parametrize("nside", [8, 32, 128])
def test_smoothing_by_the_laplacian_is_smoothing_by_the_window_even_at_the_poles(nside):
    band, lmax = Band.whole(nside), 2 * nside
    rings, alm = band.rings(lmax), harmonics.filtered(field(lmax), np.arange(lmax + 1) > 1)
    windows = np.array([top_hat(60 * np.degrees(x / lmax), lmax) for x in (0.5, 2.4, 6.3, 10.2)])
    values = rings.synthesise(alm)
    out = np.empty((len(windows), *values.shape), np.complex64)
    rings.smoothed(alm, values, windows, out)
    for found, window in zip(out, windows, strict=True):
        smoothed = harmonics.filtered(alm, window)[None]
        expected = directly(ducc0.sht.synthesis, band, lmax, 0, alm=smoothed)[0]
        assert abs(harmonics.on_pixels(found, band) - expected).max() < 5e-3 * expected.std()
    with pytest.raises(ValueError, match="No polynomial"):
        band.rings(256).smoothed(field(256), values, top_hat(3000.0, 256)[None], out)
