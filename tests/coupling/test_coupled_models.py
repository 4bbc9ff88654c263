"""`couple` on a pretrained model: in `generate` and in `split`, and the counts that go with a tokenizer."""

import json
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from scripted import scripted
from tiny_models import save_masked_lm

import unmasklab as ul
from unmasklab.coupling import sources
from unmasklab.split.results import Split

TEXTS = ["the cat sat on the mat, and the dog sat on the log", "the dog sat on the cat, and the mat sat on the log"]
PROMPTS = ["the cat", "a much longer prompt than that", "x"]
LEFT = ul.load_decoder("left", 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_masked_lm(tmp_path_factory.mktemp("model"), context=64)


@pytest.fixture(scope="module")
def model(folder):
    return ul.load_model(folder)


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus.txt").write_text("\n".join(TEXTS * 50))


def texts_of(model, prompts=PROMPTS, name="categorical", couple="corpus.txt", **options):
    sampler = ul.Sampler(name=name, couple=couple)
    return [one.text for one in ul.generate(model, prompts, LEFT, max_new_tokens=8, sampler=sampler, **options)]


@pytest.mark.parametrize("name", ["categorical", "greedy"])
def test_a_coupled_text_does_not_depend_on_its_batch(model, name):
    together = texts_of(model, name=name)
    assert together == [texts_of(model, [prompt], name, early_exit=False)[0] for prompt in PROMPTS]
    assert name == "greedy" or together != texts_of(model, couple=None)


def test_the_free_decode_of_a_constraint_is_coupled_and_the_mending_is_not(model):
    assert texts_of(model, regex=r"(?s).*") == texts_of(model)
    assert all(text.isdigit() for text in texts_of(model, PROMPTS[:1], regex="[0-9]{3}", min_new_tokens=1))
    with pytest.raises(ul.InputError, match="guard every step"):
        texts_of(model, regex="a+", guard_when="always")


def test_the_command_couples(cli, refusal, folder, model):
    command = "generate", "--prompt", PROMPTS[0], "--decoder", "left", "--steps", 2, "--max-new-tokens", 8, "--json"
    assert json.loads(cli(*command, "--model", folder, "--couple", "corpus.txt"))["text"] == texts_of(model)[0]
    assert "cannot read gone.txt" in refusal(*command, "--model", "no-such-model", "--couple", "gone.txt")


def test_a_split_gains_what_coupling_takes_off_and_nothing_else_changes(model):
    plain, coupled = (
        ul.split_texts(model, TEXTS, ["left", "ar"], span=8, steps=2, cache="prefix", couple=couple).summary()
        for couple in (None, "corpus.txt")
    )
    gain = coupled["coupling_gain"].to_numpy()
    assert gain[0] > 1
    assert gain[1] == 0
    assert plain["coupling_gain"].is_null().all()
    assert np.allclose(plain["parallel_nll"] - coupled["parallel_nll"], gain, atol=1e-4)
    assert np.allclose(plain["serial_nll"], coupled["serial_nll"], atol=1e-4)
    assert np.allclose(plain["cache_cost"], coupled["cache_cost"], atol=0.05)


def test_a_split_resumes_by_its_counts_and_not_by_their_name(cli, refusal, folder, model):
    Path("texts.jsonl").write_text("".join(json.dumps({"body": text}) + "\n" for text in TEXTS * 50))
    command = "split", "--model", folder, "--texts", "texts.jsonl", "--field", "body", "--span", 4, "--steps", 1
    command += "--limit", 2, "--refill", "--out-dir", "out"
    assert "coupling_gain" in cli(*command, "--couple", "texts.jsonl")
    assert "coupled by texts.jsonl" in Path("out/split.html").read_text()
    stored = Path("out/split.jsonl").read_text()
    ul.count_pairs(model, "corpus.txt", "pairs.npz")
    assert json.loads(cli(*command, "--couple", "pairs.npz", "--json"))["coupling_gain"] > 0
    assert Path("out/split.jsonl").read_text() == stored
    Path("corpus.txt").write_text(TEXTS[0])
    for other in ((), ("--couple", "corpus.txt"), ("--couple", "pairs.npz,strength=2")):
        assert "`couple`" in refusal(*command, *other)
    assert Split.read(Path("out")).nats[-1] == "coupling_gain"


def test_texts_are_counted_once_and_the_counts_stay_private(model, monkeypatch, tmp_path):
    monkeypatch.setenv("UNMASKLAB_CACHE", str(tmp_path / "cache"))
    sources._counts_of.cache_clear()
    first = texts_of(model)
    (cached,) = Path("cache").iterdir()
    monkeypatch.setattr(sources, "count", None)
    assert texts_of(model, couple=shutil.copy("corpus.txt", "copy.txt")) == first
    saved = ul.count_pairs(model, "copy.txt", "new/pairs.npz")
    assert texts_of(model, couple=saved) == first
    assert {stat.S_IMODE(path.stat().st_mode) for path in (cached, saved)} == {0o600}


def test_counts_serve_only_their_own_tokenizer(model):
    ul.count_pairs(scripted("a"), TEXTS, "pairs.npz")
    with pytest.raises(ul.InputError, match="npz was counted with another tokenizer"):
        texts_of(model, couple="pairs.npz")
