import json
from math import log
from pathlib import Path

import numpy as np
import pytest
from support import oracle_of
from tiny_models import save_masked_lm

import unmasklab as ul
from unmasklab.split.results import Split


class Watching(ul.Decoder):
    def step(self, view):
        return ul.Step(reveal=view.best(view.prediction.log_prob(view.drawn), 1))


def test_an_output_costs_what_the_oracle_says():
    oracle = oracle_of("aNbN", 8)
    texts = oracle.sample(12, seed=0)
    split = ul.split_texts(oracle, texts, ["ar", "llada", "speculative", Watching()], steps=9, batch_size=4)
    rows = split.summary()
    assert rows["parallel_nll"].is_null().to_list() == [False, True, True, True]
    # At one token a pass, each writes one of four equally likely strings.
    assert rows["output_nll"].to_list() == pytest.approx([log(4)] * 4)
    # Greedy decoding from the left never ends the a's early.
    longest = oracle.grammar.vocabulary.canvases(["aaaabbbb"], 8)
    assert rows["right_tokens"][0] == pytest.approx((texts == longest)[:, 1:].mean())
    for output in split.outputs.values():
        n = output.written.split().count(str(longest[0, 1]))
        shares = [count / 9 for count in (n, n, 1, 8 - 2 * n) if count]
        assert output.entropy == pytest.approx(-sum(share * log(share) for share in shares))


def test_a_bias_towards_likely_text_lowers_the_cost_as_the_exact_law_says(tmp_path):
    (tmp_path / "text.txt").write_text("aaaaaaabaaaaaaaaaabbaaaaaaaab" * 3)
    oracle = oracle_of(f"ngram:file={tmp_path / 'text.txt'},order=2", 4)
    rows = ul.split_texts(oracle, oracle.sample(100), ["ar", "llada"], steps=5).summary().to_dicts()
    for row in rows:
        law = ul.law(oracle, ul.load_decoder(row["decoder"], row["steps"])).probabilities
        exact = -oracle.log_prob(oracle.grammar.vocabulary.canvases(list(law), 4)) @ np.array(list(law.values()))
        assert row["output_nll"] == pytest.approx(exact, abs=3 * row["output_nll_se"])
    assert rows[1]["output_nll"] < rows[0]["output_nll"]
    assert rows[1]["output_entropy"] < rows[0]["output_entropy"]


def test_an_impossible_output_costs_infinitely_much():
    oracle = oracle_of("aNbN", 8)
    split = ul.split_texts(oracle, oracle.sample(20), ["llada", "remdm", "confidence"], steps=[1, 2])
    assert split.summary().select("output_nll", "output_nll_se").row(0) == (np.inf, None)
    assert split.differences()["output_nll"][0] is None


def test_a_stored_split_takes_in_a_decoder_that_watches_its_draws(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()
    model = save_masked_lm(tmp_path / "model", context=64)
    Path("texts.txt").write_text("the cat sat on the mat, and the dog sat\n<script>alert(1)</script> = 1")
    command = "split", "--model", model, "--texts", "texts.txt", "--span", 6, "--decoder"
    before = json.loads(cli(*command, "confidence", "--out-dir", "out", "--json"))
    every = *command, "confidence", "llada", "remdm"
    after = json.loads(cli(*every, "--out-dir", "out", "--json"))
    assert (before["output_nll"], before["parallel_nll"]) == (None, after["parallel_nll"])
    assert after == json.loads(cli(*every, "--json"))
    assert after["results"] == Split.read(Path("out")).summary().to_dicts()
    stored, table = Path("out/split.jsonl").read_bytes(), cli(*every, "--out-dir", "out")
    assert Path("out/split.jsonl").read_bytes() == stored
    page = Path("out/split.html").read_text()
    assert "alert(1)</script>" not in page
    for shown in (table, page):
        assert all(f"{row['output_nll']:.2f} ±" in shown for row in after["results"])
    assert "serial_nll" not in cli(*command, "llada", "--out-dir", "alone")
