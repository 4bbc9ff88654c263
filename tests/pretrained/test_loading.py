"""Checkpoints of no known family, and those that cannot serve."""

import numpy as np
import pytest
import torch
import transformers
from tiny_models import bert_tokenizer, edit_config, save_masked_lm, save_qwen, save_stand_in

import unmasklab as ul


def test_a_bare_module_needs_only_its_shift():
    tokenizer = bert_tokenizer()
    copier = torch.nn.Embedding.from_pretrained(torch.eye(len(tokenizer)))
    with pytest.raises(ul.InputError, match="shifted="):
        ul.load_model(copier, tokenizer)
    model = ul.load_model(copier, tokenizer, shifted=True)
    assert ul.generate(model, "x", ul.load_decoder("ar"), max_new_tokens=3, sampler="greedy").text == "xxx"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((None,), "a hub id, a folder, or a torch module"), ((torch.nn.Linear(1, 1),), "needs a tokenizer")],
)
def test_what_is_no_model_is_told_what_works(arguments, message):
    with pytest.raises(ul.InputError, match=message):
        ul.load_model(*arguments)
    with pytest.raises(ul.InputError, match="a loaded module and its tokenizer"):
        ul.generate(*arguments, "x", ul.load_decoder("ar"))


def test_an_unknown_family_is_asked_for_its_facts_and_not_called_causal(tmp_path):
    network = save_stand_in(tmp_path, "Unknown")
    with pytest.raises(ul.InputError, match="--no-shifted") as refused:
        ul.load_model(tmp_path, trust_remote_code=True)
    assert "causal" not in str(refused.value)
    model = ul.load_model(tmp_path, trust_remote_code=True, shifted=True, mask_id=9, end_ids=[3, 4])
    assert model.end_ids == (3, 4)
    canvas = np.array([[20, 21, 9, 22]])
    expected = network(torch.tensor(canvas)).logits[0, 1, :9].detach()
    torch.testing.assert_close(model(canvas, np.ones(1)).logits[0, :9], expected, atol=1e-4, rtol=1e-4)
    assert model.fingerprint() != ul.load_model(tmp_path, trust_remote_code=True, shifted=False).fingerprint()


def test_a_causal_architecture_that_was_trained_on_masks_reads_both_ways(tmp_path):
    save_qwen(tmp_path, "qwen3")
    model = ul.load_model(tmp_path, mask_id=9, shifted=False)
    first, second = model(np.array([[20, 9, 21], [20, 9, 22]]), np.ones(2)).logits[:, :9]
    assert (first - second).abs().max() > 0.01


@pytest.mark.parametrize("name", ["Dream", "Llada", "Coda"])
def test_a_mask_id_is_never_guessed(name, tmp_path):
    save_stand_in(tmp_path, name)
    bert_tokenizer(mask_token=None).save_pretrained(tmp_path)
    edit_config(tmp_path, mask_token_id=None, vocab_size=160_000)
    with pytest.raises(ul.InputError, match="has no mask token"):
        ul.load_model(tmp_path, trust_remote_code=True)


def test_the_revision_reaches_every_file(tmp_path, monkeypatch):
    save_stand_in(tmp_path, "Dream")
    asked, read = {}, transformers.utils.hub.cached_files

    def noted(path_or_repo_id, filenames, **options):
        asked.update(dict.fromkeys(filenames, options.get("revision")))
        return read(path_or_repo_id, filenames, **options)

    monkeypatch.setattr(transformers.utils.hub, "cached_files", noted)
    ul.load_model(tmp_path, trust_remote_code=True, revision="v2")
    assert asked.items() >= dict.fromkeys(("config.json", "tokenizer_config.json", "stand_ins.py"), "v2").items()


def save_causal(path):
    transformers.GPT2Config().save_pretrained(path)


def save_headless(path):
    transformers.AutoModel.from_pretrained(save_masked_lm(path, "bert")).save_pretrained(path)


def save_cut_short(path):
    weights = save_masked_lm(path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda path: None, "config.json"),
        (lambda path: path.rmdir(), "cannot fetch the model"),
        (save_causal, "is causal"),
        (lambda path: edit_config(save_masked_lm(path, "bert"), is_decoder=True), "is causal"),
        (lambda path: save_masked_lm(path, mask_token=None), "has no mask token"),
        (lambda path: edit_config(save_masked_lm(path), mask_token_id=5), "state the right one with --mask-id"),
        (lambda path: save_stand_in(path, "Coda"), "pass --trust-remote-code"),
        (lambda path: edit_config(save_masked_lm(path), model_type="mdlm", time_conditioning=True), "noise level"),
        (
            lambda path: edit_config(save_masked_lm(path), model_type="nemotron_labs_diffusion", auto_map={"a": "b"}),
            "reads its prompt and finished blocks from left to right",
        ),
        (lambda path: edit_config(save_masked_lm(path), model_type="next", transformers_version="9.1"), "(9.1)"),
        (save_headless, "lacks weights"),
        (save_cut_short, "cannot load"),
    ],
)
def test_a_model_that_cannot_serve_is_refused(refusal, capsys, tmp_path, save, message):
    save(tmp_path)
    capsys.readouterr()
    printed = refusal("generate", "--model", tmp_path, "--prompt", "x")
    assert message in printed
    assert printed.count("\n") == 1


def test_remote_code_does_not_run_unasked(refusal, tmp_path):
    save_masked_lm(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_config(tmp_path, auto_map={"AutoConfig": "own.Config", "AutoModelForMaskedLM": "own.Model"})
    assert "--trust-remote-code" in refusal("generate", "--model", tmp_path, "--prompt", "x")
    assert not (tmp_path / "ran").exists()


def test_sdar_with_experts_loads_with_the_blocks_that_its_name_states(tmp_path):
    network = save_qwen(tmp_path / "SDAR-30B-A3B-Chat-b16", "sdar_moe", "<|MASK|>", base="qwen3_moe")
    model = ul.load_model(tmp_path / "SDAR-30B-A3B-Chat-b16")
    ids, block = torch.arange(40, 60).index_fill(0, torch.tensor([2, 17]), model.mask_id)[None], torch.arange(20) // 16
    expected = network(ids, attention_mask=(block <= block[:, None]).float().log()[None, None]).logits[0, [2, 17]]
    torch.testing.assert_close(model(ids.numpy(), None).logits[:, :200], expected[:, :200], atol=1e-4, rtol=1e-4)


FOR_VERSION_5 = """

class Llada2Config(Llada2Config):
    def __init__(self, **options):
        self.rope_parameters = {"rope_type": "default", "rope_theta": 100.0}
        super().__init__(**options)
        self.rope_theta = 100.0


class Rotary(Rotary):
    compute_default_rope_parameters = staticmethod(frequencies)


class Llada2(Llada2):
    def __init__(self, config):
        assert config.rope_parameters["rope_type"] == "default"
        super().__init__(config)
"""


@pytest.mark.skipif(transformers.__version__.startswith("4."), reason="this code needs version 5")
def test_code_for_transformers_5_keeps_its_rotary_settings(tmp_path):
    save_stand_in(tmp_path, "Llada2")
    code = tmp_path / "stand_ins.py"
    code.write_text(code.read_text() + FOR_VERSION_5)
    assert ul.load_model(tmp_path, trust_remote_code=True).network.config.rope_parameters["rope_theta"] == 100
