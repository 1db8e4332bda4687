from functools import partial

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal, norm

from hpcwl.distributions import Uniform
from hpcwl.inference.compression import compress, train_linear
from hpcwl.inference.density import MEMBERS, train_member
from hpcwl.inference.likelihood import StackedLikelihood
from hpcwl.inference.sampling import sample_posterior


def train(name, summaries, parameters, skies, seed=0, **options):
    rng = np.random.default_rng(seed)
    return train_member(name, summaries, parameters, skies, rng, device="cpu", **options)


def ensemble(*data, **options):
    return [train(name, *data, seed=seed, **options) for seed, name in enumerate(MEMBERS)]


def skewed_suite(rng, features, sky_count=100, per_sky=6):
    skies = np.repeat(np.arange(sky_count), per_sky)
    parameters = rng.uniform(1, 2, (sky_count, 2))[skies]
    noise = rng.exponential(0.1, (len(skies), features)).cumsum(axis=1)
    return parameters[:, np.arange(features) % 2] ** 2 + noise, parameters, skies


def test_whole_chain_recovers_a_linear_gaussian_posterior():
    rng = np.random.default_rng(0)
    response = np.array([np.ones(12), np.linspace(0, 2, 12)])
    covariance = 0.03 * 0.5 ** np.abs(np.subtract.outer(range(12), range(12)))

    def suite():
        skies = np.repeat(np.arange(400), 8)
        parameters = rng.uniform(-1, 1, (400, 2))[skies]
        noise = rng.multivariate_normal(np.zeros(12), covariance, len(skies))
        return parameters @ response + noise, parameters, skies

    compressor = train_linear(*suite(), np.zeros(12, dtype=int), rng)
    vectors, parameters, skies = suite()
    likelihood = StackedLikelihood(ensemble(compress(compressor, vectors), parameters, skies))
    observed = rng.multivariate_normal([0.2, -0.1] @ response, covariance)
    log_likelihood = partial(likelihood.log_likelihood, compress(compressor, observed))
    chain = sample_posterior(log_likelihood, [Uniform(-1, 1)] * 2, rng)

    exact = np.linalg.inv(response @ np.linalg.solve(covariance, response.T))
    mean, std = exact @ response @ np.linalg.solve(covariance, observed), np.sqrt(np.diag(exact))
    assert chain.converged
    assert np.all(np.abs(chain.samples.mean(axis=0) - mean) < 0.15 * std)
    np.testing.assert_allclose(chain.samples.std(axis=0), std, rtol=0.1)
    assert np.corrcoef(chain.samples.T)[0, 1] == pytest.approx(exact[0, 1] / std.prod(), abs=0.03)


def test_small_suites_with_shared_noise_are_calibrated():
    rng = np.random.default_rng(1)
    grid = np.stack(np.meshgrid(np.linspace(0.505, 0.995, 50), np.linspace(-0.95, 0.95, 20)), -1)
    grid = grid.reshape(-1, 2)

    def suite(sky_count, per_sky):
        skies = np.repeat(np.arange(sky_count), per_sky)
        parameters = rng.uniform([0.5, -1], [1, 1], (sky_count, 2))[skies]
        amplitude, alignment = parameters.T
        noise = rng.normal(size=(sky_count, 2))[skies] + 1.5 * rng.normal(size=(len(skies), 2))
        mean = np.c_[amplitude**2.5 * (1 - 0.1 * alignment) ** 2, alignment * amplitude]
        return mean + noise * amplitude[:, None] * [0.04, 0.1], parameters, skies

    distances = []
    for _ in range(6):
        likelihood = StackedLikelihood(ensemble(*suite(60, 10)))
        for summary, truth in zip(*suite(250, 1)[:2], strict=True):
            posterior = np.exp(likelihood.log_likelihood(summary, grid))
            below = np.clip((truth[0] - grid[:, 0]) / 0.01 + 0.5, 0, 1)
            distances.append(abs(np.average(below, weights=posterior) - 0.5))
    # Three standard errors of 1500 test mocks and six training suites.
    assert np.mean(np.array(distances) < 0.34) == pytest.approx(0.68, abs=0.045)
    assert np.mean(np.array(distances) < 0.475) == pytest.approx(0.95, abs=0.022)


