"""Work out which entries, mocks and priors each analysis uses, and refuse unsound choices."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hpcwl.arrays import Flags, Ints
from hpcwl.deck.load import suggestion
from hpcwl.deck.models import Analysis, Inference
from hpcwl.deck.values import Spread
from hpcwl.errors import InputError, Problem, collecting, refuse
from hpcwl.inference.priors import Prior
from hpcwl.pipeline.gaussian import GaussianMocks, plan_gaussian
from hpcwl.pipeline.suites import Mocks, SuitePlan
from hpcwl.skies.design import even_share
from hpcwl.statistics.base import Label
from hpcwl.validation.calibration import FEWEST_SKIES as FEWEST_TEST_SKIES

_USUAL_PARAMETERS = "Omega_m", "S8", "w", "A_IA"
_FEWEST_SKIES = 4


@dataclass(frozen=True)
class NeuralMocks:
    """The mocks that train a compressor, and the others that train the likelihood.

    A split by folds trains both on all of them, and leaves these two sets to the checks.
    """

    compressor: Mocks
    likelihood: Mocks


@dataclass(frozen=True, kw_only=True)
class AnalysisPlan:
    """An analysis with nothing left to defaults."""

    name: str
    options: Analysis
    suite: SuitePlan
    parameters: tuple[str, ...]
    groups: list[Ints]  # Positions in the data vector, for each statistic that is compressed alone.
    mocks: NeuralMocks | GaussianMocks
    tests: Mocks | None  # Drawn from across the prior, and apart from all training.

    @property
    def entries(self) -> Ints:
        return np.concatenate(self.groups)

    @property
    def group_numbers(self) -> Ints:
        """Of each of the `entries`."""
        return np.repeat(np.arange(len(self.groups)), [len(group) for group in self.groups])

    @property
    def prior(self) -> Prior:
        priors = self.options.priors
        fixed = {name: one.fixed for name, one in priors.items() if one.fixed is not None}
        free = {name: one.distribution for name, one in priors.items() if name not in fixed}
        return Prior(self.parameters, free, fixed)

    @property
    def scattered(self) -> Mocks:
        """The mocks whose scatter the likelihood describes."""
        if isinstance(self.mocks, GaussianMocks):
            return self.mocks.fiducial
        return Mocks(self.suite, np.union1d(self.mocks.compressor.rows, self.mocks.likelihood.rows))

    @property
    def for_likelihood(self) -> Mocks:
        """The mocks that the likelihood learns from."""
        if isinstance(self.mocks, GaussianMocks) or self.options.split == "folds":
            return self.scattered
        return self.mocks.likelihood


def plan_analysis(
    name: str,
    own: Analysis,
    shared: Inference,
    suites: Mapping[str, SuitePlan],
    labels: Sequence[Label],
    observed_skies: Mapping[str, Ints],
    sky_fraction: float,
) -> AnalysisPlan:
    """Fill an analysis in from [inference], its suite and the labels."""

    def where(key: str) -> str:
        return f"analyses.{name}.{key}" if key not in inherited else f"inference.{key}"

    def usable(suite: SuitePlan) -> Flags:
        return ~np.isin(suite.index["sky"], observed_skies.get(suite.suite, []))

    inherited = (shared.model_fields_set - own.model_fields_set) & set(Analysis.model_fields)
    options = own.model_copy(update={key: getattr(shared, key) for key in inherited})
    options = _for_its_likelihood(options, own, where)
    suite_name = options.suite or next(iter(suites))
    if suite_name not in suites:
        raise refuse(where("suite"), f'"{suite_name}" is no suite.', suggestion(suite_name, suites))
    suite = suites[suite_name]
    named = options.parameters or filter(suite.varies, _USUAL_PARAMETERS)
    parameters = tuple(dict.fromkeys([*named, *options.responses]))
    options = options.model_copy(update={"suite": suite_name, "parameters": parameters})
    problems: list[Problem] = []
    groups: list[Ints] = []
    mocks: NeuralMocks | GaussianMocks
    tests = None
    with collecting(problems):
        tests = _tests(where("test_suite"), options, suites, usable)
    with collecting(problems):
        groups = _groups(options, labels, where)
    with collecting(problems):
        _check_parameters(where("parameters"), options, suite)
        with collecting(problems):
            priors = _priors(f"analyses.{name}.priors", options, own.priors, shared.priors, suite)
        if options.likelihood == "gaussian":
            mocks = plan_gaussian(
                where, options, suites, usable, sum(map(len, groups)), sky_fraction
            )
        else:
            trains = usable(suite)
            trains[tests.rows if tests and tests.suite is suite else []] = False
            mocks = _split(f"analyses.{name}", options, suite, trains)
    if problems:
        raise InputError(*problems)
    used = [labels[entry] for group in groups for entry in group]
    filled = {
        "priors": priors,
        "statistics": options.statistics or tuple(dict.fromkeys(label.name for label in used)),
        "bins": options.bins or tuple(sorted({b for label in used for b in label.bins})),
    }
    return AnalysisPlan(
        name=name,
        options=options.model_copy(update=filled),
        suite=suite,
        parameters=parameters,
        groups=groups,
        mocks=mocks,
        tests=tests,
    )


def _for_its_likelihood(options: Analysis, own: Analysis, where: Callable[[str], str]) -> Analysis:
    """A neural analysis neither inherits nor may ask for what only a Gaussian one can use."""
    if options.likelihood == "gaussian":
        return options
    for key in "responses", "corrections":
        if getattr(own, key):
            raise refuse(
                where(key), "needs the Gaussian likelihood.", 'Add likelihood = "gaussian".'
            )
    split = options.split or ("folds" if options.compressor == "joint" else "skies")
    if (split, options.compressor) == ("folds", "neural"):
        raise refuse(where("split"), "cannot fold the paper's compressor.", 'Use "skies".')
    return options.model_copy(update={"responses": {}, "corrections": (), "split": split})


def _names(label: Label) -> tuple[str, str]:
    """A label answers to its block's name and to its statistic's."""
    return label.name, label.name.partition(".")[0]


def _groups(options: Analysis, labels: Sequence[Label], where: Callable[[str], str]) -> list[Ints]:
    names = dict.fromkeys(name for label in labels for name in _names(label)[::-1])
    choices: dict[str, tuple[Iterable[object], Iterable[object]]] = {
        "statistics": (options.statistics or (), names),
        "scales": (options.scales, names),
        "modes": (options.modes, dict.fromkeys(label.mode for label in labels)),
        "bins": (options.bins or (), dict.fromkeys(b for label in labels for b in label.bins)),
    }
    problems = [
        Problem(where(key), f'"{item}" is not measured.', suggestion(str(item), map(str, known)))
        for key, (given, known) in choices.items()
        for item in given
        if item not in known
    ]
    if problems:
        raise InputError(*problems)
    groups: dict[str, list[int]] = {}
    kept: set[str] = set()
    for entry, label in enumerate(labels):
        if _selects(options, label):
            kept.update(_names(label))
            # The paper compresses S01 and C01 together.
            groups.setdefault(label.name.replace("wph.c01", "wph.s01"), []).append(entry)
    lost = [name for name in options.statistics or () if name not in kept]
    if lost or not kept:
        what = ", ".join(lost) or "any statistic"
        cause = f"the cuts on modes, bins, maps and scales leave nothing of {what}."
        raise refuse(where("statistics"), cause, "Scales are in arcmin, j or ell, as labelled.")
    return [np.array(entries) for entries in groups.values()]


def _selects(options: Analysis, label: Label) -> bool:
    ranges = [options.scales[name] for name in _names(label) if name in options.scales]
    return (
        (options.statistics is None or any(name in options.statistics for name in _names(label)))
        and label.mode in options.modes
        and (options.bins is None or set(label.bins) <= set(options.bins))
        and (options.maps is None or set(label.bins) in map(set, options.maps))
        and all(low <= scale <= high for low, high in ranges for scale in label.scales)
    )


def _check_parameters(where: str, options: Analysis, suite: SuitePlan) -> None:
    parameters, walkers = options.parameters or (), options.walkers
    stored = [name for name in suite.parameters.dtype.names or () if name != "nz_realisation"]
    problems = [
        Problem(where, f'"{name}" is fixed in suite "{suite.name}".', "Give it a distribution.")
        if name in stored
        else Problem(where, f'"{name}" is no stored parameter.', suggestion(name, stored))
        for name in parameters
        if name not in options.responses and (name not in stored or not suite.varies(name))
    ]
    amplitudes = {"Omega_m", "S8", "sigma_8"}
    free = sum(map(suite.varies, amplitudes)) - 1
    if not parameters:
        cause = f'none of {", ".join(_USUAL_PARAMETERS)} varies in suite "{suite.name}".'
        problems.append(Problem(where, cause, "Give them distributions, or name other parameters."))
    elif not problems and len(amplitudes.intersection(parameters)) > max(free, 1):
        cause = "one of Omega_m, S8 and sigma_8 follows from the others."
        problems.append(Problem(where, cause, "Leave one out; it is reported as derived."))
    if walkers < 4 * len(parameters):
        problems.append(
            Problem(where, f"too many for {walkers} walkers.", "Use 4 walkers for each.")
        )
    if problems:
        raise InputError(*problems)


def _priors(
    where: str,
    options: Analysis,
    own: Mapping[str, Spread],
    shared: Mapping[str, Spread],
    suite: SuitePlan,
) -> dict[str, Spread]:
    parameters = options.parameters or ()
    problems = [
        Problem(
            f"{where}.{name}",
            "is not among the inferred parameters, so this prior would have no effect.",
            "Add it to parameters, or change how the suite draws it.",
        )
        for name in own
        if name not in parameters
    ]
    priors = {}
    for name in parameters:
        if prior := own.get(name) or shared.get(name) or suite.drawn_from(name):
            priors[name] = prior
            with collecting(problems):
                if name not in options.responses:  # Those are formulae, meant to extrapolate.
                    _check_simulated(f"{where}.{name}", prior, suite, name)
        else:
            cause = f'is needed, since suite "{suite.name}" states no distribution for it.'
            problems.append(Problem(f"{where}.{name}", cause, "Add {uniform = [low, high]}."))
    if not problems and all(prior.fixed is not None for prior in priors.values()):
        problems.append(Problem(where, "fixes every parameter.", "Leave at least one free."))
    if problems:
        raise InputError(*problems)
    return priors


def _check_simulated(where: str, prior: Spread, suite: SuitePlan, name: str) -> None:
    """Neither a learnt likelihood nor an emulator means anything far from its mocks."""
    if design := suite.drawn_from(name):
        low, high = design.quantile(np.array([1e-4, 1 - 1e-4]))
    else:
        low, high = suite.parameters[name].min(), suite.parameters[name].max()
    lowest, highest = prior.quantile(np.array([0.005, 0.995]))
    if lowest < low - 0.1 * (high - low) or highest > high + 0.1 * (high - low):
        raise refuse(
            where,
            f'reaches beyond what suite "{suite.name}" simulates, {low:.4g} to {high:.4g}.',
            "Narrow the prior, or widen the suite.",
        )


def _tests(
    where: str,
    options: Analysis,
    suites: Mapping[str, SuitePlan],
    usable: Callable[[SuitePlan], Flags],
) -> Mocks | None:
    if not (name := options.test_suite):
        suite = suites[str(options.suite)]
        # Another step than that of the compressor's share, so that both are taken evenly.
        chosen = even_share(suite.index["sky"] + 1, options.test_share, 2**0.5)
        held = Mocks(suite, np.flatnonzero(chosen & usable(suite)))
        enough = len(np.unique(held.skies)) >= FEWEST_TEST_SKIES
        return held if enough and options.likelihood == "neural" else None
    if name not in suites:
        raise refuse(where, f'"{name}" is no suite.', suggestion(name, suites))
    suite = suites[name]
    if name in (options.suite, options.fiducial) or suite.matched:
        cause = f'suite "{name}" is matched, or is part of the likelihood.'
        raise refuse(where, cause, "Name an independent, unmatched suite.")
    if not any(
        suite.varies(key)
        for key in options.parameters or ()
        if key in (suite.parameters.dtype.names or ())
    ):
        cause = (
            f'suite "{name}" varies no inferred parameter, and coverage holds only across a prior.'
        )
        raise refuse(where, cause, "Draw them from their priors, or use validation.recovery.")
    return Mocks(suite, np.flatnonzero(usable(suite)))


def _split(where: str, options: Analysis, suite: SuitePlan, usable: Flags) -> NeuralMocks:
    if suite.matched:
        cause = f'suite "{suite.name}" is matched, so its mocks do not show their own scatter.'
        raise refuse(where, cause, "Train a neural likelihood on an unmatched suite.")
    by, unit = ("draw", "draws") if options.split == "draws" else ("sky", "skies")
    for_compressor = even_share(suite.index[by], options.compressor_share)
    for role, rows in ("compressor", for_compressor), ("likelihood", ~for_compressor):
        if (skies := len(np.unique(suite.index["sky"][usable & rows]))) < _FEWEST_SKIES:
            raise refuse(
                where,
                f"leaves {skies} skies to train the {role}, which needs {_FEWEST_SKIES}.",
                f"Give suites.{suite.name} more {unit}.",
            )
    return NeuralMocks(
        Mocks(suite, np.flatnonzero(usable & for_compressor)),
        Mocks(suite, np.flatnonzero(usable & ~for_compressor)),
    )
