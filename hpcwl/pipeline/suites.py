"""Turn a deck's suite into a list of mocks with their parameters."""

from dataclasses import asdict, dataclass

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

from hpcwl.arrays import Floats
from hpcwl.deck.load import suggestion
from hpcwl.deck.suites import MOST_MOCKS, Convergence, GowerStreet, Suite
from hpcwl.deck.values import Spread
from hpcwl.errors import InputError, Problem, refuse
from hpcwl.formats.gower_street import read_runs
from hpcwl.pipeline.survey import SphereSurvey
from hpcwl.skies.design import COSMOLOGICAL, nuisance_parameters, sobol_points
from hpcwl.skies.placements import Placement, choose_placements
from hpcwl.streams import stream
from hpcwl.theory.cosmology import Cosmology

INDEX = np.dtype(
    [("suite", "S64"), ("variant", "S64"), ("sky", "<i4"), ("placement", "<i4"), ("draw", "<i4")]
)
_NEUTRINO_MASS_PER_DENSITY_EV = 93.14


@dataclass(frozen=True)
class SuitePlan:
    """A suite's mocks, ordered by sky, placement and draw."""

    name: str
    options: Suite  # With every parameter filled in.
    placements: list[Placement]
    index: np.ndarray
    parameters: np.ndarray

    def cosmology(self, row: int) -> Cosmology:
        return Cosmology(**{name: float(self.parameters[name][row]) for name in COSMOLOGICAL})

    def varies(self, name: str) -> bool:
        # Conversions between S8 and sigma_8 leave rounding errors in a fixed value.
        return bool(np.ptp(self.parameters[name]) > 1e-12)

    def drawn_from(self, name: str) -> Spread | None:
        """A parameter's distribution, unless a table, realisations or other parameters set it."""
        if name.startswith("dz_") and self.varies("nz_realisation"):
            return None
        return self.options.parameters.get(name)


def plan_suite(name: str, suite: Suite, survey: SphereSurvey, seed: int) -> SuitePlan:
    """Draw the parameters of every mock."""
    where, layout = f"suites.{name}", survey.layout
    suite = suite.model_copy(update={"parameters": _filled(where, suite, layout.bins)})
    if getattr(suite, "skies", 1) * suite.placements * suite.draws > MOST_MOCKS:
        raise refuse(where, f"has over {MOST_MOCKS:,} mocks.", "Use fewer skies or draws.")
    skies, per_sky = _cosmologies(name, suite, seed)
    index = np.zeros((len(skies), suite.placements, suite.draws), INDEX)
    index["suite"], index["variant"] = name, "baseline"
    index["sky"], index["placement"], index["draw"] = np.ix_(skies, *map(range, index.shape[1:]))
    columns = {key: np.repeat(values, index[0].size) for key, values in per_sky.items()}
    columns["sigma_8"] = columns["S8"] / np.sqrt(abs(columns["Omega_m"]) / 0.3)
    columns |= _nuisances(name, suite, index.ravel(), survey, seed)
    _check_limits(where, columns, layout.bins)
    parameters = unstructured_to_structured(np.column_stack([*columns.values()]), names=[*columns])
    placements = choose_placements(layout.nside, layout.pixels, suite.placements, suite.moves)
    return SuitePlan(name, suite, placements, index.ravel(), parameters)


def _filled(where: str, suite: Suite, bins: int) -> dict[str, Spread]:
    """The suite's parameters, with fiducial values for those it leaves out."""
    from_table = getattr(suite, "table", None) is not None
    known = ({} if from_table else COSMOLOGICAL) | nuisance_parameters(bins)
    fiducial = {key: Spread(fixed=values[0]) for key, values in known.items()}
    if "sigma_8" in suite.parameters and "S8" not in suite.parameters and not from_table:
        fiducial["sigma_8"] = fiducial.pop("S8")
    if isinstance(suite, Convergence):
        fiducial["b_source"] = Spread(fixed=0)
    problems = []
    for key, spread in suite.parameters.items():
        at = f"{where}.parameters.{key}"
        if key in (*COSMOLOGICAL, "sigma_8") and key not in fiducial:
            setter = "the table" if from_table else "S8 and Omega_m"
            problems.append(Problem(at, f"is already set by {setter}.", "Remove it."))
        elif key not in fiducial:
            problems.append(Problem(at, "unknown parameter.", suggestion(key, fiducial)))
        elif isinstance(suite, Convergence) and not _suits_convergence(key, spread):
            cause = "cannot vary or be applied to a finished convergence map."
            problems.append(Problem(at, cause, "Fix the cosmology; only m may be drawn."))
    if problems:
        raise InputError(*problems)
    return fiducial | suite.parameters


