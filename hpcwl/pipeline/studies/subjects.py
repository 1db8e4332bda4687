"""An analysis under test, with the mocks that each kind of likelihood can be tested on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hpcwl.arrays import Flags, Floats, Ints
from hpcwl.inference.compression import compress, train_linear
from hpcwl.inference.gaussian import SPARE_MOCKS, GaussianLikelihood, whitening_of
from hpcwl.inference.importance import Posterior, weighted_posterior
from hpcwl.inference.preparation import Weights, sky_folds
from hpcwl.inference.priors import LogLikelihood
from hpcwl.inference.surrogate import Surrogate
from hpcwl.pipeline.analyses import AnalysisPlan, NeuralMocks
from hpcwl.pipeline.models import Likelihood, Model, digest
from hpcwl.pipeline.studies.base import Evidence, Study
from hpcwl.pipeline.suites import Mocks
from hpcwl.streams import stream
from hpcwl.validation.calibration import prior_weights

_MOST_IN_SAMPLE, _MOST_UNSEEN = 4000, 500
_FOLDS = 10
MORE_TESTS = "They must be held out: add skies, raise test_share, or name a test_suite."
_PRECISE_SAMPLES = 4000


@dataclass(frozen=True)
class Cases:
    """Vectors of an analysis's entries, with all its parameters."""

    vectors: Floats
    truths: Floats
    skies: Ints
    weights: Floats  # They make the truths draws from the prior.

    def __getitem__(self, rows: Flags | Ints | slice) -> "Cases":
        return Cases(*(values[rows] for values in vars(self).values()))

    def __len__(self) -> int:
        return len(self.skies)


Trial = tuple[Likelihood, Cases]
"""A likelihood, and cases that took no part in it."""


class Subject(ABC):
    """All that the studies of one analysis share."""

    def __init__(self, evidence: Evidence, analysis: AnalysisPlan) -> None:
        self.evidence, self.plan, self.name = evidence, analysis, analysis.name
        self.prior, self.entries = analysis.prior, analysis.entries
        self.model = Model.load(evidence.folder / "models", analysis.name)
        self.labels = [evidence.plan.vector.labels[entry] for entry in self.entries]
        self.observed = evidence.observed[self.entries]
        tests = analysis.tests and evidence.digest_of(analysis.tests)
        most = evidence.plan.deck.validation.test_mocks
        self.digest = digest(self.model.members, self.prior, tests, most)

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.model.likelihood()

    def summarise(
        self, vectors: Floats, model: Model | None = None, skies: Ints | None = None
    ) -> Floats:
        whole = np.zeros((*vectors.shape[:-1], len(self.evidence.observed)))
        whole[..., self.entries] = vectors
        return (model or self.model).summarise(whole, skies)

    def vectors_of(self, mocks: Mocks) -> Floats:
        return self.evidence.vectors_of(mocks)[:, self.entries]

    def log_likelihood(self, vector: Floats, averaged: int) -> LogLikelihood:
        """Of all parameters, given a vector that is the mean of `averaged` mocks."""
        return partial(self.likelihood.log_likelihood, self.summarise(vector), averaged=averaged)

    def posterior(self, log_likelihood: LogLikelihood) -> Posterior:
        """Always from the same random numbers, so that differences carry little noise."""
        rng = self.rng("posterior")
        return weighted_posterior(
            self.prior.of_free(log_likelihood), self.prior.distributions, rng, _PRECISE_SAMPLES
        )

    def in_plane(self, posterior: Posterior) -> tuple[Floats, Floats]:
        """The mean and covariance of the plane's parameters."""
        columns = self.prior.plane_columns
        return posterior.mean[columns], posterior.covariance[np.ix_(columns, columns)]

    def rng(self, purpose: str) -> np.random.Generator:
        return stream(self.evidence.plan.deck.seed, self.name, purpose)

    def cases(self, mocks: Mocks) -> Cases:
        """A parameter that the suite does not store is a response to a variant, and is 0."""
        suite, names = mocks.suite, self.prior.names
        stored = suite.parameters.dtype.names or ()
        everywhere = np.column_stack(
            [suite.parameters[n] if n in stored else np.zeros(len(suite.index)) for n in names]
        )
        unlike = [
            name
            for name in self.prior.free
            if name in stored
            and suite.varies(name)
            and suite.drawn_from(name) != self.plan.options.priors[name]
        ]
        weights = prior_weights(
            everywhere[:, [names.index(name) for name in unlike]],
            [self.prior.free[n] for n in unlike],
        )
        return Cases(
            self.vectors_of(mocks), everywhere[mocks.rows], mocks.skies, weights[mocks.rows]
        )

    @cached_property
    def trials(self) -> list[Trial]:
        """For coverage: the test mocks that lie inside the prior."""
        if not (tests := self.plan.tests):
            return []
        inside = Mocks(tests.suite, tests.rows[self.cases(tests).weights > 0])
        most = self.evidence.plan.deck.validation.test_mocks
        return [(self.likelihood, self.cases(inside.spread(most)))]

    @property
    def noise_trials(self) -> list[Trial]:
        """Those whose scatter the likelihood claims to describe."""
        return self.trials

    @property
    @abstractmethod
    def sample(self) -> Cases:
        """Many vectors from across the prior, for checks that use no trained model."""

    @property
    @abstractmethod
    def unseen(self) -> list[Cases]:
        """Sets of cases for testing the `surrogates`."""

    @abstractmethod
    def surrogates(self, kept: Ints) -> tuple[Surrogate, list[Surrogate]]:
        """A quick stand-in for the analysis cut to some entries, and one for each `unseen` set."""


