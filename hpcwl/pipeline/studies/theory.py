"""Mocks and the learnt likelihood against halofit: Gatti et al. (2023), Figures 1 and 9."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from hpcwl.arrays import Floats, Ints
from hpcwl.inference.preparation import Weights
from hpcwl.inference.ridge import Trend
from hpcwl.inference.surrogate import Surrogate, whitening
from hpcwl.pipeline.flat_survey import FlatSurvey
from hpcwl.pipeline.sphere_survey import SphereSurvey
from hpcwl.pipeline.studies.base import Part
from hpcwl.pipeline.studies.subjects import AnalysisStudy
from hpcwl.pipeline.suites import Mocks
from hpcwl.report import posterior_figures, vector_figures
from hpcwl.report.content import Item, Picture, Row, Table
from hpcwl.skies.lensing import alignment_factor
from hpcwl.theory.cosmology import background, matter_power
from hpcwl.theory.limber import LightCone
from hpcwl.validation import pseudo_spectra
from hpcwl.validation.pseudo_spectra import Coupling
from hpcwl.validation.shifts import disagreement

_SKIES, _MOCKS_A_SKY, _SKIES_IN_PART = 64, 16, 4
_LARGEST_SHIFT, _LARGEST_WIDTH = 0.3, 0.15
# Halofit itself is good to about this share; the mocks' mean may also stray by so many errors.
_HALOFIT_ERROR, _NOISE_REACH = 0.05, 4.0
_POSTERIORS = Table(
    "theory",
    "theory",
    "Theory against the mocks' likelihood",
    "Both analyse the theory vector at the prior's centre. Theory has a Gaussian covariance.",
)


class Theory(AnalysisStudy):
    name = title = "theory"

    @cached_property
    def _mocks(self) -> Mocks:
        suite = self.subject.plan.suite
        first = np.isin(suite.index["sky"], np.unique(suite.index["sky"])[:_SKIES])
        return Mocks(suite, np.flatnonzero(first)).spread(_SKIES * _MOCKS_A_SKY)

    @cached_property
    def _edges(self) -> Ints:
        power = self.evidence.plan.deck.statistics.power
        assert power
        return power.edges()

    def parts(self) -> list[Part]:
        mocks, skies = self._mocks, np.unique(self._mocks.skies)
        groups = np.array_split(skies, -(-len(skies) // _SKIES_IN_PART))
        pieces = [Mocks(mocks.suite, mocks.rows[np.isin(mocks.skies, group)]) for group in groups]
        return [
            ((self.evidence.digest_of(mocks), "coupling"), self._coupling),
            *(
                ((self.evidence.digest_of(piece),), partial(self._spectra, piece))
                for piece in pieces
            ),
        ]

    def _coupling(self) -> Weights:
        survey = self.evidence.plan.survey
        if isinstance(survey, FlatSurvey):
            return vars(
                pseudo_spectra.flat_coupling(survey.layout, survey.fields, self._edges, self.rng())
            )
        assert isinstance(survey, SphereSurvey)
        observed, variance = (
            np.array([getattr(n, key) for n in survey.noise]) for key in ("observed", "variance")
        )
        return vars(
            pseudo_spectra.sphere_coupling(
                survey.layout, survey.sky_lmax, observed, variance, self._edges
            )
        )

    def _spectra(self, mocks: Mocks) -> Weights:
        """Limber spectra at each mock's own parameters, with NLA alignment."""
        suite, layout, found = mocks.suite, self.evidence.plan.survey.layout, []
        ell = pseudo_spectra.multipoles(layout)
        for sky in np.unique(mocks.skies):
            rows = mocks.rows[mocks.skies == sky]
            viewings, cosmology = [suite.viewing(row) for row in rows], suite.cosmology(rows[0])
            z_max = max(sources.z.max() for viewing in viewings for sources in viewing.sources)
            power = matter_power(cosmology, z_max=z_max, lmax=int(min(self._edges[-1], 1000)))
            cone = LightCone.of(space := background(cosmology), power, z_max, ell)
            for viewing in viewings:
                weights = [
                    (1 + m)
                    * cone.weights(
                        s.z, s.share, alignment_factor(s.z, viewing.a_ia, viewing.eta_ia, space)
                    )
                    for s, m in zip(viewing.sources, viewing.m, strict=True)
                ]
                found.append(cone.spectra(np.array(weights)))
        return {"spectra": np.array(found)}

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        coupling, labels = Coupling(**found[0]), self.subject.labels
        signal = np.array([coupling.signal(one) for part in found[1:] for one in part["spectra"]])
        entries = np.array(
            [(*np.subtract(l.bins, 1), self._edges.searchsorted(l.scales[0])) for l in labels]
        )
        yield from self._suite_spectra(coupling, signal, entries)
        yield from self._posteriors(coupling, signal, entries)

    def _suite_spectra(self, coupling: Coupling, signal: Floats, entries: Ints) -> Iterator[Item]:
        labels, chosen = self.subject.labels, tuple(entries.T)
        expected = signal.mean(0)[chosen]
        ratios = (self.subject.vectors_of(self._mocks).mean(0) - coupling.noise[chosen]) / expected
        independent = self._mocks.independent(self.evidence.plan.survey.layout.sky_fraction)
        variance = np.mean(
            [np.diag(coupling.covariance(one, entries)) for one in signal[:: _MOCKS_A_SKY + 1]], 0
        )
        errors = np.sqrt(variance / independent) / abs(expected)
        beyond = abs(ratios - 1) - _NOISE_REACH * errors
        worst = beyond.argmax()
        yield self.at_most(
            "suite_spectra",
            max(beyond[worst], 0),
            _HALOFIT_ERROR,
            f"The relative error beyond noise. Worst: {labels[worst]}, at {ratios[worst]:.3f} "
            f"+- {errors[worst]:.3f} of theory.",
            "Check the suite's cosmologies, redshifts and resolution, or lower lmax.",
        )
        yield Picture(
            "theory",
            "suite_spectra",
            f"Mean pseudo-spectra of {len(signal)} mocks, less noise, over halofit at "
            "their own parameters.",
            partial(vector_figures.spectrum_ratios, labels, ratios, errors, _HALOFIT_ERROR),
        )

    def _posteriors(self, coupling: Coupling, signal: Floats, entries: Ints) -> Iterator[Item]:
        subject, prior, chosen = self.subject, self.subject.prior, tuple(entries.T)
        flat = signal.reshape(len(signal), -1)
        trend, unexplained = Trend.fit(
            self._mocks.values(prior.names), flat, self._mocks.skies, self.rng("trend")
        )
        columns = np.ravel_multi_index(chosen, signal.shape[1:])
        centre = prior.complete(
            np.array([[one.quantile(np.array(0.5)) for one in prior.distributions]])
        )
        # Parameters that are not inferred are marginalised as further Gaussian scatter.
        covariance = coupling.covariance(trend(centre).reshape(signal.shape[1:]), entries)
        covariance += np.cov(unexplained[:, columns].T)

        def mean(parameters: Floats) -> Floats:
            return trend(parameters)[:, columns] + coupling.noise[chosen]

        theory, vector = Surrogate(np.asarray, mean, whitening(covariance)), mean(centre)[0]
        both = partial(theory.log_likelihood, vector), subject.log_likelihood(vector, 1 << 30)
        means, covariances = zip(
            *(subject.in_plane(subject.posterior(one)) for one in both), strict=True
        )
        shift, ratio = disagreement(means[1] - means[0], covariances[1], covariances[0])
        yield self.at_most(
            "theory",
            max(shift / _LARGEST_SHIFT, abs(ratio - 1) / _LARGEST_WIDTH),
            1,
            f"The mocks' posterior is {shift:.2f} sigma from theory's and {ratio:.2f} "
            "times as wide. "
            f"The value is the share used of {_LARGEST_SHIFT} sigma or {_LARGEST_WIDTH:.0%}.",
            "See suite_spectra. If it passes, add skies or use fewer bands.",
        )
        names = "theory", "mocks"
        for name, centres, own in zip(names, means, covariances, strict=True):
            cells: dict[str, object] = {"likelihood from": name}
            for key, x, error in zip(prior.plane, centres, np.sqrt(np.diag(own)), strict=True):
                cells |= {key: x, f"error of {key}": error}
            yield Row(_POSTERIORS, cells)
        truth = centre[0, [prior.names.index(name) for name in prior.plane]]
        yield Picture(
            "theory",
            "theory",
            "Both posteriors about the truth, as Gaussians of the same covariance.",
            partial(
                posterior_figures.ellipses, prior.plane, names, np.array(means) - truth, covariances
            ),
        )
