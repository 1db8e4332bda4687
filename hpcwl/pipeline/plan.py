"""From a deck to a checked plan of the whole run. Nothing here writes a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np

from hpcwl.arrays import Ints, Singles
from hpcwl.deck.load import load_deck, suggestion
from hpcwl.deck.models import Deck
from hpcwl.deck.statistics import Statistics
from hpcwl.deck.survey import FlatMapping, SphereMapping
from hpcwl.errors import InputError, Problem, collecting, explained, refuse
from hpcwl.formats.chains import merged
from hpcwl.maps.base import Layout, MassMaps
from hpcwl.maps.harmonics import check_band_limit
from hpcwl.pipeline.analyses import AnalysisPlan, plan_analysis
from hpcwl.pipeline.catalogue import Mapper
from hpcwl.pipeline.flat_survey import FlatSurvey, build_flat_survey
from hpcwl.pipeline.observe import observed_catalogue, observed_maps, observed_mocks
from hpcwl.pipeline.sky_checks import check_skies
from hpcwl.pipeline.sphere_survey import SphereSurvey, build_sphere_survey
from hpcwl.pipeline.suites import BASELINE, Mocks, SuitePlan, plan_suite
from hpcwl.pipeline.validation_plan import ValidationPlan, plan_validation
from hpcwl.statistics.base import DataVector

_TWO_POINT = ".second", ".cl", ".power", ".s11"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Everything that the stages need."""

    deck: Deck  # With every default filled in.
    survey: SphereSurvey | FlatSurvey
    vector: DataVector
    suites: dict[str, SuitePlan]  # Variants too, as "suite.variant".
    observation: Mocks | MassMaps | None
    analyses: dict[str, AnalysisPlan]
    validation: ValidationPlan

    @property
    def mock_count(self) -> int:
        return sum(len(suite.index) for suite in self.suites.values())

    @property
    def averaged(self) -> int:
        """How many surveys the observation is the mean of."""
        return len(self.observation.rows) if isinstance(self.observation, Mocks) else 1

    @property
    def two_point(self) -> str | None:
        """The first analysis of Gaussian information alone, against which gains are stated."""
        labels = self.vector.labels
        return next(
            (
                name
                for name, analysis in self.analyses.items()
                if all(labels[entry].name.endswith(_TWO_POINT) for entry in analysis.entries)
            ),
            None,
        )

    def vectors_of(self, mocks: Mocks, stored: Singles) -> Singles:
        return stored[self.store_rows(mocks.suite)[mocks.rows]]

    def store_rows(self, suite: SuitePlan) -> Ints:
        """The rows of a suite's mocks in the store, where suites follow in the deck's order."""
        earlier = list(self.suites)[: list(self.suites).index(suite.name)]
        return sum(len(self.suites[name].index) for name in earlier) + np.arange(len(suite.index))


def make_plan(
    path: Path, settings: Sequence[str] = (), mapper: Mapper = map, *, trains: bool = True
) -> Plan:
    """Load a deck and its inputs. Raises one InputError with every problem found.

    Only a run that `trains` needs the deck's device.
    """
    problems: list[Problem] = []
    deck = load_deck(path, settings, problems)
    later: list[Problem] = []
    if (
        trains
        and deck
        and deck.inference.device == "cuda"
        and not import_module("torch").cuda.is_available()
    ):
        later.append(Problem("inference.device", "torch sees no GPU here.", 'Use "auto".'))
    plan = _planned(deck, mapper, later) if deck else None
    # A key that was dropped as faulty would be reported again as missing or inconsistent.
    dropped = {problem.where.partition("[")[0] for problem in problems}
    problems += [problem for problem in dict.fromkeys(later) if problem.where not in dropped]
    if problems or plan is None:
        raise InputError(*problems)
    return plan


