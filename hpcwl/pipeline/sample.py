"""The `sample` stage: dedicated ranks share out whole chains."""

from functools import partial
from typing import Any

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import refuse
from hpcwl.formats.chains import merged, remove_chain, write_chain
from hpcwl.inference.gaussian import GaussianLikelihood
from hpcwl.inference.priors import with_derived
from hpcwl.inference.sampling import Chain, best_fit, sample_posterior
from hpcwl.parallel.world import Team
from hpcwl.pipeline.analyses import AnalysisPlan
from hpcwl.pipeline.folder import RunFolder
from hpcwl.pipeline.models import Model, digest
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.progress import pool_with_progress
from hpcwl.streams import stream

# Raise this with any change to the code that gives other chains for the same likelihood.
SAMPLING_NUMERICS = 1


def sample(plan: Plan, observed: Floats, blind: bool, folder: RunFolder, team: Team) -> None:
    """Run the chains whose model, observation, priors, settings or blinding have changed."""

    def identity(analysis: AnalysisPlan) -> dict[str, Any]:
        members = Model.load(folder / "models", analysis.name).members
        options = analysis.options.model_dump_json(exclude={"test_suite", "training_seed"})
        posterior = digest(SAMPLING_NUMERICS, members, observed, options)
        return {
            "posterior": posterior,
            "inputs": folder.chain_inputs(analysis.name),
            "blind": blind,
        }

    def stale() -> list[str]:
        present = (path.stem for path in (folder / "chains").glob("*.txt"))
        for name, other in merged(plan.analyses, present):
            cause = f'is an earlier chain, which GetDist would merge with that of "{name}".'
            raise refuse(folder / f"chains/{other}.txt", cause, "Rename, move or delete it.")
        names = [
            name
            for name, analysis in plan.analyses.items()
            if not identity(analysis).items() <= folder.chain_record(name).items()
        ]
        if names:
            folder.withdraw_report()
        return names

    names = team.from_root(stale)
    with pool_with_progress(team, "chains", len(names)) as pool:

        def work(name: str) -> None:
            # The record goes first and returns last, so that it never vouches for another chain.
            (folder / f"chains/{name}.json").unlink(missing_ok=True)
            record = run_chain(plan, plan.analyses[name], observed, blind, folder)
            folder.write(f"chains/{name}", identity(plan.analyses[name]) | record)
            pool.advance(1)

        pool.map(work, names)


def run_chain(
    plan: Plan, analysis: AnalysisPlan, observed: Floats, blind: bool, folder: RunFolder
) -> dict[str, Any]:
    options, prior, model = (
        analysis.options,
        analysis.prior,
        Model.load(folder / "models", analysis.name),
    )
    likelihood, summary = model.likelihood(), model.summarise(observed)
    log_likelihood = prior.of_free(
        partial(likelihood.log_likelihood, summary, averaged=plan.averaged)
    )
    chain = sample_posterior(
        log_likelihood,
        prior.distributions,
        stream(plan.deck.seed, analysis.name, "chain"),
        walkers=options.walkers,
        max_steps=options.max_steps,
        autocorrelation_times=options.autocorrelation_times,
    )
    root = folder / f"chains/{analysis.name}"
    if blind:  # Even a centred chain would show its place, by the prior's edges and by sigma_8.
        remove_chain(root)
    else:
        ranges = {name: (one.low, one.high) for name, one in prior.free.items()}
        write_chain(root, with_derived(prior, chain.samples), chain.log_posterior, ranges)
    size = 0 if blind else root.with_suffix(".txt").stat().st_size
    record = _diagnostics(chain) | {
        "bytes": size,
        "parameters": list(prior.free),
        "averaged": plan.averaged,
    }
    if not isinstance(likelihood, GaussianLikelihood):
        return record | {
            "stacking_weights": likelihood.stacking_weights.tolist(),
            "tempering_power": likelihood.power,
        }
    start = chain.samples[chain.log_posterior.argmax()]
    best = best_fit(log_likelihood, prior.distributions, start, chain.samples.std(axis=0))
    chi_squared = float(likelihood.chi_squared(summary, prior.complete(best[None]))[0])
    # A Gaussian prior adds as much information as its parameter takes.
    fitted = sum(options.priors[name].normal is None for name in prior.free)
    return record | {
        "chi_squared": chi_squared,
        "p_value": likelihood.p_value(chi_squared, fitted),
        "best_fit": None if blind else dict(zip(prior.free, best.tolist(), strict=True)),
        "left_out_error": float(likelihood.left_out_error),
        "noise_share": float(likelihood.noise_share),
    }


def _diagnostics(chain: Chain) -> dict[str, Any]:
    slowest = float(np.max(chain.autocorrelation_steps))
    return {
        "converged": bool(chain.converged),
        "steps": chain.steps,
        "autocorrelation_steps": slowest if np.isfinite(slowest) else None,
        "autocorrelation_history": chain.history,
        "effective_samples": float(np.nan_to_num(chain.effective_samples)),
        "covariance": np.atleast_2d(np.cov(chain.samples.T)).tolist(),
    }
