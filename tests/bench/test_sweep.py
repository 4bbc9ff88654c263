import json
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import cache

import pytest
import yaml
from filelock import FileLock

import unmasklab as ul
from unmasklab.bench import sweep as sweeping
from unmasklab.bench.grid import cells_of, load_grids
from unmasklab.bench.measure import measure_cell
from unmasklab.bench.table import FORMAT, cell_of, read_results

CONFIG = """\
grammars: [L3, l4]
lengths: [8]
decoders: [uniform, "gaussian:sigma=2.0", ar]
steps: [2, 8]
samplers: [categorical, greedy]
samples: 40
seed: 3
"""


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "sweep.yaml"
    path.write_text(CONFIG)
    return path


@pytest.fixture
def sweep(cli, config, tmp_path):
    def run(folder, *options):
        summary = cli(
            "sweep", "--config", config, "--out-dir", tmp_path / folder, "--json", *options or ("--workers", 1)
        )
        return json.loads(summary)["ran"], (tmp_path / folder / "results.csv").read_bytes()

    return run


def test_one_worker_and_two_give_the_same_table(sweep):
    one, two = sweep("one"), sweep("two", "--workers", 2)
    assert one == two
    assert one[0] == 2 * (2 * 2 + 1) * 2


def test_a_row_depends_on_its_cell_alone(sweep, tmp_path):
    sweep("all")
    rows = read_results(tmp_path / "all" / "results.csv")
    assert {(row["grammar"], row["decoder"]) for row in rows[:10]} == {
        ("aNbN", spec) for spec in ("uniform", "gaussian:sigma=2", "ar")
    }
    assert [measure_cell(cell_of(row)) for row in reversed(rows)] == rows[::-1]


def test_repeats_are_pooled(sweep, tmp_path):
    sweep("pooled", "--workers", 1, "--n-evals", 3)
    assert {row["samples"] for row in read_results(tmp_path / "pooled" / "results.csv")} == {120}


def test_an_interrupted_sweep_keeps_its_cells_and_resumes(sweep, monkeypatch):
    whole, calls = sweep("whole"), []

    def interrupted(cell, **options):
        calls.append(cell)
        if len(calls) == 8:
            raise KeyboardInterrupt
        return measure_cell(cell, **options)

    monkeypatch.setattr(sweeping, "measure_cell", interrupted)
    with pytest.raises(SystemExit, match="130"):
        sweep("broken")
    assert sweep("broken") == (whole[0] - 7, whole[1])
    assert sweep("broken") == (0, whole[1])


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_sweep_resumes(sweep, config, tmp_path, stop):
    config.write_text(CONFIG.replace("samples: 40", "samples: 3000"))
    journal = tmp_path / "killed" / "results.journal"
    command = [sys.executable, "-m", "unmasklab", "sweep", "--config", config, "--out-dir", journal.parent]
    with subprocess.Popen([*command, "--workers", "2"], stderr=subprocess.PIPE, text=True) as process:
        while not journal.exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(stop)
        # The pipe closes only when the workers have gone too.
        assert "Traceback" not in process.communicate(timeout=60)[1]
    with journal.open("a") as file:
        file.write('{"grammar": "cut sho')
    assert sweep("killed")[1] == sweep("whole")[1]


def test_a_different_run_is_refused_and_a_larger_one_extends(sweep, refusal, config, tmp_path):
    _, before = sweep("kept")
    config.write_text(CONFIG.replace("seed: 3", "seed: 4"))
    assert "different run" in refusal("sweep", "--config", config, "--out-dir", tmp_path / "kept")
    assert (tmp_path / "kept" / "results.csv").read_bytes() == before
    config.write_text(CONFIG.replace("[2, 8]", "[2, 4, 8]"))
    ran, after = sweep("kept")
    assert ran == 8
    assert set(before.splitlines()) < set(after.splitlines())


def test_someone_elses_table_is_left_alone(refusal, config, tmp_path):
    (tmp_path / "results.csv").write_text("name,score\nmine,1\n")
    assert "not a results table" in refusal("sweep", "--config", config, "--out-dir", tmp_path)
    assert (tmp_path / "results.csv").read_text() == "name,score\nmine,1\n"


