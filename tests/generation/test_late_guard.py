"""`generate` decodes freely, checks, and mends only what is broken."""

import json
import random
import re
from pathlib import Path

import jsonschema
import pytest
from lark import Lark
from pydantic import BaseModel, Field, field_validator
from scripted import applied, scripted
from tiny_models import CHAT, save_masked_lm

import unmasklab as ul
from unmasklab.cli import main
from unmasklab.constraints.mending.mender import Repair
from unmasklab.constraints.tokens.lexicon import read_lexicon

TESTS = Path(__file__).parent.parent
CASES = [json.loads(line) for line in (TESTS / "generation/cases/mend.jsonl").read_text().splitlines()]
CONFIDENCE = ul.load_decoder("confidence", 4)
DECODERS = ["confidence", "random", "ar", "llada:block=4", "speculative", "remdm", "edit", "dus"]
FIELDS = {"id": {"type": "integer"}, "colour": {"enum": ["red", "green", "blue"]}}
RECORD = {"type": "object", "properties": FIELDS, "required": list(FIELDS), "additionalProperties": False}
RECORDS = {"type": "array", "items": RECORD}
FIVE = [{"id": number, "colour": colour} for number, colour in enumerate(["red", "blue", "green", "red", "blue"])]
FLAGS = {"type": "array", "items": {"type": "boolean"}, "minItems": 1}
SUMS = 'start: NUMBER ("+" NUMBER)+ ";"\nNUMBER: /[0-9]/\n'
BEGUN = [{"role": "user", "content": "a?"}, {"role": "assistant", "content": "So "}]
#: Each constraint, and a judge that knows nothing of the guard.
JUDGED = [
    ({"regex": "[0-9]{2}-[a-c]"}, lambda text: re.fullmatch("[0-9]{2}-[a-c]", text)),
    ({"regex": "(?s).*"}, lambda _: True),
    ({"regex": "[^e]*"}, lambda text: "e" not in text),
    ({"choices": ["yes", "no"]}, lambda text: text in ("yes", "no")),
    ({"json_schema": FLAGS}, lambda text: all(type(item) is bool for item in json.loads(text))),
    ({"grammar": SUMS}, Lark(SUMS).parse),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_masked_lm(tmp_path_factory.mktemp("tiny"), context=256, chat_template=CHAT)


@pytest.fixture(scope="module")
def model(folder):
    return ul.load_model(folder, device="cpu")


def answer(model, slots=200, **options):
    return ul.generate(model, "x", CONFIDENCE, max_new_tokens=slots, temperature=0, early_exit=False, **options)


def test_a_single_wrong_word_is_written_again():
    assert answer(scripted("aaaabb", "aaaabb1"), 12, regex="[ab]+[12]").text == "aaaabb1"


def layouts(first, second):
    """Prompts, their arguments without and with constraints, and the fixed texts of each."""
    keys = {*first, *second}
    yield ["x"], {}, first, [["", ""]]
    yield [BEGUN], {}, first, [["", ""]]
    yield ["from @@ to @@."], {"gap": "@@"}, {"gap": "@@", **first}, [["from ", " to ", "."]]
    free, held = (["A: ", one, "\nB:", {}, " C: ", other, "!"] for one, other in [({}, {}), (first, second)])
    yield ["x"], {"template": free}, {"template": held}, [["A: ", "\nB:", " C: ", "!"]]
    yield ["the cat", "y", "x"], {}, {key: [first.get(key), None, second.get(key)] for key in keys}, [["", ""]] * 3


@pytest.mark.parametrize("seed", range(len(DECODERS)))
def test_the_four_promises_hold_for_every_layout(model, seed):
    (first, judge), (second, other_judge) = JUDGED[seed % len(JUDGED)], random.Random(seed).choice(JUDGED)
    decoder, options = ul.load_decoder(DECODERS[seed], 6), {"max_new_tokens": 6, "seed": seed}
    for prompts, without, held, fixed in layouts(first, second):
        free = ul.generate(model, prompts, decoder, **without, **options)
        guarded = ul.generate(model, prompts, decoder, **held, **options)
        judges = iter([judge, judge] if "gap" in held else [judge, lambda _: True, other_judge])
        for own, result, texts in zip(free, guarded, fixed, strict=True):
            verdicts = [(next(judges), *pair) for pair in zip(own.holes, result.holes, strict=True)]
            assert all(is_valid(hole) for is_valid, _, hole in verdicts)
            assert all(hole == written for is_valid, written, hole in verdicts if passes(is_valid, written))
            assert result.text == "".join(map("".join, zip(texts, [*result.holes, ""], strict=True)))
            assert applied(own.text, result.repairs) == result.text
            if own.text == result.text:
                assert (result.repairs, result.nfe, result.rounds) == ((), own.nfe, own.rounds)


def passes(judge, text):
    try:
        return judge(text)
    except Exception:
        return False


@pytest.mark.parametrize("spec", DECODERS)
def test_a_valid_answer_is_the_same_text_in_the_same_passes_and_needs_no_lexicon(model, spec):
    decoder, before = ul.load_decoder(spec, 6), read_lexicon.cache_info()
    for seed in range(3):
        free, guarded = (
            ul.generate(model, ["x", "the cat"], decoder, max_new_tokens=8, seed=seed, **held)
            for held in ({}, {"regex": "(?s).*", "max_cost": 0})
        )
        assert [(one.text, one.nfe, one.rounds, ()) for one in free] == [
            (one.text, one.nfe, one.rounds, one.repairs) for one in guarded
        ]
    assert read_lexicon.cache_info() == before


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_a_known_fault_gets_its_right_value(case):
    held = {key: case[key] for key in ("json_schema", "regex") if key in case}
    later = '{"city": "Oslo"}' if case["right"] is None else None
    result = answer(scripted(case["text"], later), **held or {"grammar": TESTS / "guards/cases/sql.lark"})
    assert applied(case["text"], result.repairs) == result.text
    if case["right"] is None:
        assert list(json.loads(result.text)) == ["city"]
    else:
        read = json.loads if "json_schema" in case else str
        assert (read(result.text), result.rounds) == (read(case["right"]), 4)


@pytest.mark.parametrize("seed", range(6))
def test_a_fault_in_one_record_costs_no_other(seed):
    rng, records = random.Random(seed), [dict(record) for record in FIVE]
    place, fault = rng.randrange(5), [{"id": "?"}, {"colour": "mauve"}, {"size": 3}][seed % 3]
    records[place] |= fault
    text = f"```json\n{json.dumps(records)}\n```"
    result = answer(scripted(text), json_schema=RECORDS)
    found = json.loads(result.text)
    jsonschema.validate(found, RECORDS)
    assert [one for number, one in enumerate(found) if number != place] == FIVE[:place] + FIVE[place + 1 :]
    assert applied(text, result.repairs) == result.text
    assert any(repair.content for repair in result.repairs)


@pytest.mark.parametrize("meant", ["red", "green", "blue"])
@pytest.mark.parametrize("written", ["good", "bed"])
def test_the_model_chooses_content_and_spelling_does_not(written, meant):
    label = answer(scripted(f" {written}.", f" {meant}"), 8, choices=["red", "green", "blue"])
    first, later = (json.dumps([{"id": 1, "colour": colour}, FIVE[1]]) for colour in (written, meant))
    records = answer(scripted(first, later), json_schema=RECORDS)
    assert (label.text, json.loads(records.text)) == (meant, json.loads(later))


@pytest.mark.parametrize(("text", "schema"), [('["x"]', list[int]), ('{"size": 3}', RECORD | {"required": []})])
def test_an_answer_is_refused_rather_than_emptied(text, schema):
    with pytest.raises(ul.InputError) as refusal:
        answer(scripted(text, text[0] + text[-1]), json_schema=schema)
    assert refusal.value.text == text


@pytest.mark.parametrize(("text", "enough"), [("[1, 2 3]", 1), ('[1, 2, "x", 3]', 20)])
def test_a_dearer_mending_is_refused_with_the_models_own_text(text, enough):
    assert json.loads(answer(scripted(text), json_schema=list[int], max_cost=enough).text)[:2] == [1, 2]
    model = scripted(text)
    with pytest.raises(ul.InputError, match=r"max_cost is 0\.5") as refusal:
        answer(model, json_schema=list[int], max_cost=0.5)
    assert (refusal.value.text, refusal.value.generations, len(model.network.seen)) == (text, [None], 4)


class Guest(BaseModel):
    name: str = Field(pattern=r"^\w+$")
    age: int

    @field_validator("age")
    @classmethod
    def is_adult(cls, age):
        if age < 18:
            raise ValueError("too young")
        return age


@pytest.mark.parametrize("guard_when", ["late", "always"])
def test_the_users_own_model_is_the_last_judge(guard_when):
    right, wrong = '{"name": "José", "age": 36}', '{"name": "José", "age": 12}'
    assert answer(scripted(right), 40, json_schema=Guest, guard_when=guard_when).text == right
    assert answer(scripted(wrong, right), 40, json_schema=Guest, guard_when=guard_when).text == right
    options = {"json_schema": [None, Guest], "guard_when": guard_when, "temperature": 0, "max_new_tokens": 40}
    with pytest.raises(ul.InputError, match=r"prompt 2.*too young") as refusal:
        ul.generate(scripted(wrong), ["x", "y"], CONFIDENCE, **options)
    free, refused = refusal.value.generations
    assert (refusal.value.text, free.text, refused) == (wrong, wrong, None)


@pytest.mark.parametrize("options", [{"guard_when": "always"}, {"find_length": True}])
def test_a_guard_at_every_step_leaves_nothing_to_mend(model, options):
    result = answer(model, 6, regex="[0-9]+", **options)
    assert (result.text.isdigit(), result.repairs) == (True, ())
    with pytest.raises(ul.InputError, match="max_cost limits the mending of a free text"):
        answer(model, 6, regex="[0-9]+", max_cost=1, **options)


def test_the_command_reports_repairs_and_keeps_the_answers_beside_a_refusal(cli, folder, tmp_path, capsys):
    command = ["generate", "--model", str(folder), "--max-new-tokens", "6", "--steps", "2", "--prompt", "x"]
    free, guarded = (json.loads(cli(*command, "--json", *more)) for more in ([], ["--regex", "[0-9]"]))
    repairs = [Repair(**repair) for repair in guarded["repairs"]]
    assert applied(free["text"], repairs) == guarded["text"]
    main([*command, "--regex", "[0-9]"])
    assert "mended the model's text" in capsys.readouterr().err
    (tmp_path / "more.jsonl").write_text('{"prompt": "y", "regex": "[0-9]"}')
    with pytest.raises(SystemExit):
        main([*command, "--prompt-file", str(tmp_path / "more.jsonl"), "--max-cost", "0", "--json"])
    output = capsys.readouterr()
    assert [text is None for text in json.loads(output.out)["text"]] == [False, True]
    assert "no valid answer for prompt 2" in output.err
