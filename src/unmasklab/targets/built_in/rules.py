"""Checks on plain strings, from which the built-in grammars' rules are made."""

import re

from unmasklab.targets.grammar import Rule

OPENER_OF = {")": "(", "]": "["}


def matches(pattern: str) -> Rule:
    compiled = re.compile(pattern)
    return lambda text: compiled.fullmatch(text) is not None


def equal_counts(characters: str) -> Rule:
    return lambda text: len({text.count(character) for character in characters}) == 1


def nested(text: str) -> bool:
    """Whether () and [] close in order on one stack."""
    stack = []
    for character in text:
        if character not in OPENER_OF:
            stack.append(character)
        elif not stack or stack.pop() != OPENER_OF[character]:
            return False
    return not stack


def balanced(pair: str) -> Rule:
    """Whether one kind of bracket is balanced, whatever the other does."""
    return lambda text: nested("".join(character for character in text if character in pair))


def equal_runs(pattern: str) -> Rule:
    """Whether the text matches, with groups that are all equally long."""
    compiled = re.compile(pattern)

    def rule(text: str) -> bool:
        match = compiled.fullmatch(text)
        return match is not None and len({len(run) for run in match.groups()}) == 1

    return rule
