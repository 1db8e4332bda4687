"""The likelihood's parts: Gatti et al. (2023), Figure 7 and appendices B to D."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hpcwl.inference.compression import train_moped
from hpcwl.inference.likelihood import MEMBERS, StackedLikelihood
from hpcwl.inference.preparation import Weights
from hpcwl.inference.priors import LogLikelihood
from hpcwl.pipeline.studies.base import Part
from hpcwl.pipeline.studies.subjects import MORE_TESTS, AnalysisStudy, NeuralSubject, too_few
from hpcwl.report import calibration_figures, posterior_figures, vector_figures
from hpcwl.report.content import Item, Picture, Row, Table
from hpcwl.validation.calibration import FEWEST_SKIES, Calibration
from hpcwl.validation.shifts import disagreement, figure_of_merit, sigmas
from hpcwl.validation.significance import FEWEST_MOCKS

_DRAWS = 40
# In standard deviations, and as a ratio of widths. Members differ by less unless one has failed.
_MEMBER_SHIFT, _MEMBER_WIDTH = 0.75, 1.5
_MEMBERS = Table(
    "likelihood", "members", "Members of the ensemble", "Each one's posterior against the stack's."
)
_COMPRESSORS = Table(
    "compression",
    "compressors",
    "The compressor beside MOPED",
    "Both under the same Gaussian likelihood of the summaries, at the observation.",
)


class Members(AnalysisStudy):
    """Each density estimator alone, and MOPED in place of the compressor."""

    name, title = "estimators", "ensemble and MOPED"
    subject: NeuralSubject

    def parts(self) -> list[Part]:
        inputs = self.subject.digest, self.subject.observed
        return [((*inputs, "members"), self._members), ((*inputs, "MOPED"), self._compressors)]

    def _compared(self, likelihoods: list[LogLikelihood]) -> Weights:
        """Posteriors in the plane, with the first one's mean taken off."""
        found = [self.subject.in_plane(self.subject.posterior(one)) for one in likelihoods]
        means, covariances = map(np.array, zip(*found, strict=True))
        return {"offsets": means - means[0], "covariances": covariances}

    def _members(self) -> Weights:
        subject = self.subject
        each = [StackedLikelihood([weights]) for weights in subject.model.weights()]
        summary = subject.summarise(subject.observed)
        return self._compared(
            [partial(one.log_likelihood, summary) for one in (subject.likelihood, *each)]
        )

    def _compressors(self) -> Weights:
        subject = self.subject
        moped = subject.compressed_by(train_moped, np.arange(len(subject.labels)))
        both = subject.compressed_as_trained(), moped
        return self._compared(
            [partial(one.log_likelihood, one.summarise(subject.observed)) for one in both]
        )

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        yield from self._agreement(found[0]["offsets"], found[0]["covariances"])
        subject, (offsets, covariances) = (
            self.subject,
            (found[1][k] for k in ("offsets", "covariances")),
        )
        names = subject.plan.options.compressor, "MOPED"
        for name, offset, covariance in zip(names, offsets, covariances, strict=True):
            cells = {
                f"error of {n}": s
                for n, s in zip(subject.prior.plane, np.sqrt(np.diag(covariance)), strict=True)
            }
            cells |= {
                "FoM": figure_of_merit(covariance),
                "shift in sigma": sigmas(offset, covariances[0]),
            }
            yield Row(_COMPRESSORS, {"analysis": self.analysis, "compressor": name} | cells)
        (cases,) = subject.unseen
        blocks = [
            subject.evidence.plan.vector.labels[group[0]].name for group in subject.plan.groups
        ]
        yield Picture(
            "compression",
            f"compression_{self.analysis}",
            "Summaries of mocks that did not train the compressor. They need not follow "
            "the diagonal."
            + ("" if self.evidence.blind else " The horizontal line is the observation."),
            partial(
                vector_figures.compression,
                subject.prior.names,
                blocks if names[0] == "neural" else [""],
                cases.truths,
                subject.summarise(cases.vectors, skies=cases.skies),
                None if self.evidence.blind else subject.summarise(subject.observed),
            ),
            self.analysis,
        )

    def _agreement(self, offsets: np.ndarray, covariances: np.ndarray) -> Iterator[Item]:
        weights, worst = self.evidence.folder.chain_record(self.analysis)["stacking_weights"], []
        for name, weight, offset, own in zip(
            MEMBERS, weights, offsets[1:], covariances[1:], strict=True
        ):
            shift, ratio = disagreement(offset, own, covariances[0])
            cells = {
                "member": name,
                "weight": weight,
                "shift in sigma": shift,
                "width ratio": ratio,
            }
            yield Row(_MEMBERS, {"analysis": self.analysis} | cells)
            share = max(shift / _MEMBER_SHIFT, abs(np.log(ratio)) / np.log(_MEMBER_WIDTH))
            worst.append(
                (share, f"{name} is {shift:.2f} sigma from the stack and {ratio:.2f} times as wide")
            )
        share, words = max(worst)
        yield self.at_most(
            "ensemble",
            share,
            1,
            f"{words}. The value is the share used of {_MEMBER_SHIFT} sigma or a factor "
            f"{_MEMBER_WIDTH}.",
            "Add skies. If a fit fails too, the observation lies where the estimators extrapolate.",
        )
        yield Picture(
            "likelihood",
            f"members_{self.analysis}",
            "The posterior of each member about the stack's mean, as Gaussians of the "
            "same covariance.",
            partial(
                posterior_figures.ellipses,
                self.subject.prior.plane,
                ["stack", *MEMBERS],
                offsets,
                covariances,
            ),
            self.analysis,
        )


