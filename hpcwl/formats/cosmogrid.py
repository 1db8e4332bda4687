"""The CosmoGridV1 simulations (Kacprzak et al. 2023): their tree, parameters and shells."""

import re
import zipfile
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

import h5py
import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats.files import reading, require_size
from hpcwl.formats.shells import MOST_SHELLS, Shell, Visitor, array_header, near_to_far, read_values
from hpcwl.formats.text import read_text
from hpcwl.theory.cosmology import NEUTRINO_EV_PER_DENSITY, Cosmology

T = TypeVar("T")
_RUNS_PER_COSMOLOGY = 1000


@lru_cache(maxsize=8)
def find_skies(folder: Path, name: str) -> dict[int, Path]:
    """The files of that name in and below a folder, by 1000 x cosmology number + run number."""
    found: dict[int, Path] = {}
    for path in sorted(p for depth in range(3) for p in folder.glob("*/" * depth + name)):
        place = "/".join(path.parts[-3:])
        cosmology, run = (re.search(rf"{word}_(\d+)/", place) for word in ("cosmo", "run"))
        sky = _RUNS_PER_COSMOLOGY * int(cosmology[1] if cosmology else 0) + int(
            run[1] if run else 0
        )
        if found.setdefault(sky, path) != path:
            cause = f"and {found[sky]} would both be sky {sky}."
            raise refuse(path, cause, "Give the folder of one of them as the suite's path.")
    if not found:
        raise refuse(
            folder, f"holds no {name}, down to two folders deep.", "Check path and pattern."
        )
    return dict(sorted(found.items()))


def read_parameters(shells: Path) -> Cosmology:
    """From the params.yml beside a file of shells, or in the folder above."""
    path = next((p for up in shells.parents[:2] if (p := up / "params.yml").exists()), None)
    if path is None:
        raise refuse(shells, "has no params.yml beside or above it.", "Copy that too.")
    text = dict(re.findall(r"(?m)^(\w+):\s*['\"]?([^\s'\"#]+)", read_text(path)))
    with reading(path, "list of H0, Om, Ob, O_nu, ns, s8 and w0"):
        h0, omega_m, omega_b, omega_nu, n_s, sigma_8, w = (
            float(text[key]) for key in ("H0", "Om", "Ob", "O_nu", "ns", "s8", "w0")
        )
        if float(text.get("wa", 0)):
            raise refuse(path, "has an evolving w, which hpcwl cannot model.", "Leave it out.")
    return Cosmology(
        Omega_m=omega_m,
        S8=sigma_8 * abs(omega_m / 0.3) ** 0.5,
        w=w,
        n_s=n_s,
        h=h0 / 100,
        Omega_b_h2=omega_b * (h0 / 100) ** 2,
        m_nu=omega_nu * (h0 / 100) ** 2 * NEUTRINO_EV_PER_DENSITY,
    )


def visit_shells(
    path: Path, z_max: float, visit: Visitor[T], *, baryons: bool
) -> tuple[Floats, list[T]]:
    """The edges of the shells that begin in front of `z_max`, and what `visit` makes of each.

    `baryons` adds the differences that a version 1.1 file stores beside its gravity-only shells.
    """

    def visited(
        info: np.ndarray, shapes: list[tuple[int, ...]], load: Callable
    ) -> tuple[Floats, list[T]]:
        z_near, z_far = (info[key].astype(np.float64) for key in ("lower_z", "upper_z"))
        if len(shapes) != len(info) or any(len(shape) != 1 for shape in shapes):
            raise ValueError(f"it lists {len(info)} shells, but does not hold that many maps")
        results = {
            row: visit(Shell(f"{path} shell {row}", shapes[row][0], partial(load, row)))
            for row in np.flatnonzero(z_near < z_max).tolist()
        }
        return near_to_far(path, z_near, z_far, results)

    with reading(path, "file of CosmoGrid shells"):
        if path.suffix != ".npz":
            with h5py.File(path, locking=False) as file:
                return visited(*_datasets(path, file, baryons))
        _refuse_baryons(path, baryons)
        with zipfile.ZipFile(path) as archive, archive.open("shells.npy") as stream:
            (count, *shape), dtype = array_header(stream)
            require_size(path, count, MOST_SHELLS)
            start = stream.tell()

            def load(row: int) -> np.ndarray:
                stream.seek(start + row * shape[0] * dtype.itemsize)  # Always forwards.
                return read_values(stream, shape[0], dtype)

            return visited(_npz_info(path), [tuple(shape)] * count, load)


def _refuse_baryons(path: Path, baryons: bool) -> None:
    if baryons:
        remedy = 'Remove baryons; for version 1, give pattern = "baryonified_shells.npz".'
        raise refuse(path, "holds no baryonic differences.", remedy)


def _npz_info(path: Path) -> np.ndarray:
    with np.load(path, allow_pickle=False) as members:
        name = "shell_info" if "shell_info" in members else "shell_infos"
        require_size(path, members.zip.getinfo(f"{name}.npy").file_size, MOST_SHELLS << 16)
        info = members[name]
    return info if info.ndim == 1 else info[0]


def _datasets(
    path: Path, file: h5py.File, baryons: bool
) -> tuple[np.ndarray, list[tuple[int, ...]], Callable[[int], np.ndarray]]:
    """The table of shells, their shapes and their reader, for either layout in HDF5."""
    beside = path.with_name("compressed_shells.npz")
    info = file["shell_info"][:MOST_SHELLS] if "shell_info" in file else _npz_info(beside)
    if "nobaryon_shells" not in file:
        _refuse_baryons(path, baryons)
    group = file["nobaryon_shells" if "nobaryon_shells" in file else "shells"]
    keys = sorted(group, key=lambda key: (len(key), key))

    def load(row: int) -> np.ndarray:
        counts = group[keys[row]][:]
        if baryons:
            counts = counts.astype(np.float32)
            pixels, added = (file[f"diff_shell_{part}/{keys[row]}"][:] for part in ("inds", "vals"))
            counts[pixels] += added
        return counts

    return info, [group[key].shape for key in keys], load
