"""Blinding, the report page and the Python interface, on a small run of observed maps."""

import json
import re
import shutil
from functools import partial
from html.parser import HTMLParser

import healpy as hp
import numpy as np
import pytest
from matplotlib.figure import Figure
from sample_files import save_map
from support import hpcwl, lognormal, plan_of, shears_of, stored, write_deck

from hpcwl import load
from hpcwl.errors import InputError
from hpcwl.formats.observation import write_observation
from hpcwl.parallel.world import Team
from hpcwl.pipeline import driver
from hpcwl.pipeline.folder import RunFolder
from hpcwl.pipeline.models import Model
from hpcwl.pipeline.plan import make_plan

NAME = '<img src=x onerror=alert(1)>&"{{7*7}}'
SECTIONS = {
    "survey": {"preset": "des_like", "mean_z": [0.5, 0.9], "std_z": [0.2] * 2}
    | {"density_arcmin2": [5] * 2, "sigma_e": [0.26] * 2},
    "statistics": {"power": {"bands": 2}},
}


def write_maps(folder, **parameters):
    plan = plan_of(folder, **SECTIONS, suites={"secret": lognormal(**parameters)})
    files = {"shear": [], "noise": []}
    for key, maps in zip(files, shears_of(plan)[0], strict=True):
        for number, values in enumerate(maps):
            whole = np.full((2, 12 * 32**2), hp.UNSEEN)
            whole[:, plan.survey.layout.pixels] = values
            files[key].append(save_map(folder / f"{key}{number}.fits", whole))
    return files | {"signs": "healpix"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The deck, a blind folder with all that its run printed, and an unblinded copy."""
    home = tmp_path_factory.mktemp("blind")
    varied = lognormal(12, 8, S8={"uniform": [0.6, 1.0]}, Omega_m={"uniform": [0.2, 0.4]})
    deck = write_deck(
        home,
        **SECTIONS,
        suites={"varied": varied, "fiducial": lognormal(8, 8)},
        observation=write_maps(home, S8=0.83),
        inference={"walkers": 32, "max_epochs": 5},
        analyses={"a": {}, "b": {"likelihood": "gaussian", "fiducial": "fiducial", "order": 1}},
        validation={"null_mocks": 40, "test_mocks": 30},
    ).rename(home / f"{NAME}.toml")
    said = hpcwl("run", deck, "-o", home / "blind", ranks=2)
    opened = shutil.copytree(home / "blind", home / "open")
    hpcwl("unblind", opened)
    return deck, home / "blind", said, opened


def secrets_of(folder):
    """Each number that tells where a posterior lies, with the width that makes it matter."""
    run, found = load(folder), []
    for name, result in run.summary["analyses"].items():
        for key, one in result["parameters"].items():
            found += [one[stat] for stat in ("mean", "lower", "upper")]
            found += [np.median(run.chain(name)[key])]
        found += result.get("best_fit", {}).values()
    return [*found, *Model.load(folder / "models", "a").summarise(run.observation)]


def numbers_in(text):
    """With how far rounding may have moved each."""
    found = (
        re.findall(r"(?<![\w.])-?\d+\.(\d{3,})(?![\de])", text),
        re.findall(r"(?<![\w.])(-?\d+\.\d{3,})(?![\de])", text),
    )
    return [(float(x), 0.51 * 10.0 ** -len(digits)) for digits, x in zip(*found, strict=True)]


def leaks(folder, said, secrets):
    """The files of a run that hold any secret, in text or in arrays."""
    hits = set()
    for path in [None, *filter(lambda p: p.is_file(), folder.rglob("*"))]:
        if path and path.suffix == ".npz":
            arrays = [a.ravel() for a in np.load(path).values() if a.dtype.kind == "f"]
            values = [(x, 1e-9) for x in np.concatenate(arrays)]
        elif path and path.suffix in (".png", ".pdf", ".h5"):
            continue
        else:
            values = numbers_in(re.sub(r"base64,[^\"]*", "", path.read_text()) if path else said)
        if values:
            x, reach = np.transpose(values)
            # Three digits can match one number by chance, but not a pair of them.
            near = (abs(x[:, None] - secrets) < reach[:, None]) & (reach[:, None] < 1e-3)
            if near[reach < 1e-5].any() or near[:, [0, 4]].any(0).all():
                hits.add(path.name if path else "the log")
    return hits


def test_no_output_of_a_blind_run_holds_the_result(runs):
    _, blind, said, opened = runs
    secrets = secrets_of(opened)
    assert leaks(blind, said, secrets) == set()
    assert {"summary.json", "report.html", "b.json"} <= leaks(opened, "", secrets)
    assert sorted(path.name for path in (blind / "chains").iterdir()) == ["a.json", "b.json"]
    assert stored(blind).tobytes() == stored(opened).tobytes()  # Which holds mocks alone.
    hidden, shown = load(blind).summary, load(opened).summary
    assert hidden["checks"] == shown["checks"]
    assert {key for row in hidden["tables"]["dropped_bins"] for key in row} == {
        "analysis",
        "without bin",
        "p",
    }
    assert "shift of S8" in shown["tables"]["dropped_bins"][0]
    for name, result in hidden["analyses"].items():
        assert result["fom"] == pytest.approx(shown["analyses"][name]["fom"], rel=1e-3)
        assert {one["mean"] for one in result["parameters"].values()} == {None}
        assert f"+- {result['parameters']['S8']['std']:.2f}"[:6] in said


def test_no_figure_of_a_blind_run_draws_the_result(runs, tmp_path, monkeypatch):
    drawn = {}

    def record(figure, path, **_):
        lines = [line.get_xydata() for axes in figure.axes for line in axes.lines]
        corner = [axes.get_xlim() for axes in figure.axes if "corner" in path.name]
        drawn[path.name.split(".", 2)[2]] = np.concatenate([[], *map(np.ravel, lines)]), corner
        path.write_bytes(bytes(32))

    monkeypatch.setattr(Figure, "savefig", record)
    summaries = secrets_of(runs[3])[-2:]
    for source, blind in (runs[1], True), (runs[3], False):
        folder = shutil.copytree(source, tmp_path / source.name)
        (folder / "summary.json").unlink()
        driver.run(runs[0], (), folder, "report", Team())
        holding = {name for name, (xy, _) in drawn.items() if np.isin(summaries, xy).any()}
        assert holding == (set() if blind else {"compression_a.png", "compression_a.pdf"})
        assert np.allclose(np.sum(drawn["corner.png"][1], axis=1), 0, atol=1e-6) == blind


def test_unblinding_is_recorded_and_holds_for_that_observation_alone(runs, tmp_path):
    deck, blind, _, opened = runs
    (record,) = json.loads((opened / "unblinded.json").read_text())["unblindings"]
    assert record["checks"] == load(blind).summary["checks"]
    assert f"Unblinded at {record['time']}" in (opened / "report.html").read_text()
    folder = shutil.copytree(opened, tmp_path / "run")
    # As another kind of processor would have measured it.
    write_observation(
        folder / "observation.csv", load(folder).labels, load(folder).observation * (1 + 1e-6)
    )
    RunFolder(folder).unblind("hpcwl unblind")
    narrower = (
        "--set",
        "analyses.a.priors.S8={uniform = [0.7, 1.0]}",
        "--set",
        'validation.skip=["coverage", "bins", "fit", "nulls", "estimators", "contents"]',
    )
    driver.run(deck, narrower[1::2], folder, "observe", Team())
    with pytest.raises(InputError, match="present deck"):
        load(folder).chain("a")
    said = hpcwl("run", deck, "-o", folder, *narrower)
    assert "changed after unblinding: a" in said
    other = write_maps(tmp_path, S8=0.7)["shear"]
    driver.run(deck, [f"observation.shear={other}"], folder, "sample", Team())
    assert load(folder).blind
    assert not list(folder.glob("chains/*.txt")) + list(folder.glob("figures/*"))
    assert "no finished report" in hpcwl("unblind", folder, status=2)
    assert "holds no run" in hpcwl("unblind", tmp_path, status=2)


@pytest.mark.parametrize("opened_by", ["the deck", "a version without blinding"])
def test_data_that_lay_open_count_as_unblinded(runs, tmp_path, opened_by):
    folder = shutil.copytree(runs[1], tmp_path / "run")
    settings = ["observation.blind=false"] if opened_by == "the deck" else []
    if not settings:
        (folder / "deck.toml").write_text(
            (folder / "deck.toml").read_text().replace('blind = "auto"', "")
        )
    for own in settings, []:
        driver.run(runs[0], own, folder, "observe", Team())
    assert not load(folder).blind
    assert [one["by"] for one in RunFolder(folder).read("unblinded")["unblindings"]] == [
        "a run without blinding"
    ]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append((self.tags[-1][0] if self.tags else "", data.strip()))


def test_the_page_is_whole_in_itself_and_the_decks_name_stays_text(runs):
    for folder in runs[1], runs[3]:
        page = Page((folder / "report.html").read_text(encoding="utf-8"))
        assert {("title", NAME), ("h1", NAME)} <= set(page.texts)
        assert "script" not in dict(page.tags)
        links = [one[key] for _, one in page.tags for key in ("src", "href") if key in one]
        assert all(link.startswith(("#", "data:image/png")) for link in links)
        assert sum(link.startswith("data") for link in links) == len(
            load(folder).summary["figures"]
        )
        headings = [text for tag, text in page.texts if tag == "h2" and text]
        assert (headings[:3], headings[-1]) == (
            ["Verdicts", "Constraints", "Corner plots"],
            "Provenance",
        )


@pytest.mark.parametrize("name", ["a", "b"])
def test_the_loaded_likelihood_gives_the_chain(runs, name):
    run = load(runs[3])
    assert run.vectors.shape == (len(run.index), len(run.labels)) == (len(run.parameters), 6)
    assert set(run.index["suite"]) == {"varied", "fiducial"}
    np.testing.assert_array_equal(
        run.observation, (plan := make_plan(runs[0])).vector.measure(plan.observation)
    )
    log_likelihood, chain = run.likelihood(name), run.chain(name)
    omega_m, s8 = np.meshgrid(np.linspace(0.201, 0.399, 100), np.linspace(0.601, 0.999, 200))
    values = log_likelihood(S8=s8, Omega_m=omega_m)
    mean = np.average(s8, weights=np.exp(values - values.max()))
    assert mean == pytest.approx(chain["S8"].mean(), abs=0.1 * chain["S8"].std())
    assert log_likelihood(S8=s8[3, 5], Omega_m=omega_m[3, 5]) == pytest.approx(values[3, 5])
    with pytest.raises(ValueError, match="Give Omega_m, S8"):
        log_likelihood(S8=0.8)
    with pytest.raises(ValueError, match="NaN"):
        run.likelihood(name, np.full(6, np.nan))


def test_a_blind_run_loads_without_its_result(runs):
    run = load(runs[1])
    for hidden in run.chain, run.likelihood, partial(run.likelihood, vector=run.observation):
        with pytest.raises(InputError, match="hpcwl unblind"):
            hidden("a")
    assert np.isfinite(run.likelihood("a", run.vectors[0])(S8=0.8, Omega_m=0.3))
    with pytest.raises(InputError, match="Choose from a, b"):
        load(runs[3]).chain("c")
