"""`report.html` and its figures."""

import re
from base64 import b64encode
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from unmasklab.bench.corrections import outdated_notices
from unmasklab.bench.grid import cells_of
from unmasklab.bench.table import RESULTS_FILE, Row, cell_of, merged, read_results
from unmasklab.core.errors import InputError
from unmasklab.figures.panels import Panel, arrange, flattery_notice
from unmasklab.figures.pictures import PICTURE, figure_files
from unmasklab.figures.series import display_name
from unmasklab.harness.humaneval.figures import paired_differences, pass_against_nfe
from unmasklab.harness.humaneval.scores import (
    DIFFERENCES,
    DIFFERENCES_FILE,
    SCORES_FILE,
    at_equal_passes,
    label,
    read_current_scores,
    with_interval,
)
from unmasklab.report.drawings import plan_drawings, render
from unmasklab.report.generalisation import Generalisation
from unmasklab.report.ranking import ranking_section
from unmasklab.report.split import split_section
from unmasklab.report.templating import PAGE, TEMPLATES
from unmasklab.runtime.progress import progress_bar
from unmasklab.runtime.table_store import journal_of
from unmasklab.runtime.workers import map_unordered, worker_count
from unmasklab.split.store import SPLIT_FILE
from unmasklab.study.caveats import CAVEATS
from unmasklab.study.claims import CLAIMS
from unmasklab.study.evidence import study_panels
from unmasklab.study.grid import study_grids
from unmasklab.training.records import evaluations_in

#: The contents of figures' files, by their names.
Pictures = dict[str, bytes]


def write_report(sources: Sequence[Path], folder: Path, workers: int | None = None) -> Path:
    """Draw the results in `sources`, which are folders or tables, into `folder`. Returns the page."""
    results, code_scores, split_folders = _find_tables(sources)
    rows = merged(row for table in results for row in read_results(table))
    if results and not rows:
        raise InputError(f"{', '.join(map(str, results))} holds no results; run a sweep first")
    splits, figures = list(map(split_section, split_folders)), Pictures()
    code = [_code_section(table, figures, number) for number, table in enumerate(code_scores, start=1)]
    grammars = _grammar_sections(rows, figures, worker_count(workers)) if rows else {}
    evaluations = [path for source in sources for path in evaluations_in(source)]
    networks = Generalisation(evaluations) if evaluations else None
    if networks:
        networks.check_tables(folder)
        figures |= networks.figures
    page = TEMPLATES.get_template("page.html").render(
        parent="report.html" if rows else "base.html",
        splits=splits,
        code=code,
        networks=networks,
        label=label,
        with_interval=with_interval,
        **grammars,
    )
    outputs = [(PICTURE, folder / "figures" / name, content) for name, content in figures.items()]
    outputs.append((PAGE, folder / "report.html", page.encode()))
    for kind, path, _ in outputs:
        kind.check(path)
    left_over = [path for path in _pictures_on_the_page(folder) if path.name not in figures]
    for kind, path, content in outputs:
        kind.write(path, content)
    if networks:
        networks.write_tables(folder)
    for path in left_over:
        path.unlink()
    return folder / "report.html"


def _pictures_on_the_page(folder: Path) -> list[Path]:
    """The files of the figures that the folder's present report shows. They go when it goes."""
    page = (folder / "report.html").read_bytes() if (folder / "report.html").exists() else b""
    embedded = set(re.findall(rb'base64,([^"]+)"', page))
    shown = [
        path for path in folder.glob("figures/*.png") if path.is_file() and b64encode(path.read_bytes()) in embedded
    ]
    pdfs = [path.with_suffix(".pdf") for path in shown]
    return shown + [path for path in pdfs if path.is_file() and PICTURE.is_ours(path)]


def _find_tables(sources: Sequence[Path]) -> tuple[list[Path], list[Path], list[Path]]:
    """The tables of cells, those of code scores, and the folders of splits."""
    tables = []
    for source in sources:
        paths = source, *(source / name for name in (RESULTS_FILE, SCORES_FILE, SPLIT_FILE))
        found = [path for path in paths if path.is_file() or (path.name == RESULTS_FILE and journal_of(path).is_file())]
        if not found and not evaluations_in(source):
            raise InputError(
                f"cannot read {source / RESULTS_FILE}, {SCORES_FILE}, {SPLIT_FILE} or eval-*.json; "
                "run a sweep, `code-eval score`, `split` or `eval --save` first"
            )
        tables += [path for path in found if path.suffix.lower() != ".json"]
    code_scores = [table for table in tables if table.name == SCORES_FILE]
    splits = [table for table in tables if table.with_suffix(".jsonl").name == SPLIT_FILE]
    results = [table for table in tables if table not in code_scores + splits]
    return results, code_scores, list(dict.fromkeys(table.parent for table in splits))


def _grammar_sections(rows: Sequence[Row], figures: Pictures, workers: int) -> dict[str, object]:
    outdated, rows = outdated_notices(rows), [row for row in rows if not row["outdated"]]
    panels = arrange(rows)
    drawings = plan_drawings(panels) if panels else []
    flattered = [series for panel in panels for series in panel.flattered_curves()]
    pictures = {}
    done = map_unordered(render, drawings, workers, name=lambda drawing: f"Drawing the figure {drawing.name}")
    with progress_bar("figures", len(drawings)) as advance, closing(done):
        for name, files in done:
            pictures[name] = _add_figure(figures, name, files)
            advance(1)
    return {
        "cells": len(rows),
        "samples": sum(row["samples"] for row in rows),
        "study": _study_section(panels, rows),
        "figures": [(drawing, pictures[drawing.name]) for drawing in drawings],
        "panels": [(panel, ranking_section(panel)) for panel in panels],
        "outdated": outdated,
        "flattery": flattered and flattery_notice(flattered),
        "display_name": display_name,
    }


def _code_section(table: Path, figures: Pictures, number: int) -> dict[str, object]:
    scores, differences = read_current_scores(table), table.with_name(DIFFERENCES_FILE)
    if not any(row["k"] == 1 for row in scores):
        raise InputError(f"{table} holds no pass@1 scores; run `code-eval score` again")
    drawings = {"code_pass_vs_nfe": partial(pass_against_nfe, scores)}
    if differences.exists() and (pairs := at_equal_passes(DIFFERENCES.read(differences))):
        drawings["code_differences"] = partial(paired_differences, pairs)
    suffix = f"_{number}" if number > 1 else ""
    pictures = {name: _add_figure(figures, name + suffix, figure_files(draw)) for name, draw in drawings.items()}
    return {"scores": scores, "pictures": pictures}


def _add_figure(figures: Pictures, name: str, files: dict[str, bytes]) -> str:
    """Keep it in each format, and give the PNG in base 64."""
    figures.update({f"{name}.{extension}": content for extension, content in files.items()})
    return b64encode(files["png"]).decode()


def _study_section(panels: Sequence[Panel], rows: Sequence[Row]) -> dict[str, object] | None:
    study = study_panels(panels)
    if study is None:
        return None
    grid = set(cells_of(study_grids()))
    return {
        "grid": len(grid),
        "present": len(grid & set(map(cell_of, rows))),
        "claims": [(claim, *claim.judge(study)) for claim in CLAIMS],
        "caveats": [(caveat, caveat.measured(study)) for caveat in CAVEATS],
    }
