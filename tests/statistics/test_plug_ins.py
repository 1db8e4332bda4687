"""The manual's plug-in, and tables with names of their own, as users would run them."""

import csv
import os
import re
import tomllib

import numpy as np
import pytest
from support import (
    ROOT,
    flat_sections,
    hpcwl,
    lognormal,
    plan_of,
    problems_of,
    vectors_of,
    write_deck,
)

from hpcwl import load

MANUAL = (ROOT / "docs/statistics.md").read_text()


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The environment after what `pip install` would leave."""
    (code,) = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    assert len(code.splitlines()) <= 20
    project = tomllib.loads(re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[-1])["project"]
    ((group, points),) = project["entry-points"].items()
    points |= {"lost": "nowhere:Kurtosis", "plain": "kurtosis:np"}
    (record := tmp_path / "site/my_statistics-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: my-statistics\nVersion: 1\n")
    lines = [f"[{group}]", *(f"{name} = {source}" for name, source in points.items())]
    (record / "entry_points.txt").write_text("\n".join(lines))
    (tmp_path / "site/kurtosis.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path / "site")
    return os.environ | {"PYTHONPATH": str(tmp_path / "site")}


def test_it_runs_from_a_deck_under_mpi_and_its_mocks_are_not_mixed(tmp_path, installed):
    statistics = {"kurtosis": {}, "wide": {"kind": "kurtosis", "radii_arcmin": [40.0, 300.0]}}
    deck = write_deck(tmp_path, statistics=statistics, suites={"main": lognormal(1, 2)})
    hpcwl("run", deck, "-o", tmp_path / "run", ranks=2, env=installed)
    run = load(tmp_path / "run")
    value = dict(zip(run.labels, run.vectors.T, strict=True))
    own, again = (value[f"{name}.excess E bins=3 arcmin=40"] for name in statistics)
    assert len(value) == 16 and own.all() and (own == again).all()
    with (tmp_path / "site/kurtosis.py").open("a") as file:
        file.write("Kurtosis.measure = None\n")
    said = hpcwl("run", tmp_path / "run/deck.toml", "-o", tmp_path / "run", status=2, env=installed)
    assert "statistics.wide's code" in said and "Nothing was deleted" in said


def test_it_measures_a_lone_map(tmp_path, installed):
    np.save(tmp_path / "map.npy", np.random.default_rng(0).laplace(size=(400, 400)))
    options = "--pixel-arcmin", 1, "--set", "kurtosis.radii_arcmin=[0.01, 3]", "-o", "out.csv"
    hpcwl("measure", "map.npy", "--statistics", "kurtosis", *options, cwd=tmp_path, env=installed)
    sharp, smooth = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert float(sharp["value"]) == pytest.approx(3, abs=0.3) and abs(float(smooth["value"])) < 0.3


@pytest.mark.parametrize(
    ("statistics", "key", "words"),
    [
        ({"kurtosis": {"radius_arcmin": [5]}}, ".kurtosis.radius_arcmin", 'mean "radii_arcmin"'),
        ({"kurtosis": {"radii_arcmin": [5, 5]}}, ".kurtosis", "several entries are labelled"),
        ({"morphologie": {}}, ".morphologie", 'Did you mean "morphology"'),
        ({"mine": {"kind": "kurtosys"}}, ".mine", "morphology, kurtosis"),
        ({"mine": {"kind": "wph", "per_octave": 0}}, ".mine.per_octave", "0 is not allowed"),
        ({"lost": {}}, ".lost", "nowhere:Kurtosis cannot be loaded"),
        ({"plain": {}}, ".plain", "Derive it from"),
        ({"wph": {"kind": "power"}}, "", "Rename that table"),
        ({"a.b": {"kind": "power"}}, ".a.b", "letters"),
    ],
)
def test_a_fault_names_its_key(tmp_path, installed, statistics, key, words):
    assert words in problems_of(tmp_path, statistics=statistics | {"power": {}})[f"statistics{key}"]


@pytest.mark.parametrize("sections", [{}, flat_sections()], ids=["sphere", "flat"])
def test_finer_scales_keep_the_whole_octaves_and_all_statistics_measure(tmp_path, sections):
    options = {"scales": [0, 1], "combine": "adjacent"}
    statistics = {
        "scattering": options,
        "fine": options | {"kind": "scattering", "per_octave": 3},
        "scattering_spectra": {"scales": [0, 1]},
        "morphology": {"modes": ["E", "B"]},
    }
    plan = plan_of(tmp_path, **sections | {"statistics": statistics})
    value = dict(zip(map(str, plan.vector.labels), vectors_of(plan)[0], strict=True))
    assert np.isfinite([*value.values()]).all()
    for label in filter(re.compile(r"scattering\.").match, value):
        assert value[label.replace("scattering", "fine")] == pytest.approx(value[label], rel=2e-3)
    steps = [value[f"fine.s1 E bins=1-2 j={j}"] for j in (0, 0.333, 0.667, 1)]
    assert len(set(steps)) == 4
    # Cauchy and Schwarz bound the correlation of two bins' moduli.
    a, b, both = (
        value[f"scattering_spectra.c11 E bins={x} j=0-0-1"] for x in ("1-1", "2-2", "1-2")
    )
    assert a > 0 and both**2 < a * b
