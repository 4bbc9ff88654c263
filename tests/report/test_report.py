import json
import re
import shutil
from dataclasses import replace
from itertools import product
from math import inf

import pytest
from conftest import ROOT

import unmasklab as ul
from unmasklab.bench.cell import Cell
from unmasklab.bench.table import FORMAT, read_results
from unmasklab.cli import main
from unmasklab.figures.curves import steps_to_90
from unmasklab.figures.definitions import oracle_marginals
from unmasklab.figures.panels import arrange, cost_to_reach
from unmasklab.report.drawings import KINDS, plan_drawings, render
from unmasklab.report.ranking import ranking_section
from unmasklab.runtime.workers import map_unordered
from unmasklab.study.claims import CLAIMS
from unmasklab.study.evidence import study_panels
from unmasklab.study.grid import LENGTHS
from unmasklab.targets.built_in.library import BY_LABEL


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    def with_fewer_panels(panels):
        """Laying out axes takes most of the time. One figure keeps all six panels, and the others two."""
        first, *others = plan_drawings(panels)
        return [first, *(replace(drawing, panels=drawing.panels[-2:]) for drawing in others)]

    folder = tmp_path_factory.mktemp("quick")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("unmasklab.report.page.plan_drawings", with_fewer_panels)
        main(["reproduce", "--quick", "--out-dir", str(folder), "--workers", "1"])
    return folder


@pytest.fixture
def rows(quick):
    return read_results(quick / "results.csv")


def verdicts(rows):
    return {claim.text: claim.judge(study_panels(arrange(rows)))[1] for claim in CLAIMS}


