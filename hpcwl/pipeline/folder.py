"""The small records of a run folder: chains' diagnostics, the summary, history and unblinding."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import InputError
from hpcwl.formats.files import read_record, reading, write_json
from hpcwl.formats.observation import read_observation, write_observation
from hpcwl.pipeline.models import digest

FORMAT_VERSION = 1


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class RunFolder:
    """Where a run keeps each thing."""

    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def read(self, name: str) -> dict[str, Any]:
        """Empty if there is none, or if it is damaged and a run can make it again."""
        return read_record(self / f"{name}.json", FORMAT_VERSION, remade=name != "unblinded")

    def write(self, name: str, record: dict[str, Any]) -> None:
        write_json(self / f"{name}.json", {"format_version": FORMAT_VERSION} | record)

    def chain_record(self, analysis: str) -> dict[str, Any]:
        """What the sampler recorded of a finished chain; empty if there is none."""
        record = self.read(f"chains/{analysis}")
        path = self / f"chains/{analysis}.txt"
        whole = path.exists() and path.stat().st_size == record.get("bytes", path.stat().st_size)
        return record if record.get("blind") or whole else {}

    def deck(self) -> dict[str, Any]:
        """The filled-in deck as plain values, whose input files need not exist here."""
        with reading(self / "deck.toml", "deck"):
            return tomllib.loads((self / "deck.toml").read_text(encoding="utf-8"))

    def observed(self) -> Floats:
        return read_observation(self / "observation.csv")

    def keep_observed(self, labels: Sequence[object], observed: Floats, *, exact: bool) -> Floats:
        """Store the observed vector. Unless `exact`, one that differs by rounding alone stands.

        Another kind of processor must not turn the data into a new, blind observation.
        """
        with suppress(InputError):
            if (old := self.observed()).shape == observed.shape:
                change = abs(old - observed) / np.maximum(abs(old), 1e-300)
                rounded = np.median(change) < 1e-5 and np.quantile(change, 0.98) < 1e-3
                if not change.any() or (rounded and not exact):
                    return old
        self.withdraw_report()
        write_observation(self / "observation.csv", labels, observed)
        return observed

    def chain_inputs(self, analysis: str) -> str:
        """A digest of the observation and the analysis as the folder now has them."""
        return digest(self.observed(), self.deck()["analyses"][analysis])

    def unblinding(self) -> dict[str, Any] | None:
        """When the present observation was unblinded, and how its checks stood."""
        records = self.read("unblinded").get("unblindings", [])
        present = digest(self.observed()) if records else None
        return next((one for one in records if one["observation"] == present), None)

    def is_blind(self) -> bool:
        observation = self.deck().get("observation", {})
        # Folders from before blinding have no such key, and their chains lie open.
        asked = observation.get("blind", False)
        return (
            bool("suite" not in observation if asked == "auto" else asked) and not self.unblinding()
        )

    def unblind(self, by: str) -> dict[str, Any]:
        """Record the step. The next run of the `sample` stage then writes the chains."""
        summary = self.read("summary")
        chains = {
            name: self.chain_record(name).get("posterior") for name in summary.get("analyses", {})
        }
        record = {"time": now(), "by": by, "observation": digest(self.observed()), "chains": chains}
        record |= {key: summary.get(key, []) for key in ("checks", "skipped")}
        earlier = self.read("unblinded").get("unblindings", [])
        self.write("unblinded", {"unblindings": [*earlier, record]})
        return record

    def note_open_data(self) -> None:
        """Data whose result lies open count as unblinded, whatever a later deck says."""
        with suppress(InputError):  # There may be no deck or observation yet.
            real = "suite" not in self.deck().get("observation", {"suite"})
            if real and not self.is_blind() and not self.unblinding():
                self.unblind("a run without blinding")

    def withdraw_report(self) -> None:
        """Remove the results that describe another deck or other chains than the folder now has."""
        names = self.read("summary").get("figures", [])
        figures = [f"figures/{Path(name).name}.{kind}" for name in names for kind in ("png", "pdf")]
        for name in "report.html", "corner.png", *figures, "summary.json":
            (self / name).unlink(missing_ok=True)
