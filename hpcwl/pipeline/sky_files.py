"""Find and open the files of a suite's skies."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from hpcwl.arrays import Alm, Floats
from hpcwl.deck.suites import (
    Catalogues,
    CosmoGrid,
    Files,
    GowerStreet,
    Lognormal,
    Planes,
    Shells,
    ShellSuite,
    SuiteBase,
)
from hpcwl.errors import refuse
from hpcwl.formats import cosmogrid, gower_street
from hpcwl.formats.files import reading, replacing
from hpcwl.formats.healpix import open_sky
from hpcwl.formats.images import file_of
from hpcwl.formats.shells import Shell, Visitor
from hpcwl.maps.harmonics import Band, analyse_scalar
from hpcwl.maps.healpix import nside_of, regrade
from hpcwl.pipeline.models import digest
from hpcwl.pipeline.suites import SuitePlan

T = TypeVar("T")
CACHE_VERSION = 1
# Sources behind the last shell or plane miss the lensing in between.
_MOST_SOURCES_BEYOND = 0.05


def named(suite: SuitePlan, row: int, **fields: float) -> str:
    """A pattern filled in for one mock."""
    options = suite.options
    assert isinstance(options, Files)
    _, _, sky, placement, _ = suite.index[row].tolist()
    fields = {"plane": 1, "bin": 1, "z": 0} | fields
    return options.pattern.format(sky=sky, placement=placement + options.first_number, **fields)


def plane_files(suite: SuitePlan, row: int) -> tuple[Floats | None, list[Path]]:
    """Redshifts from 0 and the file of each but that; or None and the file of each bin."""
    options = suite.options
    assert isinstance(options, Planes | Shells)
    if options.redshifts is None:
        bins = range(1, len(suite.sources) + 1)
        return None, [options.path / named(suite, row, bin=n, plane=n) for n in bins]
    numbers = getattr(options, "planes", None) or range(1, len(options.redshifts) + 1)
    planes = sorted((options.redshifts[number - 1], number) for number in numbers)
    files = [options.path / named(suite, row, plane=number, z=z) for z, number in planes]
    return np.array([0, *(z for z, _ in planes)]), files


def catalogue_files(suite: SuitePlan, row: int) -> list[Path]:
    assert isinstance(suite.options, Files)
    if not (files := sorted(suite.options.path.glob(named(suite, row)))):
        remedy = f"Check the pattern of suites.{suite.name}."
        raise refuse(suite.options.path / named(suite, row), "is missing.", remedy)
    return files


def shell_files(suite: SuitePlan, row: int) -> list[Path]:
    """The files, or the folder, that hold a sky's shells."""
    options, sky = suite.options, int(suite.index["sky"][row])
    if isinstance(options, GowerStreet):
        return [gower_street.run_path(options.path, sky)]
    if isinstance(options, CosmoGrid):
        return [cosmogrid.find_skies(options.path, options.pattern)[sky]]
    return plane_files(suite, row)[1]


def distinct_rows(suite: SuitePlan) -> list[int]:
    """One mock for each set of files."""
    first = suite.files_per_placement | (suite.index["placement"] == 0)
    return np.flatnonzero(first & (suite.index["draw"] == 0)).tolist()


def files_of(suite: SuitePlan, row: int) -> list[Path]:
    """All that one mock reads, for a suite of any kind."""
    if isinstance(suite.options, Lognormal):
        return []
    if isinstance(suite.options, Catalogues):
        return catalogue_files(suite, row)
    files = [file_of(path)[0] for path in shell_files(suite, row)]
    return sorted(files[0].glob("run.*.lightcone.npy")) if files[0].is_dir() else files


def require_reach(where: object, z_max: float, suite: SuitePlan, remedy: str) -> None:
    beyond = max(sources.share[sources.z > z_max].sum() for sources in suite.sources)
    if beyond > _MOST_SOURCES_BEYOND:
        cause = f"the sky ends at z = {z_max:.3g}, in front of {beyond:.0%} of a bin's sources."
        raise refuse(where, cause, remedy)


