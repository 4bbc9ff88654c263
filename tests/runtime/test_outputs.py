"""What is not ours is refused and left whole. A rewrite keeps a file's mode and its link."""

import shutil
import stat
from pathlib import Path

import pytest
from conftest import ROOT
from matplotlib.figure import Figure

import unmasklab as ul
from unmasklab.bench.table import FORMAT

GRID = {"grammar": "L4", "length": 4, "decoders": ["ar"], "samples": 5}
REPORT = ["report", "out", "--workers", "1"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.stat().st_size}


@pytest.mark.parametrize("name", ["results.csv", "results.journal", ".lock"])
@pytest.mark.parametrize("content", ["my notes", "my,notes\n1,2\n", '{"my": "notes"}'])
def test_a_sweep_leaves_a_users_file_whole(name, content):
    Path(name).write_text(content)
    with pytest.raises(ul.InputError, match=name):
        ul.sweep(GRID, ".")
    assert files() == {Path(name): content.encode()}


def test_a_report_replaces_its_own_files_and_no_others(cli, refusal):
    shutil.copytree(ROOT / "tests/samples/split_v1", "split")
    Path("split/report.html").write_text("<h1>Mine</h1>")
    assert "report.html is not a page that unmasklab wrote" in refusal("report", "split")
    assert Path("split/report.html").read_text() == "<h1>Mine</h1>"
    ul.sweep(GRID, "out")
    cli(*REPORT)
    Figure().savefig(mine := max(Path("out/figures").glob("*.pdf")))
    before = files()
    assert mine.name in refusal(*REPORT)
    assert files() == before


def test_a_picture_that_the_user_names_is_replaced_only_if_it_is_ours(cli, refusal):
    sample = ["sample", "--grammar", "L4", "--length", "4", "--decoder", "ar", "--samples", "5", "--error-map"]
    for name in ("map.png", "map.pdf"):
        shutil.copy(ROOT / "tests/samples/pictures_0.2.0" / name, name)
        for _ in range(2):
            cli(*sample, name)
        Figure().savefig(name)
        assert "not a picture that unmasklab wrote" in refusal(*sample, name)


def test_a_latex_table_does_not_replace_a_paper():
    results = ul.sweep(GRID)
    Path("paper.tex").write_text("\\documentclass{article}")
    with pytest.raises(ul.InputError, match=r"paper\.tex"):
        ul.figures.latex(results, "paper.tex")
    assert ul.figures.latex(results, "table.tex") == ul.figures.latex(results, "table.tex")


def test_a_rewrite_keeps_the_mode_and_the_link():
    ul.sweep(GRID, "kept")
    Path("kept/results.csv").chmod(0o600)
    Path("out").mkdir()
    Path("out/results.csv").symlink_to("../kept/results.csv")
    Path("twin.csv").hardlink_to("kept/results.csv")
    ul.sweep(GRID | {"seeds": [0, 2]}, "out")
    assert len(FORMAT.read(Path("twin.csv"))) == 2
    Path("twin.csv").unlink()
    ul.sweep(GRID | {"seeds": [0, 1, 2]}, "out")
    assert Path("out/results.csv").is_symlink()
    assert len(FORMAT.read(Path("kept/results.csv"))) == 3
    assert stat.S_IMODE(Path("kept/results.csv").stat().st_mode) == 0o600


def test_the_rows_of_a_killed_run_are_read(cli):
    Path("out").mkdir()
    whole = FORMAT.read(ROOT / "tests/samples/results.csv")
    lines = (ROOT / "tests/samples/results.journal").read_text().splitlines(keepends=True)
    Path("out/results.journal").write_text("".join(lines) + lines[0][:50])
    assert len(ul.read_results("out")) == len(lines)
    FORMAT.write(Path("out/results.csv"), whole[-1:])
    Path("out/results.journal").write_text(lines[0])
    assert len(ul.read_results("out")) == 2
    Path("out/results.csv").unlink()
    assert "report.html" in cli(*REPORT)
