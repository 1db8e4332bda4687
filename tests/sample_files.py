"""Small input files, written from the layouts that their makers publish."""

import struct
from functools import partial
from itertools import pairwise

import h5py
import healpy as hp
import numpy as np
from astropy.io import fits
from astropy.table import Table


def save_map(path, maps, **options):
    hp.write_map(path, maps, overwrite=True, **{"dtype": np.float64} | options)
    return str(path)


def write_gower_street(folder, runs, z_edges, counts):
    """Runs in the public layout. `counts(serial, shell)` gives particles, nearest shell first."""
    for serial in runs:
        run = folder / f"sim{serial:05d}"
        run.mkdir(parents=True)
        far_first = [*z_edges, 20.0, 49.0][::-1]
        lines = [
            "# Step,z_far,z_near,delta_z,cmd_far(Mpc/h),cmd_near(Mpc/h),delta_cmd(Mpc/h),a,b,c"
        ]
        for step, (far, near) in enumerate(pairwise(far_first), 1):
            lines.append(f"{step},{far:.6f},{near or -0.0:.6f},{far - near:.6f},1,1,1,1,1,1")
            if step > 2:
                shell = len(far_first) - 1 - step
                np.save(run / f"run.{step:05d}.lightcone.npy", counts(serial, shell))
        np.save(run / "run.00002.incomplete.npy", np.ones(12, np.uint16))
        (run / "z_values.txt").write_text("\n".join(lines) + "\n")
    rows = [
        f"{n},C,{n},{0.2 + 0.01 * n:.2f},{1 - 0.02 * n:.2f},-0.9,0.0223,0.7,0.96,0.06,0.0455,,1.5,X"
        for n in runs
    ]
    header = [
        ",,,Cosmological parameters,,,,,,,Derived parameters,,,",
        "Serial Number,Run,Job,Omega_m,sigma_8,w,Omega_b little_h^2,little_h,n_s,m_nu,Omega_b,"
        "Comment,RunTime (hours),WhereRun",
    ]
    (folder / "runs.csv").write_bytes("\r\n".join(header + rows).encode())
    return {"kind": "gower_street", "path": str(folder), "table": str(folder / "runs.csv")}


def save_image(path, image, **header):
    fits.PrimaryHDU(image, fits.Header(header)).writeto(path)


def hsc_catalogue(ra, dec, shear, rng, sigma=0.0):
    """A table with HSC's columns and signs, whose calibrated shapes estimate `shear` (Q + iU)."""
    count = len(ra)
    photoz, e_rms = rng.uniform(0.2, 1.6, count), rng.uniform(0.35, 0.45, count)
    m, c = rng.normal(-0.1, 0.02, count), 0.002 + 0.001j
    extra_m = np.array([0, 0.0086, 0.0099, 0.0241, 0.0391, 0])[
        np.digitize(photoz, [0.3, 0.6, 0.9, 1.2, 1.5])
    ]
    e = 2 * (1 - e_rms**2) * (-(1 + m + extra_m) * shear + c)
    e = e + sigma * (rng.standard_normal(count) + 1j * rng.standard_normal(count))
    columns = {"e1": e.real, "e2": e.imag, "derived_shape_weight": rng.uniform(2, 6, count)}
    columns |= {
        "derived_rms_e": e_rms,
        "derived_sigma_e": np.full(count, 0.2),
        "derived_shear_bias_m": m,
    }
    columns |= {
        "derived_shear_bias_c1": np.full(count, c.real),
        "derived_shear_bias_c2": np.full(count, c.imag),
    }
    named = {f"ishape_hsm_regauss_{name}": values for name, values in columns.items()}
    return Table({"ira": ra, "idec": dec, "photoz_best": photoz} | named)


def save_takahashi(path, maps, pieces=None):
    """kappa, two shears and a rotation as Fortran records, split at `pieces` values if given."""

    def record(data):
        return struct.pack("<i", len(data)) + data + struct.pack("<i", len(data))

    parts = [
        part for one in (*maps, 0 * maps[0]) for part in np.split(one.astype("<f4"), pieces or [])
    ]
    head = record(struct.pack("<iq", hp.get_nside(maps[0]), len(maps[0])))
    path.write_bytes(head + b"".join(record(part.tobytes()) for part in parts))


