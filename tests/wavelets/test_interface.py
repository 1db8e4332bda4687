"""Batches, types, units, repeatability and refusals."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyfftw
import pytest

from hpcwl.wavelets import PhaseHarmonics, Scattering, largest_scale

SHAPE = (40, 48)
MAPS = np.random.default_rng(0).integers(0, 100, (3, *SHAPE)).astype(float)
ONES = np.ones(SHAPE)


@pytest.fixture(scope="module", params=[Scattering, PhaseHarmonics])
def transform(request):
    return request.param(SHAPE, range(4))


def assert_same(a, b, index=()):
    for name, values in vars(b).items():
        assert values.dtype == np.float64
        np.testing.assert_array_equal(getattr(a, name)[index], values, strict=True)


def spoiled(array, value):
    array = array.copy()
    array.flat[-7] = value
    return array


def test_largest_scale():
    shapes = [(128, 128), (64, 64), (32, 32), (16, 16), (101, 150), (40, 33), (127, 500), (4, 4)]
    assert [largest_scale(shape) for shape in shapes] == [5, 4, 3, 2, 4, 3, 4, 0]


@pytest.mark.parametrize("statistic", [Scattering, PhaseHarmonics])
@pytest.mark.parametrize("side", [16, 50, 128])
def test_a_map_gives_the_same_bits_alone_and_in_a_batch(statistic, side):
    rng = np.random.default_rng(1)
    transform = statistic((side, side), range(largest_scale((side, side)) + 1))
    bins = (3,) if statistic is PhaseHarmonics else ()
    maps = rng.normal(size=(3, 5, *bins, side, side))
    weights = rng.random((5, side, side)) < np.array([0.9, 0.05, 0.2, 0.6, 0.06])[:, None, None]
    out = transform(maps, transform.prepare(weights))
    for index in np.ndindex(3, 5):
        assert_same(out, transform(maps[index], weights[index[1]]), index)
    assert_same(transform(maps, weights[:3, None]), transform(maps[2], weights[2]), 2)


def test_noise_follows_its_patch_and_cancels_an_identical_map():
    rng = np.random.default_rng(2)
    wph = PhaseHarmonics(SHAPE, range(3))
    maps, noise = rng.normal(size=(2, 30, 2, *SHAPE))
    noise[0], noise[1] = maps[0], 0
    out = wph(maps, noise=noise)
    assert np.abs(out.s01[0]).max() < 1e-6 * np.abs(out.s01[1]).max()
    assert_same(out, wph(maps[1]), 1)
    assert_same(out, wph(maps[29], noise=noise[29]), 29)


def test_an_empty_batch_gives_empty_results(transform):
    out = transform(np.empty((0, 2, *SHAPE)))
    assert all(values.shape[:2] == (0, 2) for values in vars(out).values())


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", ">f8", "u1", ">i2", "i8", np.longdouble])
def test_type_and_byte_order_do_not_matter(transform, dtype):
    assert_same(transform(MAPS.astype(dtype), MAPS[0].astype(dtype)), transform(MAPS, MAPS[0]))


def test_strides_do_not_matter_and_inputs_are_left_alone(transform):
    for maps in (np.asfortranarray(MAPS), MAPS.repeat(2, axis=2)[::-1, ::-1, ::2], MAPS.copy()):
        before = maps.copy()
        maps.flags.writeable = False
        assert_same(transform(maps, maps[0]), transform(before, before[0]))
        np.testing.assert_array_equal(maps, before)


@pytest.mark.parametrize(
    ("unit", "offset", "dtype"),
    [(1e-20, 0, "f4"), (1e20, 0, "f4"), (1e-100, 0, "f8"), (1e100, 0, "f8"), (1, 1e13, "f8")],
)
def test_units_and_offsets_do_not_matter(transform, unit, offset, dtype):
    out = transform((MAPS * unit + offset).astype(dtype), (MAPS[0] * unit).astype(dtype))
    for name, values in vars(transform(MAPS, MAPS[0])).items():
        rescaled = getattr(out, name) / unit ** (1 if name in ("s1", "s2") else 2)
        np.testing.assert_allclose(rescaled, values, rtol=0, atol=1e-5 * np.nanmax(np.abs(values)))


@pytest.mark.parametrize("value", [0, 0.1])
def test_constant_maps_give_zeros(transform, value):
    out = transform(np.full(MAPS.shape, value))
    for name, values in vars(transform(MAPS)).items():
        np.testing.assert_array_equal(getattr(out, name), 0 * values)


def test_copies_and_threads_agree(transform):
    prepared = transform.prepare(MAPS[0])
    expected = transform(MAPS, prepared)
    copy, copied_weight = pickle.loads(pickle.dumps((transform, prepared)))
    with ThreadPoolExecutor(2) as pool:
        for out in pool.map(lambda _: copy(MAPS, copied_weight), range(20)):
            assert_same(out, expected)


WITH_WISDOM = """
import pickle, sys, numpy as np, pyfftw
from hpcwl.wavelets import PhaseHarmonics, Scattering

