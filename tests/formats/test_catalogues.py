"""Every form of a catalogue gives the maps of the same galaxies as plain arrays."""

import gzip
import lzma

import h5py
import healpy as hp
import numpy as np
import pyarrow
import pytest
from astropy.io import fits
from astropy.table import Table
from click.testing import CliRunner
from pyarrow import parquet
from sample_files import hsc_catalogue, write_metacal
from support import (
    flat_sections,
    hpcwl,
    lognormal,
    plan_of,
    problems_of,
    real_data,
    sphere_plane,
    vectors_of,
    write_deck,
)

import hpcwl as package
from hpcwl.cli import main
from hpcwl.formats import tables

COUNT = 20_000
SPHERE = {
    "survey": {"source_planes": [0.5, 0.7, 0.9, 1.1]},
    "statistics": {"moments": {"scales_arcmin": [200.0]}},
}
FLAT = flat_sections(maps={"pixel_arcmin": 20.0, "smooth_arcmin": 20.0}, survey=SPHERE["survey"])


@pytest.fixture(autouse=True)
def several_parts(monkeypatch):
    monkeypatch.setattr(tables, "PART_ROWS", 7001)
    monkeypatch.setattr(tables, "PART_BYTES", 300_007)


@pytest.fixture
def galaxies():
    rng = np.random.default_rng(0)
    ra, dec = rng.uniform([[-8], [-40]], [[8], [-28]], (2, COUNT))
    e1, e2 = rng.normal(0.01, 0.26, (2, COUNT))
    columns = {"ra": ra % 360, "dec": dec, "e1": e1, "e2": e2, "weight": rng.uniform(1, 9, COUNT)}
    return {name: values.astype("f4").astype(float) for name, values in columns.items()} | {
        "bin": rng.integers(1, 5, COUNT)
    }


def vectors(folder, geometry, **catalogue):
    """The observed vector and a mock's, which takes its noise from the same galaxies."""
    sections = geometry | {"survey": geometry["survey"] | {"catalogue": catalogue}}
    suites = {"main": lognormal(shells=2) | {"z_max": 1.2}}
    plan = plan_of(folder, **sections, suites=suites, observation={"catalogue": True})
    return np.array([plan.vector.measure(plan.observation), vectors_of(plan)[0]])


def plain(folder, geometry, galaxies, **options):
    Table(galaxies).write(folder / "plain.fits", overwrite=True)
    return vectors(folder, geometry, path="plain.fits", columns={"bin": "bin"}, **options)


