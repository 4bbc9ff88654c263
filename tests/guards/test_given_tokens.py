"""Given tokens are never dropped, and no end token goes before one."""

import json

import lark
import numpy as np
import pytest
import torch
from guard_support import blank, guard_of, ids_of, noise, sure_of, tokenizer
from guard_validity import is_valid
from tiny_models import save_masked_lm

import unmasklab as ul
from unmasklab.core.logits import LogitsPrediction
from unmasklab.pretrained.model import PretrainedModel

RECORD = {"properties": {"id": {"type": "integer"}, "city": {"type": "string"}}, "required": ["id", "city"]}
OPEN = {"type": "array", "items": RECORD | {"type": "object"}}
CLOSED = {"type": "array", "items": RECORD | {"type": "object", "additionalProperties": False}}
CITIES = ["Oslo", "Lima", "Pune", "Graz", "Kobe", "Cork", "Nice", "Bern", "Riga", "Baku"]
RECORDS = json.dumps([{"id": number, "city": city} for number, city in enumerate(CITIES)])
CASES = [
    ({"json_schema": CLOSED}, '[{"id": 1, "city": "Oslo"}, {"city": "", "id": 22}]'),
    ({"json_schema": {}}, '{"a": [1, {"b": [[], "c"]}], "d": null}'),
    ({"regex": "[a-z]+( [a-z]+)*"}, "the cat sat on the log"),
    ({"grammar": 'start: ("(" start ")" | "a")*'}, "(a(a)())a((a))"),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ul.load_model(save_masked_lm(tmp_path_factory.mktemp("model")), device="cpu")


class Rows(PretrainedModel):
    """Its logits ignore the canvas."""

    def __init__(self, model, logits):
        vars(self).update(vars(model))
        self.logits = torch.nn.functional.pad(logits[0], (0, self.vocab_size - logits.shape[2]), value=-99)
        self.logits[:, self.mask_id] = -torch.inf

    def __call__(self, canvas, t):
        masked = canvas == self.mask_id
        return LogitsPrediction(self.logits[masked.nonzero()[1]], masked, self.mask_id)


def partly(ids, share, seed):
    given = np.random.default_rng(seed).random(ids.shape) < share
    return torch.where(torch.as_tensor(given), ids, tokenizer().mask_token_id)


def decoded(model, logits, given, constraint, spec="confidence", **options):
    rows = Rows(model, logits)
    guard = ul.constraint_guard(rows, slice(0, given.shape[1]), **constraint)
    decoder = ul.load_decoder(spec) if spec.startswith("threshold") else ul.load_decoder(spec, 3)
    return ul.decode(rows, decoder, canvas=given.numpy(), guard=guard, **options).tokens[0]


def assert_kept(given, tokens, constraint):
    given, end, mask = given[0].numpy(), tokenizer().sep_token_id, tokenizer().mask_token_id
    length = [*tokens.tolist(), end].index(end)
    assert ((given == mask) | (given == np.asarray(tokens))).all()
    assert set(given[length:]) <= {mask, end}
    text = tokenizer().decode(tokens[:length], clean_up_tokenization_spaces=False)
    assert lark.Lark(constraint["grammar"]).parse(text) if "grammar" in constraint else is_valid(text, **constraint)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("constraint", "text"), CASES)
def test_a_model_that_wants_to_end_keeps_every_given_token(model, constraint, text, seed):
    ids = ids_of(text, spare=4)
    given, logits = partly(ids, [0.1, 0.2, 0.5, 0.8][seed], seed), noise(ids.shape[1], seed)
    logits[..., tokenizer().sep_token_id] += 12
    spec = ["confidence", "random", "remdm", "threshold"][seed]
    assert_kept(given, decoded(model, logits, given, constraint, spec, seed=seed), constraint)
    torch.manual_seed(seed)
    assert_kept(given, guard_of(**constraint).draw(logits, given, seed % 2)[0], constraint)


@pytest.mark.parametrize(("schema", "share"), [(CLOSED, 0.2), (OPEN, 0.6)])
def test_ten_records_come_back_whole(model, schema, share):
    ids, constraint = ids_of(RECORDS), {"json_schema": schema}
    given, logits = partly(ids, share, 0), sure_of(ids) / 3
    # One slot is wrong, so that the free draw does not pass.
    given[0, 1], logits[0, 1, ids[0, 2]] = tokenizer().mask_token_id, 11
    assert decoded(model, logits, given, constraint, sampler="greedy").tolist() == ids[0].tolist()
    assert torch.equal(guard_of(**constraint).draw(logits, given), ids)


@pytest.mark.parametrize(("schema", "share"), [(CLOSED, 0.5), (OPEN, 0.8)])
def test_a_long_span_is_completed_without_the_models_help(schema, share):
    given = partly(ids_of(RECORDS), share, 1)
    assert_kept(given, guard_of(json_schema=schema).draw(noise(given.shape[1]), given)[0], {"json_schema": schema})


@pytest.mark.parametrize("constraint", [{"regex": r"\[[0-9, ]*\]"}, {"json_schema": list[int]}])
def test_a_token_that_no_text_can_hold_is_named(model, constraint):
    given = blank(12)
    given[0, 7] = ids_of("x")[0, 0]
    with pytest.raises(ul.InputError, match=r"row 0: none gets past slot 7, at the end of '░+x'"):
        guard_of(**constraint).draw(noise(12), given)
    with pytest.raises(ul.InputError, match="row 0: none gets past slot 7"):
        decoded(model, noise(12), given, constraint)


def test_a_decoders_own_end_token_may_not_stand_before_a_given_one(model):
    given, guard = blank(4).numpy(), ul.constraint_guard(model, slice(0, 4), regex="[0-9]+")
    given[0, 3] = ids_of("7")[0, 0]
    guard.check(model, given)
    written = given.repeat(2, axis=0)
    written[:, 1] = ids_of("5")[0].numpy()
    assert guard.can_complete(model, written, np.arange(2)).tolist() == [True, False]


def test_given_ends_and_padding_are_no_text():
    ids, given = ids_of("12", spare=5), blank(7)
    given[0, 5:] = torch.tensor([tokenizer().pad_token_id, tokenizer().sep_token_id])
    guard = guard_of(regex="[0-9]+")
    assert guard.text(guard.draw(sure_of(ids), given)[0]) == "12"


@pytest.mark.parametrize("temperature", [0, 1])
def test_what_was_revealed_after_an_end_is_not_given(model, temperature):
    ids = torch.cat([ids_of("12"), ids_of("the cat", spare=0)], dim=1)
    guard, span = guard_of(regex="[0-9]+"), blank(ids.shape[1])
    for slot in reversed(range(ids.shape[1])):
        span[0, slot] = guard.draw(sure_of(ids), span, temperature)[0, slot]
    assert torch.equal(span, ids)
    for seed in range(4):
        tokens = decoded(model, sure_of(ids), blank(ids.shape[1]), {"regex": "[0-9a-z ]+"}, "random", seed=seed)
        assert tokens.tolist() == ids[0].tolist()
