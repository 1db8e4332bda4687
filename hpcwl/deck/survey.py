"""Deck options for the maps and the survey."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from hpcwl.deck.values import Input, Several
from hpcwl.options import Options

Redshift = Annotated[float, Field(gt=0, le=10)]
Declination = Annotated[float, Field(ge=-90, le=90)]

# Each part of a survey, and the sets of keys that can describe it.
_PARTS = {
    "footprint": (("mask",), ("polygon",), ("boxes_deg",)),
    "redshifts": (("nz",), ("source_planes",), ("mean_z", "std_z")),
    "noise": (("catalogue",), ("noise_variance",), ("density_arcmin2", "sigma_e")),
}
# DES Y3: the area of 4143 square degrees in a rough outline, the means and central 68% widths
# of its n(z), and its effective densities and shape noise.
_DES_LIKE = {
    "boxes_deg": [[-52, 90, -63, -40], [0, 65, -40, -20], [0, 42, -20, 2], [-24, 0, -2, 2]],
    "mean_z": [0.336, 0.521, 0.741, 0.936],
    "std_z": [0.15, 0.175, 0.17, 0.275],
    "density_arcmin2": [1.476, 1.479, 1.484, 1.461],
    "sigma_e": [0.243, 0.262, 0.259, 0.301],
}


class Maps(Options):
    """How mass maps are made."""

    nside: int = Field(512, ge=32, le=8192)
    """HEALPix resolution, a power of two."""
    lmax: int | None = Field(None, ge=8)
    """The highest multipole kept; by default 2 nside, up to which transforms are accurate."""
    exact: bool = False
    """Measure on full grids, which is slower."""
    mask_convergence: bool = False
    """Set convergence to zero outside the footprint, as published mass maps have it."""

    @field_validator("nside")
    @classmethod
    def _power_of_two(cls, nside: int) -> int:
        if nside & (nside - 1):
            raise ValueError(f"{nside} is not a power of two. Try {1 << nside.bit_length()}.")
        return nside


class Columns(Options):
    """The catalogue's names for its columns, in any letter case."""

    ra: str = "ra"
    """Right ascension in degrees."""
    dec: str = "dec"
    """Declination in degrees."""
    e1: str = "e1"
    """First component of the calibrated shear estimate."""
    e2: str = "e2"
    """Second component. Signs do not matter for noise."""
    weight: str = "weight"
    """Weight of each galaxy."""
    bin: str = "bin"
    """Redshift bin, counted from 1."""


class Catalogue(Options):
    """Galaxies whose randomly rotated shapes make the noise of the mocks."""

    path: Input
    """A FITS table."""
    columns: Columns = Columns()
    """Names of the columns."""
    clustering_a: Several[PositiveFloat] = (0.97, 0.985, 0.990, 0.995)
    """A of F(p), per bin. The default is DES Y3's; use 1 for galaxies that do not cluster."""
    clustering_b: Several[NonNegativeFloat] = (0.1, 0.05, 0.035, 0.035)
    """B of F(p), per bin. The default is DES Y3's; use 0 for galaxies that do not cluster."""


class Survey(Options):
    """One footprint, one set of redshift distributions and one source of noise."""

    preset: Literal["des_like"] | None = None
    """An embedded survey, which supplies whatever the deck leaves out."""
    mask: Input | None = None
    """Footprint: a HEALPix FITS map of the observed fraction, at any resolution."""
    polygon: Input | None = None
    """Footprint: a text table of RA and Dec in degrees, joined by great circles."""
    boxes_deg: tuple[tuple[float, float, Declination, Declination], ...] | None = None
    """Footprint: boxes of [RA from, RA to, Dec from, Dec to]."""
    nz: Several[Input] | None = None
    """Redshifts: text tables of z and n (a column per bin), or a two-point FITS file."""
    source_planes: Several[Redshift] | None = None
    """Redshifts: a single redshift for each bin."""
    mean_z: Several[Redshift] | None = None
    """Redshifts: the mean of a gamma distribution for each bin."""
    std_z: Several[Annotated[float, Field(ge=0.01, le=1)]] | None = None
    """Its standard deviation."""
    nz_realisations: Several[Input] | None = None
    """Each mock draws its n(z) from these: hyperrank FITS files, or text tables of all bins."""
    catalogue: Catalogue | None = None
    """Noise: rotated galaxies."""
    noise_variance: Several[Input] | None = None
    """Noise: for each bin, a HEALPix map of the variance of one shear component."""
    density_arcmin2: Several[PositiveFloat] | None = None
    """Noise: effective galaxies per square arcminute in each bin."""
    sigma_e: Several[NonNegativeFloat] | None = None
    """Shape noise per component in each bin; 0 makes noise-free mocks."""

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("preset") != "des_like":
            return given
        for *others, embedded in _PARTS.values():
            if not any(key in given for keys in others for key in keys):
                given = {key: _DES_LIKE[key] for key in embedded} | given
        return given

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        for part, choices in _PARTS.items():
            given = tuple(key for keys in choices for key in keys if getattr(self, key))
            if given not in choices:
                ways = ", or ".join(" with ".join(keys) for keys in choices)
                raise ValueError(
                    f"has {' and '.join(given) or 'nothing'} for its {part}. "
                    f'Give {ways}; preset = "des_like" fills in what you leave out.'
                )
        return self
