"""A Lark file as a target: its language, what to offer if that is ambiguous, and its fingerprint."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial

from unmasklab.core.errors import InputError
from unmasklab.languages.context_free import ContextFree, Remedies
from unmasklab.languages.lark.file import LarkGrammar, errors_of, read_lark
from unmasklab.languages.lark.lexed import Intersection
from unmasklab.languages.lark.options import LEXERS, LarkOptions
from unmasklab.runtime.files import digest
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.vocabulary import Vocabulary
from unmasklab.targets.weighted import WeightedContextFree
from unmasklab.targets.whole_terminals import reads_terminals_whole, whole_terminals


def lark_target(lark: LarkGrammar) -> Grammar:
    options, (language, fingerprint) = lark.options, _language(lark)
    names = [options.spec(lark.file, lexer=lexer) for lexer in LEXERS[LEXERS.index(options.lexer) + 1 :]]
    greedier = {name: partial(_read_language, name) for name in names}
    language = replace(language, remedies=Remedies(greedier, options.spec(lark.file, weigh="parses")))
    return Grammar(
        name=options.spec(lark.file),
        vocabulary=Vocabulary.of(language.alphabet),
        definition=_by_parses(lark, language) if options.weigh == "parses" else language,
        fingerprint=fingerprint,
    )


def _language(lark: LarkGrammar) -> tuple[ContextFree, str]:
    """With a fingerprint of the rules and not of the text: these cover imported files, and leave out comments."""
    if not (alphabet := lark.alphabet()):
        raise InputError(f"{lark.file} has no string of one or more characters")
    with errors_of(lark.file):
        lexer = lark.lexer(alphabet)
        lexed = Intersection(lark.over_terminals(), lexer)
        with suppress(InputError):
            if lark.options == LarkOptions() and reads_terminals_whole(lark, lexer, lexed):
                language = whole_terminals(lark)
                return language, digest(repr(language).encode())
        return replace(lexed.grammar(), characters=alphabet), _fingerprint(lark)


def _read_language(spec: str) -> ContextFree:
    return _language(read_lark(spec))[0]


def _fingerprint(lark: LarkGrammar) -> str:
    def in_order(source: str) -> str:
        # Lark wraps a pattern in one group for each flag, in an order that varies from process to process.
        return re.sub(r"(\(\?\w:)+", lambda groups: "".join(sorted(groups[0])), source)

    terminals = [(str(term.name), term.priority, in_order(term.pattern.to_regexp())) for term in lark.terminals]
    rules = [[str(symbol.name) for symbol in (rule.origin, *rule.expansion)] for rule in lark.rules]
    return digest(repr((lark.options.spec(""), terminals, rules, list(map(str, lark.ignored)))).encode())


def _by_parses(lark: LarkGrammar, language: ContextFree) -> WeightedContextFree:
    try:
        return WeightedContextFree.by_parses(language)
    except InputError:
        raise InputError(
            f"{lark.file}: some strings have endlessly many parses, so parses cannot weigh them; "
            "look for a rule that can become itself, or for a repeat of something that may be empty"
        ) from None
