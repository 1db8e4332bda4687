"""Open the store of a run folder, keeping finished mocks and refusing to mix unlike ones."""

import hashlib
import json
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from hpcwl import __version__
from hpcwl.arrays import Flags
from hpcwl.errors import InputError, Problem
from hpcwl.parallel import store
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.suites import full_name

# Raise this with any change to the code that gives other values for the same deck.
MOCK_NUMERICS = 1
_LIBRARIES = "numpy", "scipy", "numba", "ducc0", "pyfftw", "healpy", "camb", "glass", "h5py"
_BLOCK_BYTES, _MOST_BLOCKS = 1 << 20, 1024
_COUNTS = {
    "skies",
    "runs",
    "placements",
    "draws",
    "variants",
    "cache",
    "preset",
}  # These change no mock.


def open_store(path: Path, plan: Plan) -> Flags:
    """Make the store begin with the plan's mocks, and say which of them are finished.

    Finished mocks that the deck does not ask for stay, after the others.
    """
    index = np.concatenate([suite.index for suite in plan.suites.values()])
    parameters = np.concatenate([suite.parameters for suite in plan.suites.values()])
    labels = [str(label) for label in plan.vector.labels]
    vectors = np.full((len(index), len(labels)), np.nan, np.float32)
    fingerprints, wanted = _fingerprints(plan), len(index)
    if path.exists() and (old := store.read(path)).finished.any():
        done = old.finished
        started = {
            full_name(*map(bytes.decode, names))
            for names in np.unique(old.index[["suite", "variant"]][done]).tolist()
        }
        kept = {scope: old.fingerprints[scope] for scope in ("", *sorted(started))}
        _refuse_changes(path, kept, fingerprints)
        fingerprints = kept | fingerprints
        if fingerprints == old.fingerprints and np.array_equal(old.index[:wanted], index):
            return done[:wanted]
        row_of = {mock: row for row, mock in enumerate(index.tolist())}
        rows = np.array([row_of.get(mock, -1) for mock in old.index.tolist()])
        vectors[rows[done & (rows >= 0)]] = old.vectors[done & (rows >= 0)]
        extra = done & (rows < 0)
        index = np.concatenate([index, old.index[extra]])
        parameters = np.concatenate([parameters, old.parameters[extra]])
        vectors = np.concatenate([vectors, old.vectors[extra]])
    new = store.Rows(
        index=index,
        parameters=parameters,
        labels=labels,
        vectors=vectors,
        fingerprints=fingerprints,
    )
    store.create(path, new, {"hpcwl": __version__} | {name: version(name) for name in _LIBRARIES})
    return new.finished[:wanted]


def _fingerprints(plan: Plan) -> dict[str, dict[str, str]]:
    """By deck key, what all mocks depend on (scope "") and what each suite's do."""
    shared = plan.deck.model_dump(
        include={"seed", "maps", "survey", "statistics"},
        exclude={"survey": {"preset": True, "catalogue": {"preset", "check_signs"}}},
        exclude_none=True,
    )
    scopes = {"": {"hpcwl numerics": str(MOCK_NUMERICS)} | dict(_flattened("", shared))}
    for name, suite in plan.suites.items():
        options = suite.options.model_dump(exclude=_COUNTS, exclude_none=True)
        if variant := suite.options.variants.get(suite.variant):
            options["nz"] = variant.nz
        scopes[name] = dict(_flattened(f"suites.{name}.", options))
    return scopes


def _flattened(prefix: str, options: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in options.items():
        if isinstance(value, dict) and not prefix.endswith(".parameters."):
            yield from _flattened(f"{prefix}{key}.", value)
        else:
            yield prefix + key, json.dumps(value, default=_contents)


def _contents(path: Path) -> str:
    """A file counts by its contents, wherever it is; a folder of simulations by its place."""
    if path.is_dir():
        return str(path)
    size, total = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as file:
        # A catalogue of many GB is sampled throughout, since each run would wait to read it all.
        for start in range(0, size, max(_BLOCK_BYTES, size // _MOST_BLOCKS)):
            file.seek(start)
            total.update(file.read(_BLOCK_BYTES))
    return f"file of {size} bytes with digest {total.hexdigest()[:16]}"


def _refuse_changes(
    path: Path, old: dict[str, dict[str, str]], new: dict[str, dict[str, str]]
) -> None:
    problems = [
        Problem(
            key,
            f"is {after}, but was {before} for the mocks in {path}.",
            "Put it back, or choose another folder with -o. Nothing was deleted.",
        )
        for scope in old
        if scope in new
        for key in old[scope] | new[scope]
        if (before := old[scope].get(key, "not set")) != (after := new[scope].get(key, "not set"))
    ]
    if problems:
        raise InputError(*problems)
