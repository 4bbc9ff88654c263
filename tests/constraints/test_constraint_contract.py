"""One contract for every kind of constraint, against an independent judge and enumeration."""

import itertools
import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple

import lark
import numpy as np
import pydantic
import pytest
import torch
from conftest import ROOT
from constraint_cases import REGEXES, SCHEMAS
from guard_support import accepts, answer, blank, guard_of, noise, tokenizer, written
from guard_validity import is_valid
from scipy.stats import chisquare

import unmasklab as ul

END = "$"
SQL = ROOT / "tests/guards/cases/sql.lark"
NESTS = 'start: item+\nitem: "a" | "(" start ")"\n'
LABELS = ["1", "12", "2a1", "a", "a.*"]


class Die(pydantic.BaseModel, extra="forbid", strict=True):
    n: int = pydantic.Field(ge=2, le=12)
    colour: Literal["red", "blue"] = "red"


def passes(check, error):
    def judge(text):
        try:
            check(text)
        except error:
            return False
        return True

    return judge


def by_lark(source):
    return passes(lark.Lark(source).parse, lark.LarkError)


class Case(NamedTuple):
    constraint: dict
    judge: Callable[[str], bool]
    #: The characters that each slot may hold: so few that all canvases can be listed.
    slots: list[str]
    #: A valid text, in an unusual spelling where there is one.
    right: str


def schema_case(schema, slots, right):
    return Case({"json_schema": schema}, lambda text: is_valid(text, json_schema=schema), slots, right)


CASES = {
    "regex": Case({"regex": "(1|2a)+"}, lambda text: bool(re.fullmatch("(1|2a)+", text)), ["12a$"] * 4, "2a12a11"),
    "choices": Case({"choices": LABELS}, LABELS.__contains__, ["12a$"] * 4, "a.*"),
    "grammar": Case({"grammar": NESTS}, by_lark(NESTS), ["a()$"] * 4, f"{'(' * 12}aa{')' * 12}a"),
    "scalar": schema_case({"type": "integer", "maximum": 121}, ["12a$"] * 4, " -7\n"),
    "array": schema_case({"type": "array"}, ["[1", "1[]", "2[]$", "1]$"], '[1e-05, {"\\u00e9": []}]'),
    "logic": schema_case(
        {"oneOf": [{"type": "integer", "minimum": 20}, {"type": "integer", "not": {"maximum": 200}}]},
        ["123$"] * 4,
        "200",
    ),
    "model": Case(
        {"json_schema": Die},
        passes(Die.model_validate_json, pydantic.ValidationError),
        ["{", '"', "nm", '"', ":", '125"', "023}", "}$", "}$"],
        '{\n\t"colour": "bl\\u0075e", "n": 12}',
    ),
}
each_case = pytest.mark.parametrize("name", CASES)


@cache
def token(character):
    (found,) = (
        [tokenizer().sep_token_id] if character == END else tokenizer().encode(character, add_special_tokens=False)
    )
    return found


def text_of(canvas):
    return "".join(canvas).partition(END)[0]


@cache
def enumerated(name, seed=0):
    """Random logits on the case's characters, and each valid canvas with the probabilities of its slots."""
    case, rng = CASES[name], np.random.default_rng(seed)
    rows = [dict(zip(slot, rng.dirichlet(np.full(len(slot), 3.0)), strict=True)) for slot in case.slots]
    logits = torch.full((1, len(rows), len(tokenizer())), -torch.inf)
    for place, row in enumerate(rows):
        logits[0, place, list(map(token, row))] = torch.tensor(np.log(list(row.values()))).float()
    judge = cache(case.judge)
    valid = [canvas for canvas in itertools.product(*case.slots) if judge(text_of(canvas))]
    return logits, {canvas: [row[pick] for row, pick in zip(rows, canvas, strict=True)] for canvas in valid}


@each_case
def test_it_accepts_just_what_the_judge_does(name):
    case = CASES[name]
    guard, texts = guard_of(**case.constraint), sorted(set(map(text_of, itertools.product(*case.slots))))
    valid = list(filter(case.judge, texts))
    assert 2 < len(valid) < len(texts)
    assert [text for text in texts if accepts(guard, text)] == valid


