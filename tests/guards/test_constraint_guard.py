"""The guard of a regex or schema on a model, against enumeration, `re` and `jsonschema`."""

import copy
import itertools
import json
import re
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from conftest import ROOT
from constraint_cases import Home
from guard_validity import CONSTRAINTS, is_valid
from scipy.stats import chisquare
from tiny_models import save_masked_lm, sentencepiece
from tokenizers import Tokenizer, decoders, models

import unmasklab as ul
from unmasklab.constraints.tokens.token_bytes import token_bytes
from unmasklab.core.logits import LogitsPrediction
from unmasklab.generation.api import constraint_guard
from unmasklab.pretrained.model import PretrainedModel

PERSON = ROOT / "examples/person.json"
SLOTS = 4
SPAN = slice(1, 1 + SLOTS)
generate = partial(ul.generate, guard_when="always")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_masked_lm(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(folder):
    return ul.load_model(folder, device="cpu")


class Fixed(PretrainedModel):
    """Its rows ignore the canvas, and hold so few tokens that their product can be listed."""

    def __init__(self, model):
        vars(self).update(vars(model))
        tokenizer = self.codec.tokenizer
        self.support = tokenizer.convert_tokens_to_ids(["a", "t", "at", "Ã", "©", "[SEP]", "[PAD]", "[CLS]"])
        assert len(set(self.support)) == 8
        self.rows = np.random.default_rng(0).dirichlet(np.full(8, 2.0), SLOTS)
        self.logits = torch.full((SLOTS, self.vocab_size), -200.0)
        self.logits[:, self.support], self.logits[:, self.mask_id] = torch.tensor(np.log(self.rows)).float(), -torch.inf
        self.canvas = np.array([self.codec.opening + [self.mask_id] * SLOTS + self.codec.closing])

    def __call__(self, canvas, t):
        masked = canvas == self.mask_id
        return LogitsPrediction(self.logits[masked.nonzero()[1] - SPAN.start], masked, self.mask_id)

    def accepted(self, pattern, canvas):
        """Each completion that matches, with its rows' probabilities and the length of its text with the end token."""
        given = canvas[0, SPAN].tolist()
        for tokens in itertools.product(*(self.support if one == self.mask_id else [one] for one in given)):
            text = self.codec.until_end(tokens)
            drops_given = any(one not in (self.mask_id, *self.end_ids) for one in given[len(text) :])
            if re.fullmatch(pattern, self.codec.tokenizer.decode(text)) and not drops_given:
                factors = [self.rows[slot, self.support.index(one)] for slot, one in enumerate(tokens)]
                yield tokens, np.where(np.equal(given, self.mask_id), factors, 1), len(text) + 1

    def law(self, pattern, canvas, temperature=1.0):
        weights = {tokens: factors.prod() ** (1 / temperature) for tokens, factors, _ in self.accepted(pattern, canvas)}
        return {tokens: weight / sum(weights.values()) for tokens, weight in weights.items()}


@pytest.fixture(scope="module")
def fixed(model):
    return Fixed(model)


def with_given(fixed, given):
    canvas = fixed.canvas.copy()
    for slot, name in given.items():
        canvas[0, SPAN.start + slot] = fixed.codec.tokenizer.convert_tokens_to_ids(name)
    return canvas


SMALL = ["(at)+", "[at]*é", "(a|é|tt)*", "a?ta{2,3}"]
GIVEN = [{}, {1: "a"}, {3: "[SEP]"}]


@pytest.mark.parametrize("given", GIVEN, ids=str)
@pytest.mark.parametrize("pattern", SMALL)
def test_marginals_and_the_greedy_text_are_those_of_enumeration(fixed, pattern, given):
    canvas, guard = with_given(fixed, given), constraint_guard(fixed, SPAN, regex=pattern)
    expected, masked = np.zeros((1, SLOTS + 2, fixed.vocab_size)), canvas == fixed.mask_id
    for tokens, share in fixed.law(pattern, canvas).items():
        expected[0, np.arange(SPAN.start, SPAN.stop), tokens] += share
    prediction = guard.restrict(fixed(canvas, None), canvas, np.arange(1))
    np.testing.assert_allclose(prediction.probabilities()[masked], expected[masked], atol=1e-6)
    np.testing.assert_allclose(prediction.top_probabilities()[masked][:, 0], expected[masked].max(axis=1), atol=1e-6)

    best, _, length = max(fixed.accepted(pattern, canvas), key=lambda found: found[1][: found[2]].prod())
    free = tuple(np.where(masked[0, SPAN], fixed.logits.argmax(dim=1), canvas[0, SPAN]).tolist())
    best, length = (free, SLOTS) if free in fixed.law(pattern, canvas) else (best, length)
    for options in ({"sampler": "greedy"}, {"temperature": 1e-9}):
        run = ul.decode(fixed, ul.load_decoder("random", 1), canvas=canvas, guard=guard, **options)
        assert tuple(run.tokens[0, SPAN][:length]) == best[:length]


@pytest.mark.parametrize(
    ("spec", "steps", "temperature"), [("random", 1, 1), ("random", 1, 0.5), ("uniform", 3, 1), ("confidence", 2, 1)]
)
def test_draws_follow_the_restricted_product(fixed, spec, steps, temperature):
    pattern, samples = "[at]*é?", 800
    guard, law = constraint_guard(fixed, SPAN, regex=pattern), fixed.law(pattern, fixed.canvas, temperature)
    options = {"canvas": fixed.canvas, "samples": samples, "temperature": temperature, "guard": guard}
    counts = Counter(map(tuple, ul.decode(fixed, ul.load_decoder(spec, steps), **options).tokens[:, SPAN].tolist()))
    assert counts.keys() <= law.keys()
    # Twenty groups of completions, so that each is expected often enough.
    groups = np.arange(len(law)) * 20 // len(law)
    seen, expected = np.bincount(groups, [counts[tokens] for tokens in law]), np.bincount(groups, list(law.values()))
    assert chisquare(seen, expected * samples).pvalue > 1e-3


def test_top_p_keeps_the_likeliest_tokens_of_the_constrained_marginal(fixed):
    canvas, pattern = with_given(fixed, {1: "a", 2: "a", 3: "a"}), "[at]+"
    ranked = sorted(fixed.law(pattern, canvas).items(), key=lambda pair: -pair[1])
    options = {"canvas": canvas, "samples": 200, "guard": constraint_guard(fixed, SPAN, regex=pattern)}
    run = ul.decode(fixed, ul.load_decoder("random", 1), top_p=ranked[0][1] + 0.01, **options)
    assert set(map(tuple, run.tokens[:, SPAN].tolist())) == {ranked[0][0], ranked[1][0]}


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        *[(spec, {}) for spec in ("uniform", "gaussian:sigma=4", "ar", "eb:gamma=20", "llada", "margin", "halton")],
        ("entropy:block=16", {"sampler": "greedy"}),
        ("llada", {"top_p": 1e-9}),
        ("random", {"temperature": 0.05, "top_p": 0.5}),
        ("random", {"temperature": 1e300}),
    ],
    ids=str,
)
def test_every_decoder_and_sampler_fits_a_pydantic_model(model, spec, options):
    prompts, decoder = ["", "the cat sat on the mat"], ul.load_decoder(spec, 3)
    for result in generate(model, prompts, decoder, max_new_tokens=40, json_schema=Home, **options):
        assert Home.model_validate_json(result.text).pet.kind in ("cat", "dog")


