import runpy
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DECKS, ROOT, hpcwl, lognormal, plan_of, problems_of, write_deck

from hpcwl.deck.load import dump_deck, load_deck
from hpcwl.errors import InputError
from hpcwl.pipeline.plan import make_plan

VARIED = lognormal(12, S8={"uniform": [0.6, 0.9]}, Omega_m={"uniform": [0.2, 0.4]})
SOUND = {"suites": {"main": VARIED}, "observation": {"suite": "main"}, "analyses": {"a": {}}}


def test_every_problem_is_reported_at_once_and_nothing_is_written(tmp_path):
    deck = write_deck(
        tmp_path,
        maps={"nside": 64, "lmax": 2048},
        statistics={
            "moments": {"scale_arcmin": [30.0]},
            "wph": {"wavelet": "morlett", "scales": [7]},
        },
        suites={"main": {"kind": "lognormal", "skys": 4, "draws": -1, "parameters": {"s8": 0.8}}},
    )
    for arguments, ranks in (["check", deck], None), (["run", deck], 2):
        said = hpcwl(*arguments, ranks=ranks, status=2, cwd=tmp_path)
        for expected in (
            "Found 7 problems",
            'statistics.moments.scale_arcmin: unknown option.\n    Did you mean "scales_arcmin"?',
            'Did you mean "morlet"?',
            "statistics.wph: scale 7 is too large",
            'suites.main.skys: unknown option.\n    Did you mean "skies"?',
            "suites.main.draws: -1 is not allowed",
            'suites.main.parameters.s8: unknown parameter.\n    Did you mean "S8"?',
            "maps.lmax: lmax 2048",
        ):
            assert said.count(expected) == 1, said
        assert "Traceback" not in said
    assert list(tmp_path.iterdir()) == [deck]


@pytest.mark.parametrize(
    ("sections", "key", "words"),
    [
        ({"maps": {"nside": 100}}, "maps.nside", "Try 128"),
        ({"survey": {"source_planes": [1.0]}}, "survey", "nothing for its footprint"),
        ({"survey": {"preset": "des_like", "sigma_e": 0.3}}, "survey.sigma_e", "4 redshift bins"),
        ({"survey": {"preset": "des_like", "mask": "$UNSET/m.fits"}}, "survey.mask", "variable"),
        ({"suites": {"main": {"kind": "lognorm"}}}, "suites.main.kind", 'mean "lognormal"'),
        ({"suites": {"../up": lognormal()}}, "suites.../up", "letters"),
        ({"suites": {"main": lognormal(10**6, 16)}}, "suites.main", "10,000,000"),
        ({"suites": {"main": lognormal() | {"z_max": 0.8}}}, "suites.main.z_max", "in front of"),
        ({"suites": {"main": lognormal(h=70)}}, "suites.main.parameters.h", "between 0.3 and 1.2"),
        ({"suites": {"main": lognormal(S8=[0.5, 1])}}, "suites.main.parameters.S8", "uniform"),
        ({"suites": {"main": lognormal(S8=1, sigma_8=1)}}, "suites.main.parameters.sigma_8", "set"),
        ({"statistics": {}}, "statistics", "names no statistic"),
        ({"statistics": {"power": {"bands": 90}}}, "statistics.power", "do not fit"),
        ({"analyses": {"a": {}}}, "observation", "is needed"),
        (
            SOUND | {"observation": {"suite": "main", "skies": "all"}},
            "observation.skies",
            "average",
        ),
        (SOUND | {"observation": {"suite": "main", "draws": [1]}}, "observation.draws", "0 to 0"),
        (SOUND | {"inference": {"statistics": ["wph"]}}, "inference.statistics", "not measured"),
        (SOUND | {"inference": {"parameters": ["w"]}}, "inference.parameters", "is fixed"),
        (SOUND | {"analyses": {"a": {}, "a_2": {}, "b_2": {}}}, "analyses.a_2", '"a-2"'),
        (
            SOUND | {"inference": {"split": "folds", "compressor": "neural"}},
            "inference.split",
            "fold",
        ),
        (SOUND | {"inference": {"split": "draws"}}, "analyses.a", "more draws"),
        (SOUND | {"inference": {"priors": {"s8": 0.8}}}, "inference.priors.s8", 'mean "S8"'),
        (SOUND | {"analyses": {"a": {"priors": {"h": 0.7}}}}, "analyses.a.priors.h", "no effect"),
        (SOUND | {"analyses": {"a": {"priors": {"S8": 1.0}}}}, "analyses.a.priors.S8", "beyond"),
        (SOUND | {"inference": {"parameters": ["sigma_8"]}}, "analyses.a.priors.sigma_8", "needed"),
        (
            SOUND | {"inference": {"parameters": ["S8", "sigma_8", "Omega_m"]}},
            "inference.parameters",
            "follows from",
        ),
        (
            SOUND | {"inference": {"scales": {"moments": [1, 2]}}},
            "analyses.a.statistics",
            "nothing",
        ),
    ],
)
def test_a_fault_names_its_key_and_remedy(tmp_path, sections, key, words):
    assert words in problems_of(tmp_path, **sections)[key]


