"""The manual's examples run, in the order of their page. Those marked <!-- not run --> are only parsed."""

import ast
import re
import shlex
import subprocess
import sys

import pytest
import yaml
from conftest import ROOT
from support import skip_without_model

import unmasklab as ul
from unmasklab.cli import app
from unmasklab.core import limits

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- (not run|save as \S+) -->\n)?```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
HUB_MODEL = re.compile(r"""(?:--model |load_model\("|from_pretrained\("|tokenizer=)([\w.-]+/[\w.-]+)""")


def text_of(name):
    return (ROOT / name).read_text(encoding="utf-8")


def commands(block):
    # A line break within single quotes belongs to the argument.
    lines = re.findall(r"(?:'[^']*'|.)+", block.replace("\\\n", " "))
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("unmasklab ")]


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(text_of(page))], ids=lambda page: page.name)
def test_the_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("configs", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    names = {"__name__": "example"}
    for note, language, block in BLOCK.findall(text_of(page)):
        is_slow = note == "not run"
        if note.startswith("save as "):
            (tmp_path / note.removeprefix("save as ")).write_text(block, encoding="utf-8")
        for model in [] if is_slow else HUB_MODEL.findall(block):
            skip_without_model(model)
        if language == "python" and is_slow:
            assert ast.parse(block).body
        elif language == "python":
            exec(block, names)
        elif language == "yaml":
            assert yaml.safe_load(block)
        for arguments in commands(block):
            assert app.parse_args(arguments, exit_on_error=False) if is_slow else cli(*arguments)


def test_the_site_builds_strictly(tmp_path):
    built = subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert built.returncode == 0, built.stderr
    reference = (tmp_path / "api" / "index.html").read_text(encoding="utf-8")
    assert [name for name in ul.__all__ if f">{name}<" not in reference and f'.{name}"' not in reference] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_manual_names_every_export_and_every_limit():
    assert all(re.search(rf"`{name}\b|ul\.{name}\b", text_of("docs/api.md")) for name in ul.__all__)
    stated = {name: value for value, name in re.findall(r"\| ([\d,]+) \| `(\w+)`", text_of("docs/limits.md"))}
    assert stated == {name: f"{value:,}" for name, value in vars(limits).items() if name.startswith("MAX_")}


def test_the_example_decoder_is_the_shipped_one():
    assert text_of("examples/outside_in.py") in text_of("docs/decoders.md")
