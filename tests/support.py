"""Helpers that tests of several packages share."""

import json
import os
import struct
import subprocess
import sys
from functools import partial
from itertools import pairwise
from pathlib import Path

import h5py
import healpy as hp
import numpy as np
import pyccl
import pytest
import tomli_w
from astropy.io import fits
from astropy.table import Table
from numpy.lib.recfunctions import structured_to_unstructured
from scipy.ndimage import gaussian_filter

from hpcwl.errors import InputError
from hpcwl.pipeline.mocks import batches, mass_maps, measured
from hpcwl.pipeline.models import Model
from hpcwl.pipeline.plan import make_plan
from hpcwl.pipeline.sphere_mocks import shear_maps
from hpcwl.theory.cosmology import Cosmology
from hpcwl.validation.coverage import truth_quantiles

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
    return [maps for batch in _all_batches(plan) for maps in mass_maps(plan, batch)]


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


def save_image(path, image, **header):
    fits.PrimaryHDU(image, fits.Header(header)).writeto(path)


def smooth_image(shape, rng, width=3.0):
    """A periodic Gaussian field of unit variance and zero mean."""
    image = gaussian_filter(rng.standard_normal(shape), width, mode="wrap")
    return (image - image.mean()) / image.std()


def hsc_catalogue(ra, dec, shear, rng, sigma=0.0):
    """A table with HSC's columns and signs, whose calibrated shapes estimate `shear` (Q + iU)."""
    count = len(ra)
    photoz, e_rms = rng.uniform(0.2, 1.6, count), rng.uniform(0.35, 0.45, count)
    m, c = rng.normal(-0.1, 0.02, count), 0.002 + 0.001j
    extra_m = np.array([0, 0.0086, 0.0099, 0.0241, 0.0391, 0])[
        np.digitize(photoz, [0.3, 0.6, 0.9, 1.2, 1.5])
    ]
    e = 2 * (1 - e_rms**2) * (-(1 + m + extra_m) * shear + c)
    e = e + sigma * (rng.standard_normal(count) + 1j * rng.standard_normal(count))
    columns = {"e1": e.real, "e2": e.imag, "derived_shape_weight": rng.uniform(2, 6, count)}
    columns |= {
        "derived_rms_e": e_rms,
        "derived_sigma_e": np.full(count, 0.2),
        "derived_shear_bias_m": m,
    }
    columns |= {
        "derived_shear_bias_c1": np.full(count, c.real),
        "derived_shear_bias_c2": np.full(count, c.imag),
    }
    named = {f"ishape_hsm_regauss_{name}": values for name, values in columns.items()}
    return Table({"ira": ra, "idec": dec, "photoz_best": photoz} | named)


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


def save_takahashi(path, maps, pieces=None):
    """kappa, two shears and a rotation as Fortran records, split at `pieces` values if given."""

    def record(data):
        return struct.pack("<i", len(data)) + data + struct.pack("<i", len(data))

    parts = [
        part for one in (*maps, 0 * maps[0]) for part in np.split(one.astype("<f4"), pieces or [])
    ]
    head = record(struct.pack("<iq", hp.get_nside(maps[0]), len(maps[0])))
    path.write_bytes(head + b"".join(record(part.tobytes()) for part in parts))


def save_kappatng(path, images):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for plane, image in enumerate(images, 1):
            file[f"z{plane:02d}/kappa"] = image


def write_metacal(folder, galaxies, rng):
    """DES's index and the file that it links to, with unselected rows among these galaxies.

    Returns the calibrated e1 and e2, by the recipe of Gatti, Sheldon et al. (2021).
    """
    count = len(galaxies["ra"])
    rows = np.sort(rng.choice(2 * count, count, replace=False))
    columns = {"e_1": galaxies["e1"], "e_2": galaxies["e2"]} | {
        n: galaxies[n] for n in ("ra", "dec", "weight")
    }
    columns |= {name: rng.normal(0.7, 0.5, count) for name in ("R11", "R22")}
    sheared = {
        name: galaxies["weight"] * rng.uniform(0.99, 1.01, count)
        for name in ("1p", "1m", "2p", "2m")
    }
    calibrated = np.empty((2, count))
    with (
        h5py.File(folder / "metacal.h5", "w") as data,
        h5py.File(folder / "DESY3_indexcat.h5", "w") as index,
    ):
        named = {f"unsheared/{n}": v for n, v in columns.items()} | {
            f"sheared_{n}/weight": v for n, v in sheared.items()
        }
        for name, values in named.items():
            padded = np.full(2 * count, -9999.0)
            padded[rows] = values
            data[f"catalog/{name}"] = padded
        index["catalog/metacal"] = h5py.ExternalLink("metacal.h5", "catalog")
        for number in np.unique(galaxies["bin"]):
            own, means = galaxies["bin"] == number, {}
            index[f"index/select_bin{number}"] = rows[own]
            for name, weight in sheared.items():
                e = columns[f"e_{name[0]}"]
                chosen = own & ~((rng.random(count) < 0.01) & ((e < 0) == (name[1] == "p")))
                index[f"index/select_{name}_bin{number}"] = rows[chosen]
                means[name] = np.average(e[chosen], weights=weight[chosen])
            mean = partial(np.average, weights=galaxies["weight"][own])
            selection = (means["1p"] - means["1m"] + means["2p"] - means["2m"]) / 0.04
            response = mean((columns["R11"] + columns["R22"])[own] / 2) + selection
            calibrated[:, own] = [
                (columns[n][own] - mean(columns[n][own])) / response for n in ("e_1", "e_2")
            ]
    return calibrated


RUNS = ROOT / "runs/checks"


def resumed(deck, name, *settings, ranks=2):
    """Run a full-size check in a folder that outlives it."""
    options = [part for setting in settings for part in ("--set", setting)]
    return hpcwl("run", deck, "-o", RUNS / name, *options, ranks=ranks, timeout=7200)


def results(name):
    return json.loads((RUNS / name / "summary.json").read_text())["analyses"]


def coverage(name, plan, analysis, suite):
    """For each parameter, which of a suite's mocks have the truth in their 68% interval."""
    model, priors = (
        Model.load(RUNS / name / "models", analysis),
        plan.analyses[analysis].options.priors,
    )
    found = truth_quantiles(
        model.likelihood().log_likelihood,
        model.summarise(stored(RUNS / name)[plan.store_rows(plan.suites[suite])]),
        structured_to_unstructured(plan.suites[suite].parameters[model.parameters]),
        [priors[parameter].distribution for parameter in model.parameters],
        np.random.default_rng(0),
    )
    print(f"\n{analysis}: median standard deviations", np.median(found.stds, 0).round(4))
    return dict(zip(model.parameters, (abs(found.quantiles - 0.5) < 0.34).T, strict=True))
