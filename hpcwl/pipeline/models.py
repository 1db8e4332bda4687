"""Trained models in a run folder: plain arrays, and an index for each analysis."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats, Ints
from hpcwl.errors import refuse
from hpcwl.formats.files import read_record, replacing, require_version, write_json
from hpcwl.inference.compression import compress
from hpcwl.inference.gaussian import GaussianLikelihood
from hpcwl.inference.likelihood import StackedLikelihood
from hpcwl.inference.preparation import Weights

FORMAT_VERSION = 1
Likelihood = StackedLikelihood | GaussianLikelihood


def digest(*parts: object) -> str:
    """A name for whatever was made from these arrays and plain values."""
    total = hashlib.sha256()
    for part in parts:
        data = part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
        total.update(hashlib.sha256(data).digest())
    return total.hexdigest()[:20]


def save_weights(path: Path, weights: Weights) -> None:
    with replacing(path) as scratch:
        np.savez(scratch, allow_pickle=False, format_version=FORMAT_VERSION, **weights)


def load_weights(path: Path) -> Weights:
    with np.load(path, allow_pickle=False) as file:
        weights = dict(file)
    require_version(path, weights.pop("format_version"), FORMAT_VERSION)
    return weights


@dataclass(frozen=True)
class Compressor:
    """A file of weights, and the positions in the data vector that it takes."""

    file: str
    entries: list[int]
    fold: list[int] | None = None  # The skies that it left out, if it is one of a set of folds.


def summarise(
    folder: Path, compressors: Sequence[Compressor], vectors: np.ndarray, skies: Ints | None = None
) -> Floats:
    """The summaries (..., k) of whole data vectors (..., entries): stacked, or averaged over folds.

    Given the `skies` of mocks of the training suite, each gets the fold that never saw it.
    """
    parts = [compress(load_weights(folder / c.file), vectors[..., c.entries]) for c in compressors]
    if compressors[0].fold is None:
        return np.concatenate(parts, axis=-1)
    summaries = np.mean(parts, axis=0)
    if skies is not None:
        for compressor, part in zip(compressors, parts, strict=True):
            own = np.isin(skies, compressor.fold or [])
            summaries[own] = part[own]
    return summaries


@dataclass(frozen=True)
class Model:
    """One analysis's compressors and density estimators, or else its Gaussian likelihood."""

    folder: Path
    parameters: list[str]
    compressors: list[Compressor]
    members: list[str]
    entries: list[int] | None = None  # What a Gaussian likelihood takes, uncompressed.

    def save(self, analysis: str) -> None:
        index = {
            "format_version": FORMAT_VERSION,
            "parameters": self.parameters,
            "members": self.members,
            "entries": self.entries,
            "compressors": [vars(compressor) for compressor in self.compressors],
        }
        write_json(self.folder / f"{analysis}.json", index)

    @classmethod
    def load(cls, folder: Path, analysis: str) -> "Model":
        path = folder / f"{analysis}.json"
        if not (index := read_record(path, FORMAT_VERSION)):
            raise refuse(path, "is missing.", "Run the `train` stage.")
        compressors = [Compressor(**one) for one in index["compressors"]]
        return cls(folder, index["parameters"], compressors, index["members"], index["entries"])

    def summarise(self, vectors: np.ndarray, skies: Ints | None = None) -> Floats:
        if self.entries:
            return vectors[..., self.entries].astype(np.float64)
        return summarise(self.folder, self.compressors, vectors, skies)

    def weights(self) -> list[Weights]:
        return [load_weights(self.folder / file) for file in self.members]

    def likelihood(self) -> Likelihood:
        weights = self.weights()
        return GaussianLikelihood.load(weights[0]) if self.entries else StackedLikelihood(weights)
