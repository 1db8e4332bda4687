"""The joint compressor, on models whose best errors are known."""

import numpy as np
import pytest

from hpcwl.inference.compression import compress, train_linear
from hpcwl.inference.joint import train_joint


def joint(vectors, parameters, skies, nuisances=None, positive=False, groups=None, epochs=12):
    size = vectors.shape[1]
    return train_joint(
        vectors,
        parameters,
        np.empty((len(skies), 0)) if nuisances is None else nuisances,
        skies,
        np.random.default_rng(0),
        positive=np.full(size, positive),
        groups=np.zeros(size, int) if groups is None else groups,
        device="cpu",
        max_epochs=epochs,
    )


def design(rng, sky_count=60, per_sky=12):
    skies = np.repeat(np.arange(sky_count), per_sky)
    return rng.uniform(-1, 1, (sky_count, 2))[skies], skies


def errors(weights, vectors, parameters):
    return np.sqrt(np.mean((compress(weights, vectors) - parameters) ** 2, 0))


def test_it_reaches_the_fisher_errors_past_a_thousand_entries_that_only_identify_the_sky():
    rng, response = np.random.default_rng(1), np.array([np.ones(30), np.linspace(-1, 1, 30)])

    def suite(sky_count, per_sky):
        parameters, skies = design(rng, sky_count, per_sky)
        junk = rng.normal(size=(sky_count, 1000))[skies] + rng.normal(size=(len(skies), 1000))
        signal = parameters @ response + 0.3 * rng.normal(size=(len(skies), 30))
        return np.exp(np.hstack([signal, junk]) / 2), parameters, skies

    weights = joint(*suite(60, 12), positive=True, groups=np.repeat([0, 1], [30, 1000]))
    ideal = 0.3 * np.sqrt(np.diag(np.linalg.inv(response @ response.T)))
    np.testing.assert_allclose(errors(weights, *suite(2000, 1)[:2]), ideal, rtol=0.15)


def test_it_undoes_a_nuisance_that_no_linear_map_can():
    rng = np.random.default_rng(2)

    def suite(sky_count, per_sky):
        parameters, skies = design(rng, sky_count, per_sky)
        gain = rng.uniform(-1, 1, (len(skies), 1))
        means = np.hstack([parameters * (1 + 0.7 * gain), gain]).repeat(5, axis=1)
        return means + 0.05 * rng.normal(size=means.shape), parameters, skies, gain

    (*training, gain), (*test, _, _) = suite(60, 12), suite(2000, 1)
    linear = train_linear(*training, np.zeros(15, int), rng)
    assert (errors(joint(*training, gain), *test) < 0.4 * errors(linear, *test)).all()


def test_it_is_repeatable_in_any_units_and_takes_constant_entries_and_any_observation():
    rng = np.random.default_rng(3)
    parameters, skies = design(rng, 5, 4)
    vectors = np.exp(parameters[:, :1] + 0.1 * rng.normal(size=(20, 6)))
    vectors[:, 2], vectors[:, 3] = 0, 7
    first, again, scaled = (
        compress(joint(unit * vectors, parameters[:, :1], skies, positive=True, epochs=2), unit * x)
        for unit, x in ((1, vectors), (1, vectors), (1e-12, vectors))
    )
    assert first.tobytes() == again.tobytes()
    np.testing.assert_allclose(scaled, first, atol=1e-3)
    assert np.corrcoef(first[:, 0], parameters[:, 0])[0, 1] > 0.95
    weights = joint(vectors, parameters, skies, positive=True, epochs=0)
    assert np.isfinite(compress(weights, -vectors)).all()
    with pytest.raises(ValueError, match="NaN or infinite"):
        joint(vectors * np.nan, parameters, skies)
