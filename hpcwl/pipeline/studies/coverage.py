"""Coverage on held-out mocks, and the fit of the observation's summaries judged by theirs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property, partial

import numpy as np

from hpcwl.arrays import Floats, Ints
from hpcwl.inference.preparation import Weights
from hpcwl.inference.priors import Prior
from hpcwl.pipeline.models import Likelihood, Model
from hpcwl.pipeline.studies.base import Part
from hpcwl.pipeline.studies.subjects import MORE_TESTS, AnalysisStudy, Cases, too_few
from hpcwl.report import calibration_figures
from hpcwl.report.content import Item, Picture, Row, Table
from hpcwl.validation.calibration import FEWEST_SKIES, Calibration
from hpcwl.validation.coverage import truth_quantiles
from hpcwl.validation.shifts import figure_of_merit
from hpcwl.validation.significance import FEWEST_MOCKS, p_value

_MOCKS_IN_PART = 25
_MOST_UNRESOLVED = 0.02
_COVERAGE = Table(
    "coverage",
    "coverage",
    "Coverage",
    "How often regions of 68% and 95% hold the truth, in per cent. A parameter's regions are its "
    "central intervals. Effective mocks allow for shared skies and for weights.",
)
_FORECAST = Table(
    "constraints",
    "test_posteriors",
    "Posteriors of the test mocks",
    "A bias is the mean of (posterior mean - truth) / standard deviation. The percentages are how "
    "often regions of the plane hold the truth.",
)


@dataclass(frozen=True)
class Located:
    """A row for each test mock whose posterior could be sampled."""

    skies: Ints
    weights: Floats
    best: Floats  # Its highest log-likelihood.
    regions: Floats
    tarp: Floats
    ranks: Floats  # (mocks, free parameters)
    pulls: Floats  # (mocks, the plane's parameters)
    merits: Floats

    @classmethod
    def of(cls, parts: list[Weights]) -> "Located":
        filled = [part for part in parts if "skies" in part]
        return cls(*(np.concatenate([part[f.name] for part in filled]) for f in fields(cls)))

    def calibrated(self, levels: Floats) -> Calibration:
        return Calibration.of(levels, self.weights, self.skies)

    def cells(self, plane: Sequence[str]) -> dict[str, float]:
        median = np.quantile(self.merits, 0.5, weights=self.weights, method="inverted_cdf")
        biases = np.average(self.pulls, axis=0, weights=self.weights)
        covered = _cells(self.calibrated(self.regions))
        return (
            {"median FoM": float(median)}
            | {f"bias of {name}": bias for name, bias in zip(plane, biases.tolist(), strict=True)}
            | {key: covered[key] for key in ("68%", "95%")}
        )


class Coverage(AnalysisStudy):
    name, title, p_values = "coverage", "coverage and fit_summaries", 2

    @property
    def obstacle(self) -> str | None:
        skies = [cases.skies for _, cases in self.subject.trials]
        return too_few(skies, FEWEST_SKIES, FEWEST_MOCKS, MORE_TESTS)

    @cached_property
    def _held(self) -> list[str]:
        """Parameters that the prior or the test mocks fix. Each posterior is given their truth."""
        truths, prior = np.vstack([c.truths for _, c in self.subject.trials]), self.subject.prior
        constant = np.ptp(truths, axis=0) < 1e-12
        return [
            n for n, same in zip(prior.names, constant, strict=True) if same or n in prior.fixed
        ]

    def _prior(self, truth: np.ndarray) -> Prior:
        prior = self.subject.prior
        return prior.given({name: truth[prior.names.index(name)] for name in self._held})

    @cached_property
    def _typical_prior(self) -> Prior:
        return self._prior(self.subject.trials[0][1].truths[0])

    @property
    def plane(self) -> Sequence[str]:
        return self._typical_prior.plane

    def parts(self) -> list[Part]:
        subject = self.subject
        pieces = [
            (likelihood, cases[start : start + _MOCKS_IN_PART])
            for likelihood, cases in subject.trials
            for start in range(0, len(cases), _MOCKS_IN_PART)
        ]
        return [
            ((subject.digest, subject.observed), self._observation),
            *(
                ((subject.digest, n), partial(self.locate, subject.model, *p, n))
                for n, p in enumerate(pieces)
            ),
        ]

    def _observation(self) -> Weights:
        posterior = self.subject.posterior(self.subject.log_likelihood(self.subject.observed, 1))
        return {"best": np.array(posterior.best_log_likelihood)}

    def locate(self, model: Model, likelihood: Likelihood, cases: Cases, number: int) -> Weights:
        """The fields of `Located`, and how many mocks were too thin or curved to sample."""
        rng, rows = self.rng(number), []
        for row, summary in enumerate(self.subject.summarise(cases.vectors, model)):
            with suppress(ValueError):
                found = self._place(likelihood, summary, cases.truths[row], rng)
                rows.append((cases.skies[row], cases.weights[row], *found))
        columns = zip(fields(Located), zip(*rows, strict=True), strict=False)
        return {f.name: np.array(x) for f, x in columns} | {
            "lost": np.array(len(cases) - len(rows))
        }

    def _place(
        self, likelihood: Likelihood, summary: Floats, truths: Floats, rng: np.random.Generator
    ) -> tuple:
        prior = self._prior(truths)
        truth, plane = truths[[prior.names.index(n) for n in prior.free]], prior.plane_columns

        def given(own: Floats, points: Floats) -> Floats:
            return likelihood.log_likelihood(own, prior.complete(points))

        one = truth_quantiles(given, [summary], [truth], prior.distributions, rng, plane=plane)
        pulls = ((one.means - truth) / one.stds)[0, plane]
        merit = figure_of_merit(one.covariances[0][np.ix_(plane, plane)])
        return (
            one.best_log_likelihood[0],
            one.regions[0],
            one.tarp[0],
            one.quantiles[0],
            pulls,
            merit,
        )

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        tried = sum(len(cases) for _, cases in self.subject.trials)
        if (lost := sum(int(part["lost"]) for part in found[1:]) / tried) > _MOST_UNRESOLVED:
            detail = "The share of test posteriors too thin or curved for importance sampling."
            remedy = "Narrow the priors, or infer fewer parameters."
            yield self.at_most("coverage", lost, _MOST_UNRESOLVED, detail, remedy)
            return
        located, prior = Located.of(found[1:]), self._typical_prior
        skies, best, calibrated = located.skies, located.best, located.calibrated
        yield Row(_FORECAST, {"analysis": self.analysis} | located.cells(prior.plane))
        joint = {
            f"region of {', '.join(prior.plane)}": calibrated(located.regions),
            "TARP": calibrated(located.tarp),
        }
        ranked = dict(zip(prior.free, map(calibrated, located.ranks.T), strict=True))
        central = {name: calibrated(abs(2 * one.levels - 1)) for name, one in ranked.items()}
        curves = joint | {f"ranks of {name}": one for name, one in ranked.items()}
        worst = min(curves, key=lambda name: curves[name].p_value)
        source = f"{len(skies)} mocks from {len(set(skies))} skies"
        if not self.subject.plan.tests:
            source += ", moved from the fiducial point along the emulator"
        yield self.by_chance(
            "coverage",
            min(len(curves) * curves[worst].p_value, 1),
            smallest_p,
            f"{source}. Furthest from calibrated: {worst}.",
            "Add skies, or use fewer summaries or parameters.",
        )
        for name, curve in (joint | central).items():
            yield Row(_COVERAGE, {"analysis": self.analysis, "of": name} | _cells(curve))
        yield Picture(
            "coverage",
            f"coverage_{self.analysis}",
            f"Coverage of {source}. The dark band holds 68% of calibrated curves at each level; "
            "a curve that leaves the light band at a marked level fails.",
            partial(calibration_figures.coverage, joint, ranked, smallest_p / len(curves)),
            self.analysis,
        )
        distances = np.sqrt(2 * np.maximum(best.max() - np.append(best, found[0]["best"]), 0))
        yield self.by_chance(
            "fit_summaries",
            p_value(distances[-1], distances[:-1], skies),
            smallest_p,
            "The best likelihood of the observation's summaries, among those of the test mocks.",
            "The model cannot make these summaries: see misspecification, or widen the suite.",
        )


def _cells(curve: Calibration) -> dict[str, float]:
    low, high = 100 * curve.covered(np.array([0.68, 0.95]))
    return {
        "68%": low,
        "error of 68%": 100 * curve.error(0.68),
        "95%": high,
        "error of 95%": 100 * curve.error(0.95),
        "effective mocks": round(curve.effective_mocks),
    }
