"""The `train` stage: dedicated ranks share out the compressors, then the likelihoods.

A model's file is named by a digest of all that it was made from. Analyses therefore share
their compressors, and a second run trains only what has changed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcwl.arrays import Floats, Ints, Singles
from hpcwl.formats.store import checksums
from hpcwl.inference.compression import train_linear, train_moped, train_neural
from hpcwl.inference.joint import train_joint
from hpcwl.inference.likelihood import MEMBERS
from hpcwl.inference.preparation import Weights
from hpcwl.parallel.world import Team
from hpcwl.pipeline.analyses import AnalysisPlan, NeuralMocks
from hpcwl.pipeline.gaussian import GaussianMocks, fit_gaussian
from hpcwl.pipeline.jobs import Jobs, share_out
from hpcwl.pipeline.models import Compressor, Model, digest, save_weights, summarise
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.suites import Mocks
from hpcwl.statistics.base import Label
from hpcwl.streams import stream

# Raise this with any change to the code that trains other models from the same mocks.
TRAINING_NUMERICS = 1
_FOLDS = 5


class Training(NamedTuple):
    """The jobs of both steps, and the models that their files make up."""

    compressors: Jobs
    likelihoods: Jobs
    models: dict[str, Model]


def training_jobs(plan: Plan, vectors: Singles, folder: Path, rank: int) -> Training:
    jobs, device = Training({}, {}, {}), partial(_device, plan.deck.inference.device, rank)
    for name, analysis in plan.analyses.items():
        trainer = _Trainer(plan, analysis, vectors, folder, device)
        if isinstance(analysis.mocks, GaussianMocks):
            jobs.models[name] = trainer.gaussian(analysis.mocks, jobs.likelihoods)
        else:
            jobs.models[name] = trainer.neural(analysis.mocks, jobs.compressors, jobs.likelihoods)
    return jobs


def train(plan: Plan, vectors: Singles, folder: Path, team: Team) -> None:
    """Train what is missing from `folder`, and write each analysis's index."""
    compressors, likelihoods, models = training_jobs(plan, vectors, folder, team.node.rank)
    share_out("compressors", compressors, folder, team)
    share_out("likelihoods", likelihoods, folder, team)
    if team.is_root:
        for name, model in models.items():
            model.save(name)
            if constant := _constant(plan, plan.analyses[name], vectors):
                print(
                    f"{name} ignores {len(constant)} entries that never vary, first {constant[0]}",
                    flush=True,
                )
    team.wait()


def train_alone(plan: Plan, analysis: AnalysisPlan, vectors: Singles, folder: Path) -> Model:
    """Train all of one analysis in this process."""
    jobs = training_jobs(replace(plan, analyses={analysis.name: analysis}), vectors, folder, 0)
    for file, job in (jobs.compressors | jobs.likelihoods).items():
        if not (folder / file).exists():
            save_weights(folder / file, job())
    return jobs.models[analysis.name]


def _constant(plan: Plan, analysis: AnalysisPlan, vectors: Singles) -> list[Label]:
    entries = analysis.entries
    same = np.ptp(plan.vectors_of(analysis.scattered, vectors)[:, entries], axis=0) == 0
    return [plan.vector.labels[entry] for entry in entries[same]]


def _device(choice: str, rank: int) -> str:
    import torch  # It takes seconds, so only ranks that train a network import it.

    if choice == "cpu" or not torch.cuda.is_available():
        return "cpu" if choice == "auto" else choice
    torch.cuda.set_device(rank % torch.cuda.device_count())
    return "cuda"


