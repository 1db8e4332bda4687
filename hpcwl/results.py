"""A run folder, opened from Python. This needs neither MPI nor the run's input files."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hpcwl.arrays import Floats, Singles
from hpcwl.errors import refuse
from hpcwl.formats import store
from hpcwl.formats.chains import read_samples
from hpcwl.inference.preparation import finite
from hpcwl.pipeline.folder import RunFolder
from hpcwl.pipeline.models import Model


class Run:
    """The mocks, observation, chains and likelihoods of a run. Each is read when first used."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.deck: dict[str, Any] = folder.deck()
        self.analyses: list[str] = list(self.deck.get("analyses", {}))
        self.blind: bool = folder.is_blind()

    @cached_property
    def _contents(self) -> store.Contents:
        return store.contents(self._folder / "mocks.h5")

    @property
    def labels(self) -> list[str]:
        """One for each entry of a vector."""
        return self._contents.labels

    @cached_property
    def vectors(self) -> Singles:
        """A row for each mock; NaN if it is not finished."""
        return store.vectors(self._folder / "mocks.h5")

    @property
    def index(self) -> np.ndarray:
        """Each mock's suite, variant, sky, placement and draw."""
        fields = [(name, "U64") for name in ("suite", "variant")]
        return self._contents.index.astype(
            fields + [(n, "i4") for n in ("sky", "placement", "draw")]
        )

    @property
    def parameters(self) -> np.ndarray:
        """Each mock's parameters, as records."""
        return self._contents.parameters

    @cached_property
    def observation(self) -> Floats:
        return self._folder.observed()

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json; empty before the `report` stage."""
        return self._folder.read("summary")

    def chain(self, analysis: str) -> dict[str, Floats]:
        """Equally weighted samples of each parameter."""
        self._require_open("chains")
        record = self._folder.chain_record(self._known(analysis))
        if not record or record.get("inputs") not in (None, self._folder.chain_inputs(analysis)):
            cause = f'has no chain of "{analysis}" for its present deck and observation.'
            raise refuse(self._folder.path, cause, "Finish the run.")
        return read_samples(self._folder / f"chains/{analysis}")

    def likelihood(self, analysis: str, vector: ArrayLike | None = None) -> Callable[..., Any]:
        """The log-likelihood of the observation, or of another whole `vector`, with no prior.

        The function takes each of the analysis's parameters by name, as numbers or arrays. Outside
        the range of the training mocks it is an extrapolation.
        """
        model, averaged = Model.load(self._folder / "models", self._known(analysis)), 1
        observed = (self._folder / "observation.csv").exists()
        if vector is None or (observed and np.array_equal(vector, self.observation)):
            self._require_open("likelihood of the observation")
            vector, averaged = (
                self.observation,
                self._folder.chain_record(analysis).get("averaged", 1),
            )
        if np.shape(vector) != (len(self.labels),):
            raise ValueError(
                f"The vector has shape {np.shape(vector)}. Give one value for each of the "
                f"{len(self.labels)} labels."
            )
        trained, summary = model.likelihood(), model.summarise(finite("vector", vector))

        def log_likelihood(**parameters: ArrayLike) -> Any:
            if set(parameters) != set(model.parameters):
                raise ValueError(
                    f"Got {', '.join(parameters) or 'nothing'}. Give {', '.join(model.parameters)}."
                )
            columns = np.broadcast_arrays(*(parameters[name] for name in model.parameters))
            points = finite("parameters", np.stack(columns, axis=-1)).reshape(-1, len(columns))
            return trained.log_likelihood(summary, points, averaged).reshape(columns[0].shape)[()]

        return log_likelihood

    def _known(self, analysis: str) -> str:
        if analysis not in self.analyses:
            remedy = f"Choose from {', '.join(self.analyses)}."
            raise refuse(self._folder.path, f'has no analysis "{analysis}".', remedy)
        return analysis

    def _require_open(self, what: str) -> None:
        if self.blind:
            remedy = f"Run `hpcwl unblind {self._folder.path}` once its checks are reviewed."
            raise refuse(self._folder.path, f"is blind, which hides its {what}.", remedy)


def load(folder: str | Path) -> Run:
    """Open the folder that `hpcwl run` wrote."""
    return Run(RunFolder(Path(folder)))
