"""The `sample` stage: dedicated ranks share out whole chains."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.formats.chains import write_chain
from hpcwl.formats.files import require_version, write_json
from hpcwl.inference.gaussian import GaussianLikelihood
from hpcwl.inference.sampling import best_fit, sample_posterior
from hpcwl.parallel.world import Team
from hpcwl.pipeline.analyses import AnalysisPlan
from hpcwl.pipeline.models import Model, digest
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.progress import pool_with_progress
from hpcwl.pipeline.resume import withdraw_report
from hpcwl.pipeline.suites import Mocks
from hpcwl.streams import stream

FORMAT_VERSION = 1


def sample(plan: Plan, observed: Floats, folder: Path, team: Team) -> None:
    """Run the chains whose model, observation, priors or settings have changed."""

    def stale() -> list[str]:
        return [
            name
            for name, analysis in plan.analyses.items()
            if diagnostics(folder, name).get("fingerprint")
            != _fingerprint(analysis, observed, folder)
        ]

    names = team.from_root(stale)
    averaged = len(plan.observation.rows) if isinstance(plan.observation, Mocks) else 1
    with pool_with_progress(team, "chains", len(names)) as pool:

        def work(name: str) -> None:
            _run_chain(plan.analyses[name], observed, averaged, folder, plan.deck.seed)
            pool.advance(1)

        pool.map(work, names)


def diagnostics(folder: Path, analysis: str) -> dict[str, Any]:
    """What the sampler recorded beside a finished chain; empty if there is none."""
    path = folder / "chains" / f"{analysis}.json"
    if not (path.exists() and path.with_suffix(".txt").exists()):
        return {}
    record = json.loads(path.read_text())
    require_version(path, record.get("format_version"), FORMAT_VERSION)
    return record


def _fingerprint(analysis: AnalysisPlan, observed: Floats, folder: Path) -> str:
    members = Model.load(folder / "models", analysis.name).members
    return digest(members, observed, analysis.options.model_dump_json())


def _run_chain(
    analysis: AnalysisPlan, observed: Floats, averaged: int, folder: Path, seed: int
) -> None:
    options, model = analysis.options, Model.load(folder / "models", analysis.name)
    likelihood, summary = model.likelihood(), model.summarise(observed)
    fixed = {name: prior.fixed for name, prior in options.priors.items() if prior.fixed is not None}
    free = {name: prior.distribution for name, prior in options.priors.items() if name not in fixed}

    def with_fixed(points: Floats) -> Floats:
        columns = dict(zip(free, points.T, strict=True)) | fixed
        return np.column_stack(np.broadcast_arrays(*(columns[name] for name in model.parameters)))

    def log_likelihood(points: Floats) -> Floats:
        if isinstance(likelihood, GaussianLikelihood):
            return likelihood.log_likelihood(summary, with_fixed(points), averaged)
        return likelihood.log_likelihood(summary, with_fixed(points))

    chain = sample_posterior(
        log_likelihood,
        list(free.values()),
        stream(seed, analysis.name, "chain"),
        walkers=options.walkers,
        max_steps=options.max_steps,
        autocorrelation_times=options.autocorrelation_times,
    )
    samples = dict(zip(free, chain.samples.T, strict=True))
    root = folder / "chains" / analysis.name
    # The record goes first and returns last, so that it never vouches for another chain.
    withdraw_report(folder)
    root.with_suffix(".json").unlink(missing_ok=True)
    ranges = {name: (prior.low, prior.high) for name, prior in free.items()}
    write_chain(root, samples | _derived(samples, fixed), chain.log_posterior, ranges)
    slowest = float(np.max(chain.autocorrelation_steps))
    record = {
        "format_version": FORMAT_VERSION,
        "fingerprint": _fingerprint(analysis, observed, folder),
        "converged": bool(chain.converged),
        "steps": chain.steps,
        "autocorrelation_steps": slowest if np.isfinite(slowest) else None,
        "effective_samples": float(np.nan_to_num(chain.effective_samples)),
    }
    if isinstance(likelihood, GaussianLikelihood):
        best = best_fit(log_likelihood, list(free.values()), chain)
        chi_squared = float(likelihood.chi_squared(summary, with_fixed(best[None]))[0])
        # A Gaussian prior adds as much information as its parameter takes.
        fitted = sum(options.priors[name].normal is None for name in free)
        record |= {"chi_squared": chi_squared, "p_value": likelihood.p_value(chi_squared, fitted)}
        record["best_fit"] = dict(zip(free, best.tolist(), strict=True))
        record |= {key: float(model.weights()[0][key]) for key in ("left_out_error", "noise_share")}
    else:
        record["stacking_weights"] = likelihood.stacking_weights.tolist()
    write_json(root.with_suffix(".json"), record)


def _derived(samples: dict[str, Floats], fixed: dict[str, float]) -> dict[str, Floats]:
    """Whichever of S8 and sigma_8 follows from the other and Omega_m."""
    known = samples | fixed
    if "Omega_m" not in known or ("S8" in samples) == ("sigma_8" in samples):
        return {}
    ratio = np.sqrt(known["Omega_m"] / 0.3)
    return (
        {"sigma_8": samples["S8"] / ratio}
        if "S8" in samples
        else {"S8": samples["sigma_8"] * ratio}
    )
