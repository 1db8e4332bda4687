"""A lognormal sky and its lensing, beside GLASS."""

from collections.abc import Iterator
from itertools import pairwise

import glass
import healpy as hp
import numpy as np

from hpcwl.maps import harmonics
from hpcwl.skies.design import COSMOLOGICAL
from hpcwl.skies.lensing import BornLens
from hpcwl.skies.lognormal import ShellTheory, lognormal_sky, shell_theory
from hpcwl.skies.placements import SHIFTS, SkyViewer
from hpcwl.survey.redshifts import Sources
from hpcwl.survey.sphere import source_sums
from hpcwl.survey.viewing import Viewing
from hpcwl.theory.cosmology import Cosmology
from hpcwl.theory.limber import shell_spectrum
from speed.timing import Row, memory_kept, timed

NSIDE, LMAX, SHELLS = 512, 1024, 10
PIXELS = 12 * NSIDE**2


def lognormal() -> Iterator[Row]:
    """The whole sky's shear in four bins whose sources cluster, so each shell's shear is needed."""
    cosmology = Cosmology(**{name: values[0] for name, values in COSMOLOGICAL.items()})
    theory = ShellTheory(cosmology=cosmology, shells=SHELLS, z_max=2.5, lmax=LMAX)
    sources = [Sources.from_moments(mean_z, 0.25) for mean_z in (0.34, 0.52, 0.74, 0.94)]
    viewing = Viewing(placement=0, sources=sources, m=[0] * 4, source_bias=1)
    viewer = SkyViewer(NSIDE, LMAX, np.arange(PIXELS), [SHIFTS[0]])
    sky = lognormal_sky(theory, NSIDE, 0)
    source_sums(sky, viewer, [viewing], PIXELS)
    ours_s, _ = timed(lambda: source_sums(sky, viewer, [viewing], PIXELS))

    space, z_edges, power = shell_theory(theory)
    ell, lens = np.arange(LMAX + 1.0), BornLens.of(space, z_edges)
    spectra = [shell_spectrum(*edges, ell, space, power) for edges in pairwise(z_edges)]
    fields = [glass.grf.Lognormal()] * SHELLS
    gls = [cl if a == b else np.zeros(0) for a, cl in enumerate(spectra) for b in range(a, -1, -1)]
    weights = np.array([lens.source_weights(one.z, one.share, 0, 0) for one in sources])
    window, none = harmonics.shear_per_convergence(LMAX), np.zeros(hp.Alm.getsize(LMAX), complex)

    def shear_of(kappa: np.ndarray) -> np.ndarray:
        """GLASS's `shear_from_convergence`, less its iterations and downloaded pixel weights."""
        alm = hp.almxfl(hp.map2alm(kappa, LMAX, iter=0), window)
        return np.array(hp.alm2map_spin([alm, none], NSIDE, 2, LMAX))

    def by_glass() -> np.ndarray:
        sums, near, far = np.zeros((4, 3, PIXELS)), np.zeros(PIXELS), np.zeros(PIXELS)
        for shell, delta in enumerate(glass.generate(fields, gls, NSIDE, ncorr=0, rng=rng)):
            a, b = lens.shell_weights()[shell]
            near, far = near + a * delta, far + b * delta
            shear = shear_of(near - far / space.distance_at(z_edges[shell + 1]))
            rows = (1 + delta) * np.vstack([shear, np.ones(PIXELS)])
            for total, share in zip(sums, weights[:, shell, 0], strict=True):
                total += share * rows
        return sums

    rng = np.random.default_rng(0)
    with memory_kept():
        theirs_s, _ = timed(by_glass)
    alm = sky.overdensity(SHELLS // 2)
    exact = np.array(
        hp.alm2map_spin([hp.almxfl(alm.astype(complex), window), none], NSIDE, 2, LMAX)
    )
    error = np.std(next(viewer.views(alm, [0]))[1][:2] - exact) / exact.std()
    work = f"A lognormal sky of {SHELLS} shells and its shear, nside {NSIDE}"
    yield Row(work, ours_s, "GLASS", theirs_s, 3, f"{error:.0e}")
