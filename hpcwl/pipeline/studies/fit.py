"""The observed vector before compression: its fit, and where it is unlike the mocks."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import product

import numpy as np

from hpcwl.arrays import Flags, Floats, Ints
from hpcwl.inference.preparation import Weights
from hpcwl.inference.ridge import Trend
from hpcwl.pipeline.studies.base import Part
from hpcwl.pipeline.studies.subjects import AnalysisStudy, too_few
from hpcwl.report import vector_figures
from hpcwl.report.content import Check, Item, Picture
from hpcwl.theory.cosmology import background
from hpcwl.validation import anomalies
from hpcwl.validation.significance import FEWEST_MOCKS, p_of_largest, p_value

# Explanations whose chi-squared differs by less than this cannot be told apart.
_AMBIGUOUS = 6.0
_FAULTS = "calibration", "n(z)"


class Fit(AnalysisStudy):
    name, title, p_values = "fit", "fit_vector and misspecification", 2

    @property
    def obstacle(self) -> str | None:
        skies = [self.subject.sample.skies]
        return too_few(skies, anomalies.FEWEST_SKIES, FEWEST_MOCKS, "Add skies.")

    @cached_property
    def _cells(self) -> dict[tuple[str, tuple[int, ...]], Ints]:
        """The entries of each block and set of bins."""
        cells: dict[tuple[str, tuple[int, ...]], list[int]] = {}
        for entry, label in enumerate(self.subject.labels):
            cells.setdefault((label.name, tuple(sorted(set(label.bins)))), []).append(entry)
        return {key: np.array(entries) for key, entries in cells.items()}

    @cached_property
    def _bins(self) -> list[int]:
        return sorted({b for label in self.subject.labels for b in label.bins})

    def parts(self) -> list[Part]:
        return [((self.subject.digest, self.subject.observed), self._measure)]

    @cached_property
    def _varying(self) -> Flags:
        return np.ptp(self.subject.sample.truths, axis=0) > 1e-12

    @cached_property
    def _trend(self) -> tuple[Trend, Floats]:
        """The mocks' mean, and each entry's scatter about it."""
        sample = self.subject.sample
        truths = sample.truths[:, self._varying]
        trend, residuals = Trend.fit(truths, sample.vectors, sample.skies, self.rng("trend"))
        return trend, np.where(residuals.std(0) > 0, residuals.std(0), np.inf)

    def distances(self, observed: Floats) -> Weights:
        """Rows for the mocks, and then for each observed vector."""
        sample, labels, (trend, scatter) = self.subject.sample, self.subject.labels, self._trend
        names = np.array(self.subject.prior.names)[self._varying].tolist()
        # A wrong n(z) or calibration scales one bin's signal, as S8 scales that of all.
        strongest = np.linalg.norm(trend.gradient / scatter, axis=1).argmax()
        slope = trend.gradient[names.index("S8") if "S8" in names else strongest]
        space, sources = (
            background(self.subject.plan.suite.cosmology(0)),
            self.evidence.plan.survey.sources,
        )
        faults = anomalies.bin_faults(space, sources, [label.bins for label in labels])
        shares = faults[:, np.subtract(self._bins, 1)].reshape(-1, len(labels))
        groups = list(self._cells.values())
        found = anomalies.distances(
            sample.vectors, sample.skies, observed, groups, shares * slope, self.rng("folds")
        )
        amplitude = np.vstack([sample.vectors, observed]) / scatter @ (slope / scatter)
        level = partial(anomalies.levelled, amplitude=amplitude, mocks=len(sample))
        return {
            "whole": level(found.whole[:, None])[:, 0],
            "cells": level(found.groups),
            "bins": level(found.templates),
        }

    def _measure(self) -> Weights:
        subject, (trend, scatter) = self.subject, self._trend
        given = subject.log_likelihood(subject.observed, self.evidence.plan.averaged)
        fitted = subject.prior.complete(subject.posterior(given).mean[None])[:, self._varying]
        residuals = (subject.observed - trend(fitted)[0]) / scatter
        return self.distances(subject.observed[None]) | {"residuals": residuals, "scatter": scatter}

    def conclude(self, found: list[Weights], smallest_p: float) -> Iterator[Item]:
        (arrays,), subject = found, self.subject
        whole, skies = arrays["whole"], subject.sample.skies
        yield self.by_chance(
            "fit_vector",
            p_value(whole[-1], whole[:-1], skies),
            smallest_p,
            f"The distance of all {len(subject.labels)} entries from {len(skies)} mocks.",
            "See where misspecification finds the fault, and mend the mocks or cut those entries.",
        )
        yield self._alarm(arrays["cells"], arrays["bins"], smallest_p)
        caption = "Residuals from the mocks' mean at the fitted parameters, over their scatter."
        values = None
        if not self.evidence.blind:
            values = subject.observed, subject.sample.vectors
            caption = (
                "Left: the observation among the mocks, which span the prior. Right: "
                f"r{caption[1:]}"
            )
        yield Picture(
            "vectors",
            f"vector_{self.analysis}",
            f"{caption} Neighbouring entries are correlated.",
            partial(
                vector_figures.vector,
                subject.labels,
                arrays["residuals"],
                arrays["scatter"],
                values,
            ),
            self.analysis,
        )

    def _alarm(self, cells: Floats, bins: Floats, smallest_p: float) -> Check:
        skies = self.subject.sample.skies
        p_cells, far = p_of_largest(cells[-1], cells[:-1], skies)
        p = min(2 * p_cells, 2 * p_of_largest(abs(bins[-1]), abs(bins[:-1]), skies)[0], 1)
        where, detail = (
            "",
            f"No bin, and none of {len(far)} groups of entries, is unlike the mocks.",
        )
        if p < smallest_p:
            ranked = sorted(self._explanations(cells, bins, far), reverse=True)
            gain, where, detail = ranked[0]
            rivals = dict.fromkeys(
                own for x, own, _ in ranked if x > gain - _AMBIGUOUS and own != where
            )
            detail += f" A fault in {' or '.join(list(rivals)[:3])} fits nearly as well." * bool(
                rivals
            )
        remedy = "Check the n(z), calibration and noise of those bins, or leave them out."
        return self.by_chance("misspecification", p, smallest_p, detail, remedy, where)

    def _explanations(
        self, cells: Floats, bins: Floats, far: Floats
    ) -> Iterator[tuple[float, str, str]]:
        """The chi-squared that each removes, less a price for what it frees; its name; words."""
        keys = list(self._cells)
        of_cells, of_bins = (
            x[-1] / np.maximum(np.sqrt(np.mean(x[:-1] ** 2, 0)), 1e-300) for x in (cells, bins)
        )
        for (block, own), size, x in zip(
            keys, map(len, self._cells.values()), of_cells, strict=True
        ):
            name = f"{block} bins={'-'.join(map(str, own))}"
            yield size * (x**2 - 2) - 2 * np.log(len(keys)), name, f"{name} is unlike the mocks."
        for (kind, number), x in zip(product(_FAULTS, self._bins), of_bins, strict=True):
            block = keys[np.where([number in own for _, own in keys], far, -np.inf).argmax()][0]
            side = "strong" if x > 0 else "weak"
            words = (
                f"Bin {number} is too {side} for the others, as from a wrong {kind}, above "
                f"all in {block}."
            )
            yield x**2 - 2 if len(self._bins) > 1 else -np.inf, f"bin {number}", words
