"""What a report is made of."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Check:
    """One verdict, as it stands in summary.json."""

    name: str
    analysis: str  # Empty for a check of the whole run.
    subject: str = ""  # The variant, suite, statistic or bin that it is about.
    passed: bool
    value: float
    limit: str
    detail: str
    remedy: str

    def __str__(self) -> str:
        of = f" of {self.analysis}" * bool(self.analysis) + f" ({self.subject})" * bool(
            self.subject
        )
        return f"{self.name}{of}: {self.value:.3g}, not {self.limit}. {self.detail} {self.remedy}"


@dataclass(frozen=True)
class Skipped:
    """A study that was not made, and so has neither passed nor failed."""

    name: str
    analysis: str
    reason: str


@dataclass(frozen=True)
class Table:
    section: str
    key: str  # In summary.json.
    title: str
    note: str = ""


@dataclass(frozen=True)
class Row:
    """Cells by column. A pair is a value and its relative gain."""

    table: Table
    cells: Mapping[str, Any]


@dataclass(frozen=True)
class Picture:
    section: str
    name: str  # Of its files.
    caption: str
    draw: Callable[[], Any]  # Gives a Matplotlib figure.
    analysis: str = ""

    def files(self, folder: Path) -> tuple[Path, Path]:
        return folder / f"figures/{self.name}.png", folder / f"figures/{self.name}.pdf"


Item = Check | Skipped | Row | Picture


def of_kind(kind: type[T], items: Iterable[object]) -> list[T]:
    return [item for item in items if isinstance(item, kind)]


def tabulated(items: Iterable[Item]) -> dict[Table, list[dict[str, Any]]]:
    """The rows of each table, as plain values."""
    tables: dict[Table, list[dict[str, Any]]] = {}
    for row in of_kind(Row, items):
        plain = {key: np.asarray(value).tolist() for key, value in row.cells.items()}
        tables.setdefault(row.table, []).append(plain)
    return tables