def assert_same(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(
        found, expected, rtol=tolerance, atol=tolerance * np.median(abs(expected))
    )


def as_text(galaxies, separator):
    rows = [galaxies, *zip(*(values.tolist() for values in galaxies.values()), strict=True)]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def write_forms(folder, galaxies):
    upper = {name.upper(): values for name, values in galaxies.items()} | {
        "RA": (galaxies["ra"] + 180) % 360 - 180
    }
    Table(upper | {"BIN": galaxies["bin"].astype("u2")}).write(folder / "upper.fits")
    (folder / "packed.fits.gz").write_bytes(gzip.compress((folder / "upper.fits").read_bytes(), 1))
    (folder / "packed.fits.xz").write_bytes(
        lzma.compress((folder / "upper.fits").read_bytes(), preset=0)
    )
    with h5py.File(folder / "columns.h5", "w") as file:
        for name, values in galaxies.items():
            file[f"shear/{name}"] = values.astype(">f4")
    with h5py.File(folder / "records.hdf5", "w") as file:
        file["table"] = Table(upper).as_array()
    parquet.write_table(pyarrow.table(upper), folder / "groups.parquet", row_group_size=6000)
    (folder / "plain.csv").write_text(as_text(galaxies, ","))
    (folder / "packed.csv.gz").write_bytes(gzip.compress(as_text(upper, ",").encode(), 1))
    (folder / "spaces.txt").write_text("# " + as_text(galaxies, "  ") + "\n# the end")
    saved = "My galaxies\n\n" + as_text(upper, ";").replace(".", ",") + ";;;;;\n"
    (folder / "excel.csv").write_bytes(saved.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "images").mkdir()
    for name, values in galaxies.items():
        fits.writeto(folder / f"images/{name}.fits", values)
    forms = [path.name for path in folder.iterdir()]
    for half in 0, 1:
        Table(galaxies)[half * 9000 : 9000 + half * COUNT].write(folder / f"half{half}.fits")
    return [*forms, ["half0.fits", "half1.fits"]]


@pytest.mark.parametrize("geometry", [SPHERE, FLAT], ids=["sphere", "flat"])
def test_every_container_gives_the_same_vectors(tmp_path, galaxies, geometry):
    forms = write_forms(tmp_path, galaxies)
    expected = plain(tmp_path, geometry, galaxies)
    assert len(forms) == 12
    for path in forms:
        assert_same(vectors(tmp_path, geometry, path=path, columns={"bin": "bin"}), expected)


@pytest.mark.parametrize("geometry", [SPHERE, FLAT], ids=["sphere", "flat"])
def test_des_metacal(tmp_path, galaxies, geometry):
    constants = {
        "clustering_a": [0.97, 0.985, 0.990, 0.995],
        "clustering_b": [0.1, 0.05, 0.035, 0.035],
    }
    e1, e2 = write_metacal(tmp_path, galaxies, np.random.default_rng(1))
    expected = plain(tmp_path, geometry, galaxies | {"e1": e1, "e2": e2}, **constants)
    assert_same(vectors(tmp_path, geometry, path="DESY3_indexcat.h5", preset="des_y3"), expected)
    survey = SPHERE["survey"] | {"catalogue": {"path": "DESY3_indexcat.h5", "preset": "des_y3"}}
    with h5py.File(tmp_path / "DESY3_indexcat.h5", "r+") as file:
        file["index/select_bin2"][:] = file["index/select_bin2"][:][::-1]
    assert "select_bin2 is not increasing" in str(problems_of(tmp_path, survey=survey))
    (tmp_path / "metacal.h5").unlink()
    assert "links to beside it" in str(problems_of(tmp_path, survey=survey))


def test_kids(tmp_path, galaxies):
    rng = np.random.default_rng(2)
    z_b, star = (
        rng.choice(np.float32([0.1, 0.3, 0.31, 0.7, 0.9, 1.2, 1.21]), COUNT),
        rng.random(COUNT) < 0.1,
    )
    columns = {
        "ALPHA_J2000": galaxies["ra"],
        "DELTA_J2000": galaxies["dec"],
        "Z_B": z_b,
        "SG_FLAG": 1 - star,
    }
    shapes = {
        "e1": np.where(star, np.nan, galaxies["e1"]),
        "e2": galaxies["e2"],
        "weight": galaxies["weight"],
    }
    Table(columns | shapes).write(tmp_path / "kids.fits")
    # Z_B is rounded to the edges' own digits, and a bin includes its upper edge.
    galaxies["bin"] = np.searchsorted([10, 30, 50, 70, 90, 120], np.rint(100 * z_b))
    galaxies = {
        n: v[~star & (galaxies["bin"] > 0) & (galaxies["bin"] < 6)] for n, v in galaxies.items()
    }
    for number, m in enumerate([-0.009, -0.011, -0.015, 0.002, 0.007], 1):
        own = galaxies["bin"] == number
        for e in galaxies["e1"], galaxies["e2"]:
            e[own] = (e[own] - np.average(e[own], weights=galaxies["weight"][own])) / (1 + m)
    geometry = SPHERE | {"survey": {"source_planes": [0.3, 0.5, 0.7, 0.9, 1.1]}}
    expected = plain(tmp_path, geometry, galaxies)
    assert_same(vectors(tmp_path, geometry, path="kids.fits", preset="kids_1000"), expected)


@pytest.mark.parametrize("preset", ["hsc_y1", "hsc_y3"])
def test_hsc_on_the_sphere(tmp_path, galaxies, preset):
    table = hsc_catalogue(galaxies["ra"], galaxies["dec"], 0, np.random.default_rng(3), sigma=0.45)
    own = {
        name.removeprefix("ishape_hsm_regauss_"): np.array(table[name]) for name in table.columns
    }
    bins = np.searchsorted([0.3, 0.6, 0.9, 1.2, 1.5], own["photoz_best"]) % 5
    extra_m = [0.0086, 0.0099, 0.0241, 0.0391]
    if preset == "hsc_y3":
        names = [
            n.replace("ishape_hsm_regauss", "i_hsmshaperegauss").replace("shape_w", "w")
            for n in table.columns
        ]
        table = Table(list(table.columns.values()), names=["i_ra", "i_dec", *names[2:]])
        table["hsc_y3_zbin"], table["b_mode_mask"] = bins, np.arange(COUNT) % 9 > 0
        bins, extra_m = bins * table["b_mode_mask"].value, [0] * 4
    table.write(tmp_path / "hsc.fits")
    galaxies |= {"bin": bins, "weight": own["derived_shape_weight"]}
    for number, extra in enumerate(extra_m, 1):
        chosen = bins == number
        e_rms, weight = own["derived_rms_e"][chosen], galaxies["weight"][chosen]
        response = 2 * np.average(1 - e_rms**2, weights=weight)
        m = np.average(own["derived_shear_bias_m"][chosen], weights=weight) + extra
        for i in 1, 2:
            c = own[f"derived_shear_bias_c{i}"][chosen]
            galaxies[f"e{i}"][chosen] = (own[f"e{i}"][chosen] / response - c) / (1 + m)
    expected = plain(tmp_path, SPHERE, {n: v[bins > 0] for n, v in galaxies.items()}, signs="hsc")
    assert_same(vectors(tmp_path, SPHERE, path="hsc.fits", preset=preset), expected, 1e-2)


def test_bad_galaxies_are_counted_by_column_or_cut(tmp_path, galaxies):
    expected = plain(tmp_path, SPHERE, {name: values[:-6] for name, values in galaxies.items()})
    galaxies["e1"][-2:], galaxies["weight"][-5:-2], galaxies["dec"][-6] = [np.nan, -9999], -1, 91
    (tmp_path / "bad.csv").write_text(as_text(galaxies, ",").replace("nan", ""))
    catalogue = {"path": "bad.csv", "columns": {"bin": "bin"}}
    with pytest.raises(
        Exception, match=r'(?s)1 values of column "dec".*2 values.*"e1".*3 values.*"weight"'
    ):
        vectors(tmp_path, SPHERE, **catalogue)
    assert_same(vectors(tmp_path, SPHERE, **catalogue, drop_bad=True), expected)


def test_bins_counted_from_zero_must_be_declared(tmp_path, galaxies):
    expected = plain(tmp_path, SPHERE, galaxies)
    galaxies["bin"] -= 1
    with pytest.raises(Exception, match="bin_values"):
        plain(tmp_path, SPHERE, galaxies)
    assert_same(plain(tmp_path, SPHERE, galaxies, bin_values=[0, 1, 2, 3]), expected)


def test_truncated_and_absurd_tables_are_refused(tmp_path, galaxies):
    write_forms(tmp_path, galaxies)
    whole = (tmp_path / "upper.fits").read_bytes()
    absurd = whole.replace(f"NAXIS2  = {COUNT:20}".encode(), f"NAXIS2  = {10**15:20}".encode())
    (tmp_path / "absurd.fits").write_bytes(absurd)
    (tmp_path / "absurd.fits.gz").write_bytes(gzip.compress(absurd, 1))
    with h5py.File(tmp_path / "absurd.h5", "w") as file:
        for name in galaxies:
            file.create_dataset(name, (10**15,), "f4", chunks=(10,))
    cut = ["upper.fits", "packed.fits.gz", "columns.h5", "groups.parquet", "packed.csv.gz"]
    for name in cut:
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:100_000])
    for name in *cut, "absurd.fits", "absurd.fits.gz", "absurd.h5":
        survey = SPHERE["survey"] | {"catalogue": {"path": name, "columns": {"bin": "bin"}}}
        assert str(tmp_path / name) in problems_of(tmp_path, survey=survey)