@pytest.mark.parametrize("features", [1, 4])
@pytest.mark.parametrize("name", MEMBERS)
def test_members_learn_skewed_noise_and_numpy_agrees_with_zuko(name, features):
    summaries, parameters, skies = skewed_suite(np.random.default_rng(2), features)
    member = train(name, summaries, parameters, skies, max_epochs=30)
    held_out = np.isin(skies, member["held_out_skies"])
    values = StackedLikelihood([member]).log_density(summaries[held_out], parameters[held_out])
    assert -values.mean() == pytest.approx(member["held_out_loss"], abs=1e-5)
    if name.startswith("mdn") or features > 1:  # An affine flow of one feature stays Gaussian.
        baseline = train(name, summaries, parameters, skies, max_epochs=0)
        assert member["held_out_loss"] < baseline["held_out_loss"] - 0.01


def test_stack_is_a_normalised_mixture_weighted_by_held_out_loss():
    members = ensemble(*skewed_suite(np.random.default_rng(3), 1), max_epochs=40)
    likelihood = StackedLikelihood(members)
    weights = np.exp([-member["held_out_loss"] for member in members])
    np.testing.assert_allclose(likelihood.stacking_weights, weights / weights.sum())
    summaries, parameters = np.linspace(0, 8, 4001)[:, None], np.full((4001, 2), 1.8)
    density = np.exp(likelihood.log_density(summaries, parameters))
    parts = [StackedLikelihood([m]).log_density(summaries, parameters) for m in members]
    np.testing.assert_allclose(density, likelihood.stacking_weights @ np.exp(parts), atol=1e-12)
    assert density.sum() * 0.002 == pytest.approx(1, abs=1e-4)


def test_a_stack_is_tempered_by_its_held_out_skies_unless_that_is_turned_off():
    rng, skies = np.random.default_rng(7), np.arange(3000) // 10
    parameters = rng.uniform(-1, 1, (3000, 2))
    noise = rng.normal(0, 0.02, (3000, 2))
    plain = train("maf2", parameters + noise, parameters, skies, max_epochs=0)
    assert StackedLikelihood([plain]).power > 0.9  # Its 600 held-out mocks scatter by 4%.
    noise[np.isin(skies, plain["held_out_skies"])] *= 2
    data = parameters + noise, parameters
    on, off = (
        StackedLikelihood([train("maf2", *data, skies, max_epochs=0, tempered=flag)])
        for flag in (True, False)
    )
    assert on.power == pytest.approx(1 / 4, rel=0.15)
    np.testing.assert_allclose(on.log_likelihood(*data), on.power * off.log_likelihood(*data))


