"""A Lark grammar as a term, with Lark's own parser as the judge of whole texts."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, lru_cache

from lark import Lark
from lark.exceptions import LarkError

from unmasklab.constraints.terms.earley import SymbolNames, grammar_term
from unmasklab.constraints.terms.patterns import PatternTerms, pattern_terms, read_pattern
from unmasklab.constraints.terms.terms import Term
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_EARLEY_CHARACTERS, MAX_RULE_DEPTH
from unmasklab.languages.graphs import least_costs
from unmasklab.languages.lark.file import LarkGrammar, read_lark
from unmasklab.languages.regex.tree import ParsedRegex
from unmasklab.runtime.files import reading_from

# Lark's ESCAPED_STRING stops early by a lazy repeat and a look-behind. The second says the same without them.
_LAZY_STRING, _PLAIN_STRING = r'".*?(?<!\\)(\\\\)*?"', r'"(?:[^"\\\n]|\\.)*"'
_INLINE = "grammar.lark"
# Up to the first length, Earley's parser is done before a large grammar's LALR tables are built. A small grammar's are
# built at once, and pay from the second length on, since Earley's time grows as its cube where the rules are ambiguous.
SHORT_TEXT, VERY_SHORT_TEXT = 200, 20


def read_grammar(grammar: str | os.PathLike[str]) -> tuple[Term, Callable[[str], bool]]:
    """From a file, with any options after its name, or from the grammar's own text."""
    if not isinstance(grammar, str | os.PathLike):
        raise InputError(f"the grammar must be a Lark file or its text, not {grammar!r:.80}")
    spec = os.fspath(grammar)
    if isinstance(grammar, str) and ("\n" in spec or re.match(r"[ ?!]*start\s*:", spec)):
        return _from_text(spec)
    return _from_lark(read_lark(spec))


@lru_cache(maxsize=8)
def _from_text(text: str) -> tuple[Term, Callable[[str], bool]]:
    with reading_from({_INLINE: text.encode()}):
        return _from_lark(read_lark(_INLINE))


@lru_cache(maxsize=8)
def _from_lark(grammar: LarkGrammar) -> tuple[Term, Callable[[str], bool]]:
    rules: dict[str, list[SymbolNames]] = defaultdict(list)
    for rule in grammar.rules:
        rules[str(rule.origin.name)].append(tuple(str(symbol.name) for symbol in rule.expansion))
    _check_depth(grammar, rules)
    terminals = {name: _terminal(regex) for name, regex in grammar.patterns.items()}
    term, parser = grammar_term(grammar.options.start, rules, terminals, grammar.ignored), grammar.parser()
    quick_parser, short = cache(grammar.quick_parser), min(SHORT_TEXT, VERY_SHORT_TEXT + len(grammar.rules))

    @lru_cache(maxsize=256)
    def accepts(text: str) -> bool:
        if len(text) > short and (quick := quick_parser()) and _parses(quick, text):
            return True
        if len(text) > MAX_EARLEY_CHARACTERS:
            raise InputError(
                f"a text of over {MAX_EARLEY_CHARACTERS:,} characters is checked only by Lark's LALR parser, which "
                "does not take this text or this grammar; split the text"
            )
        return _parses(parser, text)

    return term, accepts


def _check_depth(grammar: LarkGrammar, rules: dict[str, list[SymbolNames]]) -> None:
    """Lark builds its parser in a time that grows as the rules times their depth."""
    uses = [(name, 1, (head,)) for head, bodies in rules.items() for body in bodies for name in body if name in rules]
    depths = least_costs([(grammar.options.start, 0, ()), *uses])
    if deep := [name for name, depth in depths.items() if depth > MAX_RULE_DEPTH]:
        raise InputError(
            f"{grammar.file}: the rule {deep[0]} lies over {MAX_RULE_DEPTH:,} rules below the start, which is the "
            "limit of a constraint; write the chain as a repeat, or as fewer rules"
        )


def _parses(parser: Lark, text: str) -> bool:
    try:
        parser.parse(text)
    except LarkError:
        return False
    except RuntimeError as error:
        # With ignored text at the end, Lark may find the whole text twice, and takes that for a fault of its own.
        if "multiple start symbol items" not in str(error):
            raise
    return True


def _terminal(regex: ParsedRegex) -> PatternTerms:
    if _LAZY_STRING in regex.source:
        return read_pattern(regex.source.replace(_LAZY_STRING, _PLAIN_STRING))
    return pattern_terms(regex)
