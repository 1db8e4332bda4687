"""How many threads this process gives to spherical transforms and to CAMB.

Their results do not depend on it. Those of BLAS and torch would, so these keep to one thread.
"""

import os

count = 1

# More gain little, and a lone process on a login node should leave room.
_MOST_UNASKED = 8
_ASKED = "OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"


def cores() -> frozenset[int]:
    """Those that this process may run on."""
    everywhere = range(os.cpu_count() or 1)
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else everywhere)


def asked() -> int | None:
    """The number that the user or the scheduler gave."""
    given = (os.environ.get(name, "").partition(",")[0] for name in _ASKED)
    return next((int(text) for text in given if text.isdigit() and int(text)), None)


def share(own: frozenset[int], of_node: list[frozenset[int]], most: int | None) -> int:
    """A rank's part of its cores, given those of all the node's ranks."""
    part = sum(1 / sum(core in cores for cores in of_node) for core in own)
    return max(min(int(part + 1e-6), most or _MOST_UNASKED), 1)


def confine_libraries() -> None:
    """Call this before numpy or torch is imported."""
    for name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS":
        os.environ[name] = "1"


def use(threads: int) -> None:
    """Call this before ducc0 is imported, which sizes its pool from the environment."""
    global count
    count = threads
    os.environ["DUCC0_NUM_THREADS"] = str(threads)
