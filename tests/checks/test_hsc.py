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


def test_the_full_area_is_unbiased_and_calibrated():
    print(resumed(DECK, "hsc", *ORDERS))
    found = {name: result["parameters"] for name, result in results("hsc").items()}
    inside = coverage("hsc", make_plan(DECK, ORDERS), "power+ST", "observed")
    rows = []
    for name in PARAMETERS:
        main, orders = found["power+ST"][name], [found[f"order_{n}"][name] for n in (5, 7)]
        shift = max(abs(one["mean"] - main["mean"]) for one in orders) / main["std"]
        width = max(abs(one["std"] / main["std"] - 1) for one in orders)
        rows.append(
            [(main["mean"] - main["truth"]) / main["std"], inside[name].mean(), shift, width]
        )
        print(
            name, "bias, coverage, and shift and change of width with order:", np.round(rows[-1], 3)
        )
    bias, held, shift, width = np.transpose(rows)
    assert (abs(bias) < 0.3).all()
    assert ((held >= 0.60) & (held <= 0.78)).all()
    assert (shift < 0.1).all()
    assert (width < 0.1).all()


def test_the_emulator_and_the_neural_likelihood_agree():
    settings = (
        'suites.unmatched={kind = "lognormal", shells = 12, skies = 96, placements = 6, draws = 2}',
        "suites.unmatched.parameters={Omega_m.uniform = [0.15, 0.55], S8.uniform = [0.65, 0.95]}",
        'suites.test={kind = "lognormal", shells = 12, skies = 40, placements = 1}',
        'observation={suite = "test", skies = "all"}',
        'analyses={emulator = {}, neural = {likelihood = "neural", suite = "unmatched"}}',
        "inference.responses={}",
        "inference.priors={}",
    )
    print(resumed(DECKS / "hsc_quickstart.toml", "hsc_quickstart", *settings))
    emulator, neural = (result["parameters"] for result in results("hsc_quickstart").values())
    for name in "Omega_m", "S8":
        assert abs(neural[name]["mean"] - emulator[name]["mean"]) < 0.3 * neural[name]["std"]
        assert neural[name]["std"] == pytest.approx(emulator[name]["std"], rel=0.25)
