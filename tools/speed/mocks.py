"""The mocks of both papers: measuring one, and making whole ones."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import ducc0
import healpy as hp
import numpy as np
import tomli_w

from hpcwl.maps import harmonics
from hpcwl.maps.flat import FlatMaps
from hpcwl.maps.sphere import SphereLayout, SphereMaps
from hpcwl.parallel.world import Team
from hpcwl.pipeline.flat_mocks import source_planes
from hpcwl.pipeline.mocks import make_mocks
from hpcwl.pipeline.plan import Plan, make_plan
from hpcwl.pipeline.resume import open_store
from hpcwl.pipeline.sphere_mocks import shear_maps
from hpcwl.statistics.moments import top_hat
from hpcwl.survey.flat import observed_shear
from hpcwl.survey.noise import RotatedGalaxies
from speed.timing import Row, largest_error, memory_kept, present, timed, unit_s
from speed.wavelets import Blocks, cheng, full_filters, pywph_calls, torch_harmonics

DECKS = Path(__file__).parents[2] / "input_decks"
NSIDE, LMAX = 512, 1024
GALAXIES, SHELLS = 100_000_000, 77  # The shells of Gower Street's first run.
PYWPH_PATCHES = 2  # Its time does not depend on the patch, so it is multiplied up.


def des_plan(folder: Path, polygon: Path | None, suite: dict) -> Plan:
    survey = {"preset": "des_like"} | ({"polygon": str(polygon.resolve())} if polygon else {})
    statistics = {"moments": {}, "wph": {}, "scattering": {"combine": "cross"}}
    deck = {"maps": {"nside": NSIDE}, "survey": survey, "statistics": statistics}
    (folder / "des.toml").write_text(tomli_w.dumps(deck | {"suites": {"main": suite}}))
    return make_plan(folder / "des.toml")


def _ducc0() -> tuple[Callable, Callable]:
    rings = ducc0.healpix.Healpix_Base(NSIDE, "RING").sht_info() | {"lmax": LMAX}
    area = np.float32(np.pi / (3 * NSIDE**2))
    return (
        lambda shear: area * ducc0.sht.adjoint_synthesis(map=shear, spin=2, **rings)[0],
        lambda alm: ducc0.sht.synthesis(alm=alm[None], spin=0, **rings)[0],
    )


def _healpy() -> tuple[Callable, Callable]:
    return (
        lambda shear: hp.map2alm_spin(shear.astype(float), 2, LMAX)[0],
        lambda alm: hp.alm2map(alm, NSIDE, LMAX),
    )


def _plain_sphere(
    plan: Plan, shear: np.ndarray, transforms: tuple[Callable, Callable]
) -> tuple[Blocks, np.ndarray]:
    """Moments, and the patches of four bins, their noise maps and their six cross-maps."""
    (e_modes, synthesise), layout = transforms, plan.survey.layout
    ell, maps = hp.Alm.getlm(LMAX)[0], np.zeros((2, 12 * NSIDE**2), np.float32)
    inverse = np.r_[0, 0, 1 / harmonics.shear_per_convergence(LMAX)[2:]].astype(np.float32)[ell]
    alm, second, third = [], [], []
    for one in shear:
        maps[:, layout.pixels] = one
        alm.append(e_modes(maps) * inverse)
    for scale in plan.deck.statistics.moments.scales_arcmin:
        window = top_hat(scale, LMAX).astype(np.float32)[ell]
        k, n = np.split(np.array([synthesise(one * window) for one in alm]), 2)
        part = np.zeros((4, 4, 4))
        for a, b in zip(*np.triu_indices(4), strict=True):
            part[a, b] = part[b, a] = k @ (k[a] * k[b] / 3 - n[a] * n[b])
        second.append(k @ k.T)
        third.append(part + part.transpose(0, 2, 1) + part.transpose(2, 0, 1))
    fields = map(synthesise, [*alm, *(a * b for a, b in combinations(alm[:4], 2))])
    patches = np.array([layout.tiling.cut(np.float32(one[layout.pixels])) for one in fields])
    sums = {"moments.second": second, "moments.third": third}
    return {name: np.stack(x, axis=-1) / maps.shape[1] for name, x in sums.items()}, patches


def _blocks(plan: Plan, layout: SphereLayout, shear: np.ndarray, noise: np.ndarray) -> Blocks:
    maps = SphereMaps.from_shear(layout, shear, noise, plan.vector.modes)
    return {
        f"{name}.{block}": values
        for name, one in plan.deck.statistics.chosen.items()
        for block, values in one.measure(maps, "E").items()
    }


def measuring(polygon: Path | None) -> Iterator[Row]:
    """From the shear of four bins and their noise maps to the paper's vector."""
    with TemporaryDirectory() as folder:
        plan = des_plan(Path(folder), polygon, {"kind": "lognormal", "skies": 1, "shells": 4})
    shear, noise = next(shear_maps(plan.survey, plan.suites["main"], [0], with_noise=True))
    layout, both = plan.survey.layout, np.concatenate([shear, noise])
    weights = layout.tiling.weight
    found, ours = _blocks(plan, layout, shear, noise), []

    def after_ours(call: Callable[[], object], repeats: int = 3) -> tuple[float, object]:
        """Ours is timed before each part of theirs, so that both meet the same load."""
        ours.append(timed(lambda: _blocks(plan, layout, shear, noise), 0)[0])
        with memory_kept():
            return timed(call, repeats)

    exact = _blocks(plan, replace(layout, exact=True), shear, noise)
    work, error = f"Measuring a DES mock, {len(weights)} patches", largest_error(found, exact)
    if not present("scattering"):
        unit = after_ours(unit_s, 0)[1]
        yield Row(f"{work}: {ours[0] / unit:.0f} T", ours[0], "60 T", 60 * unit, None, error)
        return

    def over_patches(prefix: str, each: list[Blocks]) -> Blocks:
        areas = weights.sum((1, 2))
        return {prefix + k: np.average([one[k] for one in each], 0, areas) for k in each[0]}

    filters = full_filters("bump", weights.shape[1:], range(6), 3)
    codes = [cheng(filters, 0, weight, True) for weight in weights]
    sphere_s, (theirs, patches) = after_ours(lambda: _plain_sphere(plan, both, _ducc0()))
    k, n, cross = (part.swapaxes(0, 1) for part in np.split(patches, [4, 8]))
    inputs = list(zip(codes, np.concatenate([k, cross], axis=1), strict=True))
    scattering_s, each = after_ours(lambda: [code(maps) for code, maps in inputs])
    theirs |= over_patches("scattering.", each)
    torch_s, each = after_ours(
        lambda: [*map(torch_harmonics, [filters] * len(k), k, weights, n)], 1
    )
    errors = f"{error}; {largest_error(theirs | over_patches('wph.', each), exact)}"
    yield Row(
        work, np.median(ours), "ducc0, torch, Cheng", sphere_s + scattering_s + torch_s, 4, errors
    )
    if present("pywph"):
        sphere_s, (moments, _) = after_ours(lambda: _plain_sphere(plan, both, _healpy()))
        calls = pywph_calls(128, 6)
        pywph_s, _ = after_ours(lambda: [*map(calls, k[:PYWPH_PATCHES], n)], 1)
        total_s = sphere_s + scattering_s + pywph_s * len(k) / PYWPH_PATCHES
        errors = f"{error}; {largest_error(theirs | moments, exact)}"
        yield Row(work, np.median(ours), "healpy, pywph, Cheng", total_s, 25, errors)


