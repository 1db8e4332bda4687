"""Deck options for suites of skies."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from hpcwl.deck.catalogue import CatalogueFormat, Signs
from hpcwl.deck.presets import SUITES, with_preset
from hpcwl.deck.values import Input, Name, Output, Redshift, Several, Spread, located
from hpcwl.errors import InputError
from hpcwl.formats.healpix import Ordering
from hpcwl.formats.text import read_table
from hpcwl.options import Distinct, Options
from hpcwl.skies.lognormal import SHIFT
from hpcwl.skies.placements import MOST_PLACEMENTS, Scheme
from hpcwl.theory.cosmology import Nonlinear

MOST_MOCKS = 10_000_000
_FIELDS = r"\{(sky|placement|plane|bin)(:0\dd)?\}|\{z:\.\df\}"


def _checked_pattern(pattern: str) -> str:
    if re.search("[{}]", re.sub(_FIELDS, "", pattern)) or not pattern or pattern[0] == "/":
        raise ValueError(
            f'"{pattern}" has an unknown field, or does not start at the path. '
            "Use {sky}, {placement}, {plane} and {bin}, padded as {sky:03d}, or {z:.2f}."
        )
    return pattern


def _listed(given: Any, info: ValidationInfo) -> Any:
    """Redshifts may be given as a text file, of one column or with one named z."""
    if not isinstance(given, str):
        return given
    try:
        table = read_table(located(Path(given), info))
        return table.column(0 if table.width == 1 else "z").tolist()
    except InputError as error:
        raise ValueError(f"{error.problems[0].cause} {error.problems[0].remedy}") from error


Pattern = Annotated[str, AfterValidator(_checked_pattern)]
Feedback = Annotated[float, Field(ge=0, le=30)]
Redshifts = Annotated[Distinct[Redshift], BeforeValidator(_listed)]


class StarColumns(Options):
    """The star catalogue's names for its columns, in any letter case."""

    ra: str = "ra"
    """Right ascension in degrees."""
    dec: str = "dec"
    """Declination in degrees."""
    e1: str = "e1"
    """First component of a star's measured ellipticity."""
    e2: str = "e2"
    """Second component."""
    e1_model: str = "e1_model"
    """First component of the PSF model's ellipticity at that star."""
    e2_model: str = "e2_model"
    """Second component."""
    size: str = "T"
    """The star's measured size."""
    size_model: str = "T_model"
    """The model's size."""


class Psf(Options):
    """Additive shear from errors of the PSF model, by eq. 25 of Gatti et al. (2023)."""

    path: Input
    """A table of reserved stars, in any format that a shear catalogue may have."""
    alpha: Several[float]
    """For each bin, the factor on the model's ellipticity."""
    beta: Several[float]
    """That on the star's ellipticity less the model's."""
    eta: Several[float]
    """That on the star's ellipticity times the model's relative error in size."""
    signs: Signs = "des"
    """As for a shear catalogue."""
    columns: StarColumns = StarColumns()


class Variant(Options):
    """The suite's first mocks again, with the same random numbers and something changed."""

    skies: int | None = Field(None, ge=1)
    """How many of the suite's skies; by default all."""
    parameters: dict[str, Spread] = Field(default_factory=dict)
    """In place of the suite's."""
    nz: Several[Input] | None = None
    """In place of the survey's n(z)."""
    nonlinear: Nonlinear | None = None
    """In place of a lognormal suite's."""
    feedback: Feedback | None = None
    """Likewise; 1 adds baryons."""
    path: Input | None = None
    """In place of the suite's, for a matching set of files."""
    pattern: Pattern | None = None
    """Likewise."""
    baryons: bool | None = None
    """In place of a CosmoGrid suite's."""
    psf: Psf | None = None


class SuiteBase(Options):
    """What all kinds of suite share. Each sky gives placements times draws mocks."""

    placements: int = Field(16, ge=1, le=MOST_PLACEMENTS)
    """Positions of the footprint on each sky. On flat lognormal skies each is a new light cone."""
    draws: int = Field(1, ge=1, le=MOST_MOCKS)
    """Draws of noise and nuisance parameters for each placement."""
    moves: Scheme = "auto"
    """On the sphere, start from the paper's 16 shifts in RA, or use general rotations only."""
    skip: Distinct[NonNegativeInt] | None = None
    """Skies to leave out. Dropping failed mocks can bias the likelihood; the report says so."""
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
    shift: float = Field(SHIFT, ge=0.3, le=100)
    """Overdensities stay above minus this. The default gives gravity's skewness; 1 gives less."""
    nonlinear: Nonlinear = "takahashi"
    """CAMB's model of the nonlinear power spectrum."""
    feedback: Feedback | None = None
    """Baryons: HMcode's suppression of power for log T_AGN = 7.8, raised to this power."""
    matched: bool = False
    """Give all skies the same random numbers, so that an emulator sees little noise."""


class ShellSuite(SuiteBase):
    """Density shells on disk, for the sphere."""

    path: Input
    """The folder of the simulations."""
    cache: Output | None = None
    """A folder in which to keep each sky's shells at the deck's resolution, for later runs."""


