"""Shifts on dropping each redshift bin, judged against those of mocks: Cheng et al., Figure 5."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from hpcwl.arrays import Floats, Ints
from hpcwl.inference.preparation import Weights
from hpcwl.inference.surrogate import whitening
from hpcwl.pipeline.studies.base import Part
from hpcwl.pipeline.studies.subjects import AnalysisStudy, too_few
from hpcwl.report import posterior_figures
from hpcwl.report.content import Item, Picture, Row, Table
from hpcwl.validation.significance import FEWEST_MOCKS, p_of_largest, p_value

_PRIOR_DRAWS = 1 << 14
_FEWEST_SKIES = 4
_DROPPED = Table(
    "shifts",
    "dropped_bins",
    "Dropping a redshift bin",
    "The change of the posterior mean, and its scatter among mocks. Neural analyses are refitted "
    "with the linear compressor and a Gaussian likelihood.",
)


class Bins(AnalysisStudy):
    name, title, p_values = "bins", "dropped_bins", 1

    @cached_property
    def _kept(self) -> dict[int, Ints]:
        """The entries that remain without each bin, if any do."""
        labels = self.subject.labels
        bins = sorted({b for label in labels for b in label.bins})
        kept = {b: np.flatnonzero([b not in label.bins for label in labels]) for b in bins}
        return {b: entries for b, entries in kept.items() if len(entries)}

    @property
    def obstacle(self) -> str | None:
        if not self._kept:
            return "No entry is left without any of its bins."
        skies = [cases.skies for cases in self.subject.unseen]
        return too_few(skies, _FEWEST_SKIES, FEWEST_MOCKS, "Add skies.")

    def parts(self) -> list[Part]:
        return [
            (
                (self.subject.digest, self.subject.observed),
                partial(self.shifts, self.subject.observed[None]),
            )
        ]

    def shifts(self, observed: Floats) -> Weights:
        """(bins, mocks and then the observed vectors, plane). Only differences are kept."""
        subject, estimates = self.subject, []
        draws = subject.prior.even_draws(_PRIOR_DRAWS, self.rng())
        for kept in np.arange(len(subject.labels)), *self._kept.values():
            whole, folds = subject.surrogates(kept)
            means = whole.mean(subject.prior.complete(draws))
            pairs = [
                *zip(folds, (c.vectors for c in subject.unseen), strict=True),
                (whole, observed),
            ]
            estimates.append(np.vstack([one.posterior_means(x, draws, means) for one, x in pairs]))
        return {
            "shifts": (np.array(estimates[1:]) - estimates[0])[..., subject.prior.plane_columns]
        }

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        shifts, plane = found[0]["shifts"], self.subject.prior.plane
        skies = np.concatenate([cases.skies for cases in self.subject.unseen])
        distances = []
        for number, own in zip(self._kept, shifts, strict=True):
            centred = own - own[:-1].mean(0)
            far = np.linalg.norm(centred @ whitening(np.atleast_2d(np.cov(own[:-1].T))), axis=1)
            distances.append(far)
            cells: dict[str, object] = {"analysis": self.analysis, "without bin": number}
            for name, values in zip(plane, own.T, strict=True):
                cells |= {f"shift of {name}": values[-1], f"scatter of {name}": values[:-1].std()}
            yield Row(_DROPPED, cells | {"p": p_value(far[-1], far[:-1], skies)})
        table = np.transpose(distances)
        p, far = p_of_largest(table[-1], table[:-1], skies)
        yield self.by_chance(
            "dropped_bins",
            p,
            smallest_p,
            f"The most unusual shift is that without bin {list(self._kept)[far.argmax()]}.",
            "Check the bins' n(z) and calibration; misspecification names the likeliest.",
        )
        yield Picture(
            "shifts",
            f"bins_{self.analysis}",
            "The shift on dropping each bin, and the ranges that hold 68% and 95% of mocks.",
            partial(posterior_figures.dropped_bins, list(self._kept), plane, shifts),
            self.analysis,
        )
