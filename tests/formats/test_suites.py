"""Each public suite, written from its published layout, gives the same as plain arrays."""

import shutil
import tarfile

import h5py
import healpy as hp
import numpy as np
import pytest
from astropy.table import Table
from sample_files import (
    hsc_catalogue,
    save_image,
    save_kappatng,
    save_map,
    save_takahashi,
    write_gower_street,
)
from support import (
    STATED,
    flat_sections,
    lognormal_maps,
    maps_of,
    plan_of,
    problems_of,
    real_data,
    smooth_image,
    sphere_plane,
    vectors_of,
)

import hpcwl
from hpcwl.deck.presets import SUITES
from hpcwl.errors import InputError
from hpcwl.formats import healpix
from hpcwl.parallel.world import Team
from hpcwl.pipeline import sky_files
from hpcwl.pipeline.mocks import make_mocks
from hpcwl.pipeline.resume import open_store

Z_EDGES = [0, 0.25, 0.5, 1.25]
COSMOLOGY = {
    "Omega_m": 0.23,
    "sigma_8": 0.94,
    "w": -0.9,
    "h": 0.7,
    "n_s": 0.96,
    "Omega_b_h2": 0.0223,
}
SURVEY = {"preset": "des_like", "mean_z": 0.6, "std_z": 0.15, "density_arcmin2": 5, "sigma_e": 0.02}
FLAT_SURVEY = {
    "boxes_deg": [[10, 13, -1, 1]],
    "source_planes": 0.8,
    "density_arcmin2": 5,
    "sigma_e": 0.05,
}


def vectors(folder, suite, **sections):
    return vectors_of(
        plan_of(folder, suites={"main": {"placements": 2} | suite}, **{"survey": SURVEY} | sections)
    )


def refusal(folder, suite, **sections):
    return str(problems_of(folder, suites={"main": suite}, **{"survey": SURVEY} | sections))


@pytest.fixture(scope="module")
def counts():
    """Three shells of particles at nside 64; only the last overflows 16 bits."""
    delta = 20 * lognormal_maps(64, 3)
    return [
        np.rint(mean * np.exp(one)).astype(t)
        for one, mean, t in zip(delta, (200, 900, 9e4), ("u2", "u2", "i4"), strict=True)
    ]


def as_plain_shells(folder, counts, sky):
    """The vector of plain overdensities at the deck's resolution, made by healpy."""
    for plane, values in enumerate(counts, 1):
        np.save(
            folder / f"{sky}_{plane}.npy", hp.ud_grade(values / values.mean(dtype=float) - 1, 32)
        )
    suite = {"kind": "shells", "path": ".", "pattern": "{sky}_{plane}.npy", "ordering": "RING"}
    suite |= {"redshifts": Z_EDGES[1:], "first_number": sky, "parameters": COSMOLOGY | {"A_IA": 1}}
    return vectors(folder, suite)


