"""The `validate` stage: verdicts that set the exit status."""

from dataclasses import dataclass
from pathlib import Path

from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.sample import diagnostics


@dataclass(frozen=True, kw_only=True)
class Check:
    """One verdict, as it stands in summary.json."""

    name: str
    analysis: str
    passed: bool
    value: float
    remedy: str


def validate(plan: Plan, folder: Path) -> list[Check]:
    """Check that each chain converged. The value is its number of effective samples."""
    records = {name: diagnostics(folder, name) for name in plan.analyses}
    return [
        Check(
            name="convergence",
            analysis=name,
            passed=record["converged"],
            value=record["effective_samples"],
            remedy="Raise max_steps.",
        )
        for name, record in records.items()
    ]
