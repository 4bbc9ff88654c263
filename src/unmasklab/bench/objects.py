"""Python objects in the place of specs. In a table each has a name, such as `python:Mine:caution=2`."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID, uuid4

from unmasklab.bench.fingerprints import fingerprint
from unmasklab.core.errors import InputError
from unmasklab.core.functions import FunctionDenoiser
from unmasklab.core.protocols import Decoder
from unmasklab.core.specs import parse_options, spell_spec
from unmasklab.decoders.plugins import is_decoder_class
from unmasklab.decoders.specs import BY_NAME, split_spec, standard_spec
from unmasklab.languages.automaton import Automaton
from unmasklab.oracle.oracle import Oracle
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.loading import load_grammar

PREFIX = "python:"
_MOST_KEPT = 32


@dataclass(frozen=True)
class NamedObject:
    """What a user gave in the place of a spec. It compares by its name alone."""

    name: str
    value: Any = field(compare=False)
    #: Of the object, where no spec could load it again.
    fingerprint: str | None = field(default=None, compare=False)
    #: By which a worker knows it again.
    token: UUID = field(default_factory=uuid4, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.name, self.value, self.fingerprint, self.token)


SpecOrObject = str | NamedObject
_ARRIVED: dict[UUID, NamedObject] = {}


def _arrived(name: str, value: Any, fingerprint: str | None, token: UUID) -> NamedObject:
    """A worker gets an object anew with each cell. It keeps the first, so that a grammar is compiled once."""
    if len(_ARRIVED) > _MOST_KEPT:
        _ARRIVED.clear()
    return _ARRIVED.setdefault(token, NamedObject(name, value, fingerprint, token))


def value_of(given: SpecOrObject | None) -> Any:
    """The object, or else the spec itself."""
    return given.value if isinstance(given, NamedObject) else given


def split_name(decoder: str) -> tuple[str, dict[str, str]]:
    """As `split_spec`, for an object's name too."""
    if not decoder.startswith(PREFIX):
        return split_spec(decoder)
    name, _, options = decoder.removeprefix(PREFIX).partition(":")
    return name, parse_options(options)


class Names:
    """Names the objects of one run. Different objects that would share a name are numbered."""

    def __init__(self) -> None:
        self._taken: dict[tuple[str, str], list[tuple[str, int]]] = {}

    def grammar(self, source: Any) -> NamedObject:
        if not isinstance(source, Oracle | Grammar | Automaton):
            raise InputError(f"{source!r:.80} is no grammar; give a spec, a Grammar, an Automaton or an Oracle")
        grammar = source.grammar if isinstance(source, Oracle) else load_grammar(source)
        value = source if isinstance(source, Oracle) else grammar
        with suppress(InputError):
            if load_grammar(grammar.name) is grammar:
                return NamedObject(grammar.name, value)
        return self._named(grammar.name, "", value, grammar)

    def decoder(self, decoder: Any) -> NamedObject:
        if not (isinstance(decoder, Decoder) or is_decoder_class(decoder)):
            raise InputError(
                f"{decoder!r:.80} is no decoder; give a spec, a subclass of Decoder, or an instance of one"
            )
        kind = decoder if isinstance(decoder, type) else type(decoder)
        if name := next((name for name, built_in in BY_NAME.items() if built_in is kind), None):
            return NamedObject(name if decoder is kind else standard_spec(name, decoder), decoder)
        if decoder is kind:
            return self._named(kind.__name__, "", kind, essence=(kind, {}, None))
        given = {key: value for key, value in decoder if key in decoder.model_fields_set and key != "steps"}
        # Other values would not survive being read from a table. They tell decoders apart by number.
        shown = {
            key: value
            for key, value in given.items()
            if isinstance(value, int | float) or (isinstance(value, str) and value.isidentifier())
        }
        essence = kind, given, decoder.__pydantic_private__
        return self._named(kind.__name__, spell_spec("", shown), decoder, essence)

    def denoiser(self, denoiser: Any) -> NamedObject:
        source = denoiser.function if isinstance(denoiser, FunctionDenoiser) else denoiser
        name = getattr(source, "__name__", type(source).__name__)
        # A fingerprint cannot see all of a network's state, so two objects are never taken for one.
        return self._named(name.strip("<>_"), "", denoiser, denoiser, id(source))

    def _named(self, name: str, options: str, value: object, essence: object, identity: int = 0) -> NamedObject:
        """Objects with the same fingerprint of their `essence`, and the same `identity`, get the same name."""
        digest, taken = fingerprint(essence), self._taken.setdefault((name, options), [])
        if (key := (digest, identity)) not in taken:
            taken.append(key)
        number = f"-{taken.index(key) + 1}" if taken.index(key) else ""
        return NamedObject(PREFIX + name + number + options, value, digest)
