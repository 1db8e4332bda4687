"""Peaks, voids and Minkowski functionals, against Gaussian fields, shapes and scipy."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.stats import norm

from hpcwl.maps.flat import FlatLayout, FlatMaps
from hpcwl.maps.grid import Grid
from hpcwl.statistics.base import DataVector
from hpcwl.statistics.morphology import Morphology


def measured(fields, masks=None, densities=(1.0,), **options):
    """By label, for fields (bins, ny, nx) whose pixels are one degree wide."""
    masks = masks or [np.ones(field.shape[1:], bool) for field in fields]
    grids = [Grid(np.eye(3), mask.shape, 60.0) for mask in masks]
    layout = FlatLayout(densities=densities, grids=grids, masks=masks)
    vector = DataVector({"m": Morphology(**options)}, layout)
    values = vector.measure(FlatMaps(layout=layout, fields=[f.astype("c8") for f in fields]))
    return {
        str(label).replace(" E ", " "): x for label, x in zip(vector.labels, values, strict=True)
    }


def test_a_gaussian_field_has_the_analytic_functionals_and_density_of_maxima():
    white, sigma = np.random.default_rng(0).normal(3, 1, (1, 1500, 1400)), 4
    found = measured([white], scales_arcmin=[60 * sigma], thresholds=[-9, -1, 0, 1, 2, 9])
    slope = 1 / (2 * sigma**2)  # The variance of one derivative over that of the field.

    def value(block, nu):
        return found[f"m.{block} bins=1 arcmin=240 threshold={nu}"]

    assert found["m.rms bins=1 arcmin=240"] == pytest.approx((4 * np.pi) ** -0.5 / sigma, rel=0.01)
    for nu in -1, 1, 2:  # Tomita (1986).
        tail = np.exp(-(nu**2) / 2)
        assert value("area", nu) == pytest.approx(norm.sf(nu), abs=0.003)
        assert value("length", nu) == pytest.approx(np.sqrt(slope) * tail / 2, rel=0.03)
        assert value("euler", nu) == pytest.approx(slope * nu * tail / (2 * np.pi) ** 1.5, rel=0.05)
    # Bond & Efstathiou (1987). A few of the maxima are negative.
    maxima = 1 / (4 * np.sqrt(3) * np.pi * sigma**2)
    assert 0.9 * maxima < value("peaks", 0) < maxima
    assert value("voids", -1) == pytest.approx(value("peaks", 1), rel=0.05)
    assert value("peaks", 9) == value("voids", -9) == value("length", 9) == 0


def test_two_discs_and_a_ring_across_the_edge():
    y, x = np.mgrid[:200, :240]
    radii = np.hypot(y - 50, x - 60), np.hypot(y - 50, x - 150), np.hypot(y - 140, x - 120)
    image = (radii[0] < 20) | (radii[1] < 30) | ((radii[2] > 20) & (radii[2] < 45))
    found = measured([np.roll(image, (70, 100), (0, 1))[None]], scales_arcmin=[1], thresholds=[1])
    area, length, euler = (
        image.size * found[f"m.{block} bins=1 arcmin=1 threshold=1"]
        for block in ("area", "length", "euler")
    )
    assert (area, euler) == pytest.approx((image.sum(), 2))
    assert length == pytest.approx(2 * np.pi * (20 + 30 + 20 + 45), rel=0.02)


def test_counts_on_joined_bins_of_masked_fields_are_those_of_scipy():
    rng = np.random.default_rng(1)
    fields = [rng.lognormal(size=(3, *shape)) for shape in ((61, 80), (48, 37))]
    masks = [rng.random(field.shape[1:]) < 0.7 for field in fields]
    found = measured(fields, masks, (5.0, 1.0, 3.0), scales_arcmin=[90])
    maps = [
        ndimage.gaussian_filter((f[1] + 3 * f[2]) / 4, 1.5, mode="wrap", radius=12) for f in fields
    ]
    values, highest, lowest = (
        np.concatenate([of(one, 3, mode="wrap")[m] for one, m in zip(maps, masks, strict=True)])
        for of in (lambda x, *_, **__: x, ndimage.maximum_filter, ndimage.minimum_filter)
    )
    nu = (values - values.mean()) / values.std()
    for label, counted in {
        "peaks bins=2-3 arcmin=90 threshold=2": (values == highest) & (nu > 2),
        "voids bins=2-3 arcmin=90 threshold=-1": (values == lowest) & (nu < -1),
        "area bins=2-3 arcmin=90 threshold=1": nu > 1,
    }.items():
        assert 0 < found[f"m.{label}"] == pytest.approx(counted.mean())
    assert not any("bins=1-3 " in label for label in found)


def test_smoothing_that_a_patch_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="scales_arcmin up to 240"):
        measured([np.ones((1, 32, 40))], scales_arcmin=[300])
