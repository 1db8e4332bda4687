import gzip

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from sample_files import save_map
from support import real_data

from hpcwl.errors import InputError
from hpcwl.formats.gower_street import read_runs
from hpcwl.formats.healpix import read_coverage, read_maps
from hpcwl.formats.polygon import read_polygon
from hpcwl.formats.redshifts import read_nz, read_realisations
from hpcwl.formats.tables import open_table
from hpcwl.survey.footprint import polygon_coverage

CLEAN = "0.1 1.5 4\n0.2 2.5 5\n0.3 0.5 6\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(" ", ", ").replace("\n", "\r\n"),
        "My n(z), 2024 version\n\nZ;Bin 1;Bin 2\n"
        + CLEAN.replace(" ", ";").replace(".", ",")
        + ";;\n",
        "# z a b\n" + CLEAN.replace(" ", "\t").replace("5\n", "5 # peak\n\n"),
        '"z","a","b"\n"0.3","0.5","6"\n"0.2","2.5","5"\n"0.1","1.5","4"',
        "zmin zmax a b\n0 0.2 1.5 4\n0.2 0.2 2.5 5\n0.3 0.3 0.5 6",
        CLEAN.replace(".", ","),
        "a z b\n- - -\n1.5 0.1 4\n2.5 0.2 5\n0.5 0.3 6",
        "Z_LOW Z_MID Z_HIGH BIN1 BIN2\n"
        "0.05 0.1 0.15 1.5 4\n0.15 0.2 0.25 2.5 5\n0.25 0.3 0.35 0.5 6",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "nz.txt").write_bytes(text.encode())
    table = read_nz(tmp_path / "nz.txt")
    assert table.z.tolist() == [0.1, 0.2, 0.3]
    assert table.density.tolist() == [[1.5, 2.5, 0.5], [4, 5, 6]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("2.5", "2.5x"), "line 2, column 2"),
        (CLEAN.replace("0.2", "#DIV/0!"), "line 2, column 1"),
        (CLEAN.replace("0.1", "O.1"), "line 1, column 1"),
        (CLEAN.replace(" 6", ""), "line 3, column 3"),
        (CLEAN.replace(" 4", ""), "line 1, column 3"),
        (CLEAN.replace("2.5", "-2.5"), "negative"),
        (CLEAN + CLEAN, "repeats"),
        ("", "no rows"),
    ],
)
def test_a_damaged_table_names_the_cause(tmp_path, text, words):
    (tmp_path / "nz.txt").write_text(text)
    with pytest.raises(InputError, match=words):
        read_nz(tmp_path / "nz.txt")


def test_two_point_fits_with_realisations(tmp_path):
    def extension(name, peak):
        columns = {"Z_LOW": [0, 1, 2], "Z_MID": [0.5, 1.5, 2.5], "BIN1": peak, "BIN2": [1, 1, 1]}
        return fits.BinTableHDU(Table(columns), name=name)

    extensions = [extension(f"nz_source_realisation_{i}", [i, 1, 0]) for i in range(3)]
    fits.HDUList([fits.PrimaryHDU(), *extensions, extension("nz_source", [0, 7, 0])]).writeto(
        tmp_path / "2pt.fits"
    )
    assert read_nz(tmp_path / "2pt.fits").density.tolist() == [[0, 7, 0], [1, 1, 1]]
    assert [one.density[0, 0] for one in read_realisations(tmp_path / "2pt.fits")] == [0, 1, 2]


def test_healpix_orderings_markers_and_partial_skies_agree(tmp_path):
    values = np.random.default_rng(0).random(12 * 16**2).astype(np.float32)
    values[:700] = hp.UNSEEN
    expected = np.where(values < 0, np.nan, values)
    nested = hp.reorder(values, r2n=True)
    for name, saved, options in (
        ("ring.fits", values, {}),
        ("nested.fits.gz", nested, {"nest": True, "dtype": np.float32}),
        ("partial.fits", nested, {"nest": True, "partial": True}),
        ("nan.fits", expected, {}),
    ):
        save_map(tmp_path / name, saved, **options)
        np.testing.assert_array_equal(read_maps(tmp_path / name)[0], expected)
    coverage = read_coverage(tmp_path / "partial.fits", 4)
    np.testing.assert_allclose(coverage, hp.ud_grade(np.nan_to_num(expected).astype(float), 4))


