"""The observed vector before compression: its fit, and where it is unlike the mocks."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from hpcwl.arrays import Floats, Ints
from hpcwl.inference.preparation import Weights
from hpcwl.inference.ridge import Trend
from hpcwl.pipeline.studies.base import Part
from hpcwl.pipeline.studies.subjects import AnalysisStudy, too_few
from hpcwl.report import vector_figures
from hpcwl.report.content import Check, Item, Picture
from hpcwl.validation import anomalies
from hpcwl.validation.significance import FEWEST_MOCKS, p_of_largest, p_value

# Explanations whose chi-squared differs by less than this cannot be told apart.
_AMBIGUOUS = 4.0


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

    def _measure(self) -> Weights:
        subject, sample = self.subject, self.subject.sample
        varying = np.ptp(sample.truths, axis=0) > 1e-12
        truths, names = sample.truths[:, varying], np.array(subject.prior.names)[varying].tolist()
        trend, residuals = Trend.fit(truths, sample.vectors, sample.skies, self.rng("trend"))
        scatter = np.where(residuals.std(0) > 0, residuals.std(0), np.inf)
        # A wrong n(z) or calibration scales one bin's signal, as S8 scales that of all.
        strongest = np.linalg.norm(trend.gradient / scatter, axis=1).argmax()
        slope = trend.gradient[names.index("S8") if "S8" in names else strongest]
        shares = np.array(
            [[np.mean(np.equal(l.bins, b)) for l in subject.labels] for b in self._bins]
        )
        groups, vectors = list(self._cells.values()), np.vstack([sample.vectors, subject.observed])
        found = anomalies.distances(
            sample.vectors, sample.skies, vectors[-1:], groups, shares * slope, self.rng("folds")
        )
        amplitude = vectors / scatter @ (slope / scatter)
        level = partial(anomalies.levelled, amplitude=amplitude, mocks=len(sample))
        given = subject.log_likelihood(subject.observed, self.evidence.plan.averaged)
        fitted = trend(subject.prior.complete(subject.posterior(given).mean[None])[:, varying])[0]
        return {
            "whole": level(found.whole[:, None])[:, 0],
            "cells": level(found.groups),
            "bins": level(found.templates),
            "residuals": (subject.observed - fitted) / scatter,
            "scatter": scatter,
        }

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
        skies, keys = self.subject.sample.skies, list(self._cells)
        p_cells, far = p_of_largest(cells[-1], cells[:-1], skies)
        p_bins = p_of_largest(abs(bins[-1]), abs(bins[:-1]), skies)[0]
        z = bins[-1] / np.maximum(np.sqrt(np.mean(bins[:-1] ** 2, axis=0)), 1e-300)
        # How much chi-squared each explanation removes, less twice the numbers that it frees.
        sizes = np.array([len(entries) for entries in self._cells.values()])
        gains = sizes * (cells[-1] ** 2 / np.maximum(np.mean(cells[:-1] ** 2, axis=0), 1e-300) - 2)
        named = [b for b, x in zip(self._bins, z, strict=True) if x**2 > max(z**2) - _AMBIGUOUS]
        if len(self._bins) > 1 and max(z**2) - 2 > gains.max():
            worst = self._bins[abs(z).argmax()]
            block = keys[np.where([worst in key[1] for key in keys], far, -np.inf).argmax()][0]
            side = "strong" if z[abs(z).argmax()] > 0 else "weak"
            others = " or ".join(f"bin {b}" for b in named if b != worst)
            where = f"bin {worst}"
            detail = (
                f"the signal of bin {worst} is too {side} for the others, above all in {block}."
            )
            detail += f" A fault in {others} would fit nearly as well." if others else ""
        else:
            block, own = keys[far.argmax()]
            where = f"{block} bins={'-'.join(map(str, own))}"
            detail = f"{block} of bin{'s' * (len(own) > 1)} {', '.join(map(str, own))}."
        p = min(2 * p_cells, 2 * p_bins, 1)
        remedy = "Check the n(z), calibration and noise of those bins, or leave them out."
        if p >= smallest_p:
            where, detail = "", f"none of {len(keys)} groups of entries, and no bin's amplitude."
        return self.by_chance(
            "misspecification", p, smallest_p, f"Unlike the mocks: {detail}", remedy, where
        )