def packed(folder):
    """Replace sim00003 by its archive, with the redshifts last."""
    with tarfile.open(folder / "sim00003.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(folder / "sim00003", "./sim00003")
    shutil.rmtree(folder / "sim00003")
    return folder / "sim00003.tar.gz"


def test_gower_street_folders_archives_and_cache(tmp_path, counts, monkeypatch):
    expected = as_plain_shells(tmp_path, counts, 3)
    suite = write_gower_street(tmp_path, [3], Z_EDGES, lambda _, shell: counts[shell])
    suite |= {"parameters": {"A_IA": 1}}
    from_folder = vectors(tmp_path, suite)
    np.testing.assert_allclose(from_folder, expected, rtol=1e-3)
    archive = packed(tmp_path)
    np.testing.assert_array_equal(vectors(tmp_path, suite | {"cache": "cache"}), from_folder)
    plan = plan_of(
        tmp_path, survey=SURVEY, suites={"main": suite | {"cache": "cache", "placements": 2}}
    )
    with monkeypatch.context() as patch:
        patch.setattr(sky_files, "regrade", None)  # So the shells cannot be read again.
        np.testing.assert_array_equal(vectors_of(plan), from_folder)
    archive.write_bytes(archive.read_bytes()[:-50_000])
    assert f"{archive}: is not a whole archive" in refusal(tmp_path, suite)


def test_check_lists_every_bad_shell_at_once(tmp_path, counts):
    suite = write_gower_street(tmp_path, range(1, 7), Z_EDGES, lambda _, shell: counts[shell])
    shell = "run.00004.lightcone.npy"
    (tmp_path / "sim00001" / shell).unlink()
    (tmp_path / "sim00002" / shell).write_bytes((tmp_path / "sim00003" / shell).read_bytes()[:-8])
    np.save(tmp_path / "sim00003" / shell, np.ones(12 * 16**2))
    with (tmp_path / "sim00004" / shell).open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<u2", "fortran_order": False, "shape": (12 * 4**25,)}
        )
    (tmp_path / "sim00005/run.00003.lightcone.npy").unlink()
    shutil.rmtree(tmp_path / "sim00006")
    said = refusal(tmp_path, suite)
    for words in (
        "sim00001: has no shell behind z = 0.25",
        f"sim00002/{shell}: is not a whole shell",
        f"sim00003/{shell}: has nside 16",
        f"sim00004/{shell}: is not a whole shell",
        "sim00005: the sky ends at z = 0.5",
        "sim00006.tar.gz: is missing",
    ):
        assert words in said


def test_cosmogrid_in_all_its_layouts(tmp_path, counts):
    run = tmp_path / "grid/cosmo_000002/run_0001"
    run.mkdir(parents=True)
    text = f"H0: 70.0\nOm: 0.23\nOb: {0.0223 / 0.49}\nO_nu: {0.06 / 93.14 / 0.49:e}\n"
    text += "ns: 0.96\ns8: 0.94\nw0: -0.9\nwa: 0\nAs: 1e-9\n"
    (run.parent / "params.yml").write_text(text)
    order = [2, 0, 1]
    info = np.zeros(3, [("shell_id", "i4"), ("lower_z", "f4"), ("upper_z", "f4")])
    info["lower_z"], info["upper_z"] = np.take(Z_EDGES, order), np.take(Z_EDGES[1:], order)
    shells = np.array(counts)[order]
    moved = shells.astype(np.float32)
    moved[:, ::7] += 0.3 * shells.mean(1, keepdims=True)
    np.savez_compressed(run / "compressed_shells.npz", shells=shells, shell_info=info)
    np.savez_compressed(run / "baryonified_shells.npz", shells=moved, shell_infos=info[None])
    with (
        h5py.File(run / "shells.h5", "w") as plain,
        h5py.File(run / "baryonified_shells_v11.h5", "w") as v11,
    ):
        plain["shell_info"] = info
        for row, shell in enumerate(shells):
            plain[f"shells/{row}"] = v11[f"nobaryon_shells/shell{row:03d}"] = shell
            v11[f"diff_shell_inds/shell{row:03d}"] = np.arange(0, len(shell), 7)
            v11[f"diff_shell_vals/shell{row:03d}"] = (moved[row] - shell)[::7]
    gravity, baryons = (
        as_plain_shells(tmp_path, maps, 2001) for maps in (counts, moved[np.argsort(order)])
    )
    assert abs(baryons / gravity - 1).max() > 0.01
    suite = {"kind": "cosmogrid", "path": "grid", "parameters": {"A_IA": 1}}
    for options, variant in (
        ({}, {"pattern": "baryonified_shells.npz"}),
        ({"pattern": "shells.h5"}, {"pattern": "baryonified_shells_v11.h5", "baryons": True}),
        ({"pattern": "baryonified_shells_v11.h5"}, {"baryons": True}),
    ):
        found = vectors(tmp_path, suite | options | {"variants": {"baryons": variant}})
        np.testing.assert_allclose(found, np.vstack([gravity, baryons]), rtol=1e-3)
    assert "no baryonic differences" in refusal(tmp_path, suite | {"baryons": True})
    (run / "compressed_shells.npz").write_bytes(
        (run / "compressed_shells.npz").read_bytes()[:-9000]
    )
    assert "compressed_shells.npz: is not a whole" in refusal(tmp_path, suite)


