"""Either likelihood on either geometry, and what `check` refuses of the Gaussian one."""

import csv
import json

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from sample_files import hsc_catalogue, save_image, save_kappatng, save_takahashi
from support import (
    DECKS,
    flat_sections,
    flat_survey,
    hpcwl,
    lognormal,
    plan_of,
    problems_of,
    smooth_image,
    sphere_plane,
    stored,
    vectors_of,
    write_deck,
)

from hpcwl.pipeline.models import Model
from hpcwl.pipeline.plan import make_plan

VARIANTS = {
    "up": {"skies": 1, "parameters": {"A_IA": 1}},
    "down": {"skies": 1, "parameters": {"A_IA": -1}},
    "both": {"skies": 1, "parameters": {"A_IA": 1, "m_1": 0.1}},
}
GAUSSIAN = {"likelihood": "gaussian", "fiducial": "fiducial", "order": 2, "walkers": 32}
ALIGNMENT = {
    "responses": {"A_IA": {"variants": ["fiducial.up", "fiducial.down"]}},
    "priors": {"A_IA": {"uniform": [-2, 2]}},
}
SECTIONS = {
    "suites": {
        "varied": lognormal(10, 8, S8={"uniform": [0.6, 1.0]}),
        "fiducial": lognormal(11, 8) | {"variants": VARIANTS},
    },
    "observation": {"suite": "fiducial", "skies": [10], "placements": "all"},
}
FLAT = flat_sections(survey=flat_survey([[0, 4, -2, 2], [30, 33, 40, 43]]))
SPHERE = {
    "survey": {"preset": "des_like", "mean_z": [0.5, 0.9], "std_z": [0.2] * 2}
    | {"density_arcmin2": [5] * 2, "sigma_e": [0.26] * 2},
    "statistics": {"power": {"bands": 3}},
}


@pytest.mark.parametrize("geometry", [FLAT, SPHERE], ids=["flat", "sphere"])
def test_both_likelihoods_find_the_truth(tmp_path, geometry):
    analyses = {"emulator": GAUSSIAN, "neural": {"walkers": 32}, "aligned": GAUSSIAN | ALIGNMENT}
    # All checks on flat fields. tests/pipeline/test_validation.py has those on the sphere.
    skip = (
        [] if geometry is FLAT else ["coverage", "fit", "bins", "nulls", "estimators", "contents"]
    )
    sections = (
        SECTIONS
        | geometry
        | {"validation": {"skip": skip, "contaminations": [], "test_mocks": 32, "null_mocks": 40}}
    )
    if geometry is FLAT:
        sections["suites"] = sections["suites"] | {
            "tests": lognormal(8, 4, S8={"uniform": [0.6, 1.0]})
        }
        sections["inference"] = {"test_suite": "tests"}
    deck = write_deck(tmp_path, **sections, analyses=analyses)
    hpcwl("run", deck, "-o", tmp_path / "run", ranks=2)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    results, skipped = summary["analyses"], {one["reason"] for one in summary["skipped"]}
    assert skipped == (set() if geometry is FLAT else {"The deck skips it."})
    emulator, neural, aligned = (results[name]["parameters"] for name in analyses)
    for found in emulator["S8"], neural["S8"], aligned["S8"], aligned["A_IA"]:
        assert abs(found["mean"] - found["truth"]) < 1.2 * found["std"]
    assert emulator["S8"]["std"] < 0.6 * 0.4 / np.sqrt(12)  # Well below the prior's width.
    assert emulator["S8"]["lower"] < results["emulator"]["best_fit"]["S8"] < emulator["S8"]["upper"]
    # Five skies leave the neural likelihood unsure of its mean; tests/checks compares at full size.
    assert 0.7 < neural["S8"]["std"] / emulator["S8"]["std"] < 2.5
    assert results["emulator"]["p_value"] > 0.9  # A mean of eight mocks fits too well.
    assert results["emulator"]["left_out_error"] == pytest.approx(8**-0.5, rel=0.5)

    # The likelihood passes through the mocks that calibrate it, less the observed sky.
    model, index = Model.load(tmp_path / "run/models", "aligned"), stored(tmp_path / "run", "index")
    fiducial = (
        (index["suite"] == b"fiducial") & (index["variant"] == b"baseline") & (index["sky"] < 10)
    )
    mean = model.likelihood().mean(np.array([[0.8, 0.0]]))[0]
    np.testing.assert_allclose(mean, stored(tmp_path / "run")[fiducial].mean(0), rtol=1e-5)


