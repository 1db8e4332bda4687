"""Turn a deck's suite, and each of its variants, into a list of mocks with their parameters."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured

from hpcwl.arrays import Floats, Ints
from hpcwl.deck.load import suggestion
from hpcwl.deck.suites import (
    MOST_MOCKS,
    Catalogues,
    FlatPlanes,
    Lognormal,
    ShellSuite,
    SpherePlanes,
    Suite,
    Variant,
)
from hpcwl.deck.values import Spread
from hpcwl.errors import refuse
from hpcwl.maps.flat import FlatLayout
from hpcwl.pipeline.parameters import (
    built_in,
    check_limits,
    cosmologies,
    filled,
    listed_skies,
    nuisances,
)
from hpcwl.pipeline.psf import additive_shear
from hpcwl.pipeline.survey import BuiltSurvey, require_per_bin, tabulated_sources
from hpcwl.skies.design import COSMOLOGICAL
from hpcwl.skies.lognormal import ShellTheory
from hpcwl.skies.placements import Placement, choose_placements
from hpcwl.survey.redshifts import RedshiftTable, Sources
from hpcwl.survey.viewing import Viewing
from hpcwl.theory.cosmology import Cosmology

INDEX = np.dtype(
    [("suite", "S64"), ("variant", "S64"), ("sky", "<i4"), ("placement", "<i4"), ("draw", "<i4")]
)
BASELINE = "baseline"


def full_name(suite: str, variant: str) -> str:
    return suite if variant == BASELINE else f"{suite}.{variant}"


@dataclass(frozen=True, kw_only=True)
class SuitePlan:
    """The mocks of a suite or of one variant, ordered by sky, placement and draw."""

    suite: str
    variant: str
    seed: int
    options: Suite  # With every parameter filled in, and the variant's changes made.
    sources: list[Sources]
    realisations: list[RedshiftTable]
    placements: list[Placement]  # Empty unless they are positions on a sphere.
    additive: list[np.ndarray]  # A variant's PSF errors, for each field or for the sphere.
    index: np.ndarray
    parameters: np.ndarray

    @property
    def name(self) -> str:
        return full_name(self.suite, self.variant)

    @property
    def matched(self) -> bool:
        return isinstance(self.options, Lognormal) and self.options.matched

    @property
    def files_per_placement(self) -> bool:
        return "{placement" in getattr(self.options, "pattern", "") or isinstance(
            self.options, Catalogues
        )

    def sky_key(self, row: int) -> tuple[int | str, ...]:
        """What a sky's random streams start with. Variants share them with their suite."""
        return self.seed, self.suite, 0 if self.matched else int(self.index["sky"][row])

    def mock_key(self, row: int) -> tuple[int | str, ...]:
        return *self.sky_key(row), int(self.index["placement"][row]), int(self.index["draw"][row])

    def cosmology(self, row: int) -> Cosmology:
        return Cosmology(**{name: float(self.parameters[name][row]) for name in COSMOLOGICAL})

    def shell_theory(self, row: int, lmax: int) -> ShellTheory:
        assert isinstance(self.options, Lognormal)
        cone = self.options.model_dump(
            include={"shells", "z_max", "shift", "nonlinear", "feedback"}, exclude_none=True
        )
        return ShellTheory(cosmology=self.cosmology(row), lmax=lmax, **cone)

    def viewing(self, row: int) -> Viewing:
        values = self.parameters[row]
        realisation = int(values["nz_realisation"])
        drawn = self.sources if realisation < 0 else self.realisations[realisation].sources()
        return Viewing(
            placement=int(self.index["placement"][row]),
            # The stored shift is from the nominal mean, so it includes the realisation's own.
            sources=[
                sources.shifted(nominal.mean_z - sources.mean_z + values[f"dz_{number}"])
                for number, (nominal, sources) in enumerate(
                    zip(self.sources, drawn, strict=True), 1
                )
            ],
            m=[values[f"m_{number + 1}"] + values["delta_m"] for number in range(len(drawn))],
            a_ia=values["A_IA"],
            eta_ia=values["eta_IA"],
            source_bias=values["b_source"],
        )

    def varies(self, name: str) -> bool:
        # Conversions between S8 and sigma_8 leave rounding errors in a fixed value.
        return bool(np.ptp(self.parameters[name]) > 1e-12)

    def beside(self, inferred: Sequence[str]) -> list[str]:
        """The stored numbers that are neither among the `inferred` nor follow from them."""
        known = {*inferred, "sigma_8", "nz_realisation", *(["S8"] * ("sigma_8" in inferred))}
        return [name for name in self.parameters.dtype.names or () if name not in known]

    def drawn_from(self, name: str) -> Spread | None:
        """A varying parameter's distribution, unless a table or anything else sets it."""
        spread = self.options.parameters.get(name)
        by_realisations = name.startswith("dz_") and self.varies("nz_realisation")
        return spread if spread and spread.fixed is None and not by_realisations else None


