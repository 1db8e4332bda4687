"""The `train` stage: dedicated ranks share out the compressors, then the density estimators.

A model's file is named by a digest of all that it was made from. Analyses therefore share
their compressors, and a second run trains only what has changed.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from hpcwl.arrays import Ints, Singles
from hpcwl.inference.compression import constant_entries, train_linear, train_neural
from hpcwl.inference.likelihood import MEMBERS
from hpcwl.inference.preparation import Weights
from hpcwl.parallel.store import checksums
from hpcwl.parallel.world import Team
from hpcwl.pipeline.analyses import AnalysisPlan
from hpcwl.pipeline.models import Compressor, Model, digest, save_weights, summarise
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.progress import pool_with_progress
from hpcwl.streams import stream

# Raise this with any change to the code that trains other models from the same mocks.
TRAINING_NUMERICS = 1
Jobs = dict[str, Callable[[], Weights]]


def train(plan: Plan, vectors: Singles, folder: Path, team: Team) -> None:
    """Train what is missing from `folder`, and write each analysis's index."""
    device = partial(_device, plan.deck.inference.device, team.rank)
    compressor_jobs: Jobs = {}
    member_jobs: Jobs = {}
    models = {}
    for name, analysis in plan.analyses.items():
        trainer = _Trainer(plan, analysis, vectors, folder, device)
        compressors = trainer.add_compressors(compressor_jobs)
        members = trainer.add_members(compressors, member_jobs)
        models[name] = Model(folder, list(analysis.parameters), compressors, members)
    _share_out("compressors", compressor_jobs, folder, team)
    _share_out("density estimators", member_jobs, folder, team)
    if team.is_root:
        for name, model in models.items():
            model.save(name)
    team.wait()


def _device(choice: str, rank: int) -> str:
    import torch  # It takes seconds, so only ranks that train a network import it.

    if choice == "cpu" or not torch.cuda.is_available():
        return "cpu" if choice == "auto" else choice
    torch.cuda.set_device(rank % torch.cuda.device_count())
    return "cuda"


def _share_out(what: str, jobs: Jobs, folder: Path, team: Team) -> None:
    missing = team.from_root(lambda: [file for file in jobs if not (folder / file).exists()])
    with pool_with_progress(team, what, len(missing)) as pool:

        def work(file: str) -> None:
            try:
                weights = jobs[file]()
            except Exception as error:
                error.add_note(f"training {file}")
                raise
            if constant := constant_entries(weights):
                print(f"{file} ignores {constant} entries that never vary", flush=True)
            save_weights(folder / file, weights)
            pool.advance(1)

        pool.map(work, missing)


class _Trainer:
    """Names the models of one analysis and makes the jobs that train them."""

    def __init__(
        self,
        plan: Plan,
        analysis: AnalysisPlan,
        vectors: Singles,
        folder: Path,
        device: Callable[[], str],
    ) -> None:
        self.analysis, self.vectors, self.folder, self.device = analysis, vectors, folder, device
        self.seed, self.epochs = plan.deck.seed, analysis.options.max_epochs
        self.store_rows = plan.store_rows(analysis.suite)
        self.skies = analysis.suite.index["sky"].astype(np.int64)
        chosen = analysis.suite.parameters[list(analysis.parameters)]
        self.parameters = structured_to_unstructured(chosen)

    def add_compressors(self, jobs: Jobs) -> list[Compressor]:
        analysis = self.analysis
        source = self._digest(analysis.compressor_rows)
        if analysis.options.compressor == "linear":
            file = f"linear-{digest(source, analysis.parameters, *analysis.groups)}.npz"
            jobs[file] = self._linear
            return [Compressor(file, np.concatenate(analysis.groups).tolist())]
        compressors = []
        for entries in analysis.groups:
            for column, name in enumerate(analysis.parameters):
                file = f"network-{name}-{digest(source, entries, self.epochs)}.npz"
                jobs[file] = partial(self._neural, entries, column)
                compressors.append(Compressor(file, entries.tolist()))
        return compressors

    def add_members(self, compressors: list[Compressor], jobs: Jobs) -> list[str]:
        source = digest(self._digest(self.analysis.likelihood_rows), compressors, self.epochs)
        files = {f"{name}-{source}.npz": name for name in MEMBERS}
        jobs |= {file: partial(self._member, name, compressors) for file, name in files.items()}
        return list(files)

    def _digest(self, rows: Ints) -> str:
        suite = self.analysis.suite
        contents = checksums(self.vectors[self.store_rows[rows]])
        return digest(
            TRAINING_NUMERICS, self.seed, suite.index[rows], suite.parameters[rows], contents
        )

    def _linear(self) -> Weights:
        rows, groups = self.analysis.compressor_rows, self.analysis.groups
        return train_linear(
            self.vectors[np.ix_(self.store_rows[rows], np.concatenate(groups))],
            self.parameters[rows],
            self.skies[rows],
            np.repeat(np.arange(len(groups)), [len(entries) for entries in groups]),
            stream(self.seed, "linear compressor"),
        )

    def _neural(self, entries: Ints, column: int) -> Weights:
        rows = self.analysis.compressor_rows
        return train_neural(
            self.vectors[np.ix_(self.store_rows[rows], entries)],
            self.parameters[rows, column],
            self.skies[rows],
            stream(self.seed, digest(entries), self.analysis.parameters[column], "network"),
            device=self.device(),
            max_epochs=self.epochs,
        )

    def _member(self, name: str, compressors: list[Compressor]) -> Weights:
        from hpcwl.inference.density import train_member

        rows = self.analysis.likelihood_rows
        return train_member(
            name,
            summarise(self.folder, compressors, self.vectors[self.store_rows[rows]]),
            self.parameters[rows],
            self.skies[rows],
            stream(self.seed, name, "density estimator"),
            device=self.device(),
            max_epochs=self.epochs,
            split_seed=self.seed,
        )
