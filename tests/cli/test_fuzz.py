"""Whatever is typed gives a result or a refusal: any other exception fails these tests, and so does refusing all."""

import json
import subprocess
import sys
from collections import Counter
from copy import deepcopy

import pytest
import yaml
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from support import oracle_of

import unmasklab as ul
from unmasklab.bench.grid import Grid, cells_of, load_grids
from unmasklab.decoders.specs import BUILT_IN, standard_spec
from unmasklab.training.config import load_config

NUMBERS = ["0", "1", "-1", "2.5", "1e-3", "1e999", "nan", "1e-320", "9" * 30, "true", "left", "", "~", "\0"]
KEYS = ["sigma", "gamma", "theta", "block", "ties", "strict", "file", "steps", "Sigma", "self", ""]
OPTIONS = st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from(NUMBERS)).map("=".join), max_size=2).map(",".join)
SPECS = st.tuples(st.sampled_from([*BUILT_IN, "x.py:X", "x.py"]), OPTIONS).map(":".join) | st.text(max_size=12)
VALUES = st.recursive(
    st.sampled_from([*NUMBERS, None, 0, -1, 3, 10**30, 0.5, True, "L3", "regex:(", "x.lark", "ar"])
    | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["l", "T", 1, None]), inner, max_size=2)
    ),
    max_leaves=3,
)
GRID = {"grammars": ["L3"], "lengths": [6], "decoders": ["uniform"], "steps": [2]}
CONFIG = (ROOT / "configs/config.yaml").read_text()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "config.yaml"


def fuzz(*strategies, examples, at_least):
    """Runs a check at once on drawn inputs. It must be refused on some, and get through on `at_least` of them."""

    def run(check):
        outcomes = Counter()

        @settings(max_examples=examples)
        @given(st.tuples(*strategies))
        def attempt(values):
            try:
                check(*values)
                outcomes["taken"] += 1
            except ul.InputError:
                outcomes["refused"] += 1

        attempt()
        assert min(outcomes["taken"], outcomes["refused"]) >= at_least, outcomes

    return run


def test_decoder_specs():
    @fuzz(SPECS, st.sampled_from([None, 0, 1, 3]), examples=300, at_least=10)
    def check(spec, steps):
        decoder = ul.load_decoder(spec, steps)
        assert ul.load_decoder(standard_spec(spec, decoder), steps) == decoder
        run = ul.decode(oracle_of("L3", 4), decoder, samples=2)
        assert ((run.reveal_step >= 0).all(axis=1) | run.dead_end).all()


@given(st.floats(1e-6, 1e6), st.integers(1, 99), st.sampled_from([str, str.upper, " {} ".format]))
def test_a_sound_spec_is_always_taken(sigma, block, respell):
    spec = f"{respell('gaussian')}:{respell('sigma')}={respell(repr(sigma))},block={block}"
    assert ul.load_decoder(spec, 3) == ul.decoders.Gaussian(sigma=sigma, block=block, steps=3)


TOKENS = {"a": [0], "b": [1], "_": [5], "?": [5], " ": [], "\n": [], "<EOS>": [2], "pad": [4], "<MASK>": [5]}


def test_canvases():
    vocabulary = oracle_of("L3", 6).grammar.vocabulary
    words = st.sampled_from([*TOKENS, *"<>ſK", "<sos>", "MAſK"]) | st.characters()

    @fuzz(st.lists(words, max_size=8), examples=200, at_least=10)
    def check(words):
        canvas = vocabulary.parse("".join(words), 6)
        assert canvas.shape == (8,)
        assert canvas.max() < vocabulary.size


@given(st.lists(st.sampled_from(list(TOKENS)), max_size=7))
def test_a_sound_canvas_is_always_taken(words):
    tokens = [3, *(token for word in words for token in TOKENS[word]), *[5] * 7]
    assert ul.load_grammar("L3").vocabulary.parse("".join(words), 6).tolist() == tokens[:8]


def test_sweep_configs(file):
    @fuzz(
        st.sampled_from([*Grid.model_fields, "length", "x"]),
        VALUES | st.sampled_from([1, 3, "L3", "ar"]),
        examples=300,
        at_least=10,
    )
    def check(key, value):
        file.write_text(yaml.safe_dump(GRID | {key: value}, sort_keys=False))
        cells = cells_of(load_grids(file))
        assert cells
        assert key == "grammars" or {cell.grammar for cell in cells} == {"aNbN"}


def test_the_studys_configs(file):
    clean = yaml.safe_load(CONFIG)
    places = [(key,) for key in clean] + [
        (key, inner) for key in clean if type(clean[key]) is dict for inner in clean[key]
    ]

    @fuzz(st.sampled_from(places), st.sampled_from([2, 4, 8]) | VALUES, examples=200, at_least=10)
    def check(place, value):
        config = deepcopy(clean)
        (config[place[0]] if place[1:] else config)[place[-1]] = value
        file.write_text(yaml.safe_dump(config, sort_keys=False))
        assert load_config(file).data.l == clean["data"]["l"] or place[0] == "data"


def test_damaged_yaml(file):
    marks = [*"[]{}:&*!|>'\"%@\t\n-\0\ufeff", "!!binary ", "!!int ", "!!bool ", "!!timestamp ", "<<: ", "? "]

    @fuzz(st.integers(0, len(CONFIG)), st.sampled_from(marks), st.integers(0, 9), examples=200, at_least=10)
    def check(place, inserted, cut):
        file.write_text(CONFIG[:place] + inserted + CONFIG[place + cut :])
        assert load_config(file).data.l > 0


UNDER_A_CAP = """
import json, resource, sys
from unmasklab.cli import main
import unmasklab.bench.sweep, unmasklab.planning.search
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
for arguments in json.loads(sys.argv[1]):
    used = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    resource.setrlimit(resource.RLIMIT_CPU, (used + 20, resource.RLIM_INFINITY))
    try:
        main(arguments)
    except SystemExit as stop:
        print(stop.code)
"""


def test_past_a_limit_the_refusal_comes_under_a_cap_on_memory_and_time(tmp_path):
    laughs = "".join(f"k{n}: &k{n} [{f'*k{n - 1}, ' * 9 if n else 'x'}]\n" for n in range(30))
    files = {
        "laughs.yaml": laughs + "grammars: *k29",
        "large.yaml": "#" * 2_000_000,
        "cells.yaml": json.dumps(GRID | {key: list(range(1, 1000)) for key in ("steps", "seeds", "lengths")}),
        "options.lark": "start: " + '"a"? ' * 40,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def sample(grammar, length, *more):
        return ["sample", "--grammar", grammar, "--length", str(length), "--decoder", "uniform", "--steps", "2", *more]

    commands = [
        sample("L4", 20_000),
        sample("L6", 20_000),
        sample("L3", 8, "--samples", str(10**12)),
        sample("regex:[ab]*a[ab]{40}", 100),
        sample("regex:(a{1000}){1000}", 8),
        sample("regex:[\u0100-\uffff]", 8),
        sample("options.lark", 8),
        ["plan", "--grammar", "L1", "--length", "5000", "--steps", "4", "--out", "plan.json"],
        *(["sweep", "--config", name, "--out-dir", "out"] for name in files if name.endswith("yaml")),
    ]
    done = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, json.dumps(commands)], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.split() == ["2"] * len(commands), done.stderr
    assert all("limit" in line for line in done.stderr.splitlines())