def require_nside(where: object, given: int, nside: int) -> None:
    if given < nside:
        raise refuse(where, f"has nside {given}, below the deck's {nside}.", "Lower maps.nside.")


def _needed_redshift(suite: SuitePlan) -> float:
    return min(max(sources.z[-1] for sources in suite.sources) + 0.1, 10)


def _visit_shells(
    suite: SuitePlan, row: int, nside: int, visit: Visitor[T]
) -> tuple[Floats, list[T]]:
    """The redshift edges of a sky's shells in front of the sources, and `visit` of each."""
    options, files, z_max = suite.options, shell_files(suite, row), _needed_redshift(suite)

    def checked(shell: Shell) -> T:
        with reading(shell.where, "shell"):
            given = nside_of(shell.pixels)
            if given > 8192:
                raise ValueError(f"it claims nside {given}")
        require_nside(shell.where, given, nside)
        return visit(shell)

    if isinstance(options, GowerStreet):
        z_edges, results = gower_street.visit_run(files[0], z_max, checked)
    elif isinstance(options, CosmoGrid):
        z_edges, results = cosmogrid.visit_shells(files[0], z_max, checked, baryons=options.baryons)
    else:
        assert isinstance(options, Shells)
        z_edges, results = np.array([0, *sorted(options.redshifts)]), []
        for path in files:
            with open_sky(path, options.ordering) as sky:
                results.append(checked(Shell(path, 12 * sky.nside**2, lambda: sky.read(0))))
    require_reach(files[0], z_edges[-1], suite, "Leave this sky out, or use shallower sources.")
    return z_edges, results


def shell_count(suite: SuitePlan, nside: int) -> int:
    """Of the first sky."""
    return len(_visit_shells(suite, 0, nside, lambda _: None)[1])


def check_shells(suite: SuitePlan, row: int, nside: int) -> None:
    """Visit a sky's shells, reading the values of just one shell of the first sky."""
    unread = row == 0

    def visit(shell: Shell) -> None:
        nonlocal unread
        if unread:
            _overdensity(shell, suite.options, nside, 2)
        unread = False

    _visit_shells(suite, row, nside, visit)


def reduced_shells(suite: SuitePlan, row: int, nside: int, lmax: int) -> tuple[Floats, Alm]:
    """A sky's redshift edges and overdensities (shells, n), through the cache if there is one."""
    options, files = suite.options, shell_files(suite, row)
    assert isinstance(options, ShellSuite)
    with reading(files[0], "sky"):
        states = [(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in files_of(suite, row)]
    settings = options.model_dump(include={"baryons", "values", "ordering", "redshifts"})
    name = digest(CACHE_VERSION, states, settings, nside, lmax, _needed_redshift(suite))

    def read() -> tuple[Floats, Alm]:
        z_edges, alm = _visit_shells(
            suite, row, nside, lambda s: _overdensity(s, options, nside, lmax)
        )
        return z_edges, np.stack(alm)

    return _through(options.cache / f"shells-{name}.npz", read) if options.cache else read()


def _through(cache: Path, read: Callable[[], tuple[Floats, Alm]]) -> tuple[Floats, Alm]:
    if cache.exists():
        with reading(cache, "cache, which can be deleted"), np.load(cache) as file:
            return file["z_edges"], file["alm"]
    z_edges, alm = read()
    with replacing(cache) as scratch:
        np.savez(scratch, z_edges=z_edges, alm=alm, format_version=CACHE_VERSION)
    return z_edges, alm


def _overdensity(shell: Shell, options: SuiteBase, nside: int, lmax: int) -> Alm:
    counts = not isinstance(options, Shells) or options.values == "counts"
    with reading(shell.where, "shell"):
        values = regrade(shell.load(), nside)
    mean = values.mean()
    if not (0 < mean < np.inf if counts else abs(mean) < 0.5):
        expected = "particle counts" if counts else 'overdensities, or say values = "counts"'
        raise refuse(shell.where, f"has the mean {mean:.4g}.", f"Give a whole sky of {expected}.")
    return analyse_scalar(values / mean - 1 if counts else values, lmax, Band.whole(nside))
