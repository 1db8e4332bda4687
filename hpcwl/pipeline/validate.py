"""The `validate` stage: verdicts that set the exit status."""

from dataclasses import dataclass
from pathlib import Path

from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.sample import diagnostics

# An emulator with this share of false information gives errors that are 11% too small.
_MOST_NOISE_SHARE = 0.2


@dataclass(frozen=True, kw_only=True)
class Check:
    """One verdict, as it stands in summary.json."""

    name: str
    analysis: str
    passed: bool
    value: float
    remedy: str


def validate(plan: Plan, folder: Path) -> list[Check]:
    """Check each chain's convergence, and that no emulator's noise poses as information."""
    checks = []
    for name in plan.analyses:
        record = diagnostics(folder, name)
        checks.append(
            Check(
                name="convergence",
                analysis=name,
                passed=record["converged"],
                value=record["effective_samples"],
                remedy="Raise max_steps.",
            )
        )
        if (share := record.get("noise_share")) is not None:
            checks.append(
                Check(
                    name="emulator_noise",
                    analysis=name,
                    passed=share <= _MOST_NOISE_SHARE,
                    value=share,
                    remedy="Give the emulated suite more mocks, match them, or lower the order.",
                )
            )
    return checks
