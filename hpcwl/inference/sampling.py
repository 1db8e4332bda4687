"""Posterior sampling with emcee, until the chain has converged or the steps run out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import emcee
import numpy as np
from scipy.optimize import minimize

from hpcwl.arrays import Flags, Floats
from hpcwl.distributions import Distribution
from hpcwl.inference.priors import LogLikelihood, evaluate, from_unit_cube

_PRIOR_DRAWS_PER_WALKER = 128
_MIN_STEPS_BETWEEN_CHECKS = 100
_BURN_IN_FRACTION = 0.2
# The largest relative change of the autocorrelation time between checks that counts as stable.
_STABLE = 0.1
# How far a walker's best log posterior may stay below the typical one of the leading walker.
_STRANDED_GAP = 10.0


@dataclass(frozen=True)
class Chain:
    """Thinned samples (n, p) after burn-in. `steps` counts all the steps of one walker."""

    samples: Floats
    log_posterior: Floats
    steps: int
    autocorrelation_steps: Floats
    effective_samples: float
    converged: bool
    history: tuple[tuple[int, float], ...] = ()  # The steps and the longest such time, by check.


def _log_posterior(
    log_likelihood: LogLikelihood, priors: Sequence[Distribution], points: Floats
) -> Floats:
    values = np.sum([prior.log_density(x) for prior, x in zip(priors, points.T, strict=True)], 0)
    inside = values > -np.inf
    if inside.any():
        values[inside] += evaluate(log_likelihood, points[inside])
    return values


def _starting_points(
    log_likelihood: LogLikelihood,
    priors: Sequence[Distribution],
    walkers: int,
    rng: np.random.Generator,
) -> Floats:
    """Resample prior draws by their likelihood, without replacement (the Gumbel top-k trick)."""
    draws = from_unit_cube(priors, rng.random((_PRIOR_DRAWS_PER_WALKER * walkers, len(priors))))
    keys = evaluate(log_likelihood, draws) + rng.gumbel(size=len(draws))
    possible = np.count_nonzero(keys > -np.inf)
    if possible < walkers:
        raise ValueError(
            f"The likelihood is zero at all but {possible} of {len(draws)} prior draws, too few "
            f"to start {walkers} walkers. Narrow the priors to where it is defined."
        )
    return draws[np.argsort(keys)[-walkers:]]


def _stranded(log_posterior: Floats) -> Flags:
    """Mark walkers that never came near the leader in the later half of (steps, walkers)."""
    recent = log_posterior[len(log_posterior) // 2 :]
    return recent.max(axis=0) < np.median(recent, axis=0).max() - _STRANDED_GAP


def _rescue(
    points: Floats,
    stranded: Flags,
    log_posterior: LogLikelihood,
    priors: Sequence[Distribution],
    rng: np.random.Generator,
) -> Floats:
    """Move stranded walkers next to healthy ones."""
    hosts = rng.choice(points[~stranded], len(points))
    # A short step towards a prior draw keeps walkers distinct, and inside the prior.
    moved = hosts + 1e-4 * (from_unit_cube(priors, rng.random(points.shape)) - hosts)
    return np.where((stranded & (log_posterior(moved) > -np.inf))[:, None], moved, points)


def _autocorrelation_steps(chain: Floats) -> Floats:
    """The autocorrelation time of each parameter of (steps, walkers, p).

    Emcee's estimate centres each walker on its own mean, and so misses walkers that sit in
    different modes. The scatter of those means gives a second estimate; the longer one counts.
    """
    if not np.ptp(chain, axis=0).all():
        return np.full(chain.shape[2], np.inf)
    within = emcee.autocorr.integrated_time(chain, tol=0)
    between = len(chain) * chain.mean(axis=0).var(axis=0) / chain.var(axis=(0, 1))
    return np.maximum(np.maximum(within, between), 1)


def _summarise(sampler: emcee.EnsembleSampler, steps: int, times: float, before: Floats) -> Chain:
    """Judge the run since the last restart, given the previous autocorrelation times."""
    burn_in = int(_BURN_IN_FRACTION * sampler.iteration)
    chain, log_posterior = sampler.get_chain()[burn_in:], sampler.get_log_prob()[burn_in:]
    tau = _autocorrelation_steps(chain)
    longest = tau.max()
    converged = (
        len(chain) >= times * longest
        and abs(before.max() / longest - 1) < _STABLE
        and not _stranded(log_posterior).any()
    )
    thin = max(1, int(min(tau.min(), len(chain)) / 2))
    return Chain(
        samples=chain[::-thin][::-1].reshape(-1, chain.shape[2]).copy(),
        log_posterior=log_posterior[::-thin][::-1].flatten(),
        steps=steps,
        autocorrelation_steps=tau,
        effective_samples=float(log_posterior.size / longest),
        converged=bool(converged),
    )


def sample_posterior(
    log_likelihood: LogLikelihood,
    priors: Sequence[Distribution],
    rng: np.random.Generator,
    *,
    walkers: int = 128,
    max_steps: int = 20_000,
    autocorrelation_times: float = 50,
) -> Chain:
    """Sample the posterior of a likelihood that maps points (n, p) to log densities (n,).

    Stops once the chain after burn-in is `autocorrelation_times` long and that estimate is
    stable, or else at `max_steps` with `converged` false. The likelihood is only ever called
    inside the priors.
    """
    if walkers < 2 * len(priors) + 2:
        raise ValueError(
            f"{walkers} walkers cannot explore {len(priors)} parameters. "
            f"Use at least {2 * len(priors) + 2}."
        )
    if max_steps < 1 or autocorrelation_times <= 0:
        raise ValueError(
            f"max_steps is {max_steps} and autocorrelation_times is {autocorrelation_times}; "
            "both must be positive."
        )
    log_posterior = partial(_log_posterior, log_likelihood, priors)
    # Steps of one whole difference between walkers carry them from one mode to another.
    moves = [(emcee.moves.DEMove(sigma=0.3), 0.9), (emcee.moves.DEMove(gamma0=1.0), 0.1)]
    sampler = emcee.EnsembleSampler(
        walkers, len(priors), log_posterior, moves=moves, vectorize=True
    )
    # Emcee's own wrapper prints the walkers when it is interrupted, which would unblind a run.
    sampler.log_prob_fn = log_posterior
    state = emcee.State(
        _starting_points(log_likelihood, priors, walkers, rng),
        random_state=np.random.RandomState(rng.integers(2**32)).get_state(),
    )
    steps, tau, history = 0, np.full(len(priors), np.inf), []
    while True:
        block = min(max(_MIN_STEPS_BETWEEN_CHECKS, sampler.iteration // 5), max_steps - steps)
        state = sampler.run_mcmc(state, block, skip_initial_state_check=True)
        steps += block
        chain = _summarise(sampler, steps, autocorrelation_times, tau)
        if np.isfinite(longest := float(chain.autocorrelation_steps.max())):
            history.append((steps, longest))
        if chain.converged or steps == max_steps:
            return replace(chain, history=tuple(history))
        tau = chain.autocorrelation_steps
        stranded = _stranded(sampler.get_log_prob())
        if stranded.any():
            # Moving walkers breaks detailed balance, so everything before it is discarded.
            points = _rescue(state.coords, stranded, log_posterior, priors, rng)
            state = emcee.State(points, random_state=state.random_state)
            sampler.reset()


def best_fit(
    log_likelihood: LogLikelihood, priors: Sequence[Distribution], start: Floats, scale: Floats
) -> Floats:
    """The maximum of the posterior, sought from `start` in steps of about `scale`."""
    found = minimize(
        lambda step: -_log_posterior(log_likelihood, priors, (start + scale * step)[None])[0],
        np.zeros(len(start)),
        method="Nelder-Mead",
        options={"initial_simplex": 0.2 * np.eye(len(start) + 1, len(start), k=-1)},
    )
    return start + scale * found.x
