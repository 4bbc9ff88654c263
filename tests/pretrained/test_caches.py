"""Decoding with a cache. The reference runs every slot, but freezes the hidden states outside the window."""

import re
from contextlib import ExitStack

import numpy as np
import pytest
import torch
import transformers
from tiny_models import edit_config, save_masked_lm, save_qwen

import unmasklab as ul
from unmasklab.decoding.loop import finish

PROMPTS = [list(range(40, 49)), [50, 51], list(range(60, 65))]
SLOTS = 10


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    windowed, qwen = tmp_path_factory.mktemp("windowed"), tmp_path_factory.mktemp("qwen")
    edit_config(save_masked_lm(windowed), local_attention=6)
    save_qwen(qwen, "a2d-qwen3")
    return {"windowed": ul.load_model(windowed), "shifted": ul.load_model(qwen, shifted=True)}


@pytest.fixture
def model(models):
    return models["windowed"]


def canvases(model):
    return [prompt + [model.mask_id] * SLOTS + [70] for prompt in PROMPTS]


def frozen_outside(model, opening, ids, window):
    """The logits for `ids`, where only the slots of `window` see what has changed since `opening`."""
    stored = {}

    def freeze(layer, arguments):
        hidden = stored.setdefault(layer, arguments[0]).clone()
        hidden[:, window] = arguments[0][:, window]
        return hidden, *arguments[1:]

    with ExitStack() as hooks:
        for layer in model.network.model.layers:
            hooks.enter_context(layer.register_forward_pre_hook(freeze))
        model(np.array([opening]), np.ones(1))
        return model(np.array([ids]), np.ones(1)).probabilities()[0]


@pytest.mark.parametrize("name", ["windowed", "shifted"])
@pytest.mark.parametrize(("cache", "block"), [("prefix", 4), ("dual", 4), ("dual", None)])
def test_a_padded_batch_decodes_as_the_reference_does_each_row(models, name, cache, block):
    model, size = models[name], block or SLOTS
    decoder = ul.load_decoder("confidence" + (f":block={block}" if block else ""), SLOTS + 2 * bool(block))
    run = ul.decode(model.cached(cache), decoder, canvas=canvases(model), sampler="greedy")
    for prompt, ids, tokens in zip(PROMPTS, canvases(model), run.tokens, strict=True):
        for first in range(len(prompt), len(prompt) + SLOTS, size):
            opening, stop = list(ids), min(first + size, len(prompt) + SLOTS)
            window = slice(first - model.family.shifted, stop if cache == "dual" else None)
            while masked := [slot for slot in range(first, stop) if ids[slot] == model.mask_id]:
                table = frozen_outside(model, opening, ids, window)
                slot = max(masked, key=lambda slot: table[slot].max())
                ids[slot] = table[slot].argmax()
        assert tokens[-len(ids) :].tolist() == ids


SPECS = ["threshold:theta=0.1", "gaussian:sigma=2", "speculative:width=2", "edit", "wino", "klass", "remdm", "ar"]


@pytest.mark.parametrize("spec", SPECS)
def test_with_one_layer_a_cache_changes_no_decoders_text(model, spec, monkeypatch):
    """The first layer's keys and values depend on their own slot alone."""
    monkeypatch.setitem(model.network.model._modules, "layers", model.network.model.layers[1:])
    decoder = ul.load_decoder(spec + ("," if ":" in spec else ":") + "block=4", 9)
    plain, cached = (ul.decode(one, decoder, canvas=canvases(model)) for one in (model, model.cached("dual")))
    assert (cached.tokens.tolist(), cached.nfe.tolist()) == (plain.tokens.tolist(), plain.nfe.tolist())


def test_a_constraint_holds_under_a_cache(model):
    decoder = ul.load_decoder("confidence:block=3", 6)
    batch = ul.generate(model.cached("dual"), ["x", "the dog"], decoder, max_new_tokens=6, regex="[a-z]+-[0-9]")
    assert all(re.fullmatch("[a-z]+-[0-9]", generation.text) for generation in batch)


def test_a_state_that_is_stepped_twice_gives_one_text(model):
    arguments = model.cached("dual"), ul.load_decoder("uniform:block=5", 8)
    state = ul.step(ul.step(ul.start(*arguments, canvas=canvases(model))))
    first, again = (finish(ul.step(state)).tokens.tolist() for _ in range(2))
    assert first == again == ul.decode(*arguments, canvas=canvases(model)).tokens.tolist()


def test_a_change_outside_the_block_gets_a_full_pass(model):
    canvas = np.array(canvases(model)[:1])
    block = np.isin(np.arange(canvas.shape[1]), [9, 10])[None]
    call = model.cached("dual").open_block(canvas, block, canvas != model.mask_id)
    canvas[0, 12] = 44
    torch.testing.assert_close(call(canvas, np.zeros(1, int)).logits, model(canvas, np.ones(1)).logits)


@pytest.mark.parametrize("cache", [None, "dual"])
def test_logits_are_made_for_the_open_block_alone(model, cache):
    model, made = model.cached(cache), []
    with model.network.decoder.register_forward_hook(lambda _, __, logits: made.append(logits.shape[1])):
        ul.decode(model, ul.load_decoder("confidence:block=4", 5), canvas=canvases(model)[0])
    assert max(made) == 4


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("spec", ["confidence", "confidence:block=4"])
def test_rows_that_the_tokenizer_padded_decode_as_they_do_alone(model, side, spec):
    tokenizer, decoder = model.codec.tokenizer, ul.load_decoder(spec, 5)
    padded = tokenizer.pad({"input_ids": canvases(model)}, padding_side=side, return_tensors="pt")
    together = ul.decode(model, decoder, canvas=padded.input_ids, sampler="greedy").tokens
    for ids, row, real in zip(canvases(model), together, padded.attention_mask.bool().numpy(), strict=True):
        assert row[real].tolist() == ul.decode(model, decoder, canvas=ids, sampler="greedy").tokens[0].tolist()


def test_padding_that_would_be_read_as_text_is_refused(models):
    model = ul.load_model(models["shifted"].name)
    tokenizer, decoder = model.codec.tokenizer, ul.load_decoder("ar")
    tokenizer.pad_token, row = tokenizer.eos_token, [20, model.mask_id]
    with pytest.raises(ul.InputError, match="pad them with -1"):
        ul.decode(model, decoder, canvas=[[tokenizer.eos_token_id] * 2 + row, [21, 22, *row]])
    assert ul.decode(model, decoder, canvas=[tokenizer.eos_token_id, *row]).tokens.shape == (1, 3)


def test_what_cannot_be_cached_is_refused(model):
    eager = transformers.AutoModelForMaskedLM.from_pretrained(model.name, attn_implementation="eager")
    with pytest.raises(ul.InputError, match=r"cannot use a cache.*sdpa"):
        ul.load_model(eager, model.codec.tokenizer).cached("prefix")
    with pytest.raises(ul.InputError, match="dual"):
        model.cached("duel")
