"""Run the stages of a deck in order, on any number of ranks."""

import csv
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hpcwl.arrays import Flags, Floats
from hpcwl.deck.load import dump_deck
from hpcwl.errors import refuse
from hpcwl.formats.files import replacing, write_text
from hpcwl.parallel import store
from hpcwl.parallel.world import Team
from hpcwl.pipeline import STAGES
from hpcwl.pipeline.catalogue import Mapper
from hpcwl.pipeline.describe import describe
from hpcwl.pipeline.mocks import make_mocks
from hpcwl.pipeline.plan import Plan, make_plan
from hpcwl.pipeline.resume import open_store, withdraw_report
from hpcwl.pipeline.suites import Mocks


def check(deck: Path, settings: Sequence[str], world: Team) -> int:
    """Print the plan of a sound deck."""
    world.say(world.led(lambda mapper: describe(make_plan(deck, settings, mapper))))
    world.say(f"{deck} has no problems.")
    return 0


def run(deck: Path, settings: Sequence[str], folder: Path, until: str, world: Team) -> int:
    """Run up to and including the stage `until`. Returns the exit status."""
    world.check_launcher()
    stages = STAGES[: STAGES.index(until) + 1]
    plan, finished = world.led(lambda mapper: _start(deck, settings, folder, mapper))
    make_mocks(plan, folder / "mocks.h5", finished, world)
    if "observe" not in stages or plan.observation is None:
        return 0
    observed = world.from_root(lambda: _observe(plan, folder))
    if "train" not in stages or not plan.analyses:
        return 0
    if team := world.first(plan.deck.inference.ranks):
        _infer(plan, observed, folder, stages, team)
    world.wait()
    return world.from_root(lambda: _conclude(plan, folder, stages)) if "validate" in stages else 0


def _start(deck: Path, settings: Sequence[str], folder: Path, mapper: Mapper) -> tuple[Plan, Flags]:
    plan = make_plan(deck, settings, mapper)
    copy, text = folder / "deck.toml", dump_deck(plan.deck)
    if copy.exists() and not (folder / "mocks.h5").exists():
        raise refuse(copy, "would be overwritten by the run's own deck.", "Use another -o folder.")
    try:
        finished = open_store(folder / "mocks.h5", plan)
        if not copy.exists() or copy.read_bytes() != text.encode():
            withdraw_report(folder)
            write_text(copy, text)
    except OSError as error:
        raise refuse(folder, f"cannot be written ({error}).", "Use another -o folder.") from error
    print(describe(plan), flush=True)
    return plan, finished


def _observe(plan: Plan, folder: Path) -> Floats:
    if isinstance(plan.observation, Mocks):
        rows = plan.store_rows(plan.observation.suite)[plan.observation.rows]
        observed = store.read(folder / "mocks.h5").vectors[rows].mean(0, dtype=np.float64)
    else:
        assert plan.observation
        observed = plan.vector.measure(plan.observation)
    with replacing(folder / "observation.csv") as scratch, scratch.open("w", newline="") as file:
        rows_of_text = zip(plan.vector.labels, observed.tolist(), strict=True)
        csv.writer(file).writerows([("label", "value"), *rows_of_text])
    return observed


def _infer(plan: Plan, observed: Floats, folder: Path, stages: Sequence[str], team: Team) -> None:
    # Imported late, so that ranks which only make mocks never load emcee or GetDist.
    from hpcwl.pipeline.sample import sample
    from hpcwl.pipeline.train import train

    train(plan, store.read(folder / "mocks.h5").vectors, folder / "models", team)
    if "sample" in stages:
        sample(plan, observed, folder, team)


def _conclude(plan: Plan, folder: Path, stages: Sequence[str]) -> int:
    from hpcwl.pipeline.report import report
    from hpcwl.pipeline.validate import validate

    checks = validate(plan, folder)
    if "report" in stages:
        report(plan, checks, folder)
    failed = [check for check in checks if not check.passed]
    for one in failed:
        print(f"FAILED: {one.name} of {one.analysis}. {one.remedy}", file=sys.stderr, flush=True)
    return 3 if failed else 0
