"""A Lark file, read once into rules and the trees of its terminals. Counting and token constraints start from it."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lark import Lark
from lark.common import LexerConf
from lark.exceptions import LarkError, VisitError
from lark.grammar import Rule
from lark.lexer import BasicLexer, TerminalDef
from lark.load_grammar import Grammar, load_grammar

from unmasklab.core.errors import InputError
from unmasklab.languages.context_free import ContextFree, Rules
from unmasklab.languages.lark.lexer import IGNORED, Lexer, Reading, build_lexer
from unmasklab.languages.lark.options import LarkOptions, split_spec
from unmasklab.languages.lark.size import check_rules, check_terminals
from unmasklab.languages.regex.countable import alphabet_of, check_countable
from unmasklab.languages.regex.tree import ParsedRegex, parse_regex
from unmasklab.runtime.files import digest, read_text


@dataclass(frozen=True, eq=False)
class LarkGrammar:
    file: str
    options: LarkOptions
    #: The text of the file and of each that it imports.
    texts: dict[Path, str]
    parsed: Grammar
    #: The rules and terminals that Lark keeps, with options and repeats written out.
    rules: list[Rule]
    terminals: list[TerminalDef]
    patterns: dict[str, ParsedRegex]

    @property
    def ignored(self) -> list[str]:
        return self.parsed.ignore

    def parser(self) -> Lark:
        """The parser whose language this is. It builds no tree."""
        return Lark(self.parsed, ambiguity="forest", lexer=self.options.lexer, start=self.options.start)

    def quick_parser(self) -> Lark | None:
        """An LALR parser of a part of the language, if the rules allow one.

        What it accepts has a derivation by the same rules. Each of its tokens is what that terminal's pattern matches
        at that place, which a dynamic lexer tries too, and the basic lexer is the same for both parsers.
        """
        # Priorities settle conflicts, and can send it round a cycle of rules for ever.
        if any(rule.options.priority for rule in self.rules):
            return None
        lexer = "basic" if self.options.lexer == "basic" else "contextual"
        try:
            return Lark(self.parsed, parser="lalr", lexer=lexer, start=self.options.start)
        except (LarkError, re.error):
            return None

    def fingerprint(self) -> str:
        """Of the rules and not of the text: these cover imported files, and leave out comments."""
        terminals = [(str(one.name), one.priority, _sorted_flags(one.pattern.to_regexp())) for one in self.terminals]
        rules = [[str(symbol.name) for symbol in (rule.origin, *rule.expansion)] for rule in self.rules]
        return digest(repr((self.options.spec(""), terminals, rules, list(map(str, self.ignored)))).encode())

    def alphabet(self) -> str:
        try:
            return alphabet_of(list(self.patterns.values()), only_ascii=self.options.alphabet == "ascii")
        except InputError as error:
            mend = self.options.spec(self.file, alphabet="ascii")
            raise InputError(f"{self.file}: {error}, or load {mend}") from None

    def over_terminals(self) -> ContextFree:
        """The rules, with terminals' names in place of characters. Ignored text may stand around any token."""
        rules: Rules = defaultdict(list)
        gap: tuple[Hashable, ...] = ()
        if self.ignored:
            gap, rules["gap",] = (("gap",),), [(), (IGNORED,)]
        for rule in self.rules:
            body = [("token" if symbol.is_term else "rule", str(symbol.name)) for symbol in rule.expansion]
            rules |= {(kind, name): [(name, *gap)] for kind, name in body if kind == "token"}
            rules["rule", str(rule.origin.name)].append(tuple(body))
        rules["whole",] = [(*gap, ("rule", self.options.start))]
        return ContextFree(("whole",), dict(rules)).with_joined_lists()

    def lexer(self, alphabet: str) -> Lexer:
        readings = defaultdict(list)
        used = {symbol.name for rule in self.rules for symbol in rule.expansion if symbol.is_term}
        for terminal, reading in self._basic_readings() if self.options.lexer == "basic" else self._dynamic_readings():
            if terminal in used or terminal == IGNORED:
                readings[str(terminal)].append(reading)
        return build_lexer(self.patterns, readings, alphabet)

    def _dynamic_readings(self) -> Iterator[tuple[str, Reading]]:
        """Each terminal is tried by itself, wherever the parser expects it."""
        for name in self.patterns:
            yield name, Reading(name, may_be_cut=self.options.lexer == "dynamic_complete")
        for name in self.ignored:
            yield IGNORED, Reading(name)

    def _basic_readings(self) -> Iterator[tuple[str, Reading]]:
        """The first terminal that matches takes the text, and hands it to a keyword that it spells."""
        with errors_of(self.file):
            lexer = BasicLexer(LexerConf(self.terminals, re, self.ignored, skip_validation=True))
            order = tuple(terminal.name for terminal in lexer.scanner.terminals)
        for place, name in enumerate(order):
            if name in self.ignored:
                yield IGNORED, Reading(name, rivals=order[:place])
                continue
            callback: Any = lexer.callback.get(name)
            keywords = tuple(terminal.name for terminal in callback.scanner.terminals) if callback else ()
            yield name, Reading(name, rivals=order[:place], other_keywords=keywords)
            for number, keyword in enumerate(keywords):
                yield keyword, Reading(name, rivals=order[:place], keyword=keyword, other_keywords=keywords[:number])


