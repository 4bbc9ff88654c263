import os
import subprocess
import sys
from math import comb, log

import numpy as np
import pytest
from reference import EOS, MASK, PAD, SOS, A, B, encode
from scipy.special import entr
from test_oracle_contract import COUNTS

import unmasklab as ul
from unmasklab.core.sampling import draw_tokens
from unmasklab.oracle.circuit import CircuitBuilder


def oracle_of(name, length, prior="strings"):
    return ul.Oracle(ul.load_grammar(name), length, prior)


@pytest.mark.parametrize(
    ("label", "length", "count"),
    [("L1", 128, 2**127), ("L2", 128, 4160), ("L3", 128, 64), ("L5", 128, 42),
     ("L4", 32, 2_685_777_334_226), ("L6", 32, 4_954_807_791_957_262)],
)  # fmt: skip
def test_the_studys_counts(label, length, count):
    oracle = oracle_of(label, length)
    assert oracle.log_count([oracle.blank])[0] == pytest.approx(log(count), abs=1e-12)


@pytest.mark.parametrize("prior", ["strings", "lengths"])
@pytest.mark.parametrize(
    ("name", "length", "text", "hidden"),
    [
        ("baN", 10_000, "b" + "ab" * 4999 + "a", slice(5000, 5001)),
        ("baN", 10_000, "b", slice(3, None)),
        ("parentheses", 2048, "(" * 1024 + ")" * 1024, slice(1025, None)),
        ("parentheses", 2048, "(" * 1024 + ")" * 1024, slice(1, 1025)),
    ],
    ids=["parity", "shortest", "must close", "must open"],
)
def test_huge_counts_and_a_single_completion(name, length, text, hidden, prior):
    oracle = oracle_of(name, length, prior)
    counts = [COUNTS[name](size) for size in range(1, length + 1)]
    total, occurring = sum(counts), np.count_nonzero([count > 0 for count in counts])
    complete = np.array(encode(oracle.grammar, text, length))
    canvases = np.array([oracle.blank, complete, oracle.blank])
    canvases[1, hidden] = MASK
    canvases[2, 1] = EOS

    np.testing.assert_allclose(oracle.log_count(canvases), [log(total), 0, -np.inf], rtol=0, atol=1e-9)
    expected = log(total) if prior == "strings" else log(counts[len(text) - 1] * int(occurring))
    np.testing.assert_allclose(oracle.log_prob(canvases), [0, -expected, -np.inf], rtol=0, atol=1e-9)
    blank, single, dead = oracle.marginals(canvases)
    ends = [count / total if prior == "strings" else (count > 0) / occurring for count in counts]
    np.testing.assert_allclose(blank[2:, EOS], ends, rtol=1e-9, atol=1e-300)
    np.testing.assert_allclose(blank.sum(axis=1), 1, atol=1e-9)
    np.testing.assert_allclose(single, np.eye(6)[complete], atol=1e-9)
    assert not dead.any()


def test_a_long_prefix_against_the_ballot_numbers():
    oracle, depth = oracle_of("parentheses", 2048), 700
    canvas = oracle.blank.copy()
    canvas[1 : depth + 1], canvas[-1] = A, EOS

    def ways_down(height, moves):
        ups = (moves - height) // 2
        return comb(moves, ups) - comb(moves, ups - 1)

    moves = 2048 - depth
    assert oracle.log_count([canvas])[0] == pytest.approx(log(ways_down(depth, moves)), abs=1e-9)
    closes = ways_down(depth - 1, moves - 1) / ways_down(depth, moves)
    assert oracle.marginals([canvas])[0, depth + 1, B] == pytest.approx(closes, abs=1e-12)


@pytest.mark.parametrize("batch", [0, 1, 31, 32, 33, 70])
def test_a_row_does_not_depend_on_its_batch(batch):
    oracle = oracle_of("L5", 19)
    canvases = oracle.sample(batch)
    canvases[np.random.default_rng(0).random(canvases.shape) < 0.9] = MASK
    together = oracle.marginals(np.asfortranarray(canvases.astype(np.uint8)))
    assert together.shape == (batch, 21, 7)
    for canvas, table in zip(canvases, together, strict=True):
        np.testing.assert_array_equal(oracle.marginals([canvas])[0], table)


@pytest.mark.parametrize(("name", "batch"), [("L1", 5), ("L3", 70), ("L6", 600), ("regex:[a-t]{2}(uv|w)+", 130)])
def test_a_predictions_shortcuts_equal_the_whole_table(name, batch):
    oracle, rng = oracle_of(name, 10), np.random.default_rng(0)
    canvases = oracle.sample(batch)
    canvases[rng.random(canvases.shape) < rng.random((batch, 1))] = MASK
    canvases[::5, 3] = EOS
    canvases = canvases[rng.integers(batch, size=batch)]
    table, where, some = oracle.marginals(canvases), rng.random(canvases.shape) < 0.15, rng.integers(batch, size=9)
    for summarised in (False, True):
        prediction = oracle(canvases)
        if summarised:
            np.testing.assert_allclose(prediction.entropy(), entr(table).sum(axis=2), atol=1e-14)
            np.testing.assert_array_equal(prediction.top_probabilities(2), -np.sort(-table)[:, :, :2])
        np.testing.assert_array_equal(prediction.rows_at(where), table[where])
        np.testing.assert_array_equal(prediction.dead_end(), ~table.any(axis=(1, 2)))
        np.testing.assert_array_equal(prediction.take(some).probabilities(), table[some])
        np.testing.assert_array_equal(prediction.probabilities(), table)
    drawn = prediction.draw(where, ul.Sampler(), np.random.default_rng(1))
    np.testing.assert_array_equal(drawn, draw_tokens(table[where], ul.Sampler(), np.random.default_rng(1)))