def finished(state):
    while not state.done:
        state = ul.step(state)
    return state.tokens.tolist()


@pytest.mark.parametrize("seed", range(6))
def test_a_state_has_one_ending_whatever_else_its_guard_has_served(model, seed):
    # The judge turns most of this schema's draws down, so the remembered completions matter.
    schema = {"type": "array", "items": {"enum": list(range(10))}, "minItems": 10, "uniqueItems": True}
    canvas = np.array([model.codec.opening + [model.mask_id] * 24 + model.codec.closing])
    guard = constraint_guard(model, slice(1, 25), json_schema=schema)
    parts, options = (model, ul.load_decoder("confidence", 5)), {"canvas": canvas, "guard": guard}
    state, other = (ul.step(ul.start(*parts, seed=one, **options)) for one in (seed, seed + 100))
    first = finished(state)
    for tokens in first, finished(other):
        assert sorted(json.loads(guard.text(np.array(tokens[0])))) == list(range(10))
    assert first == finished(state) == ul.decode(*parts, seed=seed, **options).tokens.tolist()


def test_a_character_may_span_tokens(model):
    result = generate(model, "the", ul.load_decoder("random", 2), max_new_tokens=8, regex="🦜é")
    assert (result.text, result.nfe, len(model.codec.until_end(result.tokens.tolist()))) == ("🦜é", 2, 6)


def test_the_text_may_be_empty(model):
    assert generate(model, "the", ul.load_decoder("random", 2), max_new_tokens=3, regex="").text == ""


def test_a_long_span_does_not_underflow(model):
    text = generate(model, "", ul.load_decoder("confidence", 2), max_new_tokens=600, regex="[0-9]{590}").text
    assert re.fullmatch("[0-9]{590}", text)


