"""`samples/doubted_v2/results.csv` was written by release 0.2.0 from the files beside it."""

import shutil

import pytest
from conftest import ROOT

import unmasklab as ul
from unmasklab.bench.old_rows import upgrade
from unmasklab.bench.table import read_results


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/samples/doubted_v2", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "results.csv"


def marks(table):
    return [row["outdated"] for row in read_results(table)]


def test_rows_that_may_be_wrong_are_not_ranked_until_they_are_measured_again(table):
    before = read_results(table)
    assert marks(table) == ["subclass", None, None, None, None]
    with pytest.warns(UserWarning, match="outdated"):
        ranked = ul.figures.ranking(table)
    assert "Plain" in str(ranked["decoder"].to_list())
    assert "Late" not in str(ranked["decoder"].to_list())
    after, fresh = ul.sweep("grid.yaml", ".").to_dicts(), ul.sweep("grid.yaml").to_dicts()
    assert after == [new if old["outdated"] else old for old, new in zip(before, fresh, strict=True)]
    assert after[0]["sampling_error"] != before[0]["sampling_error"]


def test_a_file_that_is_edited_or_gone_clears_no_row_and_is_not_run(table):
    table.with_name("mine.py").write_text("raise SystemExit")
    table.with_name("plain.py").unlink()
    assert marks(table)[:3] == ["subclass", "subclass", None]


@pytest.mark.parametrize(
    ("change", "mark"),
    [
        ({"denoiser": "python:Mine", "learning_error": 0.0}, "subclass"),
        ({"denoiser": "python:Mine", "learning_error": 0.3}, None),
        ({"grammar": "plain.py:language"}, None),
        ({"grammar": "regex:a+"}, None),
    ],
)
def test_other_parts_are_doubted_only_where_they_may_be_wrong(table, change, mark):
    assert upgrade(read_results(table)[2] | {"format_version": 2} | change)["outdated"] == mark
