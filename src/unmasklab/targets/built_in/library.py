"""The 13 built-in grammars, from the rule-extrapolation benchmark and "The Sampler's Fault"."""

from unmasklab.languages.context_free import ContextFree
from unmasklab.targets.built_in.machines import as_many_a_as_b, counters, finite, runs
from unmasklab.targets.built_in.rules import balanced, equal_counts, equal_runs, matches, nested
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.vocabulary import Vocabulary

AB, ABC, BRACKETS = Vocabulary.of("ab"), Vocabulary.of("abc"), Vocabulary.of("()[]")

LIBRARY = (
    Grammar(
        name="baN",
        label="L1",
        vocabulary=AB,
        definition=finite(
            {"start": {"b": "even"}, "even": {"a": "odd", "b": "even"}, "odd": {"a": "even", "b": "odd"}}, "even"
        ),
        rule1=lambda text: text.count("a") % 2 == 0,
        rule2=lambda text: text.startswith("b"),
    ),
    Grammar(
        name="bbaN",
        label="L2",
        vocabulary=AB,
        definition=finite(
            {"start": {"b": "b"}, "b": {"b": "b", "a": "odd"}, "odd": {"a": "even"}, "even": {"a": "odd"}}, "b", "even"
        ),
        rule1=lambda text: len(text.rpartition("b")[2]) % 2 == 0,
        rule2=matches("b+a*"),
    ),
    Grammar(
        name="aNbN", label="L3", vocabulary=AB, definition=runs("ab"), rule1=equal_counts("ab"), rule2=matches("a*b*")
    ),
    Grammar(
        name="parentheses_and_brackets",
        label="L4",
        vocabulary=BRACKETS,
        definition=ContextFree("S", {"S": ["P", "PS"], "P": ["()", "[]", "(S)", "[S]"]}),
        rule1=nested,
    ),
    Grammar(
        name="aNbNcN",
        label="L5",
        vocabulary=ABC,
        definition=runs("abc"),
        rule1=equal_counts("abc"),
        rule2=matches("a*b*c*"),
    ),
    Grammar(
        name="not_nested_parentheses_and_brackets",
        label="L6",
        vocabulary=BRACKETS,
        definition=counters("()", "[]"),
        rule1=balanced("()"),
        rule2=balanced("[]"),
    ),
    Grammar(name="abN", vocabulary=AB, definition=as_many_a_as_b(), rule1=equal_counts("ab")),
    Grammar(
        name="aNbM",
        vocabulary=AB,
        definition=finite({"start": {"a": "a"}, "a": {"a": "a", "b": "b"}, "b": {"b": "b"}}, "b"),
        rule1=matches("a+b+"),
    ),
    Grammar(name="aNbNaN", vocabulary=AB, definition=runs("aba"), rule1=equal_runs("(a+)(b+)(a+)")),
    Grammar(name="parentheses", vocabulary=Vocabulary.of("()"), definition=counters("()"), rule1=nested),
    Grammar(
        name="brackets",
        vocabulary=BRACKETS,
        definition=counters("[]"),
        rule1=lambda text: set(text) <= set("[]") and nested(text),
    ),
    Grammar(
        name="separated_parentheses_and_brackets",
        vocabulary=BRACKETS,
        definition=counters("()", "[]", exclusive=True),
        rule1=lambda text: nested(text) and not ("(" in text and "[" in text),
    ),
    Grammar(
        name="initial",
        vocabulary=AB,
        definition=as_many_a_as_b("aba", "bab"),
        rule1=equal_counts("ab"),
        rule2=lambda text: "aba" not in text and "bab" not in text,
    ),
)

BY_NAME = {grammar.name: grammar for grammar in LIBRARY}
BY_LABEL = {grammar.label: grammar for grammar in LIBRARY if grammar.label}
