"""The `observe` stage: the data vector to analyse, measured by the same code as the mocks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hpcwl.arrays import Flags, Singles
from hpcwl.deck.catalogue import Catalogue
from hpcwl.deck.load import suggestion
from hpcwl.deck.models import Observation
from hpcwl.errors import InputError, refuse
from hpcwl.formats.healpix import Ordering
from hpcwl.maps.base import MassMaps
from hpcwl.maps.flat import FlatMaps
from hpcwl.maps.harmonics import Band, analyse_scalar
from hpcwl.maps.sphere import SphereMaps
from hpcwl.pipeline.flat_survey import FlatSurvey
from hpcwl.pipeline.sphere_survey import SphereSurvey, read_at_nside, variance_noise
from hpcwl.pipeline.suites import Mocks, SuitePlan
from hpcwl.pipeline.survey import require_per_bin
from hpcwl.skies.design import COSMOLOGICAL
from hpcwl.statistics.base import DataVector
from hpcwl.streams import stream
from hpcwl.survey.flat import observed_shear
from hpcwl.survey.shapes import SIGNS
from hpcwl.survey.viewing import Viewing
from hpcwl.validation.signs import flat_sign_problems, sphere_sign_problems


def observed_mocks(observation: Observation, suites: Mapping[str, SuitePlan]) -> Mocks:
    name = str(observation.suite)
    if name not in suites:
        raise refuse("observation.suite", f'"{name}" is no suite.', suggestion(name, suites))
    index = suites[name].index
    chosen = np.ones(len(index), bool)
    for key, field in ("skies", "sky"), ("placements", "placement"), ("draws", "draw"):
        wanted = getattr(observation, key) or [index[field][0]]
        if wanted == "all":
            continue
        if not np.isin(wanted, index[field]).all():
            span = f"{index[field].min()} to {index[field].max()}"
            raise refuse(
                f"observation.{key}",
                f'{list(wanted)} is not all in suite "{name}".',
                f"Its {key} are numbered from {span}.",
            )
        chosen &= np.isin(index[field], wanted)
    mocks = Mocks(suites[name], np.flatnonzero(chosen))
    if not set(COSMOLOGICAL) <= set(mocks.shared_values):
        raise refuse("observation.skies", "would average different cosmologies.", "Choose one sky.")
    return mocks


def noise_maps(survey: SphereSurvey | FlatSurvey, *key: int | str) -> MassMaps:
    """The maps of the survey's noise alone, from the streams that start with `key`."""
    if isinstance(survey, SphereSurvey):
        drawn = [one.draw(stream(*key, b)) for b, one in enumerate(survey.noise)]
        return SphereMaps.from_shear(survey.layout, np.stack(drawn), None)
    bins = range(survey.layout.bins)
    viewing = Viewing(placement=0, sources=survey.sources, m=[0.0] * len(bins))
    shear = [
        observed_shear(field, None, viewing, [stream(*key, number, b) for b in bins])
        for number, field in enumerate(survey.fields)
    ]
    return FlatMaps.from_shear(survey.layout, shear, None)


def observed_catalogue(
    survey: SphereSurvey | FlatSurvey, options: Catalogue, seed: int
) -> MassMaps:
    """The maps of the catalogue's own shapes. Their noise map comes from rotating them."""
    where = "survey.catalogue.signs"
    maps: Any
    if isinstance(survey, SphereSurvey):
        assert survey.observed is not None
        maps = SphereMaps.from_shear(survey.layout, survey.observed, None)
        problems = sphere_sign_problems(where, survey.layout, survey.observed)
    else:
        shear = [field.observed for field in survey.fields]
        maps = FlatMaps.from_shear(survey.layout, shear, None)
        problems = flat_sign_problems(where, survey.layout, shear, survey.fields[0].smooth_arcmin)
    if problems and options.check_signs:
        raise InputError(*problems)
    return replace(maps, noise=noise_maps(survey, seed, "observation"))