def test_validity_needs_a_full_canvas_in_format():
    oracle = oracle_of("aNbN", 4)
    texts = ["ab<EOS><PAD><PAD>", "ab<EOS><PAD>_", "ba<EOS><PAD><PAD>", "ab<EOS>a<PAD>", "<EOS><PAD><PAD><PAD><PAD>"]
    valid = oracle.is_valid([oracle.grammar.vocabulary.parse(text, 4) for text in texts])
    assert valid.tolist() == [True, False, False, False, False]


def test_prompts_as_text_are_taken_in_turn():
    oracle = oracle_of("aNbN", 6)
    contents = oracle.grammar.vocabulary.contents
    assert contents(oracle.sample(3, prompts=["aaa", "_b"])) == ["aaabbb", "ab", "aaabbb"]
    assert contents(oracle.sample(1, prompts="_ab")) == contents(oracle.likeliest("_ab")) == ["aabb"]
    with pytest.raises(ul.InputError, match="completes the prompt in row 1"):
        oracle.sample(2, prompts=["a", "b"])
    with pytest.raises(ul.InputError, match="no prompts"):
        oracle.sample(2, prompts=np.empty((0, 8), int))


def run_python(code, **variables):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_it_runs_where_no_cache_can_be_written():
    code = """
import errno, tempfile
def refuse(*args, **options):
    raise OSError(errno.EROFS, "Read-only file system")
tempfile.TemporaryFile = refuse
import numpy, unmasklab.oracle.oracle, unmasklab.oracle.dense.engine, unmasklab.constraints.tokens.writer
from unmasklab.oracle.shortcuts import entropies
print(entropies(numpy.array([[0.5, 0.5]])).round(3), entropies.stats.cache_path)
"""
    assert run_python(code) == "[0.693] None"


def test_a_second_process_loads_the_kernels_from_disk():
    oracle_of("L3", 6).sample(1)
    code = """
import unmasklab as ul
from unmasklab.oracle.kernels import sample
ul.Oracle(ul.load_grammar("L3"), 6).sample(1)
print(bool(sample.stats.cache_hits), bool(sample.stats.cache_misses))
"""
    assert run_python(code) == "True False"


def test_a_seed_fixes_the_draws():
    oracle = oracle_of("L4", 16)
    assert (oracle.sample(50, seed=3) == oracle.sample(50, seed=3)).all()
    assert (oracle.sample(50, seed=3) != oracle.sample(50, seed=4)).any()


@pytest.mark.parametrize(
    ("canvas", "message"),
    [
        ([SOS, A, B, EOS], r"shape \(4,\).*\(batch, 4\)"),
        ([[SOS, A, B, EOS, PAD]], r"shape \(1, 5\)"),
        ([[SOS, A, B, EOS], [SOS]], "differ in width"),
        ([[SOS, 0.5, B, EOS]], "integer token ids"),
        ([[SOS, 6, B, EOS]], "foreign token 6 in row 0, slot 1"),
        ([[SOS, A, -1, EOS]], "foreign token -1 in row 0, slot 2"),
    ],
)
def test_a_bad_canvas_is_refused(canvas, message):
    with pytest.raises(ul.InputError, match=message):
        oracle_of("aNbN", 2).marginals(canvas)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("aNbNcN", 2), "no valid string of 1 to 2"),
        (("L4", 1), "no valid string"),
        (("L1", 0), "length is 0"),
        (("L1", 10**9), "less than or equal to 20000"),
        (("L1", 8, "length"), "did you mean 'lengths'"),
        (("anbnc", 8), "did you mean 'aNbNcN'"),
    ],
)
def test_a_bad_target_is_refused(arguments, message):
    with pytest.raises(ul.InputError, match=message):
        oracle_of(*arguments)


@pytest.mark.parametrize(("name", "length"), [("L4", 1000), ("L6", 600), ("L6", 20_000), ("parentheses", 5000)])
def test_a_circuit_past_the_limit_is_refused_before_it_is_built(name, length, monkeypatch):
    monkeypatch.delattr(CircuitBuilder, "add")
    with pytest.raises(ul.InputError, match="which is the limit"):
        oracle_of(name, length)


def test_names_and_labels_in_any_case():
    assert ul.load_grammar("anbn") is ul.load_grammar("l3") is ul.load_grammar("aNbN")
