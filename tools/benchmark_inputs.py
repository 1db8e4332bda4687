"""Time the reading of large inputs: catalogues through `hpcwl map`, and one nside-2048 shell.

It writes a catalogue of 2.9 GB, and maps of it, into a temporary folder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import healpy as hp
import numpy as np
from astropy.io import fits

from hpcwl.maps.healpix import regrade

_COLUMNS = np.dtype(
    [("ra", ">f8"), ("dec", ">f8"), ("e1", ">f4"), ("e2", ">f4"), ("weight", ">f4"), ("bin", "u1")]
)
_CHUNK = 1_000_000


def write_catalogue(path: Path, millions: int) -> None:
    """Galaxies in no order over 5000 square degrees, which is the hardest case."""
    rng, rows = np.random.default_rng(0), np.zeros(_CHUNK, _COLUMNS)
    header = fits.BinTableHDU(rows[:1]).header
    header["NAXIS2"] = millions * _CHUNK
    with path.open("wb") as file:
        file.write((fits.PrimaryHDU().header.tostring() + header.tostring()).encode())
        for _ in range(millions):
            rows["ra"], rows["dec"] = rng.uniform([[-40], [-60]], [[90], [-10]], (2, _CHUNK))
            rows["e1"], rows["e2"] = rng.normal(0, 0.26, (2, _CHUNK))
            rows["weight"], rows["bin"] = rng.uniform(1, 9, _CHUNK), rng.integers(1, 5, _CHUNK)
            file.write(rows.tobytes())
        file.write(bytes(-file.tell() % 2880))


def time_map(catalogue: Path, nside: int, ranks: int) -> str:
    launcher = Path(sys.executable).with_name("mpiexec")
    options = ["--nside", nside, "--columns", "bin=bin", "-o", catalogue.with_name("map.fits")]
    words = [launcher, "-n", ranks, sys.executable, "-m", "hpcwl", "map", catalogue, *options]
    start = time.perf_counter()
    running = subprocess.Popen(map(str, words), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(running.pid, 0)
    if status:
        raise SystemExit("hpcwl map failed")
    return (
        f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB in the largest rank"
    )


def time_shell() -> None:
    counts = np.random.default_rng(0).integers(0, 100, 12 * 2048**2, np.uint16)
    regrade(counts[:48], 1)  # Loads the kernel.
    seconds, results = {}, []
    for name, reduce in (
        ("healpy.ud_grade", lambda: hp.ud_grade(counts, 512, dtype=np.float64)),
        ("hpcwl", lambda: regrade(counts, 512)),
    ):
        start = time.process_time()
        results.append(reduce())
        seconds[name] = time.process_time() - start
        ratio, error = (
            seconds["healpy.ud_grade"] / seconds[name],
            abs(results[-1] - results[0]).max(),
        )
        print(
            f"nside 2048 to 512, {name}: {seconds[name]:.2f} s, {ratio:.1f}x, differs by {error:g}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="*", default=[10, 30, 100])
    parser.add_argument("--nside", type=int, nargs="*", default=[512, 1024])
    parser.add_argument("--ranks", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for millions in arguments.millions:
            write_catalogue(catalogue := Path(folder, "galaxies.fits"), millions)
            for nside in arguments.nside:
                cost = time_map(catalogue, nside, arguments.ranks)
                print(f"{millions} million galaxies, nside {nside}: {cost}")
    time_shell()


if __name__ == "__main__":
    main()
