"""The base of every class whose fields are deck options."""

from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict

T = TypeVar("T")


class Options(BaseModel):
    """Frozen settings that refuse unknown keys. Field docstrings become the deck reference."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


def _distinct(values: tuple[T, ...]) -> tuple[T, ...]:
    if not values or len(set(values)) < len(values):
        raise ValueError(f"{list(values)} is empty or repeats a value. List each value once.")
    return values


Distinct = Annotated[tuple[T, ...], AfterValidator(_distinct)]
