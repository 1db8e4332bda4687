"""Tables too large to read at once, in FITS, HDF5, Parquet or text. Ranks share out their parts."""

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from io import StringIO
from pathlib import Path

import h5py
import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats import fits
from hpcwl.formats.files import reading, require_size, suffix_of
from hpcwl.formats.text import parse_table, read_text, without_error_cells

Part = tuple[int, int]
PART_ROWS = 1 << 20
PART_BYTES = 32 << 20
_HEAD_BYTES = 1 << 20
_MOST_UNPACKED_BYTES = 2 << 30


def cut_up(start: int, stop: int, step: int) -> list[Part]:
    return [(first, min(first + step, stop)) for first in range(start, stop, step)]


class Table(ABC):
    """Named columns of numbers. It holds no open file, so it can be sent to other ranks."""

    path: Path
    names: list[str]

    @abstractmethod
    def parts(self, names: Sequence[str]) -> list[Part]:
        """The pieces in which these columns are read."""

    @abstractmethod
    def read(self, part: Part, names: Sequence[str]) -> list[Floats]:
        """One piece of each of these columns. Missing values are NaN."""

    def find(self, name: str) -> str | None:
        """The table's own name for a column: in any letter case, and in a group or not."""
        wanted = name.lower().strip("/")
        found = [own for own in self.names if own.lower() == wanted]
        found = found or [own for own in self.names if own.lower().endswith(f"/{wanted}")]
        if len(found) > 1:
            cause = f'has several columns "{name}": {", ".join(found[:6])}.'
            raise refuse(self.path, cause, "Give the full name of one, or rename the others.")
        return found[0] if found else None


def open_table(path: Path) -> Table:
    kinds: dict[str, Callable[[Path], Table]] = {
        ".h5": HdfTable,
        ".hdf5": HdfTable,
        ".parquet": ParquetTable,
        ".pq": ParquetTable,
    }
    if path.is_dir():
        return ImageColumns(path)
    return FitsTable(path) if fits.is_fits(path) else kinds.get(suffix_of(path), TextColumns)(path)


def _rows(path: Path, shapes: Sequence[tuple[int, ...]]) -> list[Part]:
    if len(set(shapes)) > 1 or len(shapes[0]) != 1:
        raise refuse(path, f"has columns of shapes {set(shapes)}.", "Give one value per galaxy.")
    require_size(path, shapes[0][0])
    return cut_up(0, shapes[0][0], PART_ROWS)


class FitsTable(Table):
    def __init__(self, path: Path) -> None:
        with fits.opened(path) as extensions:
            table = fits.first_table(extensions, path)
            self.path, self.names = path, table.columns.names
            self._shapes = {
                n: (table.header["NAXIS2"], *table.columns.dtype[n].shape) for n in self.names
            }

    def parts(self, names: Sequence[str]) -> list[Part]:
        parts = _rows(self.path, [self._shapes[name] for name in names])
        # A compressed file can only be unpacked whole.
        return [(0, parts[-1][1])] if parts and fits.is_compressed(self.path) else parts

    def read(self, part: Part, names: Sequence[str]) -> list[Floats]:
        with fits.opened(self.path) as extensions:
            table = fits.first_table(extensions, self.path)
            rows = fits.data_of(table, self.path)[slice(*part)]
            columns = [np.array(rows[name], np.float64) for name in names]
            # Astropy would otherwise copy every column out of the file as it closes.
            for column in table.columns:
                del column.array
        return columns


class ImageColumns(Table):
    """A folder with a one-dimensional FITS image for each column."""

    def __init__(self, path: Path) -> None:
        self._files = {
            file.name.split(".")[0]: file for file in sorted(path.iterdir()) if fits.is_fits(file)
        }
        self.path, self.names = path, list(self._files)

    def parts(self, names: Sequence[str]) -> list[Part]:
        shapes = []
        for name in names:
            with fits.opened(self._files[name]) as extensions:
                shapes.append(extensions[0].shape)
        return _rows(self.path, shapes)

    def read(self, part: Part, names: Sequence[str]) -> list[Floats]:
        columns = []
        for file in map(self._files.__getitem__, names):
            with fits.opened(file) as extensions:
                columns.append(fits.data_of(extensions[0], file)[slice(*part)].astype(np.float64))
        return columns


