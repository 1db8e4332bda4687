"""Pictures of mass maps."""

from pathlib import Path

import healpy as hp
import numpy as np
from astropy.wcs import WCS
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy import ndimage

from hpcwl.arrays import Flags, Floats, Singles
from hpcwl.maps.flat import FlatMaps

_WIDTH_INCH, _MOST_FIELDS = 12, 12


def in_painted(image: np.ndarray, mask: Flags) -> Floats:
    """Holes filled smoothly from their edges, and NaN around the field. For pictures only."""
    nearest = ndimage.distance_transform_edt(~mask, return_distances=False, return_indices=True)
    filled = image[tuple(nearest)]
    for _ in range(30):
        filled = np.where(mask, image, ndimage.uniform_filter(filled, 3))
    return np.where(ndimage.binary_fill_holes(mask), filled, np.nan)


def draw_flat_maps(maps: FlatMaps, coordinates: list[WCS], path: Path) -> None:
    """E beside B for each of the first fields, with all bins joined and east to the left."""
    layout = maps.layout
    joint = [np.average(field, 0, layout.densities) for field in maps.fields[:_MOST_FIELDS]]
    limit = 4 * np.sqrt(
        np.mean([np.var(f.real[m]) for f, m in zip(joint, layout.masks, strict=False)])
    )
    heights = [
        min(0.4 * _WIDTH_INCH * ny / nx, 6) + 1 for ny, nx in layout.patch_shapes[: len(joint)]
    ]
    figure = Figure(figsize=(_WIDTH_INCH, sum(heights) + 0.3), layout="constrained")
    cells = figure.add_gridspec(len(joint), 2, height_ratios=heights)
    colours = colormaps["RdBu_r"].with_extremes(bad="0.8")
    for row, (field, mask, wcs) in enumerate(zip(joint, layout.masks, coordinates, strict=False)):
        for column, (name, values) in enumerate((("E", field.real), ("B", field.imag))):
            axes = figure.add_subplot(cells[row, column], projection=wcs)
            image = axes.imshow(in_painted(values, mask), colours, vmin=-limit, vmax=limit)
            axes.contour(mask, [0.5], colors="0.3", linewidths=0.4)
            axes.invert_xaxis()
            axes.set_title(f"Field {row + 1}, {name} mode")
            for axis, label in zip(axes.coords, ("RA", "Dec"), strict=True):
                axis.set_major_formatter("d.d")
                axis.set_axislabel(label)
    figure.colorbar(image, ax=figure.axes, label="convergence", shrink=min(0.8, 4 / sum(heights)))
    figure.supxlabel("Outlined holes are in-painted in this picture only.", fontsize=9)
    figure.savefig(path, dpi=120)


def draw_sphere_maps(bins: list[tuple[Singles, Singles, Flags]], path: Path) -> None:
    """E beside B for each bin's (E, B, mask), in Mollweide's projection with east to the left."""
    nside = hp.get_nside(bins[0][0])
    longitude, latitude = np.linspace(-np.pi, np.pi, 900), np.linspace(-np.pi / 2, np.pi / 2, 450)
    pixels = hp.ang2pix(nside, np.pi / 2 - latitude[:, None], -longitude)
    figure = Figure(figsize=(_WIDTH_INCH, 3.2 * len(bins[:_MOST_FIELDS])), layout="constrained")
    rows = figure.subplots(
        len(bins[:_MOST_FIELDS]), 2, squeeze=False, subplot_kw={"projection": "mollweide"}
    )
    colours = colormaps["RdBu_r"].with_extremes(bad="0.8")
    for number, (row, (*modes, mask)) in enumerate(zip(rows, bins, strict=False), 1):
        limit = 3 * modes[0][mask].std()
        for axes, name, values in zip(row, "EB", modes, strict=True):
            shown = np.where(mask[pixels], values[pixels], np.nan)
            image = axes.pcolormesh(
                longitude, latitude, shown, cmap=colours, vmin=-limit, vmax=limit
            )
            axes.set_title(f"Bin {number}, {name} mode")
            ticks = np.arange(-120, 180, 60)
            axes.set_xticks(np.radians(ticks), [f"{ra}\N{DEGREE SIGN}" for ra in -ticks % 360])
            axes.tick_params(labelsize=7)
        figure.colorbar(image, ax=row, label="convergence", shrink=0.8)
    figure.savefig(path, dpi=120)
