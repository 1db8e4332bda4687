"""`hpcwl measure`."""

import csv

import h5py
import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from click.testing import CliRunner
from sample_files import save_image, save_map
from scipy.signal import fftconvolve
from support import hpcwl, lognormal_maps, real_data, smooth_image

import hpcwl as package
from hpcwl.cli import main

ALL = "moments,wph,scattering,power"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def measured(*arguments, statistics=ALL, status=0):
    """Values by map and label, or what was said in refusing."""
    words = ["measure", "--statistics", statistics, "-o", "out.csv", *map(str, arguments)]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    if status:
        return result.output
    found = {}
    with open("out.csv", newline="") as file:  # noqa: PTH123
        for row in csv.DictReader(file):
            found.setdefault(row["map"], {})[row["label"]] = float(row["value"])
    return list(found.values())


def test_flat_values_match_the_python_interface_and_direct_sums():
    image = np.exp(smooth_image((96, 130), np.random.default_rng(0)))
    save_image("map.fits", image)
    (found,) = measured("map.fits", "--pixel-arcmin", 1.5, "--exact")
    out = package.Scattering(image.shape, [2, 3, 4], 4, "morlet", exact=True)(image)
    assert found["scattering.s2 E bins=1 j=2-4"] == pytest.approx(out.s2[0, 2].mean(), 1e-5)
    # A top hat of 12 arcmin, sampled finely within each pixel.
    disc = np.hypot(*np.mgrid[-94:95, -94:95] / 9) < 8
    disc = disc.reshape(21, 9, 21, 9).mean((1, 3))
    smoothed = fftconvolve(np.pad(image - image.mean(), 10, "wrap"), disc / disc.sum(), "valid")
    assert found["moments.second E bins=1-1 arcmin=12"] == pytest.approx(np.mean(smoothed**2), 0.01)
    assert found["moments.third E bins=1-1-1 arcmin=12"] == pytest.approx(
        np.mean(smoothed**3), 0.02
    )


def test_white_noise_has_its_flat_power_in_maps_of_any_size():
    for side, pixel_arcmin in (24, 0.3), (300, 0.3), (300, 7.0):
        np.save("map.npy", np.random.default_rng(side).standard_normal((side, side)))
        (found,) = measured("map.npy", "--pixel-arcmin", pixel_arcmin)
        power = [value for label, value in found.items() if label.startswith("power")]
        assert power[-1] == pytest.approx(np.radians(pixel_arcmin / 60) ** 2, rel=0.3, abs=0)


def test_every_way_to_store_a_healpix_map_gives_the_same_values():
    kappa = lognormal_maps(32, 1)[0].astype(np.float32)
    inside = np.arange(len(kappa)) > 4000
    save_map("unseen.fits", np.where(inside, kappa, hp.UNSEEN), dtype=np.float32)
    save_map("nan.fits.gz", hp.reorder(np.where(inside, kappa, np.nan), r2n=True), nest=True)
    save_map("partial.fits", np.where(inside, kappa, hp.UNSEEN), partial=True)
    save_map("zeros.fits", kappa * inside)
    save_map("mask.fits", inside, dtype=np.uint8)
    np.save("bare.npy", np.where(inside, kappa, np.nan).astype(">f8"))
    first, *others = measured(
        "unseen.fits", "nan.fits.gz", "partial.fits", "bare.npy", "--ordering", "RING"
    )
    for other in *others, *measured("zeros.fits", "unseen.fits", "--mask", "mask.fits"):
        assert other == pytest.approx(first, rel=1e-3, abs=0)
    expected = package.moments([kappa * inside], [221.0]).second.item()
    assert first["moments.second E bins=1-1 arcmin=221"] == pytest.approx(expected, rel=1e-5, abs=0)
    assert "--ordering" in measured("bare.npy", status=2)
    kappa[5000] = np.nan
    save_map("hole.fits", kappa)
    assert "hole.fits: has 1 NaN or UNSEEN pixels inside" in measured(
        "hole.fits", "--mask", "mask.fits", status=2
    )