def test_plain_maps_in_any_ordering_and_a_bare_array_only_with_one(tmp_path):
    kappa = lognormal_maps(64, 1)[0].astype(np.float32)
    (tmp_path / "skies.csv").write_text("Sky;Omega_m;sigma_8\n4;0,25;0,9\n")
    suite = {"kind": "sphere_maps", "path": ".", "table": "skies.csv"}
    save_map(tmp_path / "ring4.fits", kappa)
    save_map(tmp_path / "nested4.fits.gz", hp.reorder(kappa, r2n=True), nest=True, dtype=np.float32)
    np.save(tmp_path / "bare4.npy", hp.reorder(kappa, r2n=True).astype(">f4"))
    expected = vectors(tmp_path, suite | {"pattern": "ring{sky}.fits"})
    np.testing.assert_array_equal(
        vectors(tmp_path, suite | {"pattern": "nested{sky}.fits.gz"}), expected
    )
    bare = suite | {"pattern": "bare{sky}.npy"}
    np.testing.assert_array_equal(vectors(tmp_path, bare | {"ordering": "NESTED"}), expected)
    assert "ordering" in refusal(tmp_path, bare)
    assert "does not state the files' cosmology" in refusal(
        tmp_path, {"kind": "sphere_maps", "path": ".", "pattern": "ring4.fits"}
    )


@pytest.mark.parametrize("pieces", [None, (300_000, 200_001)], ids=["whole", "split"])
def test_takahashi_planes_on_both_geometries_with_any_signs(tmp_path, monkeypatch, pieces):
    if pieces:
        monkeypatch.setattr(healpix, "TAKAHASHI_PIECES", pieces)
    for plane, seed in (9, 0), (16, 1):
        maps = sphere_plane(256, 0.01, seed)
        save_map(tmp_path / f"plain{plane}.fits", maps, dtype=np.float32)
        ends = pieces and list(range(pieces[0], maps.shape[1], pieces[1]))
        save_takahashi(
            tmp_path / f"allskymap_nres12r000.zs{plane}.mag.dat", maps * [[1], [-1], [-1]], ends
        )
    suite = {"preset": "takahashi", "path": ".", "planes": [9, 16]}
    sphere = {"survey": SURVEY}
    flat = {
        "maps": {"pixel_arcmin": 14.0, "smooth_arcmin": 0},
        "survey": FLAT_SURVEY | {"boxes_deg": [[0, 20, 30, 45]], "density_arcmin2": 0.1},
        "statistics": {"power": {}},
    }
    for sections in sphere, flat:
        expected = vectors(tmp_path, suite | {"pattern": "plain{plane}.fits"}, **sections)
        np.testing.assert_array_equal(vectors(tmp_path, suite, **sections), expected)
    path = tmp_path / "allskymap_nres12r000.zs16.mag.dat"
    path.write_bytes(path.read_bytes()[:-4])
    assert f"{path}: is not a whole Takahashi" in refusal(tmp_path, suite)


def test_source_planes_on_the_sphere_interpolate_in_inverse_distance(tmp_path):
    near, far = lognormal_maps(32, 2)
    # Planes 10, 12 and 15 are 1500, 1800 and 2250 Mpc/h away, so 12 is halfway in the inverse.
    for name, values in ("10", near), ("15", far), ("mean", (near + far) / 2):
        save_map(tmp_path / f"{name}.fits", values)
    survey = {"preset": "des_like", "source_planes": 0.7140, "density_arcmin2": 5, "sigma_e": 0}
    planes = {"preset": "takahashi", "path": ".", "pattern": "{plane}.fits", "planes": [10, 15]}
    mean = {"kind": "sphere_maps", "path": ".", "pattern": "mean.fits", "parameters": STATED}
    np.testing.assert_allclose(
        *(vectors(tmp_path, one, survey=survey) for one in (planes, mean)), rtol=3e-3
    )


