"""A text depends on its prompt and the seed alone: not on its batch, and not on the steps after its end."""

from collections import Counter

import numpy as np
import pytest
import torch
from scripted import scripted, tokenizer_with

import unmasklab as ul
from unmasklab.decoders.specs import BUILT_IN

OPTIONS = {"gaussian": ":sigma=2", "eb": ":gamma=2", "bisect": ":gamma=2"}
EVERY = [name + OPTIONS.get(name, "") for name in BUILT_IN if name != "plan"]
EVERY += ["confidence:ties=random", "uniform:block=4", "speculative:order=random", "dream:alg=origin"]
PROMPTS = ["x", "the cat sat", "1 2"]


class Babbler(torch.nn.Module):
    """Every slot's odds hang on the whole canvas, and it often ends. No rounding tells a batch from a single row."""

    def __init__(self):
        super().__init__()
        self.tokenizer = tokenizer_with()
        self.ids = [*self.tokenizer.convert_tokens_to_ids(list("ab12.")), self.tokenizer.eos_token_id]

    def forward(self, ids):
        slots = torch.arange(ids.shape[1])
        context = (ids * (slots + 1)).sum(dim=1)[:, None, None]
        logits = torch.full((*ids.shape, len(self.tokenizer)), -30.0)
        logits[:, :, self.ids] = ((context + 5 * slots[:, None]) * torch.arange(3, 9) % 11) / 4
        return logits


class OwnDraws(ul.Decoder):
    def step(self, view):
        return ul.Step(reveal=view.best(view.rng.random(view.masked.shape), 2))


@pytest.fixture(scope="module")
def model():
    return ul.load_model(Babbler(), tokenizer_with(), shifted=False)


def outcome(generation):
    return generation.text, generation.holes, generation.finish_reason


def check_one_text(model, decoder, prompts, **options):
    """Gives the passes that early exit saved."""
    options = {"max_new_tokens": 10} | options
    full = ul.generate(model, prompts, decoder, early_exit=False, **options)
    short = ul.generate(model, prompts[::-1], decoder, batch_size=2, **options)[::-1]
    alone = [ul.generate(model, prompt, decoder, **options) for prompt in prompts]
    assert list(map(outcome, full)) == list(map(outcome, short)) == list(map(outcome, alone))
    assert all(model.mask_id not in one.tokens and one.reveal_step.min() > 0 for one in short)
    saved = [long.nfe - one.nfe for long, one in zip(full, short, strict=True)]
    assert min(saved) >= 0
    return sum(saved)


@pytest.mark.parametrize("spec", EVERY)
def test_neither_the_batch_nor_early_exit_changes_a_text(model, spec):
    decoder = ul.load_decoder(spec, 7)
    saved = [
        check_one_text(model, decoder, PROMPTS, seed=1, max_new_tokens=12),
        check_one_text(model, decoder, PROMPTS, seed=2, stop=["ab", "."]),
        check_one_text(model, decoder, ["a@@b@@", "the @@ sat"], seed=3, gap="@@", max_new_tokens=4),
    ]
    assert not (decoder.takes_back and any(saved))


@pytest.mark.parametrize("spec", ["confidence:block=4", "uniform", "llada", "speculative"])
@pytest.mark.parametrize(
    "options",
    [
        {"regex": "[ab]+1"},
        {"regex": "[ab]+1[ab.]*", "guard_when": "always", "stop": "."},
        {"regex": "[ab]+1", "find_length": True},
        {"template": ["<", ul.Hole(5), "|", ul.Hole(5, regex="[12]+"), ">"], "stop": "."},
        {"min_new_tokens": 3, "guidance": 1, "top_k": 3},
    ],
)
def test_nor_under_guards_and_in_templates(model, spec, options):
    check_one_text(model, ul.load_decoder(spec, 7), PROMPTS[:2], seed=4, **options)


def test_a_decoder_with_draws_of_its_own_gets_each_prompts_stream(model):
    assert check_one_text(model, OwnDraws(block=4), PROMPTS) > 0


class NeverContent(ul.Decoder):
    takes_back = True

    def step(self, view):
        return ul.Step(reveal=view.best(view.masked), remask=~view.masked)


def test_padding_earns_no_steps_for_taking_tokens_back(model):
    check_one_text(model, NeverContent(), PROMPTS, max_new_tokens=3)
    short, _ = ul.generate(model, PROMPTS[:2], NeverContent(), max_new_tokens=3)
    assert short.nfe == 8 * len([*model.codec.encode("x"), *short.tokens]) + 1


class Fussy(ul.Decoder):
    """Turns down the guarded decode of three slots."""

    def step(self, view):
        if view.guarded and (view.open.sum(axis=1) == 3).any():
            raise ul.InputError("three slots")
        return ul.Step(reveal=view.best(view.masked))


def test_a_rewrite_that_fails_leaves_the_other_prompts_their_own_answers(model):
    with pytest.raises(ul.InputError, match="for prompt 1: three slots") as caught:
        ul.generate(model, PROMPTS[:2], Fussy(), regex="[c-w]{3,}", max_new_tokens=[3, 6])
    alone = ul.generate(model, PROMPTS[1], Fussy(), regex="[c-w]{3,}", max_new_tokens=6)
    refused, kept = caught.value.generations
    assert (refused, kept.text, kept.nfe) == (None, alone.text, alone.nfe)


def test_a_short_reply_takes_one_block():
    decoder, model = ul.load_decoder("confidence:block=32", 256), scripted("12345")
    reply = ul.generate(model, "x", decoder, max_new_tokens=256)
    assert (reply.text, reply.finish_reason) == ("12345", "end")
    assert reply.nfe == len(model.network.seen) <= 32
    assert reply.tokens[5:].tolist() == [model.codec.tokenizer.eos_token_id] * 251


def test_equal_prompts_are_independent_samples_of_the_models_law(model):
    decoder, count = ul.load_decoder("ar"), 600
    replies = ul.generate(model, ["x"] * count, decoder, max_new_tokens=1, batch_size=count)
    canvas = np.array([[*model.codec.encode("x"), model.mask_id]])
    law, drawn = model(canvas, np.ones(1)).probabilities()[0, -1], Counter(one.tokens[0] for one in replies)
    assert max(abs(drawn[token] / count - share) for token, share in enumerate(law)) < 0.07
    assert replies[0].text == ul.generate(model, "x", decoder, max_new_tokens=1).text


def test_other_prompts_have_other_streams(model):
    replies = ul.generate(model, list("abc"), ul.load_decoder("random", 12), max_new_tokens=12, early_exit=False)
    assert len({tuple(one.reveal_step) for one in replies}) == 3
