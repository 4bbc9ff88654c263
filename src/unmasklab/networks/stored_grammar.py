"""A grammar that a checkpoint or a snapshot names. Such a file may be a stranger's, so its word runs no code."""

from contextlib import suppress

from unmasklab.core.errors import InputError
from unmasklab.runtime.files import digest, read_text
from unmasklab.runtime.plugins import load_named, plugin_file
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.loading import WITH_OPTIONS, load_grammar


def is_python(name: str) -> bool:
    """Whether loading the grammar would run a file. `regex:a.py:b` would not."""
    return plugin_file(name) is not None and name.partition(":")[0].strip().lower() not in ("regex", *WITH_OPTIONS)


def standard_name(name: str) -> str:
    """A grammar's name in its one spelling, or as it stands if it can't be loaded."""
    if not is_python(name):
        with suppress(InputError):
            return load_grammar(name).name
    return name.strip()


def fingerprint_without_helpers(grammar: Grammar) -> str | None:
    """What releases up to 0.2.0 stored for a Python grammar. `grammar` is the user's, so its file has run already."""
    if is_python(grammar.name) and (file := plugin_file(grammar.name)):
        with suppress(InputError):
            defined = load_grammar(load_named(grammar.name, "grammar", lambda _: True))
            parts = grammar.name.rpartition(":")[2], digest(read_text(file).encode()), defined.fingerprint
            return digest(repr(parts).encode())
    return None
