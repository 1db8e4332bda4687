"""Helpers that tests of several packages share."""

import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import h5py
import healpy as hp
import numpy as np
import pyccl
import pytest
import tomli_w

from hpcwl.errors import InputError
from hpcwl.pipeline.mocks import batches, measured, shear_maps
from hpcwl.pipeline.plan import make_plan
from hpcwl.theory.cosmology import Cosmology

ROOT = Path(__file__).parents[1]
DECKS = ROOT / "input_decks"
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
    return [maps for batch in _all_batches(plan) for maps in shear_maps(plan, batch)]


def command(*arguments, ranks=None):
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", ranks] if ranks else []
    return [str(part) for part in (*launcher, sys.executable, "-m", "hpcwl", *arguments)]


def hpcwl(*arguments, ranks=None, status=0, timeout=300, **options):
    """Run the command as a user would, and return all that it printed."""
    done = subprocess.run(
        command(*arguments, ranks=ranks), capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def stored(folder, name="vectors"):
    with h5py.File(folder / "mocks.h5", locking=False) as file:
        return file[name][:]


def save_map(path, maps, **options):
    hp.write_map(path, maps, overwrite=True, **{"dtype": np.float64} | options)
    return str(path)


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


def write_gower_street(folder, runs, z_edges, counts):
    """Runs in the public layout. `counts(serial, shell)` gives particles, nearest shell first."""
    for serial in runs:
        run = folder / f"sim{serial:05d}"
        run.mkdir(parents=True)
        far_first = [*z_edges, 20.0, 49.0][::-1]
        lines = [
            "# Step,z_far,z_near,delta_z,cmd_far(Mpc/h),cmd_near(Mpc/h),delta_cmd(Mpc/h),a,b,c"
        ]
        for step, (far, near) in enumerate(pairwise(far_first), 1):
            lines.append(f"{step},{far:.6f},{near or -0.0:.6f},{far - near:.6f},1,1,1,1,1,1")
            if step > 2:
                shell = len(far_first) - 1 - step
                np.save(run / f"run.{step:05d}.lightcone.npy", counts(serial, shell))
        np.save(run / "run.00002.incomplete.npy", np.ones(12, np.uint16))
        (run / "z_values.txt").write_text("\n".join(lines) + "\n")
    rows = [
        f"{n},C,{n},{0.2 + 0.01 * n:.2f},{1 - 0.02 * n:.2f},-0.9,0.0223,0.7,0.96,0.06,0.0455,,1.5,X"
        for n in runs
    ]
    header = [
        ",,,Cosmological parameters,,,,,,,Derived parameters,,,",
        "Serial Number,Run,Job,Omega_m,sigma_8,w,Omega_b little_h^2,little_h,n_s,m_nu,Omega_b,"
        "Comment,RunTime (hours),WhereRun",
    ]
    (folder / "runs.csv").write_bytes("\r\n".join(header + rows).encode())
    return {"kind": "gower_street", "path": str(folder), "table": str(folder / "runs.csv")}
