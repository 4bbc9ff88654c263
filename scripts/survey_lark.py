"""Which Lark grammars under some folders does the oracle take, and does Lark accept its draws?

    python scripts/survey_lark.py FOLDER... [--draws 100]

It takes each .lark file, and each grammar that a .py file holds as a string with a rule `start`. Files with no
rule are libraries of terminals, and those with %declare need a lexer written in Python: neither kind is counted.
"""

import argparse
import ast
import re
import tempfile
import time
from pathlib import Path

from lark.exceptions import LarkError

import unmasklab as ul
from unmasklab.languages.lark.file import read_lark

#: The first that loads is reported.
OPTIONS = ["", "lexer=dynamic", "lexer=basic", "lexer=dynamic,weigh=parses", "lexer=basic,weigh=parses"]
RULE = re.compile(r"^\s*[?!]?(_?[a-z]\w*)(?:\.-?\d+)?\s*:", re.MULTILINE)
START = re.compile(r"^\s*[?!]?start\s*:", re.MULTILINE)


def grammars(folder, scratch):
    """Each grammar's name and file."""
    for path in sorted(folder.rglob("*.lark")):
        yield str(path.relative_to(folder)), path
    for path in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and START.search(node.value):
                copy = scratch / f"{path.stem}_{node.lineno}.lark"
                copy.write_text(node.value, encoding="utf-8")
                yield f"{path.relative_to(folder)}:{node.lineno}", copy


def oracle_of(spec):
    """At length 32; longer if the grammar has no string so short, and shorter if the circuit is too large."""
    grammar, lengths = ul.load_grammar(spec), [32]
    while True:
        try:
            return ul.Oracle(grammar, lengths[-1], prior="lengths")
        except ul.InputError as error:
            too_short, too_long = "no valid string" in str(error), "use a shorter length" in str(error)
            length = lengths[-1] + 32 if too_short else lengths[-1] - 8
            if "ambiguous" in str(error) or not (too_short or too_long) or length in lengths or not 16 <= length <= 96:
                raise
            lengths.append(length)


def survey(path, draws):
    """Whether the grammar passes, and how it loads or why it does not."""
    text = path.read_text(encoding="utf-8")
    start = "" if START.search(text) else f"start={RULE.findall(text)[0]}"
    for options in OPTIONS:
        spec = f"{path}:{start},{options}"
        try:
            oracle = oracle_of(spec)
        except ul.InputError as error:
            cause = str(error).replace(str(path), path.name)
            continue
        parser, texts, accepted = read_lark(spec).parser(), oracle.grammar.vocabulary.contents(oracle.sample(draws)), 0
        for drawn in texts:
            try:
                parser.parse(drawn)
                accepted += 1
            except LarkError:
                print(f"Lark rejects {drawn!r}")
        given = oracle.grammar.name.removeprefix(str(path)).lstrip(":") or "none"
        return accepted == draws, f"{given} | {oracle.length} | {accepted} of {draws}"
    return False, f"refused: {cause} | |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--draws", type=int, default=100)
    arguments, passes, seen = parser.parse_args(), [], set()
    print("| grammar | options | length | draws that Lark accepts | CPU seconds |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in (found for folder in arguments.folders for found in grammars(folder, Path(scratch))):
            text, began = path.read_text(encoding="utf-8"), time.process_time()
            if text in seen:
                outcome = "not counted: a copy | |"
            elif re.search(r"^\s*%declare", text, re.MULTILINE):
                outcome = "not counted: has %declare | |"
            elif not RULE.search(text):
                outcome = "not counted: has no rule | |"
            else:
                passed, outcome = survey(path, arguments.draws)
                passes.append(passed)
            seen.add(text)
            print(f"| {name} | {outcome} | {time.process_time() - began:.1f} |", flush=True)
    print(f"\n{sum(passes)} of {len(passes)} load, with every draw accepted by Lark.")


if __name__ == "__main__":
    main()
