"""The `validate` stage: ranks share out the parts of all studies, and conclude from them."""

from collections.abc import Iterable, Iterator

from hpcwl.parallel.world import Team
from hpcwl.pipeline.jobs import share_out
from hpcwl.pipeline.studies.base import Evidence, Study
from hpcwl.pipeline.studies.bins import Bins
from hpcwl.pipeline.studies.chains import Chains
from hpcwl.pipeline.studies.contamination import Contamination
from hpcwl.pipeline.studies.coverage import Coverage
from hpcwl.pipeline.studies.estimators import Draws, Members
from hpcwl.pipeline.studies.fit import Fit
from hpcwl.pipeline.studies.nulls import BModes, Noise
from hpcwl.pipeline.studies.overview import Contents, Maps
from hpcwl.pipeline.studies.recovery import Recovery
from hpcwl.pipeline.studies.sky_curve import SkyCurve
from hpcwl.pipeline.studies.subjects import NeuralSubject, subject_of
from hpcwl.pipeline.studies.theory import Theory
from hpcwl.report.content import Item, Skipped

# The chance that a sound run fails any check with a p-value. The fixed limits get the rest of 5%.
FALSE_ALARMS = 0.04


def validate(evidence: Evidence, team: Team) -> list[Item]:
    """Every check, table row and picture, on all of the team's ranks."""
    made, skipped = planned_studies(evidence)
    jobs = {file: work for study in made for file, work in study.jobs().items()}
    folder = evidence.folder
    share_out("checks", jobs, folder / "validation", team, folder.withdraw_report)
    smallest_p = smallest_p_of(made)
    return [*skipped, *(item for one in made for item in one.conclude(one.stored(), smallest_p))]


def planned_studies(evidence: Evidence) -> tuple[list[Study], list[Skipped]]:
    made, skipped = [], []
    for study in studies(evidence):
        unwanted = study.name in evidence.plan.deck.validation.skip
        if reason := "The deck skips it." if unwanted else study.obstacle:
            skipped.append(Skipped(study.title, study.analysis, reason))
        else:
            made.append(study)
    return made, skipped


def smallest_p_of(made: Iterable[Study]) -> float:
    """Bonferroni's limit, which holds however the checks are correlated."""
    return FALSE_ALARMS / max(sum(study.p_values for study in made), 1)


def studies(evidence: Evidence) -> Iterator[Study]:
    plan = evidence.plan
    subjects = [subject_of(evidence, analysis) for analysis in plan.analyses.values()]
    yield from (kind(evidence) for kind in (Chains, BModes, Noise, Maps, Contents))
    yield from (Recovery(subjects, suite) for suite in plan.validation.recovery)
    for subject in subjects:
        yield from (kind(subject) for kind in (Fit, Bins))
        if isinstance(subject, NeuralSubject):
            yield Members(subject)
        if plan.validation.contaminations:
            yield Contamination(subject)
        if subject.name == plan.deck.validation.theory:
            yield Theory(subject)
        yield from (kind(subject) for kind in (Draws, Coverage))
    if plan.deck.validation.sky_counts:
        yield SkyCurve(evidence, subjects)
