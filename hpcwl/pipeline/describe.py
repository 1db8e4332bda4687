"""A plan in a few lines, for `check` and the head of a log."""

from collections import Counter

import numpy as np

from hpcwl.maps.healpix import pixel_arcmin
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.suites import SuitePlan
from hpcwl.skies.placements import overlaps


def describe(plan: Plan) -> str:
    layout, deck = plan.survey.layout, plan.deck
    area_deg2 = len(layout.pixels) * (pixel_arcmin(layout.nside) / 60) ** 2
    means = ", ".join(f"{sources.mean_z:.3f}" for sources in plan.survey.sources)
    lines = [f"survey: {area_deg2:.0f} deg^2 at nside {layout.nside}; mean redshifts {means}"]
    if deck.statistics.wph or deck.statistics.scattering:
        lines[0] += f"; {len(layout.tiling.areas)} patches of {layout.patch_shape[0]} pixels"
    lines += [_suite(suite, plan) for suite in plan.suites.values()]
    blocks = Counter(label.name for label in plan.vector.labels)
    lines.append(f"vector: {', '.join(f'{count} {name}' for name, count in blocks.items())}")
    megabytes = sum(len(suite.index) for suite in plan.suites.values()) * blocks.total() * 4e-6
    lines.append(f"store: {blocks.total()} entries a mock, {megabytes:.1f} MB")
    lines += [
        f"analysis {name}: {sum(map(len, one.groups))} entries for {', '.join(one.parameters)}; "
        f"{len(one.compressor_rows)} mocks train the {one.options.compressor} compressor, "
        f"{len(one.likelihood_rows)} the likelihood"
        for name, one in plan.analyses.items()
    ]
    return "\n".join(lines)


def _suite(suite: SuitePlan, plan: Plan) -> str:
    layout, options = plan.survey.layout, suite.options
    shared = overlaps(layout.nside, layout.pixels, suite.placements)
    first = shared[:4, :4] - np.eye(len(shared))[:4, :4]
    return (
        f"suite {suite.name}: {len(suite.index)} mocks = {len(np.unique(suite.index['sky']))} "
        f"{options.kind} skies x {options.placements} placements x {options.draws} draws; "
        f"overlap up to {(shared - np.eye(len(shared))).max():.0%} "
        f"({first.max():.0%} among the first {len(first)})"
    )
