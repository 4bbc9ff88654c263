"""A grammar that a checkpoint or a snapshot names. Such a file may be a stranger's, so its word runs no code."""

from contextlib import suppress

from unmasklab.core.errors import InputError
from unmasklab.languages.lark.options import is_lark
from unmasklab.runtime.files import digest, read_text
from unmasklab.runtime.plugins import load_named, plugin_file
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.loading import WITH_OPTIONS, load_grammar
from unmasklab.targets.released import released_form


def is_python(name: str) -> bool:
    """Whether loading the grammar would run a file. `regex:a.py:b` would not."""
    return plugin_file(name) is not None and name.partition(":")[0].strip().lower() not in ("regex", *WITH_OPTIONS)


def standard_name(name: str) -> str:
    """A grammar's name in its one spelling, or as it stands if it can't be loaded."""
    if not is_python(name):
        with suppress(InputError):
            return load_grammar(name).name
    return name.strip()


def released_fingerprints(grammar: Grammar) -> list[str]:
    """What release 0.2.0 may have stored for this very grammar, where today's fingerprint is another."""
    with suppress(InputError):
        if is_python(grammar.name) and (file := plugin_file(grammar.name)):
            # It left out helper modules. `grammar` is the user's, so its file has run already.
            defined = load_grammar(load_named(grammar.name, "grammar", lambda _: True))
            own = grammar.name.rpartition(":")[2], digest(read_text(file).encode())
            return [digest(repr((*own, inner)).encode()) for inner in (defined.fingerprint, *_kept(defined))]
    return _kept(grammar)


def _kept(grammar: Grammar) -> list[str]:
    with suppress(InputError):
        if is_lark(grammar.name) and (form := released_form(grammar.name)).was_kept and form.fingerprint:
            return [form.fingerprint]
    return []
