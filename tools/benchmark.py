"""Time one mock of each paper, on one core.

Costs are in T: one ducc0 spin-0 synthesis at nside 512, lmax 1024, in single precision, timed in
the same run. With --polygon the DES footprint is that outline, else the embedded DES-like one.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from hpcwl.deck.survey import SphereMapping, Survey
from hpcwl.maps import harmonics
from hpcwl.maps.flat import FlatMaps
from hpcwl.maps.sphere import SphereMaps
from hpcwl.pipeline.flat_mocks import source_planes
from hpcwl.pipeline.flat_survey import FlatSurvey
from hpcwl.pipeline.plan import Plan, make_plan
from hpcwl.pipeline.sphere_survey import SphereSurvey, build_sphere_survey
from hpcwl.statistics.moments import Moments
from hpcwl.statistics.wavelets import PhaseHarmonics, Scattering
from hpcwl.survey.flat import observed_shear

Times = dict[str, float]
HSC_DECK = Path(__file__).parents[1] / "input_decks/hsc_y1_lognormal.toml"


@contextmanager
def timed(times: Times, step: str) -> Iterator[None]:
    start = time.process_time()
    yield
    times[step] = time.process_time() - start


def unit_seconds() -> float:
    sphere, times = harmonics.Band.whole(512), Times()
    alm, out = (
        harmonics.gaussian_alm(np.ones(1025), np.random.default_rng(0)),
        np.ones(sphere.size, "f4"),
    )
    for repeat in range(3):
        with timed(times, str(repeat)):
            harmonics.synthesise(alm, 1024, sphere, out)
    return min(times.values())


def des_mock(survey: SphereSurvey, rng: np.random.Generator) -> Times:
    """From the shear of four bins and their noise maps to the paper's vector."""
    layout, times = survey.layout, Times()
    shear, noise = (np.stack([one.draw(rng) for one in survey.noise]) for _ in range(2))
    with timed(times, "Kaiser-Squires"):
        maps = SphereMaps.from_shear(layout, shear, noise)
    with timed(times, "patches"):
        maps.patches("E")
        maps.required_noise.patches("E")
    statistics = {"moments": Moments(), "WPH": PhaseHarmonics(), "scattering": Scattering()}
    for name, statistic in statistics.items():
        with timed(times, name):
            statistic.suited_to(layout).measure(maps, "E")
    return times


def hsc_mock(plan: Plan, rng: np.random.Generator) -> Times:
    """From source planes, with alignment, to the paper's 120 entries."""
    survey, suite, times = plan.survey, plan.suites["fiducial.aligned"], Times()
    assert isinstance(survey, FlatSurvey)
    planes = [source_planes(suite, 0, n, field.grid) for n, field in enumerate(survey.fields)]
    with timed(times, "galaxies to shear maps"):
        shear = [
            observed_shear(field, sky, suite.viewing(0), [rng] * len(field.bins))
            for field, sky in zip(survey.fields, planes, strict=True)
        ]
    with timed(times, "Kaiser-Squires"):
        maps = FlatMaps.from_shear(survey.layout, shear, None)
    with timed(times, "scattering"):
        Scattering().suited_to(survey.layout).measure(maps, "E")
    return times


def show(title: str, mock: Callable[[], Times], repeats: int) -> None:
    first, runs, units = mock(), [], []
    for _ in range(repeats):
        runs.append(mock())
        runs[-1]["total"] = sum(runs[-1].values())
        units.append(unit_seconds())
    unit = np.median(units)
    print(f"{title}; median of {repeats}; T = {unit:.3f} s")
    for step in runs[0]:
        seconds = np.median([run[step] for run in runs])
        print(f"  {step:26}{seconds:7.3f} s{seconds / unit:7.1f} T")
    print(f"  The first mock, with set-up, took {sum(first.values()):.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--polygon", type=Path, help="a survey outline, as RA and Dec in text")
    parser.add_argument("--repeats", type=int, default=5)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    footprint = {"polygon": arguments.polygon} if arguments.polygon else {}
    with threadpool_limits(1):
        des = build_sphere_survey(Survey(preset="des_like", **footprint), SphereMapping())
        title = f"DES Y3, {len(des.layout.tiling.weight)} patches"
        show(title, partial(des_mock, des, rng), arguments.repeats)
        show(
            "HSC Y1, 8.5 million galaxies",
            partial(hsc_mock, make_plan(HSC_DECK), rng),
            arguments.repeats,
        )


if __name__ == "__main__":
    main()
