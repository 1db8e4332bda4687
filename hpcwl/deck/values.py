"""Kinds of value that several deck options share: paths, names and distributions."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    StringConstraints,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from hpcwl.distributions import Distribution, LogUniform, Normal, Uniform
from hpcwl.options import Options

T = TypeVar("T")


def _expanded(path: Path, info: ValidationInfo) -> Path:
    expanded = Path(os.path.expanduser(os.path.expandvars(path)))  # noqa: PTH111 (it never raises)
    place = ((info.context or {}).get("folder", Path()) / expanded).resolve()
    if "$" in str(expanded) and not place.exists():
        raise ValueError(f'"{path}" names a variable that is not set. Set that variable.')
    return place


def located(path: Path, info: ValidationInfo) -> Path:
    if not (place := _expanded(path, info)).exists():
        raise ValueError(
            f'"{path}" was not found at {place}. Check the path; those in a deck start at the deck.'
        )
    return place


Input = Annotated[Path, AfterValidator(located)]
"""An existing file or folder."""


def _folder(path: Path, info: ValidationInfo) -> Path:
    place = _expanded(path, info)
    if not next(part for part in (place, *place.parents) if part.exists()).is_dir():
        raise ValueError(f'"{path}" is a file, or lies in one. Give a folder.')
    return place


Output = Annotated[Path, AfterValidator(_folder)]
"""A folder that need not exist yet."""

Several = Annotated[
    tuple[T, ...], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v])
]
"""A list, which may be given as its only item."""

Redshift = Annotated[float, Field(gt=0, le=10)]

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_+-]{0,63}$")]
"""The name of a suite or analysis. It becomes part of file names."""


class Spread(Options):
    """A parameter's distribution, or a bare number to fix it."""

    fixed: float | None = None
    """The only value; the same as a bare number."""
    uniform: tuple[float, float] | None = None
    """Flat between these limits."""
    log_uniform: tuple[float, float] | None = None
    """Flat in the logarithm between these limits."""
    normal: tuple[float, float] | None = None
    """Gaussian with this mean and standard deviation."""
    within: tuple[float, float] | None = None
    """Limits that cut a `normal`."""

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        if isinstance(given, dict | Spread):
            return given
        if isinstance(given, int | float) and not isinstance(given, bool):
            return {"fixed": given}
        raise ValueError(f"{given!r} is no distribution. Give a number, or {{uniform = [a, b]}}.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        kinds = self.fixed, self.uniform, self.log_uniform, self.normal
        if sum(kind is not None for kind in kinds) != 1 or (self.within and not self.normal):
            raise ValueError(
                "is not one distribution. Give uniform, log_uniform, or normal (with any within)."
            )
        for limits in filter(None, (self.uniform, self.log_uniform, self.within)):
            if limits[0] >= limits[1]:
                raise ValueError(f"the limits {list(limits)} do not increase. Give [low, high].")
        if self.log_uniform and self.log_uniform[0] <= 0:
            raise ValueError("log_uniform reaches 0. Give positive limits, not their logarithms.")
        if self.normal:
            mean, std = self.normal
            low, high = self.within or (mean, mean)
            if std <= 0 or low > mean + 5 * std or high < mean - 5 * std:
                raise ValueError(
                    "this normal is empty. Give [mean, std] with std > 0, and limits near the mean."
                )
        return self

    @model_serializer(mode="wrap")
    def _to_number(self, handler: SerializerFunctionWrapHandler) -> Any:
        return handler(self) if self.fixed is None else self.fixed

    @property
    def distribution(self) -> Distribution:
        """The distribution of a parameter that is not fixed."""
        if self.normal:
            return Normal(*self.normal, *(self.within or (-math.inf, math.inf)))
        if self.log_uniform:
            return LogUniform(*self.log_uniform)
        assert self.uniform
        return Uniform(*self.uniform)

    def quantile(self, u: Any) -> Any:
        """Draws for an array of uniform numbers."""
        return self.distribution.quantile(u) if self.fixed is None else self.fixed + 0 * u
