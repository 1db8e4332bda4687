"""B modes of every statistic, and the shape of the noise, against mocks that are made again."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from hpcwl.arrays import Floats, Ints
from hpcwl.inference.preparation import Weights
from hpcwl.maps.base import MassMaps
from hpcwl.pipeline.mocks import Batch, by_sky, mass_maps
from hpcwl.pipeline.studies.base import Evidence, Part, Study
from hpcwl.pipeline.studies.subjects import too_few
from hpcwl.pipeline.suites import Mocks
from hpcwl.report import vector_figures
from hpcwl.report.content import Item, Picture
from hpcwl.statistics.base import DataVector, Label
from hpcwl.statistics.noise import NoiseShape
from hpcwl.validation import anomalies
from hpcwl.validation.significance import FEWEST_MOCKS, p_of_largest

_PLACEMENTS = 8


class Nulls(Study):
    """The mocks of both null tests, which share their parts."""

    name = "nulls"

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, plan = evidence, evidence.plan
        usable = next(iter(plan.analyses.values())).scattered
        index = usable.suite.index[usable.rows]
        order = np.lexsort((index["sky"], index["placement"] // _PLACEMENTS, index["draw"]))
        self.mocks = Mocks(
            usable.suite, np.sort(usable.rows[order[: plan.deck.validation.null_mocks]])
        )

    @cached_property
    def b_vector(self) -> DataVector:
        plan = self.evidence.plan
        statistics = {
            name: one.model_copy(update={"modes": ("B",)})
            for name, one in plan.deck.statistics.chosen.items()
        }
        return DataVector(statistics, plan.survey.layout)

    @cached_property
    def noise_vector(self) -> DataVector:
        return DataVector({"noise": NoiseShape()}, self.evidence.plan.survey.layout)

    @property
    def obstacle(self) -> str | None:
        return too_few([self.mocks.skies], anomalies.FEWEST_SKIES, FEWEST_MOCKS, "Add skies.")

    def parts(self) -> list[Part]:
        evidence = self.evidence
        return [
            ((evidence.maps_digest,), self._observation),
            *(
                ((evidence.digest_of(Mocks(b.suite, b.rows)),), partial(self._remade, b))
                for b in by_sky(self.mocks.suite, self.mocks.rows)
            ),
        ]

    def mock_loads(self) -> list[tuple[str, int, int]]:
        suite = self.mocks.suite
        return [
            (suite.suite, 1, n) for n in (3, *(len(b.rows) for b in by_sky(suite, self.mocks.rows)))
        ]

    def _observation(self) -> Weights:
        maps = self.evidence.maps
        return self.measured(maps) | {"vector": self.evidence.plan.vector.measure(maps)}

    def _remade(self, batch: Batch) -> Weights:
        rows = [
            self.measured(maps) for maps in mass_maps(self.evidence.plan, batch, with_noise=True)
        ]
        return {key: np.array([row[key] for row in rows]) for key in rows[0]}

    def measured(self, maps: MassMaps) -> Weights:
        found = {"noise": self.noise_vector.measure(maps.noise)} if maps.noise else {}
        return found | ({"B": self.b_vector.measure(maps)} if maps.has_b_modes else {})

    def _tested(self, values: Floats, labels: list[Label], entries: Ints) -> tuple[float, str]:
        """Of the last row: each block's distance, and the mean excess of its positive entries."""
        skies, measures = self.mocks.skies, {}
        for block in dict.fromkeys(labels[entry].name for entry in entries):
            own = values[:, [entry for entry in entries if labels[entry].name == block]]
            constant = np.ptp(own[:-1], axis=0) == 0
            if constant.all() and (own[-1] != own[0]).any():
                return 0.0, f"{block}, which is the same in all mocks"
            if constant.all():
                continue
            none = np.empty((0, own.shape[1]))
            measures[block] = anomalies.distances(
                own[:-1], skies, own[-1:], [], none, self.rng(block)
            ).whole
            positive = [labels[entry].positive for entry in entries if labels[entry].name == block]
            if any(positive):
                measures[f"the mean of {block}"] = abs(_standard(own[:, positive]).mean(1))
        if not measures:
            return 1.0, "nothing, since no entry varies"
        table = np.transpose([*measures.values()])
        p, far = p_of_largest(table[-1], table[:-1], skies)
        return p, list(measures)[far.argmax()]


def _standard(values: Floats) -> Floats:
    """In units of the scatter of all rows but the last."""
    scatter = values[:-1].std(0)
    return (values - values[:-1].mean(0)) / np.where(scatter > 0, scatter, np.inf)


def _stacked(found: list[Weights], key: str) -> Floats:
    """The mocks, and then the observation."""
    return np.vstack([part[key] for part in (*found[1:], found[0])])


class BModes(Nulls):
    title = "b_modes"

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self.p_values = len(evidence.plan.deck.statistics.chosen)

    @property
    def obstacle(self) -> str | None:
        observation = self.evidence.plan.observation
        if isinstance(observation, MassMaps) and not observation.has_b_modes:
            return "Convergence maps have no B modes. Give shear."
        return super().obstacle

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        plan, labels = self.evidence.plan, self.b_vector.labels
        vectors = np.vstack([self.evidence.vectors_of(self.mocks), found[0]["vector"]])
        values = _stacked(found, "B")
        if any(e_mode := [label.mode == "E" for label in plan.vector.labels]):
            values = anomalies.without_leakage(
                values, vectors[:, e_mode], self.mocks.skies, self.rng()
            )
        for statistic in plan.deck.statistics.chosen:
            own = np.flatnonzero([label.name.startswith(f"{statistic}.") for label in labels])
            p, worst = self._tested(values, labels, own)
            detail = f"Against {len(values) - 1} mocks. Most unusual: {worst}."
            remedy = "Look for additive shear, or for noise that the mocks lack."
            yield self.by_chance("b_modes", p, smallest_p, detail, remedy, statistic)
        yield Picture(
            "nulls",
            "b_modes",
            "B modes less the mocks' mean and less what the mask leaks from E, over the "
            "mocks' scatter.",
            partial(vector_figures.null_residuals, labels, _standard(values)[-1]),
        )


class Noise(Nulls):
    title, p_values = "noise", 1

    @property
    def obstacle(self) -> str | None:
        observation = self.evidence.plan.observation
        if isinstance(observation, MassMaps) and not observation.noise:
            return "The observation has no noise map. Give observation.noise."
        return super().obstacle

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        values, labels = _stacked(found, "noise"), self.noise_vector.labels
        p, worst = self._tested(values, labels, np.arange(len(labels)))
        detail = f"Moments and CDFs against {len(values) - 1} mocks. Most unusual: {worst}."
        remedy = "Give the survey the data's own catalogue or variance maps, and check b_source."
        yield self.by_chance("noise", p, smallest_p, detail, remedy)
        yield Picture(
            "nulls",
            "noise",
            "The data's noise map less the mocks' mean, over their scatter. Each bin has "
            "top hats of "
            "0.5 to 4 pixels, and the CDF five thresholds for each.",
            partial(vector_figures.null_residuals, labels, _standard(values)[-1]),
        )