class NeuralSubject(Subject):
    """Tested on skies that were kept out of training."""

    @property
    def mocks(self) -> NeuralMocks:
        assert isinstance(self.plan.mocks, NeuralMocks)
        return self.plan.mocks

    @cached_property
    def sample(self) -> Cases:
        return self.cases(self.plan.scattered.spread(_MOST_IN_SAMPLE))

    @cached_property
    def unseen(self) -> list[Cases]:
        """By the compressor, at least. A Gaussian of a few summaries can hardly overfit."""
        tests = self.plan.tests
        mocks = tests if tests and tests.suite is self.plan.suite else self.mocks.likelihood
        return [self.cases(mocks.spread(_MOST_UNSEEN))]

    def surrogates(self, kept: Ints) -> tuple[Surrogate, list[Surrogate]]:
        groups = self.plan.group_numbers[kept]
        one = self.compressed_by(partial(train_linear, groups=groups), kept)
        return one, [one]

    def compressed_by(self, train: Callable[..., Weights], kept: Ints) -> Surrogate:
        cases = self.cases(self.mocks.compressor.spread(_MOST_IN_SAMPLE))
        weights = train(
            cases.vectors[:, kept], cases.truths, cases.skies, rng=self.rng("surrogate")
        )
        return self._gaussian_of(lambda vectors: compress(weights, vectors[..., kept]))

    def compressed_as_trained(self) -> Surrogate:
        fitted = self._gaussian_of(partial(self.summarise, skies=self._for_gaussians.skies))
        return replace(fitted, summarise=self.summarise)

    @cached_property
    def _for_gaussians(self) -> Mocks:
        return self.mocks.likelihood.spread(_MOST_IN_SAMPLE)

    def _gaussian_of(self, summarise: Callable[[Floats], Floats]) -> Surrogate:
        cases = self.cases(self._for_gaussians)
        return Surrogate.fit(summarise, cases.vectors, cases.truths, cases.skies, self.rng("trend"))


class GaussianSubject(Subject):
    """Tested on its fiducial mocks, moved along the emulated mean to draws from the prior.

    Each tenth of them meets a likelihood whose covariance comes from the rest. This cannot show
    errors of the emulator, or a covariance that changes with cosmology; a test suite does.
    """

    @property
    def _whole(self) -> GaussianLikelihood:
        assert isinstance(self.likelihood, GaussianLikelihood)
        return self.likelihood

    @cached_property
    def _fiducial(self) -> Cases:
        return self.cases(self.plan.scattered)

    @cached_property
    def sample(self) -> Cases:
        fiducial = self._fiducial
        truths = self.prior.complete(self.prior.even_draws(len(fiducial), self.rng("truths")))
        vectors = self._whole.mean(truths) + fiducial.vectors - fiducial.vectors.mean(0)
        return Cases(vectors, truths, fiducial.skies, np.ones(len(truths)))

    @cached_property
    def _folds(self) -> list[Flags]:
        skies = self._fiducial.skies
        if len(np.unique(skies)) < 2:
            return []
        folds = sky_folds(skies, _FOLDS, self.rng("folds"))
        enough = len(skies) - np.bincount(folds).max() >= len(self.entries) + SPARE_MOCKS
        return [folds == fold for fold in np.unique(folds) if enough]

    @cached_property
    def noise_trials(self) -> list[Trial]:
        vectors = self._fiducial.vectors
        found: list[Trial] = []
        most = -(-self.evidence.plan.deck.validation.test_mocks // _FOLDS)
        for fold in self._folds:
            others = replace(
                self._whole,
                anchor=self._whole.anchor + vectors[~fold].mean(0) - vectors.mean(0),
                whitening=whitening_of(vectors[~fold]),
                mocks=int(np.sum(~fold)),
            )
            cases = self.sample[fold][:most]
            # The anchor enters by a ratio, and only its error at the fiducial point is wanted.
            moved = others.mean(cases.truths) - self._whole.mean(cases.truths)
            error = others.anchor - self._whole.anchor
            found.append((others, replace(cases, vectors=cases.vectors + moved - error)))
        return found

    @cached_property
    def trials(self) -> list[Trial]:
        return super().trials or self.noise_trials

    @cached_property
    def unseen(self) -> list[Cases]:
        return [self.sample[fold] for fold in self._folds]

    def surrogates(self, kept: Ints) -> tuple[Surrogate, list[Surrogate]]:
        fiducial = self._fiducial.vectors[:, kept]
        whole = Surrogate(
            lambda vectors: vectors[..., kept],
            lambda parameters: self._whole.mean(parameters)[:, kept],
            whitening_of(fiducial),
        )
        return whole, [replace(whole, whitening=whitening_of(fiducial[~f])) for f in self._folds]


def subject_of(evidence: Evidence, analysis: AnalysisPlan) -> Subject:
    neural = isinstance(analysis.mocks, NeuralMocks)
    return (NeuralSubject if neural else GaussianSubject)(evidence, analysis)


class AnalysisStudy(Study):
    """A study of one analysis."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.evidence, self.analysis = subject, subject.evidence, subject.name


def too_few(skies: list[Ints], fewest_skies: int, fewest_mocks: int, remedy: str) -> str | None:
    """The obstacle, if mocks with these skies cannot calibrate a check."""
    joined = np.concatenate([*skies, []])
    if (count := len(np.unique(joined))) >= fewest_skies and len(joined) >= fewest_mocks:
        return None
    return (
        f"It needs {fewest_mocks} mocks from {fewest_skies} skies, and has {len(joined)} from "
        f"{count}. {remedy}"
    )