def whole_des(polygon: Path | None) -> Iterator[Row]:
    """The `mocks` stage itself, for one sky of shell files."""
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "shell.npy", rng.normal(0, 0.1, 12 * NSIDE**2).astype(np.float32))
        for number in range(1, SHELLS + 1):
            (folder / f"{number}.npy").symlink_to(folder / "shell.npy")
        suite = {
            "kind": "shells",
            "path": name,
            "pattern": "{plane}.npy",
            "ordering": "RING",
            "redshifts": np.expm1(np.linspace(0, np.log(4), SHELLS + 1))[1:].tolist(),
            "placements": 16,
            "draws": 2,
            "parameters": {"Omega_m": 0.3, "S8": 0.8, "A_IA": {"uniform": [-3, 3]}},
        }
        plan = des_plan(folder, polygon, suite)
        size, count = plan.survey.layout.pixel_count, GALAXIES // 4
        for number in range(4):
            pixel = np.sort(rng.integers(0, size, count, np.int32))
            galaxies = pixel, rng.random(count, np.float32), np.ones(count, np.float32)
            plan.survey.noise[number] = RotatedGalaxies.of([galaxies], size=size, a=None, b=0)
        finished, start = open_store(folder / "mocks.h5", plan), time.process_time()
        make_mocks(plan, folder / "mocks.h5", finished, Team())
        seconds = (time.process_time() - start) / len(finished)
    unit = unit_s()
    work = f"A whole DES mock, from {SHELLS} shells: {seconds / unit:.0f} T"
    yield Row(work, seconds, "65 T", 65 * unit, 1)


def whole_hsc() -> Iterator[Row]:
    """From source planes, with alignment, to the paper's vector and power spectra."""
    plan, rng = make_plan(DECKS / "hsc_y1_lognormal.toml"), np.random.default_rng(0)
    survey, suite = plan.survey, plan.suites["fiducial.aligned"]
    planes = [source_planes(suite, 0, n, field.grid) for n, field in enumerate(survey.fields)]

    def mock() -> np.ndarray:
        shear = [
            observed_shear(field, sky, suite.viewing(0), [rng] * len(field.bins))
            for field, sky in zip(survey.fields, planes, strict=True)
        ]
        return plan.vector.measure(FlatMaps.from_shear(survey.layout, shear, None))

    seconds, unit = timed(mock)[0], unit_s()
    yield Row(f"A whole HSC mock: {seconds / unit:.1f} T", seconds, "10 T", 10 * unit, 1)
