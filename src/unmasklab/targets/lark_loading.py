"""From the name of a Lark file, with its options, to its grammar. Lark itself is imported only when it is needed."""

from pathlib import Path

from unmasklab.languages.lark.options import is_lark as is_lark
from unmasklab.runtime.files import digest, read_text
from unmasklab.targets.grammar import Grammar

#: Each grammar, with the text of its file and of those that it imports.
_loaded: dict[str, tuple[dict[Path, str], Grammar]] = {}


def load_lark(spec: str) -> Grammar:
    """The grammar of `F.lark` or `F.lark:key=value,…`. It is read again only if one of its files has changed."""
    from unmasklab.languages.lark.file import read_lark
    from unmasklab.targets.lark_target import lark_target

    texts, grammar = _loaded.get(spec, ({}, None))
    if grammar is None or any(read_text(path) != text for path, text in texts.items()):
        lark = read_lark(spec)
        grammar = lark_target(lark)
        _loaded[spec] = _loaded[grammar.name] = lark.texts, grammar
    return grammar


def released_form(name: str) -> tuple[str | None, str]:
    """The fingerprint and the alphabet that release 0.1.0 gave a Lark file or a `regex:` name."""
    from unmasklab.languages.lark.file import read_lark
    from unmasklab.targets.whole_terminals import whole_matches, whole_terminals

    if name.lower().startswith("regex:"):
        return None, whole_matches(name.partition(":")[2]).alphabet
    definition = whole_terminals(read_lark(name))
    return digest(repr(definition).encode()), definition.alphabet