@dataclass(frozen=True)
class _Trainer:
    """Names the models of one analysis and adds the jobs that make them."""

    plan: Plan
    analysis: AnalysisPlan
    vectors: Singles
    folder: Path
    device: Callable[[], str]

    def gaussian(self, mocks: GaussianMocks, jobs: Jobs) -> Model:
        entries = self.analysis.entries
        forms = {name: (form, [*pairs]) for name, (form, pairs) in mocks.responses.items()}
        sources = map(self._digest, mocks.all_mocks())
        file = f"gaussian-{digest(*sources, entries, mocks.parameters, mocks.order, forms)}.npz"
        positive = np.array([self.plan.vector.labels[entry].positive for entry in entries])
        jobs[file] = partial(fit_gaussian, mocks, partial(self._vectors, entries=entries), positive)
        return Model(self.folder, list(mocks.parameters), [], [file], entries.tolist())

    def neural(self, mocks: NeuralMocks, compressor_jobs: Jobs, member_jobs: Jobs) -> Model:
        options, unseen = self.analysis.options, self.analysis.for_likelihood
        if options.split == "folds":
            compressors = []
            for fold in range(_FOLDS):
                skies = np.unique(unseen.skies)[fold::_FOLDS]
                rest = Mocks(unseen.suite, unseen.rows[~np.isin(unseen.skies, skies)])
                (one,) = self._compressors(rest, compressor_jobs)
                compressors.append(replace(one, fold=skies.tolist()))
        else:
            compressors = self._compressors(mocks.compressor, compressor_jobs)
        source = digest(self._digest(unseen), compressors, options.max_epochs, options.tempered)
        files = {f"{name}-{source}.npz": name for name in MEMBERS}
        for file, name in files.items():
            member_jobs[file] = partial(self._member, unseen, name, compressors)
        return Model(self.folder, list(self.analysis.parameters), compressors, list(files))

    def _compressors(self, mocks: Mocks, jobs: Jobs) -> list[Compressor]:
        analysis, epochs = self.analysis, self.analysis.options.max_epochs
        source, compressors = self._digest(mocks), []
        if (kind := analysis.options.compressor) == "joint":
            file = f"joint-{digest(source, analysis.parameters, epochs, *analysis.groups)}.npz"
            jobs[file] = partial(self._joint, mocks)
            compressors.append(Compressor(file, analysis.entries.tolist()))
        elif kind != "neural":
            file = f"{kind}-{digest(source, analysis.parameters, *analysis.groups)}.npz"
            jobs[file] = partial(self._linear, mocks)
            compressors.append(Compressor(file, analysis.entries.tolist()))
        else:
            for entries, name in product(analysis.groups, analysis.parameters):
                file = f"network-{name}-{digest(source, entries, epochs)}.npz"
                jobs[file] = partial(self._network, mocks, entries, name, epochs=epochs)
                compressors.append(Compressor(file, entries.tolist()))
        return compressors

    @property
    def _seed(self) -> int:
        seed, other = self.plan.deck.seed, self.analysis.options.training_seed
        return seed if other is None else int(stream(seed, other, "training").integers(1 << 62))

    def _rows(self, mocks: Mocks) -> Singles:
        return self.plan.vectors_of(mocks, self.vectors)

    def _vectors(self, mocks: Mocks, entries: Ints) -> Floats:
        return self._rows(mocks)[:, entries].astype(np.float64)

    def _digest(self, mocks: Mocks) -> str:
        suite, contents = mocks.suite, checksums(self._rows(mocks))
        index, parameters = suite.index[mocks.rows], suite.parameters[mocks.rows]
        return digest(TRAINING_NUMERICS, self._seed, index, parameters, contents)

    def _linear(self, mocks: Mocks) -> Weights:
        analysis, rng = self.analysis, stream(self._seed, "linear compressor")
        data = (
            self._vectors(mocks, analysis.entries),
            mocks.values(analysis.parameters),
            mocks.skies,
        )
        if analysis.options.compressor == "moped":
            return train_moped(*data, rng)
        return train_linear(*data, analysis.group_numbers, rng)

    def _joint(self, mocks: Mocks) -> Weights:
        analysis, labels = self.analysis, self.plan.vector.labels
        shared = mocks.shared_values
        others = [name for name in mocks.suite.beside(analysis.parameters) if name not in shared]
        return train_joint(
            self._vectors(mocks, analysis.entries),
            mocks.values(analysis.parameters),
            mocks.values(others) if others else np.empty((len(mocks.rows), 0)),
            mocks.skies,
            stream(self._seed, "joint compressor"),
            positive=np.array([labels[entry].positive for entry in analysis.entries]),
            groups=analysis.group_numbers,
            device=self.device(),
            max_epochs=analysis.options.max_epochs,
        )

    def _network(self, mocks: Mocks, entries: Ints, parameter: str, epochs: int) -> Weights:
        return train_neural(
            self._vectors(mocks, entries),
            mocks.values([parameter])[:, 0],
            mocks.skies,
            stream(self._seed, digest(entries), parameter, "network"),
            device=self.device(),
            max_epochs=epochs,
        )

    def _member(self, mocks: Mocks, name: str, compressors: list[Compressor]) -> Weights:
        from hpcwl.inference.density import train_member

        return train_member(
            name,
            summarise(self.folder, compressors, self._rows(mocks), mocks.skies),
            mocks.values(self.analysis.parameters),
            mocks.skies,
            stream(self._seed, name, "density estimator"),
            device=self.device(),
            max_epochs=self.analysis.options.max_epochs,
            split_seed=self._seed,
            tempered=self.analysis.options.tempered,
        )
