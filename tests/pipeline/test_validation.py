"""Each check passes on a sound run, and fails on the fault that it is there to find."""

import tomllib
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import support
from sample_files import write_stars
from support import evidence_of, hpcwl, lognormal, problems_of, write_deck

from hpcwl import load
from hpcwl.inference.likelihood import StackedLikelihood
from hpcwl.pipeline.studies import estimators
from hpcwl.pipeline.studies.bins import Bins
from hpcwl.pipeline.studies.contamination import Contamination
from hpcwl.pipeline.studies.coverage import Coverage
from hpcwl.pipeline.studies.fit import Fit
from hpcwl.pipeline.studies.nulls import BModes, Noise
from hpcwl.pipeline.studies.recovery import Recovery
from hpcwl.pipeline.studies.subjects import subject_of
from hpcwl.pipeline.studies.theory import Theory

SURVEY = {
    "boxes_deg": [[0, 170, -70, -5]],
    "mean_z": [0.4, 0.7, 1.1],
    "std_z": [0.15] * 3,
    "density_arcmin2": [3] * 3,
    "sigma_e": [0.26] * 3,
}
# Alignment is drawn for each mock, so a few skies give many truths.
VARIED = lognormal(44, 16, 20, S8={"uniform": [0.7, 0.9]}, A_IA={"uniform": [-1, 1]}, b_source=0)
GAUSSIAN = {"likelihood": "gaussian", "fiducial": "fiducial", "order": 2}


# The limit that the sound run sets for its 15 p-values.
findings = partial(support.findings, smallest_p=0.04 / 15)


def sections(folder):
    rng = np.random.default_rng(0)
    ra, dec = rng.uniform([[0], [-70]], [[170], [-5]], (2, 20_000))
    stars = write_stars(
        folder / "stars.fits", ra, dec, 0.004 * rng.normal(size=(len(ra), 2)) @ [1, 1j]
    )
    variants = {
        "shifted": {"skies": 2, "parameters": {"dz_2": 0.003}},
        "baryons": {"skies": 2, "feedback": 30},
        "wrong_nz": {"skies": 1, "parameters": {"dz_2": 0.2}},
        "psf": {
            "skies": 1,
            "psf": {"path": stars, "alpha": [0] * 3, "beta": [1] * 3, "eta": [0] * 3},
        },
    }
    return {
        "survey": SURVEY,
        "suites": {
            "varied": VARIED,
            "fiducial": lognormal(40, 4, 20, b_source=0),
            "other": lognormal(48, 4, 20, b_source=0, S8=0.82) | {"variants": variants},
        },
        "statistics": {"moments": {"scales_arcmin": [120.0]}, "power": {"bands": 3, "lmin": 12}},
        "observation": {"suite": "other"},
        "inference": {"statistics": ["power"], "walkers": 32, "test_share": 0.3},
        "analyses": {"neural": {}, "gaussian": GAUSSIAN},
        "validation": {
            "recovery": "other",
            "contaminations": ["other.shifted"],
            "test_mocks": 200,
            "sky_counts": [16, 999],
        },
    }


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    deck = write_deck(folder, **sections(folder))
    hpcwl("run", deck, "-o", folder / "run", ranks=2)
    return deck, folder / "run"


def observing(sound, *settings):
    """The sound run's evidence, with the observation that these settings choose."""
    evidence = evidence_of(*sound, settings)
    return replace(evidence, observed=evidence.vectors_of(evidence.plan.observation).mean(0))


def subject(evidence, name):
    return subject_of(evidence, evidence.plan.analyses[name])


both = pytest.mark.parametrize("name", ["neural", "gaussian"])


