"""Time the measurement of one DES Y3 mock, on one core.

Costs are in T: one ducc0 spin-0 synthesis at nside 512, lmax 1024, in single precision, timed in
the same run. With --polygon the footprint is that outline, else the embedded DES-like one.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from hpcwl.deck.survey import SphereMapping, Survey
from hpcwl.maps import harmonics
from hpcwl.maps.sphere import SphereMaps
from hpcwl.pipeline.sphere_survey import SphereSurvey, build_sphere_survey
from hpcwl.statistics.moments import Moments
from hpcwl.statistics.wavelets import PhaseHarmonics, Scattering


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def time_one_mock(survey: SphereSurvey, rng: np.random.Generator) -> dict[str, float]:
    """Seconds for each step, for four bins and their noise maps, and for the unit."""
    layout = survey.layout
    shear, noise = (np.stack([one.draw(rng) for one in survey.noise]) for _ in range(2))
    made: list[SphereMaps] = []
    times = {
        "Kaiser-Squires": seconds(lambda: made.append(SphereMaps.from_shear(layout, shear, noise)))
    }
    maps = made[0]
    times["patches"] = seconds(lambda: (maps.patches("E"), maps.required_noise.patches("E")))
    statistics = {
        "moments": Moments(),
        "WPH": PhaseHarmonics(),
        "scattering, with cross-maps": Scattering(),
    }
    for name, statistic in statistics.items():
        times[name] = seconds(partial(statistic.suited_to(layout).measure, maps, "E"))
    times["total"] = sum(times.values())
    sphere = harmonics.Band.whole(512)
    unit = partial(harmonics.synthesise, maps.alm["E"][0], 1024, sphere, np.ones(sphere.size, "f4"))
    return times | {"T": min(seconds(unit) for _ in range(3))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--polygon", type=Path, help="a survey outline, as RA and Dec in text")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    footprint = {"polygon": arguments.polygon} if arguments.polygon else {}
    survey = build_sphere_survey(Survey(preset="des_like", **footprint), SphereMapping())
    rng = np.random.default_rng(0)
    with threadpool_limits(1):
        first, *runs = (time_one_mock(survey, rng) for _ in range(arguments.repeats + 1))
    median = {name: float(np.median([run[name] for run in runs])) for name in first}
    print(f"{len(survey.layout.tiling.weight)} patches; median of {len(runs)} mocks")
    for name, value in median.items():
        print(f"{name:30}{value:7.3f} s{value / median['T']:7.1f} T")
    print(f"The first mock, with all set-up, took {first['total']:.1f} s.")


if __name__ == "__main__":
    main()
