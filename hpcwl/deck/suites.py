"""Deck options for suites of skies."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from hpcwl.deck.catalogue import Signs
from hpcwl.deck.values import Input, Name, Redshift, Several, Spread
from hpcwl.options import Distinct, Options
from hpcwl.skies.placements import MOST_PLACEMENTS, Scheme
from hpcwl.theory.cosmology import Nonlinear

MOST_MOCKS = 10_000_000


def _checked_pattern(pattern: str) -> str:
    if re.search("[{}]", re.sub(r"\{(sky|plane)(:0\dd)?\}", "", pattern)):
        raise ValueError(
            f'"{pattern}" has an unknown field. Use {{sky}}, {{plane}} or {{sky:03d}}.'
        )
    return pattern


Pattern = Annotated[str, AfterValidator(_checked_pattern)]


class Variant(Options):
    """The suite's first mocks again, with the same random numbers and something changed."""

    skies: int | None = Field(None, ge=1)
    """How many of the suite's skies; by default all."""
    parameters: dict[str, Spread] = Field(default_factory=dict)
    """In place of the suite's."""
    nz: Several[Input] | None = None
    """In place of the survey's n(z)."""
    nonlinear: Nonlinear | None = None
    """In place of a lognormal suite's; "mead2020_feedback" against "mead2020" shows baryons."""
    pattern: Pattern | None = None
    """In place of the suite's, for a matching set of planes."""


class SuiteBase(Options):
    """What all kinds of suite share. Each sky gives placements times draws mocks."""

    placements: int = Field(16, ge=1, le=MOST_PLACEMENTS)
    """Positions of the footprint on each sky. On flat lognormal skies each is a new light cone."""
    draws: int = Field(1, ge=1, le=MOST_MOCKS)
    """Draws of noise and nuisance parameters for each placement."""
    moves: Scheme = "auto"
    """Start from the paper's 16 shifts in RA, or use general rotations only."""
    draw_nz: bool = True
    """Draw each mock's n(z) from the survey's realisations, if it has any."""
    parameters: dict[str, Spread] = Field(default_factory=dict)
    """A number or a distribution for each parameter. The others keep their fiducial values."""
    variants: dict[Name, Variant] = Field(default_factory=dict)


class Lognormal(SuiteBase):
    """Built-in lognormal shells. Their spectra are right, their higher moments only roughly."""

    kind: Literal["lognormal"]
    skies: int = Field(ge=1, le=MOST_MOCKS)
    """The number of skies. Cosmologies follow a Sobol design that keeps its points as it grows."""
    table: Input | None = None
    """Take the cosmologies from the first rows of this Gower Street table instead."""
    shells: int = Field(20, ge=1, le=500)
    """The number of shells, evenly spaced in scale factor."""
    z_max: float = Field(3.0, gt=0, le=10)
    """Where the last shell ends."""
    nonlinear: Nonlinear = "takahashi"
    """CAMB's model of the nonlinear power spectrum."""
    matched: bool = False
    """Give all skies the same random numbers, so that an emulator sees little noise."""


class GowerStreet(SuiteBase):
    """Gower Street N-body runs on disk."""

    kind: Literal["gower_street"]
    path: Input
    """The folder that holds the unpacked simNNNNN folders."""
    table: Input
    """The table of runs, as CSV."""
    runs: Distinct[PositiveInt] | None = None
    """Serial numbers; by default all in the table."""


class Convergence(SuiteBase):
    """One sky, given as noise-free full-sky convergence. Its fixed parameters state the truth."""

    kind: Literal["convergence"]
    maps: Several[Input]
    """A HEALPix FITS map for each bin, at the deck's resolution or finer."""
    scale: float = 1.0
    """A factor on the maps."""


class Planes(SuiteBase):
    """Ray-traced source planes for flat fields, one FITS file for each sky and redshift."""

    path: Input
    """The folder of the files."""
    pattern: Pattern
    """Their names, such as "r{sky:03d}_z{plane}.fits". Planes count from 1."""
    redshifts: Distinct[Redshift]
    """The redshift of each plane."""
    skies: int = Field(1, ge=1, le=MOST_MOCKS)
    """The number of skies, unless a table lists them."""
    first_sky: NonNegativeInt = 0
    """The number of the first."""
    table: Input | None = None
    """A text table with the columns sky and any cosmological parameters."""


class SpherePlanes(Planes):
    """Full-sky source planes: HEALPix maps of kappa and shear. Placements are rotations."""

    kind: Literal["sphere_planes"]
    signs: Signs
    """The signs of the shear, as for a catalogue. They are checked against kappa."""


class FlatPlanes(Planes):
    """Square convergence maps, repeated to fill the fields. Placements are offsets."""

    kind: Literal["flat_planes"]
    side_deg: float | None = Field(None, gt=0, le=50)
    """The side of a map, unless its header gives it as ANGLE."""


Suite = Annotated[
    Lognormal | GowerStreet | Convergence | SpherePlanes | FlatPlanes, Field(discriminator="kind")
]