def test_doubtful_healpix_files_are_refused(tmp_path):
    path = tmp_path / "map.fits"
    save_map(path, np.full(12 * 16**2, 3.0))
    with pytest.raises(InputError, match="not a mask"):
        read_coverage(path, 16)
    whole = path.read_bytes()
    path.write_bytes(whole[:9000])
    with pytest.raises(InputError, match="not a whole FITS file"):
        read_maps(path)
    path.write_bytes(whole)
    fits.delval(path, "ORDERING", ext=1)
    with pytest.raises(InputError, match="ORDERING"):
        read_maps(path)
    assert read_maps(path, ordering="RING").shape == (1, 12 * 16**2)


@pytest.mark.parametrize("dtype", ["u1", ">i2", "i4", "i8", "?"])
def test_an_integer_mask_is_degraded_without_loss(tmp_path, dtype):
    np.save(tmp_path / "mask.npy", (np.arange(12 * 64**2) % 3 == 0).astype(dtype))
    coverage = read_coverage(tmp_path / "mask.npy", 4, "NESTED")
    np.testing.assert_allclose(coverage, 1 / 3, atol=0.003)
    np.save(tmp_path / "mask.npy", np.ones(12 * 64**2, dtype))
    assert (read_coverage(tmp_path / "mask.npy", 4, "RING") == 1).all()


def test_gzipped_text_reads_the_same_but_cannot_grow_without_limit(tmp_path):
    (tmp_path / "nz.txt.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert read_nz(tmp_path / "nz.txt.gz").z.tolist() == [0.1, 0.2, 0.3]
    (tmp_path / "nz.txt.gz").write_bytes(gzip.compress(b" " * (65 << 20), 1))
    with pytest.raises(InputError, match="larger than 64 MB"):
        read_nz(tmp_path / "nz.txt.gz")


def test_shear_columns_are_found_by_name_or_refused(tmp_path):
    maps = np.arange(3.0)[:, None] + np.zeros(12)
    save_map(tmp_path / "tqu.fits", maps)
    assert read_maps(tmp_path / "tqu.fits", 2)[:, 0].tolist() == [1, 2]
    save_map(tmp_path / "abc.fits", maps, column_names=["A", "B", "C"])
    with pytest.raises(InputError, match="none is clearly the shear"):
        read_maps(tmp_path / "abc.fits", 2)


def test_a_header_with_a_spare_word_does_not_shift_the_columns(tmp_path):
    (tmp_path / "galaxies.txt").write_text("# columns: ra dec e1 e2\n1 2 0.1 0.2\n")
    with pytest.raises(InputError, match="one name for each column"):
        open_table(tmp_path / "galaxies.txt")


def test_a_polygon_across_ra_zero_matches_healpy(tmp_path):
    (tmp_path / "outline.csv").write_text("Dec,RA\n-50,340\n-45,40\n10,31\n3,-15\n")
    ra_deg, dec_deg = read_polygon(tmp_path / "outline.csv")
    inside = hp.query_polygon(64, hp.ang2vec(ra_deg, dec_deg, lonlat=True))
    np.testing.assert_array_equal(np.flatnonzero(polygon_coverage(64, ra_deg, dec_deg)), inside)


def test_real_redshifts_and_gower_street_table():
    data = real_data()
    hsc, kids = (read_nz(next((data / name).glob("*.fits"))).sources() for name in ("hsc", "kids"))
    np.testing.assert_allclose([one.mean_z for one in hsc], [0.531, 0.789, 1.118, 1.345], atol=3e-3)
    assert np.all(np.diff([one.mean_z for one in kids]) > 0)
    assert len(kids) == 5
    means = [
        read_nz(data / f"des_y3/desy3_nz_metacal_bin{i}.txt").sources()[0].mean_z
        for i in (1, 2, 3, 4)
    ]
    np.testing.assert_allclose(means, [0.336, 0.521, 0.741, 0.936], atol=1e-3)
    runs = read_runs(data / "gower_street/gower_street_runs.csv")
    assert list(runs) == list(range(1, 792))
    assert sum(cosmology.w < -1 for cosmology in runs.values()) == 81
    assert (runs[791].Omega_m, runs[791].sigma_8) == pytest.approx((0.264, 0.9369610429))
