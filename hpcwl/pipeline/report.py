"""The `report` stage: the table of constraints, summary.json and the corner plot."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rich.console import Console

from hpcwl.formats.chains import read_samples
from hpcwl.formats.files import replacing, write_json
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.sample import diagnostics
from hpcwl.pipeline.suites import Mocks
from hpcwl.pipeline.validate import Check
from hpcwl.report.constraints import constraints, constraints_table
from hpcwl.report.corner import corner_plot

FORMAT_VERSION = 1
_GAUSSIAN_FIELDS = "best_fit", "p_value", "left_out_error"
_LOGNORMAL = "Rests on lognormal skies: their spectra are right, their higher moments only roughly."


def report(plan: Plan, checks: Sequence[Check], folder: Path) -> None:
    truth = plan.observation.shared_values if isinstance(plan.observation, Mocks) else {}
    roots = {name: folder / "chains" / name for name in plan.analyses}
    results = {name: constraints(read_samples(root), truth) for name, root in roots.items()}
    for name, result in results.items():
        record = diagnostics(folder, name)
        result |= {key: record[key] for key in _GAUSSIAN_FIELDS if key in record}
    lognormal = any(one.suite.options.kind == "lognormal" for one in plan.analyses.values())
    caveat = _LOGNORMAL if lognormal else ""
    summary = {
        "format_version": FORMAT_VERSION,
        "analyses": results,
        "checks": [asdict(check) for check in checks],
        "caveat": caveat,
    }
    write_json(folder / "summary.json", summary)
    with replacing(folder / "corner.png") as scratch:
        corner_plot(roots, truth, caveat, scratch)
    table = constraints_table(results, caveat)
    # Logs have no width, and a narrow one would cut digits off.
    Console(width=200, highlight=False).print(table)
    print(f"Wrote summary.json, corner.png and chains/ in {folder}", flush=True)
