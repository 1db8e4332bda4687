"""What differs between the mocks of one sky, apart from their noise."""

from collections.abc import Sequence
from dataclasses import dataclass

from hpcwl.survey.redshifts import Sources

# 1 + b delta stops just above zero, so that an empty pixel's shear and noise stay finite.
LOWEST_DENSITY = 0.01


@dataclass(frozen=True, kw_only=True)
class Viewing:
    """How one mock sees its sky: the placement and the nuisance parameters."""

    placement: int
    sources: Sequence[Sources]
    m: Sequence[float]
    a_ia: float = 0.0
    eta_ia: float = 0.0
    source_bias: float = 0.0
