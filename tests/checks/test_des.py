"""The full-size DES checks of docs/checks.md. Their runs stay in runs/checks, so they resume."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import tomli_w
from getdist import chains, loadMCSamples
from long_runs import RUNS, coverage, results, resumed
from support import (
    COSMOLOGY,
    DECKS,
    ROOT,
    WHOLE_SKY,
    band_ratios,
    ccl_cosmology,
    ccl_spectra,
    lognormal,
    real_data,
    stored,
    write_deck,
)

from hpcwl.maps.healpix import pixel_window
from hpcwl.pipeline.plan import make_plan

pytestmark = pytest.mark.slow


def test_the_quickstart_posterior_is_narrow_and_calibrated(tmp_path):
    deck = make_plan(DECKS / "quickstart.toml").deck.model_dump(mode="json", exclude_none=True)
    # Another name gives other cosmologies, densities and noise from the same distributions.
    deck["suites"]["further"] = deck["suites"]["training"] | {"skies": 100, "placements": 8}
    (tmp_path / "deck.toml").write_text(tomli_w.dumps(deck))
    resumed(tmp_path / "deck.toml", "quickstart")
    plan = make_plan(tmp_path / "deck.toml")
    for name in plan.analyses:
        inside = coverage("quickstart", plan, name, "further")
        width = results("quickstart")[name]["parameters"]["S8"]["std"] / (0.5 / np.sqrt(12))
        print(f"  S8 has {width:.2f} of its prior's width")
        for parameter, held in inside.items():
            by_sky = held.reshape(100, -1).mean(1)
            print(
                f"  {parameter}: {held.mean():.1%} +- {by_sky.std() / 10:.1%} of {len(held)} mocks"
            )
        assert width <= 0.5
        assert 0.60 <= inside["S8"].mean() <= 0.76


@pytest.mark.parametrize(("nside", "skies"), [(128, 96), (512, 12)])
def test_noise_free_spectra_follow_limber(tmp_path, nside, skies):
    deck = write_deck(
        tmp_path,
        maps={"nside": nside},
        survey={"preset": "des_like", "boxes_deg": WHOLE_SKY, "sigma_e": [0] * 4},
        suites={"main": lognormal(skies, shells=20, w=COSMOLOGY.w, b_source=0)},
        # Twelve skies at nside 512 need wider bands to average out their sample variance.
        statistics={"power": {"lmin": 31, "lmax": nside - 1, "bands": 4 if skies > 50 else 3}},
    )
    resumed(deck, f"spectra{nside}")
    plan = make_plan(deck)
    theory = ccl_spectra(ccl_cosmology(COSMOLOGY), plan.survey.sources, 2 * nside)
    theory *= pixel_window(nside, 2 * nside) ** 2
    ratios = band_ratios(plan, stored(RUNS / f"spectra{nside}"), theory)
    print(f"\nnside {nside}: measured over Limber from {ratios.min():.3f} to {ratios.max():.3f}")
    np.testing.assert_allclose(ratios, 1, atol=0.03)


def credibility(root, omega_m, s8):
    """The posterior mass at higher density than this point's."""
    chains.print_load_details = False
    density = loadMCSamples(str(root), no_cache=True).get2DDensity("Omega_m", "S8")
    covered = density.x[0] <= omega_m <= density.x[-1] and density.y[0] <= s8 <= density.y[-1]
    level = density.Prob(omega_m, s8) if covered else -1
    return density.P[level < density.P].sum() / density.P.sum()


def test_an_n_body_sky_gives_its_true_cosmology():
    real_data()
    found = {}
    for suite in "takahashi", "scaled":
        for placement in range(4):
            settings = f"observation.suite={suite}", f"observation.placements=[{placement}]"
            resumed(DECKS / "takahashi_check.toml", "takahashi", *settings)
            for name, result in results("takahashi").items():
                omega_m, s8 = (result["parameters"][key] for key in ("Omega_m", "S8"))
                level = credibility(RUNS / "takahashi/chains" / name, 0.279, 0.791)
                row = omega_m["mean"], omega_m["std"], s8["mean"], s8["std"], level
                found.setdefault((suite, name), []).append(row)
    for key, rows in found.items():
        print("\n", *key, "(Omega_m, std, S8, std, credibility of the truth)\n", np.round(rows, 3))
    true, scaled = (np.array(found[suite, "second_moments"]) for suite in ("takahashi", "scaled"))
    assert (true[:, 4] < 0.95).sum() >= 3
    assert (true[:, 3] <= 0.5 * 0.6 / np.sqrt(12)).all()
    assert (scaled[:, 4] > 0.95).all()


def test_full_resolution_mocks_with_real_redshifts_and_cosmologies(tmp_path):
    data = real_data()
    table = str(data / "gower_street/gower_street_runs.csv")
    deck = write_deck(
        tmp_path,
        maps={"nside": 512},
        survey={
            "preset": "des_like",
            "polygon": str(data / "des_y3/des-round19-poly.txt"),
            "nz": [str(data / f"des_y3/desy3_nz_metacal_bin{i}.txt") for i in (1, 2, 3, 4)],
        },
        suites={"main": lognormal(4, 2, shells=20) | {"table": table}},
        statistics={"moments": {}, "wph": {}, "scattering": {}},
    )
    print(resumed(deck, "des512"))
    vectors, parameters = (stored(RUNS / "des512", name) for name in ("vectors", "parameters"))
    labels = list(stored(RUNS / "des512", "labels"))
    signal = vectors[:, labels.index(b"moments.second E bins=3-4 arcmin=21")]
    print("S8", parameters["S8"].round(3), "cross-moment", signal)
    assert vectors.shape == (8, 1626)
    assert np.isfinite(vectors).all()
    assert np.corrcoef(parameters["S8"], signal)[0, 1] > 0.8


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(tmp_path, source):
    def call(*arguments):
        subprocess.run([str(argument) for argument in arguments], cwd=tmp_path, check=True)

    tools = tmp_path / "venv/bin"
    call(sys.executable, "-m", "venv", tools.parent)
    requirement = f"hpcwl[mpich] @ git+file://localhost{ROOT}"
    if source == "wheel":
        call("git", "clone", "--quiet", ROOT, "clone")
        call(tools / "pip", "wheel", "--quiet", "--no-deps", "./clone")
        shutil.rmtree(tmp_path / "clone")
        requirement = f"{next(tmp_path.glob('*.whl'))}[mpich]"
    call(tools / "pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt", requirement)
    call(tools / "hpcwl", "init", "smoke")
    call(tools / "mpiexec", "-n", 2, tools / "hpcwl", "run", "smoke.toml")
    assert (tmp_path / "runs/smoke/summary.json").exists()
    shutil.rmtree(tools.parent)
