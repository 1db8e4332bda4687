"""`hpcwl measure`: the statistics of maps, with no deck. Ranks share out the files."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from pydantic import Field

from hpcwl.arrays import Flags, Floats
from hpcwl.deck.catalogue import MOST_BINS
from hpcwl.deck.load import apply_setting, checked
from hpcwl.deck.statistics import Statistics
from hpcwl.deck.values import Input
from hpcwl.errors import InputError, refuse, unsuitable
from hpcwl.formats import fits
from hpcwl.formats.files import reading, replacing, suffix_of
from hpcwl.formats.healpix import Ordering, as_mask, open_sky, read_coverage
from hpcwl.formats.images import open_images
from hpcwl.maps.base import Layout, MassMaps
from hpcwl.maps.flat import FlatLayout, FlatMaps
from hpcwl.maps.grid import Grid
from hpcwl.maps.harmonics import Band, analyse_scalar, check_band_limit
from hpcwl.maps.sphere import SphereLayout, SphereMaps
from hpcwl.options import Options
from hpcwl.parallel.world import Team
from hpcwl.pipeline.progress import pool_with_progress
from hpcwl.statistics.base import DataVector, Statistic
from hpcwl.statistics.wavelets import WaveletStatistic

FORMAT_VERSION = 1
Measured = tuple[list[str], Floats]


class Request(Options):
    statistics: Statistics
    pixel_arcmin: float | None = Field(None, gt=0, le=600)
    mask: Input | None = None
    ordering: Ordering | None = None
    lmax: int | None = None
    exact: bool = False


def measure(
    maps: Sequence[str],
    names: str,
    options: dict[str, Any],
    settings: Sequence[str],
    output: Path,
    team: Team,
) -> int:
    """Write the labelled values of each map. Nothing is written unless all can be measured."""
    request = team.from_root(lambda: _request(maps, names, options, settings, output))
    with pool_with_progress(team, "maps", len(maps) if len(maps) > 1 else 0) as pool:

        def work(name: str) -> Measured | InputError:
            try:
                return _measured(Path(name), request)
            except InputError as error:
                return error
            finally:
                pool.advance(1)

        results = pool.map(work, maps)
    team.from_root(lambda: _write(output, maps, results))
    return 0


def _request(
    maps: Sequence[str], names: str, options: dict[str, Any], settings: Sequence[str], output: Path
) -> Request:
    if output.suffix not in (".csv", ".h5") or output.resolve() in {
        Path(m.split(":")[0]).resolve() for m in maps
    }:
        raise refuse(output, "is an input, or is neither .csv nor .h5.", "Give -o OUT.csv.")
    # A lone map has no noise map to subtract, and no other bins.
    statistics = {
        name: {"subtract_noise": False} if name in ("moments", "wph") else {}
        for name in (name.strip().lower() for name in names.split(","))
    }
    for setting in settings:
        apply_setting(setting.removeprefix("statistics."), statistics)
    request = checked(Request, options | {"statistics": statistics})
    for name, statistic in request.statistics.chosen.items():
        if statistic.needs_noise or statistic.modes != ("E",):
            raise refuse(name, "asks for noise or B modes, which lone maps lack.", "Use a deck.")
    return request


def _measured(path: Path, request: Request) -> Measured:
    maps = _sphere_maps(path, request) if _is_healpix(path) else _flat_maps(path, request)
    with unsuitable(path):
        vector = _vector(tuple(request.statistics.chosen.items()), maps.layout)
    return [str(label) for label in vector.labels], vector.measure(maps)


@lru_cache(maxsize=2)
def _vector(statistics: tuple[tuple[str, Statistic], ...], layout: Layout) -> DataVector:
    return DataVector(dict(statistics), layout)


def _is_healpix(path: Path) -> bool:
    if fits.is_fits(path):
        with fits.opened(path) as extensions:
            return not any(one.is_image and one.shape for one in extensions)
    if suffix_of(path) == ".npy":
        with reading(path, "array"):
            *rows, length = np.load(path, mmap_mode="r", allow_pickle=False).shape
        # A few very long rows of 12 nside^2 values are bins, not a flat map.
        return not rows or (
            rows[0] <= MOST_BINS and len(rows) == 1 and length in 12 * 4 ** np.arange(4, 14)
        )
    return path.name.endswith(".mag.dat")


@dataclass(frozen=True)
class _Key:
    """A layout that equals any other of the same pixels, so that maps share their set-up."""

    pixels: tuple
    layout: Layout

    def __hash__(self) -> int:
        return hash(self.pixels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self.pixels == other.pixels


@lru_cache(maxsize=2)
def _shared(key: _Key) -> Any:
    return key.layout


def _observed(path: Path, values: np.ndarray, mask: np.ndarray | None) -> Flags:
    """Where a map (..., pixels) counts: inside any mask, which must hold no gaps in it."""
    finite = np.isfinite(values).all(0)
    if mask is not None and mask.shape != finite.shape:
        raise refuse(
            path, f"has the shape {finite.shape}, and its mask {mask.shape}.", "Match them."
        )
    observed = finite if mask is None else as_mask(path, mask.astype(np.float64)) >= 0.5
    if (gaps := np.count_nonzero(observed & ~finite)) or not observed.any():
        cause = f"has {gaps} NaN or UNSEEN pixels inside its mask." if gaps else "is wholly masked."
        raise refuse(path, cause, "Correct the map or the mask.")
    return observed


def _sphere_maps(path: Path, request: Request) -> MassMaps:
    with open_sky(path, request.ordering) as sky:
        nside, values = sky.nside, np.array([sky.read(index) for index in range(sky.bins)])
        own_mask = sky.read(sky.names.index("MASK")) if "MASK" in sky.names[1:] else None
    with unsuitable(path):
        check_band_limit(nside, lmax := request.lmax or 2 * nside)
    mask = read_coverage(request.mask, nside, request.ordering) if request.mask else own_mask
    observed = _observed(path, values, mask)
    layout = SphereLayout(
        nside=nside,
        lmax=lmax,
        densities=(1.0,) * len(values),
        pixels=np.flatnonzero(observed),
        exact=request.exact,
    )
    alm = [analyse_scalar(np.where(observed, one, 0), lmax, Band.whole(nside)) for one in values]
    key = _Key((nside, lmax, len(values), request.exact, np.packbits(observed).tobytes()), layout)
    return SphereMaps(layout=_shared(key), alm={"E": np.stack(alm)})


def _flat_maps(path: Path, request: Request) -> MassMaps:
    given_mask = None
    if request.mask:
        with open_images(request.mask) as (image, *_):
            given_mask = image.read()
    # Wavelet scales count pixels, so only the other statistics need their size.
    in_pixels = all(isinstance(one, WaveletStatistic) for one in request.statistics.chosen.values())
    fields, grids, masks = [], [], []
    with open_images(path, "kappatng") as images:
        for image in images:
            values = image.read().reshape(-1, *image.data.shape[-2:])
            masks.append(_observed(path, values, image.mask if given_mask is None else given_mask))
            fields.append(np.where(masks[-1], values, 0).astype(np.complex64))
            image = replace(
                image,
                stated_arcmin=image.stated_arcmin or (request.pixel_arcmin or 1.0) * in_pixels,
            )
            grids.append(
                Grid(
                    np.eye(3),
                    masks[-1].shape,
                    image.pixel_arcmin(request.pixel_arcmin, "--pixel-arcmin"),
                )
            )
    layout = FlatLayout(
        densities=(1.0,) * len(fields[0]), exact=request.exact, grids=grids, masks=masks
    )
    pixels = [
        (g.shape, g.pixel_arcmin, np.packbits(m).tobytes())
        for g, m in zip(grids, masks, strict=True)
    ]
    return FlatMaps(
        layout=_shared(_Key((layout.bins, request.exact, *pixels), layout)), fields=fields
    )


def _write(output: Path, maps: Sequence[str], results: Sequence[Any]) -> None:
    if problems := [
        p for result in results if isinstance(result, InputError) for p in result.problems
    ]:
        raise InputError(*dict.fromkeys(problems))
    if output.suffix == ".h5" and any(labels != results[0][0] for labels, _ in results):
        raise refuse(output, "needs the same labels for all maps, and these differ.", "Use .csv.")
    with reading(output, "place to write to"), replacing(output) as scratch:
        if output.suffix == ".h5":
            with h5py.File(scratch, "w") as file:
                file["vectors"] = np.array([values for _, values in results])
                file["labels"] = np.array(results[0][0], h5py.string_dtype())
                file["maps"] = np.array(maps, h5py.string_dtype())
                file.attrs["format_version"] = FORMAT_VERSION
        else:
            with scratch.open("w", newline="", encoding="utf-8") as text:
                writer = csv.writer(text)
                writer.writerow(("map", "label", "value"))
                for name, (labels, values) in zip(maps, results, strict=True):
                    # A spreadsheet would run a name that starts like a formula.
                    safe = f"./{name}" if name[0] in "=+-@\t\r" else name
                    writer.writerows(
                        (safe, *row) for row in zip(labels, values.tolist(), strict=True)
                    )
    print(f"Wrote {sum(len(labels) for labels, _ in results)} values to {output}", flush=True)
