"""A model that reads only leftwards gets a two-way mask, or is refused."""

import numpy as np
import pytest
import torch
import transformers
from tiny_models import chat_tokenizer, edit_config, save_qwen, save_stand_in

import unmasklab as ul

FACTS = {"mask_id": 9, "shifted": False}
CAUSAL = {
    "gpt_neo": {"num_heads": 2, "attention_types": [[["global"], 2]]},
    "mamba2": {"num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 4, "chunk_size": 4},
    "rwkv": {},
}


def test_a_checkpoint_that_was_trained_in_blocks_needs_their_size(tmp_path):
    save_qwen(folder := tmp_path / "Qwen3-diffusion-bd3lm-v0.1", "a2d-qwen3")
    with pytest.raises(ul.InputError, match="--attention-block"):
        ul.load_model(folder)
    assert ul.load_model(folder, attention_block=4).family.block == 4


def test_a_model_that_is_causal_by_default_gets_the_logits_of_a_two_way_mask(tmp_path):
    network = save_stand_in(tmp_path, "CausalByDefault")
    canvas = np.array([[20, 9, 21, 22]])
    expected = network(torch.tensor(canvas), torch.zeros(1, 1, 4, 4)).logits[0, 1, :9].detach()
    loaded = ul.load_model(tmp_path, trust_remote_code=True, **FACTS)
    for model in (loaded, ul.load_model(network, loaded.codec.tokenizer, **FACTS)):
        torch.testing.assert_close(model(canvas, np.ones(1)).logits[0, :9], expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", CAUSAL)
def test_an_architecture_that_no_mask_opens_is_refused(tmp_path, kind, dtype):
    tokenizer = chat_tokenizer()
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 32, "num_hidden_layers": 2}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes, **CAUSAL[kind])
    network = transformers.AutoModelForCausalLM.from_config(config)
    network.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    for source in [(tmp_path,), (network, tokenizer)]:
        with pytest.raises(ul.InputError, match="only leftwards"):
            ul.load_model(*source, dtype=dtype, **FACTS)


def test_a_mask_that_is_misread_is_not_taken_for_a_two_way_one(tmp_path):
    save_stand_in(tmp_path, "MisreadsMask")
    with pytest.raises(ul.InputError, match="is causal"):
        ul.load_model(tmp_path, trust_remote_code=True, **FACTS)


def test_a_bare_causal_module_is_refused():
    class Recurrent(torch.nn.Embedding):
        def forward(self, ids):
            return super().forward(ids).cumsum(dim=1)

    tokenizer = chat_tokenizer()
    with pytest.raises(ul.InputError, match="is causal"):
        ul.load_model(Recurrent(len(tokenizer), len(tokenizer)), tokenizer, **FACTS)


@pytest.mark.parametrize("block", [2, 3, 4, 5, 6, 32])
def test_a_block_causal_model_passes_and_keeps_its_blocks(tmp_path, block):
    save_stand_in(tmp_path / "own", "OwnBlocks")
    edit_config(tmp_path / "own", own_block=block)
    save_qwen(tmp_path / "stated", "qwen3")
    canvas = np.full((3, block + 1), 20)
    canvas[:, 0], canvas[1, block - 1], canvas[2, block] = 9, 21, 21
    for name, options in {"own": {"trust_remote_code": True}, "stated": {"attention_block": block}}.items():
        model = ul.load_model(tmp_path / name, **options, **FACTS)
        first, within, beyond = model(canvas, np.ones(3)).logits[:, :9]
        assert not torch.allclose(first, within, atol=1e-5)
        assert torch.allclose(first, beyond, atol=1e-5)
