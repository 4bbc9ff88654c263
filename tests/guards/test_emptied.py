"""A guard at every step does not trade a list with a small fault for an empty one."""

import json

import pytest
from guard_support import answer, guard_of
from scripted import scripted

import unmasklab as ul

NAMES = ["ann", "bob", "cy"]
FENCED = f"```json\n{json.dumps(NAMES)}\n```"


@pytest.mark.parametrize("text", ["```json\n[1, 2, 3]\n```", "Here they are: [1, 2, 3]", "['1', '2', '3']"])
def test_a_draw_keeps_the_items(text):
    assert json.loads(answer(guard_of(json_schema=list[int]), text)) == [1, 2, 3]


def test_a_list_that_the_model_left_empty_stays_so():
    assert json.loads(answer(guard_of(json_schema=list[int]), "Here they are: []")) == []


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("decoder", ["confidence", "random"])
def test_a_decode_keeps_the_items(decoder, temperature):
    options = {"json_schema": list[str], "guard_when": "always", "max_new_tokens": 40, "temperature": temperature}
    result = ul.generate(scripted(FENCED), "x", ul.load_decoder(decoder, 4), **options)
    assert json.loads(result.text) == NAMES
