from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from support import COSMOLOGY, ccl_cosmology, ccl_spectra

from hpcwl.skies.lensing import BornLens
from hpcwl.skies.lognormal import ShellTheory, shell_theory
from hpcwl.survey.redshifts import Sources
from hpcwl.theory.cosmology import background
from hpcwl.theory.limber import shell_spectrum

SOURCES = [Sources.from_moments(0.336, 0.15), Sources.from_moments(0.936, 0.275)]


@pytest.fixture(scope="module")
def ccl():
    return ccl_cosmology(COSMOLOGY)


@pytest.mark.parametrize("changes", [{}, {"w": -0.4, "Omega_m": 0.17, "m_nu": 0.14}, {"w": -1.5}])
def test_distances_and_growth_agree_with_ccl(changes):
    cosmology = replace(COSMOLOGY, **changes)
    space, peer = background(cosmology), ccl_cosmology(cosmology)
    z = np.array([0.05, 0.5, 1.0, 2.0])
    np.testing.assert_allclose(
        space.distance_at(z), peer.comoving_radial_distance(1 / (1 + z)), 2e-4
    )
    # CCL counts neutrinos in the expansion but not in the clustering.
    np.testing.assert_allclose(
        np.interp(z, space.z, space.growth), peer.growth_factor(1 / (1 + z)), 1e-2
    )


@pytest.mark.parametrize(
    ("shells", "lmax", "a_ia", "eta_ia"), [(20, 1024, 0, 0), (20, 256, 1.0, 2.0), (12, 128, 0, 0)]
)
def test_shells_add_up_to_the_continuous_limber_spectra(ccl, shells, lmax, a_ia, eta_ia):
    space, z_edges, power = shell_theory(
        ShellTheory(cosmology=COSMOLOGY, shells=shells, z_max=3.0, lmax=lmax)
    )
    spectra = np.array(
        [shell_spectrum(*edges, np.arange(lmax + 1.0), space, power) for edges in pairwise(z_edges)]
    )
    lens = BornLens.of(space, z_edges)
    a, b = lens.shell_weights().T
    kernels = []
    for sources in SOURCES:
        n, r, own = lens.source_weights(sources.z, sources.share, a_ia, eta_ia).T
        kernels.append((own + a * (n.sum() - n.cumsum()) - b * (r.sum() - r.cumsum()))[:-1])
    ours = np.einsum("as,bs,sl->abl", kernels, kernels, spectra)[..., 30:]
    theirs = ccl_spectra(ccl, SOURCES, lmax, a_ia, eta_ia)[..., 30:]
    np.testing.assert_allclose(ours, theirs, rtol=0.025)


def test_a_cosmology_without_dark_matter_is_refused():
    with pytest.raises(ValueError, match="no cold dark matter"):
        background(replace(COSMOLOGY, Omega_m=0.04))
