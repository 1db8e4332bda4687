import subprocess
import sys

import numpy as np
import pytest
import torch

from hpcwl.inference.compression import compress, train_linear, train_moped, train_neural

ENTRIES = 30
RESPONSE = np.array([np.ones(ENTRIES), np.linspace(-1, 1, ENTRIES)])
COVARIANCE = 0.1 * 0.8 ** np.abs(np.subtract.outer(range(ENTRIES), range(ENTRIES)))
IDEAL_ERRORS = np.sqrt(np.diag(np.linalg.inv(RESPONSE @ np.linalg.solve(COVARIANCE, RESPONSE.T))))


def suite(rng, sky_count=60, per_sky=10):
    skies = np.repeat(np.arange(sky_count), per_sky)
    parameters = rng.uniform(-1, 1, (sky_count, 2))[skies]
    noise = rng.multivariate_normal(np.zeros(ENTRIES), COVARIANCE, len(skies))
    return parameters @ RESPONSE + noise, parameters, skies


def fisher_errors(weights, response, covariance):
    """The errors that a linear compressor's summaries allow at the origin."""
    matrix = compress(weights, np.eye(len(covariance))) - compress(weights, 0 * covariance[0])
    slope = response @ matrix
    fisher = slope @ np.linalg.solve(matrix.T @ covariance @ matrix, slope.T)
    return np.sqrt(np.diag(np.linalg.inv(fisher)))


def linear(vectors, parameters, skies, seed=0):
    groups = np.arange(vectors.shape[1]) // ENTRIES
    return train_linear(vectors, parameters, skies, groups, np.random.default_rng(seed))


def neural(vectors, parameters, skies, seed=0, **options):
    options = {"device": "cpu", "hidden": (16, 16, 8, 8), "max_epochs": 5} | options
    return train_neural(vectors, parameters[:, 0], skies, np.random.default_rng(seed), **options)


both = pytest.mark.parametrize("train", [linear, neural])


def test_linear_compression_keeps_the_information_of_a_curved_model():
    vectors, parameters, skies = suite(np.random.default_rng(0))
    # Cancelling this curvature, which resembles the signal, would cost much of the information.
    vectors += parameters[:, :1] ** 2 * (1 + 0.3 * RESPONSE[1] ** 2)
    errors = fisher_errors(linear(vectors, parameters, skies), RESPONSE, COVARIANCE)
    np.testing.assert_allclose(errors, IDEAL_ERRORS, rtol=0.1)


def test_long_groups_of_noise_that_identify_the_sky_do_no_harm():
    rng = np.random.default_rng(1)
    vectors, parameters, skies = suite(rng)
    junk = rng.normal(size=(60, 700))[skies] + rng.normal(size=(600, 700))
    groups = np.repeat([0, 1, 2], [ENTRIES, 50, 650])
    weights = train_linear(np.hstack([vectors, junk]), parameters, skies, groups, rng)
    covariance = 2 * np.eye(ENTRIES + 700)
    covariance[:ENTRIES, :ENTRIES] = COVARIANCE
    errors = fisher_errors(weights, np.pad(RESPONSE, ((0, 0), (0, 700))), covariance)
    np.testing.assert_allclose(errors, IDEAL_ERRORS, rtol=0.15)


