import healpy as hp
import numpy as np
import pytest
from support import real_data

from hpcwl.formats.polygon import read_polygon
from hpcwl.maps.patches import tile
from hpcwl.survey.footprint import box_coverage, polygon_coverage


@pytest.mark.parametrize(
    "boxes",
    [
        [[-50, 90, -63, -20]],
        [[0, 360, -90, 90]],
        [[0, 360, 70, 90]],
        [[170, 190, -6, 6], [20, 24, 50, 55]],
    ],
)
def test_each_piece_of_sky_has_weight_in_one_patch(boxes):
    pixels = np.flatnonzero(box_coverage(128, np.array(boxes)))
    tiling = tile(128, pixels)
    counted = np.bincount(tiling.source.ravel(), (tiling.share * tiling.weight[..., None]).ravel())
    assert len(counted) == len(pixels)
    assert np.mean(counted == 0) < 1e-3
    # Single pixels get uneven shares, so overlaps and gaps are sought in blocks of 8 x 8.
    whole = np.full(12 * 128**2, np.nan)
    whole[pixels] = counted
    blocks = hp.reorder(whole, r2n=True).reshape(-1, 64).mean(1)
    np.testing.assert_allclose(blocks[np.isfinite(blocks)], 1, atol=0.15)
    assert tiling.weight.sum() == pytest.approx(len(pixels), rel=0.03)


def test_patches_are_gnomonic_with_north_up():
    pixels = np.flatnonzero(box_coverage(256, np.array([[10, 22, -6, 6]])))
    tiling = tile(256, pixels)
    ra, dec = (tiling.cut(np.float32(x))[0] for x in hp.pix2ang(256, pixels, lonlat=True))
    rows, columns = np.nonzero(tiling.share[0].sum(-1) > 0.999)
    assert tiling.weight.shape == (1, 64, 64)
    assert np.polyfit(columns, ra[rows, columns], 1)[0] == pytest.approx(14.66 / 64, rel=0.01)
    assert np.polyfit(rows, dec[rows, columns], 1)[0] == pytest.approx(14.66 / 64, rel=0.01)
    assert not ra[0].any()  # The frame is taller than the footprint.


def test_the_des_outline_needs_few_patches():
    coverage = polygon_coverage(512, *read_polygon(real_data() / "des_y3/des-round19-poly.txt"))
    assert coverage.mean() * 41253 == pytest.approx(5100, rel=0.02)
    tiling = tile(512, np.flatnonzero(coverage))
    assert tiling.weight.shape[1:] == (128, 128)
    assert len(tiling.weight) <= 52
