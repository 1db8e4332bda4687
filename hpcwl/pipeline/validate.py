"""The `validate` stage: ranks share out the parts of all studies, and conclude from them."""

from collections.abc import Iterable, Iterator

from hpcwl.parallel.world import Team
from hpcwl.pipeline.jobs import Jobs, missing, share_out
from hpcwl.pipeline.models import digest, load_weights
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
from hpcwl.pipeline.studies.subjects import NeuralSubject, subject_of
from hpcwl.pipeline.studies.theory import Theory
from hpcwl.report.content import Item, Skipped

# Raise this with any change to the code that gives other parts for the same inputs.
VALIDATION_NUMERICS = 1
# The chance that a sound run fails any check with a p-value. The fixed limits get the rest of 5%.
FALSE_ALARMS = 0.04


def validate(evidence: Evidence, team: Team) -> list[Item]:
    """Every check, table row and picture, on all of the team's ranks."""
    options, folder = evidence.plan.deck.validation, evidence.folder / "validation"
    items: list[Item] = []
    jobs: Jobs = {}
    files: dict[Study, list[str]] = {}
    for study in studies(evidence):
        reason = "The deck skips it." if study.name in options.skip else study.obstacle
        if reason:
            items.append(Skipped(study.title, study.analysis, reason))
            continue
        parts = stored_parts(study)
        jobs, files[study] = jobs | parts, list(parts)
    if team.is_root and missing(jobs, folder):
        evidence.folder.withdraw_report()
    share_out("checks", jobs, folder, team)
    smallest_p = smallest_p_of(files)
    for study, own in files.items():
        items += study.conclude([load_weights(folder / file) for file in own], smallest_p)
    return items


def stored_parts(study: Study) -> Jobs:
    return {
        f"{study.name}-{digest(VALIDATION_NUMERICS, study.analysis, *inputs)}.npz": work
        for inputs, work in study.parts()
    }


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
