"""Footprints as the observed fraction of each HEALPix RING pixel."""

import healpy as hp
import numpy as np
from matplotlib.path import Path as Outline

from hpcwl.arrays import Floats


def polygon_coverage(nside: int, ra_deg: Floats, dec_deg: Floats) -> Floats:
    """1 where a pixel's centre is inside a polygon whose edges are great circles."""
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


def box_coverage(nside: int, boxes_deg: Floats) -> Floats:
    """1 where a pixel's centre is in any box (RA from, RA to, Dec from, Dec to)."""
    coverage = np.zeros(12 * nside**2)
    for ra_from, ra_to, dec_from, dec_to in boxes_deg:
        pixels = hp.query_strip(nside, np.radians(90 - dec_to), np.radians(90 - dec_from))
        ra_deg = hp.pix2ang(nside, pixels, lonlat=True)[0]
        width = ra_to - ra_from if ra_to > ra_from else ra_to - ra_from + 360
        coverage[pixels[(ra_deg - ra_from) % 360 < width]] = 1
    return coverage
