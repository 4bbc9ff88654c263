"""From a target's name, spec, file or automaton to the grammar."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from unmasklab.core.errors import InputError, match_name
from unmasklab.core.limits import MAX_CORPUS_BYTES
from unmasklab.languages.automaton import Automaton
from unmasklab.languages.lark.options import is_lark
from unmasklab.languages.regex.counting import regex_automaton
from unmasklab.runtime.files import digest, read_text
from unmasklab.runtime.plugins import load_named, plugin_file, plugin_fingerprint
from unmasklab.targets.built_in.library import BY_LABEL, BY_NAME
from unmasklab.targets.built_in.tasks import Copy, Latin, Replace, Shuffle, Sudoku, TaskOptions
from unmasklab.targets.files.arrays import load_arrays
from unmasklab.targets.files.other_forms import ARPA, OPENFST, refuse_doubtful_list
from unmasklab.targets.files.pcfg import parse_pcfg
from unmasklab.targets.files.string_lists import TABLE_SUFFIXES, StringsFile
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.ngrams import NGramFile, Stdlib
from unmasklab.targets.vocabulary import Vocabulary

WITH_OPTIONS: dict[str, type[NGramFile | Stdlib | StringsFile | TaskOptions]] = {
    "ngram": NGramFile,
    "stdlib": Stdlib,
    "strings": StringsFile,
    "copy": Copy,
    "shuffle": Shuffle,
    "replace": Replace,
    "latin": Latin,
    "sudoku": Sudoku,
}
_FILES = "a .lark file, a .pcfg, .cfg, .txt, .csv, .npz or .json file, file.py:name, or ngram:file=F for any text"


def load_grammar(source: str | os.PathLike[str] | Automaton | Grammar) -> Grammar:
    """The target that `source` names.

    Parameters
    ----------
    source
        One of these. Names may be in any letter case.

        - a built-in grammar's name or label, such as `aNbN` or `L3`;
        - `regex:PATTERN`, a `.lark` file, or an `Automaton`;
        - an n-gram: `ngram:file=F,order=N`, or `stdlib`, which needs no file;
        - a `.pcfg` or `.cfg` file, a list of strings in `.txt` or `.csv`, or arrays in `.npz` or `.json`;
        - a task: `copy:n=N`, `shuffle:n=N`, `replace:n=N`, `latin:n=N` or `sudoku`;
        - `file.py:name`, for a `Grammar` or an `Automaton` in a Python file.

    Returns
    -------
    Grammar
        Its `name` is the standard spelling of `source`.
    """
    if isinstance(source, Grammar):
        return source
    if isinstance(source, Automaton):
        return Grammar(name="automaton", vocabulary=Vocabulary.of(source.alphabet), definition=source)
    name = str(source)
    kind, _, listed = name.partition(":")
    kind = kind.strip().lower()
    if kind == "regex" and ":" in name:
        return _from_regex(listed)
    if is_lark(name) and kind not in ("ngram", "strings"):
        # Lark itself is imported only when it is needed.
        from unmasklab.targets.lark_target import load_lark

        return load_lark(name)
    if kind in WITH_OPTIONS:
        with _naming(name):
            options = WITH_OPTIONS[kind].parse(listed)
            return options.load(options.spec(kind))
    if plugin_file(name) or name.endswith(".py"):
        found = load_named(name, "Grammar or Automaton", lambda value: isinstance(value, Grammar | Automaton))
        return _from_plugin(found, name.strip(), plugin_fingerprint(name))
    with _naming(name):
        if (from_file := _from_file(name)) is not None:
            return from_file
    built_in = BY_NAME | BY_LABEL
    try:
        return built_in[match_name("grammar", name, [*built_in, *WITH_OPTIONS])]
    except InputError as error:
        if (suffix := Path(name).suffix)[1:].isalpha():
            raise InputError(f"unknown grammar {name!r}: a {suffix} file is not read; give {_FILES}") from None
        raise InputError(f"{error}; or regex:PATTERN, or {_FILES}") from None


def _from_file(name: str) -> Grammar | None:
    suffix = Path(name).suffix.lower()
    if name.lower().endswith((".arpa", ".arpa.gz", ".lm")):
        raise InputError(ARPA)
    if suffix in (".fst", ".att"):
        raise InputError(f"it is {OPENFST}")
    if suffix in (".pcfg", ".cfg"):
        return _from_pcfg(read_text(Path(name), MAX_CORPUS_BYTES), name)
    if suffix == ".txt":
        _check_list(read_text(Path(name), MAX_CORPUS_BYTES), name)
    if suffix in (".txt", *TABLE_SUFFIXES):
        return StringsFile(file=Path(name)).load(name)
    return load_arrays(name) if suffix in (".npz", ".json") else None


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if name in str(error) and "." in name else f"{name}: {error}") from None


# One source gives one object, by which its oracle is cached.
_from_pcfg = lru_cache(maxsize=8)(parse_pcfg)
_check_list = lru_cache(maxsize=8)(refuse_doubtful_list)


@lru_cache(maxsize=32)
def _from_regex(pattern: str) -> Grammar:
    automaton = regex_automaton(pattern)
    return Grammar(name=f"regex:{pattern}", vocabulary=Vocabulary.of(automaton.alphabet), definition=automaton)


@lru_cache(maxsize=8)
def _from_plugin(found: Grammar | Automaton, name: str, source: str | None) -> Grammar:
    """The fingerprint covers the file's text and whatever it has fitted the target to, and ends with its helpers'."""
    grammar = load_grammar(found)
    own_text, plus, helpers = (source or "").partition("+")
    fingerprint = digest(repr((name.rpartition(":")[2], own_text, grammar.fingerprint)).encode()) + plus + helpers
    return replace(grammar, name=name, label=None, fingerprint=fingerprint)