def _planned(deck: Deck, mapper: Mapper, problems: list[Problem]) -> Plan | None:
    if deck.analyses and not deck.observation:
        problems.append(Problem("observation", "is needed by the analyses.", "Add [observation]."))
    survey: SphereSurvey | FlatSurvey | None = None
    with collecting(problems):
        if isinstance(deck.maps, FlatMapping):
            survey = build_flat_survey(deck.survey, deck.maps, deck.seed, mapper)
        else:
            deck = deck.model_copy(update={"maps": (maps := _band_limited(deck.maps, problems))})
            survey = build_sphere_survey(deck.survey, maps, mapper)
    if survey is None:
        return None
    statistics = _suited(deck.statistics, survey.layout, problems)
    suites = _suites(deck, survey, problems)
    if statistics is None or suites is None:
        return None
    vector = DataVector(statistics.chosen, survey.layout)
    observation = None
    with collecting(problems):
        observation = _observation(deck, survey, suites, vector)
    analyses = _analyses(deck, survey.layout, suites, vector, observation, problems)
    validation = plan_validation(deck, suites, analyses, vector.labels, problems)
    filled = {
        "statistics": statistics,
        "suites": {name: suites[name].options for name in deck.suites},
        "analyses": {name: analysis.options for name, analysis in analyses.items()},
    }
    return Plan(
        deck=deck.model_copy(update=filled),
        survey=survey,
        vector=vector,
        suites=suites,
        observation=observation,
        analyses=analyses,
        validation=validation,
    )


def _band_limited(maps: SphereMapping, problems: list[Problem]) -> SphereMapping:
    """With lmax filled in. One that is too high gives way, so that the other checks can run."""
    try:
        check_band_limit(maps.nside, lmax := maps.lmax or 2 * maps.nside)
    except ValueError as error:
        problems.append(explained("maps.lmax", error))
        lmax = 2 * maps.nside
    return maps.model_copy(update={"lmax": lmax})


def _suites(
    deck: Deck, survey: SphereSurvey | FlatSurvey, problems: list[Problem]
) -> dict[str, SuitePlan] | None:
    """Each suite followed by its variants; None unless all could be planned."""
    suites = {}
    for name, suite in deck.suites.items():
        with collecting(problems):
            if BASELINE in suite.variants:
                raise refuse(f"suites.{name}.variants.{BASELINE}", "is reserved.", "Rename it.")
            for variant in BASELINE, *suite.variants:
                planned = plan_suite(name, variant, suite, survey, deck.seed)
                suites[planned.name] = planned
                with collecting(problems):
                    check_skies(planned, survey)
    return suites if len(suites) == sum(1 + len(s.variants) for s in deck.suites.values()) else None


def _observation(
    deck: Deck, survey: SphereSurvey | FlatSurvey, suites: dict[str, SuitePlan], vector: DataVector
) -> Mocks | MassMaps | None:
    if not (observation := deck.observation):
        return None
    if observation.suite:
        return observed_mocks(observation, suites)
    if isinstance(survey, SphereSurvey) and not observation.catalogue:
        return observed_maps(observation, survey, vector, deck.seed)
    if observation.catalogue and deck.survey.catalogue:
        return observed_catalogue(survey, deck.survey.catalogue, deck.seed)
    remedy = "catalogue = true needs [survey.catalogue], and HEALPix maps need the sphere."
    raise refuse("observation", "does not suit this survey.", remedy)


def _suited(statistics: Statistics, layout: Layout, problems: list[Problem]) -> Statistics | None:
    suited = {}
    for name, statistic in statistics.chosen.items():
        try:
            DataVector({name: statistic}, layout)  # It refuses labels that repeat.
            suited[name] = statistic.suited_to(layout)
        except ValueError as error:
            problems.append(explained(f"statistics.{name}", error))
    return statistics.model_copy(update=suited) if len(suited) == len(statistics.chosen) else None


def _analyses(
    deck: Deck,
    layout: Layout,
    suites: dict[str, SuitePlan],
    vector: DataVector,
    observation: Mocks | MassMaps | None,
    problems: list[Problem],
) -> dict[str, AnalysisPlan]:
    held_out = {}
    if isinstance(observation, Mocks):
        held_out[observation.suite.suite] = observation.skies
    analyses = {}
    for name, own in deck.analyses.items():
        with collecting(problems):
            analyses[name] = plan_analysis(
                name, own, deck.inference, suites, vector.labels, held_out, layout.sky_fraction
            )
    for name, other in merged(deck.analyses, deck.analyses):
        cause = f'would have its chain merged with that of "{name}" by GetDist.'
        remedy = f'Rename it "{other.replace("_", "-")}".'
        problems.append(Problem(f"analyses.{other}", cause, remedy))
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
