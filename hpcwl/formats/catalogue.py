"""Shear catalogues in FITS or text tables."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import InputError, Problem, refuse
from hpcwl.formats import fits
from hpcwl.formats.text import read_table
from hpcwl.survey.shapes import SIGNS, Galaxies, Shapes

MOST_BINS = 32
# What the values of a column must be, beyond finite.
_RULES = {
    "ra": (lambda x: abs(x) <= 360, "within 360 degrees of 0"),
    "dec": (lambda x: abs(x) <= 90, "from -90 to 90 degrees"),
    "weight": (lambda x: x >= 0, "zero or more"),
    "e_rms": (lambda x: (x >= 0) & (x < 1), "from 0 to 1"),
    "e_error": (lambda x: x >= 0, "zero or more"),
    "bin": (lambda x: np.isin(x, range(1, MOST_BINS + 1)), f"bin numbers from 1 to {MOST_BINS}"),
}


def read_galaxies(
    paths: Sequence[Path],
    columns: Mapping[str, str],
    *,
    signs: str,
    distortion: bool,
    z_edges: Sequence[float] | None = None,
    optional: Collection[str] = (),
) -> Galaxies:
    """The galaxies of several files that have weight and lie in a bin.

    `columns` gives the files' name for each role. An `optional` role may be missing from them.
    With `z_edges`, a bin holds low < photoz <= high; with neither those nor "bin", there is one.
    """
    tables = [_columns(path, columns, optional) for path in paths]
    if any(table.keys() != tables[0].keys() for table in tables):
        raise refuse(paths[0], "has other columns than the next files.", "Give all the same ones.")
    data = {role: np.concatenate([table.pop(role) for table in tables]) for role in [*tables[0]]}
    count = len(data["ra"])
    if z_edges:
        bins = np.searchsorted(z_edges, data["photoz"]) - 1
        kept = (bins >= 0) & (bins < len(z_edges) - 1)
    else:
        bins, kept = data.get("bin", np.ones(count)).astype(int) - 1, np.ones(count, bool)
    kept &= data.get("weight", 1) > 0
    if not kept.any():
        raise refuse(paths[0], "has no galaxies with weight in any bin.", "Check those columns.")

    def column(role: str, default: float = 0) -> np.ndarray:
        if role not in data:
            return np.broadcast_to(np.float32(default), kept.sum())
        return data.pop(role)[kept]

    q, u = SIGNS[signs]
    shapes = Shapes(
        e=q * column("e1") + 1j * u * column("e2"),
        weight=column("weight", 1),
        bin=bins[kept],
        e_rms=column("e_rms"),
        e_error=column("e_error"),
        m=column("m"),
        c=q * column("c1") + 1j * u * column("c2"),
        distortion=distortion,
    )
    return Galaxies(column("ra"), column("dec"), shapes)


def _columns(
    path: Path, columns: Mapping[str, str], optional: Collection[str]
) -> dict[str, Floats]:
    def wanted(names: Collection[str]) -> dict[str, str]:
        lower = [name.lower() for name in names]
        return {
            r: name for r, name in columns.items() if r not in optional or name.lower() in lower
        }

    if fits.is_fits(path):
        with fits.opened(path) as extensions:
            table = fits.first_table(extensions, path)
            data = {r: fits.column(table, n, path) for r, n in wanted(table.columns.names).items()}
    else:
        text = read_table(path)
        data = {role: text.column(name) for role, name in wanted(text.names).items()}
    problems = []
    for role, values in data.items():
        rule, words = _RULES.get(role, (np.isfinite, "finite"))
        if bad := np.count_nonzero(~(np.isfinite(values) & rule(values))):
            cause = f'{bad} values of column "{columns[role]}" are not {words}.'
            problems.append(Problem(str(path), cause, "Correct or remove those galaxies."))
    if problems:
        raise InputError(*problems)
    return data
