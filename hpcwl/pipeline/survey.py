"""What the surveys of both geometries share: their redshifts, read from their files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcwl.arrays import Ints
from hpcwl.deck.catalogue import MOST_BINS
from hpcwl.deck.survey import Survey
from hpcwl.errors import InputError, Problem, refuse
from hpcwl.formats.redshifts import read_nz, read_realisations
from hpcwl.maps.base import Layout
from hpcwl.survey.redshifts import RedshiftTable, Sources


@dataclass(frozen=True, kw_only=True)
class BuiltSurvey:
    """What a forward model needs to know of a survey."""

    layout: Layout
    footprint: tuple[int, Ints]  # An nside and RING pixels, for choosing placements.
    sources: list[Sources]
    realisations: list[RedshiftTable]


def require_per_bin(bins: int, lists: dict[str, Sequence[object] | None]) -> None:
    """Refuse the lists, named by deck key, that do not have one item for each bin."""
    problems = [
        Problem(key, f"has {len(items)} entries for {bins} redshift bins.", "Give one per bin.")
        for key, items in lists.items()
        if items is not None and len(items) != bins
    ]
    if problems:
        raise InputError(*problems)


def tabulated_sources(paths: Sequence[Path]) -> list[Sources]:
    return [one for path in paths for one in read_nz(path).sources()]


def redshifts(survey: Survey) -> tuple[list[Sources], list[RedshiftTable]]:
    """Each bin's n(z), and any realisations of them all."""
    if survey.nz:
        sources = tabulated_sources(survey.nz)
    elif survey.source_planes:
        sources = [Sources.plane(z) for z in survey.source_planes]
    else:
        means, stds = survey.mean_z or (), survey.std_z or ()
        require_per_bin(len(means), {"survey.std_z": stds})
        sources = [Sources.from_moments(*pair) for pair in zip(means, stds, strict=True)]
    if len(sources) > MOST_BINS:
        raise refuse("survey", f"has {len(sources)} redshift bins.", f"Use at most {MOST_BINS}.")
    per_bin = "noise_variance", "density_arcmin2", "sigma_e"
    require_per_bin(len(sources), {f"survey.{key}": getattr(survey, key) for key in per_bin})
    realisations = []
    for path in survey.nz_realisations or ():
        for table in read_realisations(path):
            require_per_bin(len(sources), {str(path): list(table.density)})
            realisations.append(table)
    return sources, realisations
