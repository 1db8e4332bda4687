"""Shifts by contaminated variants, and the scale cut that passes: Gatti et al., Table 4."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from hpcwl.arrays import Flags, Floats
from hpcwl.inference.preparation import Weights
from hpcwl.inference.priors import LogLikelihood
from hpcwl.inference.surrogate import Surrogate
from hpcwl.pipeline.studies.base import Part
from hpcwl.pipeline.studies.subjects import AnalysisStudy
from hpcwl.report import posterior_figures
from hpcwl.report.content import Item, Picture, Row, Skipped, Table
from hpcwl.skies.design import COSMOLOGICAL
from hpcwl.validation.shifts import cut_as_options, figure_of_merit, scale_cuts, sigmas

Given = Callable[[Floats, int], LogLikelihood]
"""The likelihood of a vector that is the mean of so many mocks."""

_MOST_COSMOLOGIES = 8
_EDGE = 0.1  # Of the prior's probability, at each end.
_SHIFTS = Table(
    "shifts",
    "contaminations",
    "Contaminations",
    "How far each variant moves the posterior mean in the plane of Omega_m and S8, in standard "
    "deviations. Variants share their suite's skies and noise.",
)
_CUTS = Table(
    "shifts",
    "scale_cuts",
    "Scale cuts",
    "The mildest cut that passes all contaminations, with the lines to put in the analysis. Neural "
    "analyses are refitted with a Gaussian likelihood here, so run the cut to confirm it.",
)


class Contamination(AnalysisStudy):
    name = title = "contamination"

    @cached_property
    def _groups(self) -> dict[str, list[Flags]]:
        """Each variant's mocks by cosmology, for the first few that lie well inside the prior.

        A posterior that is pressed against the prior's edge could not move.
        """
        prior, found = self.subject.prior, {}
        for name, pair in self.evidence.plan.validation.contaminations.items():
            truths, inside = (
                self.subject.cases(pair.baseline).truths,
                np.ones(len(pair.baseline.rows), bool),
            )
            for key in set(prior.plane) & {*COSMOLOGICAL, "sigma_8"}:
                low, high = prior.free[key].quantile(np.array([_EDGE, 1 - _EDGE]))
                inside &= (low < (x := truths[:, prior.names.index(key)])) & (x < high)
            cosmology = np.unique(
                pair.baseline.values(list(COSMOLOGICAL)), axis=0, return_inverse=True
            )[1]
            if numbers := list(dict.fromkeys(cosmology[inside]))[:_MOST_COSMOLOGIES]:
                found[name] = [cosmology == number for number in numbers]
        return found

    def parts(self) -> list[Part]:
        plan, digest_of = self.evidence.plan, self.evidence.digest_of
        pairs = [plan.validation.contaminations[name] for name in self._groups]
        sources = [(digest_of(pair.variant), digest_of(pair.baseline)) for pair in pairs]
        inputs = self.subject.digest, sources, plan.deck.validation.largest_shift
        return [(inputs, self._search)] if pairs else []

    def _search(self) -> Weights:
        subject, limit = self.subject, self.evidence.plan.deck.validation.largest_shift
        found = self._shifts(subject.log_likelihood)
        if found["sigmas"].max() <= limit:
            return found

        def with_entries(kept: np.ndarray) -> Weights:
            return self._shifts(partial(_of_surrogate, subject.surrogates(kept)[0]))

        whole = with_entries(np.arange(len(subject.labels)))
        # Where the stand-in is less sensitive than the analysis, its shifts are scaled up.
        margin = np.maximum(found["sigmas"] / np.maximum(whole["sigmas"], limit / 10), 1)
        for angle, kept in scale_cuts(
            subject.labels, self.evidence.plan.survey.layout.pixel_arcmin
        ):
            cut = with_entries(kept)
            if (largest := np.max(margin * cut["sigmas"])) <= limit:
                share = figure_of_merit(cut["covariances"][0]) / figure_of_merit(
                    whole["covariances"][0]
                )
                return found | {"kept": kept, "cut": np.array([angle, largest, share])}
        return found

    def _shifts(self, given: Given) -> Weights:
        offsets, covariances = zip(
            *(self._shift(given, name) for name in self._groups), strict=True
        )
        arrays = offsets, covariances, [*map(sigmas, offsets, covariances)]
        return dict(zip(("offsets", "covariances", "sigmas"), map(np.array, arrays), strict=True))

    def _shift(self, given: Given, name: str) -> tuple[Floats, Floats]:
        """Between the mean vectors of each cosmology, averaged over those."""
        subject, pair, found = self.subject, self.evidence.plan.validation.contaminations[name], []
        clean, dirty = subject.vectors_of(pair.baseline), subject.vectors_of(pair.variant)
        for own in self._groups[name]:
            before, after = (given(vectors[own].mean(0), own.sum()) for vectors in (clean, dirty))
            posterior = subject.posterior(before)
            points = subject.prior.complete(posterior.points)
            # The same points under new weights show a small shift with almost no noise.
            moved = posterior.times(after(points) - before(points))
            if moved.effective_samples < posterior.effective_samples / 4:
                moved = subject.posterior(after)
            mean, covariance = subject.in_plane(posterior)
            found.append((subject.in_plane(moved)[0] - mean, covariance))
        offsets, covariances = zip(*found, strict=True)
        return np.mean(offsets, axis=0), np.mean(covariances, axis=0)

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        plan, plane, names = self.evidence.plan, self.subject.prior.plane, list(self._groups)
        for name in plan.validation.contaminations:
            if name not in names:
                reason = f"No cosmology of {name} lies well inside the prior."
                yield Skipped(self.title, self.analysis, reason)
        if not found:
            return
        arrays, limit = found[0], plan.deck.validation.largest_shift
        remedy = "Cut small scales, or model the effect."
        if "cut" in arrays:
            angle, largest, share = arrays["cut"]
            options = cut_as_options([self.subject.labels[entry] for entry in arrays["kept"]])
            cells = {"from arcmin": angle, "largest shift": largest, "share of FoM": share}
            yield Row(_CUTS, {"analysis": self.analysis} | cells | {"options": options})
            remedy = (
                f"Keep scales from {angle:.3g} arcmin, as the report's table of scale cuts gives."
            )
        elif arrays["sigmas"].max() > limit:
            remedy = "No scale cut passes. Model the effect, or leave out the bins that carry it."
        for name, offset, size in zip(names, arrays["offsets"], arrays["sigmas"], strict=True):
            moves = ", ".join(f"{key} by {x:+.2g}" for key, x in zip(plane, offset, strict=True))
            yield self.at_most(
                "contamination", size, limit, f"Sigmas; it moves {moves}.", remedy, name
            )
        yield Row(
            _SHIFTS, {"analysis": self.analysis} | dict(zip(names, arrays["sigmas"], strict=True))
        )
        yield Picture(
            "shifts",
            f"shifts_{self.analysis}",
            "The shifts of the posterior mean. They must stay inside the ellipse of "
            f"{limit:g} sigma.",
            partial(
                posterior_figures.shifts,
                plane,
                names,
                arrays["offsets"],
                arrays["covariances"].mean(0),
                limit,
            ),
            self.analysis,
        )


def _of_surrogate(surrogate: Surrogate, vector: Floats, averaged: int) -> LogLikelihood:
    return partial(surrogate.log_likelihood, surrogate.summarise(vector))
