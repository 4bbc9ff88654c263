"""A Lark grammar as a term, with Lark's own parser as the judge of whole texts."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

from lark.exceptions import LarkError

from unmasklab.constraints.terms.earley import SymbolNames, grammar_term
from unmasklab.constraints.terms.patterns import PatternTerms, pattern_terms, read_pattern
from unmasklab.constraints.terms.terms import Term
from unmasklab.core.errors import InputError
from unmasklab.languages.lark.file import LarkGrammar, read_lark
from unmasklab.languages.regex.tree import ParsedRegex
from unmasklab.runtime.files import reading_from

# Lark's ESCAPED_STRING stops early by a lazy repeat and a look-behind. The second says the same without them.
_LAZY_STRING, _PLAIN_STRING = r'".*?(?<!\\)(\\\\)*?"', r'"(?:[^"\\\n]|\\.)*"'
_INLINE = "grammar.lark"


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
    terminals = {name: _terminal(regex) for name, regex in grammar.patterns.items()}
    term, parser = grammar_term(grammar.options.start, rules, terminals, grammar.ignored), grammar.parser()

    @lru_cache(maxsize=256)
    def accepts(text: str) -> bool:
        try:
            parser.parse(text)
        except LarkError:
            return False
        return True

    return term, accepts


def _terminal(regex: ParsedRegex) -> PatternTerms:
    if _LAZY_STRING in regex.source:
        return read_pattern(regex.source.replace(_LAZY_STRING, _PLAIN_STRING))
    return pattern_terms(regex)