def save_kappatng(path, images):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for plane, image in enumerate(images, 1):
            file[f"z{plane:02d}/kappa"] = image


def write_metacal(folder, galaxies, rng):
    """DES's index and the file that it links to, with unselected rows among these galaxies.

    Returns the calibrated e1 and e2, by the recipe of Gatti, Sheldon et al. (2021).
    """
    count = len(galaxies["ra"])
    rows = np.sort(rng.choice(2 * count, count, replace=False))
    columns = {"e_1": galaxies["e1"], "e_2": galaxies["e2"]} | {
        n: galaxies[n] for n in ("ra", "dec", "weight")
    }
    columns |= {name: rng.normal(0.7, 0.5, count) for name in ("R11", "R22")}
    sheared = {
        name: galaxies["weight"] * rng.uniform(0.99, 1.01, count)
        for name in ("1p", "1m", "2p", "2m")
    }
    calibrated = np.empty((2, count))
    with (
        h5py.File(folder / "metacal.h5", "w") as data,
        h5py.File(folder / "DESY3_indexcat.h5", "w") as index,
    ):
        named = {f"unsheared/{n}": v for n, v in columns.items()} | {
            f"sheared_{n}/weight": v for n, v in sheared.items()
        }
        for name, values in named.items():
            padded = np.full(2 * count, -9999.0)
            padded[rows] = values
            data[f"catalog/{name}"] = padded
        index["catalog/metacal"] = h5py.ExternalLink("metacal.h5", "catalog")
        for number in np.unique(galaxies["bin"]):
            own, means = galaxies["bin"] == number, {}
            index[f"index/select_bin{number}"] = rows[own]
            for name, weight in sheared.items():
                e = columns[f"e_{name[0]}"]
                chosen = own & ~((rng.random(count) < 0.01) & ((e < 0) == (name[1] == "p")))
                index[f"index/select_{name}_bin{number}"] = rows[chosen]
                means[name] = np.average(e[chosen], weights=weight[chosen])
            mean = partial(np.average, weights=galaxies["weight"][own])
            selection = (means["1p"] - means["1m"] + means["2p"] - means["2m"]) / 0.04
            response = mean((columns["R11"] + columns["R22"])[own] / 2) + selection
            calibrated[:, own] = [
                (columns[n][own] - mean(columns[n][own])) / response for n in ("e_1", "e_2")
            ]
    return calibrated


def write_cosmogrid(folder, z_edges, shells):
    """A version 1.1 file, whose baryons add a particle to every seventh pixel."""
    folder.mkdir(parents=True)
    text = "H0: 67.36\nOm: 0.26\nOb: 0.0493\nO_nu: 0.0014\nns: 0.9649\ns8: 0.84\nw0: -1\n"
    (folder / "params.yml").write_text(text)
    info = np.array([*pairwise(z_edges)], [("lower_z", "f4"), ("upper_z", "f4")])
    with h5py.File(folder / "baryonified_shells_v11.h5", "w") as file:
        file["shell_info"] = info
        for row, shell in enumerate(shells):
            file[f"nobaryon_shells/shell{row:03d}"] = shell
            file[f"diff_shell_inds/shell{row:03d}"] = moved = np.arange(0, len(shell), 7)
            file[f"diff_shell_vals/shell{row:03d}"] = np.ones(len(moved))


def write_stars(path, ra, dec, e, e_model=0, size_error=0.0):
    """Reserved stars with complex ellipticities."""
    columns = {"ra": ra, "dec": dec, "e1": np.real(e), "e2": np.imag(e)}
    columns |= {"e1_model": np.real(e_model), "e2_model": np.imag(e_model)}
    columns |= {"T": 0.5, "T_model": 0.5 * (1 - size_error)}
    Table({name: values + 0 * ra for name, values in columns.items()}).write(path)
    return str(path)