def test_two_runs_on_one_folder(refusal, config, tmp_path):
    with FileLock(tmp_path / ".lock"):
        assert "another run" in refusal("sweep", "--config", config, "--out-dir", tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("samplers:", "samplrs:", "did you mean 'samplers'"),
        ("l4", "l44", "did you mean 'L4'"),
        (", ar]", ", ra]", "unknown decoder 'ra'"),
        ("lengths: [8]", "lengths: [8, 1]", "no valid string"),
        ("lengths: [8]", "lengths: []", "at least 1 item"),
        ("steps: [2, 8]\n", "", "needs a step budget"),
        ("samples: 40", "samples: many", "samples is 'many'"),
        ("samples: 40", "samples: 0", "samples is 0"),
        ("seed: 3", "seed: 3\nseed: 4", "line 8: the key 'seed' is given twice"),
        ("[8]", "[8", "line 3"),
        (CONFIG, "", "must hold a grid"),
        ("steps: [2, 8]", f"steps: {list(range(1, 20_000))}", "past the limit"),
    ],
    ids=range(12),
)
def test_a_config_is_checked_whole_before_any_work(refusal, config, tmp_path, old, new, message):
    config.write_text(CONFIG.replace(old, new))
    assert message in refusal("sweep", "--config", config, "--out-dir", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_config_as_people_save_it(config):
    config.write_text(CONFIG + "temperatures: [0.001]\n")
    clean = cells_of(load_grids(config))
    untidy = CONFIG.replace("lengths: [8]", "Length: 08").replace("greedy", "Greedy").replace("40", "4e1")
    untidy += "temperature: 1e-3\npriors:\n"
    config.write_bytes(untidy.replace("\n", "\r\n").encode("utf-8-sig"))
    assert cells_of(load_grids(config)) == clean


@cache
def measured_rows():
    return ul.sweep(yaml.safe_load(CONFIG)).to_dicts()


@pytest.fixture
def table(tmp_path):
    FORMAT.write(path := tmp_path / "table" / "results.csv", measured_rows())
    return path


def test_a_table_with_spare_spaces_and_other_letter_case(table):
    rows = read_results(table)
    table.write_text(table.read_text().replace(",", ", ").replace("\n", "\n  \n", 1).replace("aNbN", "ANBN"))
    assert read_results(table) == rows


def test_a_users_own_column_is_never_dropped(table, refusal, config):
    table.write_text("".join(f"note,{line}\n" for line in table.read_text().splitlines()))
    assert len(read_results(table)) == 20
    assert "added column 'note'" in refusal("sweep", "--config", config, "--out-dir", table.parent)


def test_a_report_refuses_one_cell_from_two_versions_of_a_file(table, refusal):
    FORMAT.write(table.with_name("other.csv"), [row | {"inputs": "x1"} for row in read_results(table)])
    assert "two versions" in refusal("report", table, table.with_name("other.csv"))


def test_a_table_that_a_spreadsheet_saved_again(table):
    rows = read_results(table)
    text = table.read_text().replace("false", "FALSE").replace(",", ";").replace(".", ",")
    table.write_bytes((text + ";" * (len(rows[0]) - 1) + "\n").replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_results(table) == rows


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-4], "line 21: format_version is empty; is the file cut short"),
        (lambda text: text.replace(",40,3,", ",forty,3,", 1), "line 2: samples is 'forty'"),
        (lambda text: text.replace(",40,3,", ",0,3,", 1), "row 1 below the header: samples is 0"),
        (lambda text: text.replace("gaussian:sigma=2", "gaussian"), "'sigma' is missing"),
        (lambda text: text.replace(",3\n", ",99\n"), "format version 99"),
    ],
)
def test_a_damaged_or_newer_table_is_refused(table, damage, message):
    table.write_text(damage(table.read_text()))
    with pytest.raises(ul.InputError, match=message):
        read_results(table)


@pytest.mark.parametrize("name", ["=1+1.lark", "'=1.lark", "@a.lark", "'a.lark"])
def test_text_never_becomes_a_formula(table, name):
    row = read_results(table)[0]
    FORMAT.write(table, [row | {"grammar": name}])
    assert table.read_text().splitlines()[1].startswith("'")
    assert cell_of(read_results(table)[0]) == replace(cell_of(row), grammar=name)


@pytest.mark.parametrize(("line", "separator"), [("sep=,", ","), ("SEP=;", ";"), ('"sep=|"', "|"), ("sep=\t", "\t")])
def test_a_table_with_excels_separator_line(table, line, separator):
    rows = read_results(table)
    text = f"{line}\n" + table.read_text().replace(",", separator)
    table.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_results(table) == rows
    table.write_text(text.replace("40", "forty", 1))
    with pytest.raises(ul.InputError, match="line 3: samples is 'forty'"):
        read_results(table)


def test_two_rows_for_one_cell_are_named_where_they_differ(table, refusal, config):
    rows = read_results(table)
    FORMAT.write(table, [*rows, rows[1]])
    assert read_results(table) == rows
    FORMAT.write(table.with_name("other.csv"), [rows[1] | {"nfe": 1.25}])
    assert f"({cell_of(rows[1])}) has two rows" in refusal("report", table, table.with_name("other.csv"))
    FORMAT.write(table, [*rows, rows[1] | {"nfe": 1.25}])
    for command in (["report", table], ["sweep", "--config", config, "--out-dir", table.parent]):
        assert "rows 2 and 21 below the header" in refusal(*command)
    assert len(table.read_text().splitlines()) == 22
