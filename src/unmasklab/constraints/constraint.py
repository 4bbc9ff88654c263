"""A user's regex, schema, grammar or choices, compiled as far as that goes without a tokenizer."""

import json
import os
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from unmasklab.constraints.schemas.forms import Forms
from unmasklab.constraints.schemas.judge import Judge, find_value
from unmasklab.constraints.schemas.parser import json_start
from unmasklab.constraints.schemas.python_types import schema_of
from unmasklab.constraints.schemas.schema import parse_json
from unmasklab.constraints.schemas.shapes import Shaper
from unmasklab.constraints.schemas.wrappers import read_document
from unmasklab.constraints.terms.patterns import read_pattern
from unmasklab.constraints.terms.terms import NEVER, NOTHING, Context, Term, either, literal, literals
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_EXACT_LIST
from unmasklab.runtime.files import read_text

#: How many compiled constraints each stage keeps.
KEPT = 8
# Configurations that the search keeps at one slot, for a regex, choices, or a schema of scalars alone.
MAX_FINITE_BEAM = 25_000
# A schema with so few keys, and no others allowed, is searched whole for as long as a slot has so few configurations.
FEW_KEYS, MAX_WHOLE = 5, 6_000
# The same for a list that passes `MAX_EXACT_LIST`. It has few configurations only where its texts end alike.
LONG_LIST_WHOLE = 1_000
# For other schemas and for grammars: at one slot, and over all slots where that allows more.
MAX_BEAM, MAX_BEAM_NODES = 32, 2_048
# A `maxLength`, `maxItems` or `maxProperties` above the first is left to the judge, until a text breaks it.
LONGEST_AT_FIRST, LONGEST = 100, 2_500


class ConstraintNotice(UserWarning):
    """A part of a constraint has no effect."""


