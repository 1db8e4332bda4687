"""What each public catalogue and simulation suite needs said about it, as plain deck options."""

from typing import Any

_S16A, _S19A = "ishape_hsm_regauss_", "i_hsmshaperegauss_"
_HSC_CALIBRATION = {
    "e1": "e1",
    "e2": "e2",
    "e_rms": "derived_rms_e",
    "e_error": "derived_sigma_e",
    "m": "derived_shear_bias_m",
    "c1": "derived_shear_bias_c1",
    "c2": "derived_shear_bias_c2",
}

CATALOGUES: dict[str, dict[str, Any]] = {
    "des_y3": {
        "metacal": True,
        "clustering_a": [0.97, 0.985, 0.990, 0.995],
        "clustering_b": [0.1, 0.05, 0.035, 0.035],
        "signs": "des",
        "subtract_mean": True,
        "columns": {
            "e1": "e_1",
            "e2": "e_2",
            "weight": "weight",
            "bin": "bin",
            "response": "response",
        },
    },
    "hsc_y1": {
        "signs": "hsc",
        "shapes": "distortion",
        "z_edges": [0.3, 0.6, 0.9, 1.2, 1.5],
        "extra_m": [0.0086, 0.0099, 0.0241, 0.0391],  # m_sel + m_R of Cheng et al. (2024).
        "columns": {role: _S16A + name for role, name in _HSC_CALIBRATION.items()}
        | {
            "ra": "ira",
            "dec": "idec",
            "weight": _S16A + "derived_shape_weight",
            "photoz": "photoz_best",
        },
    },
    "hsc_y3": {
        "signs": "hsc",
        "shapes": "distortion",
        "bin_values": [1, 2, 3, 4],
        "keep": {"b_mode_mask": 1},
        "columns": {role: _S19A + name for role, name in _HSC_CALIBRATION.items()}
        | {"ra": "i_ra", "dec": "i_dec", "weight": _S19A + "derived_weight", "bin": "hsc_y3_zbin"},
    },
    "kids_1000": {
        "signs": "des",
        "subtract_mean": True,
        "z_edges": [0.1, 0.3, 0.5, 0.7, 0.9, 1.2],
        "extra_m": [-0.009, -0.011, -0.015, 0.002, 0.007],
        "keep": {"SG_FLAG": 1},
        "columns": {"ra": "ALPHA_J2000", "dec": "DELTA_J2000", "weight": "weight", "photoz": "Z_B"},
    },
    "shirasaki": {
        "signs": "hsc",
        "shapes": "distortion",
        "columns": {
            "ra": "ra_mock",
            "dec": "dec_mock",
            "e1": "e1_mock",
            "e2": "e2_mock",
            "weight": "weight",
            "e1_intrinsic": "noise1_int",
            "e2_intrinsic": "noise2_int",
        },
    },
}

_WMAP9 = {
    "Omega_m": 0.279,
    "sigma_8": 0.82,
    "h": 0.7,
    "n_s": 0.97,
    "Omega_b_h2": 0.02254,
    "m_nu": 0,
}
_TNG = {
    "Omega_m": 0.3089,
    "sigma_8": 0.8159,
    "h": 0.6774,
    "n_s": 0.9667,
    "Omega_b_h2": 0.0223,
    "m_nu": 0,
}
_SLICS = {
    "Omega_m": 0.2905,
    "sigma_8": 0.826,
    "h": 0.6898,
    "n_s": 0.969,
    "Omega_b_h2": 0.0225,
    "m_nu": 0,
}
# One plane every 150 Mpc/h.
_TAKAHASHI_REDSHIFTS = (
    *(0.0506, 0.1023, 0.1553, 0.2097, 0.2657, 0.3233, 0.3827, 0.4442, 0.5078, 0.5739, 0.6425),
    *(0.7140, 0.7885, 0.8664, 0.9479, 1.0334, 1.1233, 1.2179, 1.3176, 1.4230, 1.5345, 1.6528),
    *(1.7784, 1.9121, 2.0548, 2.2072, 2.3704, 2.5455, 2.7338, 2.9367, 3.1559, 3.3932, 3.6507),
    *(3.9309, 4.2366, 4.5711, 4.9382, 5.3423),
)
# One every 102.5 Mpc/h, half of its box.
_KAPPATNG_REDSHIFTS = (
    *(0.034, 0.070, 0.105, 0.142, 0.179, 0.216, 0.255, 0.294, 0.335, 0.376),
    *(0.418, 0.462, 0.506, 0.552, 0.599, 0.648, 0.698, 0.749, 0.803, 0.858),
    *(0.914, 0.973, 1.034, 1.097, 1.163, 1.231, 1.302, 1.375, 1.452, 1.532),
    *(1.615, 1.703, 1.794, 1.889, 1.989, 2.094, 2.203, 2.319, 2.440, 2.568),
)

SUITES: dict[str, dict[str, Any]] = {
    "takahashi": {
        "kind": "sphere_maps",
        "pattern": "allskymap_nres12r{sky:03d}.zs{plane}.mag.dat",
        "redshifts": _TAKAHASHI_REDSHIFTS,
        "parameters": _WMAP9,
    },
    "kappatng": {
        "kind": "flat_maps",
        "pattern": "LP{sky:03d}/LP{sky:03d}_run{placement:03d}_maps.hdf5:z{plane:02d}/kappa",
        "format": "kappatng",
        "redshifts": _KAPPATNG_REDSHIFTS,
        "side_deg": 5.0,
        "first_number": 1,
        "parameters": _TNG,
    },
    "columbia": {
        "kind": "flat_maps",
        "pattern": "WLconv_z{z:.2f}_{sky:04d}r.fits",
        "first_number": 1,
    },
    "slics": {
        "kind": "flat_maps",
        "pattern": "{z:.3f}kappa_weight.dat_LOS{sky}",
        "format": "slics",
        "scale": 64.0,
        "side_deg": 10.0,
        "parameters": _SLICS,
    },
    "slics_catalogue": {
        "kind": "flat_maps",
        "pattern": "GalCatalog_LOS_cone{sky}.fits",
        "format": "slics_catalogue",
        "side_deg": 10.0,
        "first_number": 1,
        "parameters": _SLICS,
    },
    "shirasaki": {
        "kind": "catalogues",
        "pattern": "**/mock_nres13_r{sky:03d}_rotmat{placement}_shear_catalog.fits",
        "placements": 13,
        "catalogue": {"preset": "shirasaki"},
        "parameters": _WMAP9,
    },
}


def with_preset(given: Any, presets: dict[str, dict[str, Any]]) -> Any:
    """Options on top of those of the preset that they name. Inner tables are merged too."""
    if not isinstance(given, dict) or str(given.get("preset")) not in presets:
        return given
    preset = presets[given["preset"]]
    inner = {
        key: preset[key] | value
        for key, value in given.items()
        if isinstance(value, dict) and isinstance(preset.get(key), dict)
    }
    return preset | given | inner
