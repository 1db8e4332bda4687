"""The mean of an independent suite, analysed as data: Gatti et al. (2023), section VI."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hpcwl.inference.preparation import Weights
from hpcwl.inference.priors import with_derived
from hpcwl.inference.sampling import best_fit
from hpcwl.pipeline.studies.base import Part, Study
from hpcwl.pipeline.studies.subjects import Subject
from hpcwl.report import posterior_figures
from hpcwl.report.content import Item, Picture, Row, Table
from hpcwl.validation.shifts import figure_of_merit, sigmas

# What a likelihood from finitely many skies may be off by, and how far a mean's noise may reach.
_ALLOWED_SIGMAS, _NOISE_REACH = 0.5, 4.0
_MOST_DRAWN = 6
_GAINS = Table(
    "constraints",
    "gains",
    "Errors on an independent suite",
    "Standard deviations for the mean of the suite's mocks, and gains over the two-point analysis.",
)


class Recovery(Study):
    name = title = "recovery"

    def __init__(self, subjects: Sequence[Subject], suite: str) -> None:
        self.subjects, self.suite, self.evidence = subjects, suite, subjects[0].evidence
        self.mocks = self.evidence.plan.validation.recovery[suite]

    def parts(self) -> list[Part]:
        source = self.evidence.digest_of(self.mocks)
        return [
            ((one.name, one.digest, source), partial(self._recover, one)) for one in self.subjects
        ]

    def _recover(self, subject: Subject) -> Weights:
        cases, prior = subject.cases(self.mocks), subject.prior
        truth = dict(zip(prior.names, cases.truths.mean(0), strict=True))
        given = subject.log_likelihood(cases.vectors.mean(0), len(cases))
        posterior = subject.posterior(given)
        mean, covariance = subject.in_plane(posterior)
        # Marginal means follow the prior's volume, so the verdict rests on the peak.
        others = prior.given({name: truth[name] for name in prior.free if name not in prior.plane})
        order = [prior.plane.index(name) for name in others.free]
        scale = np.sqrt(np.diag(covariance))[order]
        peak = best_fit(others.of_free(given), others.distributions, mean[order], scale)
        true = np.array([truth[name] for name in prior.plane])
        values = with_derived(prior, posterior.points)
        variances = np.diag(np.atleast_2d(np.cov([*values.values()], aweights=posterior.weights)))
        return {
            "peak": peak[np.argsort(order)] - true,
            "mean": mean - true,
            "covariance": covariance,
            "names": np.array(list(values)),
            "errors": np.sqrt(variances),
        }

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        plan = self.evidence.plan
        independent = self.mocks.independent(plan.survey.layout.sky_fraction)
        limit = _ALLOWED_SIGMAS + _NOISE_REACH / np.sqrt(independent)
        results = {one.name: arrays for one, arrays in zip(self.subjects, found, strict=True)}
        baseline = _columns(results[str(plan.two_point)]) if plan.two_point in results else {}
        for name, arrays in results.items():
            peak, mean = (sigmas(arrays[key], arrays["covariance"]) for key in ("peak", "mean"))
            check = self.at_most(
                "recovery",
                peak,
                limit,
                f"Sigmas from the truth to the peak, for the mean of {len(self.mocks.rows)} mocks. "
                f"The posterior mean is {mean:.2f} away.",
                "The two suites differ: compare their spectra, resolution and nuisance parameters.",
                self.suite,
            )
            yield replace(check, analysis=name)
            cells: dict[str, object] = {"suite": self.suite, "analysis": name}
            for key, value in _columns(arrays).items():
                cells[key] = value
                if key in baseline and name != plan.two_point:
                    change = value / baseline[key] - 1
                    cells[key] = (value, change if key == "FoM" else -change)
            yield Row(_GAINS, cells)
        plane = self.subjects[0].prior.plane
        drawn = [one.name for one in self.subjects if one.prior.plane == plane][:_MOST_DRAWN]
        means, covariances = (
            [results[name][key] for name in drawn] for key in ("mean", "covariance")
        )
        yield Picture(
            "constraints",
            f"recovery_{self.suite}",
            f"Posteriors of the mean of suite {self.suite} about its truth, as Gaussians.",
            partial(posterior_figures.ellipses, plane, drawn, means, covariances),
        )


def _columns(arrays: Weights) -> dict[str, float]:
    errors = dict(zip(arrays["names"].tolist(), arrays["errors"].tolist(), strict=True))
    return errors | (
        {"FoM": figure_of_merit(arrays["covariance"])} if len(arrays["mean"]) > 1 else {}
    )
