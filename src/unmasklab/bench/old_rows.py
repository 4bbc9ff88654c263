"""Rows of results from version 1 of the table, brought up to date as they are read. No user's code runs for it."""

from contextlib import suppress

from unmasklab.core.errors import InputError
from unmasklab.decoders.specs import decoder_file
from unmasklab.runtime.csv_format import Row
from unmasklab.targets.lark_loading import is_lark, released_form
from unmasklab.targets.loading import load_grammar


def upgrade(row: Row) -> Row:
    """A row that this release may measure otherwise keeps its numbers, and is marked `outdated`."""
    if row["format_version"] > 1:
        return row
    # A decoder could then make only one call a step, with one canvas; and no target made every string valid.
    row = row | {"rounds": row["nfe"], "all_valid": False}
    if decoder_file(row["decoder"]):
        row["outdated"] = "decoder"
    return row | _language_columns(row) if has_patterns(row["grammar"]) else row


def has_patterns(grammar: str) -> bool:
    return is_lark(grammar) or grammar.startswith("regex:")


def _language_columns(row: Row) -> Row:
    """Release 0.1.0 read some patterns as another language, and gave it another fingerprint."""
    inputs = row["inputs"] or ""
    with suppress(InputError):
        (then, alphabet), grammar = released_form(row["grammar"]), load_grammar(row["grammar"])
        if inputs.startswith(then or ""):
            is_same = (then, set(alphabet)) == (grammar.fingerprint, set(grammar.vocabulary.ids))
            inputs = (grammar.fingerprint or "") + inputs.removeprefix(then or "")
            return {"inputs": inputs or None, "outdated": row["outdated"] if is_same else "language"}
    return {"outdated": "language"}