def test_analyses_select_by_label_and_hold_out_whole_skies(tmp_path):
    own = {"statistics": ["moments.third"], "bins": [2, 4], "scales": {"moments": [200, 300]}}
    plan = plan_of(
        tmp_path,
        suites={"main": VARIED | {"placements": 3}},
        observation={"suite": "main", "skies": [5]},
        inference={"walkers": 64, "statistics": ["moments.second"]},
        analyses={"a": own, "b": {}},
    )
    a, b = plan.analyses.values()
    assert [str(plan.vector.labels[entry]) for entry in a.groups[0]] == [
        f"moments.third E bins={bins} arcmin=240" for bins in ("2-2-2", "2-2-4", "2-4-4", "4-4-4")
    ]
    assert (len(b.groups[0]), a.options.walkers, a.parameters) == (20, 64, ("Omega_m", "S8"))
    first, second = (set(mocks.skies) for mocks in (a.mocks.compressor, a.mocks.likelihood))
    assert not first & second
    assert first | second == set(range(12)) - {5}


@pytest.mark.parametrize("name", ["smoke", "quickstart", "des_y3_lognormal", "hsc_quickstart"])
def test_a_shipped_deck_and_its_filled_in_copy_make_the_same_plan(tmp_path, name):
    text = dump_deck(make_plan(DECKS / f"{name}.toml").deck)
    (tmp_path / "copy.toml").write_text(text)
    assert tomllib.loads(dump_deck(make_plan(tmp_path / "copy.toml").deck)) == tomllib.loads(text)


def test_paths_settings_and_windows_files(tmp_path, monkeypatch):
    (tmp_path / "nz.txt").write_text("0 0\n0.5 1\n1 0\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PLACE", str(tmp_path))
    files = ["nz.txt", "~/nz.txt", "$PLACE/nz.txt", "${PLACE}/nz.txt"]
    deck = write_deck(tmp_path, survey={"preset": "des_like", "nz": files})
    deck.write_bytes(deck.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    plan = make_plan(deck, ["maps.nside=64", "statistics.wph.wavelet=morlet", "seed = 5"])
    assert [round(sources.mean_z, 6) for sources in plan.survey.sources] == [0.5] * 4
    assert (plan.deck.maps.lmax, plan.deck.statistics.wph.wavelet, plan.deck.seed) == (
        128,
        "morlet",
        5,
    )


@pytest.mark.parametrize("text", ["seed = ", "a = " + "[" * 100_000, "#" * (2 << 20)], ids=len)
def test_an_unreadable_deck_names_its_file(tmp_path, text):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=r"bad\.toml"):
        make_plan(tmp_path / "bad.toml")


def keys_of(table, prefix=""):
    for key, value in table.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from keys_of(value, f"{prefix}{key}.")


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(
    st.sampled_from(sorted(keys_of(tomllib.loads((DECKS / "quickstart.toml").read_text())))),
    st.sampled_from(["", ".extra", ".kind"]),
    st.sampled_from(["nan", "-1", "true", '"x"', "[]", "[[1], {}]", "{}", "{a = 1}", "2020-01-01"]),
)
def test_any_wrong_value_gives_a_problem_not_a_crash(key, suffix, value):
    problems = []
    try:
        deck = load_deck(DECKS / "quickstart.toml", [f"{key}{suffix}={value}"], problems)
    except InputError as error:
        deck, problems = None, error.problems
    assert deck or problems
    assert all(problem.where and problem.remedy for problem in problems)


def test_init_copies_a_deck_and_overwrites_nothing(tmp_path):
    hpcwl("init", "smoke", cwd=tmp_path)
    assert (tmp_path / "smoke.toml").read_text() == (DECKS / "smoke.toml").read_text()
    (tmp_path / "smoke.toml").write_text("mine")
    assert "smoke.toml" in hpcwl("init", "smoke", cwd=tmp_path, status=2)
    assert (tmp_path / "smoke.toml").read_text() == "mine"


def test_the_deck_reference_is_up_to_date():
    reference = runpy.run_path(str(ROOT / "tools/deck_reference.py"))["reference"]()
    assert (ROOT / "docs/deck.md").read_text() == reference, "Run `make docs`."
