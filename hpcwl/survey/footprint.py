"""Footprints as the observed fraction of each HEALPix RING pixel."""

from collections.abc import Sequence

import numpy as np

from hpcwl.arrays import Flags, Floats
from hpcwl.lazy import healpy as hp


def polygon_coverage(nside: int, ra_deg: Floats, dec_deg: Floats) -> Floats:
    """1 where a pixel's centre is inside a polygon whose edges are great circles."""
    from matplotlib.path import Path as Outline

    vertices = hp.ang2vec(ra_deg, dec_deg, lonlat=True)
    # Weighted by edge length, so that densely drawn stretches do not pull the centre.
    following = np.roll(vertices, -1, axis=0)
    centre = np.linalg.norm(following - vertices, axis=1) @ (vertices + following)
    if not (vertices @ centre > 0.02 * np.linalg.norm(centre)).all():
        raise ValueError("the polygon does not fit in a hemisphere")
    centre /= np.linalg.norm(centre)
    across = np.linalg.svd(centre[None])[2][1:].T

    def projected(points: Floats) -> Floats:  # Gnomonic: great circles become straight.
        return points @ across / (points @ centre)[:, None]

    candidates = hp.query_disc(nside, centre, np.arccos((vertices @ centre).min()))
    points = np.array(hp.pix2vec(nside, candidates)).T
    coverage = np.zeros(12 * nside**2)
    coverage[candidates] = Outline(projected(vertices)).contains_points(projected(points))
    return coverage


def box_width_deg(box_deg: Sequence[float]) -> float:
    """The span in RA of a box (RA from, RA to, Dec from, Dec to), which may cross RA = 0."""
    return (box_deg[1] - box_deg[0]) % 360 or 360


def in_box(box_deg: Sequence[float], ra_deg: Floats, dec_deg: Floats) -> Flags:
    along = (ra_deg - box_deg[0]) % 360 < box_width_deg(box_deg)
    return along & (dec_deg >= box_deg[2]) & (dec_deg < box_deg[3])


def box_coverage(nside: int, boxes_deg: Sequence[Sequence[float]]) -> Floats:
    """1 where a pixel's centre is in any of the boxes."""
    ra_deg, dec_deg = hp.pix2ang(nside, np.arange(12 * nside**2), lonlat=True)
    return np.any([in_box(box, ra_deg, dec_deg) for box in boxes_deg], axis=0).astype(np.float64)
