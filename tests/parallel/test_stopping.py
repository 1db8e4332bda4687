"""Signals, second runs, damaged files and full disks."""

import errno
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys

import h5py
import pytest
from support import hpcwl, lognormal, started, stored, wait_for, write_deck

from hpcwl.errors import InputError
from hpcwl.formats import store
from hpcwl.pipeline import presence
from hpcwl.pipeline.status import status

SECTIONS = {
    "suites": {
        "varied": lognormal(6, 8, S8={"uniform": [0.6, 0.9]}),
        "fiducial": lognormal(3, 8),
    },
    "statistics": {"power": {"bands": 1}, "scattering": {}},
    "observation": {"suite": "fiducial"},
    "inference": {"likelihood": "gaussian", "fiducial": "fiducial", "order": 1, "bins": [4]},
    "analyses": {"a": {"statistics": ["power"], "walkers": 16, "max_steps": 100}},
}
UNTIL = "--until", "sample"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    deck = write_deck(folder, **SECTIONS)
    hpcwl("run", deck, "-o", folder / "run", *UNTIL)
    return deck, folder / "run"


def assert_same(folder, reference):
    assert stored(folder).tobytes() == stored(reference).tobytes()
    assert (folder / "chains/a.txt").read_bytes() == (reference / "chains/a.txt").read_bytes()
    assert json.loads((folder / "chains/a.json").read_text())["steps"] == 100
    assert not list(folder.rglob(".????????.*"))


def rows(folder):
    return store.written(folder / "mocks.h5").sum() if (folder / "mocks.h5").exists() else 0


def test_each_way_of_asking_stops_cleanly_and_the_run_resumes(unbroken, tmp_path):
    deck, reference = unbroken
    for number, ranks, target in (signal.SIGUSR1, 3, "launcher"), (signal.SIGTERM, 2, "rank 0"):
        before = rows(tmp_path)
        with started("run", deck, "-o", tmp_path, ranks=ranks) as running:
            wait_for(lambda before=before: rows(tmp_path) > before, running)
            os.kill(
                running.pid if target == "launcher" else presence.live_run(tmp_path)["pid"], number
            )
            assert running.wait(60) == 75
            assert running.stdout.read().count("Stopped on request") == 1
        assert rows(tmp_path) < 72
        assert status(tmp_path).startswith("not running")
    hpcwl("run", deck, "-o", tmp_path, "--wall-time", "0:00:01", ranks=2, status=75)
    assert "H:MM:SS" in hpcwl("run", deck, "--wall-time", "30", status=2)
    hpcwl("run", deck, "-o", tmp_path, "--wall-time", "1-00:00:00", *UNTIL, ranks=2)
    assert_same(tmp_path, reference)


def test_sleeping_ranks_stop_with_those_in_a_chain(unbroken, tmp_path):
    folder = shutil.copytree(unbroken[1], tmp_path / "run")
    endless = (
        "analyses.a.max_steps=10000000",
        "analyses.a.autocorrelation_times=1e9",
        "inference.ranks=1",
    )
    options = [part for setting in endless for part in ("--set", setting)]
    with started("run", unbroken[0], "-o", folder, *options, ranks=2) as running:
        wait_for(lambda: "now: chains, 0/1" in status(folder), running)
        running.send_signal(signal.SIGUSR1)
        assert running.wait(60) == 75
        assert "params" not in running.stdout.read()
    hpcwl("run", unbroken[0], "-o", folder, *UNTIL)
    assert_same(folder, unbroken[1])


def test_a_live_run_refuses_a_second_and_does_not_mind_readers(unbroken, tmp_path):
    deck, reference = unbroken
    with started("run", deck, "-o", tmp_path, *UNTIL) as running:
        wait_for(lambda: rows(tmp_path), running)
        running.send_signal(signal.SIGSTOP)
        said = hpcwl("status", tmp_path)
        assert f"running on 1 ranks, from process {running.pid}" in said
        assert f"mocks: {rows(tmp_path)}/72\n  varied: " in said
        assert f"another run (process {running.pid}" in hpcwl("run", deck, "-o", tmp_path, status=2)
        with h5py.File(tmp_path / "mocks.h5", locking=True):
            running.send_signal(signal.SIGCONT)
            assert running.wait(120) == 0
    assert_same(tmp_path, reference)
    assert "analyses sampled: 1/1" in status(tmp_path)
    assert "holds no run" in hpcwl("status", tmp_path / "models", status=2)


@pytest.mark.parametrize("locks", ["refused", "local to a node"])
def test_heartbeats_stand_in_for_locks(tmp_path, monkeypatch, locks):
    def flock(*_):
        if locks == "refused":
            raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(presence, "_BEAT_S", 0.05)
    monkeypatch.setattr(presence, "SILENCE_S", 1.5)
    with presence.occupying(tmp_path, 1):
        left = (tmp_path / ".running").read_bytes()
        monkeypatch.setattr(presence.socket, "gethostname", lambda: "elsewhere")
        with pytest.raises(InputError, match="another run"), presence.occupying(tmp_path, 1):
            pass
    (tmp_path / ".running").write_bytes(left)  # As a run killed on another node leaves it.
    with presence.occupying(tmp_path, 7):
        assert presence.live_run(tmp_path)["ranks"] == 7
    assert presence.live_run(tmp_path) is None


def test_truncated_outputs_are_made_again_and_nothing_else(unbroken, tmp_path):
    folder = shutil.copytree(unbroken[1], tmp_path / "run")
    size = (folder / "mocks.h5").stat().st_size
    os.truncate(folder / "mocks.h5", size - int(2.5 * stored(folder)[0].nbytes))
    for path in (
        *folder.glob("models/*"),
        *(folder / n for n in ("chains/a.txt", "observation.csv", "history.json")),
    ):
        os.truncate(path, path.stat().st_size // 2)
    (folder / "models/.0123abcd.left.npz").touch()
    said = hpcwl("run", unbroken[0], "-o", folder, *UNTIL, ranks=2)
    redone = [line for line in said.splitlines() if "to do" in line]
    assert redone == ["mocks: 3 to do", "likelihoods: 1 to do", "chains: 1 to do"]
    assert_same(folder, unbroken[1])


def test_a_full_disk_is_named_and_the_run_resumes(unbroken, tmp_path):
    folder = shutil.copytree(unbroken[1], tmp_path / "run")
    shutil.rmtree(folder / "chains")
    # A limit on the size of files, set once MPI has made its own.
    script = (
        "import resource, sys; from mpi4py import MPI; from hpcwl.cli import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)); main(sys.argv[1:])"
    )
    arguments = sys.executable, "-B", "-c", script, "run", unbroken[0], "-o", folder, *UNTIL
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 1
    assert "found the disk or a quota full, writing" in done.stderr
    assert "Traceback" not in done.stderr
    hpcwl("run", unbroken[0], "-o", folder, *UNTIL)
    assert_same(folder, unbroken[1])
