"""Open every file of a suite before any work, and list all that is missing or unfit."""

from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.deck.suites import Catalogues, FlatPlanes, Lognormal, Planes, ShellSuite
from hpcwl.errors import InputError, Problem, collecting, refuse
from hpcwl.formats.healpix import open_sky
from hpcwl.maps.flat import FlatLayout
from hpcwl.pipeline import flat_mocks, sky_files
from hpcwl.pipeline.catalogue import pieces
from hpcwl.pipeline.flat_survey import FlatSurvey
from hpcwl.pipeline.sphere_mocks import whole_sky
from hpcwl.pipeline.sphere_survey import SphereSurvey
from hpcwl.pipeline.suites import SuitePlan

_MOST_PROBLEMS = 20
# An archive has no index, so it can be checked only by unpacking all of it.
_MOST_ARCHIVE_BYTES = 2 << 30
# Interpolating over a longer step in log(1 + z) misses too many of the lenses in between.
_FAR_FROM_A_PLANE, _MOST_FAR_SOURCES = 0.15, 0.1


def check_skies(suite: SuitePlan, survey: SphereSurvey | FlatSurvey) -> None:
    """Headers and sizes of all files are checked, and the contents of the first sky's maps."""
    options, where = suite.options, f"suites.{suite.name}"
    problems: list[Problem] = []
    if isinstance(options, Lognormal):
        sky_files.require_reach(f"{where}.z_max", options.z_max, suite, "Raise it.")
    elif isinstance(options, ShellSuite):
        _check_shells(suite, survey.footprint[0], problems)
    elif isinstance(options, Catalogues):
        files = []
        for row in sky_files.distinct_rows(suite):
            with collecting(problems):
                files += sky_files.catalogue_files(suite, row)
        for path in _each_once(files, suite):
            with collecting(problems):
                pieces(path, options.catalogue)
    else:
        _check_planes(suite, survey, problems)
    if len(problems) > _MOST_PROBLEMS:
        more = f"has {len(problems) - _MOST_PROBLEMS} more problems like these."
        problems[_MOST_PROBLEMS:] = [Problem(where, more, "Check its path and its skies.")]
    if problems:
        raise InputError(*problems)


def _each_once(files: list[Path], suite: SuitePlan) -> list[Path]:
    if len(set(files)) < len(files):
        cause = "gives several skies, planes, bins or placements the same file."
        raise refuse(f"suites.{suite.name}.pattern", cause, "Add the field that tells them apart.")
    return files


def _check_shells(suite: SuitePlan, nside: int, problems: list[Problem]) -> None:
    files, unpacked = [], 0
    for row in sky_files.distinct_rows(suite):
        with collecting(problems):
            own = sky_files.shell_files(suite, row)
            files += own
            if archive := own[0].name.endswith(".tar.gz"):
                unpacked += own[0].stat().st_size
            if not archive or unpacked <= _MOST_ARCHIVE_BYTES:
                sky_files.check_shells(suite, row, nside)
    _each_once(files, suite)


def _check_planes(
    suite: SuitePlan, survey: SphereSurvey | FlatSurvey, problems: list[Problem]
) -> None:
    options, layout = suite.options, survey.layout
    assert isinstance(options, Planes)
    z, first_files = sky_files.plane_files(suite, 0)
    if z is not None:
        sky_files.require_reach(f"suites.{suite.name}.redshifts", z[-1], suite, "Add planes.")
        _check_spacing(f"suites.{suite.name}.redshifts", z[1:], suite)
    files = [
        path
        for row in sky_files.distinct_rows(suite)
        for path in sky_files.plane_files(suite, row)[1]
    ]
    for path in _each_once(files, suite):
        with collecting(problems):
            if isinstance(options, FlatPlanes):
                flat_mocks.flat_plane(
                    path, options.side_deg, options.format, layout.pixel_arcmin, read=False
                )
                continue
            with open_sky(path, options.ordering) as sky:
                if isinstance(layout, FlatLayout):
                    flat_mocks.require_fine(sky, layout.pixel_arcmin)
                else:
                    sky_files.require_nside(path, sky.nside, layout.nside)
    if not problems and isinstance(layout, FlatLayout):
        flat_mocks.source_planes(suite, 0, 0, layout.grids[0])
    elif not problems:
        whole_sky(first_files[0], survey.footprint[0], options.ordering)


def _check_spacing(where: str, z_planes: Floats, suite: SuitePlan) -> None:
    for number, sources in enumerate(suite.sources, 1):
        steps = abs(np.log1p(sources.z)[:, None] - np.log1p(z_planes)).min(1)
        if (share := sources.share[steps > _FAR_FROM_A_PLANE].sum()) > _MOST_FAR_SOURCES:
            cause = f"{share:.0%} of the sources of bin {number} are far from every plane."
            raise refuse(where, cause, "Add planes, about 0.2 apart in redshift or closer.")
