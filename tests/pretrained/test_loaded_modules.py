"""Modules as their owners have them: wrapped, hooked, or in the middle of training."""

import copy
from functools import partial

import accelerate
import numpy as np
import peft
import pytest
import torch
import transformers
from tiny_models import chat_tokenizer, save_qwen, save_stand_in

import unmasklab as ul


@pytest.fixture
def network(tmp_path):
    return save_qwen(tmp_path, "qwen3")


@pytest.fixture
def load(network, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)

    def run(module, shifted=False, **facts):
        return ul.load_model(module, tokenizer, mask_id=len(tokenizer) - 1, shifted=shifted, **facts)

    return run


def rows(model, masks=(3, 4, 7)):
    canvas = np.arange(40, 56).reshape(2, 8)
    canvas[0, list(masks)] = model.mask_id
    return model(canvas, np.ones(2)).probabilities()


def shift(output):
    output.logits = torch.cat([output.logits[:, :1], output.logits[:, :-1]], dim=1)
    return output


def test_a_wrapped_module_gives_the_same_rows_and_stays_whole(network, load):
    expected, children = rows(load(network)), dict(network.named_modules())
    np.testing.assert_array_equal(rows(load(torch.nn.DataParallel(network))), expected)
    assert dict(network.named_modules()) == children


@pytest.mark.parametrize("in_place", [True, False])
def test_a_compiled_module_runs_compiled_and_makes_only_the_wanted_logits(tmp_path, in_place):
    network, made = save_stand_in(tmp_path, "Dream"), []
    load = partial(ul.load_model, tokenizer=chat_tokenizer("<|mask|>"))

    def backend(graph, _):
        def run(*inputs):
            outputs = graph(*inputs)
            made.extend(one.shape[:2] for one in outputs if one.shape[-1:] == (network.config.vocab_size,))
            return outputs

        return run

    def text(model):
        decoder = ul.load_decoder("confidence:block=4", 4)
        return ul.decode(model.cached("dual"), decoder, canvas=[40, 41] + [model.mask_id] * 8).tokens

    expected = rows(load(network)), text(load(network))
    torch.compiler.reset()
    if in_place:
        network.compile(backend=backend)
    model = load(network if in_place else torch.compile(network, backend=backend))
    np.testing.assert_allclose(rows(model), expected[0], atol=1e-6)
    assert made == [(1, 3)]
    if in_place:
        np.testing.assert_array_equal(text(model), expected[1])
        assert len(made) == 1 + 4


def test_an_offloaded_model_gives_the_same_rows_and_fingerprint(network, load, tmp_path):
    whole = load(network)
    places = {"model.embed_tokens": "disk", "model.layers.0": "cpu", "model.layers.1": "disk", "lm_head": "disk"}
    places |= {"model.norm": "cpu", "model.rotary_emb": "cpu"}
    facts = {"mask_id": whole.mask_id, "shifted": False}
    for model in (
        load(accelerate.dispatch_model(copy.deepcopy(network), places, offload_dir=tmp_path / "offloaded")),
        ul.load_model(tmp_path, device_map=places, **facts),
        ul.load_model(tmp_path, device_map="auto", **facts),
    ):
        np.testing.assert_allclose(rows(model), rows(whole), atol=1e-6)
        assert model.cached("dual").fingerprint() == whole.cached("dual").fingerprint() != whole.fingerprint()


def test_a_lora_folder_and_its_module_give_the_merged_models_rows(network, load, tmp_path):
    base, adapter = rows(load(network)), tmp_path / "adapter"
    tuned = peft.get_peft_model(network, peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
    tuned.active_peft_config.base_model_name_or_path = str(tmp_path)
    tuned.save_pretrained(adapter)
    expected = rows(load(copy.deepcopy(tuned).merge_and_unload()))
    assert np.abs(expected - base).max() > 1e-3
    np.testing.assert_allclose(rows(model := load(tuned)), expected, atol=1e-5)
    facts = {"mask_id": model.mask_id, "shifted": False}
    np.testing.assert_allclose(rows(ul.load_model(adapter, **facts)), expected, atol=1e-5)
    config = adapter / "adapter_config.json"
    config.write_text(config.read_text().replace("q_proj", "v_proj"))
    with pytest.raises(ul.InputError, match="does not fit"):
        ul.load_model(adapter, **facts)


@pytest.mark.parametrize("masks", [(3, 4, 7), (5,)])
@pytest.mark.parametrize("facts", [{}, {"attention_block": 2}])
def test_a_hook_may_move_logits_between_slots(network, load, masks, facts):
    expected, model = rows(load(network, shifted=True, **facts), masks), load(network, **facts)
    rows(model)
    network.register_forward_hook(lambda module, inputs, output: shift(output))
    np.testing.assert_allclose(rows(model, masks), expected, atol=1e-6)


def test_a_hook_may_index_logits_by_the_input(network, load):
    expected, seen = rows(load(network)), []

    def watch(module, inputs, options, output):
        seen.append(output.logits[options["input_ids"] == 50].shape)

    network.register_forward_hook(watch, with_kwargs=True)
    np.testing.assert_allclose(rows(load(network)), expected, atol=1e-6)
    assert seen == [(1, network.config.vocab_size)]


def test_a_module_that_went_back_to_training_is_evaluated_and_left_training(network, load):
    model = load(network)
    expected = rows(model)
    for layer in network.model.layers:
        layer.self_attn.attention_dropout = 0.5
    network.train().lm_head.eval()
    np.testing.assert_array_equal(rows(model), expected)
    assert (network.model.training, network.lm_head.training) == (True, False)


def test_a_block_causal_model_keeps_no_keys_of_a_network_that_has_changed(tmp_path):
    network, tokenizer = save_qwen(tmp_path, "sdar", "<|MASK|>"), chat_tokenizer("<|MASK|>")
    tuned = peft.get_peft_model(network, peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    model, decoder = ul.load_model(tuned, tokenizer), ul.load_decoder("confidence", 8)
    canvas = np.array([[*range(20, 36), *[model.mask_id] * 8]])

    def logits(own):
        return own(canvas, np.ones(1)).logits

    def tokens(own):
        return ul.decode(own, decoder, canvas=canvas, sampler="greedy").tokens.tolist()

    logits(model)
    with tuned.disable_adapter():
        torch.testing.assert_close(logits(model), logits(ul.load_model(tuned, tokenizer)))
    before = tokens(model)
    for weight in tuned.parameters():
        weight.data.mul_(1.5)
    assert tokens(model) == tokens(ul.load_model(tuned, tokenizer)) != before
