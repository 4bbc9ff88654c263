"""From a grammar's name to the grammar."""

from unmasklab.errors import match_name
from unmasklab.grammars.grammar import Grammar
from unmasklab.grammars.library import BY_LABEL, BY_NAME


def load_grammar(name: str) -> Grammar:
    """A built-in grammar by its name or label, in any letter case."""
    built_in = BY_NAME | BY_LABEL
    return built_in[match_name("grammar", name, built_in)]
