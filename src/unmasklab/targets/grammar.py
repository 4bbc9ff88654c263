"""A target with its vocabulary and its rule checks."""

from collections.abc import Callable
from dataclasses import dataclass

from unmasklab.languages.automaton import Automaton
from unmasklab.languages.context_free import ContextFree
from unmasklab.targets.vocabulary import Vocabulary
from unmasklab.targets.weighted import Weighted

Rule = Callable[[str], bool]


def always(text: str) -> bool:
    return True


@dataclass(frozen=True, eq=False, kw_only=True)
class Grammar:
    """A target: a language, with or without weights. `load_grammar` and the functions of `targets` make one.

    Attributes
    ----------
    name
        Its name in results. Unless it was built in Python, `load_grammar` takes that name.
    vocabulary
        Its symbols, their token ids, and canvases as text.
    definition
        What the oracle counts. The rules are written apart from it, so that each checks the other.
    rule1, rule2
        A non-empty string is in the language when it meets both. Without a rule 1, the definition judges.
    label
        A short name, such as L3.
    fingerprint
        Of the text or the arrays behind it, if there are any.
    length
        The length of a task's strings.
    prompts
        The spec of the prompts that a task brings. They are used unless others are given.
    """

    name: str
    vocabulary: Vocabulary
    definition: Automaton | ContextFree | Weighted
    rule1: Rule | None = None
    rule2: Rule = always
    label: str | None = None
    fingerprint: str | None = None
    length: int | None = None
    prompts: str | None = None

    def __repr__(self) -> str:
        return f"Grammar({self.name!r})"