class GowerStreet(ShellSuite):
    """Gower Street N-body runs, as simNNNNN folders or simNNNNN.tar.gz."""

    kind: Literal["gower_street"]
    table: Input
    """The table of runs, as CSV."""
    runs: Distinct[PositiveInt] | None = None
    """Serial numbers; by default all in the table."""


class CosmoGrid(ShellSuite):
    """CosmoGridV1 shells. A sky's number is 1000 times its cosmology's, plus its run's."""

    kind: Literal["cosmogrid"]
    pattern: Pattern = "compressed_shells.npz"
    """The name of the files, such as "shells_nside=512.npz" or "baryonified_shells.npz"."""
    baryons: bool = False
    """Add the baryonic differences that a version 1.1 file holds."""
    runs: Distinct[NonNegativeInt] | None = None
    """Sky numbers; by default all that are found."""


class Files(SuiteBase):
    """Skies in files whose names follow a pattern. Their cosmology must be stated."""

    preset: (
        Literal["takahashi", "kappatng", "columbia", "slics", "slics_catalogue", "shirasaki"] | None
    ) = None
    """A public suite, which supplies the kind and whatever else is left out here."""
    path: Input
    """The folder of the files."""
    pattern: Pattern
    """Their names, with {sky}, {placement}, {plane} or {bin} (both from 1), or {z:.2f}."""
    skies: int = Field(1, ge=1, le=MOST_MOCKS)
    """The number of skies, unless a table lists them."""
    first_number: NonNegativeInt = 0
    """The number of the first sky, and of the first placement in names of files."""
    table: Input | None = None
    """A text table with the columns sky and any cosmological parameters."""
    ordering: Ordering | None = None
    """Of HEALPix files that do not state theirs."""


class Shells(Files, ShellSuite):
    """Anyone's density shells, one HEALPix file for each sky and {plane}."""

    kind: Literal["shells"]
    redshifts: Redshifts
    """The far edge of each shell, or a text file of them. The first shell starts at z = 0."""
    values: Literal["overdensity", "counts"] = "overdensity"
    """What the maps hold."""


class Planes(Files):
    """Noise-free convergence, in a file for each source plane or for each of the survey's bins."""

    redshifts: Redshifts | None = None
    """Of planes 1, 2, ..., or a text file of them. Without this, each {bin} has its own map."""
    planes: Distinct[PositiveInt] | None = None
    """The planes to use; by default all."""
    scale: float = 1.0
    """A factor on the maps."""

    @model_validator(mode="after")
    def _planes_are_known(self) -> Self:
        count = len(self.redshifts or ())
        if not count and re.search(r"\{(plane|z)", self.pattern):
            raise ValueError("its pattern names source planes. Give their redshifts.")
        if count and "{bin" in self.pattern:
            raise ValueError("its pattern names bins, which have no redshifts. Use {plane}.")
        if max(self.planes or [0]) > count:
            raise ValueError("a plane has no redshift. List those of all planes up to the last.")
        public = SUITES.get(self.preset or "", {}).get("redshifts", ())
        if any(abs(a - b) > 0.01 for a, b in zip(public, self.redshifts or (), strict=False)):
            raise ValueError(
                f"its redshifts are not those of planes 1, 2, ... of {self.preset}. "
                "Leave them out, and choose with planes."
            )
        return self


class SpherePlanes(Planes):
    """Full-sky maps. Flat fields need the shear too, as the second and third columns."""

    kind: Literal["sphere_maps"]


class FlatPlanes(Planes):
    """Square maps, repeated to fill flat fields. Placements are random offsets."""

    kind: Literal["flat_maps"]
    side_deg: float | None = Field(None, gt=0, le=50)
    """The side of a map, unless its header gives its scale."""
    format: Literal["kappatng", "slics", "slics_catalogue"] | None = None
    """For files that are not FITS images, .npy arrays or FILE.hdf5:DATASET."""


class Catalogues(Files):
    """Mock catalogues of the survey's flat fields, noise included. A pattern may hold * and **."""

    kind: Literal["catalogues"]
    placements: int = Field(1, ge=1, le=MOST_PLACEMENTS)
    draws: int = Field(1, ge=1, le=1)
    catalogue: CatalogueFormat = CatalogueFormat()


def _from_preset(given: Any) -> Any:
    merged = with_preset(given, SUITES)
    # A cosmology of the user's own replaces the preset's as a whole.
    if merged is not given and ("table" in given or "Omega_m" in str(given.get("parameters"))):
        return merged | {"parameters": given.get("parameters", {})}
    unknown_preset = isinstance(merged, dict) and "preset" in merged and "kind" not in merged
    return merged | {"kind": "sphere_maps", "pattern": "*"} if unknown_preset else merged


Suite = Annotated[
    Lognormal | GowerStreet | CosmoGrid | Shells | SpherePlanes | FlatPlanes | Catalogues,
    Field(discriminator="kind"),
    BeforeValidator(_from_preset),
]