def test_a_short_span_is_refused_with_the_least_that_would_do(cli, refusal, folder):
    command = ["generate", "--model", folder, "--prompt", "x", "--json-schema", PERSON, "--steps", 2]
    least = int(re.search(r"at least (\d+)", refusal(*command, "--max-new-tokens", 5))[1])
    assert f"at least {least}" in refusal(*command, "--max-new-tokens", least - 1)
    result = json.loads(cli(*command, "--max-new-tokens", least, "--guard-when", "always", "--json"))
    assert result["nfe"] == 2
    assert is_valid(result["text"], json_schema=json.loads(PERSON.read_text()))


def test_printed_json_is_valid_and_holds_no_terminal_control(cli, folder, tmp_path):
    value = "\x9b\x1b\x7f\U000e0001é"
    (tmp_path / "s.json").write_text(json.dumps({"const": value}))
    output = cli("generate", "--model", folder, "--prompt", "x", "--json-schema", tmp_path / "s.json", "--steps", 1)
    assert json.loads(output) == value
    assert output.replace("\n", "").isprintable()


def test_white_space_between_printed_tokens_stays_white_space(cli, folder):
    command = [
        "generate",
        "--model",
        folder,
        "--prompt",
        "x",
        "--json-schema",
        PERSON,
        "--steps",
        2,
        "--no-find-length",
    ]
    assert all(json.loads(cli(*command, "--seed", seed, "--max-new-tokens", 90)) for seed in range(4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--regex", "a", "--json-schema", PERSON], "not both"),
        (["--regex", "-("], "has an error"),
        (["--json-schema", "missing.json"], "cannot read missing.json"),
    ],
)
def test_a_bad_constraint_is_refused_before_the_model_loads(refusal, options, message):
    assert message in refusal("generate", "--model", ROOT / "no-model", "--prompt", "x", *options)


def test_what_the_guard_cannot_hold_is_refused(model, fixed):
    decoder, guard = ul.load_decoder("random", 1), constraint_guard(fixed, SPAN, regex="(at)+")
    other = copy.copy(model)
    other.codec = copy.copy(model.codec)
    other.codec.tokenizer = sentencepiece(byte_fallback=True)
    canvases = np.vstack([fixed.canvas, with_given(fixed, {0: "t"})])
    for message, attempt in {
        "completes the canvas in row 1": lambda: ul.decode(fixed, decoder, canvas=canvases, guard=guard),
        "hold all its masks": lambda: ul.decode(fixed, decoder, canvas=np.roll(fixed.canvas, 1), guard=guard),
        "another model": lambda: ul.decode(other, decoder, canvas=fixed.canvas, guard=guard),
        "must be slice": lambda: constraint_guard(model, slice(3), regex="a"),
    }.items():
        with pytest.raises(ul.InputError, match=message):
            attempt()


def test_sentencepiece_tokens_give_their_bytes():
    tokenizer = sentencepiece(byte_fallback=True)
    spelt = token_bytes(tokenizer)
    assert b"".join(spelt[token] for token in tokenizer.encode("the é🦜")).decode() == " the é🦜"
    assert tokenizer.unk_token_id not in spelt
    assert spelt[tokenizer.convert_tokens_to_ids("<tool_call>")] == b"<tool_call>"


def test_tokenizers_that_cannot_serve_are_refused(model):
    core = Tokenizer(models.WordPiece({"[UNK]": 0, "the": 1, "cat": 2, "##s": 3}))
    core.decoder = decoders.WordPiece()
    wordpiece = transformers.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="[UNK]")
    for tokenizer, message in ((wordpiece, "cannot be recovered"), (sentencepiece(False), "tokens spell no text")):
        other = copy.copy(model)
        other.codec = copy.copy(model.codec)
        other.codec.tokenizer = tokenizer
        with pytest.raises(ul.InputError, match=message):
            constraint_guard(other, SPAN, regex="🦜")


@pytest.fixture(scope="module")
def modern_bert():
    try:
        return ul.load_model("answerdotai/ModernBERT-base")
    except ul.InputError as error:
        if "cannot fetch" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize(("name", "steps"), [("person", 4), ("pydantic Order", 1), ("emoji", 1)])
def test_real_weights_give_valid_text(modern_bert, name, steps):
    decoder = ul.load_decoder("confidence", steps)
    result = generate(modern_bert, "An example:", decoder, max_new_tokens=32, **CONSTRAINTS[name])
    assert result.rounds == steps
    assert is_valid(result.text, **CONSTRAINTS[name])
