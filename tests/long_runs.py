"""Full-size runs that outlive a test, and what they found."""

import json
from typing import get_args

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from support import ROOT, hpcwl, stored

from hpcwl.deck.models import Study
from hpcwl.pipeline.models import Model
from hpcwl.validation.coverage import truth_quantiles

RUNS = ROOT / "runs/checks"


def resumed(deck, name, *settings, status=0, validated=False):
    """Run a full-size check in a folder that outlives it. Unless `validated`, all skies train."""
    plain = "inference.test_share=0", f"validation={{skip = {list(get_args(Study))}}}"
    options = [part for one in (*settings, *plain * (not validated)) for part in ("--set", one)]
    return hpcwl("run", deck, "-o", RUNS / name, *options, ranks=2, status=status, timeout=7200)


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
