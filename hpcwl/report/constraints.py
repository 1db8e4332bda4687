"""Marginal constraints and the figure of merit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from rich import box
from rich.table import Table

from hpcwl.arrays import Floats
from hpcwl.validation.shifts import figure_of_merit


def widths(names: Sequence[str], covariance: Floats) -> dict[str, Any]:
    """A blind analysis's entry in summary.json. The FoM is det(C)^(-1/2) for (S8, Omega_m)."""
    hidden = dict.fromkeys(("mean", "std", "lower", "upper", "truth"))
    stds = np.sqrt(np.diag(covariance)).tolist()
    plane = [index for index, name in enumerate(names) if name in ("S8", "Omega_m")]
    return {
        "fom": figure_of_merit(covariance[np.ix_(plane, plane)]) if len(plane) == 2 else None,
        "parameters": {name: hidden | {"std": std} for name, std in zip(names, stds, strict=True)},
    }


def constraints(samples: Mapping[str, Floats], truth: Mapping[str, float]) -> dict[str, Any]:
    """That entry with the posterior's place."""
    result = widths(list(samples), np.atleast_2d(np.cov([*samples.values()], ddof=0)))
    for name, values in samples.items():
        lower, upper = np.percentile(values, [16, 84]).tolist()
        place = {"mean": float(values.mean()), "lower": lower, "upper": upper}
        result["parameters"][name] |= place | {"truth": truth.get(name)}
    return result


def rows(results: Mapping[str, dict[str, Any]], two_point: str | None) -> list[dict[str, str]]:
    """Means and standard deviations as text, with a row for each analysis and one for the truth."""
    columns = {
        name: one for result in results.values() for name, one in result["parameters"].items()
    }
    baseline, table = results[two_point]["fom"] if two_point else None, []
    for name, result in results.items():
        cells = {"analysis": name} | {
            key: _interval(result["parameters"].get(key)) for key in columns
        }
        cells["FoM"] = f"{result['fom']:.0f}" if result["fom"] else ""
        if baseline and result["fom"] and name != two_point:
            cells["FoM"] += f" ({result['fom'] / baseline - 1:+.0%})"
        table.append(
            cells | ({"p-value": f"{result['p_value']:.2f}"} if "p_value" in result else {})
        )
    truths = {
        key: f"{one['truth']:.4g}" for key, one in columns.items() if one["truth"] is not None
    }
    return [*table, {"analysis": "truth"} | truths] if truths else table


def printed(table: Sequence[Mapping[str, str]]) -> Table:
    columns = dict.fromkeys(key for row in table for key in row)
    shown = Table(*columns, box=box.SIMPLE_HEAD)
    for row in table:
        shown.add_row(*(row.get(key, "") for key in columns))
    return shown


def _interval(one: Mapping[str, float] | None) -> str:
    if one is None:
        return ""
    decimals = max(0, 1 - int(np.floor(np.log10(one["std"] or 1))))
    mean = "" if one["mean"] is None else f"{one['mean']:.{decimals}f} "
    return f"{mean}+- {one['std']:.{decimals}f}"