def test_flat_vectors_do_not_depend_on_ranks(tmp_path):
    suites = {"main": lognormal(1, 2, draws=3, A_IA={"uniform": [-1, 1]})}
    deck = write_deck(tmp_path, **FLAT, suites=suites)
    hpcwl("run", deck, "-o", tmp_path / "run", ranks=3)
    vectors = vectors_of(make_plan(deck)).astype(np.float32)
    assert stored(tmp_path / "run").tobytes() == vectors.tobytes()
    assert len(np.unique(vectors[:, 0])) == 6


def test_variants_and_matched_skies_share_their_random_numbers(tmp_path):
    z = np.linspace(0, 2.5, 100)
    np.savetxt(tmp_path / "far.txt", np.column_stack([z, *np.exp(-12 * (z - [[0.7], [1.3]]) ** 2)]))
    variants = {"baryons": {"nonlinear": "mead2020_feedback"}, "deeper": {"nz": "far.txt"}}
    suites = {
        "main": lognormal() | {"nonlinear": "mead2020", "variants": variants},
        "matched": lognormal(2, S8={"uniform": [0.7, 0.9]}) | {"matched": True},
    }
    plan = plan_of(tmp_path, **FLAT, suites=suites)
    plain, baryons, deeper, *matched = vectors_of(plan)
    assert (baryons < plain).all()
    assert (baryons > 0.85 * plain).all()
    assert (deeper > plain).all()
    assert (matched[plan.suites["matched"].parameters["S8"].argmax()] == np.max(matched, 0)).all()


def response(*variants, name="A_IA", **options):
    return ALIGNMENT | {
        "responses": {name: {"variants": [f"fiducial.{v}" for v in variants], **options}}
    }


@pytest.mark.parametrize(
    ("analysis", "suites", "key", "words"),
    [
        ({}, {"fiducial": lognormal(11, draws=20)}, "fiducial", "10 independent placements"),
        ({}, {"fiducial": lognormal(11, 8, w={"uniform": [-1, -0.5]})}, "fiducial", "varies w"),
        ({}, {"fiducial": lognormal(11, 8, S8=1.1)}, "fiducial", "outside the range"),
        ({"fiducial": "fiducal"}, {}, "fiducial", 'mean "fiducial"'),
        (
            {},
            {"varied": lognormal(10, 8, S8={"uniform": [0.6, 1]}, m_1={"normal": [0, 0.1]})},
            "fiducial",
            "marginalise m_1",
        ),
        ({"order": 9}, {}, "order", "too many"),
        ({"priors": {"S8": {"uniform": [0.3, 1.0]}}}, {}, "priors.S8", "beyond"),
        ({"corrections": ["fiducial.upp"]}, {}, "corrections", 'mean "fiducial.up"'),
        (response("up"), {}, "responses.A_IA", "two or more"),
        (response("both", "down"), {}, "responses.A_IA", "changes A_IA, m_1"),
        (response("up", name="A_ia") | {"priors": {}}, {}, "responses.A_ia", "changes A_IA"),
        (response("up", form="exponential") | {"priors": {}}, {}, "priors.A_IA", "is needed"),
        (ALIGNMENT | {"likelihood": "neural"}, {}, "responses", "needs the Gaussian"),
    ],
)
def test_an_unsound_gaussian_analysis_is_refused(tmp_path, analysis, suites, key, words):
    sections = SECTIONS | SPHERE | {"suites": SECTIONS["suites"] | suites}
    problems = problems_of(tmp_path, **sections, analyses={"a": GAUSSIAN | analysis})
    assert words in problems[f"analyses.a.{key}"]


def test_a_matched_suite_cannot_train_a_neural_likelihood(tmp_path):
    suites = SECTIONS["suites"] | {"varied": SECTIONS["suites"]["varied"] | {"matched": True}}
    assert (
        "matched"
        in problems_of(tmp_path, **SECTIONS | {"suites": suites}, analyses={"a": {}})["analyses.a"]
    )


