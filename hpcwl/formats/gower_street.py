"""The Gower Street simulations (Jeffrey et al. 2024): their table of runs and their shells."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats.text import read_table
from hpcwl.maps.healpix import nside_of, regrade
from hpcwl.theory.cosmology import HIGHEST_REDSHIFT, Cosmology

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


@dataclass(frozen=True)
class LightCone:
    """A run's usable shells, from near to far."""

    z_edges: Floats
    files: list[Path]

    def overdensity(self, shell: int, nside: int) -> Floats:
        """Counts over their mean, less 1, averaged into pixels of `nside`."""
        path = self.files[shell]
        try:
            counts = np.load(path, mmap_mode="r", allow_pickle=False)
            given = nside_of(counts.size)
        except (OSError, ValueError, EOFError) as error:
            raise refuse(path, f"is not a whole shell ({error}).", "Copy it again.") from error
        if given < nside:
            raise refuse(path, f"has nside {given}, below {nside}.", "Lower maps.nside.")
        density = regrade(np.asarray(counts).ravel(), nside)
        if not (density.min() >= 0 and 0 < density.mean() < np.inf):
            raise refuse(path, "is empty, negative or not finite.", "Give particle counts.")
        return density / density.mean() - 1


def open_run(folder: Path, serial: int) -> LightCone:
    """List the shells in `folder`/simNNNNN. Distances in its z_values.txt are only approximate."""
    run = folder / f"sim{serial:05d}"
    table = read_table(run / "z_values.txt")
    steps, z_far, z_near = (table.column(name) for name in ("step", "z_far", "z_near"))
    rows = [row for row in np.argsort(z_far) if z_far[row] <= HIGHEST_REDSHIFT]
    files = [run / f"run.{int(steps[row]):05d}.lightcone.npy" for row in rows]
    present = [path.exists() for path in files]
    count = sum(present)  # Steps beyond the replicated volume have no file.
    if not count or not all(present[:count]):
        missing = files[present.index(False)] if files else run
        raise refuse(missing, "is missing from the light cone.", "Unpack the run again.")
    rows = rows[:count]
    z_edges = np.concatenate([[0], z_far[rows]])
    if not np.allclose(z_near[rows], z_edges[:-1], atol=1e-4):
        raise refuse(table.path, "has gaps between shells or above z = 0.", "Unpack the run again.")
    return LightCone(z_edges, files[:count])