def test_groups_break_each_others_degeneracies():
    rng = np.random.default_rng(2)
    _, parameters, skies = suite(rng)
    response = np.repeat([[1.0, 1.0], [1.0, -1.0]], 10, axis=1)
    vectors = parameters @ response + 0.2 * rng.normal(size=(600, 20))
    weights = train_linear(vectors, parameters, skies, np.arange(20) // 10, rng)
    errors = (compress(weights, vectors) - parameters).std(axis=0)
    np.testing.assert_allclose(errors, 0.2 / np.sqrt(20), rtol=0.15)


def test_network_inverts_a_model_that_no_linear_map_can():
    rng = np.random.default_rng(3)
    angle = rng.uniform(-2.8, 2.8, (3000, 1))
    vectors = np.hstack([np.cos(angle), np.sin(angle)]) + 0.05 * rng.normal(size=(3000, 2))
    weights = neural(
        vectors[:2000], angle[:2000], np.arange(2000) // 4, hidden=(64, 64, 16, 16), max_epochs=80
    )
    assert (compress(weights, vectors[2000:]) - angle[2000:]).std() == pytest.approx(0.05, rel=0.2)


def test_full_size_network_is_as_good_as_the_best_linear_map():
    rng = np.random.default_rng(4)
    vectors, parameters, skies = suite(rng, 200, 5)
    weights = train_neural(vectors, parameters[:, 0], skies, rng, device="cpu", max_epochs=10)
    vectors, parameters, _ = suite(rng, 2000, 1)
    assert (compress(weights, vectors) - parameters[:, :1]).std() < 1.05 * IDEAL_ERRORS[0]
    shapes = [weights[f"network_matrix{depth}"].shape for depth in range(5)]
    assert shapes == [(ENTRIES, 900), (900, 800), (800, 100), (100, 100), (100, 1)]


@both
def test_units_and_constant_entries_do_not_matter(train):
    vectors, parameters, skies = suite(np.random.default_rng(5))
    expected = compress(train(vectors, parameters, skies), vectors)
    changed = np.c_[vectors * np.logspace(-16, 8, ENTRIES), np.full(600, 0.7)]
    weights = train(changed, 1e-16 * parameters, skies)
    assert np.sum(~weights["input_varies"]) == 1
    np.testing.assert_allclose(1e16 * compress(weights, changed), expected, atol=1e-5)


@both
def test_training_depends_on_its_generator_alone(train):
    data = suite(np.random.default_rng(6))
    state = torch.get_rng_state()
    first = train(*data)
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    np.testing.assert_equal(train(*data), first)


@both
def test_tiny_suite_survives_saving_and_any_batch_shape(train, tmp_path):
    vectors, parameters, skies = suite(np.random.default_rng(7), 4, 4)
    weights = train(vectors, parameters, skies)
    np.savez(tmp_path / "weights.npz", **weights)
    loaded = dict(np.load(tmp_path / "weights.npz", allow_pickle=False))
    summaries = compress(weights, vectors)
    assert np.all(summaries.std(axis=0) > 0)
    np.testing.assert_allclose(compress(loaded, vectors.reshape(4, 4, -1))[1], summaries[4:8])
    np.testing.assert_allclose(compress(loaded, vectors[3]), summaries[3])


@both
def test_bad_input_is_refused(train):
    vectors, parameters, skies = suite(np.random.default_rng(8), 10, 4)
    weights = train(vectors, parameters, skies)
    with pytest.raises(ValueError, match="training used 30 columns"):
        compress(weights, vectors[:, 1:])
    with pytest.raises(ValueError, match="constant"):
        train(vectors, parameters * [0, 1], skies)
    with pytest.raises(ValueError, match="each of the 39 mocks"):
        train(vectors, parameters, skies[1:])
    vectors[7, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*\[7, 2\]"):
        train(vectors, parameters, skies)
    with pytest.raises(ValueError, match="NaN"):
        compress(weights, vectors)


def test_missing_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="sees no GPU"):
        neural(*suite(np.random.default_rng(9), 4, 4), device="cuda")


def test_using_trained_models_does_not_import_torch():
    modules = "hpcwl.inference.compression, hpcwl.inference.likelihood"
    script = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_moped_is_the_best_linear_unbiased_estimate():
    rng = np.random.default_rng(9)
    response = np.array([np.ones(10), np.linspace(0, 2, 10)])
    covariance = 0.03 * 0.8 ** np.abs(np.subtract.outer(range(10), range(10)))
    parameters = rng.uniform(-1, 1, (4000, 2))
    vectors = parameters @ response + rng.multivariate_normal(np.zeros(10), covariance, 4000)
    weights = train_moped(vectors, parameters, np.arange(4000), rng)
    np.testing.assert_allclose(
        compress(weights, np.array([0.3, -0.2]) @ response), [0.3, -0.2], atol=0.02
    )
    fisher = response @ np.linalg.solve(covariance, response.T)
    errors = (compress(weights, vectors) - parameters).std(0)
    np.testing.assert_allclose(errors, np.sqrt(np.diag(np.linalg.inv(fisher))), rtol=0.04)