def test_reproduce_writes_every_figure_and_a_self_contained_page(quick):
    names = [kind.name for kind in KINDS if not kind.name.startswith("likelihood")]
    for name in [*names, "heat_map_greedy", "gaussian_minus_uniform_categorical", "masking_profiles"]:
        assert (quick / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (quick / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    page = (quick / "report.html").read_text()
    assert set(re.findall(r'src="(.{14})', page)) == {"data:image/png"}
    assert page.index("claims</h2>") < page.index("Five caveats") < page.index("<img")
    assert page.count('class="verdict') == 12
    assert "provisional" in page
    assert "lack the cells" not in page


def test_reproduce_adds_a_users_decoder_to_the_studys_folder_and_keeps_it(cli, quick, rows, tmp_path, monkeypatch):
    monkeypatch.setattr("unmasklab.report.page.plan_drawings", lambda panels: [])
    shutil.copy(quick / "results.csv", tmp_path)
    (file := tmp_path / "mine.py").write_text("import unmasklab as ul\nclass Mine(ul.decoders.Bisect): ...\n")
    command = "reproduce", "--quick", "--out-dir", tmp_path, "--workers", 1, "--json"
    # Six grammars, two samplers and two seeds. The study has `ar` already.
    assert json.loads(cli(*command, "--decoder", f"{file}:Mine:gamma=4", "ar"))["ran"] == 24
    file.unlink()
    assert json.loads(cli(*command))["ran"] == 0
    both = read_results(tmp_path / "results.csv")
    assert (both[: len(rows)], len(both)) == (rows, len(rows) + 24)
    assert "<td>Mine</td>" in (tmp_path / "report.html").read_text()


def test_workers_draw_the_same_figures_as_one_process():
    grid = {"grammar": f"ngram:file={ROOT}/examples/texts.txt,order=2", "length": 6, "prompts": "span:3", "samples": 8}
    frame = ul.sweep(grid | {"decoders": ["uniform", "ar"], "steps": 2, "samplers": ["categorical", "greedy"]})
    # These tell their scores apart by identity, which a trip to a worker could lose.
    names = {"frontier_nats", "likelihood_greedy", "likelihood_greedy_mean"}
    drawings = [drawing for drawing in plan_drawings(arrange(frame.to_dicts())) if drawing.name in names]
    here, there = ({name: files["png"] for name, files in map_unordered(render, drawings, n)} for n in (1, 2))
    assert here.keys() == names
    assert [name for name in names if here[name] != there[name]] == []


def test_verdicts_follow_the_table(rows):
    perfect, stalls = "Left-to-right decoding is perfect", "EB stalls on L3"
    assert (verdicts(rows)[perfect], verdicts(rows)[stalls]) == ("holds", "does not hold")
    for row in rows:
        if row["grammar"] == "aNbN" and row["decoder"] in ("ar", "eb:gamma=0.1"):
            row.update(valid=62, accuracy=0.62)
    assert (verdicts(rows)[perfect], verdicts(rows)[stalls]) == ("holds in part", "holds")
    assert verdicts([row for row in rows if row["decoder"] != "ar"])[perfect] == "not measured"


def test_another_seed_chooses_sigma(rows):
    def cell(sigma, seed, valid):
        return rows[0] | {"decoder": f"gaussian:sigma={sigma}", "seed": seed, "valid": valid, "accuracy": valid / 100}

    reported, choosing = [cell(1, 0, 90), cell(2, 0, 80)], [cell(1, 1, 70), cell(2, 1, 75)]
    assert [row["valid"] for row in arrange(reported)[0].curve("gaussian")] == [90]
    assert [row["valid"] for row in arrange(choosing + reported)[0].curve("gaussian")] == [80]


def test_cost_is_interpolated_on_a_log_scale():
    curve = [{"steps": 4, "nfe": 2, "accuracy": 0.8, "valid": 8}, {"steps": 16, "nfe": 8, "accuracy": 1, "valid": 10}]
    assert cost_to_reach(curve, 0.9) == pytest.approx(8)
    assert cost_to_reach(curve, 0.9, "nfe") == pytest.approx(4)
    assert cost_to_reach(curve, 0.5) == 4
    assert cost_to_reach(curve[:1], 0.9) is None


def test_a_report_needs_only_the_table_and_keeps_text_as_text(cli, rows, tmp_path):
    failed = next(row for row in rows if not row["valid"])
    FORMAT.write(
        tmp_path / "results.csv",
        [failed | {"grammar": r"<script>$\frac$", "decoder": "<b>.py:Mine", "sampling_error": inf}],
    )
    cli("report", tmp_path, "--workers", 1)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<td>inf" in page
    assert "claims</h2>" not in page


def test_a_sweep_that_stops_at_small_budgets_gets_no_verdicts_on_the_study():
    def panels(steps):
        cells = product(LENGTHS.items(), ["uniform", "gaussian:sigma=2"], ["categorical", "greedy"])
        return arrange(
            vars(Cell(grammar=BY_LABEL[label].name, length=length, decoder=spec, steps=steps, sampler=sampler))
            | {"all_valid": False, "outdated": None}
            for (label, length), spec, sampler in cells
        )

    assert study_panels(panels(64)) is None
    assert list(study_panels(panels(512))) == list(LENGTHS)


def test_a_report_takes_a_split(cli, tmp_path):
    printed = cli("report", ROOT / "tests/samples/split_v1/split.csv", "--out-dir", tmp_path)
    assert printed.endswith("report.html: the report\n")
    page = (tmp_path / "report.html").read_text()
    assert "<title>Whose fault, on real text" in page
    assert "<table" in page


def test_a_report_runs_no_file_that_a_table_names(rows, tmp_path):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    oracle_marginals(arrange([rows[0] | {"grammar": f"{tmp_path}/trap.py:language"}]))
    assert not (tmp_path / "ran").exists()


def test_a_collapsed_cell_does_not_reach_90_percent(rows):
    def bars(collapsed):
        own = [row | {"collapsed": collapsed} for row in rows if (row["grammar"], row["decoder"]) == ("aNbN", "ar")]
        return len(steps_to_90(arrange(own)).axes[0].patches)

    assert (bars(False), bars(True)) == (2, 0)


def test_a_greedy_sweep_is_ranked(rows):
    (panel,) = arrange(row for row in rows if (row["grammar"], row["sampler"]) == ("aNbN", "greedy"))
    assert [(table.score.name, table.sampler, table.cost) for table in ranking_section(panel)["tables"]] == [
        ("accuracy", "greedy", cost) for cost in ("canvases (nfe) = rounds", "steps T")
    ]


def test_marginals_are_not_drawn_from_a_file_that_has_changed(tmp_path):
    (file := tmp_path / "strings.txt").write_text("ab\nba\n")
    panels = arrange(ul.sweep({"grammar": str(file), "length": 2, "decoder": "ar", "samples": 5}).to_dicts())
    assert oracle_marginals(panels).axes[0].collections
    file.write_text("aa\nb\n")
    assert not oracle_marginals(panels).axes[0].collections
