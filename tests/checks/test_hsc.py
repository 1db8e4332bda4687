"""The full-size HSC checks of docs/checks.md. Their runs stay in runs/checks, so they resume."""

import numpy as np
import pytest
from long_runs import coverage, results, resumed
from support import DECKS

from hpcwl.pipeline.plan import make_plan

pytestmark = pytest.mark.slow
DECK = DECKS / "hsc_y1_lognormal.toml"
ORDERS = [f'analyses.order_{n}={{order = {n}, statistics = ["scattering"]}}' for n in (5, 7)]
PARAMETERS = "Omega_m", "S8", "A_IA"


@pytest.fixture(scope="module")
def full_area():
    print(resumed(DECK, "hsc", *ORDERS))
    return results("hsc")


def column(result, key):
    return np.array([result["parameters"][name][key] for name in PARAMETERS])


@pytest.mark.parametrize("estimate", ["best_fit", "mean"])
def test_the_full_area_is_unbiased(full_area, estimate):
    result = full_area["power+ST"]
    best = [result["best_fit"][name] for name in PARAMETERS]
    found = best if estimate == "best_fit" else column(result, "mean")
    bias = (found - column(result, "truth")) / column(result, "std")
    print(estimate, "less truth, over sigma:", bias.round(3))
    assert (abs(bias) < 0.3).all()


@pytest.mark.usefixtures("full_area")
def test_the_full_area_is_calibrated():
    inside = coverage("hsc", make_plan(DECK, ORDERS), "power+ST", "observed")
    held = np.array([inside[name].mean() for name in PARAMETERS])
    print("coverage:", held)
    assert ((held >= 0.60) & (held <= 0.78)).all()


@pytest.mark.parametrize("order", [5, 7])
def test_the_full_area_does_not_depend_on_the_order(full_area, order):
    main, other = full_area["power+ST"], full_area[f"order_{order}"]
    shift = (column(other, "mean") - column(main, "mean")) / column(main, "std")
    width = column(other, "std") / column(main, "std") - 1
    print("shift over sigma:", shift.round(3), "change of width:", width.round(3))
    assert (abs(shift) < 0.1).all()
    assert (abs(width) < 0.1).all()


def test_the_emulator_and_the_neural_likelihood_agree():
    settings = (
        'suites.unmatched={kind = "lognormal", shells = 12, skies = 96, placements = 6, draws = 2}',
        "suites.unmatched.parameters={Omega_m.uniform = [0.15, 0.55], S8.uniform = [0.65, 0.95]}",
        'suites.test={kind = "lognormal", shells = 12, skies = 40, placements = 1}',
        'observation={suite = "test", skies = "all"}',
        'analyses={emulator = {}, neural = {likelihood = "neural", suite = "unmatched"}}',
        'inference.statistics=["scattering"]',
        "inference.responses={}",
        'inference.compressor="linear"',
        "inference.tempered=false",
        "inference.priors={}",
    )
    print(resumed(DECKS / "hsc_quickstart.toml", "hsc_quickstart", *settings))
    emulator, neural = (result["parameters"] for result in results("hsc_quickstart").values())
    for name in "Omega_m", "S8":
        assert abs(neural[name]["mean"] - emulator[name]["mean"]) < 0.3 * neural[name]["std"]
        assert neural[name]["std"] == pytest.approx(emulator[name]["std"], rel=0.25)
