"""Deck options for the statistics: those built in, and those that other packages register."""

from importlib.metadata import entry_points
from typing import Annotated, Any, Self, get_args

from pydantic import BeforeValidator, ConfigDict, SerializeAsAny, model_validator
from pydantic_core import PydanticCustomError

from hpcwl.deck.values import Name
from hpcwl.options import Options
from hpcwl.statistics.base import Statistic
from hpcwl.statistics.moments import Moments
from hpcwl.statistics.morphology import Morphology
from hpcwl.statistics.spectra import Power
from hpcwl.statistics.wavelets import PhaseHarmonics, Scattering, ScatteringSpectra

ENTRY_POINTS = "hpcwl.statistics"


def statistic_class(kind: object) -> type[Statistic]:
    """A deck can only name what is installed, and nothing is imported that it does not name."""
    if isinstance(kind, str) and kind in Statistics.model_fields:
        return get_args(Statistics.model_fields[kind].annotation)[0]
    installed = entry_points(group=ENTRY_POINTS)
    if not isinstance(kind, str) or kind not in installed.names:
        known = ", ".join([*Statistics.model_fields, *sorted(installed.names)])
        raise ValueError(f"kind {kind!r} is no statistic. Install its package, or use {known}.")
    source = installed[kind].value
    try:
        found = installed[kind].load()
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{source} cannot be loaded ({error}). Mend its package.") from error
    if not (isinstance(found, type) and issubclass(found, Statistic)):
        raise ValueError(f"{source} is no statistic. Derive it from hpcwl.statistics.Statistic.")
    return found


def _of_its_kind(table: Any) -> Any:
    if not isinstance(table, dict) or "kind" not in table:
        raise PydanticCustomError("extra_forbidden", "unknown statistic")
    return statistic_class(table["kind"]).model_validate(table)


class Statistics(Options):
    """What to measure. An empty table, such as [statistics.wph], takes the default settings.
    A table of any other name needs a `kind`, unless it is named after a plug-in."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[
        Name, Annotated[SerializeAsAny[Statistic], BeforeValidator(_of_its_kind)]
    ]

    moments: Moments | None = None
    """Second and third moments."""
    wph: PhaseHarmonics | None = None
    """Wavelet phase harmonics."""
    scattering: Scattering | None = None
    """The scattering transform."""
    power: Power | None = None
    """Pseudo power spectra."""
    scattering_spectra: ScatteringSpectra | None = None
    """Scattering spectra across bins."""
    morphology: Morphology | None = None
    """Peaks, voids and Minkowski functionals."""

    @model_validator(mode="before")
    @classmethod
    def _named_after_plug_ins(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.keys() <= cls.model_fields.keys():
            return given
        names = (entry_points(group=ENTRY_POINTS).names & given.keys()) - cls.model_fields.keys()
        return given | {n: {"kind": n} | given[n] for n in names if isinstance(given[n], dict)}

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if not self.chosen:
            raise ValueError("names no statistic. Add a table such as [statistics.moments].")
        for name, one in self.chosen.items():
            if name in type(self).model_fields and one.kind not in (None, name):
                raise ValueError(f'gives {name} the kind "{one.kind}". Rename that table.')
        return self

    @property
    def chosen(self) -> dict[str, Statistic]:
        """In the order of the vector: the built-in names, and then the others alphabetically."""
        own = {name: one for name in type(self).model_fields if (one := getattr(self, name))}
        return own | dict(sorted(self.__pydantic_extra__.items()))
