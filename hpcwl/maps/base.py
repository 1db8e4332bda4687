"""What the mass maps of both geometries offer to statistics."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from hpcwl.arrays import Floats, Ints, Singles

Mode = Literal["E", "B"]
MODES: tuple[Mode, ...] = "E", "B"


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout(ABC):
    """What the maps of every mock and of the data share."""

    densities: tuple[float, ...]  # Of each bin's galaxies; only their ratios matter.
    exact: bool = False

    @property
    def bins(self) -> int:
        return len(self.densities)

    @property
    def sky_fraction(self) -> float:
        return self.pixel_count * np.radians(self.pixel_arcmin / 60) ** 2 / (4 * np.pi)

    @property
    @abstractmethod
    def pixel_count(self) -> int:
        """How many pixels are observed."""

    @property
    @abstractmethod
    def pixel_arcmin(self) -> float:
        """The side of a pixel."""

    @property
    @abstractmethod
    def patch_weights(self) -> list[Singles]:
        """Weights (count, ny, nx) for each group of planar patches of one shape."""

    @property
    @abstractmethod
    def patch_shapes(self) -> list[tuple[int, int]]:
        """(ny, nx) for each group."""

    @property
    @abstractmethod
    def highest_multipole(self) -> int:
        """The last l that the maps hold in every direction."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MassMaps(ABC):
    """The convergence of all bins in one mock or observation."""

    layout: Layout
    noise: Self | None = None  # An independent noise map, for the noise terms.

    @property
    def required_noise(self) -> Self:
        if self.noise is None:
            raise ValueError("These maps have no noise map. Give one, or subtract no noise terms.")
        return self.noise

    @property
    def has_b_modes(self) -> bool:
        return True

    @property
    @abstractmethod
    def arrays(self) -> list[np.ndarray]:
        """All that the maps hold, apart from their noise map."""

    @abstractmethod
    def patches(self, mode: Mode) -> list[Singles]:
        """Patches (bins, count, ny, nx) for each group."""

    @abstractmethod
    def band_powers(self, mode: Mode, edges: Ints) -> Floats:
        """Pseudo-C_l (bins, bins, bands), averaged over the modes from each edge to the next."""


def checked_maps(maps: ArrayLike) -> Floats:
    """A copy of a caller's maps as native floats, with UNSEEN and masked pixels set to zero."""
    if np.iscomplexobj(maps):
        raise ValueError("The maps are complex. Give each real component as a map of its own.")
    values = np.ma.filled(np.ma.asarray(maps), 0).astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError(
            f"{np.count_nonzero(~np.isfinite(values))} pixels are NaN or infinite. "
            "Set unobserved pixels to zero or healpy.UNSEEN."
        )
    values[values < -1e29] = 0
    return values
