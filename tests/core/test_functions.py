"""Functions and torch modules as denoisers, and the oracle as a torch module."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from reference import MASK, SOS, B, Enumeration
from support import decode, oracle_of

import unmasklab as ul
from unmasklab.core.modules import DenoiserModule


@pytest.mark.parametrize(
    "wrap", [np.asarray, torch.tensor, lambda logits: SimpleNamespace(logits=torch.tensor(logits))]
)
def test_a_function_of_the_oracles_logits_decodes_as_the_oracle(wrap):
    oracle = oracle_of("L4", 8)

    def logits(canvas):
        assert (type(canvas), canvas.dtype) == (np.ndarray, np.int64)
        with np.errstate(divide="ignore"):
            return wrap(np.log(oracle.marginals(canvas)) + 700)

    denoiser = ul.as_denoiser(logits, mask_id=MASK, vocab_size=oracle.vocab_size, blank=oracle.blank)
    np.testing.assert_array_equal(*(decode(one, "bisect", samples=50).tokens for one in (denoiser, oracle)))
    assert ul.split_error(oracle, ul.decoders.Bisect(), denoiser=denoiser, samples=50).learning_error == 0


@pytest.mark.parametrize("vocab", [6, 5000])
def test_a_module_gets_long_tensors_and_its_mask_is_never_drawn(vocab):
    module = torch.nn.Embedding(vocab, vocab if vocab < 100 else 1)
    if vocab > 100:
        module = torch.nn.Sequential(module, torch.nn.Linear(1, vocab))
    bias = module.weight if vocab < 100 else module[1].bias
    with torch.no_grad():
        bias[..., 2], bias[..., 4] = 90, 50
    run = decode(ul.as_denoiser(module, mask_id=2, vocab_size=vocab), "llada", 2, canvas=[0, 2, 2], samples=5)
    assert run.tokens.tolist() == [[0, 4, 4]] * 5


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda canvas: np.zeros((*canvas.shape, 7)), r"logits of shape \(1, 2, 3\)"),
        (lambda canvas: None, "gave a NoneType"),
        (lambda canvas: np.full((*canvas.shape, 3), np.nan), "NaN"),
        ("model", "needs a function"),
    ],
)
def test_bad_logits_are_refused(function, message):
    with pytest.raises(ul.InputError, match=message):
        decode(ul.as_denoiser(function, mask_id=2, vocab_size=3, blank=[2, 2]), "ar")


@pytest.mark.parametrize("thing", [torch.nn.Linear(2, 2), len, "oracle", None, ul.Oracle, ul.load_grammar("L3")])
def test_anything_else_is_told_what_works(thing):
    with pytest.raises(ul.InputError, match="as_denoiser"):
        decode(thing, "ar")


def test_a_torch_loop_runs_against_the_oracle_and_past_dead_ends():
    oracle = oracle_of("L4", 6)
    model, generator = DenoiserModule(oracle), torch.Generator().manual_seed(0)
    ids = torch.tensor(oracle.blank, device=model.device).repeat(3000, 1)
    for slot in range(1, 8):
        ids[:, slot] = torch.multinomial(model(ids).logits[:, slot].softmax(dim=-1), 1, generator=generator)[:, 0]
    Enumeration(oracle.grammar, 6).assert_drawn_from(ids.numpy())
    dead = model(torch.tensor([[SOS, B] + [MASK] * 6]), attention_mask=None).logits.softmax(dim=-1)
    np.testing.assert_allclose(dead[0, 3], (np.arange(8) != MASK) / 7)
