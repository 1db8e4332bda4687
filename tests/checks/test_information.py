"""The gain over both papers' recipes, on skies that took no part in training or tuning."""

import tomllib

import numpy as np
import pytest
import tomli_w
from long_runs import RUNS
from support import DECKS, hpcwl

from hpcwl import load

pytestmark = pytest.mark.slow
SEEDS = None, 1, 2
ONE_COMPRESSOR = {"split": "skies", "compressor_share": 0.65}
PAPER = ["moments", "wph.s00", "wph.s01", "wph.c01"]
# Each step keeps all that went before, except that joined maps take the place of cross-maps.
STEPS = {
    "information": {
        "untempered": {
            "statistics": [*PAPER, "scattering"],
            "compressor": "neural",
            "tempered": False,
        },
        "joint": {"statistics": [*PAPER, "scattering"]},
        "spectra": {"statistics": ["moments", "wph", "power", "scattering"]},
        "joined": {"statistics": ["moments", "wph", "power", "joined"]},
        "fine": {"statistics": ["moments", "wph", "power", "joined", "fine"]},
        "moduli": {
            "statistics": ["moments", "wph", "power", "joined", "fine", "scattering_spectra"]
        },
        "morphology": {},
    },
    "hsc_information": {"joint": {"statistics": ["scattering"]}, "statistics": {}},
}


def compared(name):
    """Rows by analysis, after a run of the deck with its steps and further seeds."""
    deck = tomllib.loads((DECKS / f"{name}.toml").read_text())
    # Steps have one compressor; the folds of `best` are the last of them.
    steps = {
        key: one if "compressor" in one else deck["analyses"]["best"] | ONE_COMPRESSOR | one
        for key, one in STEPS[name].items()
    }
    deck["analyses"] |= steps | {
        f"{key}-{seed}": deck["analyses"][key] | {"training_seed": seed}
        for key in ("paper", "best")
        for seed in SEEDS[1:]
    }
    # Shifts are only reported here, so no scale cut is sought.
    skipped = ["fit", "bins", "nulls", "estimators", "contents"]
    deck["validation"] = {"skip": skipped, "largest_shift": 100}
    RUNS.mkdir(parents=True, exist_ok=True)
    (path := RUNS / f"{name}.toml").write_text(tomli_w.dumps(deck))
    hpcwl("run", path, "-o", RUNS / name, ranks=2, status=(0, 3), timeout=4 * 3600)
    summary = load(RUNS / name).summary
    rows = {row.pop("analysis"): row for row in summary["tables"]["test_posteriors"]}
    for check in summary["checks"]:
        if check["name"] in ("coverage", "contamination"):
            rows[check["analysis"]][check["name"]] = check["value"]
            rows[check["analysis"]][f"{check['name']} passed"] = check["passed"]
    for analysis, row in rows.items():
        print(analysis, {key: round(value, 3) for key, value in row.items()})
    return rows


@pytest.mark.parametrize(("name", "least"), [("information", 1.5), ("hsc_information", 1.0)])
def test_best_beats_the_papers_recipe_and_is_calibrated(name, least):
    rows = compared(name)
    paper, best = ([rows[f"{k}-{s}" if s else k] for s in SEEDS] for k in ("paper", "best"))
    ratios = [
        ours["median FoM"] / theirs["median FoM"] for ours, theirs in zip(best, paper, strict=True)
    ]
    print(f"{name}: best over paper", np.round(ratios, 2))
    assert np.median(ratios) > least
    for row in best:
        assert row["coverage passed"]
        assert max(abs(row["bias of Omega_m"]), abs(row["bias of S8"])) < 0.2
