"""From a deck to a checked plan of the whole run. Nothing here writes a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcwl.arrays import Ints
from hpcwl.deck.load import load_deck, suggestion
from hpcwl.deck.models import Deck, Statistics
from hpcwl.errors import InputError, Problem, collecting, explained
from hpcwl.maps.harmonics import check_band_limit
from hpcwl.maps.sphere import SphereLayout, SphereMaps
from hpcwl.pipeline.analyses import AnalysisPlan, plan_analysis
from hpcwl.pipeline.observe import ObservedMocks, observed_maps, observed_mocks
from hpcwl.pipeline.skies import check_skies
from hpcwl.pipeline.suites import SuitePlan, plan_suite
from hpcwl.pipeline.survey import SphereSurvey, build_survey
from hpcwl.statistics.base import DataVector


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Everything that the stages need."""

    deck: Deck  # With every default filled in.
    survey: SphereSurvey
    vector: DataVector
    suites: dict[str, SuitePlan]
    observation: ObservedMocks | SphereMaps | None
    analyses: dict[str, AnalysisPlan]

    def store_rows(self, suite: SuitePlan) -> Ints:
        """The rows of a suite's mocks in the store, where suites follow in the deck's order."""
        earlier = list(self.suites)[: list(self.suites).index(suite.name)]
        return sum(len(self.suites[name].index) for name in earlier) + np.arange(len(suite.index))


def make_plan(path: Path, settings: Sequence[str] = ()) -> Plan:
    """Load a deck and its inputs. Raises one InputError with every problem found."""
    problems: list[Problem] = []
    deck = load_deck(path, settings, problems)
    later: list[Problem] = []
    plan = _planned(deck, later) if deck else None
    # A key that was dropped as faulty would be reported again as missing or inconsistent.
    dropped = {problem.where.partition("[")[0] for problem in problems}
    problems += [problem for problem in dict.fromkeys(later) if problem.where not in dropped]
    if problems or plan is None:
        raise InputError(*problems)
    return plan


def _planned(deck: Deck, problems: list[Problem]) -> Plan | None:
    lmax = deck.maps.lmax or 2 * deck.maps.nside
    try:
        check_band_limit(deck.maps.nside, lmax)
    except ValueError as error:
        problems.append(explained("maps.lmax", error))
    if deck.analyses and not deck.observation:
        problems.append(Problem("observation", "is needed by the analyses.", "Add [observation]."))
    survey = build_survey(deck.survey, deck.maps, lmax, problems)
    if survey is None:
        return None
    statistics = _suited(deck.statistics, survey.layout, problems)
    suites = {}
    for name, suite in deck.suites.items():
        with collecting(problems):
            suites[name] = plan_suite(name, suite, survey, deck.seed)
            check_skies(suites[name], survey)
    if statistics is None or len(suites) < len(deck.suites):
        return None
    vector = DataVector(statistics.chosen.values(), survey.layout)
    observation: ObservedMocks | SphereMaps | None = None
    with collecting(problems):
        if deck.observation and deck.observation.suite:
            observation = observed_mocks(deck.observation, suites)
        elif deck.observation and survey.noise and lmax < 3 * deck.maps.nside:
            observation = observed_maps(deck.observation, survey, vector, deck.seed)
    analyses = _analyses(deck, suites, vector, observation, problems)
    filled = {
        "maps": deck.maps.model_copy(update={"lmax": lmax}),
        "statistics": statistics,
        "suites": {name: suite.options for name, suite in suites.items()},
        "analyses": {name: analysis.options for name, analysis in analyses.items()},
    }
    return Plan(
        deck=deck.model_copy(update=filled),
        survey=survey,
        vector=vector,
        suites=suites,
        observation=observation,
        analyses=analyses,
    )


def _suited(
    statistics: Statistics, layout: SphereLayout, problems: list[Problem]
) -> Statistics | None:
    suited = {}
    for name, statistic in statistics.chosen.items():
        try:
            suited[name] = statistic.suited_to(layout)
        except ValueError as error:
            problems.append(explained(f"statistics.{name}", error))
    return statistics.model_copy(update=suited) if len(suited) == len(statistics.chosen) else None


def _analyses(
    deck: Deck,
    suites: dict[str, SuitePlan],
    vector: DataVector,
    observation: ObservedMocks | SphereMaps | None,
    problems: list[Problem],
) -> dict[str, AnalysisPlan]:
    held_out = {}
    if isinstance(observation, ObservedMocks):
        held_out[observation.suite.name] = observation.skies
    analyses = {}
    for name, own in deck.analyses.items():
        with collecting(problems):
            analyses[name] = plan_analysis(
                name, own, deck.inference, suites, vector.labels, held_out
            )
    inferred = dict.fromkeys(name for one in analyses.values() for name in one.parameters)
    if analyses and len(analyses) == len(deck.analyses):
        problems += [
            Problem(
                f"inference.priors.{name}", "no analysis infers it.", suggestion(name, inferred)
            )
            for name in deck.inference.priors
            if name not in inferred
        ]
    return analyses
