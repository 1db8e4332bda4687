"""observation.csv: the observed vector, as rows of label and value."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.formats.files import reading, replacing


def write_observation(path: Path, labels: Sequence[object], vector: Floats) -> None:
    with replacing(path) as scratch, scratch.open("w", newline="") as file:
        csv.writer(file).writerows([("label", "value"), *zip(labels, vector.tolist(), strict=True)])


def read_observation(path: Path) -> Floats:
    with reading(path, "observed vector", TypeError), path.open(newline="") as file:
        return np.array([float(row["value"]) for row in csv.DictReader(file)])
