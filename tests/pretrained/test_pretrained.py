"""Pretrained models as denoisers, against their networks called directly."""

import json
import sys

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import softmax
from tiny_models import save_masked_lm

import unmasklab as ul
from unmasklab.cli import main
from unmasklab.core.logits import LogitsPrediction
from unmasklab.core.predictions import TablePrediction
from unmasklab.decoders.specs import BUILT_IN
from unmasklab.pretrained import prompts

SPECS = [{"gaussian": "gaussian:sigma=2", "eb": "eb:gamma=6"}.get(name, name) for name in BUILT_IN if name != "plan"]
MODERNBERT = "answerdotai/ModernBERT-base"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_masked_lm(tmp_path_factory.mktemp("tiny"), context=256)


@pytest.fixture(scope="module")
def model(folder):
    return ul.load_model(folder, device="cpu")


def rigged(model, logits_at):
    """Within the block, `logits_at(logits)` may change the output layer's result in place."""
    return model.network.get_output_embeddings().register_forward_hook(lambda _, __, logits: logits_at(logits))


def favour(token):
    return lambda logits: logits.index_fill_(-1, torch.tensor(token), 1e4)


@pytest.mark.parametrize("spec", [*SPECS, "llada:block=4", "gaussian:sigma=1,block=3", "ar:block=4"])
@pytest.mark.parametrize("steps", [4, 50])
def test_every_decoder_fills_every_slot_at_one_pass_for_each_nfe(model, spec, steps):
    """The steps do not divide the 11 slots, or exceed them, and the last block is short."""
    passes = []
    count = model.network.register_forward_pre_hook(
        lambda _, __, given: passes.append(len(given["input_ids"])), with_kwargs=True
    )
    with count, rigged(model, favour([model.mask_id, model.vocab_size - 1])):
        generation = ul.generate(model, "the cat", decoder := ul.load_decoder(spec, steps), max_new_tokens=11)
    assert (generation.nfe, generation.rounds) == (sum(passes), len(passes))
    assert generation.rounds <= 11 or decoder.takes_back
    assert len(generation.tokens) == 11
    assert model.mask_id not in generation.tokens
    assert generation.tokens.max() < len(model.codec.tokenizer)


@pytest.mark.parametrize("spec", ["ar", "ar:block=2"])
def test_ar_stops_at_an_end_token_while_its_neighbour_goes_on(model, spec):
    word, end, rows_seen = model.codec.encode("a")[0], model.end_ids[0], []

    def end_the_first_row_third(logits):
        favour([word])(logits)
        if len(rows_seen) == 3:
            logits[0, 0, end] = 2e4

    count = model.network.register_forward_pre_hook(
        lambda _, __, given: rows_seen.append(len(given["input_ids"])), with_kwargs=True
    )
    with count, rigged(model, end_the_first_row_third):
        short, long = ul.generate(model, ["x", "the cat"], ul.load_decoder(spec), max_new_tokens=7)
    assert (short.text, short.nfe, long.text, long.nfe) == ("aa", 3, "a" * 7, 7)
    assert short.tokens.tolist() == [word] * 2 + [end] * 5
    assert rows_seen == [2, 2, 2, 1, 1, 1, 1]


def test_gaps_are_filled_and_the_text_around_them_is_kept(model):
    (cat,) = model.codec.encode(" sat")
    with rigged(model, favour([cat])):
        filled = ul.generate(model, "the @@ on [MASK],@@@@!", ul.load_decoder("ar"), max_new_tokens=1, gap="@@")
    assert (filled.text, filled.nfe) == ("the sat on [MASK], sat sat!", 3)


class Table(TablePrediction):
    mask_id = 0

    def __init__(self, table):
        self.table = table

    def probabilities(self):
        return self.table


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_summaries_equal_those_of_a_plain_table(dtype):
    rng = np.random.default_rng(0)
    masked = rng.random((7, 30)) < 0.6
    logits = torch.tensor(rng.normal(0, 3, (masked.sum(), 50))).to(dtype).index_fill_(1, torch.tensor(0), -torch.inf)
    table = np.zeros((7, 30, 50))
    table[masked] = softmax(logits.double().numpy(), axis=1)
    ours, plain = LogitsPrediction(logits, masked, 0), Table(table)
    tokens, where = np.where(masked, rng.integers(50, size=masked.shape), 0), masked & (rng.random(masked.shape) < 0.5)
    for summary, arguments in [
        ("entropy", ()),
        ("top_probabilities", (2,)),
        ("log_prob", (tokens,)),
        ("probabilities", ()),
    ]:
        assert getattr(ours, summary)(*arguments) == pytest.approx(getattr(plain, summary)(*arguments), abs=1e-5)
    greedy = ul.Sampler(name="greedy")
    assert ours.draw(where, greedy, rng).tolist() == plain.draw(where, greedy, rng).tolist()
    assert ours.draw(where & False, ul.Sampler(), rng).tolist() == []


