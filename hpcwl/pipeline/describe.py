"""A plan in a few lines, for `check` and the head of a log."""

from collections import Counter

import numpy as np

from hpcwl.pipeline.analyses import AnalysisPlan, NeuralMocks
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.suites import SuitePlan
from hpcwl.skies.placements import overlaps
from hpcwl.statistics.morphology import Morphology
from hpcwl.statistics.wavelets import WaveletStatistic


def describe(plan: Plan) -> str:
    layout, deck = plan.survey.layout, plan.deck
    area_deg2 = layout.pixel_count * (layout.pixel_arcmin / 60) ** 2
    means = ", ".join(f"{sources.mean_z:.3f}" for sources in plan.survey.sources)
    lines = [
        f"survey: {area_deg2:.0f} deg^2 in pixels of {layout.pixel_arcmin:.3g} arcmin; "
        f"mean redshifts {means}"
    ]
    if any(
        isinstance(one, WaveletStatistic | Morphology) for one in deck.statistics.chosen.values()
    ):
        shapes = [f"{len(w)} of {w.shape[1]} x {w.shape[2]}" for w in layout.patch_weights]
        lines.append(f"patches: {', '.join(shapes)}")
    lines += [_suite(suite, plan) for suite in plan.suites.values()]
    blocks = Counter(label.name for label in plan.vector.labels)
    lines.append(f"vector: {', '.join(f'{count} {name}' for name, count in blocks.items())}")
    megabytes = plan.mock_count * blocks.total() * 4e-6
    lines.append(f"store: {blocks.total()} entries a mock, {megabytes:.1f} MB")
    return "\n".join(lines + [_analysis(one) for one in plan.analyses.values()])


def _suite(suite: SuitePlan, plan: Plan) -> str:
    options = suite.options
    line = (
        f"suite {suite.name}: {len(suite.index)} mocks = {len(np.unique(suite.index['sky']))} "
        f"{options.kind} skies x {options.placements} placements x {options.draws} draws"
    )
    if len(suite.placements) < 2:
        return line
    shared = overlaps(*plan.survey.footprint, suite.placements) - np.eye(len(suite.placements))
    first = f" ({shared[:4, :4].max():.0%} among the first 4)" if len(shared) > 4 else ""
    return f"{line}; overlap up to {shared.max():.0%}{first}"


def _analysis(analysis: AnalysisPlan) -> str:
    mocks, entries = analysis.mocks, sum(map(len, analysis.groups))
    line = f"analysis {analysis.name}: {entries} entries for {', '.join(analysis.parameters)}; "
    tests = f"; {len(analysis.tests.rows)} can test it" if analysis.tests else ""
    if isinstance(mocks, NeuralMocks) and analysis.options.split == "folds":
        return line + (
            f"{len(analysis.scattered.rows)} mocks train the {analysis.options.compressor} "
            f"compressor in folds, and the likelihood{tests}"
        )
    if isinstance(mocks, NeuralMocks):
        return line + (
            f"{len(mocks.compressor.rows)} mocks train the {analysis.options.compressor} "
            f"compressor, {len(mocks.likelihood.rows)} the likelihood{tests}"
        )
    return line + (
        f"{len(mocks.varied.rows)} mocks fit the emulator, "
        f"{len(mocks.fiducial.rows)} the covariance{tests}"
    )
