"""How large a Lark file grows when Lark writes it out. That is counted first, since Lark itself has no limit."""

from collections import defaultdict
from copy import deepcopy
from graphlib import CycleError, TopologicalSorter
from math import prod
from typing import Any

from lark import Tree
from lark.grammar import Terminal
from lark.load_grammar import (
    ApplyTemplates,
    Grammar,
    PrepareAnonTerminals,
    PrepareLiterals,
    ValidateSymbols,
    _parse_grammar,
)

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_RULES, MAX_TEMPLATE_COPIES, MAX_WRITTEN_SYMBOLS


def check_terminals(text: str, file: str) -> None:
    """A terminal holds a copy of each that it names, so a chain of them can double at every link."""
    parts: dict[str, list[str]] = defaultdict(list)
    for term in _parse_grammar(text, file).find_data("term"):
        leaves = [value.children[0] for value in term.find_data("value")]
        parts[str(term.children[0])] += [leaf.name if isinstance(leaf, Terminal) else "" for leaf in leaves]
    sizes: dict[str, int] = {}
    try:
        for name in TopologicalSorter(parts).static_order():
            sizes[name] = sum(sizes[part] for part in parts.get(name, ())) or 1
    except CycleError as error:
        raise InputError(f"the terminal {error.args[1][0]} holds itself, which only a rule may") from None
    if sum(sizes.values()) > MAX_WRITTEN_SYMBOLS:
        raise InputError(f"its terminals pass the limit of {MAX_WRITTEN_SYMBOLS:,} parts once they are written out")


def check_rules(parsed: Grammar) -> None:
    """Each optional part of a rule doubles the rule."""
    definitions = deepcopy(parsed.rule_defs) if any(rule[1] for rule in parsed.rule_defs) else parsed.rule_defs
    templates = PrepareLiterals() * ValidateSymbols() * PrepareAnonTerminals([]) * ApplyTemplates(definitions)
    sizes: list[tuple[int, int]] = []
    for name, parameters, tree, _ in definitions:
        if parameters:
            continue
        counted = len(sizes)
        sizes.append(_size(tree if definitions is parsed.rule_defs else templates.transform(tree), sizes))
        if len(definitions) - len(parsed.rule_defs) > MAX_TEMPLATE_COPIES:
            raise InputError(f"its templates pass the limit of {MAX_TEMPLATE_COPIES} copies; does one call itself?")
        if max(longest for _, longest in sizes[counted:]) > MAX_RULES:
            raise InputError(f"the rule {name} passes the limit of {MAX_RULES:,} symbols once repeats are written out")
    if sum(count for count, _ in sizes) > MAX_RULES or sum(map(prod, sizes)) > MAX_WRITTEN_SYMBOLS:
        raise InputError(
            f"it passes the limit of {MAX_RULES:,} rules or {MAX_WRITTEN_SYMBOLS:,} symbols once options are written "
            "out; each option doubles its rule, so move options into rules of their own"
        )


def _size(tree: Any, helpers: list[tuple[int, int]]) -> tuple[int, int]:
    """How many alternatives Lark writes for `tree`, and the longest. `helpers` gains the rules made for repeats."""
    if not isinstance(tree, Tree):
        return 1, 1
    if tree.data == "expr":
        (count, longest), operator = _size(tree.children[0], helpers), str(tree.children[1])
        if operator == "?":
            return count + 1, longest
        if operator != "~":
            helpers.append((2 * count, longest + 1))
            return (2 if operator == "*" else 1), 1
        least, most = int(str(tree.children[2])), int(str(tree.children[-1]))
        if most >= 50:
            # From 50 copies on, Lark factors a repeat into small rules, of up to five copies each.
            helpers.append((min(count, MAX_RULES) ** 5, 5 * longest))
            return 1, 2
        return sum(min(count, MAX_RULES + 1) ** copies for copies in range(least, most + 1)), longest * most
    sizes = [_size(child, helpers) for child in (tree.children[:1] if tree.data == "alias" else tree.children)]
    counts, lengths = [count for count, _ in sizes], [longest for _, longest in sizes]
    if tree.data == "expansions":
        return sum(counts), max(lengths)
    return (prod(counts) + 1 if tree.data == "maybe" else prod(counts)), sum(lengths)
