"""How long the quickest commands keep a user waiting."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import healpy as hp
import numpy as np

from speed.timing import Row
from speed.wavelets import lognormal_maps


def hpcwl(*arguments: object, folder: str | Path = ".") -> float:
    """The wall time of a command."""
    start = time.perf_counter()
    command = [Path(sys.executable).with_name("hpcwl"), *map(str, arguments)]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def commands() -> Iterator[Row]:
    """Medians of the three calls after the first."""
    measure = "--statistics", "moments,wph,scattering,power", "-o", "out.csv"
    cases = [
        ("`hpcwl --help`", ["--help"], 0.3),
        ("`hpcwl measure`, 128 x 128", ["measure", "flat.npy", "--pixel-arcmin", 1, *measure], 2),
        ("`hpcwl measure`, nside 64", ["measure", "sky.fits", *measure], 2),
    ]
    with TemporaryDirectory() as folder:
        np.save(Path(folder, "flat.npy"), lognormal_maps((128, 128)))
        hp.write_map(Path(folder, "sky.fits"), lognormal_maps((192, 256)).ravel(), dtype="f4")
        for work, arguments, limit_s in cases:
            seconds = np.median([hpcwl(*arguments, folder=folder) for _ in range(4)][1:])
            yield Row(work, seconds, "its limit", limit_s, 1)