#: The argument of `load_constraint` that a constraint came from.
Notation = Literal["regex", "json_schema", "grammar", "choices"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Constraint:
    """A set of texts. It is made once, where the user names it, and the layers below take nothing else."""

    notation: Notation
    #: Where a search starts. Later ones are more thorough, and serve where the first has failed.
    starts: Sequence[Context]
    #: The characters at which a text goes wrong, or None for a valid one.
    fault: Callable[[str], slice | None]
    #: About how many bytes its shortest text has.
    least: int
    #: Whether its automaton is finite, and so small that a search can keep all of it.
    finite: bool
    #: The search drops nothing until a slot has more configurations than this.
    whole: int = 0
    #: The texts that it lists: the members of enums, or the choices.
    listed: Sequence[str] = ()
    notice: str | None = None
    #: What a pydantic model's own validation says against a text that fits its schema. `fault` asks it too.
    objection: Callable[[str], str | None] = lambda _: None
    #: The same without that validation, which can judge only a finished text. None if there is none.
    unvalidated: "Constraint | None" = None
    #: A start that has learnt from refused texts which branches of a `oneOf` overlap. None if the last teaches nothing.
    start_after: Callable[[Sequence[str]], Context | None] = lambda _: None

    def accepts(self, text: str) -> bool:
        return self.fault(text) is None

    def width(self, slots: int) -> int:
        return MAX_FINITE_BEAM if self.finite else max(MAX_BEAM, MAX_BEAM_NODES // slots)

    @cached_property
    def with_optional_space(self) -> "Constraint":
        """The same texts, each also after one space."""
        if self.notation == "json_schema":
            # JSON may start with white space in any case.
            return self

        def fault(text: str) -> slice | None:
            return None if text.startswith(" ") and self.accepts(text[1:]) else self.fault(text)

        starts = [Context(either([start.lexeme, literal(" ", start.lexeme)])) for start in self.starts]
        return replace(self, starts=starts, fault=fault)


#: The schema itself or a provider's wrapper of it, its JSON or its file; a pydantic model, a type or a `TypeAdapter`.
JsonSchema = Any


def load_constraint(
    *,
    regex: str | None = None,
    json_schema: JsonSchema | None = None,
    grammar: str | os.PathLike[str] | None = None,
    choices: Iterable[str] | None = None,
) -> Constraint | None:
    """The same input gives the same object, for which later stages keep their work too."""
    given = {"a regex": regex, "a JSON schema": json_schema, "a grammar": grammar, "choices": choices}
    if len(named := [name for name, value in given.items() if value is not None]) > 1:
        raise InputError(f"give {named[0]} or {named[1]}, not both; a schema's strings can have a pattern")
    if regex is not None:
        if not isinstance(regex, str):
            raise InputError(f"the regex must be a string, not {regex!r:.80}")
        return _from_regex(regex)
    if grammar is not None:
        # Lark takes long to import.
        from unmasklab.constraints.terms.lark_terms import read_grammar

        return _from_term(*read_grammar(grammar), "grammar", "the grammar")
    if choices is not None:
        listed = tuple(choices) if isinstance(choices, Iterable) and not isinstance(choices, str) else ()
        if not listed or not all(isinstance(choice, str) for choice in listed):
            raise InputError(f"choices must be a list of one or more strings, not {choices!r:.80}")
        return _from_choices(listed)
    if json_schema is None:
        return None
    constraint = _from_schema(*_as_json(json_schema))
    if constraint.notice:
        warnings.warn(constraint.notice, ConstraintNotice, stacklevel=3)
    if isinstance(json_schema, dict | bool | str | os.PathLike):
        return constraint
    try:
        hash(json_schema)
    except TypeError:
        return _with_validators.__wrapped__(constraint, json_schema)
    return _with_validators(constraint, json_schema)


@lru_cache(maxsize=KEPT)
def _with_validators(constraint: Constraint, kind: Any) -> Constraint:
    """A type's validators are code, which its schema does not show."""
    adapter = kind if isinstance(kind, TypeAdapter) else TypeAdapter(kind)

    def first_error(text: str) -> Any:
        try:
            adapter.validate_json(text)
        except ValidationError as error:
            return error.errors()[0]
        # A validator may fail in any way on a value that its author did not expect.
        except Exception as error:
            return {"loc": (), "msg": f"a validator raised {error!r}"}
        return None

    def fault(text: str) -> slice | None:
        if (found := constraint.fault(text)) is None and (error := first_error(text)):
            return find_value(text, error["loc"])
        return found

    def objection(text: str) -> str | None:
        error = constraint.accepts(text) and first_error(text)
        return f"{'.'.join(map(str, error['loc'])) or 'the value'}: {error['msg']}" if error else None

    return replace(constraint, fault=fault, objection=objection, unvalidated=constraint)


@lru_cache(maxsize=KEPT)
def _from_term(
    term: Term, accepts: Callable[[str], object], notation: Notation, name: str, listed: Sequence[str] = ()
) -> Constraint:
    if term is NOTHING:
        raise InputError(f"nothing satisfies {name}: it matches no text")

    def fault(text: str) -> slice | None:
        return None if accepts(text) else slice(0, len(text))

    starts, finite = [Context(term)], notation != "grammar"
    return Constraint(notation=notation, starts=starts, fault=fault, least=term.least, finite=finite, listed=listed)


@lru_cache(maxsize=KEPT)
def _from_regex(source: str) -> Constraint:
    pattern = read_pattern(source)
    try:
        with warnings.catch_warnings(action="ignore"):
            compiled = re.compile(source)
    except (re.error, OverflowError) as error:
        raise InputError(f"the pattern {source!r:.200} has an error: {error}") from None
    term = pattern.whole()

    def accepts(text: str) -> object:
        # The term goes first, since `re` can take exponential time to turn a text down.
        return term.matches(text) and (pattern.exact or compiled.fullmatch(text))

    return _for_its_size(_from_term(term, accepts, "regex", f"the regex {source!r:.200}"), len(source))


@lru_cache(maxsize=KEPT)
def _from_choices(choices: tuple[str, ...]) -> Constraint:
    constraint = _from_term(literals(choices), frozenset(choices).__contains__, "choices", "the choices", choices)
    return _for_its_size(constraint, sum(map(len, choices)))


def _for_its_size(constraint: Constraint, characters: int) -> Constraint:
    """A long list has about as many states as characters, and no search could go through them at every step."""
    if characters <= MAX_EXACT_LIST or not (constraint.finite or constraint.whole):
        return constraint
    return replace(constraint, finite=False, whole=LONG_LIST_WHOLE)


@lru_cache(maxsize=KEPT)
def _from_schema(text: str, name: str) -> Constraint:
    try:
        content = parse_json(text)
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {error}") from None
    document, shaper = read_document(content), Shaper()
    judge, root = Judge(document), frozenset([(document.root, True)])
    styles = Forms(shaper, LONGEST_AT_FIRST, False), Forms(shaper, LONGEST, False), Forms(shaper, LONGEST, True)
    try:
        usable = [forms for forms in styles if forms.least(root) < NEVER]
        if not usable:
            raise InputError(f"nothing satisfies the schema: {styles[-1].why_never(root)}")
        starts = [json_start(forms, root) for forms in usable]
    except RecursionError:
        raise InputError(f"{name} is too deeply nested") from None

    def start_after(refused: Sequence[str]) -> Context | None:
        *earlier, latest = map(judge.clashes, refused)
        if latest <= set().union(*earlier):
            return None
        forms = Forms(Shaper(clashes=latest.union(*earlier)), LONGEST, False)
        return json_start(forms, root) if forms.least(root) < NEVER else None

    members = [
        value for schema in document.schemas for value in schema.keywords.get("enum", [schema.keywords.get("const")])
    ]
    constraint = Constraint(
        notation="json_schema",
        starts=starts,
        fault=judge.fault,
        least=usable[0].least(root),
        finite=not any(form.kind in ("array", "object") for form in usable[0].of(root)),
        whole=MAX_WHOLE if usable[0].has_few_keys(root, FEW_KEYS) else 0,
        listed=[member for member in members if isinstance(member, str)],
        notice=document.notice(),
        start_after=start_after,
    )
    return _for_its_size(constraint, sum(len(str(member)) for member in members if member is not None))


def _as_json(schema: Any) -> tuple[str, str]:
    """Its text, and what to call it."""
    if isinstance(schema, str) and (schema.lstrip("\ufeff \t\r\n")[:1] == "{" or schema.strip() in ("true", "false")):
        return schema.lstrip("\ufeff"), "the schema"
    if isinstance(schema, str | os.PathLike):
        return read_text(Path(schema)), str(schema)
    try:
        if isinstance(schema, BaseModel | list | tuple | int | float) and not isinstance(schema, bool):
            raise TypeError(f"{schema!r:.60} is a value")
        return json.dumps(schema if isinstance(schema, dict | bool) else schema_of(schema)), "the schema"
    except (PydanticUserError, AttributeError, TypeError, ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"json_schema must be a schema as a dict, its JSON, its file, a type or a pydantic model: {cause}"
        ) from None