class HdfTable(Table):
    """Columns are one-dimensional datasets, or the fields of one."""

    def __init__(self, path: Path) -> None:
        self._places: dict[str, tuple[str, str | None, tuple[int, ...]]] = {}

        def note(name: str, item: h5py.HLObject) -> None:
            for field in item.dtype.names or [None] if isinstance(item, h5py.Dataset) else ():
                self._places[f"{name}/{field}" if field else name] = name, field, item.shape

        with reading(path, "HDF5 file"), h5py.File(path, locking=False) as file:
            file.visititems(note)
        self.path, self.names = path, list(self._places)

    def parts(self, names: Sequence[str]) -> list[Part]:
        return _rows(self.path, [self._places[name][2] for name in names])

    def read(self, part: Part, names: Sequence[str]) -> list[Floats]:
        with reading(self.path, "HDF5 file"), h5py.File(self.path, locking=False) as file:
            places = [self._places[name] for name in names]
            columns = [
                file[name].fields(field) if field else file[name] for name, field, _ in places
            ]
            return [column[slice(*part)].astype(np.float64) for column in columns]


class ParquetTable(Table):
    """Each row group is a part."""

    def __init__(self, path: Path) -> None:
        from pyarrow import parquet  # It is slow to import.

        with reading(path, "Parquet file"):
            metadata = parquet.read_metadata(path)
        require_size(path, metadata.num_rows)
        self.path, self.names, self._groups = path, metadata.schema.names, metadata.num_row_groups

    def parts(self, names: Sequence[str]) -> list[Part]:
        return cut_up(0, self._groups, 1)

    def read(self, part: Part, names: Sequence[str]) -> list[Floats]:
        from pyarrow import parquet

        with reading(self.path, "Parquet file"), parquet.ParquetFile(self.path) as file:
            group = file.read_row_group(part[0], list(set(names)), use_threads=False)
            return [group[name].to_numpy().astype(np.float64) for name in names]


class TextColumns(Table):
    """Text as `read_table` takes it. Parts are ranges of bytes, moved to the ends of lines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._size = _MOST_UNPACKED_BYTES if fits.is_compressed(path) else path.stat().st_size
        head = parse_table(path, self._text((0, _HEAD_BYTES)))
        if not head.names:
            raise refuse(path, "has no row with one name for each column.", "Add one at the top.")
        self.names, self._separator, self._first_line = head.names, head.separator, head.rows[0][0]

    def parts(self, names: Sequence[str]) -> list[Part]:
        return cut_up(0, self._size, self._size if fits.is_compressed(self.path) else PART_BYTES)

    def read(self, part: Part, names: Sequence[str]) -> list[Floats]:
        text, mark = without_error_cells(self._text(part)), re.escape(self._separator)
        if not part[0]:
            text = text.split("\n", self._first_line - 1)[-1]
        if self._separator != ",":
            text = text.replace(",", ".")
        if self._separator != " ":
            text = re.sub(rf"(?m)^[ {mark}]*(#.*)?\n", "", text + "\n")
            text = re.sub(rf"(?m)(^|{mark})(?={mark})|({mark})$", r"\1\2nan", text)
        for word, value in ("True", "1"), ("False", "0"), ("true", "1"), ("false", "0"):
            text = text.replace(word, value)
        with reading(self.path, "table of numbers"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*no data")
            values = np.loadtxt(
                StringIO(text),
                delimiter=self._separator.strip(" ") or None,
                usecols=[self.names.index(name) for name in names],
                quotechar='"',
                ndmin=2,
            )
        return list(values.reshape(-1, len(names)).T)

    def _text(self, part: Part) -> str:
        return read_text(self.path, _MOST_UNPACKED_BYTES, part)
