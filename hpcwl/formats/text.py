"""Tables of numbers in text, as editors and spreadsheets save them."""

import csv
import gzip
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats.files import reading

MOST_BYTES = 64 << 20
_COMMA_NUMBER = r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?"


@dataclass(frozen=True)
class TextTable:
    """The rows that start with a number, and the names on the last line above them."""

    path: Path
    names: list[str]  # In lower case; empty if no line above has one name for each column.
    rows: list[tuple[int, list[str]]]  # Line number and cells.
    separator: str

    @property
    def width(self) -> int:
        return max(len(cells) for _, cells in self.rows)

    def column(self, which: int | str) -> Floats:
        """One column of finite numbers, by position or by name in any letter case."""
        if isinstance(which, str) and which.lower() not in self.names:
            found = ", ".join(self.names) or "no names"
            raise refuse(
                self.path, f'has no column "{which}" (found {found}).', "Add it to the header row."
            )
        position = self.names.index(which.lower()) if isinstance(which, str) else which
        values = []
        for line, cells in self.rows:
            cell = cells[position] if position < len(cells) else ""
            value = _number(cell, self.separator != ",")
            if value is None or not np.isfinite(value):
                raise refuse(
                    self.path,
                    f'line {line}, column {position + 1}: "{cell}" is not a finite number.',
                    "Correct it, or start the line with # to leave it out.",
                )
            values.append(value)
        return np.array(values)


def read_text(path: Path, most_bytes: int = MOST_BYTES, part: tuple[int, int] | None = None) -> str:
    """UTF-8 text, gzipped or not, with plain line ends.

    With `part`, only the lines that start after its first byte and up to its last.
    """
    start, stop = part or (0, most_bytes + 1)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path, "UTF-8 text file"), opener(path, "rb") as file:
        file.seek(start)
        if start:
            file.readline(most_bytes)
        data = file.read(max(stop - file.tell(), 0))
        if file.tell() <= stop:
            data += file.readline(most_bytes)
        if len(data) > most_bytes:
            raise refuse(path, f"is larger than {most_bytes >> 20} MB.", "Is it the right file?")
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")


def without_error_cells(text: str) -> str:
    """With a spreadsheet's #DIV/0! and the like as NaN, so that they do not start a comment."""
    return re.sub(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)", "nan", text)


def read_table(path: Path) -> TextTable:
    return parse_table(path, read_text(path))


def parse_table(path: Path, text: str) -> TextTable:
    """Read cells separated by semicolons, tabs, bars, commas or spaces.

    Blank rows and # comments are skipped, and so are titles above the first row of numbers.
    """
    lines = [
        (n, line) for n, line in enumerate(without_error_cells(text).split("\n"), 1) if line.strip()
    ]
    data = [line for _, line in lines if not line.lstrip().startswith("#")]
    middle = data[len(data) // 2].split("#")[0].strip(" ") if data else ""
    separator = next((mark for mark in ";\t|," if mark in middle), " ")
    if re.fullmatch(rf"{_COMMA_NUMBER}( +{_COMMA_NUMBER})+", middle):
        separator = " "
    decimal_comma = separator != ","
    above: list[list[str]] = []
    rows: list[tuple[int, list[str]]] = []
    for number, line in lines:
        comment = line.lstrip().startswith("#")
        cells = _cells(line.lstrip("# ").split("#")[0].rstrip(), separator)
        if not any(cells) or (comment and rows):
            continue
        if not comment and (rows or _is_data(cells, decimal_comma)):
            rows.append((number, cells))
        else:
            above.append([cell.lower() for cell in cells])
    if not rows:
        raise refuse(path, "has no rows of numbers.", "Give one row a line, with one separator.")
    width = min(len(cells) for _, cells in rows)
    # Names differ from each other, which a row of units below them seldom does.
    headers = [cells for cells in above if len(cells) >= width]
    if separator == " ":  # Any further word would shift the names.
        headers = [cells for cells in headers if len(cells) <= max(len(row) for _, row in rows)]
    names = next((c for c in headers[::-1] if len(set(c) - {""}) == sum(map(bool, c))), [])
    return TextTable(path, names, rows, separator)


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_data(cells: list[str], decimal_comma: bool) -> bool:
    """A row with a slip in one cell must be reported, not skipped as a title."""
    numbers = sum(_number(cell, decimal_comma) is not None for cell in cells)
    return 2 * numbers >= sum(map(bool, cells))


def _number(cell: str, decimal_comma: bool) -> float | None:
    try:
        return float(cell.replace(",", ".") if decimal_comma else cell)
    except ValueError:
        return None
