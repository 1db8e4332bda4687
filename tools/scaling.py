"""Strong and weak scaling of a deck's mocks, as a table and a plot.

Strong scaling runs the whole deck on each number of ranks. Weak scaling gives its first suite
skies in proportion to the ranks. --model launches nothing large: it times a sample of the work and
the taking of a task here, and plays the pool through for every stage.
"""

import argparse
import csv
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from hpcwl import threads

Curves = dict[str, dict[int, tuple[float, float]]]
"""By name and ranks: seconds, and the efficiency."""

# Rank 1 takes tasks while rank 0 is busy, as if they were on different nodes.
TASK_OVERHEAD = """
import time
from hpcwl.parallel.pool import SharedPool
from hpcwl.parallel.world import Team
team = Team()
def work(_):
    end = time.monotonic() + 3 * team.is_root
    while time.monotonic() < end:
        sum(range(1000))
    return team.rank, time.monotonic()
taken = [at for rank, at in SharedPool(team).map(work, range(100)) if rank]
team.say(str((taken[-1] - taken[0]) / (len(taken) - 1)))
"""


def mock_seconds(arguments: argparse.Namespace, ranks: int, *settings: str) -> float:
    from hpcwl.pipeline.folder import RunFolder

    options = [part for setting in (*arguments.set, *settings) for part in ("--set", setting)]
    with tempfile.TemporaryDirectory(dir=arguments.output) as folder:
        run = "run", arguments.deck, "-o", folder, "--until", "mocks", *options
        launch = *shlex.split(arguments.launcher), str(ranks), sys.executable, "-m", "hpcwl"
        subprocess.run([*launch, *run], check=True, stdout=subprocess.DEVNULL)
        return RunFolder(Path(folder)).read("history")["runs"][-1]["seconds"]["mocks"]


def measured(arguments: argparse.Namespace) -> Curves:
    from hpcwl.pipeline.plan import make_plan

    ranks = sorted(arguments.ranks)
    name, suite = next(iter(make_plan(arguments.deck, arguments.set).deck.suites.items()))
    strong = {n: mock_seconds(arguments, n) for n in ranks}
    curves = {"strong": {n: (s, strong[ranks[0]] * ranks[0] / (s * n)) for n, s in strong.items()}}
    if not hasattr(suite, "skies"):
        print(f"No weak scaling: suite {name} has no number of skies to set.")
        return curves
    each = max(suite.skies // ranks[-1], 1)
    alone = "analyses={}", "validation={}", f"observation={{suite = '{name}'}}"
    own = suite.model_dump(mode="json", exclude_none=True) | {"variants": {}}
    weak = {
        n: mock_seconds(arguments, n, *alone, f"suites={inline({name: own | {'skies': each * n}})}")
        for n in ranks
    }
    return curves | {"weak": {n: (s, weak[ranks[0]] / s) for n, s in weak.items()}}


def inline(value: object) -> str:
    """A value as TOML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {inline(item)}' for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def modelled(arguments: argparse.Namespace) -> Curves:
    from hpcwl.pipeline.cost import estimate
    from hpcwl.pipeline.plan import make_plan

    launch = *shlex.split(arguments.launcher), "2", sys.executable, "-c", TASK_OVERHEAD
    apart = os.environ | {"MPIR_CVAR_NOLOCAL": "1"}
    overhead_s = float(subprocess.run(launch, check=True, env=apart, stdout=subprocess.PIPE).stdout)
    cost = estimate(make_plan(arguments.deck, arguments.set))
    print(
        f"A model, not a measurement. Taking a task costs {1e3 * overhead_s:.1f} ms. {cost.suites}"
    )
    print(cost.text(max(arguments.ranks)))
    alone, curves = cost.wall_seconds(1), Curves()
    for ranks in sorted(arguments.ranks):
        for stage, seconds in cost.wall_seconds(ranks, overhead_s).items():
            curves.setdefault(stage, {})[ranks] = seconds, alone[stage] / (ranks * seconds)
    del curves["start"]
    return curves


def write(curves: Curves, title: str, folder: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogFormatter

    rows = [
        (name, n, round(s, 2), round(e, 3))
        for name, own in curves.items()
        for n, (s, e) in own.items()
    ]
    with (folder / "scaling.csv").open("w", newline="") as file:
        for target in file, sys.stdout:
            csv.writer(target).writerows([("curve", "ranks", "seconds", "efficiency"), *rows])
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for column, (axes, label) in enumerate(
        zip(figure.subplots(1, 2), ("wall time in seconds", "efficiency"), strict=True)
    ):
        for name, own in curves.items():
            axes.plot([*own], [values[column] for values in own.values()], "o-", label=name)
        axes.set(xscale="log", xlabel="ranks", ylabel=label)
        axes.set_xticks([*own], map(str, own))
        axes.set_xticks([], minor=True)
    figure.axes[0].set_yscale("log")
    figure.axes[0].yaxis.set_major_formatter("{x:g}")
    figure.axes[0].yaxis.set_minor_formatter(LogFormatter())
    axes.set_ylim(0, 1.1)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(title, parse_math=False)
    figure.savefig(folder / "scaling.png", dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("deck", type=Path)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--launcher", default="mpiexec -n", help="the number of ranks follows it")
    parser.add_argument("--model", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/scaling"))
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    threads.confine_libraries()  # The ranks inherit it, so each has one thread.
    curves = modelled(arguments) if arguments.model else measured(arguments)
    kind = "a model from times on one core" if arguments.model else "the mocks stage, measured"
    write(curves, f"{arguments.deck.stem}: {kind}", arguments.output)


if __name__ == "__main__":
    main()
