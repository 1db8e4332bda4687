"""Threads, shared memory, compiled kernels and imports, as a large job needs them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import hpcwl, lognormal, stored, write_deck

from hpcwl import threads


def python(script, *arguments, ranks=None, **environment):
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks)] if ranks else []
    done = subprocess.run(
        [*launcher, sys.executable, "-c", script, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("node", "most", "expected"),
    [
        ([range(4), range(4, 8)], None, 4),  # Bound to cores of their own.
        ([range(8)] * 2, None, 4),  # Not bound.
        ([range(2)] * 32, None, 1),
        ([range(128)], None, 8),
        ([range(128)], 32, 32),
        ([range(2), range(2, 4)], 1, 1),
        ([range(6)] * 3, 64, 2),
    ],
)
def test_threads_follow_the_ranks_cores(node, most, expected):
    cores = [frozenset(own) for own in node]
    assert threads.share(cores[0], cores, most) == expected


@pytest.mark.skipif(len(threads.cores()) < 2, reason="needs two cores")
def test_vectors_do_not_depend_on_threads_and_mocks_need_no_torch(tmp_path):
    suite = lognormal(1, 3, w=-0.9) | {"moves": "rotations"}
    statistics = {"moments": {}, "scattering": {}}
    deck = write_deck(tmp_path, maps={"nside": 128}, suites={"main": suite}, statistics=statistics)
    for count in "12":
        environment = os.environ | {"OMP_NUM_THREADS": count, "PYTHONPROFILEIMPORTTIME": "1"}
        said = hpcwl("run", deck, "-o", tmp_path / count, env=environment)
        assert f"threads on rank 0: {count}" in said
        assert not {"torch", "emcee", "getdist"} & {
            line.split("|")[-1].strip() for line in said.splitlines()
        }
    assert stored(tmp_path / "1").tobytes() == stored(tmp_path / "2").tobytes()


SHARING = """
import time
import numpy as np
from hpcwl.parallel.world import Team
team = Team()
def made():
    time.sleep(1)
    return {"c": np.arange(1e5), "f": np.arange(1e5).reshape(100, -1).T, "small": np.ones(3)}
start = time.process_time()
got = team.from_root(made)
busy = time.process_time() - start
assert np.array_equal(got["f"], got["c"].reshape(100, -1).T) and got["c"][-1] == 99999
team.wait()
if team.is_root:
    got["c"][0] = got["small"][0] = -1
team.wait()
seen = team.comm.gather((float(got["c"][0]), float(got["small"][0]), busy < 0.5))
team.say(f"{team.nodes} {seen and seen[1:]}")
"""


def test_a_node_holds_large_arrays_once_and_waiting_ranks_sleep():
    assert python(SHARING, ranks=3) == "1 [(-1.0, 1.0, True), (-1.0, 1.0, True)]\n"
    assert python(SHARING, ranks=2, MPIR_CVAR_NOLOCAL="1") == "2 [(0.0, 1.0, True)]\n"


KERNELS = """
from constants import STEP
from hpcwl import compiled

@compiled.kernel()
def stepped(x):
    return x + STEP
"""
CALLER = """
import sys
sys.path.insert(0, sys.argv[1])
from mpi4py import MPI
from kernels import stepped
found = MPI.COMM_WORLD.gather((stepped(1), len(stepped.stats.cache_misses)))
if found:
    print(found[0][0], sum(compiled for _, compiled in found))
"""


def test_a_node_compiles_once_beside_no_source_and_again_after_a_change(tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "kernels.py").write_text(KERNELS)
    (source / "constants.py").write_text("STEP = 1")

    def result_and_compilations(ranks=None):
        settings = {"TMPDIR": str(tmp_path), "NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1"}
        return python(CALLER, source, ranks=ranks, HOME="/dev/null", **settings).split()

    assert result_and_compilations(3) == ["2", "1"]
    assert result_and_compilations() == ["2", "0"]
    (source / "constants.py").write_text("STEP = 50")
    assert result_and_compilations() == ["51", "1"]
    for index in tmp_path.rglob("*.nbi"):
        os.truncate(index, 20)
    assert result_and_compilations() == ["51", "1"]
    assert {path.name for path in source.iterdir()} == {"kernels.py", "constants.py"}
    next(tmp_path.glob("hpcwl-kernels-*")).chmod(0o777)
    with pytest.raises(AssertionError, match="Others can write"):
        result_and_compilations()
