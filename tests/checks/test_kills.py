"""Runs killed at random moments. Run this file under each build of h5py."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import hpcwl, lognormal, started, stored, wait_for, write_deck

from hpcwl import load
from hpcwl.pipeline.folder import RunFolder

pytestmark = pytest.mark.slow
SECTIONS = {
    "survey": {"preset": "des_like", "mean_z": [0.5, 0.9], "std_z": [0.2] * 2}
    | {"density_arcmin2": [5] * 2, "sigma_e": [0.26] * 2},
    "suites": {"main": lognormal(9, 8, S8={"uniform": [0.6, 0.9]})},
    "statistics": {"moments": {"scales_arcmin": [120.0]}},
    "observation": {"suite": "main"},
    "analyses": {"a": {"walkers": 16, "max_epochs": 10}},
    "validation": {"null_mocks": 40},
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    deck = write_deck(folder, **SECTIONS)
    hpcwl("run", deck, "-o", folder / "run", ranks=2)
    return deck, folder / "run"


def seconds_of(folder):
    """By finished stage, in the first run."""
    return RunFolder(folder).read("history").get("runs", [{"seconds": {}}])[0]["seconds"]


def family(pid):
    """A process and all that descend from it."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(member for child in children for member in family(int(child)))]


def assert_same(folder, reference):
    assert stored(folder).tobytes() == stored(reference).tobytes()
    assert (folder / "chains/a.txt").read_bytes() == (reference / "chains/a.txt").read_bytes()
    assert load(folder).summary == load(reference).summary
    assert not list(folder.rglob(".????????.*"))


@pytest.mark.parametrize("trial", range(20))
def test_a_run_killed_at_any_moment_resumes_to_the_same_result(unbroken, tmp_path, trial):
    (deck, reference), rng = unbroken, np.random.default_rng(trial)
    stages = seconds_of(reference)
    # The short `observe` stage is hit from `mocks`, and every other stage in turn.
    stage = [name for name in stages if name != "observe"][trial % 5]
    before, after = rng.choice([1, 2, 3], 2, replace=False)
    with started("run", deck, "-o", tmp_path, ranks=before) as running:
        wait_for((tmp_path / ".running").exists, running)
        wait_for(lambda: len(seconds_of(tmp_path)) >= list(stages).index(stage), running)
        members = family(running.pid)
        deadline = time.monotonic() + rng.uniform(0, 0.9 * stages[stage])
        wait_for(
            lambda: time.monotonic() > deadline or (tmp_path / "report.html").exists(), running
        )
        for pid in members[::-1]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        assert running.wait() != 0
    print(
        f"\nparallel h5py {h5py.get_config().mpi}: {before} then {after} ranks, killed after",
        *seconds_of(tmp_path),
    )
    hpcwl("run", deck, "-o", tmp_path, ranks=after)
    assert_same(tmp_path, reference)


@pytest.mark.skipif(os.geteuid(), reason="mounts a small disk, which needs root")
@pytest.mark.parametrize("kilobytes", [8, 100, 600])
def test_a_really_full_disk_is_named_and_the_run_resumes(unbroken, tmp_path, kilobytes):
    (disk := tmp_path / "disk").mkdir()
    mpiexec = Path(sys.executable).with_name("mpiexec")
    script = f"""
        mount -t tmpfs -o size={kilobytes}k none "$1"
        "$3" -n 2 "$4" -m hpcwl run "$2" -o "$1/run"; echo status $?
        mount -o remount,size=50m "$1"
        "$3" -n 2 "$4" -m hpcwl run "$2" -o "$1/run" && cp -r "$1/run" "$1/../run"
    """
    arguments = (
        "unshare",
        "--mount",
        "sh",
        "-c",
        script,
        "sh",
        disk,
        unbroken[0],
        mpiexec,
        sys.executable,
    )
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    print(done.stderr)
    assert "status 1\n" in done.stdout
    assert "found the disk or a quota full" in done.stderr
    assert "Traceback" not in done.stderr
    assert_same(tmp_path / "run", unbroken[1])
