"""Open the store of a run folder, keeping finished mocks and refusing to mix unlike ones."""

import hashlib
import inspect
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hpcwl.arrays import Flags
from hpcwl.deck.suites import Lognormal
from hpcwl.errors import InputError, Problem
from hpcwl.formats import store
from hpcwl.formats.fits import is_fits
from hpcwl.formats.metacal import MetacalTable
from hpcwl.pipeline.history import versions
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.sky_files import distinct_rows, files_of
from hpcwl.pipeline.suites import SuitePlan, full_name

# Raise this with any change to the code that gives other mocks for the same deck. Changes within
# the grids' error bound, 0.03 of the scatter, do not count.
MOCK_NUMERICS = 1
# Options that change no mock, or whose effect the fingerprint of each sky holds.
_UNRECORDED = {
    "skies",
    "runs",
    "skip",
    "placements",
    "draws",
    "variants",
    "cache",
    "preset",
    "path",
    "table",
}


def open_store(path: Path, plan: Plan) -> Flags:
    """Make the store begin with the plan's mocks, and say which of them are finished.

    Finished mocks that the deck does not ask for stay, after the others.
    """
    fingerprints, wanted = _fingerprints(plan), plan.mock_count
    new, old_rows = planned_contents(plan, fingerprints), np.full(wanted, -1)
    if path.exists():
        store.restore_length(path)
    if path.exists() and (done := store.finished(path)).any():
        old = store.contents(path)
        skies = set(old.index[["suite", "variant", "sky"]][done].tolist())
        names = [
            (full_name(suite.decode(), variant.decode()), sky) for suite, variant, sky in skies
        ]
        started = {scope for name, sky in names for scope in ("", name, _sky_scope(name, sky))}
        kept = {scope: keys for scope, keys in old.fingerprints.items() if scope in started}
        _refuse_changes(path, kept, fingerprints)
        fingerprints = kept | fingerprints
        if fingerprints == old.fingerprints and np.array_equal(old.index[:wanted], new.index):
            return done[:wanted]
        row_of = {mock: row for row, mock in enumerate(new.index.tolist())}
        rows = np.array([row_of.get(mock, -1) for mock in old.index.tolist()])
        old_rows[rows[done & (rows >= 0)]] = np.flatnonzero(done & (rows >= 0))
        extra = np.flatnonzero(done & (rows < 0))
        old_rows = np.append(old_rows, extra)
        new = replace(
            new,
            index=np.concatenate([new.index, old.index[extra]]),
            parameters=np.concatenate([new.parameters, old.parameters[extra]]),
            fingerprints=fingerprints,
        )
    store.create(path, new, versions(), old_rows)
    return old_rows[:wanted] >= 0


def planned_contents(plan: Plan, fingerprints: dict[str, dict[str, str]]) -> store.Contents:
    return store.Contents(
        index=np.concatenate([suite.index for suite in plan.suites.values()]),
        parameters=np.concatenate([suite.parameters for suite in plan.suites.values()]),
        labels=[str(label) for label in plan.vector.labels],
        fingerprints=fingerprints,
    )


def _fingerprints(plan: Plan) -> dict[str, dict[str, str]]:
    """By deck key, what all mocks depend on (scope "") and what each suite's and sky's do."""
    shared = plan.deck.model_dump(
        include={"seed", "maps", "survey", "statistics"},
        exclude={"survey": {"preset": True, "catalogue": {"preset", "check_signs"}}},
        exclude_none=True,
    )
    scopes = {"": {"hpcwl numerics": str(MOCK_NUMERICS)} | dict(_flattened("", shared))}
    for name, statistic in plan.deck.statistics.chosen.items():
        if not type(statistic).__module__.startswith("hpcwl."):
            source = Path(inspect.getfile(type(statistic)))
            scopes[""][f"statistics.{name}'s code"] = _contents(source)
    for name, suite in plan.suites.items():
        options = suite.options.model_dump(exclude=_UNRECORDED, exclude_none=True)
        if variant := suite.options.variants.get(suite.variant):
            options["nz"] = variant.nz
            options |= variant.model_dump(include={"psf"}, exclude_none=True)
        scopes[name] = dict(_flattened(f"suites.{name}.", options))
        scopes |= _sky_fingerprints(suite)
    if plan.deck.survey.catalogue and plan.deck.survey.catalogue.metacal:
        linked = [MetacalTable(path).data_file for path in plan.deck.survey.catalogue.path]
        scopes[""]["survey.catalogue.path's linked files"] = json.dumps(linked, default=_contents)
    return scopes


def _sky_scope(suite: str, sky: int) -> str:
    return f"{suite} sky {sky}"


def _sky_fingerprints(suite: SuitePlan) -> dict[str, dict[str, str]]:
    """The cosmology and a sample of the files of each sky that the deck alone does not fix."""
    scopes: dict[str, dict[str, str]] = {}
    if isinstance(suite.options, Lognormal) and not suite.options.table:
        return scopes
    for row in distinct_rows(suite):
        _, _, sky, placement, _ = suite.index[row].tolist()
        keys = scopes.setdefault(_sky_scope(suite.name, sky), {})
        where, files = f"suites.{suite.name} sky {sky}", files_of(suite, row)
        keys[where] = " ".join(f"{k}={x:.10g}" for k, x in vars(suite.cosmology(row)).items())
        if files and not placement:
            keys[f"{where} files"] = " and ".join(
                _sampled(path, 1 << 14, 4) for path in (files[0], files[-1])
            )
    return scopes


def _flattened(prefix: str, options: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in options.items():
        if isinstance(value, dict) and not prefix.endswith(".parameters."):
            yield from _flattened(f"{prefix}{key}.", value)
        else:
            yield prefix + key, json.dumps(value, default=_contents)


def _contents(path: Path) -> str:
    """A file, or a folder of columns, counts by its contents wherever it is."""
    files = sorted(filter(is_fits, path.iterdir())) if path.is_dir() else [path]
    return ", ".join(_sampled(file, 1 << 20, 1024) for file in files)


def _sampled(path: Path, block_bytes: int, blocks: int) -> str:
    """A file larger than these blocks is sampled throughout, since each run would wait for it."""
    size, total = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, max(block_bytes, size // blocks)):
            file.seek(start)
            total.update(file.read(block_bytes))
    return f"a file of {size} bytes with digest {total.hexdigest()[:16]}"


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
