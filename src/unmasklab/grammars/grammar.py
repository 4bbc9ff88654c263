"""A language with its vocabulary and its rule checks."""

from collections.abc import Callable
from dataclasses import dataclass

from unmasklab.grammars.automaton import Automaton
from unmasklab.grammars.context_free import ContextFree
from unmasklab.grammars.vocabulary import Vocabulary

Rule = Callable[[str], bool]


def always(text: str) -> bool:
    return True


@dataclass(frozen=True, eq=False, kw_only=True)
class Grammar:
    """Made by `load_grammar`. A non-empty string is in the language when it meets both rules."""

    name: str
    vocabulary: Vocabulary
    #: What the oracle counts. The rules are written apart from it, so that each checks the other.
    definition: Automaton | ContextFree
    #: A user's grammar has no rule 1 but the language itself.
    rule1: Rule | None = None
    rule2: Rule = always
    label: str | None = None
    #: Of the file behind the grammar, if there is one.
    fingerprint: str | None = None

    def __repr__(self) -> str:
        return f"Grammar({self.name!r})"
