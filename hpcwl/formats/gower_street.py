"""The Gower Street simulations (Jeffrey et al. 2024): their table of runs and their shells."""

import math
import re
import tarfile
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats.files import reading
from hpcwl.formats.shells import Shell, Visitor, array_header, near_to_far, read_values
from hpcwl.formats.text import MOST_BYTES, TextTable, parse_table, read_table
from hpcwl.theory.cosmology import Cosmology

T = TypeVar("T")
_COLUMNS = (
    "Serial Number",
    "Omega_m",
    "sigma_8",
    "w",
    "n_s",
    "little_h",
    "Omega_b little_h^2",
    "m_nu",
)
_SHELL = re.compile(r"run\.(\d+)\.lightcone\.npy")


def read_runs(path: Path) -> dict[int, Cosmology]:
    """The cosmology of each serial number."""
    table = read_table(path)
    rows = np.array([table.column(name) for name in _COLUMNS]).T.tolist()
    if len({int(row[0]) for row in rows}) < len(rows):
        raise refuse(path, "repeats a serial number.", "List each run once.")
    return {
        int(serial): Cosmology(
            Omega_m=omega_m,
            S8=sigma_8 * abs(omega_m / 0.3) ** 0.5,
            w=w,
            n_s=n_s,
            h=h,
            Omega_b_h2=omega_b_h2,
            m_nu=m_nu,
        )
        for serial, omega_m, sigma_8, w, n_s, h, omega_b_h2, m_nu in rows
    }


def run_path(folder: Path, serial: int) -> Path:
    """A run's own folder, or else its archive."""
    for path in folder / f"sim{serial:05d}", folder / f"sim{serial:05d}.tar.gz":
        if path.exists():
            return path
    raise refuse(path, "is missing, and so is its folder.", "Copy it, or list the runs you have.")


def visit_run(path: Path, z_max: float, visit: Visitor[T]) -> tuple[Floats, list[T]]:
    """The edges of a run's shells that begin in front of `z_max`, and what `visit` makes of each.

    Steps beyond the replicated volume have no file. The distances in z_values.txt are not used.
    """
    table, by_step = (
        _visit_folder(path, z_max, visit) if path.is_dir() else _visit_archive(path, visit)
    )
    steps, z_far, z_near = (table.column(name) for name in ("step", "z_far", "z_near"))
    visited = {
        row: by_step[step]
        for row, step in enumerate(steps.astype(int))
        if step in by_step and z_near[row] < z_max
    }
    return near_to_far(path, z_near, z_far, visited)


def _visit_folder(path: Path, z_max: float, visit: Visitor[T]) -> tuple[TextTable, dict[int, T]]:
    table, by_step = read_table(path / "z_values.txt"), {}
    for step in table.column("step")[table.column("z_near") < z_max].astype(int):
        if (file := path / f"run.{step:05d}.lightcone.npy").exists():
            with reading(file, "shell"):
                counts = np.load(file, mmap_mode="r", allow_pickle=False)
            by_step[step] = visit(Shell(file, counts.size, partial(np.ravel, counts)))
    return table, by_step


def _visit_archive(path: Path, visit: Visitor[T]) -> tuple[TextTable, dict[int, T]]:
    """One pass, with nothing written to disk. The redshifts may come last, so all are visited."""
    table, by_step = None, {}
    with reading(path, "archive"), tarfile.open(path, "r|gz", bufsize=1 << 16) as archive:
        for member in archive:
            name = Path(member.name).name
            if not member.isfile() or not (stream := archive.extractfile(member)):
                continue
            if name == "z_values.txt":
                table = parse_table(path / name, stream.read(MOST_BYTES).decode("utf-8-sig"))
            elif step := _SHELL.fullmatch(name):
                shape, dtype = array_header(stream)
                load = partial(read_values, stream, math.prod(shape), dtype)
                by_step[int(step[1])] = visit(Shell(path / name, math.prod(shape), load))
    if table is None:
        raise refuse(path, "holds no z_values.txt.", "Copy it again.")
    return table, by_step
