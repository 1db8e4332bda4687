"""Helpers that tests of several packages share."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import h5py
import healpy as hp
import numpy as np
import pyccl
import pytest
import tomli_w
from scipy.ndimage import gaussian_filter

from hpcwl.errors import InputError
from hpcwl.pipeline.folder import RunFolder
from hpcwl.pipeline.mocks import batches, mass_maps, measured
from hpcwl.pipeline.models import load_weights
from hpcwl.pipeline.plan import make_plan
from hpcwl.pipeline.sphere_mocks import shear_maps
from hpcwl.pipeline.studies.base import Evidence
from hpcwl.report.content import Check, of_kind, tabulated
from hpcwl.theory.cosmology import Cosmology

ROOT = Path(__file__).parents[1]
DECKS = ROOT / "input_decks"
STATED = {"Omega_m": 0.3, "S8": 0.8}
WHOLE_SKY = [[0, 360, -90, 90]]
COSMOLOGY = Cosmology(
    Omega_m=0.3, S8=0.8, w=-0.85, n_s=0.9649, h=0.7022, Omega_b_h2=0.02237, m_nu=0.06
)


def real_data():
    """The folder of public sample files, which the project does not ship."""
    if not os.environ.get("HPCWL_TEST_DATA"):
        pytest.skip("HPCWL_TEST_DATA does not name the folder of real sample files")
    return Path(os.environ["HPCWL_TEST_DATA"])


def write_deck(folder, **sections):
    """A small sound deck, with whole sections replaced by those given."""
    deck = {
        "maps": {"nside": 32},
        "survey": {"preset": "des_like"},
        "suites": {"main": lognormal()},
        "statistics": {"moments": {"scales_arcmin": [120.0, 240.0]}},
    }
    path = folder / "input.toml"
    path.write_text(tomli_w.dumps(deck | sections))
    return path


def lognormal(skies=1, placements=1, shells=5, draws=1, **parameters):
    counts = {"skies": skies, "placements": placements, "shells": shells, "draws": draws}
    return {"kind": "lognormal", **counts, "parameters": parameters}


def plan_of(folder, **sections):
    return make_plan(write_deck(folder, **sections))


def problems_of(folder, **sections):
    """The problems that refuse a deck, as text by key."""
    with pytest.raises(InputError) as caught:
        plan_of(folder, **sections)
    return {problem.where: str(problem) for problem in caught.value.problems}


def _all_batches(plan):
    return batches(plan, np.zeros(sum(len(s.index) for s in plan.suites.values()), bool), 1)


def vectors_of(plan):
    return np.array([vector for one in _all_batches(plan) for _, vector in measured(plan, one)])


def shears_of(plan):
    """Each mock's (shear, noise map)."""
    return [
        maps
        for batch in _all_batches(plan)
        for maps in shear_maps(plan.survey, batch.suite, batch.rows, with_noise=True)
    ]


def maps_of(plan):
    return [
        maps for batch in _all_batches(plan) for maps in mass_maps(plan, batch, with_noise=True)
    ]


def command(*arguments, ranks=None):
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", ranks] if ranks else []
    return [str(part) for part in (*launcher, sys.executable, "-m", "hpcwl", *arguments)]


