"""Patterns against `re`: which texts they match whole, and where a match ends."""

import random
import re

import pytest
from reference import all_strings

from unmasklab.constraints.terms.patterns import read_pattern
from unmasklab.languages.lark.lexer import Reading, build_lexer
from unmasklab.languages.regex.counting import whole_matches
from unmasklab.languages.regex.tree import parse_regex

ALPHABET = "ab \n"
TEXTS = list(all_strings(ALPHABET, 4))
ATOMS = ["a", "b", "a", "b", " ", r"\n", ".", "[ab]", "[^a]", "", "ab", "(?i:A)"]
ANCHORS = ["^", "$", r"\b", r"\B", r"\A", r"\Z", "(?m:^)", "(?m:$)"]
BEHIND = ["a", "[ b]", "ab", "a|b", "a(?=b)", r"\ba", "(?<!a)b", "^."]
QUANTIFIERS = ["*", "+", "?", "*?", "+?", "??", "{2}", "{0,2}", "{1,2}?", "{2,}"]


def random_pattern(rng, depth=4):
    def inner():
        return random_pattern(rng, depth - 1)

    kind = rng.random()
    if not depth or kind < 0.1:
        return rng.choice(ATOMS if rng.random() < 0.88 else ANCHORS)
    if kind < 0.45:
        return inner() + inner()
    if kind < 0.63:
        return f"(?:{inner()}|{inner()})"
    if kind < 0.86:
        return f"(?:{inner()}){rng.choice(QUANTIFIERS)}"
    if kind < 0.94:
        return f"(?{rng.choice('=!')}{inner()})"
    return f"(?<{rng.choice('=!')}{rng.choice(BEHIND)})"


def accepts(automaton, text):
    state = automaton.start
    for character in text:
        if (state := automaton.step(state, character)) is None:
            return False
    return automaton.accepts(state)


def check_whole(source):
    automaton = whole_matches(parse_regex(source), ALPHABET)
    for text in TEXTS:
        assert accepts(automaton, text) == bool(re.fullmatch(source, text)), (source, text)


def check_term(source, texts=TEXTS):
    """A term holds every match, and nothing else if it claims to be exact."""
    terms = read_pattern(source)
    for text in texts:
        matches, holds = bool(re.fullmatch(source, text)), terms.whole().matches(text)
        assert holds == matches or (holds and not terms.exact), (source, text)


def leads_to(lexer, boundary, terminal, text):
    state = lexer.entries.get(boundary, {}).get(terminal) if text else None
    for character in text:
        state = next((target for target, read in lexer.moves.get(state, {}).items() if character in read), None)
    return lexer.ends.get(state) if text else boundary


def check_ends(source, may_be_cut):
    """Between any text before and any after, a token ends just where Lark's dynamic lexers end it."""
    patterns, pattern = {"T": parse_regex(source), "ANY": parse_regex("(?s:.)")}, re.compile(source)
    lexer = build_lexer(patterns, {"T": [Reading("T", may_be_cut)], "ANY": [Reading("ANY")]}, ALPHABET)
    for text in TEXTS:
        for start in range(min(len(text), 2)):
            match = pattern.match(text, start)
            expected = {match.end()} if match else set()
            if match and may_be_cut:
                cut = [pattern.match(match[0][:size]) for size in range(1, len(match[0]))]
                expected |= {start + part.end() for part in cut if part}
            for end in range(start + 1, len(text) + 1):
                boundary = leads_to(lexer, leads_to(lexer, lexer.start, "ANY", text[:start]), "T", text[start:end])
                for character in text[end:]:
                    boundary = leads_to(lexer, boundary, "ANY", character)
                assert (boundary in lexer.final) == (end in expected), (source, text, start, end)


@pytest.mark.parametrize("seed", range(4))
def test_generated_patterns_mean_what_they_mean_to_re(seed):
    rng = random.Random(seed)
    for _ in range(25):
        source = random_pattern(rng)
        check_whole(source)
        check_term(source)
        check_ends(source, may_be_cut=rng.random() < 0.5)


@pytest.mark.parametrize("source", ["(|a)*b?", "(a*)*", "(a*?)+b??", "(?:a|ab)(?:b|)", "a+(?=b)|a", "a+?$", "a.*?b|a"])
@pytest.mark.parametrize("may_be_cut", [False, True])
def test_the_order_of_trying(source, may_be_cut):
    check_ends(source, may_be_cut)


@pytest.mark.parametrize(
    "source", [r"(a|b)\1", r"(a)(?i:\1)", r"(?i)(a+)b\1", r"(^a)\1", "(?>a|ab)b", "a*+b", "(a)?(?(1)b|A)", "(?!)|a"]
)
def test_what_only_a_judge_can_follow_loses_no_match(source):
    check_term(source, all_strings("abA", 4))
