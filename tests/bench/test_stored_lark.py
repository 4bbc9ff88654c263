"""`samples/lark_0.2.0` was written from the Lark files in it by release 0.2.0, and one checkpoint by release 0.1.0."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import ROOT

import unmasklab as ul
from unmasklab.bench.table import read_results
from unmasklab.networks.checkpoint import read_checkpoint

SWEEP = ["sweep", "--config", "grid.yaml", "--out-dir", ".", "--workers", "1", "--json"]
TABLE, LAST = Path("results.csv"), Path("outputs/tiny/models/last.safetensors")
#: The second changes Lark's language, but not which strings the terminal matches whole.
EDITS = [('"c"', '"d"'), ("/ab|a/", "/a|ab/")]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/samples/lark_0.2.0", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def edit(old, new, file="nested.lark"):
    Path(file).write_text(Path(file).read_text().replace(old, new))


def test_a_table_opens_with_todays_fingerprints_and_resumes(cli):
    rows = read_results(TABLE)
    assert [(row["inputs"], row["outdated"]) for row in rows] == [
        (ul.load_grammar(row["grammar"]).fingerprint, None) for row in rows
    ]
    assert len(ul.figures.ranking(TABLE)) == len(rows) == 3
    edit("decoder: ar", "decoder: ar, seeds: [0, 1]", "grid.yaml")
    assert [json.loads(cli(*SWEEP))["ran"] for _ in range(2)] == [3, 0]
    assert [row for row in read_results(TABLE) if row["seed"] == 0] == rows


def test_a_table_opens_without_its_grammar():
    Path("nested.lark").unlink()
    assert [row["outdated"] for row in read_results(TABLE)] == [None] * 3


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_a_resume_notices_an_edit(refusal, old, new):
    edit("nested.lark:lexer=dynamic", "nested.lark", "grid.yaml")
    TABLE.write_text("".join(TABLE.read_text().splitlines(keepends=True)[:-1]))
    edit(old, new)
    assert "has changed" in refusal(*SWEEP)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_training_goes_on_from_a_checkpoint(cli, release):
    LAST.parent.mkdir(parents=True)
    shutil.copy(f"last_{release}.safetensors", LAST)
    assert ul.decode(ul.load_checkpoint(LAST), ul.load_decoder("ar"), samples=5).tokens.shape == (5, 8)
    edit("epochs: 1", "epochs: 2", "config.yaml")
    assert cli("train", "--config", "config.yaml").startswith("epoch 2:")
    assert read_checkpoint(LAST).header.fingerprint == ul.load_grammar("nested.lark").fingerprint


@pytest.mark.parametrize(("release", "change"), [("0.1.0", EDITS[0]), ("0.2.0", EDITS[0]), ("0.2.0", EDITS[1])])
def test_a_checkpoint_notices_an_edit(release, change):
    edit(*change)
    with pytest.raises(ul.InputError, match="the rules or text that it has now"):
        ul.load_checkpoint(f"last_{release}.safetensors")