def _suits_convergence(key: str, spread: Spread) -> bool:
    if key in (*COSMOLOGICAL, "sigma_8"):
        return spread.fixed is not None
    return key.startswith("m_") or spread.fixed == 0


def _cosmologies(name: str, suite: Suite, seed: int) -> tuple[list[int], dict[str, Floats]]:
    """Sky numbers, and the value of each cosmological parameter for them."""
    if table := getattr(suite, "table", None):
        runs = read_runs(table)
        if isinstance(suite, GowerStreet):
            skies = sorted(suite.runs or runs)
        else:
            skies = list(runs)[: getattr(suite, "skies", 0)]
        if set(skies) - set(runs) or len(skies) < getattr(suite, "skies", 0):
            remedy = f"Ask for runs among its {len(runs)}, numbered {min(runs)} to {max(runs)}."
            raise refuse(f"suites.{name}", f"asks for runs that are not in {table}.", remedy)
        return skies, {k: np.array([asdict(runs[s])[k] for s in skies]) for k in COSMOLOGICAL}
    points = sobol_points(seed, name, getattr(suite, "skies", 1))
    given = suite.parameters
    columns = {
        key: (given.get(key) or given["sigma_8"]).quantile(u)
        for key, u in zip(COSMOLOGICAL, points.T, strict=True)
    }
    if "sigma_8" in given:
        columns["S8"] *= np.sqrt(abs(columns["Omega_m"]) / 0.3)
    return list(range(len(points))), columns


def _nuisances(
    name: str, suite: Suite, index: np.ndarray, survey: SphereSurvey, seed: int
) -> dict[str, Floats]:
    """Each parameter has its own uniform number, so changing one distribution moves no other."""
    keys = list(nuisance_parameters(survey.layout.bins))
    mocks = index[["sky", "placement", "draw"]].tolist()
    *u, pick = np.array(
        [stream(seed, name, *mock, "nuisance").random(len(keys) + 1) for mock in mocks]
    ).T
    columns = {key: suite.parameters[key].quantile(x) for key, x in zip(keys, u, strict=True)}
    columns["nz_realisation"] = np.full(len(index), -1.0)
    if survey.realisations and suite.draw_nz and not isinstance(suite, Convergence):
        columns["nz_realisation"] = np.floor(pick * len(survey.realisations))
        used, which = np.unique(columns["nz_realisation"].astype(int), return_inverse=True)
        means = np.array([[s.mean_z for s in survey.realisations[r].sources()] for r in used])
        for number, nominal in enumerate(survey.sources):
            columns[f"dz_{number + 1}"] += means[which, number] - nominal.mean_z
    return columns


def _check_limits(where: str, columns: dict[str, Floats], bins: int) -> None:
    problems = [
        Problem(
            f"{where}.parameters.{key}",
            f"takes values from {columns[key].min():g} to {columns[key].max():g}.",
            f"Keep it between {low:g} and {high:g}.",
        )
        for key, (_, low, high) in (COSMOLOGICAL | nuisance_parameters(bins)).items()
        if columns[key].min() < low or columns[key].max() > high
    ]
    warm = columns["Omega_b_h2"] + columns["m_nu"] / _NEUTRINO_MASS_PER_DENSITY_EV
    if not problems and (columns["Omega_m"] * columns["h"] ** 2 <= 1.01 * warm).any():
        cause = "has skies with no cold dark matter."
        problems.append(Problem(f"{where}.parameters", cause, "Raise Omega_m or h."))
    if problems:
        raise InputError(*problems)