def observed_maps(
    observation: Observation, survey: SphereSurvey, vector: DataVector, seed: int
) -> SphereMaps:
    """Read the user's maps, and cut them to the pixels that the mocks have."""
    layout, ordering = survey.layout, observation.ordering
    keys = "shear", "convergence", "noise", "variance"
    require_per_bin(layout.bins, {f"observation.{key}": getattr(observation, key) for key in keys})
    if vector.needs_noise and not (observation.noise or observation.variance):
        raise refuse(
            "observation.noise",
            "is missing, but third moments, S01 and C01 subtract noise terms.",
            "Give noise maps (or variance, with shear), or set subtract_noise = false for them.",
        )
    if observation.convergence:
        if any(label.mode == "B" for label in vector.labels):
            cause = "has no B modes, which the statistics ask for."
            raise refuse("observation.convergence", cause, 'Give shear, or use modes = ["E"].')
        noise = (
            _convergence(observation.noise, survey, ordering, None) if observation.noise else None
        )
        return _convergence(observation.convergence, survey, ordering, noise)
    signs = np.array(SIGNS[str(observation.signs)], np.float32)[:, None]
    shear_noise = None
    if observation.noise:
        shear_noise = signs * _shear(observation.noise, survey, ordering)
    elif observation.variance:
        shear_noise = _drawn_noise(observation.variance, survey, ordering, seed)
    shear = signs * _shear(observation.shear or (), survey, ordering)
    if observation.check_signs and (
        problems := sphere_sign_problems("observation.signs", layout, shear)
    ):
        raise InputError(*problems)
    return SphereMaps.from_shear(layout, shear, shear_noise)


def _inside(path: Path, values: np.ndarray, observed: Flags) -> Singles:
    """Values on the footprint. A hole that the mocks lack would bias every statistic."""
    missing = np.count_nonzero(np.isnan(values[:, observed]).any(0) | ~values[:, observed].any(0))
    if missing:
        raise refuse(
            path,
            f"has {missing} NaN, UNSEEN or empty pixels where the survey has galaxies.",
            "Give the survey the mask of these maps.",
        )
    return np.where(observed, values, 0).astype(np.float32)


def _shear(paths: Sequence[Path], survey: SphereSurvey, ordering: Ordering | None) -> Singles:
    layout = survey.layout
    return np.stack(
        [
            _inside(
                path,
                read_at_nside(path, layout.nside, ordering, 2)[:, layout.pixels],
                noise.observed,
            )
            for path, noise in zip(paths, survey.noise, strict=True)
        ]
    )


def _drawn_noise(
    paths: Sequence[Path], survey: SphereSurvey, ordering: Ordering | None, seed: int
) -> Singles:
    drawn = [
        variance_noise(path, survey.layout, ordering).draw(
            stream(seed, "observation", number, "noise map")
        )
        for number, path in enumerate(paths)
    ]
    rows = zip(paths, drawn, survey.noise, strict=True)
    return np.stack([_inside(path, values, noise.observed) for path, values, noise in rows])


def _convergence(
    paths: Sequence[Path], survey: SphereSurvey, ordering: Ordering | None, noise: SphereMaps | None
) -> SphereMaps:
    layout = survey.layout
    everywhere = np.ones(len(layout.pixels), bool)
    alm = []
    for path in paths:
        values = read_at_nside(path, layout.nside, ordering)
        inside = _inside(path, values[:, layout.pixels], everywhere)
        if layout.mask_convergence:
            alm.append(layout.from_cut(inside)[0])
        elif np.isnan(values).any() or np.mean(values == 0) > 0.01:
            raise refuse(
                path,
                "is cut to a footprint, but the mocks keep the convergence that leaks outside it.",
                "Set maps.mask_convergence = true, so that both are cut alike.",
            )
        else:
            alm.append(analyse_scalar(values[0], layout.lmax, Band.whole(layout.nside)))
    return SphereMaps(layout=layout, alm={"E": np.stack(alm)}, noise=noise)
