"""Rows of results from older versions of the table, brought up to date as they are read. No user's code runs for it."""

from contextlib import suppress

from unmasklab.core.errors import InputError
from unmasklab.decoders.specs import decoder_file
from unmasklab.runtime.csv_format import Row
from unmasklab.targets.loading import load_grammar
from unmasklab.targets.released import has_patterns, released_form


def upgrade(row: Row) -> Row:
    """A row that this release may measure otherwise keeps its numbers, and is marked `outdated`."""
    if row["format_version"] == 1:
        return _from_version_1(row)
    if row["format_version"] == 2 and row["inputs"] and has_patterns(row["grammar"]):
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
    """Only a Lark file that release 0.2.0 still built as 0.1.0 did has another fingerprint today."""
    with suppress(InputError):
        form = released_form(row["grammar"])
        if form.fingerprint and form.was_kept:
            return _with_todays_fingerprint(row) or row
    return row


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
