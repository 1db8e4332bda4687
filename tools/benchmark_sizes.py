"""Time each statistic over resolutions and numbers of bins, set-up included, in each interface.

Each case is a fresh process that makes two mocks of one lognormal sky on the DES-like footprint.
"""

import argparse
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w

STATISTICS = "moments", "power", "wph", "scattering", "scattering_spectra", "morphology"
CASES = ["64x4", "256x1", "256x4", "256x10", "1024x4", "2048x1"]


def write_deck(path: Path, nside: int, bins: int, skies: int) -> Path:
    survey = {
        "preset": "des_like",
        "mean_z": [0.3 + 0.1 * number for number in range(bins)],
        "std_z": [0.15] * bins,
        "density_arcmin2": [1.5] * bins,
        "sigma_e": [0.26] * bins,
    }
    deck = {
        "maps": {"nside": nside},
        "survey": survey,
        "suites": {"main": {"kind": "lognormal", "skies": skies, "placements": 2, "shells": 4}},
        "statistics": {name: {} for name in STATISTICS},
    }
    path.write_text(tomli_w.dumps(deck))
    return path


def in_python(deck: Path) -> list[float]:
    """Seconds for each step of the second mock and for both mocks from a cold start, and GB."""
    marks = [time.perf_counter()]
    from hpcwl import threads

    threads.confine_libraries()
    from hpcwl.pipeline.mocks import Batch, mass_maps
    from hpcwl.pipeline.plan import make_plan

    plan = make_plan(deck)
    batch = Batch(plan.suites["main"], plan.store_rows(plan.suites["main"]))
    for maps in mass_maps(plan, batch, with_noise=True, modes=["E"]):
        maps.patches("E"), maps.noise.patches("E")
        marks.append(time.perf_counter())
        for name in STATISTICS:
            plan.deck.statistics.chosen[name].measure(maps, "E")
            marks.append(time.perf_counter())
    steps = [marks[n] - marks[n - 1] for n in range(-len(STATISTICS) - 1, 0)]
    return [*steps, marks[-1] - marks[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6]


def launched(deck: Path, ranks: int) -> float:
    """The wall time of `hpcwl run`, with a sky for each rank."""
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks)] * (ranks > 1)
    words = [*launcher, sys.executable, "-m", "hpcwl", "run", deck, "-o", deck.with_suffix("")]
    start = time.perf_counter()
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="NSIDExBINS")
    parser.add_argument("--ranks", type=int, nargs="*", default=[1, 2])
    arguments = parser.parse_args()
    columns = "nside", "Bins", "Maps", *STATISTICS, "Python", "GB", *map(str, arguments.ranks)
    print("|", " | ".join(columns), "|")
    for case in arguments.cases:
        nside, bins = map(int, case.split("x"))
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1) as fresh:
            deck = write_deck(Path(folder, "python.toml"), nside, bins, 1)
            cells = fresh.submit(in_python, deck).result()
            fresh.shutdown()
            for ranks in arguments.ranks:
                deck = write_deck(Path(folder, f"{ranks}.toml"), nside, bins, ranks)
                cells.append(launched(deck, ranks))
        print(f"| {nside} | {bins} |", " | ".join(f"{cell:.3g}" for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main()