@each_case
def test_draws_follow_the_restricted_product(name):
    guard, (logits, valid), draws = guard_of(**CASES[name].constraint), enumerated(name), 300
    law = Counter()
    for canvas, factors in valid.items():
        law[text_of(canvas)] += np.prod(factors)
    torch.manual_seed(0)
    drawn = guard.draw(logits.repeat(draws, 1, 1), blank(logits.shape[1], draws), temperature=1)
    counts = Counter(map(guard.text, drawn))
    assert counts.keys() <= law.keys()
    # Four groups of texts, so that each is expected often enough.
    groups = np.arange(len(law)) % 4
    seen, expected = np.bincount(groups, [counts[text] for text in law]), np.bincount(groups, list(law.values()))
    assert chisquare(seen, expected * draws / expected.sum()).pvalue > 1e-3


@each_case
def test_a_greedy_draw_is_the_free_one_if_valid_and_else_the_likeliest(name):
    case = CASES[name]
    guard = guard_of(**case.constraint)
    for seed in range(8):
        logits, valid = enumerated(name, seed)
        free = guard.text(logits[0].argmax(dim=1))
        # Slots after the end weigh 1.
        best = max(valid, key=lambda canvas: np.prod(valid[canvas][: len(text_of(canvas)) + 1]))
        found = guard.text(guard.draw(logits, blank(len(case.slots)))[0])
        assert found == (free if case.judge(free) else text_of(best))


@each_case
def test_a_right_answer_stays_and_a_wrong_one_is_mended(name):
    case = CASES[name]
    guard, wrong = guard_of(**case.constraint), case.right[:-1] + "~"
    assert case.judge(case.right)
    assert not case.judge(wrong)
    assert answer(guard, case.right) == answer(guard, case.right, spare=9) == case.right
    assert case.judge(answer(guard, wrong))


@each_case
def test_the_fewest_tokens_suffice_and_one_less_is_refused(name):
    case = CASES[name]
    guard = guard_of(**case.constraint)
    assert all(map(case.judge, written(guard, spare=0)))
    with pytest.raises(ul.InputError):
        guard.check_fits(guard.fewest_tokens - 1)


UNIQUE = {"type": "array", "minItems": 3, "uniqueItems": True, "items": {"not": {"type": "string"}}}


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("case", [*CASES.values(), schema_case(UNIQUE, [], "")], ids=[*CASES, "left to the judge"])
def test_any_slots_that_a_caller_keeps_can_be_completed(case, temperature):
    guard, ids = guard_of(**case.constraint), blank(24, rows=2)
    torch.manual_seed(0)
    for seed, kept in enumerate(torch.randperm(24).chunk(4)):
        drawn = guard.draw(noise(24, seed, rows=2), ids, temperature)
        assert (drawn == ids)[ids != guard.mask_id].all()
        ids[:, kept] = drawn[:, kept]
    assert all(case.judge(guard.text(row)) for row in ids)


USUAL = {
    **{name: {"json_schema": schema} for name, schema in SCHEMAS.items()},
    **{name: {"regex": regex} for name, regex in REGEXES.items()},
    **{file.name: {"grammar": file} for file in (SQL, ROOT / "examples/json.lark", ROOT / "examples/arithmetic.lark")},
}


@pytest.mark.parametrize("name", USUAL)
def test_what_is_written_for_a_usual_constraint_is_valid(name):
    constraint = USUAL[name]
    for text in written(guard_of(**constraint), seeds=1):
        if "grammar" in constraint:
            assert by_lark(constraint["grammar"].read_text(encoding="utf-8"))(text), text
        else:
            assert is_valid(text, **constraint), text


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ({"regex": r"[^\s\S]"}, "nothing satisfies"),
        ({"regex": r"\ud800"}, "nothing satisfies"),
        ({"regex": "("}, "has an error"),
        ({"json_schema": False}, "nothing satisfies"),
        ({"json_schema": "{"}, "not valid JSON"),
        ({"json_schema": Die(n=2)}, "or a pydantic model"),
        ({"grammar": "start: missing\n"}, "missing"),
        ({"choices": []}, "one or more strings"),
    ],
    ids=str,
)
def test_an_empty_or_malformed_constraint_is_refused_with_its_cause(constraint, message):
    with pytest.raises(ul.InputError, match=message):
        guard_of(**constraint).check_fits(10)
