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
    "The change of the posterior mean (unless blind) among those of mocks. Neural "
    "analyses are refitted "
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
        subject = self.subject
        inputs = subject.digest, subject.observed, self.evidence.blind
        return [(inputs, partial(self.shifts, subject.observed[None]))]

    def shifts(self, observed: Floats) -> Weights:
        """Rows for the mocks and then for each observed vector, with a column for each bin.

        Where the other bins say little, a shift is the way from the posterior to the prior's
        mean. A blind run therefore keeps only how unusual each one is.
        """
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
        shifts = (np.array(estimates[1:]) - estimates[0])[..., subject.prior.plane_columns]
        distances = [
            np.linalg.norm(
                (own - mocks.mean(0)) @ whitening(np.atleast_2d(np.cov(mocks.T))), axis=1
            )
            for own, mocks in zip(shifts, shifts[:, : -len(observed)], strict=True)
        ]
        shown = {} if self.evidence.blind else {"shifts": shifts.swapaxes(0, 1)}
        return shown | {"distances": np.transpose(distances)}

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        (arrays,), bins, plane = found, list(self._kept), self.subject.prior.plane
        skies = np.concatenate([cases.skies for cases in self.subject.unseen])
        distances, shifts = arrays["distances"], arrays.get("shifts")
        p, far = p_of_largest(distances[-1], distances[:-1], skies)
        yield self.by_chance(
            "dropped_bins",
            p,
            smallest_p,
            f"The most unusual shift is that without bin {bins[far.argmax()]}.",
            "Check the bins' n(z) and calibration; misspecification names the likeliest.",
        )
        for column, (number, own) in enumerate(zip(bins, distances.T, strict=True)):
            cells: dict[str, object] = {"analysis": self.analysis, "without bin": number}
            for name, values in zip(
                plane, () if shifts is None else shifts[:, column].T, strict=False
            ):
                cells |= {f"shift of {name}": values[-1], f"scatter of {name}": values[:-1].std()}
            yield Row(_DROPPED, cells | {"p": p_value(own[-1], own[:-1], skies)})
        if shifts is not None:
            yield Picture(
                "shifts",
                f"bins_{self.analysis}",
                "The shift on dropping each bin, and the ranges that hold 68% and 95% of mocks.",
                partial(posterior_figures.dropped_bins, bins, plane, shifts.swapaxes(0, 1)),
                self.analysis,
            )
