"""Deck options for a shear catalogue. `hpcwl map` takes the same ones."""

from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from hpcwl.deck.values import Input, Several
from hpcwl.options import Options

Signs = Literal["healpix", "des", "hsc"]
_HSC = "ishape_hsm_regauss_"
PRESETS: dict[str, dict[str, Any]] = {
    "hsc_y1": {
        "signs": "hsc",
        "shapes": "distortion",
        "z_edges": [0.3, 0.6, 0.9, 1.2, 1.5],
        "extra_m": [0.0086, 0.0099, 0.0241, 0.0391],  # m_sel + m_R of Cheng et al. (2024).
        "columns": {
            "ra": "ira",
            "dec": "idec",
            "e1": _HSC + "e1",
            "e2": _HSC + "e2",
            "weight": _HSC + "derived_shape_weight",
            "e_rms": _HSC + "derived_rms_e",
            "e_error": _HSC + "derived_sigma_e",
            "m": _HSC + "derived_shear_bias_m",
            "c1": _HSC + "derived_shear_bias_c1",
            "c2": _HSC + "derived_shear_bias_c2",
            "photoz": "photoz_best",
        },
    }
}


class Columns(Options):
    """The catalogue's names for its columns, in any letter case."""

    ra: str = "ra"
    """Right ascension in degrees."""
    dec: str = "dec"
    """Declination in degrees."""
    e1: str = "e1"
    """First component of the shape."""
    e2: str = "e2"
    """Second component."""
    weight: str | None = None
    """Weight; by default a column "weight" if there is one, else equal weights."""
    bin: str | None = None
    """Redshift bin, counted from 1. Without this or z_edges, there is one bin."""
    photoz: str | None = None
    """Photometric redshift, for z_edges."""
    e_rms: str | None = None
    """Intrinsic scatter per component, for distortions."""
    e_error: str | None = None
    """Measurement error per component, for distortions."""
    m: str | None = None
    """Multiplicative bias, which is averaged over each field and bin."""
    c1: str | None = None
    """Additive bias of the first component of the shear."""
    c2: str | None = None
    """That of the second."""


class Catalogue(Options):
    """Galaxies, whose randomly rotated shapes make the noise of the mocks."""

    path: Several[Input] = Field(min_length=1)
    """FITS or text tables."""
    preset: Literal["hsc_y1"] | None = None
    """A survey's columns, signs, bins and calibration, for whatever is left out here."""
    signs: Signs = "des"
    """HEALPix's (Q, U) is (e1, e2) for healpix, (-e1, e2) for des and (-e1, -e2) for hsc."""
    shapes: Literal["shear", "distortion"] = "shear"
    """Whether e estimates the shear, or is a distortion that responds by 2 (1 - e_rms^2)."""
    z_edges: tuple[float, ...] | None = Field(None, min_length=2, max_length=33)
    """Bins of photometric redshift, each holding low < z <= high."""
    extra_m: Several[float] | None = None
    """Added to the mean multiplicative bias of each bin."""
    clustering_a: Several[PositiveFloat] = (0.97, 0.985, 0.990, 0.995)
    """Sphere: A of F(p), per bin. The default is DES Y3's; use 1 for unclustered galaxies."""
    clustering_b: Several[NonNegativeFloat] = (0.1, 0.05, 0.035, 0.035)
    """Sphere: B of F(p), per bin. The default is DES Y3's; use 0 for unclustered galaxies."""
    columns: Columns = Columns()

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict) or str(given.get("preset")) not in PRESETS:
            return given
        preset, own = PRESETS[given["preset"]], given.get("columns", {})
        if not isinstance(own, dict):
            return given
        if "bin" in own:
            preset = preset | {"z_edges": None, "columns": preset["columns"] | {"photoz": None}}
        return preset | given | {"columns": preset["columns"] | own}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        columns = self.columns
        if bool(self.z_edges) != bool(columns.photoz) or (self.z_edges and columns.bin):
            raise ValueError(
                "does not say how to bin. Give z_edges with a photoz column, or a bin column."
            )
        if any(low >= high for low, high in pairwise(self.z_edges or ())):
            raise ValueError("its z_edges do not increase. List them from low to high.")
        if (self.shapes == "distortion") != bool(columns.e_rms) or (
            columns.e_error and not columns.e_rms
        ):
            raise ValueError(
                "distortions need an e_rms column, and shear estimates take none. "
                'Give shapes = "distortion" together with e_rms and any e_error.'
            )
        return self
