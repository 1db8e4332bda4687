"""Training the likelihood and sampling its posterior, beside sbi's neural likelihood estimation."""

import time
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import emcee
import numpy as np
import torch

from hpcwl.distributions import Uniform
from hpcwl.formats import store
from hpcwl.inference.density import train_member
from hpcwl.inference.likelihood import MEMBERS, StackedLikelihood
from hpcwl.inference.sampling import sample_posterior
from hpcwl.pipeline.models import Model
from hpcwl.pipeline.plan import make_plan
from speed.commands import hpcwl
from speed.timing import Row, memory_kept, present

EFFECTIVE_SAMPLES = 10_000
SBI_CHAINS, SBI_STEPS, SBI_WARM_UP = 200, 30, 10


def posterior(deck: Path) -> Iterator[Row]:
    """On the summaries of a deck's first analysis. Losses are on its test skies."""
    if not present("sbi"):
        return
    folder = Path("runs") / deck.stem
    hpcwl("run", deck, "-o", folder, "--until", "train")
    plan = make_plan(deck)
    analysis = next(iter(plan.analyses.values()))
    vectors = store.vectors(folder / "mocks.h5", np.arange(plan.mock_count))
    summarise = Model.load(folder / "models", analysis.name).summarise
    mocks = analysis.for_likelihood
    (x, theta), (x_test, theta_test) = (
        (summarise(plan.vectors_of(one, vectors), one.skies), one.values(analysis.parameters))
        for one in (mocks, analysis.tests)
    )
    observed = x_test[np.argmin(np.sum(((theta_test - theta.mean(0)) / theta.std(0)) ** 2, 1))]
    low, high, rng = theta.min(0), theta.max(0), np.random.default_rng(0)

    torch.optim.Adam([torch.zeros(1)])  # Its imports would count against whichever came first.
    start, skies = time.process_time(), mocks.skies
    ours = StackedLikelihood([train_member(m, x, theta, skies, rng, device="cpu") for m in MEMBERS])
    chain = sample_posterior(
        partial(ours.log_likelihood, observed),
        [Uniform(*ends) for ends in zip(low, high, strict=True)],
        rng,
        autocorrelation_times=EFFECTIVE_SAMPLES / 128,
    )
    ours_s = time.process_time() - start
    assert chain.effective_samples >= EFFECTIVE_SAMPLES

    tensors = (torch.tensor(one).float() for one in (theta, x, observed, low, high))
    with memory_kept(), TemporaryDirectory() as logs, chdir(logs), redirect_stdout(StringIO()):
        theirs, theirs_s = _by_sbi(*tensors)
    test_x, test_theta = torch.tensor(x_test).float(), torch.tensor(theta_test).float()
    losses = -ours.log_density(x_test, theta_test).mean(), theirs.loss(test_x, test_theta).mean()
    work = f"The likelihood of {len(x)} mocks, and {EFFECTIVE_SAMPLES:,} effective samples"
    yield Row(work, ours_s, "sbi", theirs_s, 3, "test loss {:.2f}; {:.2f}".format(*losses))


def _by_sbi(theta, x, observed, low, high) -> tuple[torch.nn.Module, float]:
    """Its default flow, and its quickest sampler, whose time is multiplied up from a short run."""
    from sbi.inference import NLE
    from sbi.inference.posteriors.posterior_parameters import MCMCPosteriorParameters
    from sbi.utils import BoxUniform

    torch.manual_seed(0)
    start, inference = time.process_time(), NLE(BoxUniform(low, high), show_progress_bars=False)
    estimator = inference.append_simulations(theta, x).train()
    trained = time.process_time()
    options = MCMCPosteriorParameters(
        "slice_np_vectorized", thin=1, warmup_steps=SBI_WARM_UP, num_chains=SBI_CHAINS
    )
    sampler = inference.build_posterior(posterior_parameters=options)
    sampler.sample((SBI_CHAINS * SBI_STEPS,), observed, show_progress_bars=False)
    step_s = (time.process_time() - trained) / (SBI_STEPS + SBI_WARM_UP + 50)
    chains = sampler.posterior_sampler.get_samples(group_by_chain=True)[:, SBI_WARM_UP:]
    longest = max(emcee.autocorr.integrated_time(chains.swapaxes(0, 1), tol=0).max(), 1)
    steps = 50 + SBI_WARM_UP + EFFECTIVE_SAMPLES * longest / SBI_CHAINS
    return estimator, trained - start + steps * step_s