class Draws(AnalysisStudy):
    """The residuals of unseen mocks among those that the likelihood draws at their parameters."""

    name, title, p_values = "estimators", "likelihood_draws", 1

    @property
    def obstacle(self) -> str | None:
        skies = [cases.skies for _, cases in self.subject.noise_trials]
        return too_few(skies, FEWEST_SKIES, FEWEST_MOCKS, MORE_TESTS)

    def parts(self) -> list[Part]:
        return [((self.subject.digest, "draws"), self._ranks)]

    def _ranks(self) -> Weights:
        rng, rows = self.rng(), []
        for likelihood, cases in self.subject.noise_trials:
            own = likelihood.residuals(self.subject.summarise(cases.vectors), cases.truths)
            drawn = np.array([likelihood.draw_residuals(cases.truths, rng) for _ in range(_DRAWS)])
            below = np.column_stack(
                [np.sum(np.sum(drawn**2, 2) < np.sum(own**2, 1), 0), np.sum(drawn < own, 0)]
            )
            rows.append(
                (
                    own,
                    drawn[:4].swapaxes(0, 1),
                    (below + rng.random(below.shape)) / (_DRAWS + 1),
                    cases.skies,
                )
            )
        joined = map(np.concatenate, zip(*rows, strict=True))
        return dict(zip(("residuals", "drawn", "ranks", "skies"), joined, strict=True))

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        (arrays,) = found
        skies = arrays["skies"]
        length, *each = (Calibration.of(r, np.ones(len(skies)), skies) for r in arrays["ranks"].T)
        yield self.by_chance(
            "likelihood_draws",
            min(2 * length.p_value, 2 * len(each) * min(one.p_value for one in each), 1),
            smallest_p,
            f"Ranks of {len(skies)} unseen mocks among draws, in {len(each)} residuals "
            "and their length.",
            "Add skies, or use fewer summaries. A Gaussian likelihood may need other entries.",
        )
        yield Picture(
            "likelihood",
            f"residuals_{self.analysis}",
            "Whitened residuals of unseen mocks, and of draws from the likelihood at "
            "their parameters.",
            partial(calibration_figures.residuals, arrays["residuals"], arrays["drawn"]),
            self.analysis,
        )
