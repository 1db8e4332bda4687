"""The full-size checks of docs/validation.md. Their run stays in runs/checks, so it resumes."""

import re
import shutil
from collections import Counter

import numpy as np
import pytest
from long_runs import RUNS, resumed
from support import DECKS, evidence_of, hpcwl

from hpcwl import load
from hpcwl.pipeline.mocks import by_sky, mass_maps
from hpcwl.pipeline.studies.bins import Bins
from hpcwl.pipeline.studies.coverage import Coverage
from hpcwl.pipeline.studies.estimators import Members
from hpcwl.pipeline.studies.fit import Fit
from hpcwl.pipeline.studies.nulls import BModes, Noise
from hpcwl.pipeline.validate import smallest_p_of, studies
from hpcwl.report.content import Check, of_kind

pytestmark = pytest.mark.slow
DECK, FOLDER = DECKS / "des_validation.toml", RUNS / "validation"


@pytest.fixture(scope="module")
def summary():
    print(resumed(DECK, "validation", status=3, validated=True))
    return load(FOLDER).summary


def test_table_5_is_calibrated_and_theory_agrees(summary):
    for key in "gains", "coverage", "contaminations", "theory", "compressors", "statistics":
        print(key, *summary["tables"][key], sep="\n")
    coverage = [check for check in summary["checks"] if check["name"] == "coverage"]
    assert all(check["detail"].startswith("500 mocks from 64 skies") for check in coverage[:6])
    assert {"theory", "suite_spectra"} <= {check["name"] for check in summary["checks"]}
    failed = [(c["analysis"], c["subject"]) for c in summary["checks"] if not c["passed"]]
    print(*(check for check in summary["checks"] if check["analysis"] == "Cl"), sep="\n")
    assert failed == [("Cl", "fiducial.high_bias")]


def test_the_scale_cut_that_is_found_passes_when_it_is_run(summary, tmp_path):
    (cut,), folder = summary["tables"]["scale_cuts"], shutil.copytree(FOLDER, tmp_path / "run")
    options = cut["options"].replace("\n", ", ")
    only = (
        f'analyses={{cut = {{suite = "plain", {options}}}}}',
        "validation={}",
        'inference={compressor = "linear", tempered = false}',
    )
    hpcwl("run", DECK, "-o", folder, *(part for one in only for part in ("--set", one)), ranks=2)
    print(cut, load(folder).summary["tables"]["contaminations"])


@pytest.mark.usefixtures("summary")
def test_the_papers_compressor_beside_moped(tmp_path):
    """With so few skies its posteriors are too narrow, which the coverage check must notice."""
    folder = shutil.copytree(FOLDER, tmp_path / "run")
    only = 'analyses={neural = {statistics = ["moments.second"], compressor = "neural"}}'
    hpcwl("run", DECK, "-o", folder, "--set", only, "--set", "validation={}", ranks=2, status=3)
    summary = load(folder).summary
    print(*summary["tables"]["compressors"], *summary["tables"]["coverage"], sep="\n")
    assert [check["name"] for check in summary["checks"] if not check["passed"]] == ["coverage"]


@pytest.mark.usefixtures("summary")
def test_500_posteriors_are_timed():
    """A measurement for an otherwise idle machine, on the analysis with all statistics."""
    for study in studies(evidence_of(DECK, FOLDER)):
        if isinstance(study, Coverage) and study.analysis == "2nd+3rd+ST+WPH":
            for file in study.jobs():
                (FOLDER / "validation" / file).unlink()
    said = resumed(DECK, "validation", status=3, validated=True)
    print(re.search("checks: .*took.*", said)[0])
    assert "checks: 21 to do" in said


@pytest.mark.usefixtures("summary")
def test_few_sound_observations_raise_a_false_alarm():
    """Each of 200 mocks that nothing was trained or calibrated on stands in for the data."""
    evidence = evidence_of(DECK, FOLDER)
    plan, every = evidence.plan, list(studies(evidence))
    smallest_p, mocks = smallest_p_of(every), plan.validation.recovery["fiducial"].spread(200)
    vectors, count = evidence.vectors_of(mocks), len(mocks.rows)
    nulls = next(study for study in every if isinstance(study, BModes))
    measured = [
        nulls.measured(maps)
        for batch in by_sky(mocks.suite, mocks.rows)
        for maps in mass_maps(plan, batch, with_noise=True)
    ]
    failed = [[] for _ in vectors]
    stored = [s.stored() for s in every]
    for study, parts in zip(every, stored, strict=True):
        own = vectors[:, study.subject.entries] if study.analysis else vectors
        table = study.distances(own) if isinstance(study, Fit) else {}
        table = study.shifts(own) if isinstance(study, Bins) else table
        for number, vector in enumerate(own):
            if isinstance(study, BModes | Noise):
                parts[0] = measured[number] | {"vector": vector}
            elif table:
                size = len(next(iter(table.values()))) - count
                rows = np.append(np.arange(size), size + number)
                parts[0] |= {key: values[rows] for key, values in table.items()}
            elif isinstance(study, Coverage) or (isinstance(study, Members) and number < 40):
                study.subject.observed = vector
                parts[0] = study.parts()[0][1]()
            else:
                continue
            checks = of_kind(Check, study.conclude(parts, smallest_p))
            failed[number] += [check.name for check in checks if not check.passed]
    print(f"\n{sum(map(bool, failed))} of {count} fail:", Counter(np.concatenate(failed).tolist()))
    assert np.mean(list(map(bool, failed))) <= 0.05
