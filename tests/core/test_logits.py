"""A function's tensor of logits over a large vocabulary, against the same logits as an array."""

import numpy as np
import pytest
from support import decode

import unmasklab as ul

torch = pytest.importorskip("torch")

VOCAB, CANVAS = 5_000, np.array([[7, *[-1] * 9], [-1, -1, 3, *[-1] * 7]])


def network(width=VOCAB, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    by_slot, by_token = (4 * torch.randn(rows, width, generator=generator) for rows in (10, 11))
    return lambda canvas: (by_slot + by_token[canvas.sum(axis=1) % 11][:, None]).to(dtype)


def run_of(function, spec, mask_id=11, **options):
    canvas = np.where(CANVAS < 0, mask_id, CANVAS)
    run = decode(ul.as_denoiser(function, mask_id, VOCAB), spec, 6, canvas=canvas, **{"sampler": "greedy"} | options)
    return run.tokens.tolist(), run.reveal_step.tolist(), run.nfe.tolist()


@pytest.mark.parametrize("spec", ["confidence", "llada", "entropy", "margin", "threshold", "dream", "edit"])
@pytest.mark.parametrize(
    ("width", "mask_id", "dtype", "block"), [(VOCAB, 11, torch.float32, 4), (VOCAB - 1, VOCAB - 1, torch.bfloat16, 99)]
)
def test_a_tensor_decodes_as_its_array_does(spec, width, mask_id, dtype, block):
    function, spec = network(width, dtype), f"{spec}:block={block}"
    as_array = run_of(lambda canvas: function(canvas).float().numpy(), spec, mask_id, top_k=5)
    assert run_of(function, spec, mask_id, top_k=5) == as_array


@pytest.mark.parametrize("spec", ["klass:theta=0,kl=0.5", "speculative", "wino:theta=0.1"])
def test_a_function_may_write_over_its_last_answer(spec):
    function, room = network(), torch.empty(200, 10, VOCAB)
    assert run_of(lambda canvas: room[: len(canvas)].copy_(function(canvas)), spec) == run_of(function, spec)


@pytest.mark.parametrize("spec", ["confidence", "llada", "entropy", "threshold", "eb:gamma=1", "dream"])
def test_a_step_reads_only_its_block_and_changes_no_logit(spec):
    logits = network()(CANVAS[:1])
    logits[:, 4:] = torch.nan
    before, spec = logits.clone(), f"{spec}{',' if ':' in spec else ':'}block=4"
    parts = ul.as_denoiser(lambda _: logits, 11, VOCAB), ul.load_decoder(spec, 3)
    state = ul.start(*parts, canvas=[11] * 10, top_p=0.9)
    assert (ul.step(state).tokens[0, :4] != 11).any()
    torch.testing.assert_close(logits, before, equal_nan=True)
    with pytest.raises(ul.InputError, match="NaN"):
        ul.decode(*parts, canvas=[11] * 10)


def test_log_probabilities_after_a_greedy_draw_are_those_of_the_tokens_asked_for():
    logits, everywhere = network()(CANVAS[:1]), np.ones((1, 10), bool)
    logits[:, :, 11] = -torch.inf
    prediction = ul.as_denoiser(lambda _: logits, 11, VOCAB)(np.full((1, 10), 11))
    drawn = prediction.draw(everywhere, ul.Sampler(name="greedy"), None)
    for tokens in (drawn, drawn[::-1].copy()):
        expected = logits[0].log_softmax(dim=1)[range(10), tokens]
        assert prediction.log_prob(tokens[None])[0].tolist() == expected.tolist()
