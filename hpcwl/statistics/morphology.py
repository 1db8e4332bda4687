"""Peaks, voids and Minkowski functionals of smoothed patches."""

from collections.abc import Iterator
from itertools import product
from typing import Annotated, Literal, Self

import ducc0
import numpy as np
from pydantic import Field

from hpcwl import compiled
from hpcwl.arrays import Floats, Singles
from hpcwl.maps.base import Layout, MassMaps, Mode
from hpcwl.maps.flat import FlatLayout, gaussian_window
from hpcwl.options import Distinct
from hpcwl.statistics.base import Entry, Label, Statistic, numbered
from hpcwl.statistics.joining import joined, subsets

# Each block that has thresholds, and the power of length that it is counted per.
_DIMENSIONS = {"area": 0, "length": 1, "euler": 2, "peaks": 2, "voids": 2}


class Morphology(Statistic):
    """Peak and void counts and the three Minkowski functionals, at thresholds of a map's rms."""

    scales_arcmin: Distinct[Annotated[float, Field(gt=0)]] | None = None
    """Standard deviations of the Gaussians that smooth the maps; by default 0.5 to 4 pixels, or
    1 to 4 on flat fields."""
    thresholds: Distinct[float] = Field((-2.0, -1.0, 0.0, 1.0, 2.0, 3.0), max_length=100)
    """In units of the smoothed map's rms. Peaks are counted above those of 0 or more, and voids
    below those of 0 or less."""
    combine: Literal["adjacent", "joint", "none"] = "adjacent"
    """Also the density-weighted means of each run of adjacent bins, or of any bins."""

    def suited_to(self, layout: Layout) -> Self:
        subsets(self.combine, layout.bins)
        widest = min(map(min, layout.patch_shapes)) / 8
        usual = (1, 2, 4) if isinstance(layout, FlatLayout) else (0.5, 1, 2, 4)
        scales = tuple(float(f"{n * layout.pixel_arcmin:.3g}") for n in usual if n <= widest)
        suited = self._with_defaults(scales_arcmin=scales)
        if max(suited.scales_arcmin or [np.inf]) > 1.01 * widest * layout.pixel_arcmin:
            raise ValueError(
                "the smoothing is wider than an eighth of a patch. "
                f"Use scales_arcmin up to {widest * layout.pixel_arcmin:.3g}."
            )
        return suited

    def entries(self, layout: Layout, mode: Mode) -> Iterator[Entry]:
        fields = enumerate(numbered(*bins) for bins in subsets(self.combine, layout.bins))
        cells = list(product(fields, enumerate(self.scales_arcmin or ())))
        for (field, bins), (index, scale) in cells:
            yield Label("rms", mode, bins, (scale,), "arcmin", positive=True), (field, index)
        for block, ((field, bins), (index, scale)) in product(_DIMENSIONS, cells):
            for level, nu in enumerate(self.thresholds):
                if nu * {"peaks": 1, "voids": -1}.get(block, 0) >= 0:
                    label = Label(block, mode, bins, (scale,), "arcmin", threshold=nu)
                    yield label, (field, index, level)

    def measure(self, maps: MassMaps, mode: Mode) -> dict[str, Floats]:
        layout, sets = maps.layout, subsets(self.combine, maps.layout.bins)
        spectra = [ducc0.fft.r2c(patches, (2, 3)) for patches in maps.patches(mode)]
        area = sum(weight.sum(dtype=float) for weight in layout.patch_weights)
        rms, counts = [], []
        for scale in self.scales_arcmin or ():
            sigma = scale / layout.pixel_arcmin
            groups = [
                (joined(_smoothed(modes, weight, sigma), sets, layout.densities), weight)
                for modes, weight in zip(spectra, layout.patch_weights, strict=True)
            ]
            mean, square = np.sum([_sums(*group) for group in groups], axis=0) / area
            rms.append(np.sqrt(np.maximum(square - mean**2, 0)))
            levels = (mean[:, None] + np.outer(rms[-1], self.thresholds)).astype(np.float32)
            counts.append(np.sum([_counts(*group, levels) for group in groups], axis=0) / area)
        per_degree = 60 / layout.pixel_arcmin
        return {"rms": np.transpose(rms)} | {
            block: values * per_degree**power
            for (block, power), values in zip(_DIMENSIONS.items(), np.stack(counts, 2), strict=True)
        }


def _smoothed(modes: np.ndarray, like: Singles, sigma_pixels: float) -> Singles:
    window = gaussian_window(like.shape[1:], sigma_pixels)[:, : modes.shape[-1]].astype(np.float32)
    return ducc0.fft.c2r(
        modes * window, (2, 3), like.shape[2], False, 2, allow_overwriting_input=True
    )


@compiled.kernel(fastmath=True)
def _sums(maps: Singles, weight: Singles) -> Floats:
    """Weighted sums (2, fields) of maps (fields, patches, ny, nx) and of their squares."""
    sums, w = np.zeros((2, len(maps))), weight.ravel()
    for field in range(len(maps)):
        values, first, second = maps[field].ravel(), 0.0, 0.0
        for i in range(len(w)):
            x = np.float64(values[i])
            first, second = first + w[i] * x, second + w[i] * x * x
        sums[0, field], sums[1, field] = first, second
    return sums


@compiled.kernel(fastmath=True)
def _counts(maps: Singles, weight: Singles, levels: Singles) -> Floats:
    """Weighted sums (blocks, fields, levels) over periodic patches, in pixel units.

    Contours are measured by how often they cross rows and columns (Crofton's formula). The Euler
    characteristic is the mean of those with and without diagonal contacts.
    """
    ny, nx = weight.shape[1:]
    out, stride = np.zeros((5, *levels.shape)), nx + 2
    # In one framed row after another, each neighbour of a pixel is a fixed step away.
    framed, w = np.zeros((ny + 2) * stride + 2, np.float32), np.zeros(ny * stride, np.float32)
    peak, void = np.empty_like(w), np.empty_like(w)
    near = [framed[dy * stride + dx :][: len(w)] for dy in range(3) for dx in range(3)]
    n0, n1, n2, n3, here, right, n6, below, across = near
    for patch in range(len(weight)):
        w.reshape(ny, stride)[:, :nx] = weight[patch]
        for field in range(len(maps)):
            for y in range(ny + 2):
                source, target = maps[field, patch, (y - 1) % ny], framed[y * stride :]
                for x in range(nx):
                    target[x + 1] = source[x]
                target[0], target[nx + 1] = source[nx - 1], source[0]
            for i in range(len(w)):
                around = n0[i], n1[i], n2[i], n3[i], right[i], n6[i], below[i], across[i]
                peak[i], void[i] = w[i] * (here[i] > max(around)), w[i] * (here[i] < min(around))
            for number, level in enumerate(levels[field]):
                area = crossings = corners = peaks = voids = np.float32(0)
                for i in range(len(w)):
                    a, b = np.float32(here[i] > level), np.float32(right[i] > level)
                    c, d = np.float32(below[i] > level), np.float32(across[i] > level)
                    inside = a + b + c + d
                    area += w[i] * a
                    crossings += w[i] * (abs(a - b) + abs(a - c))
                    corners += w[i] * (np.float32(inside == 1) - np.float32(inside == 3))
                    peaks, voids = peaks + peak[i] * a, voids + void[i] - void[i] * a
                found = area * 1.0, crossings * np.pi / 4, corners / 4.0, peaks * 1.0, voids * 1.0
                for block in range(5):
                    out[block, field, number] += found[block]
    return out