@pytest.fixture
def lensed(tmp_path):
    """A catalogue with DES's signs over half the sky, and the true kappa, Q and U."""
    rng, maps = np.random.default_rng(4), sphere_plane(32, 0.05)
    pixels = rng.permutation(np.repeat(np.arange(6000), 20))
    ra, dec = hp.pix2ang(32, pixels, lonlat=True)
    e1, e2 = maps[1:, pixels] * [[-1], [1]] + rng.normal(0, 0.02, (2, len(pixels)))
    Table({"ra": ra, "dec": dec, "e1": e1, "e2": e2}).write(tmp_path / "lensed.fits")
    return maps


def test_a_spherical_mass_map_is_kaiser_squires_and_shows_a_wrong_sign(tmp_path, lensed):
    arguments = [
        "map",
        str(tmp_path / "lensed.fits"),
        "--nside",
        "32",
        "-o",
        str(tmp_path / "map.fits"),
    ]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
    e, b, mask = hp.read_map(tmp_path / "map.fits", field=None)
    expected = package.sphere_convergence(*lensed[1:] * mask)
    assert mask.sum() == 6000
    assert np.std([e, b] - np.array(expected)) < 0.01 * 0.05 + 0.02 / np.sqrt(20)
    assert np.corrcoef(e[:5000], lensed[0, :5000])[0, 1] > 0.98
    assert (tmp_path / "map.png").exists()
    result = CliRunner().invoke(main, [*arguments, "--signs", "hsc"], catch_exceptions=False)
    assert (result.exit_code, "sign of e2 looks wrong" in result.output) == (3, True)
    catalogue = {"path": "lensed.fits", "signs": "hsc"}
    sections = {
        "survey": {"source_planes": 1.0, "catalogue": catalogue},
        "observation": {"catalogue": True},
    }
    assert "e2 looks wrong" in problems_of(tmp_path, **sections)["survey.catalogue.signs"]


