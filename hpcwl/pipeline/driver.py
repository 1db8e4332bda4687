"""Run the stages of a deck in order, on any number of ranks."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from hpcwl import threads
from hpcwl.arrays import Flags, Floats
from hpcwl.deck.load import dump_deck
from hpcwl.errors import is_out_of_space, refuse
from hpcwl.formats import store
from hpcwl.formats.files import remove_scratch, write_text
from hpcwl.parallel.world import Team
from hpcwl.pipeline import STAGES
from hpcwl.pipeline.describe import describe
from hpcwl.pipeline.folder import RunFolder
from hpcwl.pipeline.history import History
from hpcwl.pipeline.mocks import make_mocks
from hpcwl.pipeline.plan import Plan, make_plan
from hpcwl.pipeline.presence import occupying
from hpcwl.pipeline.resume import open_store
from hpcwl.pipeline.suites import Mocks
from hpcwl.report.content import Check, Item, Skipped, of_kind


def check(deck: Path, settings: Sequence[str], ranks: int | None, world: Team) -> int:
    """Print the plan of a sound deck and, for a number of `ranks`, its cost."""
    plan = world.led(lambda mapper: _described(make_plan(deck, settings, mapper)))
    world.say(f"{deck} has no problems.")
    if ranks:
        from hpcwl.pipeline.cost import estimate

        world.say(world.from_root(lambda: estimate(plan).text(ranks)))
    return 0


def run(deck: Path, settings: Sequence[str], path: Path, until: str, world: Team) -> int:
    """Run up to and including the stage `until`. Returns the exit status."""
    return _run(deck, settings, RunFolder(path), until, world, lambda: deck.stem, trains=True)


def unblind(path: Path, world: Team) -> int:
    """Record the unblinding of a finished run, and write its chains and its report anew."""
    folder = RunFolder(path)

    def require_run() -> None:
        if not (folder / "deck.toml").exists():
            raise refuse(path, "holds no run.", "Give the folder that `hpcwl run` wrote.")

    def record() -> str:
        if not folder.is_blind():
            print(f"{path} is not blind.", flush=True)
        elif folder.read("summary").get("blind"):
            checks = folder.unblind("hpcwl unblind")["checks"]
            passed = sum(one["passed"] for one in checks)
            print(f"Unblinded, with {passed} of {len(checks)} checks passed.", flush=True)
        else:
            raise refuse(path, "has no finished report.", "Finish the run, and read its checks.")
        return next(
            (run["deck"] for run in folder.read("history").get("runs", [])[::-1]), path.name
        )

    world.from_root(require_run)
    return _run(folder / "deck.toml", (), folder, STAGES[-1], world, record, trains=False)


def _run(
    deck: Path,
    settings: Sequence[str],
    folder: RunFolder,
    until: str,
    world: Team,
    begin: Callable[[], str],
    *,
    trains: bool,
) -> int:
    """`begin` is called once the folder is held, and gives the deck's name."""
    stages = STAGES[: STAGES.index(until) + 1]
    trains &= "train" in stages
    plan = world.led(lambda mapper: _described(make_plan(deck, settings, mapper, trains=trains)))
    with ExitStack() as held:

        def start() -> tuple[str, Flags]:
            with _writable(folder):
                _refuse_foreign_deck(folder)
                held.enter_context(occupying(folder.path, world.size))
                return begin(), _prepare(plan, folder)

        name, finished = world.from_root(start)
        world.say(f"ranks: {world.size}, nodes: {world.nodes}, threads on rank 0: {threads.count}")
        history = History(folder, name, world)
        with history.stage("mocks"):
            make_mocks(plan, folder / "mocks.h5", finished, world)
        if "observe" not in stages or plan.observation is None:
            return 0
        with history.stage("observe"):
            observed, blind = world.from_root(lambda: (_observe(plan, folder), folder.is_blind()))
        if "train" not in stages or not plan.analyses:
            return 0
        return world.by_first(
            plan.deck.inference.ranks,
            lambda team: _infer(plan, observed, blind, folder, stages, history, team),
        )


def _described(plan: Plan) -> Plan:
    print(describe(plan), flush=True)  # This also cuts the patches, once for all ranks.
    return plan


@contextmanager
def _writable(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_out_of_space(error):
            raise
        cause = f"cannot be written ({error})."
        raise refuse(folder.path, cause, "Use another -o folder.") from error


def _refuse_foreign_deck(folder: RunFolder) -> None:
    if (copy := folder / "deck.toml").exists() and not (folder / "mocks.h5").exists():
        raise refuse(copy, "would be overwritten by the run's own deck.", "Use another -o folder.")


def _prepare(plan: Plan, folder: RunFolder) -> Flags:
    for place in ".", "models", "chains", "validation", "figures":
        remove_scratch(folder / place)
    folder.note_open_data()
    finished = open_store(folder / "mocks.h5", plan)
    copy, text = folder / "deck.toml", dump_deck(plan.deck)
    if not copy.exists() or copy.read_bytes() != text.encode():
        folder.withdraw_report()
        write_text(copy, text)
    return finished


def _observe(plan: Plan, folder: RunFolder) -> Floats:
    if isinstance(mocks := plan.observation, Mocks):
        rows = plan.store_rows(mocks.suite)[mocks.rows]
        observed = store.vectors(folder / "mocks.h5", rows).mean(0, dtype=np.float64)
    else:
        assert mocks
        observed = plan.vector.measure(mocks).astype(np.float64)
    observed = folder.keep_observed(plan.vector.labels, observed, exact=isinstance(mocks, Mocks))
    folder.note_open_data()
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
    with history.stage("train"):
        # Imported late, so that ranks which only make mocks never load emcee or GetDist.
        from hpcwl.pipeline.train import train

        rows = np.arange(plan.mock_count)
        vectors = team.from_root(lambda: store.vectors(folder / "mocks.h5", rows))
        train(plan, vectors, folder / "models", team)
    if "sample" in stages:
        with history.stage("sample"):
            from hpcwl.pipeline.sample import sample

            sample(plan, observed, blind, folder, team)
    if "validate" not in stages:
        return 0
    with history.stage("validate"):
        from hpcwl.pipeline.report import report
        from hpcwl.pipeline.studies.base import Evidence
        from hpcwl.pipeline.validate import validate

        evidence = Evidence(plan, folder, vectors, observed, blind)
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
