"""Deck options for suites of skies."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from hpcwl.deck.values import Input, Several, Spread
from hpcwl.options import Distinct, Options
from hpcwl.skies.placements import MOST_PLACEMENTS, Scheme
from hpcwl.theory.cosmology import Nonlinear

MOST_MOCKS = 10_000_000


class SuiteBase(Options):
    """What all kinds of suite share. Each sky gives placements times draws mocks."""

    placements: int = Field(16, ge=1, le=MOST_PLACEMENTS)
    """Positions of the footprint on each sky."""
    draws: int = Field(1, ge=1, le=MOST_MOCKS)
    """Draws of noise and nuisance parameters for each placement."""
    moves: Scheme = "auto"
    """Start from the paper's 16 shifts in RA, or use general rotations only."""
    draw_nz: bool = True
    """Draw each mock's n(z) from the survey's realisations, if it has any."""
    parameters: dict[str, Spread] = Field(default_factory=dict)
    """A number or a distribution for each parameter. The others keep their fiducial values."""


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


Suite = Annotated[Lognormal | GowerStreet | Convergence, Field(discriminator="kind")]