def test_flat_suites(tmp_path):
    rng = np.random.default_rng(0)
    images = [0.01 * smooth_image((200, 200), rng).astype("f4").astype(float) for _ in range(2)]
    save_kappatng(tmp_path / "LP001/LP001_run001_maps.hdf5", [images[0]] * 22 + images[1:])
    for plane, (z, image) in enumerate(zip((0.506, 1.034), images, strict=True), 1):
        np.save(tmp_path / f"{plane}.npy", image)
        marker = np.int32(image.nbytes).tobytes()
        (tmp_path / f"kappa{(13, 23)[plane - 1]}.dat").write_bytes(
            marker + image.tobytes() + marker
        )
        save_image(tmp_path / f"WLconv_z{z:.2f}_0001r.fits", image, ANGLE=5.0, Z=z)
        (image / 64).astype("<f4").tofile(tmp_path / f"{z:.3f}kappa_weight.dat_LOS1")
    shared = {
        "path": ".",
        "redshifts": [0.506, 1.034],
        "first_number": 1,
        "placements": 1,
        "parameters": STATED,
    }
    sections = flat_sections(survey=FLAT_SURVEY)
    plain = shared | {"kind": "flat_maps", "pattern": "{plane}.npy"}
    expected = vectors(tmp_path, plain | {"side_deg": 5}, **sections)
    tng = {"preset": "kappatng", "redshifts": SUITES["kappatng"]["redshifts"], "planes": [13, 23]}
    for options in (
        tng,
        tng | {"pattern": "kappa{plane:02d}.dat"},
        {"preset": "columbia"},
        {"preset": "slics", "side_deg": 5},
    ):
        np.testing.assert_allclose(
            vectors(tmp_path, shared | options, **sections), expected, rtol=1e-5
        )
    assert "Give the suite's side_deg" in refusal(tmp_path, plain, **sections)
    assert "choose with planes" in refusal(tmp_path, shared | {"preset": "kappatng"}, **sections)
    assert "Give their redshifts" in refusal(tmp_path, {"preset": "slics", "path": "."}, **sections)
    (tmp_path / "kappa23.dat").write_bytes(b"0" * 1000)
    assert "no square kappatng map" in refusal(
        tmp_path, shared | tng | {"pattern": "kappa{plane:02d}.dat"}, **sections
    )


@pytest.mark.parametrize("signs", [(1, 1), (-1, 1), (1, -1)])
def test_a_slics_catalogue_gives_its_convergence_whatever_its_signs(tmp_path, signs):
    kappa = 0.01 * np.exp(smooth_image((150, 150), np.random.default_rng(1)))
    np.save(tmp_path / "kappa.npy", kappa - kappa.mean())
    # Inverting E-mode-free shear twice gives the forward transform, with B as minus g2.
    g1, g2 = hpcwl.flat_convergence(kappa, 0 * kappa)
    y, x = 2.0 * np.indices(kappa.shape) + 1
    columns = {"x_arcmin": x, "y_arcmin": y, "shear1": signs[0] * g1, "shear2": -signs[1] * g2}
    Table({name: v.ravel() for name, v in columns.items()}).write(
        tmp_path / "GalCatalog_LOS_cone1.fits"
    )
    shared, sections = (
        {"path": ".", "side_deg": 5, "first_number": 1, "parameters": STATED},
        flat_sections(survey=FLAT_SURVEY),
    )
    expected = vectors(tmp_path, shared | {"kind": "flat_maps", "pattern": "kappa.npy"}, **sections)
    np.testing.assert_allclose(
        vectors(tmp_path, shared | {"preset": "slics_catalogue"}, **sections), expected, 1e-4
    )


