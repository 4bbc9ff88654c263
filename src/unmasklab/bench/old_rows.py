"""Rows of results from older versions of the table, brought up to date as they are read. No user's code runs for it."""

import re
from contextlib import suppress
from pathlib import Path

from unmasklab.bench.objects import PREFIX
from unmasklab.core.errors import InputError
from unmasklab.decoders.specs import decoder_file
from unmasklab.runtime.csv_format import Row
from unmasklab.runtime.files import digest, read_text
from unmasklab.runtime.helpers import helpers_of
from unmasklab.runtime.plugins import plugin_file
from unmasklab.targets.loading import load_grammar
from unmasklab.targets.released import has_patterns, released_form


def upgrade(row: Row) -> Row:
    """A row that this release may measure otherwise keeps its numbers, and is marked `outdated`."""
    if row["format_version"] == 1:
        return _from_version_1(row)
    if row["format_version"] == 2:
        return _from_version_2(row)
    return row


def _from_version_1(row: Row) -> Row:
    # A decoder could then make only one call a step, with one canvas; and no target made every string valid.
    row = row | {"rounds": row["nfe"], "all_valid": False}
    if decoder_file(row["decoder"]):
        row["outdated"] = "decoder"
    if has_patterns(row["grammar"]):
        return _with_todays_fingerprint(row) or row | {"outdated": "language"}
    return row


def _from_version_2(row: Row) -> Row:
    row = row | {"outdated": row["outdated"] or _doubt_of_version_2(row)}
    # Only a Lark file that release 0.2.0 still built as 0.1.0 did has another fingerprint today.
    if row["inputs"] and has_patterns(row["grammar"]):
        with suppress(InputError):
            form = released_form(row["grammar"])
            if form.fingerprint and form.was_kept:
                return _with_todays_fingerprint(row) or row
    return row


def _doubt_of_version_2(row: Row) -> str | None:
    decoder, denoiser, inputs = row["decoder"], row["denoiser"], row["inputs"]
    # A subclass of one of these kept its parent's shortcuts.
    if decoder.startswith(PREFIX) or _may_mention(decoder_file(decoder), "Gaussian|Uniform|Speculative", inputs):
        return "subclass"
    # And a subclass of Oracle passed for exact.
    may_be_oracle = denoiser.startswith(PREFIX) or _may_mention(plugin_file(denoiser), "Oracle", inputs)
    return "subclass" if may_be_oracle and row["learning_error"] == 0 else None


def _may_mention(file: Path | None, names: str, inputs: str | None) -> bool:
    """Whether a user's file or a helper of it has one of the `names`. One that is gone, or edited since, may have."""
    if file is None:
        return False
    with suppress(InputError):
        source = read_text(file)
        if inputs is None or digest(source.encode()) in inputs:
            texts = [source.encode(), *(helper.source for helper in helpers_of(file, source).values())]
            return any(re.search(rf"\b({names})\b".encode(), text) for text in texts)
    return True


def _with_todays_fingerprint(row: Row) -> Row | None:
    """None if the row's file is gone or edited, or if its grammar is now refused."""
    inputs = row["inputs"] or ""
    with suppress(InputError):
        then, grammar = released_form(row["grammar"]), load_grammar(row["grammar"])
        if inputs.startswith(then.fingerprint or ""):
            is_same = then.was_kept and set(then.alphabet) == set(grammar.vocabulary.ids)
            inputs = (grammar.fingerprint or "") + inputs.removeprefix(then.fingerprint or "")
            return row | {"inputs": inputs or None, "outdated": row["outdated"] if is_same else "language"}
    return None