def draws(logits, count, rng=None, **sampling):
    masked = np.ones((1, count), bool)
    prediction = LogitsPrediction(logits.expand(count, -1), masked, -1)
    return prediction.draw(masked, ul.Sampler(**sampling), rng or np.random.default_rng(0))


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        ({}, [1, 4, 0, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 0, 4, 9]),
        ({"top_p": 0.65}, [0, 4, 0, 0, 3]),
        ({"temperature": 1e-300}, [0, 1, 0, 0, 0]),
        ({"top_p": 1e-300}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e300}, [1, 1, 0, 1, 1]),
    ],
)
def test_draws_follow_temperature_and_top_p(sampling, weights):
    counts = np.bincount(draws(torch.tensor([1.0, 4, 0, 2, 3]).log(), 20_000, **sampling), minlength=5)
    for count, weight in zip(counts, weights, strict=True):
        assert stats.binomtest(count, 20_000, weight / sum(weights)).pvalue > 1e-4


def test_low_precision_does_not_cut_off_the_tail():
    class LastPoint:
        def integers(self, totals):
            return totals - 1

    logits = torch.full((4096,), -10.0, dtype=torch.bfloat16).index_fill_(0, torch.tensor(0), 0)
    tail = 1 - softmax(logits.double().numpy())[0]
    assert stats.binomtest(np.count_nonzero(draws(logits, 4000)), 4000, tail).pvalue > 1e-4
    # One in ten billion is far below what a float32 sum can tell from 1.
    assert draws(torch.tensor([0, -23, -torch.inf]), 1, LastPoint()).tolist() == [1]


def test_the_command_prints_text_and_nfe(cli, folder, model, tmp_path):
    command = "generate", "--model", folder, "--max-new-tokens", 8, "--decoder", "entropy", "--steps", 4, "--json"
    expected = ul.generate(model, ["-x", "[1]", "b"], ul.load_decoder("entropy", 4), max_new_tokens=8, sampler="greedy")
    assert (
        json.loads(cli(*command, "--sampler", "greedy", "--prompt", "-x")).items()
        >= {"text": expected[0].text, "nfe": 4}.items()
    )
    (tmp_path / "prompts").write_bytes(b"\xef\xbb\xbf[1]\r\n\r\nb\r\n")
    batch = json.loads(cli(*command, "--sampler", "greedy", "--prompt", "-x", "--prompt-file", tmp_path / "prompts"))
    assert batch["text"] == [generation.text for generation in expected]


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_the_live_view_shows_each_step_as_text(folder, capsys, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "1")
    prompt = "[bold]\x1b[31m@@"
    main(["generate", "--model", str(folder), "--prompt", prompt, "--gap", "@@", "--max-new-tokens", "3", "--show"])
    output = capsys.readouterr()
    assert output.out.startswith("[bold]\\x1b[31m")
    assert output.err.count("[bold]\\x1b[31m") >= 3
    assert "░" in output.err
    assert "░" not in output.out
    assert "\x1b[31m" not in output.out + output.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-new-tokens", 254], "take 257 slots, but the model's context holds 256"),
        (["--max-new-tokens", 10**12, "--steps", 4], "context holds 256"),
        (["--max-new-tokens", 0], "max_new_tokens is 0"),
        (["--chat"], "no chat template"),
        (["--device", "abacus"], "'abacus' is not available"),
        (["--dtype", "float33"], "did you mean 'float32'"),
        (["--decoder", "llada:block=2", "--steps", 3], "fewer than the 32 blocks"),
        (["--prompt", "\udcff"], "not valid Unicode"),
    ],
)
def test_bad_settings_are_refused(refusal, folder, flags, message):
    assert message in refusal("generate", "--model", folder, "--prompt", "x", *flags)


@pytest.mark.parametrize(
    ("fault", "message"),
    [(lambda _: torch.empty(2**60, dtype=torch.uint8), "lower --batch-size"), (lambda x: x * torch.nan, "float32")],
)
def test_a_pass_that_fails_names_the_setting(model, fault, message):
    with rigged(model, fault), pytest.raises(ul.InputError, match=message):
        ul.generate(model, "x", ul.load_decoder("ar"))


def test_a_missing_extra_names_its_install_command(refusal, monkeypatch):
    monkeypatch.delitem(sys.modules, "unmasklab.pretrained.loading", raising=False)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert 'pip install ".[hf]"' in refusal("generate", "--model", "any", "--prompt", "x")


def test_modernbert_with_its_real_weights():
    try:
        model = ul.load_model(MODERNBERT, device="cpu")
    except ul.InputError as error:
        if "cannot fetch" not in str(error):
            raise
        pytest.skip(str(error))
    text = "Paris is the @@ of @@."
    for spec in SPECS:
        filled = ul.generate(model, text, ul.load_decoder(spec, 2), max_new_tokens=1, gap="@@", sampler="greedy")
        assert filled.text == "Paris is the capital of France."
    ids = model.codec.tokenizer(text.replace("@@", "[MASK]"), return_tensors="pt").input_ids
    assert prompts.between(model.codec, "", text.split("@@"), [1, 1]).tokens == ids[0].tolist()
    with torch.no_grad():
        expected = model.network(ids).logits[ids == model.mask_id]
    logits = model(ids.numpy(), np.ones(1)).logits
    torch.testing.assert_close(logits[logits.isfinite()], expected[logits.isfinite()], atol=1e-3, rtol=0)