def measure():
    maps = np.random.default_rng(0).normal(size=(2, 48, 48))
    return [statistic((48, 48), [2, 3])(maps) for statistic in (Scattering, PhaseHarmonics)]

def learn(*arrays, flags, **options):
    plan = untimed(*arrays, flags=["FFTW_MEASURE"], **options)
    learnt.append(pyfftw.export_wisdom())
    return plan

untimed, learnt, pyfftw.FFTW = pyfftw.FFTW, [], learn
measure()
pyfftw.FFTW = untimed
for wisdom in learnt:
    pyfftw.import_wisdom(wisdom)
pickle.dump(measure(), sys.stdout.buffer)
"""


def test_another_process_with_timed_wisdom_gives_the_same_bits():
    command, root = [sys.executable, "-c", WITH_WISDOM], Path(__file__).parents[2]
    theirs = pickle.loads(subprocess.run(command, cwd=root, capture_output=True, check=True).stdout)
    maps = np.random.default_rng(0).normal(size=(2, 48, 48))
    for statistic, out in zip((Scattering, PhaseHarmonics), theirs, strict=True):
        assert_same(statistic((48, 48), [2, 3])(maps), out)


def test_the_wisdom_of_the_process_survives():
    pyfftw.FFTW(*pyfftw.zeros_aligned((2, 24), np.complex64), flags=["FFTW_MEASURE"])
    before = set(pyfftw.export_wisdom()[1].splitlines())
    Scattering(SHAPE, [1])(MAPS)
    assert set(pyfftw.export_wisdom()[1].splitlines()) == before


@pytest.mark.parametrize("statistic", [Scattering, PhaseHarmonics])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scales": range(5)}, "scale 4 is too large.*up to 3"),
        ({"scales": [2, 1]}, r"\[2, 1\] are not increasing"),
        ({"scales": [-1]}, "from 0 up"),
        ({"scales": [float("nan")]}, "numbers"),
        ({"scales": []}, "one or more"),
        ({"scales": 3}, "such as range"),
        ({"shape": (32,)}, r"\(32,\) cannot hold"),
        ({"shape": (3, 32)}, "4 or more"),
        ({"orientations": 1}, "orientations=1"),
        ({"wavelet": "haar"}, "'haar' is unknown.*'bump' or 'morlet'"),
    ],
)
def test_bad_settings_are_refused(statistic, settings, message):
    with pytest.raises(ValueError, match=message):
        statistic(**{"shape": (32, 32), "scales": [0]} | settings)


@pytest.mark.parametrize(
    ("maps", "weight", "message"),
    [
        (MAPS.swapaxes(1, 2), None, r"shape \(3, 48, 40\).*\(40, 48\)"),
        (MAPS + 0j, None, "complex128"),
        (np.ma.masked_less(MAPS, 3), None, "masked array"),
        (spoiled(MAPS, np.nan), None, r"maps\[2\] holds nan"),
        (spoiled(MAPS, -np.inf), None, r"maps\[2\] holds -inf"),
        (spoiled(MAPS, np.inf).astype("f4"), None, r"maps\[2\] holds inf"),
        (spoiled(MAPS, 1e300), None, r"holds 1e\+300"),
        (MAPS, spoiled(ONES, -1), "weight holds -1"),
        (MAPS, spoiled(ONES, np.nan), "weight holds nan"),
        (MAPS, spoiled(ONES, np.inf), "weight holds inf"),
        (MAPS, np.stack([ONES, 0 * ONES]), r"weight\[1\] is 0 everywhere"),
        (MAPS, ONES.T, r"weight has shape \(48, 40\)"),
        (MAPS, np.stack([ONES, ONES]), "do not broadcast"),
    ],
)
def test_bad_input_is_refused(transform, maps, weight, message):
    with pytest.raises(ValueError, match=message):
        transform(maps, weight)


def test_a_weight_prepared_by_another_transform_is_refused(transform):
    with pytest.raises(ValueError, match="prepared for"):
        transform(MAPS, Scattering(SHAPE, [0]).prepare(ONES))


@pytest.mark.parametrize(
    ("maps", "noise", "message"),
    [
        (MAPS[0], None, "no bins"),
        (MAPS, MAPS[:2], "one noise map for each"),
        (MAPS, spoiled(MAPS, np.nan), r"noise\[2\] holds nan"),
    ],
)
def test_bad_bins_and_noise_are_refused(maps, noise, message):
    with pytest.raises(ValueError, match=message):
        PhaseHarmonics(SHAPE, [0])(maps, noise=noise)
