"""Refusals of files that would pass for a corpus or a list of strings, but describe a target in another form."""

import re

from unmasklab.core.errors import InputError
from unmasklab.runtime.records import opens_as_json

_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_ARPA = re.compile(r"^\\data\\\s+ngram\s+\d+\s*=", re.MULTILINE)
_FST_ARC = re.compile(rf"\d+\s+\d+\s+\S+(?:\s+\S+)?(?:\s+(?:{_NUMBER}|Infinity))?")
_FST_STATE = re.compile(rf"\d+(?:\s+(?:{_NUMBER}|Infinity))?")
_TAB_AND_WEIGHT = re.compile(rf"\t *{_NUMBER}$|^{_NUMBER} *\t")
_WORD_AND_WEIGHT = re.compile(rf"[^\d\s,;]+[,; ] *{_NUMBER}")
# As `uniq -c` writes.
_COUNT_AND_STRING = re.compile(r" {2,}\d+ .+")
_FIRST_RULE = re.compile(r"""%\s*start\b|\w+ *-> *(?:[A-Z]|.*['"])|\??start *:""")

ARPA = "it is an n-gram model in the ARPA form, which is not read; fit one to its corpus with ngram:file=F"
OPENFST = (
    "an automaton in OpenFst's form, which is not read; "
    "give its `initial`, `arcs` and `end` in a .json file, with plain weights in place of costs"
)


def refuse_models(text: str) -> None:
    """The forms that no corpus and no list has."""
    if _ARPA.search(text):
        raise InputError(ARPA)
    # Without tabs, such lines may as well be sums in postfix.
    if "\t" in text and _is_openfst(text):
        raise InputError(f"it is {OPENFST}")


def refuse_weights_after_tabs(lines: list[str]) -> None:
    if lines and all(map(_TAB_AND_WEIGHT.search, lines[1:] or lines)):
        raise InputError("a tab sets a number apart on its lines; if those are weights, name it .tsv")


def refuse_doubtful_list(text: str, name: str) -> None:
    """For a file of which only its suffix says that it is a list."""
    refuse_models(text)
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    if _is_openfst(text):
        form = OPENFST
    elif lines and lines[0].startswith("```"):
        form = "a Markdown code block; delete its fences"
    elif opens_as_json(text) and not all(map(opens_as_json, lines[1:] or [""])):
        form = "JSON; put one string on each line, or name a file of arrays .json"
    elif _FIRST_RULE.match(next((line for line in lines if not line.startswith(("#", "//"))), "").strip()):
        form = "the rules of a grammar; name it .cfg, .pcfg or .lark"
    elif lines[1:] and (
        all(map(_WORD_AND_WEIGHT.fullmatch, lines[1:] if lines[2:] else lines))
        or all(map(_COUNT_AND_STRING.fullmatch, lines))
        or re.fullmatch(r"(?i)\W*string\W+weight\W*", lines[0])
    ):
        form = "strings with weights; write them as `string,weight` in a .csv file"
    else:
        return
    raise InputError(f"it seems to hold {form}. If each line is a string, say strings:file={name}")


def _is_openfst(text: str) -> bool:
    arcs = states = False
    for line in filter(None, map(str.strip, text.split("\n"))):
        if _FST_STATE.fullmatch(line):
            states = True
        elif _FST_ARC.fullmatch(line):
            arcs = True
        else:
            return False
    return arcs and (states or "\t" in text)
