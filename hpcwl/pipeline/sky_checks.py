"""Refuse a suite whose files are missing, or whose light cones are too short, before any work."""

import numpy as np

from hpcwl.deck.suites import Convergence, GowerStreet, Lognormal, Planes
from hpcwl.errors import InputError, Problem, collecting, refuse
from hpcwl.formats.gower_street import open_run
from hpcwl.maps.flat import FlatLayout
from hpcwl.pipeline.flat_mocks import plane_files, source_planes
from hpcwl.pipeline.sphere_mocks import whole_sky
from hpcwl.pipeline.suites import SuitePlan
from hpcwl.pipeline.survey import BuiltSurvey, require_per_bin

# Sources behind the last shell miss the lensing in between.
_MOST_SOURCES_BEYOND = 0.05
_MOST_PROBLEMS = 10


def check_skies(suite: SuitePlan, survey: BuiltSurvey) -> None:
    options, where, skies = suite.options, f"suites.{suite.name}", np.unique(suite.index["sky"])
    problems: list[Problem] = []
    match options:
        case Lognormal():
            _check_reach(f"{where}.z_max", options.z_max, suite, "Raise it.")
        case GowerStreet():
            for sky in skies:
                with collecting(problems):
                    reach = open_run(options.path, sky).z_edges[-1]
                    _check_reach(f"{where} run {sky}", reach, suite, "Leave it out of runs.")
        case Convergence():
            require_per_bin(survey.layout.bins, {f"{where}.maps": options.maps})
            for path in options.maps:
                with collecting(problems):
                    whole_sky(path, survey.footprint[0])
        case Planes():
            _check_reach(f"{where}.redshifts", max(options.redshifts), suite, "Add planes.")
            files = [path for sky in skies for path in plane_files(options, sky)]
            if len(set(files)) < len(files):
                cause = "gives several skies or planes the same file."
                raise refuse(f"{where}.pattern", cause, "Use both {sky} and {plane}.")
            remedy = f"Check {where}.pattern."
            problems += [Problem(str(f), "is missing.", remedy) for f in files if not f.exists()]
            if not problems and isinstance(survey.layout, FlatLayout):
                source_planes(suite, 0, 0, survey.layout.grids[0])  # Its resolution and signs.
    if len(problems) > _MOST_PROBLEMS:
        more = f"has {len(problems) - _MOST_PROBLEMS} more such problems."
        problems[_MOST_PROBLEMS:] = [Problem(where, more, "Check its path and its skies.")]
    if problems:
        raise InputError(*problems)


def _check_reach(where: str, z_max: float, suite: SuitePlan, remedy: str) -> None:
    beyond = max(sources.share[sources.z > z_max].sum() for sources in suite.sources)
    if beyond > _MOST_SOURCES_BEYOND:
        cause = f"the sky ends at z = {z_max:.3g}, in front of {beyond:.0%} of a bin's sources."
        raise refuse(where, cause, remedy)
