"""Work out which mocks the deck's checks use, and refuse choices that could not test anything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hpcwl.deck.load import suggestion
from hpcwl.deck.models import Deck
from hpcwl.errors import Problem, collecting, refuse
from hpcwl.pipeline.analyses import AnalysisPlan, NeuralMocks
from hpcwl.pipeline.suites import BASELINE, Mocks, Pair, SuitePlan, paired
from hpcwl.skies.design import COSMOLOGICAL
from hpcwl.statistics.base import Label


@dataclass(frozen=True)
class ValidationPlan:
    """The deck's contaminated variants and independent suites, by name."""

    contaminations: dict[str, Pair]
    recovery: dict[str, Mocks]


def plan_validation(
    deck: Deck,
    suites: Mapping[str, SuitePlan],
    analyses: Mapping[str, AnalysisPlan],
    labels: Sequence[Label],
    problems: list[Problem],
) -> ValidationPlan:
    options, plan = deck.validation, ValidationPlan({}, {})
    for name in (
        _spare_variants(deck, suites, analyses)
        if options.contaminations is None
        else options.contaminations
    ):
        with collecting(problems):
            plan.contaminations[name] = paired("validation.contaminations", name, suites)
    for name in options.recovery:
        with collecting(problems):
            plan.recovery[name] = _recovery(name, suites, analyses)
    with collecting(problems):
        if options.theory and options.theory not in deck.analyses:
            remedy = suggestion(options.theory, deck.analyses)
            raise refuse("validation.theory", f'"{options.theory}" is no analysis.', remedy)
        if options.theory in analyses:
            _check_theory(deck, analyses[str(options.theory)], labels)
    return plan


def _spare_variants(
    deck: Deck, suites: Mapping[str, SuitePlan], analyses: Mapping[str, AnalysisPlan]
) -> list[str]:
    used = {deck.observation and deck.observation.suite, *deck.validation.recovery}
    for options in (one.options for one in analyses.values()):
        used.update(options.corrections, *(one.variants for one in options.responses.values()))
    spare = [
        name for name, suite in suites.items() if suite.variant != BASELINE and name not in used
    ]
    return spare if analyses else []


def _recovery(
    name: str, suites: Mapping[str, SuitePlan], analyses: Mapping[str, AnalysisPlan]
) -> Mocks:
    where = "validation.recovery"
    if name not in suites:
        raise refuse(where, f'"{name}" is no suite.', suggestion(name, suites))
    mocks = Mocks(suites[name], np.arange(len(suites[name].index)))
    if not set(COSMOLOGICAL) <= set(mocks.shared_values):
        raise refuse(where, f'suite "{name}" has several cosmologies.', "Name a suite with one.")
    for analysis in analyses.values():
        if name in (analysis.suite.name, analysis.options.fiducial):
            cause = f'analysis "{analysis.name}" is built from suite "{name}".'
            raise refuse(where, cause, "Name an independent suite.")
    return mocks


def _check_theory(deck: Deck, analysis: AnalysisPlan, labels: Sequence[Label]) -> None:
    used = {(labels[entry].name, labels[entry].mode) for entry in analysis.entries}
    modelled = isinstance(analysis.mocks, NeuralMocks) or not (
        analysis.mocks.responses or analysis.mocks.corrections
    )
    faults = {
        ("uses more than E-mode spectra", 'Give it statistics = ["power"]'): used
        != {("power.cl", "E")},
        ("has source clustering, which theory lacks", "Give its suite b_source = 0"): (
            analysis.suite.parameters["b_source"].any()
        ),
        ("has responses or corrections", "Vary those parameters in its suite"): not modelled,
        ("has maps that are masked twice", "Remove maps.mask_convergence"): getattr(
            deck.maps, "mask_convergence", False
        ),
    }
    for (cause, remedy), found in faults.items():
        if found:
            raise refuse("validation.theory", f'analysis "{analysis.name}" {cause}.', f"{remedy}.")