def write_hsc_files(folder, rng):
    """Small stand-ins for all that the paper's deck names, with pixels of 16 arcmin in mind."""
    ra, dec = rng.uniform([[30], [-6]], [[42], [6]], (2, 60_000))
    hsc_catalogue(ra, dec, 0, rng, sigma=0.45).write(folder / "shapes.fits")
    z = np.linspace(0.01, 2.2, 100)
    for code, shift in ("mlz", 0), ("mizuki", 0.02), ("frankenz", -0.02):
        bins = {f"BIN{i}": np.exp(-200 * (z - 0.1 * i - 0.6 - shift) ** 2) for i in range(1, 5)}
        fits.BinTableHDU(Table({"Z_MID": z} | bins), name="NZ_SAMPLE").writeto(
            folder / f"nz_{code}.fits"
        )
    (folder / "psf_spectrum.txt").write_text("10 1e-12\n5000 1e-12\n")
    for name in "varied", "takahashi":
        (folder / name).mkdir()
    image, rows = smooth_image((64, 64), rng, 1), ["Sky,Omega_m,S8"]
    for sky, (omega_m, s8) in enumerate((o, s) for o in (0.1, 0.4, 0.7) for s in (0.23, 0.7, 1.1)):
        rows.append(f"{sky},{omega_m},{s8}")
        for plane in 1, 2:
            kappa = 0.02 * s8 * plane**omega_m * image
            save_image(folder / f"varied/sky{sky:04d}_plane{plane:02d}.fits", kappa, ANGLE=16.0)
    (folder / "varied/cosmologies.csv").write_text("\n".join(rows))
    for plane in 11, 17:
        save_takahashi(
            folder / f"takahashi/allskymap_nres13r000.zs{plane}.mag.dat",
            sphere_plane(256, 0.0002 * plane),
        )
    for name, strength in ("dmonly", 0.01), ("fullphys", 0.009):
        save_kappatng(
            folder / f"kappatng/{name}/maps/LP001/LP001_run001_maps.hdf5", [strength * image] * 25
        )


def test_the_hsc_deck_runs_on_users_files(tmp_path, monkeypatch):
    write_hsc_files(tmp_path, np.random.default_rng(0))
    monkeypatch.setenv("HSC_Y1", str(tmp_path))
    smaller = {
        "suites.varied.redshifts": [0.6, 1.1],
        "suites.fiducial.planes": [11, 17],
        "suites.tng.planes": [16, 25],
        "maps.pixel_arcmin": 16,
        "suites.fiducial.skies": 1,
        "suites.fiducial.placements": 128,
        "suites.alignment.skies": 2,
        "suites.tng.skies": 1,
        "suites.tng.side_deg": 16,
        "statistics.scattering.scales": [0, 1, 2],
        "statistics.power": "{lmin = 150, lmax = 600, bands = 4}",
        "inference.order": 1,
        "inference.walkers": 16,
    }
    settings = [f"{key}={value}" for key, value in smaller.items()]
    plan = make_plan(DECKS / "hsc_y1.toml", settings)
    lengths = {name: sum(map(len, one.groups)) for name, one in plan.analyses.items()}
    assert [lengths[name] for name in ("power+ST", "ST", "power", "no_bin_3", "bins_124")] == [
        120,
        90,
        30,
        60,
        18,
    ]
    options = [part for setting in settings for part in ("--set", setting)]
    hpcwl(
        "run", DECKS / "hsc_y1.toml", "-o", tmp_path / "run", "--until", "train", *options, ranks=2
    )
    with (tmp_path / "run/observation.csv").open() as file:
        observed = [float(row["value"]) for row in csv.DictReader(file)]
    np.testing.assert_array_equal(observed, plan.vector.measure(plan.observation))

    def mean(analysis):
        likelihood = Model.load(tmp_path / "run/models", analysis).likelihood()
        return likelihood.mean(likelihood.fiducial[None])[0]

    index, vectors = stored(tmp_path / "run", "index"), stored(tmp_path / "run")[:, :120]
    dark, hydro = vectors[index["suite"] == b"tng"]
    np.testing.assert_allclose(mean("TNG_baryons") / mean("power+ST"), hydro / dark, rtol=1e-5)
    assert np.mean(hydro / dark) < 1