def test_a_map_and_its_transpose_agree_and_an_oversized_wavelet_is_refused():
    image = np.exp(smooth_image((45, 70), np.random.default_rng(1), 1))
    save_image("wide.fits", image)
    save_image("tall.fits", image.T)
    wide, tall = measured("wide.fits", "tall.fits", statistics="scattering")
    assert tall == pytest.approx(wide, rel=1e-3)
    said = measured(
        "wide.fits", "--set", "scattering.scales=[5]", statistics="scattering", status=2
    )
    assert "scale 5 is too large" in said


def test_every_fault_is_listed_and_nothing_is_written(tmp_path):
    save_image("bare.fits", np.ones((64, 64)))
    save_image("angle.fits", np.ones((64, 64)), ANGLE=64 / 60)
    said = measured("bare.fits", "gone.fits", status=2)
    assert "bare.fits: does not state its angular scale.\n    Give --pixel-arcmin." in said
    assert "gone.fits: is missing" in said
    assert "pixels of 1 arcmin, but --pixel-arcmin makes them 0.88" in measured(
        "angle.fits", "--pixel-arcmin", 0.88, status=2
    )
    assert 'Did you mean "scattering"' in measured("angle.fits", statistics="scatering", status=2)
    assert not (tmp_path / "out.csv").exists()


def test_a_name_like_a_formula_stays_text(tmp_path):
    save_image("=1+1.fits", smooth_image((32, 32), np.random.default_rng(0)))
    measured("=1+1.fits", statistics="wph")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("./=1+1.fits,")


def test_ranks_share_the_maps():
    names = [f"{number}.fits" for number in range(5)]
    for number, name in enumerate(names):
        save_image(name, smooth_image((64, 64), np.random.default_rng(number)), ANGLE=1.0)
    hpcwl("measure", *names, "--statistics", ALL, "-o", "out.h5", ranks=2)
    alone = measured(*names)
    with h5py.File("out.h5") as file:
        assert (list(file["maps"].asstr()), list(file["labels"].asstr())) == (names, list(alone[0]))
        assert file["vectors"][:].tolist() == [list(found.values()) for found in alone]


def test_real_maps_are_read_as_they_are():
    data = real_data()
    tng, mask = (
        data / "flat_maps/ktng_kappa360v2.fits",
        data / "cosmos/cosmos_full_mask_0.29arcmin360.fits",
    )
    columbia, sphere = (
        data / "flat_maps/exp_colombia_true_convergence_map.fits",
        next(data.glob("sphere_maps/*.fits")),
    )
    for found in (
        *measured(tng, columbia, sphere, "--pixel-arcmin", 0.29),
        *measured(tng, "--mask", mask, "--pixel-arcmin", 0.29),
    ):
        assert np.isfinite(list(found.values())).all()
        assert next(value for label, value in found.items() if "third" in label) > 0


def test_the_output_of_hpcwl_map_can_be_measured():
    rng = np.random.default_rng(0)
    columns = dict(zip(("ra", "dec", "e1", "e2"), rng.uniform(-1, 1, (4, 40_000)), strict=True))
    columns["ra"][::2] += 30
    fits.BinTableHDU(
        np.rec.fromarrays([*columns.values(), rng.integers(1, 3, 40_000)], names=[*columns, "bin"])
    ).writeto("c.fits")
    CliRunner().invoke(
        main, ["map", "c.fits", "-o", "m.fits", "--pixel-arcmin", "2", "--columns", "bin=bin"]
    )
    (found,) = measured("m.fits")
    assert found["scattering.s1 E bins=1-2 j=2"] == pytest.approx(
        found["scattering.s1 E bins=1 j=2"] / 2**0.5, 0.15
    )
    assert "moments.second E bins=1-2 arcmin=8" in found
    CliRunner().invoke(
        main, ["map", "c.fits", "-o", "s.fits", "--nside", "64", "--columns", "bin=bin"]
    )
    assert "moments.second E bins=1-2 arcmin=54" in measured("s.fits")[0]
