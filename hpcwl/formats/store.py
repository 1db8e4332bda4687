"""mocks.h5: one preallocated HDF5 file, with a fixed place for each row.

A row counts as finished when its checksum matches, so a run may be killed at any moment.
"""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from hpcwl.arrays import Flags, Singles
from hpcwl.errors import refuse
from hpcwl.formats.files import replacing, require_version

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Rows:
    """The contents of a store. Rows that are not finished hold NaN."""

    index: np.ndarray  # Records of suite, variant, sky, placement and draw.
    parameters: np.ndarray  # Records with one field per parameter.
    labels: list[str]
    vectors: Singles
    fingerprints: dict[str, Any]  # What the rows depend on, by deck key.

    @property
    def finished(self) -> Flags:
        return np.isfinite(self.vectors[:, 0])


def checksums(vectors: Singles) -> NDArray[np.uint32]:
    """Never zero, which marks a row that was not written."""
    return np.array([zlib.crc32(vector) | 1 for vector in vectors], "<u4")


def create(path: Path, rows: Rows, versions: dict[str, str]) -> None:
    """Write the whole file, from one rank. Contiguous data gives each row a fixed place."""
    with replacing(path) as scratch, h5py.File(scratch, "w", locking=False) as file:
        file["vectors"] = rows.vectors.astype("<f4", copy=False)
        file["checksums"] = np.where(rows.finished, checksums(rows.vectors), 0).astype("<u4")
        file["index"], file["parameters"] = rows.index, rows.parameters
        file["labels"] = np.array(rows.labels, h5py.string_dtype())
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["versions"] = json.dumps(versions)
        file.attrs["fingerprints"] = json.dumps(rows.fingerprints)


def read(path: Path) -> Rows:
    """The store, with damaged rows marked as not finished."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            require_version(path, file.attrs.get("format_version"), FORMAT_VERSION)
            vectors = file["vectors"][:]
            vectors[file["checksums"][:] != checksums(vectors)] = np.nan
            return Rows(
                index=file["index"][:],
                parameters=file["parameters"][:],
                labels=list(file["labels"].asstr()),
                vectors=vectors,
                fingerprints=json.loads(file.attrs["fingerprints"]),
            )
    except OSError as error:
        raise refuse(
            path, f"cannot be read ({error}).", "Move it away, or choose another folder with -o."
        ) from error


def fingerprints(path: Path) -> dict[str, Any]:
    with h5py.File(path, "r", locking=False) as file:
        return json.loads(file.attrs["fingerprints"])
