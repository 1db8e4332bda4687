"""The parameters of a suite's skies and mocks: filled in, drawn and checked."""

from collections.abc import Collection, Sequence
from dataclasses import asdict

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.deck.load import suggestion
from hpcwl.deck.suites import Catalogues, CosmoGrid, Files, Lognormal, Planes, Suite
from hpcwl.deck.values import Spread
from hpcwl.errors import InputError, Problem, refuse
from hpcwl.formats.cosmogrid import find_skies, read_parameters
from hpcwl.formats.gower_street import read_runs
from hpcwl.formats.sky_tables import read_cosmologies
from hpcwl.skies.design import COSMOLOGICAL, nuisance_parameters, sobol_points
from hpcwl.streams import stream
from hpcwl.survey.redshifts import RedshiftTable, Sources
from hpcwl.theory.cosmology import NEUTRINO_EV_PER_DENSITY

Columns = dict[str, Floats]
_AMPLITUDES = "S8", "sigma_8"


def listed_skies(where: str, suite: Suite) -> tuple[list[int], Columns]:
    """A suite's sky numbers, and the parameters that a table gives for them."""
    if isinstance(suite, Files):
        first = suite.first_number
        return (
            read_cosmologies(suite.table)
            if suite.table
            else (list(range(first, first + suite.skies)), {})
        )
    if isinstance(suite, CosmoGrid):
        files = find_skies(suite.path, suite.pattern)
        runs = {
            sky: read_parameters(path)
            for sky, path in files.items()
            if sky in (suite.runs or files)
        }
    elif suite.table:
        runs = read_runs(suite.table)
    else:
        assert isinstance(suite, Lognormal)
        return list(range(suite.skies)), {}
    count = suite.skies if isinstance(suite, Lognormal) else 0
    skies = list(runs)[:count] if isinstance(suite, Lognormal) else sorted(suite.runs or runs)
    if (missing := sorted(set(skies) - set(runs))) or len(skies) < count:
        cause = f"asks for runs {missing[:10]}" if missing else f"asks for {count} skies"
        raise refuse(where, f"{cause}, which its table or folder lacks.", "Ask for those it has.")
    return skies, {key: np.array([asdict(runs[sky])[key] for sky in skies]) for key in COSMOLOGICAL}


def filled(where: str, suite: Suite, tabulated: Collection[str], bins: int) -> dict[str, Spread]:
    """The suite's parameters, with fiducial values for those that nothing else sets."""
    known = COSMOLOGICAL | nuisance_parameters(bins)
    fiducial = {
        key: Spread(fixed=values[0]) for key, values in known.items() if key not in tabulated
    }
    if "sigma_8" in tabulated:
        fiducial.pop("S8", None)
    elif "sigma_8" in suite.parameters and "S8" in fiducial and "S8" not in suite.parameters:
        fiducial["sigma_8"] = fiducial.pop("S8")
    if built_in(suite):
        fiducial["b_source"] = Spread(fixed=0)
    problems = []
    stated = {*tabulated, *suite.parameters}
    if isinstance(suite, Files) and not ("Omega_m" in stated and stated.intersection(_AMPLITUDES)):
        remedy = "Give Omega_m, and S8 or sigma_8, here or in a table."
        problems.append(
            Problem(f"{where}.parameters", "does not state the files' cosmology.", remedy)
        )
    for key, spread in suite.parameters.items():
        at = f"{where}.parameters.{key}"
        if key in (*COSMOLOGICAL, "sigma_8") and key not in fiducial:
            setter = "the table" if tabulated else "S8 and Omega_m"
            problems.append(Problem(at, f"is already set by {setter}.", "Remove it."))
        elif key not in fiducial:
            problems.append(Problem(at, "unknown parameter.", suggestion(key, fiducial)))
        elif isinstance(suite, Files) and not _suits_files(key, spread, suite):
            cause = "cannot vary or be applied to the finished maps in these files."
            problems.append(Problem(at, cause, "Remove it, or state the maps' own value."))
    if problems:
        raise InputError(*problems)
    return fiducial | suite.parameters


def built_in(suite: Suite) -> tuple[str, ...]:
    """How the nuisance parameters begin that a suite's files leave no way to apply."""
    if isinstance(suite, Catalogues):
        return "A_IA", "eta_IA", "b_source", "dz_", "m_", "delta_m"
    if isinstance(suite, Planes):
        return "A_IA", "eta_IA", "b_source", *(() if suite.redshifts else ("dz_",))
    return ()


def _suits_files(key: str, spread: Spread, suite: Suite) -> bool:
    if key in (*COSMOLOGICAL, "sigma_8"):
        return spread.fixed is not None
    return not key.startswith(built_in(suite)) or spread.fixed == 0


def cosmologies(suite: Suite, tabulated: Columns, count: int, key: tuple[int, str]) -> Columns:
    """Each cosmological parameter for `count` skies, and sigma_8."""
    columns = dict(tabulated)
    for name, u in zip(COSMOLOGICAL, sobol_points(*key, count).T, strict=True):
        for given in _AMPLITUDES if name == "S8" else (name,):
            if given in suite.parameters:
                columns[given] = suite.parameters[given].quantile(u)
    ratio = np.sqrt(abs(columns["Omega_m"]) / 0.3)
    s8 = columns["S8"] if "S8" in columns else columns["sigma_8"] * ratio
    return {name: (columns | {"S8": s8})[name] for name in COSMOLOGICAL} | {"sigma_8": s8 / ratio}


def nuisances(
    suite: Suite,
    mock_keys: Sequence[Sequence[int | str]],
    sources: Sequence[Sources],
    realisations: Sequence[RedshiftTable],
) -> Columns:
    """Each parameter has its own uniform number, so changing one distribution moves no other."""
    names = list(nuisance_parameters(len(sources)))
    *u, pick = np.array([stream(*key, "nuisance").random(len(names) + 1) for key in mock_keys]).T
    columns = {name: suite.parameters[name].quantile(x) for name, x in zip(names, u, strict=True)}
    columns["nz_realisation"] = np.full(len(pick), -1.0)
    if realisations and suite.draw_nz and "dz_" not in built_in(suite):
        columns["nz_realisation"] = np.floor(pick * len(realisations))
        used, which = np.unique(columns["nz_realisation"].astype(int), return_inverse=True)
        means = np.array([[one.mean_z for one in realisations[r].sources()] for r in used])
        for number, nominal in enumerate(sources):
            columns[f"dz_{number + 1}"] += means[which, number] - nominal.mean_z
    return columns


def check_limits(where: str, columns: Columns, bins: int) -> None:
    problems = [
        Problem(
            f"{where}.parameters.{key}",
            f"takes values from {columns[key].min():g} to {columns[key].max():g}.",
            f"Keep it between {low:g} and {high:g}.",
        )
        for key, (_, low, high) in (COSMOLOGICAL | nuisance_parameters(bins)).items()
        if columns[key].min() < low or columns[key].max() > high
    ]
    warm = columns["Omega_b_h2"] + columns["m_nu"] / NEUTRINO_EV_PER_DENSITY
    if not problems and (columns["Omega_m"] * columns["h"] ** 2 <= 1.01 * warm).any():
        cause = "has skies with no cold dark matter."
        problems.append(Problem(f"{where}.parameters", cause, "Raise Omega_m or h."))
    if problems:
        raise InputError(*problems)
