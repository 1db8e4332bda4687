"""Marginal constraints and the figure of merit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from rich import box
from rich.table import Table

from hpcwl.arrays import Floats


def constraints(samples: Mapping[str, Floats], truth: Mapping[str, float]) -> dict[str, Any]:
    """One analysis's entry in summary.json. The FoM is det(C)^(-1/2) for (S8, Omega_m)."""
    parameters = {
        name: {
            "mean": float(values.mean()),
            "std": float(values.std()),
            "lower": float(np.percentile(values, 16)),
            "upper": float(np.percentile(values, 84)),
            "truth": truth.get(name),
        }
        for name, values in samples.items()
    }
    fom = None
    if {"S8", "Omega_m"} <= set(samples):
        fom = float(np.linalg.det(np.cov(samples["S8"], samples["Omega_m"])) ** -0.5)
    return {"fom": fom, "parameters": parameters}


def constraints_table(results: Mapping[str, dict[str, Any]], caption: str) -> Table:
    """Means and standard deviations, with a row for each analysis and one for the truth."""
    columns = {
        name: one for result in results.values() for name, one in result["parameters"].items()
    }
    fits = ["p-value"] if any("p_value" in result for result in results.values()) else []
    table = Table("analysis", *columns, "FoM", *fits, box=box.SIMPLE_HEAD, caption=caption)
    for name, result in results.items():
        cells = [_interval(result["parameters"].get(column)) for column in columns]
        cells.append("" if result["fom"] is None else f"{result['fom']:.0f}")
        table.add_row(name, *cells, *([f"{result['p_value']:.2f}"] if "p_value" in result else []))
    truths = [one["truth"] for one in columns.values()]
    if any(truth is not None for truth in truths):
        table.add_row("truth", *("" if truth is None else f"{truth:.4g}" for truth in truths))
    return table


def _interval(one: Mapping[str, float] | None) -> str:
    if one is None:
        return ""
    decimals = max(0, 1 - int(np.floor(np.log10(one["std"] or 1))))
    return f"{one['mean']:.{decimals}f} +- {one['std']:.{decimals}f}"
