"""Deck options for the maps and the survey."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from hpcwl.deck.catalogue import Catalogue
from hpcwl.deck.values import Input, Redshift, Several
from hpcwl.formats.healpix import Ordering
from hpcwl.options import Options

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
# HSC Y1: boxes near its six fields that hold 137 square degrees between their holes, its mean
# redshifts and effective densities, and a typical shape noise.
_HSC_LIKE = {
    "boxes_deg": [
        [30, 39, -6.5, -2.5],
        [130, 140, -1, 3],
        [177, 182.5, -1.5, 1.3],
        [212, 222, -1.5, 1.5],
        [240, 249, 42.4, 44.4],
        [333, 340.5, -0.3, 2.1],
    ],
    "holes": 0.1,
    "mean_z": [0.531, 0.789, 1.118, 1.345],
    "std_z": [0.2, 0.2, 0.22, 0.3],
    "density_arcmin2": [5.14, 5.23, 3.99, 2.33],
    "sigma_e": [0.27] * 4,
}
_PRESETS: dict[str, dict[str, Any]] = {"des_like": _DES_LIKE, "hsc_like": _HSC_LIKE}


class SphereMapping(Options):
    """Mass maps on the sphere, the default."""

    kind: Literal["sphere"] = "sphere"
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


class FlatMapping(Options):
    """Mass maps of flat fields. Giving `pixel_arcmin` chooses these."""

    kind: Literal["flat"] = "flat"
    pixel_arcmin: float = Field(ge=0.01, le=60)
    """The side of a pixel."""
    smooth_arcmin: float = Field(2.0, ge=0, le=120)
    """The standard deviation of the Gaussian that smooths the weighted shapes."""
    exact: bool = False
    """Measure on full grids, which is slower."""


Maps = Annotated[SphereMapping | FlatMapping, Field(discriminator="kind")]


class Survey(Options):
    """One footprint, one set of redshift distributions and one source of noise."""

    preset: Literal["des_like", "hsc_like"] | None = None
    """An embedded survey, which supplies whatever the deck leaves out."""
    mask: Input | None = None
    """Footprint: a HEALPix map of the observed fraction, at any resolution."""
    polygon: Input | None = None
    """Footprint: a text table of RA and Dec in degrees, joined by great circles."""
    boxes_deg: tuple[tuple[float, float, Declination, Declination], ...] | None = None
    """Footprint: boxes of [RA from, RA to, Dec from, Dec to]."""
    holes: float = Field(0.0, ge=0, le=0.45)
    """The share of those boxes lost to bright stars."""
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
    """Noise: rotated galaxies. They are also the footprint, unless the sphere is given another."""
    noise_variance: Several[Input] | None = None
    """Noise: for each bin, a HEALPix map of the variance of one shear component."""
    density_arcmin2: Several[PositiveFloat] | None = None
    """Noise: effective galaxies per square arcminute in each bin."""
    sigma_e: Several[Annotated[float, Field(ge=0, le=0.6)]] | None = None
    """Shape noise per component in each bin; 0 makes noise-free mocks."""
    ordering: Ordering | None = None
    """Of HEALPix files here that do not state theirs, such as .npy arrays."""
    psf_spectrum: Input | None = None
    """Flat fields: a text table of l and C_l of PSF residuals in the convergence of all bins."""

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict) or str(given.get("preset")) not in _PRESETS:
            return given
        preset = dict(_PRESETS[given["preset"]])
        for *others, embedded in _PARTS.values():
            if any(key in given for keys in others for key in keys):
                preset = {key: value for key, value in preset.items() if key not in embedded}
        if "catalogue" in given or "boxes_deg" not in preset:
            preset = {k: value for k, value in preset.items() if k not in ("boxes_deg", "holes")}
        return preset | given

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        for part, choices in _PARTS.items():
            given = tuple(key for keys in choices for key in keys if getattr(self, key))
            if given not in choices and (given or part != "footprint" or not self.catalogue):
                ways = ", or ".join(" with ".join(keys) for keys in choices)
                raise ValueError(
                    f"has {' and '.join(given) or 'nothing'} for its {part}. "
                    f"Give {ways}; a preset fills in what you leave out."
                )
        if self.holes and not self.boxes_deg:
            raise ValueError("has holes, which only boxes_deg can have. Put them in the mask.")
        if any(box[2] >= box[3] for box in self.boxes_deg or ()):
            raise ValueError("has a box whose Dec does not increase. Put the lower Dec first.")
        return self