def test_a_sound_run_passes_every_check_of_both_likelihoods(sound):
    summary = load(sound[1]).summary
    assert summary["skipped"] == []
    shared = {"convergence", "coverage", "fit_summaries", "fit_vector", "misspecification"}
    shared |= {"dropped_bins", "likelihood_draws", "contamination", "recovery"}
    expected = {
        "": {"b_modes", "noise"},
        "neural": shared | {"ensemble"},
        "gaussian": shared | {"emulator_noise"},
    }
    for analysis, names in expected.items():
        assert {c["name"] for c in summary["checks"] if c["analysis"] == analysis} == names
    assert all(check["passed"] for check in summary["checks"])
    assert {c["limit"] for c in summary["checks"] if c["limit"][0] == "p"} == {"p >= 0.0027"}
    for name in summary["figures"]:
        assert (sound[1] / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    errors = [row["error of S8"] for row in summary["tables"]["compressors"]]
    assert errors[0] == pytest.approx(errors[1], rel=0.25)


def test_test_skies_take_no_part_in_training(sound):
    analysis = evidence_of(*sound).plan.analyses["neural"]
    roles = [
        set(m.skies) for m in (analysis.tests, analysis.mocks.compressor, analysis.mocks.likelihood)
    ]
    assert sum(map(len, roles)) == len(set.union(*roles)) == 44
    more = evidence_of(*sound, ["suites.varied.skies=64"]).plan.analyses["neural"]
    assert {sky for sky in more.tests.skies if sky < 44} == roles[0]


class Faulty:
    """A likelihood whose posteriors are moved, or narrowed by raising it to a power."""

    def __init__(self, sound, step=0.0, power=1.0):
        self.sound, self.step, self.power = sound, step, power

    def log_likelihood(self, summary, parameters, averaged=1):
        return self.power * self.sound.log_likelihood(summary, parameters - self.step, averaged)

    def residuals(self, summaries, parameters):
        return self.power**0.5 * self.sound.residuals(summaries, parameters - self.step)

    def draw_residuals(self, parameters, rng):
        return self.sound.draw_residuals(parameters, rng)


def fault_of(kind, sound, name):
    sigma = load(sound[1]).summary["analyses"][name]["parameters"]["S8"]["std"]
    return (
        partial(Faulty, step=np.array([sigma, 0]))
        if kind == "shifted"
        else partial(Faulty, power=4)
    )


@both
@pytest.mark.parametrize("kind", ["shifted", "halved"])
def test_a_shifted_or_halved_posterior_fails(sound, name, kind):
    one, fault = subject(observing(sound), name), fault_of(kind, sound, name)
    one.trials = [(fault(likelihood), cases) for likelihood, cases in one.trials]
    assert not findings(Coverage(one))[0]["coverage"].passed
    if name == "gaussian":
        one.noise_trials = one.trials
    assert not findings(estimators.Draws(one))[0]["likelihood_draws"].passed


@both
def test_a_shifted_posterior_does_not_recover_the_truth(sound, name):
    one = subject(observing(sound), name)
    one.likelihood = fault_of("shifted", sound, name)(one.likelihood)
    assert not findings(Recovery([one], "other"))[0]["recovery other"].passed


@pytest.mark.parametrize("kind", ["shifted", "halved"])
def test_a_stray_member_fails_the_ensemble(sound, kind, monkeypatch):
    one, fault = subject(observing(sound), "neural"), fault_of(kind, sound, "neural")
    stray = iter([fault, Faulty, Faulty, Faulty])
    monkeypatch.setattr(
        estimators, "StackedLikelihood", lambda w: next(stray)(StackedLikelihood(w))
    )
    check = findings(estimators.Members(one))[0]["ensemble"]
    assert (check.passed, check.detail[:4]) == (False, "mdn2")


@both
def test_a_wrong_nz_is_traced_to_its_bin(sound, name):
    one = subject(observing(sound, "observation.suite=other.wrong_nz"), name)
    checks = findings(Fit(one))[0]
    assert not checks["misspecification bin 2"].passed
    assert (
        "too strong for the others, as from a wrong n(z), above all in power.cl"
        in checks["misspecification bin 2"].detail
    )
    assert not findings(Bins(one))[0]["dropped_bins"].passed


def test_a_fault_in_one_statistic_is_named(sound):
    evidence = observing(sound)
    entry = [label.bins for label in evidence.plan.vector.labels].index((1, 3), 16) + 1
    evidence.observed[entry] *= 1.5
    checks = findings(Fit(subject(evidence, "neural")))[0]
    assert not checks["misspecification power.cl bins=1-3"].passed
    assert not checks["fit_vector"].passed


@both
def test_an_observation_far_outside_the_training_set_fails_in_bounded_time(sound, name):
    evidence = observing(sound)
    evidence.observed[:] *= 50
    one = subject(evidence, name)
    checks = findings(Fit(one))[0] | findings(Coverage(one), reuse=True)[0]
    assert [check.name for check in checks.values() if check.passed] == ["coverage"]


def test_injected_b_modes_fail_every_statistic_and_other_noise_fails_too(sound):
    checks = findings(BModes(observing(sound, "observation.suite=other.psf")), reuse=True)[0]
    assert {key: check.passed for key, check in checks.items()} == {
        "b_modes moments": False,
        "b_modes power": False,
    }
    evidence = observing(sound)
    evidence.maps.noise.alm["E"][1] *= 1.2
    vars(evidence)["maps_digest"] = "other maps"
    check = findings(Noise(evidence), reuse=True)[0]["noise"]
    assert not check.passed
    assert "noise.variance" in check.detail


@both
def test_strong_baryons_fail_and_the_cut_that_is_found_passes(sound, name, tmp_path):
    settings = ['validation.contaminations=["other.baryons"]']
    checks = findings(Contamination(subject(observing(sound, *settings), name)))[0]
    assert not checks["contamination other.baryons"].passed
    limit = 0.8 * checks["contamination other.baryons"].value
    settings.append(f"validation.largest_shift={limit}")
    (cut,) = findings(Contamination(subject(observing(sound, *settings), name)))[1]["scale_cuts"]
    assert cut["largest shift"] <= limit
    assert cut["share of FoM"] < 1
    options = tomllib.loads(cut["options"])
    assert options["scales"]["power.cl"][1] < 64
    settings.append(f"analyses.{name}.scales={cut['options'].split('scales = ')[1]}")
    kept = evidence_of(*sound, settings).plan.analyses[name].entries
    assert len(kept) in (6, 12)


def test_a_contamination_outside_the_prior_is_not_passed(sound):
    one = subject(observing(sound, "analyses.neural.priors.S8={uniform = [0.7, 0.8]}"), "neural")
    study = Contamination(one)
    assert [item.reason for item in study.conclude(study.parts(), 1e-3)] == [
        "No cosmology of other.shifted lies well inside the prior."
    ]


def test_theory_agrees_with_the_mocks_and_sees_a_fault_in_either(sound):
    evidence = observing(sound)
    one = subject(evidence, "gaussian")
    study = Theory(one)
    parts = [work() for _, work in study.parts()]

    def passed():
        return [
            check.passed for check in list(study.conclude(parts, 1e-3)) if hasattr(check, "passed")
        ]

    assert passed() == [True, True]
    likelihood = one.likelihood
    for kind in "shifted", "halved":
        one.likelihood = fault_of(kind, sound, "gaussian")(likelihood)
        assert passed() == [True, False]
    evidence.vectors[:] *= 1.15
    assert not passed()[0]


@pytest.mark.parametrize(
    ("change", "key", "words"),
    [
        ({"validation": {"recovery": "fiducial"}}, "validation.recovery", "is built from"),
        ({"validation": {"recovery": "varied"}}, "validation.recovery", "several cosmologies"),
        ({"validation": {"contaminations": ["other.baryon"]}}, "validation.contaminations", "mean"),
        ({"validation": {"theory": "nueral"}}, "validation.theory", 'mean "neural"'),
        ({"validation": {"theory": "neural"}, "inference": {}}, "validation.theory", "E-mode"),
        ({"inference": {"test_suite": "other"}}, "inference.test_suite", "varies no inferred"),
        ({"inference": {"test_suite": "varied"}}, "inference.test_suite", "part of the likelihood"),
    ],
)
def test_checks_that_could_test_nothing_are_refused(tmp_path, change, key, words):
    assert words in problems_of(tmp_path, **sections(tmp_path) | change)[key]


def test_the_curve_against_skies_ends_at_the_analysis_and_no_worse_than_it_starts(sound):
    tables = load(sound[1]).summary["tables"]
    (few, whole), forecasts = tables["sky_curve"], tables["test_posteriors"]
    assert (few["analysis"], few["skies"]) == ("neural", 16)
    assert whole["skies"] == len(set(evidence_of(*sound).plan.analyses["neural"].scattered.skies))
    assert whole.items() >= forecasts[0].items()
    assert few["median FoM"] != whole["median FoM"] > 0.8 * few["median FoM"]
    # Both likelihoods see the same spectra, and the observation is a typical mock.
    std = load(sound[1]).summary["analyses"]["neural"]["parameters"]["S8"]["std"]
    assert whole["median FoM"] == pytest.approx(1 / std, rel=0.35)
    assert whole["median FoM"] == pytest.approx(forecasts[1]["median FoM"], rel=0.35)
    assert abs(whole["bias of S8"]) < 0.4
