"""Throughput, memory and the estimate of cost. The times are for an otherwise idle machine."""

import os
import re
import runpy
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from support import DECKS, ROOT, command, hpcwl, lognormal, stored, write_deck

from hpcwl.formats import store
from hpcwl.pipeline.plan import make_plan
from hpcwl.pipeline.resume import open_store

pytestmark = pytest.mark.slow
PAPER = {"moments": {}, "wph": {}, "scattering": {}}
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}
PEAK = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def measured(*arguments, ranks=None):
    """Seconds, the GB of the largest process, and the output."""
    start = time.monotonic()
    wrapped = sys.executable, "-c", PEAK, *command(*arguments, ranks=ranks)
    done = subprocess.run(wrapped, capture_output=True, text=True, env=ONE_THREAD)
    assert done.returncode == 0, done.stdout + done.stderr
    return time.monotonic() - start, int(done.stdout.split()[-1]) * 1024 / 1e9, done.stdout


def test_two_ranks_match_two_lone_runs_and_32_give_the_same_vectors(tmp_path):
    suite = lognormal(16, 16, shells=12, S8={"uniform": [0.6, 0.9]})
    deck = write_deck(tmp_path, maps={"nside": 128}, suites={"main": suite}, statistics=PAPER)

    def seconds(name, ranks=None):
        said = hpcwl("run", deck, "-o", tmp_path / name, ranks=ranks, env=ONE_THREAD, timeout=900)
        return float(re.search(r"took ([\d.]+)", said)[1])

    seconds("many", 32)
    with ThreadPoolExecutor() as both:
        lone = list(both.map(seconds, "ab"))
    share = 1 / seconds("pair", 2) / sum(1 / one for one in lone)
    print(f"\nTwo ranks have {share:.1%} of the throughput of two lone runs, which took {lone} s.")
    for name in "pair", "many":
        assert stored(tmp_path / name).tobytes() == stored(tmp_path / "a").tobytes()


def test_the_memory_of_a_rank_for_des(tmp_path):
    write = runpy.run_path(str(ROOT / "tools/benchmark_inputs.py"))["write_catalogue"]
    write(tmp_path / "galaxies.fits", 100)
    catalogue = {"path": "galaxies.fits", "columns": {"bin": "bin"}}
    sections = {"maps": {"nside": 512}, "survey": {"preset": "des_like", "catalogue": catalogue}}
    suite = lognormal(1, 16, 20, 2, A_IA={"uniform": [-3, 3]})
    deck = write_deck(tmp_path, **sections, suites={"main": suite}, statistics=PAPER)
    _, whole, said = measured("run", deck, "-o", tmp_path / "whole")
    (tmp_path / "galaxies.fits").unlink()
    print(f"\n{said}\n32 mocks of one sky: {whole:.2f} GB")
    assert whole <= 3


def test_memory_does_not_grow_with_the_mocks(tmp_path):
    """Without a catalogue, whose reading would hide any growth."""
    peaks = []
    for skies in 1, 10:
        suite = lognormal(skies, 3, S8={"uniform": [0.6, 0.9]})
        deck = write_deck(tmp_path, maps={"nside": 512}, suites={"main": suite}, statistics=PAPER)
        peaks.append(measured("run", deck, "-o", tmp_path / str(skies))[1])
    print(f"\n3 and 30 mocks: {np.round(peaks, 3)} GB")
    assert peaks[1] <= 1.03 * peaks[0]


def test_one_mock_at_nside_2048(tmp_path):
    deck = write_deck(
        tmp_path, maps={"nside": 2048}, suites={"main": lognormal()}, statistics=PAPER
    )
    seconds, gigabytes, _ = measured("run", deck, "-o", tmp_path / "run")
    print(f"\nnside 2048: {seconds:.0f} s and {gigabytes:.1f} GB")
    assert np.isfinite(stored(tmp_path / "run")).all()


def test_a_store_of_250_000_rows(tmp_path):
    suite = lognormal(7813, 16, draws=2, S8={"uniform": [0.6, 0.9]}, A_IA={"uniform": [-1, 1]})
    statistics = {"moments": {"scales_arcmin": np.linspace(100, 300, 55).tolist()}}
    deck, path = (
        write_deck(tmp_path, suites={"main": suite}, statistics=statistics),
        tmp_path / "run/mocks.h5",
    )
    open_store(path, make_plan(deck))
    with h5py.File(path, "r+") as file:  # All rows but two are made up.
        block = np.random.default_rng(0).random((7813, file["vectors"].shape[1]), "f4")
        for start in range(0, 250_016, 7813):
            file["vectors"][start : start + 7813] = block
            file["checksums"][start : start + 7813] = store.checksums(block)
        file["checksums"][100_000] = 0
        file["vectors"][200_000, 5] = 0
    resume, gigabytes, said = measured("run", deck, "-o", path.parent)
    status, _, shown = measured("status", path.parent)
    grow, _, grown = measured("run", deck, "-o", path.parent, "--set", "suites.main.skies=7814")
    print(
        f"\n{path.stat().st_size / 1e9:.1f} GB: resume {resume:.1f} s in {gigabytes:.2f} "
        f"GB, status {status:.1f} s, grow {grow:.1f} s"
    )
    assert "mocks: 2 to do" in said
    assert "mocks: 250016/250016" in shown
    assert "mocks: 32 to do" in grown
    path.unlink()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("quickstart", []),
        ("hsc_quickstart", []),
        (
            "des_y3_lognormal",
            [
                "maps={nside = 256}",
                "suites.training.skies=3",
                "suites.fiducial.skies=2",
                "suites.fiducial.variants={}",
                "analyses={}",
                "inference={}",
            ],
        ),
    ],
)
def test_the_estimate_of_time_and_memory(tmp_path, name, settings):
    deck = DECKS / f"{name}.toml", *(part for setting in settings for part in ("--set", setting))
    took, _, said = measured("check", *deck, "--ranks", 2)
    seconds, gigabytes, log = measured("run", *deck, "-o", tmp_path, ranks=2)
    hours, minutes, rest = map(int, re.search(r"wall time: (\d+):(\d+):(\d+)", said).groups())
    memory, disk = (
        float(re.search(rf"{key}: ([\d.]+)", said)[1]) for key in ("memory per rank", "disk")
    )
    size = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) / 1e6
    print(f"\n{said[said.index('cost on') :]}", *re.findall(".*took.*", log), sep="\n")
    print(
        f"{name}: the check took {took:.0f} s; the run {seconds:.0f} s, {gigabytes:.2f} "
        f"GB, {size:.1f} MB ({disk} estimated)"
    )
    assert 3600 * hours + 60 * minutes + rest == pytest.approx(seconds, rel=0.25)
    assert memory == pytest.approx(gigabytes, rel=0.25)
