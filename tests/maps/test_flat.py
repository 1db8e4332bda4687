"""Flat mass maps, from arrays and through `hpcwl map`."""

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from click.testing import CliRunner
from sample_files import hsc_catalogue
from scipy.stats import skew
from support import real_data

import hpcwl
from hpcwl.cli import main
from hpcwl.report.mass_maps import in_painted

MASS_ARCMIN = 6.0


def gaussian_lens(radius):
    """Convergence and tangential shear of a Gaussian mass, at radii in units of its width."""
    x = np.maximum(radius, 1e-6) ** 2 / 2
    return 0.1 * np.exp(-x), 0.1 * (-np.expm1(-x) / x - np.exp(-x))


def around(centre, count, rng, half_arcmin=(50, 35)):
    """Galaxies in a rectangle about a Gaussian mass, and their Q + iU, by astropy's geometry."""
    east, north = (rng.uniform(-half, half, count) * units.arcmin for half in half_arcmin)
    where = centre.spherical_offsets_by(east, north)
    tangential = gaussian_lens(where.separation(centre).arcmin / MASS_ARCMIN)[1]
    # Position angles run from north through east, and U is positive towards north-west.
    return where.ra.deg, where.dec.deg, -tangential * np.exp(-2j * where.position_angle(centre).rad)


def mapped(tmp_path, table, *options, status=0, name="galaxies.fits"):
    table.write(tmp_path / name, overwrite=True)
    arguments = ["map", str(tmp_path / name), "-o", str(tmp_path / "map.fits"), *map(str, options)]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return (
        result.output
        if status == 2
        else fits.HDUList.fromstring((tmp_path / "map.fits").read_bytes())
    )


def des_table(ra, dec, shear):
    return Table({"RA": ra, "Dec": dec, "e1": -shear.real, "e2": shear.imag})


def assert_is_the_mass(e, b, header, centre):
    sky = WCS(header).celestial.pixel_to_world(*np.indices(e.shape)[::-1])
    radius = sky.separation(centre).arcmin
    # Smoothing by 2 arcmin and by the pixels widens the Gaussian.
    width = np.sqrt(MASS_ARCMIN**2 + 2**2 + 1 / 12)
    expected = gaussian_lens(radius / width)[0] * (MASS_ARCMIN / width) ** 2
    near = radius < 20
    assert np.std((e - expected)[near]) < 0.007 * expected.max()
    assert abs(b[near]).max() < 0.015 * expected.max()


def test_flat_convergence_of_a_gaussian_mass():
    y, x = np.mgrid[-100:101, -128:128]
    kappa, tangential = gaussian_lens(np.hypot(x, y) / 4)
    shear = -tangential * np.exp(2j * np.arctan2(y, x))
    e, b = hpcwl.flat_convergence(shear.real, shear.imag)
    np.testing.assert_allclose(e, kappa - kappa.mean(), atol=1e-3)
    assert abs(b).max() < 1e-3
    turned = hpcwl.flat_convergence(np.stack([-shear.imag] * 2), np.stack([shear.real] * 2))
    np.testing.assert_allclose(turned[1][1], e, atol=1e-12)
    with pytest.raises(ValueError, match="Give equal"):
        hpcwl.flat_convergence(x, y[1:])


def test_fields_anywhere_on_the_sky_show_their_mass(tmp_path):
    centres = SkyCoord([0.1, 100, 200, 300], [0, 43, -80, 89.9], unit="deg")
    rng = np.random.default_rng(0)
    ra, dec, shear = np.concatenate([around(centre, 150_000, rng) for centre in centres], axis=1)
    ra = np.where(rng.random(len(ra)) < 0.5, ra.real, ra.real - 360)
    maps = mapped(tmp_path, des_table(ra, dec.real, shear), "--pixel-arcmin", 1)
    assert [one.name for one in maps[1:]] == ["E", "B", "MASK"] * 4
    for number in range(1, 5):
        e, b, mask = (maps[name, number] for name in ("E", "B", "MASK"))
        middle = SkyCoord(e.header["CRVAL1"], e.header["CRVAL2"], unit="deg")
        assert_is_the_mass(e.data, b.data, e.header, centres[middle.separation(centres).argmin()])
        assert int(mask.data.sum()) == pytest.approx(100 * 70, rel=0.03)
        assert not e.data[mask.data == 0].any()
    assert maps["E", 1].shape[0] < maps["E", 1].shape[1]
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_hsc_calibration_recovers_the_mass_in_every_bin(tmp_path):
    centre, rng = SkyCoord(244, 43, unit="deg"), np.random.default_rng(1)
    table = hsc_catalogue(*around(centre, 500_000, rng), rng)
    maps = mapped(tmp_path, table, "--pixel-arcmin", 1, "--survey", "hsc_y1")
    assert len(maps["E"].data) == 4
    for e, b in zip(maps["E"].data, maps["B"].data, strict=True):
        assert_is_the_mass(e, b, maps["E"].header, centre)


