"""Code and prose to count pairs in, from installed packages that share no file with the scored texts."""

import ast
import re
from importlib.util import find_spec
from pathlib import Path

#: constraints.txt pins each of them.
PACKAGES = [
    "_pytest",
    "aiohttp",
    "babel",
    "click",
    "dask",
    "distributed",
    "fsspec",
    "jinja2",
    "joblib",
    "markdown",
    "matplotlib",
    "mypy",
    "networkx",
    "nltk",
    "psutil",
    "pyparsing",
    "requests",
    "rich",
    "tornado",
    "urllib3",
    "yaml",
]


def corpus():
    """Functions and the paragraphs of their docstrings, each written the way `texts` writes its own."""
    code, prose = set(), set()
    for function in _functions():
        if docstring := ast.get_docstring(function):
            function.body = function.body[1:]
            prose.update(_paragraphs(docstring))
        code.add(re.sub(r"(?m)^ +", "", ast.unparse(function)))
    return {"code": sorted(filter(str.isascii, code)), "prose": sorted(filter(str.isascii, prose))}


def _functions():
    for package in PACKAGES:
        for file in Path(find_spec(package).origin).parent.rglob("*.py"):
            if "tests" not in file.parts:
                yield from (
                    node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.FunctionDef)
                )


def _paragraphs(docstring):
    for paragraph in re.split(r"\n\s*\n", docstring):
        words = re.sub(r'["*`]', "", paragraph).split()
        if len(words) >= 5 and sum(word.isalpha() for word in words) >= 0.7 * len(words):
            yield " ".join(words)
