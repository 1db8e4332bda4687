"""Run the stages of a deck in order, on any number of ranks."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hpcwl.arrays import Flags, Floats
from hpcwl.deck.load import dump_deck
from hpcwl.errors import refuse
from hpcwl.formats import store
from hpcwl.formats.files import write_text
from hpcwl.formats.observation import write_observation
from hpcwl.parallel.world import Team
from hpcwl.pipeline import STAGES
from hpcwl.pipeline.catalogue import Mapper
from hpcwl.pipeline.describe import describe
from hpcwl.pipeline.folder import RunFolder
from hpcwl.pipeline.history import History
from hpcwl.pipeline.mocks import make_mocks
from hpcwl.pipeline.plan import Plan, make_plan
from hpcwl.pipeline.resume import open_store
from hpcwl.pipeline.suites import Mocks
from hpcwl.report.content import Check, Item, Skipped, of_kind


def check(deck: Path, settings: Sequence[str], world: Team) -> int:
    """Print the plan of a sound deck."""
    world.say(world.led(lambda mapper: describe(make_plan(deck, settings, mapper))))
    world.say(f"{deck} has no problems.")
    return 0


def run(
    deck: Path, settings: Sequence[str], path: Path, until: str, world: Team, name: str = ""
) -> int:
    """Run up to and including the stage `until`. Returns the exit status."""
    world.check_launcher()
    stages, folder = STAGES[: STAGES.index(until) + 1], RunFolder(path)
    plan, finished = world.led(lambda mapper: _start(deck, settings, folder, mapper))
    history = History(folder, name or deck.stem, world)
    with history.stage("mocks"):
        make_mocks(plan, folder / "mocks.h5", finished, world)
    if "observe" not in stages or plan.observation is None:
        return 0
    with history.stage("observe"):
        observed, blind = world.from_root(lambda: (_observe(plan, folder), folder.is_blind()))
    if "train" not in stages or not plan.analyses:
        return 0
    status = 0
    if team := world.first(plan.deck.inference.ranks):
        status = _infer(plan, observed, blind, folder, stages, history, team)
    return world.from_root(lambda: status)


def unblind(path: Path, world: Team) -> int:
    """Record the unblinding of a finished run, and write its chains and its report anew."""
    world.check_launcher()
    folder = RunFolder(path)

    def record() -> str:
        if not folder.read("history"):
            raise refuse(path, "holds no run.", "Give the folder that `hpcwl run` wrote.")
        if not folder.is_blind():
            print(f"{path} is not blind.", flush=True)
        elif folder.read("summary").get("blind"):
            checks = folder.unblind()["checks"]
            passed = sum(one["passed"] for one in checks)
            print(f"Unblinded, with {passed} of {len(checks)} checks passed.", flush=True)
        else:
            raise refuse(path, "has no finished report.", "Finish the run, and read its checks.")
        return folder.read("history")["runs"][-1]["deck"]

    name = world.from_root(record)
    return run(folder / "deck.toml", (), path, STAGES[-1], world, name)


def _start(
    deck: Path, settings: Sequence[str], folder: RunFolder, mapper: Mapper
) -> tuple[Plan, Flags]:
    plan = make_plan(deck, settings, mapper)
    copy, text = folder / "deck.toml", dump_deck(plan.deck)
    if copy.exists() and not (folder / "mocks.h5").exists():
        raise refuse(copy, "would be overwritten by the run's own deck.", "Use another -o folder.")
    try:
        finished = open_store(folder / "mocks.h5", plan)
        if not copy.exists() or copy.read_bytes() != text.encode():
            folder.withdraw_report()
            write_text(copy, text)
    except OSError as error:
        raise refuse(
            folder.path, f"cannot be written ({error}).", "Use another -o folder."
        ) from error
    print(describe(plan), flush=True)
    return plan, finished


def _observe(plan: Plan, folder: RunFolder) -> Floats:
    if isinstance(plan.observation, Mocks):
        vectors = store.read(folder / "mocks.h5").vectors
        observed = plan.vectors_of(plan.observation, vectors).mean(0, dtype=np.float64)
    else:
        assert plan.observation
        observed = plan.vector.measure(plan.observation).astype(np.float64)
    path = folder / "observation.csv"
    if not (path.exists() and np.array_equal(folder.observed(), observed)):
        folder.withdraw_report()
        write_observation(path, plan.vector.labels, observed)
    return observed


def _infer(
    plan: Plan,
    observed: Floats,
    blind: bool,
    folder: RunFolder,
    stages: Sequence[str],
    history: History,
    team: Team,
) -> int:
    # Imported late, so that ranks which only make mocks never load emcee, GetDist or Matplotlib.
    from hpcwl.pipeline.report import report
    from hpcwl.pipeline.sample import sample
    from hpcwl.pipeline.studies.base import Evidence
    from hpcwl.pipeline.train import train
    from hpcwl.pipeline.validate import validate

    vectors = store.read(folder / "mocks.h5").vectors
    with history.stage("train"):
        train(plan, vectors, folder / "models", team)
    if "sample" in stages:
        with history.stage("sample"):
            sample(plan, observed, blind, folder, team)
    if "validate" not in stages:
        return 0
    evidence = Evidence(plan, folder, vectors, observed, blind)
    with history.stage("validate"):
        items = validate(evidence, team)
    if "report" in stages:
        with history.stage("report"):
            report(evidence, items, team)
    return _verdict(items) if team.is_root else 0


def _verdict(items: Sequence[Item]) -> int:
    checks, skipped = of_kind(Check, items), of_kind(Skipped, items)
    failed = [one for one in checks if not one.passed]
    untried = (
        "; not made: " + ", ".join(dict.fromkeys(one.name for one in skipped)) if skipped else ""
    )
    print(f"checks: {len(checks) - len(failed)} of {len(checks)} passed{untried}", flush=True)
    for one in failed:
        print(f"FAILED: {one}", file=sys.stderr, flush=True)
    return 3 if failed else 0
