"""Deck options for a shear catalogue. `hpcwl map` takes the same ones."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from hpcwl.deck.presets import CATALOGUES, with_preset
from hpcwl.deck.values import Input, Several
from hpcwl.options import Distinct, Options

Signs = Literal["healpix", "des", "hsc", "iau"]
MOST_BINS = 32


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
    response: str | None = None
    """Response to shear. Shapes are divided by its mean in each bin."""
    e1_intrinsic: str | None = None
    """A mock's intrinsic distortion, in place of e_rms."""
    e2_intrinsic: str | None = None
    """Its second component."""


class CatalogueFormat(Options):
    """How to read, select, bin and calibrate the galaxies of a table."""

    preset: Literal["des_y3", "hsc_y1", "hsc_y3", "kids_1000", "shirasaki"] | None = None
    """A survey's values for whatever is left out here. hsc_y1 is S16A, and hsc_y3 is S19A."""
    metacal: bool = False
    """The file is DES's index of selections, whose response to shear is added to the mean."""
    signs: Signs = "des"
    """HEALPix's (Q, U) is (e1, e2) for healpix, (-e1, e2) for des, (-e1, -e2) for hsc, and
    (e1, -e2) for iau."""
    check_signs: bool = True
    """Refuse signs under which negating e2 would clearly raise E above B."""
    shapes: Literal["shear", "distortion"] = "shear"
    """Whether e estimates the shear, or is a distortion that responds by 2 (1 - e_rms^2)."""
    z_edges: tuple[float, ...] | None = Field(None, min_length=2, max_length=MOST_BINS + 1)
    """Bins of photometric redshift, each holding low < z <= high."""
    bin_values: Distinct[int] | None = Field(None, max_length=MOST_BINS)
    """The values of the bin column, in order, if they are not 1, 2, ...; others are left out."""
    keep: dict[str, float] = Field(default_factory=dict)
    """Columns, and the value that a galaxy must have in each to be used."""
    drop_bad: bool = False
    """Cut galaxies with impossible values and report their number, instead of refusing them."""
    subtract_mean: bool = False
    """Subtract each bin's weighted mean shape."""
    extra_m: Several[Annotated[float, Field(gt=-0.9, lt=1)]] | None = None
    """Added to the mean multiplicative bias of each bin."""
    columns: Columns = Columns()

    @property
    def bins(self) -> int | None:
        """Their number, unless only the file can tell."""
        return len(self.z_edges) - 1 if self.z_edges else len(self.bin_values or ()) or None

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, given: Any) -> Any:
        merged = with_preset(given, CATALOGUES)
        if merged is given or not isinstance(own := given.get("columns", {}), dict):
            return merged
        # The user's way of binning replaces the preset's.
        if "bin" in own and "photoz" not in own:
            return merged | {
                "z_edges": given.get("z_edges"),
                "columns": merged["columns"] | {"photoz": None},
            }
        if "photoz" in own and "bin" not in own:
            return merged | {
                "bin_values": given.get("bin_values"),
                "columns": merged["columns"] | {"bin": None},
            }
        return merged

    @model_validator(mode="after")
    def _complete(self) -> Self:
        columns = self.columns
        by_photoz, by_column = (self.z_edges, columns.photoz), (columns.bin, self.bin_values)
        if (any(by_photoz) and (not all(by_photoz) or any(by_column))) or (
            self.bin_values and not columns.bin
        ):
            raise ValueError(
                "does not say how to bin. Give z_edges with a photoz column, or a bin column."
            )
        if any(low >= high for low, high in pairwise(self.z_edges or ())):
            raise ValueError("its z_edges do not increase. List them from low to high.")
        intrinsic = columns.e1_intrinsic, columns.e2_intrinsic
        given = any((columns.e_rms, columns.e_error, *intrinsic))
        if not (columns.e_rms or all(intrinsic)) if self.shapes == "distortion" else given:
            raise ValueError(
                "distortions need an e_rms column, and shear estimates take none. "
                'Give shapes = "distortion" together with e_rms and any e_error.'
            )
        return self


class Catalogue(CatalogueFormat):
    """Galaxies, whose randomly rotated shapes make the noise of the mocks."""

    path: Several[Input] = Field(min_length=1)
    """FITS, HDF5, Parquet or text tables, or a folder with a FITS image for each column."""
    clustering_a: Several[PositiveFloat] | None = None
    """Sphere: A of F(p), per bin. By default each mock keeps the catalogue's mean variance."""
    clustering_b: Several[NonNegativeFloat] | None = None
    """Sphere: B of F(p), per bin; by default 0."""
