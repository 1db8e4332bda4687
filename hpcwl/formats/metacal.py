"""The DES Y3 metacalibration catalogue (Gatti, Sheldon et al. 2021), through its index file."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path

import h5py
import numpy as np

from hpcwl.arrays import Floats, Ints
from hpcwl.errors import refuse
from hpcwl.formats import tables
from hpcwl.formats.files import reading, require_size
from hpcwl.formats.tables import Part, Table

_GROUP = "catalog/metacal"
_SHEAR_STEP = 0.02


class MetacalTable(Table):
    """The selected galaxies, with their "bin" and their mean shear "response"."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            present = takewhile(lambda n: f"index/select_bin{n}" in file, count(1))
            self.bins = max(present, default=0)
            unsheared = file[f"{_GROUP}/unsheared"]
            self.data_file = Path(unsheared.file.filename)
            self.names, self._rows = [*unsheared, "bin", "response"], len(unsheared["e_1"])
        if not self.bins:
            raise refuse(path, "has no index/select_bin1.", "Give DESY3_indexcat.h5.")
        require_size(path, self._rows)

    def parts(self, names: Sequence[str]) -> list[Part]:
        return tables.cut_up(0, self._rows, tables.PART_ROWS)

    def read(self, part: Part, names: Sequence[str]) -> list[Floats]:
        with self._opened() as file:
            by_bin = [self._selected(file, f"select_bin{n + 1}", part) for n in range(self.bins)]
            rows = np.concatenate(by_bin)

            def column(name: str) -> Floats:
                if name == "bin":
                    return np.repeat(np.arange(1.0, self.bins + 1), [len(one) for one in by_bin])
                if name == "response":
                    return (column("R11") + column("R22")) / 2
                return file[f"{_GROUP}/unsheared/{name}"][slice(*part)][rows].astype(np.float64)

            return [column(name) for name in names]

    def selection_sums(self, part: Part) -> Floats:
        """(bins, component, shear sign, 2): sums of w e and of w over the sheared selections."""
        sums = np.zeros((self.bins, 2, 2, 2))
        with self._opened() as file:
            for component in range(2):
                e = file[f"{_GROUP}/unsheared/e_{component + 1}"][slice(*part)]
                for sign, shear in enumerate((f"{component + 1}p", f"{component + 1}m")):
                    weight = file[f"{_GROUP}/sheared_{shear}/weight"][slice(*part)].astype(float)
                    for index in range(self.bins):
                        rows = self._selected(file, f"select_{shear}_bin{index + 1}", part)
                        sums[index, component, sign] = (
                            (weight[rows] * e[rows]).sum(),
                            weight[rows].sum(),
                        )
        return sums

    @contextmanager
    def _opened(self) -> Iterator[h5py.File]:
        what = "metacalibration index, with the files that it links to beside it"
        with reading(self.path, what), h5py.File(self.path, locking=False) as file:
            yield file

    def _selected(self, file: h5py.File, name: str, part: Part) -> Ints:
        """A selection's row numbers within a part, counted from its start."""
        selection = file[f"index/{name}"]
        first, last = (bisect_left(selection, end) for end in part)
        rows = selection[first : len(selection) if part[1] == self._rows else last].astype(np.int64)
        if not (np.diff(rows, prepend=part[0] - 1, append=part[1]) > 0).all():
            raise refuse(
                self.path, f"index/{name} is not increasing row numbers.", "Copy it again."
            )
        return rows - part[0]


def selection_response(sums: Floats) -> Floats:
    """R_s of each bin, from `selection_sums` added over all parts."""
    means = sums[..., 0] / sums[..., 1]
    return (means[..., 0] - means[..., 1]).mean(1) / _SHEAR_STEP
