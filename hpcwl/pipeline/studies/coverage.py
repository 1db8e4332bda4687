"""Coverage on held-out mocks, and the fit of the observation's summaries judged by theirs."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from hpcwl.inference.preparation import Weights
from hpcwl.inference.priors import LogLikelihood, Prior
from hpcwl.pipeline.models import Likelihood
from hpcwl.pipeline.studies.base import Part
from hpcwl.pipeline.studies.subjects import MORE_TESTS, AnalysisStudy, Cases, too_few
from hpcwl.report import calibration_figures
from hpcwl.report.content import Item, Picture, Row, Table
from hpcwl.validation.calibration import FEWEST_SKIES, Calibration
from hpcwl.validation.coverage import truth_quantiles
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

    def parts(self) -> list[Part]:
        subject = self.subject
        pieces = [
            (likelihood, cases[start : start + _MOCKS_IN_PART])
            for likelihood, cases in subject.trials
            for start in range(0, len(cases), _MOCKS_IN_PART)
        ]
        return [
            ((subject.digest, subject.observed), self._observation),
            *(((subject.digest, n), partial(self._locate, *p, n)) for n, p in enumerate(pieces)),
        ]

    def _observation(self) -> Weights:
        posterior = self.subject.posterior(self.subject.log_likelihood(self.subject.observed, 1))
        return {"best": np.array(posterior.best_log_likelihood)}

    def _locate(self, likelihood: Likelihood, cases: Cases, number: int) -> Weights:
        rng, rows = self.rng(number), []
        for summary, truth in zip(self.subject.summarise(cases.vectors), cases.truths, strict=True):
            prior = self._prior(truth)
            given: LogLikelihood = prior.of_free(partial(likelihood.log_likelihood, summary))
            rows.append(np.full(len(prior.free) + 3, np.nan))
            with suppress(ValueError):  # Too thin to sample. Such mocks are counted.
                one = truth_quantiles(
                    lambda _, points, given=given: given(points),  # type: ignore[misc]
                    [summary],
                    [[truth[prior.names.index(name)] for name in prior.free]],
                    prior.distributions,
                    rng,
                    plane=prior.plane_columns,
                )
                rows[-1] = np.r_[one.best_log_likelihood, one.regions, one.tarp, one.quantiles[0]]
        return {"rows": np.column_stack([cases.skies, cases.weights, rows])}

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        rows = np.vstack([part["rows"] for part in found[1:]])
        resolved = np.isfinite(rows[:, 2])
        if (lost := 1 - resolved.mean()) > _MOST_UNRESOLVED:
            detail = "The share of test posteriors too thin or curved for importance sampling."
            remedy = "Narrow the priors, or infer fewer parameters."
            yield self.at_most("coverage", lost, _MOST_UNRESOLVED, detail, remedy)
            return
        skies, weights, best, regions, tarp, *ranks = rows[resolved].T
        prior = self._prior(self.subject.trials[0][1].truths[0])
        calibrated = partial(Calibration.of, weights=weights, skies=skies)
        joint = {
            f"region of {', '.join(prior.plane)}": calibrated(regions),
            "TARP": calibrated(tarp),
        }
        ranked = dict(zip(prior.free, map(calibrated, ranks), strict=True))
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
