"""On small languages, the search's cost is the least that brute force finds."""

import random
import re
from functools import cache
from itertools import product

import pytest

import unmasklab as ul
from unmasklab.constraints.constraint import load_constraint
from unmasklab.constraints.mending.json_edits import JsonEditor
from unmasklab.constraints.mending.json_outline import Outline
from unmasklab.constraints.mending.places import first_place
from unmasklab.constraints.mending.search import Search

NO_WAY = 10**6


def distance(text, target, alphabet):
    """By the manual's weights, in hundredths, with no automaton: every way to turn one text into another."""

    def is_edge(at):
        return at in (0, len(text)) or not text[at - 1 : at + 1].isdigit()

    def price(character):
        return 350 if character.isdigit() else 100

    def trimming(part):
        values = len(re.findall(r"\d+", part)) if "1" in alphabet else 0
        marks = sum(character in alphabet and not character.isdigit() for character in part)
        return 10 + 100 * marks + (200 + 450 * values if values else 0) if part else 0

    def is_repeat(start, end):
        size, left = end - start, text[:start] + text[end:]
        squares = (
            at for at in range(max(start - size, 0), start + 1) if text[at : at + size] * 2 == text[at : at + 2 * size]
        )
        # No digit of the first copy goes.
        squares = (at for at in squares if "1" not in text[start : at + size])
        return is_edge(start) and is_edge(end) and any(text[:at] + text[at + size :] == left for at in squares)

    @cache
    def least(at, done, last):
        costs = [trimming(text[at:]) if done == len(target) and is_edge(at) else NO_WAY]
        if done < len(target):
            new = target[done]
            kind = "digit" if new.isdigit() else ""
            costs.append(price(new) + least(at, done + 1, kind))
            if text[at : at + 1] == new:
                costs.append(200 * (last == "gap" and new.isdigit()) + least(at + 1, done + 1, kind))
        if at < len(text):
            costs.append(price(text[at]) + least(at + 1, done, last if text[at].isdigit() else last and "gap"))
            costs += [50 + least(end, done, last) for end in range(at + 1, len(text) + 1) if is_repeat(at, end)]
        return min(costs)

    return min(trimming(text[:at]) + least(at, 0, "") for at in range(len(text)) if is_edge(at))


def is_balanced(text):
    while "()" in text:
        text = text.replace("()", "")
    return not text


@pytest.mark.parametrize(
    ("constraint", "alphabet", "is_valid", "longest"),
    [
        ({"regex": r"1+(,1+){0,2}"}, "1,", None, 7),
        ({"regex": r"\((1(,1)?)?\)|11?"}, "(),1", None, 5),
        ({"grammar": 'start: ("(" start ")")*\n'}, "()", is_balanced, 8),
    ],
)
def test_the_cost_is_the_least_over_all_valid_texts(constraint, alphabet, is_valid, longest):
    is_valid = is_valid or re.compile(constraint["regex"]).fullmatch
    texts = ("".join(letters) for size in range(longest + 1) for letters in product(alphabet, repeat=size))
    targets, rng = list(filter(is_valid, texts)), random.Random(0)
    for _ in range(60):
        text = "".join(rng.choices("(),1", k=rng.randint(1, 5)))
        result = ul.mend(text, **constraint)
        assert is_valid(result.text)
        assert round(100 * result.cost) == min(distance(text, target, alphabet) for target in targets), text


def test_no_order_of_edits_mends_json_more_cheaply():
    """Every move of every node, relaxed until nothing improves."""
    inner = {"type": "array", "items": {"type": "integer"}, "maxItems": 2}
    schema = {"type": "object", "properties": {"ab": inner, "c": {"enum": ["x"]}}, "additionalProperties": False}
    first, rng = first_place(load_constraint(json_schema=schema).starts[0]), random.Random(0)
    for _ in range(40):
        text = "".join(rng.choices([*"{}[],:1' ", '"ab"', '"c"', '"X"', "a"], k=rng.randint(1, 7)))
        editor, costs = JsonEditor(text, first, Outline(text)), {}
        waiting = [(edit.cost, position, place) for edit, position, place in editor.starts()]
        for cost, position, place in waiting:
            if cost < costs.get((position, place), NO_WAY):
                costs[position, place] = cost
                if place is not None:
                    edits = (move for _, moves in editor.tiers for move in moves(position, place))
                    onward = filter(None, [editor.read(position, place), *edits])
                    waiting += [(cost + edit.cost, *node) for edit, *node in onward]
        found = next(Search(JsonEditor(text, first, Outline(text)), NO_WAY).ends())
        assert found.cost == costs[len(text), None], text
