"""Statistics of mass maps. These names are all that a statistic of one's own needs."""

from hpcwl.statistics.base import Label, Statistic
from hpcwl.statistics.moments import smoothed

__all__ = ["Label", "Statistic", "smoothed"]
