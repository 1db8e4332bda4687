"""The observed maps, and what the statistics hold: Gatti et al. (2023), Table 2 and Figure 5."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.formats.mass_maps import world_coordinates
from hpcwl.inference.precision import Precision
from hpcwl.inference.preparation import Weights, held_out_mocks
from hpcwl.inference.ridge import Trend
from hpcwl.maps import harmonics
from hpcwl.maps.flat import FlatLayout, FlatMaps
from hpcwl.maps.sphere import SphereLayout, SphereMaps
from hpcwl.pipeline.observe import noise_maps
from hpcwl.pipeline.studies.base import Evidence, Part, Study
from hpcwl.pipeline.studies.subjects import too_few
from hpcwl.pipeline.suites import Mocks
from hpcwl.report import mass_maps, vector_figures
from hpcwl.report.content import Item, Picture, Row, Table
from hpcwl.statistics.base import DataVector
from hpcwl.validation.anomalies import FEWEST_SKIES
from hpcwl.validation.significance import FEWEST_MOCKS

_PICTURE_NSIDE, _PICTURE_SMOOTHING_PIXELS = 256, 1.2
_NOISE_PARTS, _NOISE_DRAWS = 4, 8
_ENOUGH_AT_ONE_COSMOLOGY, _MOST_MOCKS = 100, 4000
_STATISTICS = Table(
    "correlation",
    "statistics",
    "Lengths and signal to noise",
    "Of each bin's own entries, against the same statistic of pure noise.",
)


class Maps(Study):
    name = title = "maps"

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.layout = evidence, evidence.plan.survey.layout

    def parts(self) -> list[Part]:
        return [((self.evidence.maps_digest,), self._joined)]

    def mock_loads(self) -> list[tuple[str, int, int]]:
        return [(next(iter(self.evidence.plan.suites.values())).suite, 1, 1)]

    def _joined(self) -> Weights:
        maps, layout = self.evidence.maps, self.layout
        if isinstance(maps, FlatMaps):
            joined = (np.average(field, 0, layout.densities) for field in maps.fields)
            return {f"field{number}": field.astype("c8") for number, field in enumerate(joined)}
        assert isinstance(maps, SphereMaps) and isinstance(layout, SphereLayout)
        nside, ell = min(layout.nside, _PICTURE_NSIDE), np.arange(layout.lmax + 1)
        window = np.exp(-0.5 * (ell * _PICTURE_SMOOTHING_PIXELS / nside) ** 2)
        return {
            mode: harmonics.synthesise(
                harmonics.filtered(np.average(alm, 0, layout.densities).astype("c8"), window),
                layout.lmax,
                harmonics.Band.whole(nside),
            )
            for mode, alm in maps.alm.items()
        }

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        (arrays,), layout = found, self.layout
        if isinstance(layout, FlatLayout):
            places = [world_coordinates(grid) for grid in layout.grids]
            draw = partial(mass_maps.flat_maps, list(arrays.values()), layout.masks, places)
        else:
            assert isinstance(layout, SphereLayout)
            draw = partial(mass_maps.footprint_maps, arrays, layout.nside, layout.pixels)
        whose = (
            "the first observed mock"
            if isinstance(self.evidence.plan.observation, Mocks)
            else "the data"
        )
        yield Picture(
            "maps", "mass_maps", f"Smoothed convergence of {whose}, with all bins joined.", draw
        )


class Contents(Study):
    name, title = "contents", "signal to noise"

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, plan = evidence, evidence.plan
        self.first = next(iter(plan.analyses.values()))
        large = [
            m for m in plan.validation.recovery.values() if len(m.rows) >= _ENOUGH_AT_ONE_COSMOLOGY
        ]
        self.mocks = (large[0] if large else self.first.scattered).spread(_MOST_MOCKS)

    @property
    def obstacle(self) -> str | None:
        return too_few([self.mocks.skies], FEWEST_SKIES, FEWEST_MOCKS, "Add skies.")

    @cached_property
    def _plain(self) -> DataVector:
        """Noise terms average to zero in pure noise, so none is subtracted."""
        plan = self.evidence.plan
        statistics = {
            name: one.model_copy(update={"subtract_noise": False}) if one.needs_noise else one
            for name, one in plan.deck.statistics.chosen.items()
        }
        return DataVector(statistics, plan.survey.layout)

    def parts(self) -> list[Part]:
        source = self.evidence.digest_of(self.mocks)
        return [((source, number), partial(self._noise, number)) for number in range(_NOISE_PARTS)]

    def mock_loads(self) -> list[tuple[str, int, int]]:
        return [(self.mocks.suite.suite, 0, _NOISE_DRAWS // 2)] * _NOISE_PARTS

    def _noise(self, number: int) -> Weights:
        plan = self.evidence.plan
        keys = [(plan.deck.seed, "pure noise", number, draw) for draw in range(_NOISE_DRAWS)]
        return {
            "vectors": np.array(
                [self._plain.measure(noise_maps(plan.survey, *key)) for key in keys]
            )
        }

    def _mean_and_residuals(self) -> tuple[Floats, Floats]:
        vectors, suite = self.evidence.vectors_of(self.mocks), self.mocks.suite
        names = [
            n
            for n in self.first.parameters
            if n in (suite.parameters.dtype.names or ()) and suite.varies(n)
        ]
        if not names:
            return vectors.mean(0), vectors - vectors.mean(0)
        trend, residuals = Trend.fit(
            self.mocks.values(names), vectors, self.mocks.skies, self.rng()
        )
        return trend.intercept, residuals

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        plan, noise = self.evidence.plan, np.vstack([part["vectors"] for part in found])
        labels, bins = plan.vector.labels, plan.survey.layout.bins
        mean, residuals = self._mean_and_residuals()
        signal, spare = mean - noise.mean(0), held_out_mocks(self.mocks.skies, self.rng("spare"))
        for (block, mode), length in Counter((label.name, label.mode) for label in labels).items():
            cells: dict[str, object] = {
                "statistic": block + " B" * (mode == "B"),
                "entries": length,
            }
            for number in range(1, bins + 1):
                own = [(l.name, l.mode, set(l.bins)) == (block, mode, {number}) for l in labels]
                precision = Precision.fit(residuals[~spare][:, own], residuals[spare][:, own])
                # The noise in both means adds a known amount to the square.
                offsets = noise[:, own] - noise[:, own].mean(0)
                excess = np.sum(precision(offsets) * offsets) / (len(noise) * (len(noise) - 1))
                square = precision(signal[own]) @ signal[own] - excess - sum(own) / len(residuals)
                cells[f"bin {number}"] = float(np.sqrt(max(square, 0)))
            yield Row(_STATISTICS, cells)
        last = np.flatnonzero([set(label.bins) == {bins} for label in labels])
        yield Picture(
            "correlation",
            "correlation",
            f"Correlations of bin {bins}'s entries at fixed parameters, from "
            f"{len(residuals)} mocks "
            f"of suite {self.mocks.suite.name}.",
            partial(
                vector_figures.correlation, [labels[entry] for entry in last], residuals[:, last]
            ),
        )