def hpcwl(*arguments, ranks=None, status=0, timeout=300, **options):
    """Run the command as a user would, and return all that it printed."""
    done = subprocess.run(
        command(*arguments, ranks=ranks), capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode in np.ravel(status), done.stdout + done.stderr
    return done.stdout + done.stderr


def stored(folder, name="vectors"):
    with h5py.File(folder / "mocks.h5", locking=False) as file:
        return file[name][:]


def lognormal_maps(nside, count, seed=0):
    """Skewed, correlated full-sky maps with no power above 2 nside."""
    rng = np.random.default_rng(seed)
    white = rng.standard_normal((count + 1, 12 * nside**2))
    ell = np.arange(2 * nside + 1)

    def smooth(values, window):
        return hp.alm2map(hp.almxfl(hp.map2alm(values, lmax=2 * nside), window), nside)

    fields = np.array([smooth(white[0] + one, (ell + 5.0) ** -0.5) for one in white[1:]])
    return np.array([smooth(0.01 * np.exp(0.6 * f / f.std()), 1.0 * (ell > 1)) for f in fields])


def ccl_cosmology(cosmology, **options):
    return pyccl.Cosmology(
        Omega_c=cosmology.Omega_m
        - (cosmology.Omega_b_h2 + cosmology.m_nu / 93.14) / cosmology.h**2,
        Omega_b=cosmology.Omega_b_h2 / cosmology.h**2,
        h=cosmology.h,
        n_s=cosmology.n_s,
        sigma8=cosmology.sigma_8,
        w0=cosmology.w,
        m_nu=cosmology.m_nu,
        mass_split="single",
        **options,
    )


def ccl_spectra(ccl, sources, lmax, a_ia=0.0, eta_ia=0.0):
    """Limber halofit convergence spectra (bins, bins, lmax + 1) from the Core Cosmology Library."""
    tracers = []
    for one in sources:
        z = np.linspace(0, 4, 2001)
        density = np.interp(z, one.z, one.share, left=0, right=0)
        alignment = z, a_ia * ((1 + z) / 1.62) ** eta_ia
        tracers.append(pyccl.WeakLensingTracer(ccl, dndz=(z, density), ia_bias=alignment))
    ell = np.arange(lmax + 1)
    shear = [[pyccl.angular_cl(ccl, a, b, ell) for a in tracers] for b in tracers]
    return np.array(shear) * ell * (ell + 1) / np.maximum((ell + 2) * (ell - 1), 1)


def band_ratios(plan, vectors, theory):
    """Mean measured over predicted pseudo-C_l, in the order of the labels."""
    expected = []
    for label in plan.vector.labels:
        ell = np.arange(label.scales[0], label.scales[1] + 1)
        spectrum = theory[label.bins[0] - 1, label.bins[1] - 1, ell]
        expected.append(np.average(spectrum, weights=2 * ell + 1))
    return vectors.mean(0) / expected


def flat_survey(boxes=((10, 12, -1, 0.5),), mean_z=(0.53, 1.12), density=5.0, sigma_e=0.27):
    per_bin = {"std_z": 0.2, "density_arcmin2": density, "sigma_e": sigma_e}
    return {"boxes_deg": boxes, "mean_z": mean_z} | {
        k: [v] * len(mean_z) for k, v in per_bin.items()
    }


def flat_sections(**sections):
    """Sections that make `write_deck` a small flat survey."""
    statistics = {"scattering": {"scales": [1, 2]}}
    return {
        "maps": {"pixel_arcmin": 2.0},
        "survey": flat_survey(),
        "statistics": statistics,
    } | sections


def smooth_image(shape, rng, width=3.0):
    """A periodic Gaussian field of unit variance and zero mean."""
    image = gaussian_filter(rng.standard_normal(shape), width, mode="wrap")
    return (image - image.mean()) / image.std()


def sphere_plane(nside, amplitude, seed=0):
    """kappa, Q and U of a Gaussian field, made by healpy."""
    lmax = nside
    ell = np.arange(lmax + 1.0)
    white = np.random.default_rng(seed).standard_normal(12 * nside**2)
    alm = hp.almxfl(
        hp.map2alm(white, lmax=lmax, iter=0), (ell > nside / 4) * np.exp(-4 * (ell / lmax) ** 2)
    )
    e_mode = hp.almxfl(
        alm, np.sqrt(np.maximum((ell + 2) * (ell - 1), 0) / np.maximum(ell * (ell + 1), 1))
    )
    maps = hp.alm2map([alm, e_mode, 0 * alm], nside)
    return (maps * amplitude / maps[0].std()).astype(np.float32)


def findings(study, smallest_p, *, reuse=False):
    """A study's checks by name and subject, and its table rows. Nothing is stored."""
    assert study.obstacle is None
    paths = {study.evidence.folder / f"validation/{f}": w for f, w in study.jobs().items()}
    parts = [load_weights(path) if reuse and path.exists() else w() for path, w in paths.items()]
    items = list(study.conclude(parts, smallest_p))
    checks = {f"{c.name} {c.subject}".strip(): c for c in of_kind(Check, items)}
    return checks, {table.key: rows for table, rows in tabulated(items).items()}


def evidence_of(deck, folder, settings=()):
    run = RunFolder(folder)
    return Evidence(make_plan(deck, settings), run, stored(folder), run.observed(), False)


@contextmanager
def started(*arguments, ranks=None, **options):
    """The command in the background. It does not outlive the block."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command(*arguments, ranks=ranks), **pipes, **options) as running:
        try:
            yield running
        finally:
            running.kill()


def wait_for(condition, running, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert running.poll() is None, running.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)
