"""Pictures of mass maps."""

from collections.abc import Mapping

import healpy as hp
import numpy as np
from astropy.wcs import WCS
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy import ndimage

from hpcwl.arrays import Flags, Floats, Ints, Singles
from hpcwl.maps.grid import frame_towards
from hpcwl.report.style import PAGE_INCH, panels

_WIDTH_INCH, _MOST_FIELDS = 9, 12


def in_painted(image: np.ndarray, mask: Flags) -> Floats:
    """Holes filled smoothly from their edges, and NaN around the field. For pictures only."""
    nearest = ndimage.distance_transform_edt(~mask, return_distances=False, return_indices=True)
    filled = image[tuple(nearest)]
    for _ in range(30):
        filled = np.where(mask, image, ndimage.uniform_filter(filled, 3))
    return np.where(ndimage.binary_fill_holes(mask), filled, np.nan)


def flat_maps(fields: list[np.ndarray], masks: list[Flags], coordinates: list[WCS]) -> Figure:
    """E beside B for each of the first fields of E + iB, with east to the left."""
    joint = fields[:_MOST_FIELDS]
    limit = 4 * np.sqrt(np.mean([np.var(f.real[m]) for f, m in zip(joint, masks, strict=False)]))
    heights = [min(0.4 * _WIDTH_INCH * ny / nx, 6) + 0.65 for ny, nx in map(np.shape, joint)]
    figure = Figure(figsize=(_WIDTH_INCH, sum(heights) + 0.3), layout="constrained")
    cells = figure.add_gridspec(len(joint), 2, height_ratios=heights)
    colours = colormaps["RdBu_r"].with_extremes(bad="0.8")
    for row, (field, mask, wcs) in enumerate(zip(joint, masks, coordinates, strict=False)):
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
    return figure


def sphere_maps(bins: list[tuple[Singles, Singles, Flags]]) -> Figure:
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
    return figure


def footprint_maps(modes: Mapping[str, Singles], nside: int, pixels: Ints) -> Figure:
    """Full-sky maps on a footprint's `pixels`, in an equal-area projection about its middle."""
    points = np.transpose(hp.pix2vec(nside, pixels[:: len(pixels) // 20_000 + 1]))
    middle = points.mean(0) if np.linalg.norm(points.mean(0)) > 0.05 else np.array([1.0, 0, 0])
    frame = frame_towards(middle)
    along, *across = frame @ points.T
    spans = across * np.sqrt(2 / np.maximum(1 + along, 1e-9))
    x, y = (np.linspace(span.min() - 0.04, span.max() + 0.04, 600) for span in spans)
    square = x**2 + y[:, None] ** 2
    stretch = np.sqrt(np.maximum(1 - square / 4, 0))
    seen = np.stack([1 - square / 2, x * stretch, y[:, None] * stretch], axis=-1) @ frame
    inside = np.isin(hp.vec2pix(nside, *np.moveaxis(seen, -1, 0)), pixels) & (square < 4)
    ra, dec = (
        angle.reshape(square.shape) for angle in hp.vec2ang(seen.reshape(-1, 3), lonlat=True)
    )
    shown = {
        name: hp.get_interp_val(values, ra, dec, lonlat=True) for name, values in modes.items()
    }
    limit, aspect = 3 * shown["E"][inside].std(), np.clip(np.ptp(y) / np.ptp(x), 0.3, 1.5)
    figure, (row,) = panels(1, len(modes), PAGE_INCH, 0.43 * PAGE_INCH * aspect + 0.4)
    for axes, (name, values) in zip(row, shown.items(), strict=True):
        extent = x[0], x[-1], y[0], y[-1]
        image = axes.imshow(
            np.where(inside, values, np.nan),
            "RdBu_r",
            vmin=-limit,
            vmax=limit,
            origin="lower",
            extent=extent,
        )
        # Meridians are cut where RA wraps, and that one is drawn from the opposite side.
        meridians = (
            np.ma.masked_where(abs(ra - 180) > 175, ra),
            np.ma.masked_where(abs(ra - 180) < 150, (ra + 180) % 360 - 180),
        )
        for angles, levels in zip(
            (*meridians, dec), (range(30, 360, 30), [0], range(-60, 90, 30)), strict=True
        ):
            lines = axes.contour(
                x,
                y,
                np.ma.masked_where(square > 3.9, angles),
                levels,
                colors="0.45",
                linewidths=0.3,
                linestyles="-",
            )
            axes.clabel(lines, fmt="%d\N{DEGREE SIGN}", fontsize=5.5)
        axes.set(title=f"{name} mode", xticks=[], yticks=[], xlim=(x[-1], x[0]))
    figure.colorbar(image, ax=row, label="convergence", shrink=0.8)
    return figure
