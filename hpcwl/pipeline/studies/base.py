"""What a study is given, and what it hands back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from hpcwl.arrays import Floats, Singles
from hpcwl.inference.preparation import Weights
from hpcwl.maps.base import MassMaps
from hpcwl.pipeline.folder import RunFolder
from hpcwl.pipeline.jobs import Jobs
from hpcwl.pipeline.mocks import Batch, mass_maps
from hpcwl.pipeline.models import digest, load_weights
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.suites import Mocks
from hpcwl.report.content import Check, Item
from hpcwl.streams import stream

# Raise this with any change to the code that gives other parts for the same inputs.
VALIDATION_NUMERICS = 2

Part = tuple[tuple[object, ...], Callable[[], Weights]]
"""All that a piece of work depends on, and the work. Its arrays are stored, even when blind."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """A run that has been sampled."""

    plan: Plan
    folder: RunFolder
    vectors: Singles
    observed: Floats
    blind: bool

    def vectors_of(self, mocks: Mocks) -> Floats:
        return self.plan.vectors_of(mocks, self.vectors).astype(np.float64)

    @cached_property
    def maps(self) -> MassMaps:
        """Those of the observation, or of the first of the mocks whose mean it is."""
        if isinstance(observation := self.plan.observation, Mocks):
            first = Batch(observation.suite, observation.rows[:1])
            return next(mass_maps(self.plan, first, with_noise=True))
        assert observation
        return observation

    @cached_property
    def maps_digest(self) -> str:
        if isinstance(observation := self.plan.observation, Mocks):
            return self.digest_of(observation)
        noise = self.maps.noise.arrays if self.maps.noise else []
        return digest(self.observed, *self.maps.arrays, *noise)

    def digest_of(self, mocks: Mocks) -> str:
        return digest(self.plan.vectors_of(mocks, self.vectors), mocks.suite.parameters[mocks.rows])


class Study(ABC):
    """Ranks share out the parts of all studies. Conclusions are quick, and are drawn anew."""

    name: ClassVar[str]  # As the deck skips it. Studies of one name may share parts.
    title: ClassVar[str]
    evidence: Evidence
    analysis: str = ""  # Empty for a study of the whole run.
    p_values: int = 0  # How many of its checks can fail by chance.

    @property
    def obstacle(self) -> str | None:
        """Why it cannot be made."""
        return None

    def parts(self) -> list[Part]:
        return []

    def jobs(self) -> Jobs:
        return {
            f"{self.name}-{digest(VALIDATION_NUMERICS, self.analysis, *inputs)}.npz": work
            for inputs, work in self.parts()
        }

    def stored(self) -> list[Weights]:
        """The arrays of its parts, once they are done."""
        return [load_weights(self.evidence.folder / f"validation/{file}") for file in self.jobs()]

    def mock_loads(self) -> list[tuple[str, int, int]]:
        """If its parts make maps: for each, a suite and how many skies and mocks it costs."""
        return []

    @abstractmethod
    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        """Checks, rows of tables and pictures, from the arrays of its parts."""

    def rng(self, *purpose: int | str) -> np.random.Generator:
        return stream(self.evidence.plan.deck.seed, self.analysis, self.name, *purpose)

    def by_chance(
        self, name: str, p: float, smallest_p: float, detail: str, remedy: str, subject: str = ""
    ) -> Check:
        check = self.at_most(name, p, 1, detail, remedy, subject)
        return replace(check, passed=bool(p >= smallest_p), limit=f"p >= {smallest_p:.2g}")

    def at_most(
        self, name: str, value: float, limit: float, detail: str, remedy: str, subject: str = ""
    ) -> Check:
        return Check(
            name=name,
            analysis=self.analysis,
            subject=subject,
            passed=bool(value <= limit),
            value=float(value),
            limit=f"<= {limit:.2g}",
            detail=detail,
            remedy=remedy,
        )