def test_large_holes_are_masked_and_painted_in_for_pictures_only(tmp_path):
    centre = SkyCoord(50, -30, unit="deg")
    ra, dec, shear = around(centre, 60_000, np.random.default_rng(2))
    kept = SkyCoord(ra, dec, unit="deg").separation(centre).arcmin > 10
    maps = mapped(
        tmp_path, des_table(ra, dec, shear)[kept], "--pixel-arcmin", 1, name="galaxies.csv"
    )
    mask = maps["MASK"].data > 0
    painted = in_painted(np.where(mask, 7.0, 0), mask)
    assert np.isfinite(painted).sum() - mask.sum() == pytest.approx(np.pi * 100, rel=0.1)
    np.testing.assert_allclose(painted[np.isfinite(painted)], 7)
    assert not maps["E"].data[~mask].any()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--columns", "e1=g1"], 'no column "g1"'),
        (["--columns", "wieght=w"], 'Did you mean "weight"'),
        (["--signs", "DSE"], "catalogue.signs"),
        (["--set", "shapes=distortion"], "e_rms"),
        (["--pixel-arcmin", 0.01], "Use larger pixels"),
        (["--smooth-arcmin", -1], "smooth_arcmin"),
    ],
)
def test_bad_requests_are_refused(tmp_path, options, words):
    table = des_table(*around(SkyCoord(5, 5, unit="deg"), 100, np.random.default_rng(0), (60, 60)))
    assert words in mapped(tmp_path, table, "--pixel-arcmin", 5, *options, status=2)
    assert not (tmp_path / "map.fits").exists()


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, -1)])
def test_cosmos_shows_mass_with_the_right_signs_only(tmp_path, signs):
    files = {"ra": "ra", "dec": "dec", "e1": "e1", "e2": "e2", "weight": "nhweight_int"}
    table = Table(
        {role: fits.getdata(real_data() / f"cosmos/{name}.fits") for role, name in files.items()}
    )
    table["e1"] *= signs[0]
    table["e2"] *= signs[1]
    maps = mapped(
        tmp_path, table, "--pixel-arcmin", 0.88, "--smooth-arcmin", 2, status=3 * (signs == (1, -1))
    )
    e, b = (maps[name].data[maps["MASK"].data > 0] for name in "EB")
    print(f"COSMOS with signs {signs}: E/B {e.std() / b.std():.3f}, skewness {skew(e):.3f}")
    assert (e.std() > 1.35 * b.std() and skew(e) > 0.35) == (signs == (1, 1))


def test_a_simulated_catalogue_recovers_its_own_convergence(tmp_path):
    table = Table.read(real_data() / "sim_catalogue/gal_cat.fits")
    options = "--pixel-arcmin", 0.88, "--smooth-arcmin", 0, "--signs", "healpix"
    maps = mapped(tmp_path, table, *options, "--columns", "e1=gamma1,e2=gamma2")
    x, y = np.rint(WCS(maps["E"].header).world_to_pixel_values(table["ra"], table["dec"])).astype(
        int
    )
    sums, counts = (
        np.bincount(y * maps["E"].shape[1] + x, w, maps["E"].data.size)
        for w in (table["kappa"], None)
    )
    seen = maps["MASK"].data.ravel() > 0
    correlation = np.corrcoef(maps["E"].data.ravel()[seen], sums[seen] / counts[seen])[0, 1]
    print(f"gal_cat.fits: correlation {correlation:.3f}")
    assert correlation >= 0.8


def test_an_n_body_map_is_sparser_than_its_phase_randomised_copy():
    kappa = fits.getdata(real_data() / "flat_maps/ktng_kappa360v2.fits")
    phases = np.fft.fft2(np.random.default_rng(0).standard_normal(kappa.shape))
    shuffled = np.fft.ifft2(np.fft.fft2(kappa) * phases / abs(phases)).real
    out = hpcwl.Scattering(kappa.shape, [2, 3, 4], 4, "morlet", equal_scales=False)(
        [kappa, shuffled]
    )
    ratios = (out.s2.mean((-2, -1)) / out.s1.mean(-1)[..., None])[:, [0, 0, 1], [1, 2, 2]]
    print("s2/s1 of kappaTNG over that of its shuffled copy:", (ratios[0] / ratios[1]).round(2))
    assert (ratios[0] > 1.1 * ratios[1]).all()
