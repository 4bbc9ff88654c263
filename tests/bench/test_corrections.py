"""`samples/corrected_v1/results.csv` was written by release 0.1.0 from the files beside it."""

import json
import shutil

import pytest
from conftest import ROOT

import unmasklab as ul
from unmasklab.bench.cell import Cell
from unmasklab.bench.fingerprints import fingerprint
from unmasklab.bench.measure import measure_cell
from unmasklab.bench.table import ERRORS, FORMAT, read_results

SWEEP = ["sweep", "--config", "grid.yaml", "--out-dir", ".", "--workers", "1", "--json"]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/samples/corrected_v1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "results.csv"


def test_rows_in_doubt_open_whole_but_are_not_ranked(table, cli):
    rows = read_results(table)
    assert [row["outdated"] for row in rows] == ["language", None, "language", None, "decoder", "decoder"]
    assert rows[4]["nfe"] == 3
    with pytest.warns(UserWarning, match="outdated"):
        assert set(ul.figures.ranking(table)["target"]) == {"plain.lark, l = 6", "regex:a+b, l = 6"}
    cli("report", ".", "--workers", "1")
    page = table.with_name("report.html").read_text()
    assert "<summary>plain.lark" in page
    assert "<summary>comment.lark" not in page
    assert list(table.parent.glob("figures/*"))
    FORMAT.write(table, [row for row in rows if row["outdated"]])
    with pytest.warns(UserWarning, match="outdated"), pytest.raises(ul.InputError):
        ul.figures.accuracy(table)
    cli("report", ".", "--workers", "1")
    assert "<figure" not in table.with_name("report.html").read_text()
    assert not list(table.parent.glob("figures/*"))


def test_a_resume_measures_them_again_and_sets_the_old_rows_aside(table, cli, tmp_path):
    before = read_results(table)
    assert [json.loads(cli(*SWEEP))[key] for key in ("set_aside", "ran", "outdated")] == [4, 0, 0]
    after, fresh = read_results(table), ul.sweep("grid.yaml").to_dicts()
    assert after == [new if old["outdated"] else old for old, new in zip(before, fresh, strict=True)]
    assert after[4]["nfe"] == 6
    assert read_results(tmp_path / "set_aside.csv") == [row for row in before if row["outdated"]]


def test_a_users_schedule_is_measured_again_if_its_row_predates_the_derived_inverse(tmp_path):
    decoders = [f"{ROOT}/examples/comb.py:Comb", f"{ROOT}/examples/outside_in.py:OutsideIn", "uniform"]
    grid, table = {"grammar": "L3", "length": 6, "decoders": decoders, "steps": 2, "samples": 20}, tmp_path / "new"
    fresh = ul.sweep(grid, table).to_dicts()
    FORMAT.write(table / "results.csv", [row | {"masking_profile": None, "steps_run": 9.0} for row in fresh])
    resumed = ul.sweep(grid, table).to_dicts()
    assert resumed[0] == fresh[0]
    assert [row["steps_run"] for row in [*resumed[1:], *read_results(table / "set_aside.csv")]] == [9, 9, 9]


def test_a_schedules_fingerprint_holds_only_what_its_author_wrote():
    class Slow(ul.Schedule):
        def masked_probability(self, t, slot, slots):
            return t**2

    with_ours = fingerprint(Slow)
    del Slow.time_at, Slow.masking_speed
    assert fingerprint(Slow) == with_ours


def test_a_file_of_the_users_is_not_taken_for_the_rows_set_aside(table, refusal):
    before, mine = table.read_bytes(), table.with_name("set_aside.csv")
    mine.write_text("my,notes\n1,2\n")
    assert "set_aside.csv" in refusal(*SWEEP)
    assert mine.read_text() == "my,notes\n1,2\n"
    assert len(read_results(table)) == len(before.splitlines()) - 1


@pytest.mark.parametrize(("file", "old", "new"), [("comment.lark", '";"', '":"'), ("plain.lark", '"b"', '"c"')])
def test_an_edit_is_not_taken_for_a_correction(table, refusal, file, old, new):
    before, path = table.read_bytes(), table.with_name(file)
    path.write_text(path.read_text().replace(old, new))
    assert "has changed" in refusal(*SWEEP)
    assert table.read_bytes() == before


def test_rows_stay_though_their_corrected_grammar_is_refused(tmp_path, cli):
    shutil.copytree(ROOT / "tests/samples/retired_v1", tmp_path, dirs_exist_ok=True)
    before = read_results(tmp_path / "results.csv")
    for _ in range(2):
        assert json.loads(cli(*SWEEP))["outdated"] == 1
    after = {row["grammar"]: row for row in read_results(tmp_path / "results.csv")}
    assert (after["gone.lark"]["outdated"], after["gone.lark"]["valid"]) == ("language", before[0]["valid"])


def test_a_tempered_row_gets_the_errors_that_its_format_lacked(tmp_path):
    cell = Cell(grammar="L4", length=8, decoder="halton", steps=2, temperature=0.8, samples=50).checked()
    fresh = measure_cell(cell)
    assert fresh["sampling_error"] > 0
    old = fresh | dict.fromkeys((*ERRORS, "nfe_all")) | {"format_version": 1}
    FORMAT.write(tmp_path / "tempered/results.csv", [old])
    grid = {"grammar": "L4", "length": 8, "decoder": "halton", "steps": 2, "temperature": 0.8, "samples": 50}
    assert ul.sweep(grid, tmp_path / "tempered").to_dicts() == [fresh]
