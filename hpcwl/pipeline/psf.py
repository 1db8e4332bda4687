"""The additive shear that a variant's star catalogue puts into each mock."""

import healpy as hp
import numpy as np

from hpcwl.deck.suites import Psf
from hpcwl.errors import refuse, unsuitable
from hpcwl.formats.tables import open_table
from hpcwl.maps.flat import convolved
from hpcwl.pipeline.catalogue import columns_of
from hpcwl.pipeline.flat_survey import FlatSurvey
from hpcwl.pipeline.sphere_survey import SphereSurvey
from hpcwl.pipeline.survey import BuiltSurvey, require_per_bin
from hpcwl.survey.psf import Stars
from hpcwl.survey.shapes import SIGNS


def additive_shear(where: str, options: Psf, survey: BuiltSurvey) -> list[np.ndarray]:
    """What to add to each flat field's shear, or to the sphere's one."""
    factors = {key: getattr(options, key) for key in ("alpha", "beta", "eta")}
    require_per_bin(survey.layout.bins, {f"{where}.{key}": v for key, v in factors.items()})
    stars, mixing = _stars(options), np.transpose([*factors.values()])
    pixel_radians = np.radians(survey.layout.pixel_arcmin / 60)
    with unsuitable(options.path):
        if isinstance(survey, SphereSurvey):
            centres = np.transpose(hp.pix2vec(survey.layout.nside, survey.layout.pixels))
            shear = mixing @ stars.in_pixels(centres, pixel_radians)
            shear *= [one.observed for one in survey.noise]
            return [np.stack([shear.real, shear.imag], axis=1).astype(np.float32)]
        assert isinstance(survey, FlatSurvey)
        found = []
        for field in survey.fields:
            centres = field.grid.points()[field.mask.ravel()]
            maps = np.zeros((len(mixing) + 1, *field.grid.shape), complex)
            maps[0] = field.mask
            maps[1:, field.mask] = mixing @ stars.in_pixels(centres, pixel_radians)
            maps[1:, field.mask] *= field.grid.shear_phase(centres)
            weight, *shear = convolved(maps, field.window)
            found.append((shear / np.where(field.mask, weight.real, np.inf)).astype(np.complex64))
        return found


def _stars(options: Psf) -> Stars:
    table, wanted = open_table(options.path), [*options.columns.model_dump().values()]
    names = [*map(columns_of(table, wanted).__getitem__, wanted)]
    parts = [table.read(part, names) for part in table.parts(names)]
    columns = np.hstack([np.empty((len(names), 0)), *parts])
    ra, dec, e1, e2, e1_model, e2_model, size, size_model = columns
    sound = (abs(ra) <= 360) & (abs(dec) <= 90) & (abs(columns[2:6]) <= 1).all(0)
    sound &= ((columns[6:] > 0) & (columns[6:] < 1e6)).all(0)
    if not sound.all() or not len(sound):
        cause = f"has {np.sum(~sound)} of {len(sound)} stars with impossible values."
        raise refuse(table.path, cause, "Give positions in degrees, |e| <= 1 and positive sizes.")
    q, u = SIGNS[options.signs]
    points = hp.ang2vec(ra, dec, lonlat=True).reshape(-1, 3)
    return Stars.of(
        points, q * e1 + 1j * u * e2, q * e1_model + 1j * u * e2_model, size, size_model
    )
