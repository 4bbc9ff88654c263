"""A Lark file as a target: its language over characters, and what to offer if that is ambiguous."""

from dataclasses import replace
from functools import lru_cache, partial

from unmasklab.core.errors import InputError
from unmasklab.languages.context_free import ContextFree, Remedies
from unmasklab.languages.lark.file import LarkGrammar, errors_of, read_lark
from unmasklab.languages.lark.lexed import Intersection
from unmasklab.languages.lark.options import LEXERS
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.vocabulary import Vocabulary
from unmasklab.targets.weighted import WeightedContextFree


def load_lark(spec: str) -> Grammar:
    """The grammar of `F.lark` or `F.lark:key=value,…`."""
    return _target(read_lark(spec))


@lru_cache(maxsize=256)
def _target(lark: LarkGrammar) -> Grammar:
    options = lark.options
    names = [options.spec(lark.file, lexer=lexer) for lexer in LEXERS[LEXERS.index(options.lexer) + 1 :]]
    greedier = {name: partial(_read_language, name) for name in names}
    language = replace(_language(lark), remedies=Remedies(greedier, options.spec(lark.file, weigh="parses")))
    return Grammar(
        name=options.spec(lark.file),
        vocabulary=Vocabulary.of(language.alphabet),
        definition=_by_parses(lark, language) if options.weigh == "parses" else language,
        fingerprint=lark.fingerprint(),
    )


def _language(lark: LarkGrammar) -> ContextFree:
    if not (alphabet := lark.alphabet()):
        raise InputError(f"{lark.file} has no string of one or more characters")
    with errors_of(lark.file):
        return replace(Intersection(lark.over_terminals(), lark.lexer(alphabet)).grammar(), characters=alphabet)


def _read_language(spec: str) -> ContextFree:
    return _language(read_lark(spec))


def _by_parses(lark: LarkGrammar, language: ContextFree) -> WeightedContextFree:
    try:
        return WeightedContextFree.by_parses(language)
    except InputError:
        raise InputError(
            f"{lark.file}: some strings have endlessly many parses, so parses cannot weigh them; "
            "look for a rule that can become itself, or for a repeat of something that may be empty"
        ) from None
