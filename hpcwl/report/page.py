"""report.html: one file that holds its own figures and runs no script."""

import struct
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hpcwl.report.content import Check, Item, Picture, Skipped, of_kind, tabulated
from hpcwl.report.style import DOTS_PER_INCH

SECTIONS = {
    "constraints": "Constraints",
    "corner": "Corner plots",
    "maps": "Mass maps",
    "vectors": "Data vectors against mocks",
    "nulls": "B modes and noise",
    "correlation": "Correlations and signal to noise",
    "compression": "Compression",
    "likelihood": "Likelihood",
    "coverage": "Coverage",
    "shifts": "Shifts",
    "theory": "Theory",
    "convergence": "Chain convergence",
    "timings": "Timings",
    "provenance": "Provenance",
}
_SCREEN_DOTS_PER_INCH = 125


def page(title: str, notices: Sequence[str], items: Sequence[Item], deck: str, folder: Path) -> str:
    """All text is escaped, whoever wrote it."""
    tables, pictures = tabulated(items), of_kind(Picture, items)
    sections = [
        {
            "key": key,
            "title": heading,
            "tables": [
                {
                    "table": table,
                    "columns": list(dict.fromkeys(k for row in rows for k in row)),
                    "rows": rows,
                }
                for table, rows in tables.items()
                if table.section == key
            ],
            "pictures": [_embedded(one, folder) for one in pictures if one.section == key],
        }
        for key, heading in SECTIONS.items()
    ]
    environment = Environment(
        loader=PackageLoader("hpcwl.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = _cell
    return environment.get_template("report.html").render(
        title=title,
        notices=notices,
        checks=of_kind(Check, items),
        skipped=of_kind(Skipped, items),
        sections=[section for section in sections if section["tables"] or section["pictures"]],
        deck=deck,
    )


def _embedded(picture: Picture, folder: Path) -> dict[str, Any]:
    data = picture.files(folder)[0].read_bytes()
    (width,) = struct.unpack(">I", data[16:20])  # From the PNG's header.
    shown = width * _SCREEN_DOTS_PER_INCH // DOTS_PER_INCH
    return vars(picture) | {"png": b64encode(data).decode(), "width": shown}


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return f"{_cell(value[0])} ({value[1]:+.0%})"
    if isinstance(value, float) and value:
        return (
            f"{value:.0f}"
            if abs(value) >= 100
            else f"{value:#.3g}"
            if abs(value) >= 0.1
            else f"{value:#.2g}"
        )
    return "" if value is None else str(value).replace("+-", "\N{PLUS-MINUS SIGN}")
