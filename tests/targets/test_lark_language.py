"""The oracle's language against Lark itself, under each lexer."""

import random
import re
from ast import literal_eval
from collections import Counter, defaultdict
from itertools import product

import numpy as np
import pytest
from lark import Lark
from lark.exceptions import GrammarError, UnexpectedInput
from reference import all_strings

import unmasklab as ul
from unmasklab.languages.lark.options import LEXERS

TERMINALS = [
    *('"a"', '"b"', '"ab"', '"aa"', '"#"', '" "', '"é"', '"a"i', '"é"i', '"ab"i', r'"\n"'),
    *("/a+/", "/[ab]+/", "/[aé]+/i", "/a|ab/", "/ab|a/", "/a+?/", "/a*b?a/", "/(ab)+/", "/a{1,2}/", "/a(bb)?/"),
    *("/[^a]/", "/[^b ]+/", "/./", r"/\w+/", r"/\s/", "/#.*?#/", "/a.*/s"),
    *("/^a/", "/a+$/", "/^[ab]/m", r"/\ba+/", r"/a+\b/", "/a(?=b)/", "/a+(?!b)/", "/(?<!a)b/", "/(?<=[a ])b+/"),
]
IGNORED = ['" "', "/ +/", r"/[ \n]+/", r"/#[^\n]*/", "/#.*?#/", '"#"', "/ (?=a)/", '"b"']


def random_grammar(rng):
    def part(names):
        symbol = rng.choice(names)
        kind = rng.random()
        if kind < 0.12:
            return f"({symbol} {rng.choice(['', '|'])} {rng.choice(names[:3])}){rng.choice('?*+')}"
        return symbol + (rng.choice("?*+") if kind < 0.45 else "")

    def alternatives(names):
        bodies = {" ".join(part(names) for _ in range(rng.randint(1, 3))): None for _ in range(rng.randint(1, 2))}
        return " | ".join(bodies)

    lines = [f"start: {alternatives([*'ABCABC', 'x', 'x'])}", f"x: {alternatives([*'ABCABC', 'x', 'start'])}"]
    for name, terminal in zip("ABC", rng.sample(TERMINALS, 3), strict=True):
        lines.append(f"{name}{rng.choice(['', '', '', '.2'])}: {terminal}")
    return "\n".join(lines + [f"%ignore {terminal}" for terminal in rng.sample(IGNORED, rng.choice([0, 1, 1, 2]))])


def accepts(parser, text):
    try:
        parser.parse(text)
    except UnexpectedInput:
        return False
    except RuntimeError as error:
        # Lark's own bug, where it finds one parse that ends in ignored text and one that does not.
        return "multiple start symbol items" in str(error)
    return True


def token_spans(parser, text):
    """Where each terminal ends from each place, by `re` or Lark's lexer; None stands for a run of ignored text."""
    ends = defaultdict(set)
    if parser.options.lexer == "basic":
        place = 0
        for token in parser.lex(text):
            ends[None, place], ends[token.type, token.start_pos] = {token.start_pos}, {token.end_pos}
            place = token.end_pos
        return ends | {(None, place): {len(text)}}
    for terminal, start in product(parser.terminals, range(len(text))):
        pattern = re.compile(terminal.pattern.to_regexp())
        if match := pattern.match(text, start):
            cuts = range(1, len(match[0])) if parser.options.lexer == "dynamic_complete" else ()
            parts = filter(None, (pattern.match(match[0][:size]) for size in cuts))
            ends[terminal.name, start] = {match.end(), *(start + part.end() for part in parts)}
            ends[None, start] |= {match.end()} if terminal.name in parser.ignore_tokens else set()
    for start in reversed(range(len(text) + 1)):
        ends[None, start] = {start}.union(*(ends[None, end] for end in ends[None, start]))
    return ends


def parses(parser, text, most):
    """The derivations of Lark's written-out rules over those spans, up to `most`: by iteration to a fixed point."""
    spans = token_spans(parser, text)
    tokens = {
        key: Counter(after for end in ends for after in spans[None, end]) for key, ends in spans.items() if key[0]
    }
    counts, found = None, {}
    while found != counts:
        counts, found = found, {}
        for rule, start in product(parser.rules, range(len(text) + 1)):
            reach = [(start, 1)]
            for symbol in rule.expansion:
                table = tokens if symbol.is_term else counts
                reach = [(end, m * n) for place, m in reach for end, n in table.get((symbol.name, place), {}).items()]
            for end, ways in reach:
                row = found.setdefault((rule.origin.name, start), {})
                row[end] = min(most, row.get(end, 0) + ways)
    return min(most, sum(counts.get(("start", start), {}).get(len(text), 0) for start in spans[None, 0]))


def check_against_lark(source, path, lexer, rng, length=4):
    """Returns how the grammar fared."""
    path.write_text(source, encoding="utf-8")
    try:
        parser = Lark(source, lexer=lexer, ambiguity="forest")
    except GrammarError:
        with pytest.raises(ul.InputError):
            ul.load_grammar(f"{path}:lexer={lexer}")
        return "refused by Lark"
    grammar = ul.load_grammar(f"{path}:lexer={lexer}")
    alphabet = [character for character in "ab #\néÉA" if character in grammar.vocabulary.ids]
    texts = list(all_strings(alphabet, length))
    texts = texts[:30] + rng.sample(texts[30:], min(60, len(texts[30:])))
    fate = "unambiguous"
    try:
        try:
            oracle = ul.Oracle(grammar, length)
        except ul.InputError as refusal:
            if not (witness := re.search("ambiguous: (.*?) has two parses", str(refusal))):
                raise
            assert parses(parser, literal_eval(witness[1]), most=2) == 2
            oracle, fate = ul.Oracle(ul.load_grammar(f"{path}:lexer={lexer},weigh=parses"), length), "ambiguous"
    except ul.InputError as refusal:
        if "endlessly" in str(refusal):
            return "endless"
        assert "no valid string" in str(refusal)  # noqa: PT017
        assert not any(accepts(parser, text) for text in texts)
        return "empty"
    drawn = grammar.vocabulary.contents(oracle.sample(12))
    texts = drawn + texts
    counts = np.exp(oracle.log_count(grammar.vocabulary.canvases(texts, length)))
    assert dict(zip(texts, counts > 0, strict=True)) == {text: accepts(parser, text) for text in texts}
    if fate == "unambiguous":
        np.testing.assert_allclose(counts[counts > 0], 1)
    for text, count in zip(drawn[:6], counts, strict=False):
        assert count == pytest.approx(parses(parser, text, most=round(count) + 1))
    return fate


@pytest.mark.parametrize("lexer", LEXERS)
def test_generated_grammars_accept_what_lark_accepts(tmp_path, lexer):
    rng = random.Random(lexer)
    fates = Counter(check_against_lark(random_grammar(rng), tmp_path / "a.lark", lexer, rng) for _ in range(30))
    assert fates["unambiguous"] >= 6
    assert fates["ambiguous"] >= 3
