"""Agreement with the numbers that pywph and Cheng's code return (see README.md here)."""

from pathlib import Path

import numpy as np
import pytest

from hpcwl.wavelets import PhaseHarmonics, Scattering, ScatteringSpectra
from hpcwl.wavelets.filters import make_band

REFERENCE = dict(np.load(Path(__file__).with_name("reference.npz")))
MODES = pytest.mark.parametrize(("exact", "tolerance"), [(True, 1e-5), (False, 1e-3)])


def assert_block_close(ours, theirs, tolerance):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.nanmax(np.abs(theirs)))


def assert_matches_pywph(out, prefix, tolerance):
    for name in ("s11", "s00", "s01"):
        theirs = REFERENCE[prefix + name.upper()].mean(axis=-1)
        assert_block_close(getattr(out, name), theirs, tolerance)
    pairs = REFERENCE[prefix + "C01"]
    by_offset = [np.roll(pairs, -d, axis=-2).diagonal(0, -2, -1).mean(axis=-1) for d in (0, 1)]
    assert_block_close(out.c01, np.stack(by_offset, axis=-1), tolerance)


@pytest.mark.parametrize(
    ("wavelet", "name"), [("bump", "pywph_L3"), ("morlet", "cheng_L3"), ("morlet", "cheng_L4")]
)
def test_filters(wavelet, name):
    theirs = REFERENCE[name + "_filters_33x40"]
    ours = np.zeros_like(theirs)
    for j in range(3):
        band = make_band(wavelet, (33, 40), j, theirs.shape[1], cutoff=0)
        for l, corner in enumerate(band.corners):
            ours[j, l, : band.box[0], : band.box[1]] = band.values[l]
            ours[j, l] = np.roll(ours[j, l], corner, axis=(0, 1))
    assert_block_close(ours, theirs, 2e-6)


@MODES
@pytest.mark.parametrize("orientations", [2, 3])
def test_phase_harmonics(orientations, exact, tolerance):
    out = PhaseHarmonics((128, 128), range(6), orientations, exact)(REFERENCE["maps"])
    assert_matches_pywph(out, f"pywph_L{orientations}_", tolerance)


@MODES
def test_a_weight_that_drops_the_border_is_pywph_without_periodic_boundaries(exact, tolerance):
    weight = np.pad(np.ones((112, 112)), 8)
    out = PhaseHarmonics((128, 128), range(4), exact=exact)(REFERENCE["maps"], weight)
    assert_matches_pywph(out, "pywph_nopbc_", tolerance)


@MODES
@pytest.mark.parametrize("orientations", [2, 3])
def test_first_layer_with_bump_wavelets(orientations, exact, tolerance):
    out = Scattering((128, 128), range(6), orientations, exact=exact)(REFERENCE["maps"])
    assert_block_close(out.s1, REFERENCE[f"pywph_L{orientations}_W_absmean"], tolerance)
    assert_block_close(out.power, REFERENCE[f"pywph_L{orientations}_W_power"], tolerance)


@MODES
@pytest.mark.parametrize("case", ["hsc", "des", "rect"])
def test_scattering_with_morlet_wavelets(case, exact, tolerance):
    maps, weight = REFERENCE["maps"], None
    if case == "rect":
        maps, weight = REFERENCE["rect_map"][None], REFERENCE["rect_mask"]
    n_scales, orientations = REFERENCE[f"cheng_{case}_exact_S1"].shape[1:]
    st = Scattering(maps.shape[1:], range(n_scales), orientations, "morlet", exact=exact)
    out = st(maps, weight)
    for ours, name in ((out.s1, "S1"), (out.power, "P00"), (out.s2, "S2")):
        assert_block_close(ours, REFERENCE[f"cheng_{case}_exact_{name}"], tolerance)


@pytest.mark.parametrize("exact", [True, False])
def test_scattering_spectra(exact):
    out = ScatteringSpectra((128, 128), range(5), 4, exact, wavelet="morlet")(REFERENCE["maps"])
    assert_block_close(out.power, REFERENCE["cheng_hsc_exact_P00"], 1e-4)
    norm = np.einsum("jl,km->jklm", *[out.power[0] ** -0.5] * 2)
    # Cheng's code cuts its sums short, which moves C01 by 8e-4.
    assert_block_close(out.c01[0, 0] * norm, REFERENCE["cheng_cov_C01"], 1e-3)
    c11 = out.c11[0, 0] * norm[:, :, None, :, :, None]
    c11[np.tril_indices(5, -1)] = np.nan
    assert_block_close(c11, REFERENCE["cheng_cov_C11"], 1e-4)