@dataclass(frozen=True)
class Mocks:
    """Some rows of a suite."""

    suite: SuitePlan
    rows: Ints

    def values(self, names: Sequence[str]) -> Floats:
        return structured_to_unstructured(self.suite.parameters[list(names)])[self.rows]

    @property
    def skies(self) -> Ints:
        return self.suite.index["sky"][self.rows].astype(np.int64)

    def independent(self, sky_fraction: float) -> int:
        """How many have cosmic variance of their own. Draws and overlapping placements do not."""
        suite, most = self.suite, np.inf
        if suite.placements:
            most = max(int(1 / sky_fraction), 1)
        elif isinstance(suite.options, FlatPlanes) and not suite.files_per_placement:
            most = 1
        placed = {suite.mock_key(row)[:-1] for row in self.rows}
        return int(sum(min(count, most) for count in Counter(key[:-1] for key in placed).values()))

    def spread(self, count: int) -> "Mocks":
        """At most `count` of them, from as many skies and placements as possible."""
        index = self.suite.index[self.rows]
        order = np.lexsort((index["sky"], index["placement"], index["draw"]))
        return Mocks(self.suite, np.sort(self.rows[order[:count]]))

    @property
    def shared_values(self) -> dict[str, float]:
        """The parameters that all these mocks have in common."""
        values = self.suite.parameters[self.rows]
        return {n: float(values[n][0]) for n in values.dtype.names or () if not np.ptp(values[n])}


@dataclass(frozen=True)
class Pair:
    """A variant's mocks, and those of its suite with the same random numbers."""

    variant: Mocks
    baseline: Mocks


def paired(where: str, name: str, suites: Mapping[str, SuitePlan]) -> Pair:
    variants = [key for key, suite in suites.items() if suite.variant != BASELINE]
    if name not in variants:
        remedy = suggestion(name, variants) if variants else "Add [suites.NAME.variants.NAME]."
        raise refuse(where, f'"{name}" is no variant.', remedy)
    variant, baseline = suites[name], suites[suites[name].suite]
    own, base = (
        suite.index[["sky", "placement", "draw"]].tolist() for suite in (variant, baseline)
    )
    row_of = {mock: row for row, mock in enumerate(base)}
    if not (pairs := [(row, row_of[mock]) for row, mock in enumerate(own) if mock in row_of]):
        raise refuse(where, f'"{name}" shares no sky with its suite.', "Give it matching files.")
    rows, base_rows = np.transpose(pairs)
    return Pair(Mocks(variant, rows), Mocks(baseline, base_rows))


def plan_suite(name: str, variant: str, suite: Suite, survey: BuiltSurvey, seed: int) -> SuitePlan:
    """Draw the parameters of every mock of a suite's baseline or of one of its variants."""
    where, bins = f"suites.{name}", survey.layout.bins
    flat = isinstance(survey.layout, FlatLayout)
    if isinstance(suite, ShellSuite if flat else FlatPlanes | Catalogues):
        cause = f'"{suite.kind}" does not suit {"flat fields" if flat else "the sphere"}.'
        raise refuse(f"{where}.kind", cause, "Shells need the sphere; flat skies need flat fields.")
    if getattr(suite, "skies", 1) * suite.placements * suite.draws > MOST_MOCKS:
        raise refuse(where, f"has over {MOST_MOCKS:,} mocks.", "Use fewer skies or draws.")
    change, sources = Variant(), survey.sources
    if variant != BASELINE:
        where, change = f"{where}.variants.{variant}", suite.variants[variant]
        suite = _changed(where, suite, change)
    if change.nz:
        sources = tabulated_sources(change.nz)
        require_per_bin(bins, {f"{where}.nz": sources})
    skies, tabulated = listed_skies(where, suite)
    suite = suite.model_copy(update={"parameters": filled(where, suite, tabulated, bins)})
    per_sky = cosmologies(suite, tabulated, len(skies), (seed, name))
    kept = np.flatnonzero(~np.isin(skies, suite.skip or []))[: change.skies]
    if not len(kept):
        raise refuse(f"{where}.skip", "leaves no sky.", "Skip fewer, or remove the suite.")
    skies = [skies[position] for position in kept]
    index = np.zeros((len(skies), suite.placements, suite.draws), INDEX)
    index["suite"], index["variant"] = name, variant
    index["sky"], index["placement"], index["draw"] = np.ix_(skies, *map(range, index.shape[1:]))
    placements = []
    if isinstance(suite, SpherePlanes) or not flat:
        moves = "rotations" if flat else suite.moves
        placements = choose_placements(*survey.footprint, suite.placements, moves)
    plan = SuitePlan(
        suite=name,
        variant=variant,
        seed=seed,
        options=suite,
        sources=sources,
        realisations=[] if change.nz else survey.realisations,
        placements=placements,
        additive=additive_shear(f"{where}.psf", change.psf, survey) if change.psf else [],
        index=index.ravel(),
        parameters=np.empty(0),
    )
    columns = {key: np.repeat(x[kept], index[0].size) for key, x in per_sky.items()}
    mock_keys = [plan.mock_key(row) for row in range(index.size)]
    columns |= nuisances(suite, mock_keys, sources, plan.realisations)
    check_limits(where, columns, bins)
    table = unstructured_to_structured(np.column_stack([*columns.values()]), names=[*columns])
    return replace(plan, parameters=table)


def _changed(where: str, suite: Suite, change: Variant) -> Suite:
    replaced = change.model_dump(
        include={"nonlinear", "feedback", "path", "pattern", "baryons"}, exclude_none=True
    )
    for key in replaced.keys() - type(suite).model_fields.keys():
        raise refuse(f"{where}.{key}", f'is no option of a "{suite.kind}" suite.', "Remove it.")
    if not (replaced or change.parameters or change.nz or change.psf):
        raise refuse(where, "changes nothing.", "Give it parameters, nz, psf or other files.")
    if change.nz and "dz_" in built_in(suite):
        raise refuse(f"{where}.nz", "cannot change files that hold whole bins.", "Remove it.")
    amplitudes = {"S8", "sigma_8"} if change.parameters.keys() & {"S8", "sigma_8"} else set()
    kept = {name: spread for name, spread in suite.parameters.items() if name not in amplitudes}
    return suite.model_copy(update=replaced | {"parameters": kept | change.parameters})
