"""Inputs whose damage names the file, and outputs that appear whole or not at all."""

import json
import os
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from lzma import LZMAError
from pathlib import Path
from typing import Any

from hpcwl.errors import is_out_of_space, refuse

# More values than any real map or column has: nside 8192 has 8e8 pixels, and LSST 4e9 galaxies.
MOST_VALUES = 10**10
_DAMAGE: tuple[type[BaseException], ...] = (
    *(OSError, EOFError, ValueError, KeyError, struct.error),
    *(zlib.error, LZMAError, tarfile.TarError, zipfile.BadZipFile),
)


@contextmanager
def reading(path: object, what: str, *also: type[BaseException]) -> Iterator[None]:
    """Turn a library's complaint about a file into an input error that names it."""
    try:
        yield
    except FileNotFoundError as error:
        raise refuse(path, "is missing.", "Check the path, or copy it again.") from error
    except _DAMAGE + also as error:
        if is_out_of_space(error):
            raise
        cause = f"is not a whole {what} ({str(error).strip('.')})."
        raise refuse(path, cause, "Check that it is the right file, or copy it again.") from error


def require_size(path: object, values: float, most: float = MOST_VALUES) -> None:
    if not 0 <= values <= most:
        raise refuse(path, f"claims to hold {values:.3g} values.", "Its header is damaged.")


def suffix_of(path: Path) -> str:
    """In lower case, and before any of compression."""
    return Path(path.name.lower().removesuffix(".gz").removesuffix(".xz")).suffix


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.urandom(4).hex()}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())  # A node that fails must not leave an empty file by this name.
        scratch.replace(path)
    except Exception as error:
        error.add_note(f"writing {path}")
        raise
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch(folder: Path) -> None:
    """Remove what `replacing` left when its process was killed."""
    for path in folder.glob("." + "[0-9a-f]" * 8 + ".?*"):
        path.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def require_version(path: Path, found: object, known: int) -> None:
    if found != known:
        raise refuse(
            path,
            f"has format version {found}, and this hpcwl reads {known}.",
            "Upgrade hpcwl, or choose another folder with -o.",
        )


def read_record(path: Path, version: int, *, remade: bool = True) -> dict[str, Any]:
    """A run folder's JSON file; empty if there is none, or if it is damaged and `remade`."""
    if not path.exists():
        return {}
    with reading(path, "JSON file"):
        text = path.read_text(encoding="utf-8")
        try:
            record = json.loads(text)
        except ValueError:
            if remade:
                return {}
            raise
    require_version(path, record.get("format_version"), version)
    return record
