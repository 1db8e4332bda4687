"""Random streams named by what they are for, so that no result depends on rank or order."""

import hashlib

import numpy as np


def stream(*key: int | str) -> np.random.Generator:
    """The generator for one purpose, such as (seed, suite, sky, placement, draw, bin, "noise")."""
    digest = hashlib.sha256("/".join(map(str, key)).encode()).digest()
    return np.random.Generator(np.random.SFC64(int.from_bytes(digest)))
