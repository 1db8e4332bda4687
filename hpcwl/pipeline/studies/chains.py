"""Whether each chain converged, and whether an emulator's noise poses as information."""

from collections.abc import Iterator
from functools import partial

from hpcwl.inference.preparation import Weights
from hpcwl.pipeline.studies.base import Evidence, Study
from hpcwl.report import posterior_figures
from hpcwl.report.content import Check, Item, Picture, Row, Table

# An emulator with this share of false information gives errors that are 11% too small.
_MOST_NOISE_SHARE = 0.2
_CHAINS = Table("convergence", "chains", "Chains")


class Chains(Study):
    name = title = "chains"

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        histories = {}
        for name, analysis in self.evidence.plan.analyses.items():
            record = self.evidence.folder.chain_record(name)
            histories[name] = record["autocorrelation_history"]
            yield Check(
                name="convergence",
                analysis=name,
                passed=record["converged"],
                value=record["effective_samples"],
                limit=f"{analysis.options.autocorrelation_times:g} autocorrelation times",
                detail=f"Effective samples, after {record['steps']} steps.",
                remedy="Raise max_steps.",
            )
            if (share := record.get("noise_share")) is not None:
                yield Check(
                    name="emulator_noise",
                    analysis=name,
                    passed=share <= _MOST_NOISE_SHARE,
                    value=share,
                    limit=f"<= {_MOST_NOISE_SHARE}",
                    detail="The share of the information that is noise in the emulator's slopes.",
                    remedy="Give the emulated suite more mocks, match them, or lower the order.",
                )
            cells = {
                "analysis": name,
                "walkers": analysis.options.walkers,
                "steps": record["steps"],
                "autocorrelation time": record["autocorrelation_steps"],
                "effective samples": round(record["effective_samples"]),
            }
            yield Row(_CHAINS, cells)
        yield Picture(
            "convergence",
            "convergence",
            "The longest autocorrelation time as each chain grew. It must level off.",
            partial(posterior_figures.convergence, histories),
        )
