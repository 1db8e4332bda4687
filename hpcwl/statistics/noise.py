"""One-point statistics of noise maps: Gatti et al. (2023), appendix A."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from hpcwl import compiled
from hpcwl.arrays import Floats, Singles
from hpcwl.maps.base import Layout, MassMaps, Mode
from hpcwl.statistics.base import Entry, Label, Statistic, numbered
from hpcwl.statistics.moments import smoothed

_RADII_PIXELS = 0.5, 1, 2, 4
# In units of each map's own scatter: fixed values would leave wide filters with empty tails.
THRESHOLDS = -2, -1, 0, 1, 2
_MOMENTS = "variance", "skewness", "kurtosis"


class NoiseShape(Statistic):
    """Moments to fourth order, and the shares of the footprint above some thresholds."""

    def entries(self, layout: Layout, mode: Mode) -> Iterator[Entry]:
        cells = list(product(range(layout.bins), enumerate(_radii_arcmin(layout))))
        for name, (b, (index, radius)) in product(_MOMENTS, cells):
            label = Label(name, mode, numbered(b), (radius,), "arcmin", None, name == _MOMENTS[0])
            yield label, (b, index)
        for (b, (index, radius)), (level, threshold) in product(cells, enumerate(THRESHOLDS)):
            yield (
                Label("cdf", mode, numbered(b), (radius,), "arcmin", threshold=threshold),
                (b, index, level),
            )

    def measure(self, maps: MassMaps, mode: Mode) -> dict[str, Floats]:
        found = np.transpose(
            [_shape(smoothed(maps, mode, radius)) for radius in _radii_arcmin(maps.layout)]
        )
        return dict(zip(_MOMENTS, found.swapaxes(0, 1), strict=False)) | {
            "cdf": found[:, len(_MOMENTS) :].swapaxes(1, 2)
        }


@compiled.kernel(fastmath=True)
def _shape(maps: Singles) -> Floats:
    """(values, bins): the variance, and the other moments and the shares in units of it."""
    found = np.zeros((len(_MOMENTS) + len(THRESHOLDS), len(maps)))
    for b, values in enumerate(maps):
        second = third = fourth = 0.0
        for i in range(len(values)):
            x = np.float64(values[i])
            second, third, fourth = second + x * x, third + x * x * x, fourth + x * x * x * x
        found[0, b] = second / len(values)
        scatter = np.sqrt(found[0, b]) or 1.0
        found[1, b], found[2, b] = third / scatter**3, fourth / scatter**4
        for level, threshold in enumerate(THRESHOLDS):
            above, limit = 0, np.float32(threshold * scatter)
            for i in range(len(values)):
                above += values[i] > limit
            found[3 + level, b] = above
    found[1:] /= maps.shape[1]
    return found


def _radii_arcmin(layout: Layout) -> list[float]:
    return [float(f"{pixels * layout.pixel_arcmin:.3g}") for pixels in _RADII_PIXELS]