def test_ranks_share_the_reading_and_give_identical_results(tmp_path, galaxies):
    parquet.write_table(pyarrow.table(galaxies), tmp_path / "groups.parquet", row_group_size=2500)
    catalogue = {"path": "groups.parquet", "columns": {"bin": "bin"}, "subtract_mean": True}
    sections = SPHERE | {
        "survey": SPHERE["survey"] | {"catalogue": catalogue},
        "observation": {"catalogue": True},
    }
    deck = write_deck(tmp_path, **sections)
    hpcwl("run", deck, "-o", tmp_path / "run", ranks=3)
    plan = plan_of(tmp_path, **sections)
    observed = np.loadtxt(tmp_path / "run/observation.csv", delimiter=",", skiprows=1, usecols=1)
    np.testing.assert_array_equal(observed, plan.vector.measure(plan.observation))
    galaxies["e2"][[5, 3000, 19_000]] = np.nan
    parquet.write_table(pyarrow.table(galaxies), tmp_path / "groups.parquet", row_group_size=2500)
    assert hpcwl("check", deck, ranks=2, status=2).count('3 values of column "e2"') == 1


def test_the_cosmos_columns_are_read_as_they_are(tmp_path):
    arguments = (
        "--columns",
        "weight=nhweight_int",
        "--pixel-arcmin",
        "0.88",
        "-o",
        str(tmp_path / "m.fits"),
    )
    result = CliRunner().invoke(main, ["map", str(real_data() / "cosmos"), *arguments])
    assert (result.exit_code, "417117 galaxies," in result.output) == (0, True)