def test_a_shirasaki_catalogue_is_measured_as_the_data_are(tmp_path):
    rng = np.random.default_rng(2)
    ra, dec = rng.uniform([[10], [0]], [[13], [2]], (2, 60_000))
    ra[::2] += 100
    data = hsc_catalogue(ra, dec, 0, rng, sigma=0.45)
    for name in "m", "c1", "c2":
        data[f"ishape_hsm_regauss_derived_shear_bias_{name}"] = 0.0
    data.write(tmp_path / "data.fits")
    e1, e2, weight, e_rms = (
        data[f"ishape_hsm_regauss_{n}"]
        for n in ("e1", "e2", "derived_shape_weight", "derived_rms_e")
    )
    mock = Table(
        {
            "ra_mock": ra,
            "dec_mock": dec,
            "e1_mock": e1,
            "e2_mock": e2,
            "weight": weight,
            "noise1_int": e_rms,
            "noise2_int": -e_rms,
        }
    )
    for number, field in enumerate(("XMM", "GAMA")):
        (tmp_path / field).mkdir()
        mock[number::2].write(tmp_path / field / "mock_nres13_r000_rotmat0_shear_catalog.fits")
    catalogue = {"preset": "hsc_y1", "path": "data.fits", "z_edges": [0, 2], "extra_m": 0}
    sections = flat_sections(
        survey={"catalogue": catalogue, "source_planes": 1.0}, observation={"catalogue": True}
    )
    suites = {"main": {"preset": "shirasaki", "path": ".", "placements": 1}}
    plan = plan_of(tmp_path, suites=suites, **sections)
    np.testing.assert_allclose(
        vectors_of(plan)[0], plan.vector.measure(plan.observation), rtol=1e-5
    )
    assert "rotmat1_shear" in refusal(tmp_path, suites["main"] | {"placements": 2}, **sections)
    shutil.rmtree(tmp_path / "XMM")
    with pytest.raises(Exception, match="covers only 0% of a field"):
        maps_of(plan)


def test_real_files_serve_as_suites(tmp_path):
    data = real_data()
    listed = np.loadtxt(data / "takahashi/source_redshifts_1_27.txt")
    np.testing.assert_array_equal(SUITES["takahashi"]["redshifts"][:27], listed)
    suite = {
        "preset": "kappatng",
        "path": str(data / "flat_maps"),
        "pattern": "ktng_kappa360v2.fits",
        "side_deg": 1.74,
    }
    suite |= {"redshifts": str(data / "flat_maps/kappaTNG_zs.dat"), "planes": [23], "placements": 1}
    plan = plan_of(
        tmp_path,
        **flat_sections(
            survey=FLAT_SURVEY | {"source_planes": 1.03, "sigma_e": 0}, suites={"main": suite}
        ),
    )
    kappa = maps_of(plan)[0].fields[0][0].real[plan.survey.layout.masks[0]]
    assert 0.005 < kappa.std() < 0.0276
    assert np.mean(kappa**3) > 0.5 * kappa.std() ** 3


def test_a_table_may_grow_but_a_finished_skys_files_may_not_change(tmp_path):
    kappa = lognormal_maps(32, 1)[0]
    suite = {
        "kind": "sphere_maps",
        "path": ".",
        "pattern": "{sky}.fits",
        "table": "skies.txt",
        "placements": 1,
    }

    def finished(*rows):
        (tmp_path / "skies.txt").write_text("\n".join(["sky Omega_m S8", *rows]))
        plan = plan_of(tmp_path, survey=SURVEY, suites={"main": suite})
        before = open_store(tmp_path / "mocks.h5", plan)
        make_mocks(plan, tmp_path / "mocks.h5", before, Team())
        return before.tolist()

    for sky in 0, 1:
        save_map(tmp_path / f"{sky}.fits", kappa)
    assert finished("0 0.3 0.8") == [False]
    assert finished("0 0.3 0.8", "1 0.2 0.7") == [True, False]
    with pytest.raises(InputError, match=r"sky 1: is Omega_m=0\.25"):
        finished("0 0.3 0.8", "1 0.25 0.7")
    save_map(tmp_path / "0.fits", 2 * kappa)
    with pytest.raises(InputError, match="sky 0 files"):
        finished("0 0.3 0.8")


def test_counts_declared_as_overdensities_are_refused_at_once(tmp_path, counts):
    np.save(tmp_path / "1.npy", counts[0])
    suite = {
        "kind": "shells",
        "path": ".",
        "pattern": "{plane}.npy",
        "ordering": "RING",
        "redshifts": [1.5],
    }
    assert 'values = "counts"' in refusal(tmp_path, suite | {"parameters": STATED})
