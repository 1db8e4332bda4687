"""Shear catalogues in FITS tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats, Ints
from hpcwl.errors import InputError, Problem
from hpcwl.formats import fits


@dataclass(frozen=True)
class Galaxies:
    """Positions, calibrated shear estimates, weights and redshift bins counted from 1."""

    ra_deg: Floats
    dec_deg: Floats
    e1: Floats
    e2: Floats
    weight: Floats
    bin: Ints


def read_galaxies(path: Path, columns: Mapping[str, str], bins: int) -> Galaxies:
    """`columns` gives the file's name for each of ra, dec, e1, e2, weight and bin."""
    with fits.opened(path) as extensions:
        table = fits.first_table(extensions, path)
        data = {role: fits.column(table, name, path) for role, name in columns.items()}
    rules = {
        "ra": (abs(data["ra"]) <= 360, "within 360 degrees of 0"),
        "dec": (abs(data["dec"]) <= 90, "from -90 to 90 degrees"),
        "e1": (np.isfinite(data["e1"]), "finite"),
        "e2": (np.isfinite(data["e2"]), "finite"),
        "weight": (np.isfinite(data["weight"]) & (data["weight"] >= 0), "finite and not negative"),
        "bin": (np.isin(data["bin"], range(1, bins + 1)), f"whole numbers from 1 to {bins}"),
    }
    problems = [
        Problem(
            str(path),
            f'{np.count_nonzero(~good)} values of column "{columns[role]}" are not {rule}.',
            "Correct or remove those galaxies.",
        )
        for role, (good, rule) in rules.items()
        if not good.all()
    ]
    if problems:
        raise InputError(*problems)
    return Galaxies(
        data["ra"], data["dec"], data["e1"], data["e2"], data["weight"], data["bin"].astype(int)
    )
