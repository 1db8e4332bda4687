"""Make or read the skies of each kind of suite."""

from pathlib import Path

import numpy as np

from hpcwl.arrays import Alm
from hpcwl.deck.suites import Convergence, GowerStreet, Lognormal
from hpcwl.errors import InputError, Problem, collecting, refuse
from hpcwl.formats.gower_street import open_run
from hpcwl.formats.healpix import read_maps
from hpcwl.maps.harmonics import Band, analyse_scalar
from hpcwl.maps.healpix import nside_of, regrade
from hpcwl.pipeline.suites import SuitePlan
from hpcwl.pipeline.survey import SphereSurvey, require_per_bin
from hpcwl.skies.lognormal import LognormalCone
from hpcwl.skies.sky import ConvergenceSky, ShellSky, Sky
from hpcwl.theory.cosmology import background

# Sources behind the last shell miss the lensing in between.
_MOST_SOURCES_BEYOND = 0.05


def open_sky(plan: SuitePlan, row: int, survey: SphereSurvey, seed: int) -> Sky:
    """The sky of the suite's mock number `row`."""
    suite, sky, cosmology = plan.options, int(plan.index["sky"][row]), plan.cosmology(row)
    nside, lmax = survey.layout.nside, survey.sky_lmax
    match suite:
        case Lognormal():
            return LognormalCone(
                cosmology=cosmology,
                shells=suite.shells,
                z_max=suite.z_max,
                nside=nside,
                lmax=lmax,
                nonlinear=suite.nonlinear,
            ).sky(seed, plan.name, sky)
        case GowerStreet():
            cone, band = open_run(suite.path, sky), Band.whole(nside)
            return ShellSky(
                background(cosmology),
                cone.z_edges,
                lambda shell: analyse_scalar(cone.overdensity(shell, nside), lmax, band),
            )
        case Convergence():
            alm = np.stack([_convergence(path, nside, lmax) for path in suite.maps])
            return ConvergenceSky(alm * np.float32(suite.scale))


def check_skies(plan: SuitePlan, survey: SphereSurvey) -> None:
    """Refuse a suite whose files are missing, or whose light cones are too short."""
    suite, where = plan.options, f"suites.{plan.name}"
    problems: list[Problem] = []
    match suite:
        case Lognormal():
            _check_reach(f"{where}.z_max", suite.z_max, survey, "Raise it.")
        case GowerStreet():
            for sky in np.unique(plan.index["sky"]):
                with collecting(problems):
                    reach = open_run(suite.path, sky).z_edges[-1]
                    _check_reach(f"{where} run {sky}", reach, survey, "Leave it out of runs.")
        case Convergence():
            require_per_bin(survey.layout.bins, {f"{where}.maps": suite.maps})
            for path in suite.maps:
                with collecting(problems):
                    _whole_sky(path, survey.layout.nside)
    if len(problems) > 10:
        more = f"has {len(problems) - 10} more such problems."
        problems[10:] = [Problem(where, more, "Check its path, or list the runs that you have.")]
    if problems:
        raise InputError(*problems)


def _check_reach(where: str, z_max: float, survey: SphereSurvey, remedy: str) -> None:
    beyond = max(sources.share[sources.z > z_max].sum() for sources in survey.sources)
    if beyond > _MOST_SOURCES_BEYOND:
        cause = f"the shells end at z = {z_max:.3g}, in front of {beyond:.0%} of a bin's sources."
        raise refuse(where, cause, remedy)


def _whole_sky(path: Path, nside: int) -> np.ndarray:
    values = read_maps(path)[0]
    if missing := np.isnan(values).sum():
        raise refuse(path, f"has {missing} UNSEEN or NaN pixels.", "Give a full-sky map.")
    if (given := nside_of(len(values))) < nside:
        raise refuse(path, f"has nside {given}, below {nside}.", "Lower maps.nside.")
    return values


def _convergence(path: Path, nside: int, lmax: int) -> Alm:
    return analyse_scalar(regrade(_whole_sky(path, nside), nside), lmax, Band.whole(nside))