#: By the standard spelling of their specs.
_read_before: dict[str, LarkGrammar] = {}


def read_lark(spec: str) -> LarkGrammar:
    """The file that `spec` names, with the options that follow its name. It is one object until a text changes."""
    file, options = split_spec(spec)
    known = _read_before.get(name := options.spec(file))
    if known is None or any(read_text(path) != text for path, text in known.texts.items()):
        known = _read_before[name] = _parse_file(file, options)
    return known


def _parse_file(file: str, options: LarkOptions) -> LarkGrammar:
    texts = {Path(file): read_text(Path(file))}

    def read_import(folder: object, name: str) -> tuple[str, str]:
        if not isinstance(folder, str):
            # Not a file beside the grammar, so Lark goes on to its own library.
            raise FileNotFoundError(name)
        path = Path(folder, name)
        check_terminals(texts.setdefault(path, read_text(path)), str(path))
        return str(path), texts[path]

    with errors_of(file):
        check_terminals(texts[Path(file)], file)
        parsed, _ = load_grammar(texts[Path(file)], file, [read_import], False)
        names = [str(name) for name, parameters, _, _ in parsed.rule_defs if not parameters]
        if options.start not in names:
            mend = f"name one of its rules, as in {options.spec(file, start=names[0])}" if names else "add one"
            raise InputError(f"it has no rule named {options.start}; {mend}")
        check_rules(parsed)
        # Lark drops unused rules one layer at a time, which takes minutes on a long chain.
        terminals, rules, ignored = parsed.compile(names, set())
        rules = _in_use(rules, options.start)
        used = dict.fromkeys([symbol.name for rule in rules for symbol in rule.expansion if symbol.is_term] + ignored)
        terminals = [terminal for terminal in terminals if terminal.name in used]
        patterns = {str(terminal.name): _pattern(terminal) for terminal in terminals}
        if declared := [name for name in used if name not in patterns]:
            raise InputError(f"the terminal {declared[0]} is only declared; give it a pattern")
    return LarkGrammar(file, options, texts, parsed, rules, terminals, patterns)


@contextmanager
def errors_of(file: str) -> Iterator[None]:
    try:
        yield
    except VisitError as error:
        raise InputError(f"{file}: {error.orig_exc}") from None
    except RecursionError:
        raise InputError(f"{file} is too deeply nested") from None
    # Beside its own errors, Lark passes on those of whichever regex package is installed.
    except Exception as error:
        place = f" in the pattern {error.pattern}" if hasattr(error, "pattern") else ""
        raise InputError(f"{file}: {str(error).strip().removeprefix(f'{file}: ')}{place}") from None


def _pattern(terminal: TerminalDef) -> ParsedRegex:
    try:
        check_countable(pattern := parse_regex(terminal.pattern.to_regexp()))
    except InputError as error:
        raise InputError(f"in the terminal {terminal.name}, {error}") from None
    if pattern.may_be_empty:
        raise InputError(f"the terminal {terminal.name} can match no characters at all, which Lark does not allow")
    return pattern


def _sorted_flags(source: str) -> str:
    """Lark wraps a pattern in one group for each flag, in an order that varies from process to process."""
    return re.sub(r"(\(\?\w:)+", lambda groups: "".join(sorted(groups[0])), source)


def _in_use(rules: Sequence[Rule], start: str) -> list[Rule]:
    """Without the rules that no other one uses. Like Lark, this keeps those that only use each other."""
    children: dict[str, list[str]] = defaultdict(list)
    for rule in rules:
        children[rule.origin.name] += [s.name for s in rule.expansion if not s.is_term and s != rule.origin]
    uses = Counter([start, *(child for names in children.values() for child in names)])
    for name in (unused := [name for name in children if not uses[name]]):
        for child in children[name]:
            uses[child] -= 1
            if not uses[child]:
                unused.append(child)
    return [rule for rule in rules if uses[rule.origin.name]]
