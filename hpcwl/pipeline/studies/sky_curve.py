"""The figure of merit against the number of training skies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hpcwl.inference.preparation import Weights
from hpcwl.pipeline.analyses import NeuralMocks
from hpcwl.pipeline.studies.base import Evidence, Part, Study
from hpcwl.pipeline.studies.coverage import Coverage, Located
from hpcwl.pipeline.studies.subjects import MORE_TESTS, NeuralSubject, Subject
from hpcwl.pipeline.suites import Mocks
from hpcwl.pipeline.train import train_alone
from hpcwl.report import posterior_figures
from hpcwl.report.content import Item, Picture, Row, Table

_CURVE = Table(
    "constraints",
    "sky_curve",
    "With fewer skies",
    "Each neural analysis trained anew on its suite's first skies, and tested on the same mocks. "
    "A figure of merit counts only if the regions of 68% hold the truth about that often.",
)


class SkyCurve(Study):
    name, title = "coverage", "FoM against skies"

    def __init__(self, evidence: Evidence, subjects: Sequence[Subject]) -> None:
        self.evidence = evidence
        whole = [Coverage(one) for one in subjects if isinstance(one, NeuralSubject)]
        self.tested = [study for study in whole if not study.obstacle]
        self.cuts = [
            (study, count)
            for study in self.tested
            for count in sorted(evidence.plan.deck.validation.sky_counts)
            if count < len(_skies(study))
        ]

    @property
    def obstacle(self) -> str | None:
        return None if self.tested else f"No neural analysis has test mocks. {MORE_TESTS}"

    def parts(self) -> list[Part]:
        return [
            ((study.subject.digest, "skies", count), partial(self._retrained, study, count))
            for study, count in self.cuts
        ]

    @property
    def training_shares(self) -> list[float]:
        """What each part costs, as a share of the training of its analysis."""
        return [count / len(_skies(study)) for study, count in self.cuts]

    def _retrained(self, study: Coverage, count: int) -> Weights:
        analysis, kept = study.subject.plan, _skies(study)[:count]
        fewer = (
            Mocks(m.suite, m.rows[np.isin(m.skies, kept)]) for m in vars(analysis.mocks).values()
        )
        with TemporaryDirectory() as folder:
            cut = replace(analysis, mocks=NeuralMocks(*fewer))
            model = train_alone(self.evidence.plan, cut, self.evidence.vectors, Path(folder))
            return study.locate(model, model.likelihood(), study.subject.trials[0][1], count)

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        curves: dict[str, list[tuple[int, float, float]]] = {}
        points = [
            (study, count, [part]) for (study, count), part in zip(self.cuts, found, strict=True)
        ]
        points += [(study, len(_skies(study)), study.stored()[1:]) for study in self.tested]
        for study, count, parts in sorted(points, key=lambda point: self.tested.index(point[0])):
            if all("skies" not in part for part in parts):  # Coverage fails, and says why.
                continue
            cells = Located.of(parts).cells(study.plane)
            yield Row(_CURVE, {"analysis": study.analysis, "skies": count} | cells)
            curves.setdefault(study.analysis, []).append((count, cells["median FoM"], cells["68%"]))
        yield Picture(
            "constraints",
            "sky_curve",
            "The median figure of merit of the test mocks, and how often their regions of 68% hold "
            "the truth, against the number of training skies.",
            partial(posterior_figures.sky_curve, curves),
        )


def _skies(study: Coverage) -> np.ndarray:
    return np.unique(study.subject.plan.scattered.skies)