def test_scatter_that_grows_with_a_parameter_is_learnt():
    rng = np.random.default_rng(4)
    parameters = rng.uniform(-1, 1, (2000, 1))
    scatter = 0.1 * np.exp(0.7 * parameters)
    summaries = rng.normal(parameters**3, scatter)
    member = train("maf2", summaries, parameters, np.arange(2000) // 10)
    learnt = StackedLikelihood([member]).log_density(summaries, parameters)
    exact = norm.logpdf(summaries, parameters**3, scatter)[:, 0]
    assert np.mean(np.abs(learnt - exact)) < 0.08


def test_many_nearly_collinear_summaries():
    rng = np.random.default_rng(5)
    response = np.tile(np.eye(4), 7)
    covariance = 0.01 * response.T @ response + 1e-7 * np.eye(28)
    parameters = rng.uniform(-1, 1, (6000, 4))
    noise = rng.multivariate_normal(np.zeros(28), covariance, 6000)
    summaries = parameters @ response + noise
    members = ensemble(summaries[:5000], parameters[:5000], np.arange(5000) // 10, max_epochs=2)
    learnt = StackedLikelihood(members).log_density(summaries[5000:], parameters[5000:])
    assert abs(np.mean(multivariate_normal(cov=covariance).logpdf(noise[5000:]) - learnt)) < 0.15


def test_units_constants_and_copies_do_not_change_the_posterior():
    summaries, parameters, skies = skewed_suite(np.random.default_rng(6), 2)
    plain = StackedLikelihood(ensemble(summaries, parameters, skies, max_epochs=5))
    changed = np.c_[np.full(600, 3.0), summaries * [1e-16, 1], 2 * summaries[:, 1]]
    members = ensemble(changed, parameters * [70, 1e-16], skies, max_epochs=5)
    assert np.sum(~members[0]["input_varies"]) == 1
    near = parameters[0] + np.linspace(-0.03, 0.03, 9)[:, None]
    difference = StackedLikelihood(members).log_likelihood(
        changed[0], near * [70, 1e-16]
    ) - plain.log_likelihood(summaries[0], near)
    assert np.ptp(difference) < 1e-3


def test_held_out_skies_do_not_enter_the_fit():
    summaries, parameters, skies = skewed_suite(np.random.default_rng(7), 2)
    before = train("maf2", summaries, parameters, skies, max_epochs=0)
    summaries[np.isin(skies, before["held_out_skies"])] += 5
    after = train("maf2", summaries, parameters, skies, max_epochs=0)
    assert after.pop("held_out_loss") > before.pop("held_out_loss") + 100
    np.testing.assert_allclose(after.pop("unseen_summaries"), before.pop("unseen_summaries") + 5)
    np.testing.assert_equal(after, before)


@pytest.mark.parametrize("name", MEMBERS)
def test_training_depends_on_its_generator_alone(name):
    data = skewed_suite(np.random.default_rng(8), 2)
    state = torch.get_rng_state()
    first = train(name, *data, max_epochs=3)
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    np.testing.assert_equal(train(name, *data, max_epochs=3), first)
    assert train(name, *data, seed=1, max_epochs=3)["held_out_loss"] != first["held_out_loss"]


def test_tiny_suite_survives_saving_and_a_distant_observation(tmp_path):
    summaries, parameters, skies = skewed_suite(np.random.default_rng(9), 4, 4, 4)
    members = ensemble(summaries, parameters, skies, max_epochs=3)
    for index, member in enumerate(members):
        np.savez(tmp_path / f"{index}.npz", **member)
    loaded = [dict(np.load(tmp_path / f"{i}.npz", allow_pickle=False)) for i in range(4)]
    distant = summaries[0] + 50 * summaries.std(axis=0)
    values = StackedLikelihood(loaded).log_likelihood(distant, parameters)
    assert np.isfinite(values).all()
    np.testing.assert_allclose(
        values, StackedLikelihood(members).log_likelihood(distant, parameters)
    )


def test_bad_input_is_refused():
    rng = np.random.default_rng(10)
    summaries, parameters, skies = skewed_suite(rng, 2, 20)
    members = [
        train("maf2", summaries, parameters, skies, max_epochs=0, split_seed=s) for s in (0, 1)
    ]
    with pytest.raises(ValueError, match="same split_seed"):
        StackedLikelihood(members)
    with pytest.raises(ValueError, match="NaN"):
        StackedLikelihood(members[:1]).log_likelihood([1.0, np.nan], parameters)
    with pytest.raises(ValueError, match="mdn2, mdn3"):
        train("nsf", summaries, parameters, skies)
    with pytest.raises(ValueError, match="too few for the covariance of 28"):
        train("maf2", *skewed_suite(rng, 28, 4, 4))
    summaries[5, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        train("maf2", summaries, parameters, skies)


@pytest.mark.parametrize("name", ["mdn3", "maf2"])
def test_draws_follow_the_density(name):
    summaries, parameters, skies = skewed_suite(np.random.default_rng(2), 2)
    likelihood = StackedLikelihood([train(name, summaries, parameters, skies, max_epochs=30)])
    axis = np.linspace(1.9, 4.2, 240)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    at = np.full_like(grid, 1.5)
    density = np.exp(likelihood.log_density(grid, at))
    residuals = likelihood.residuals(grid, at)
    drawn = likelihood.draw_residuals(at, np.random.default_rng(0))
    for corner in [-0.5, 9], [9, -0.5], [0, 0], [1, -1], [1.5, 1.5]:
        expected = np.average((residuals < corner).all(1), weights=density)
        assert (drawn < corner).all(1).mean() == pytest.approx(expected, abs=0.012)
