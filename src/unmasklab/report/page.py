"""`report.html` and its figures."""

from base64 import b64encode
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from unmasklab.errors import InputError
from unmasklab.experiments.grid import cells_of
from unmasklab.experiments.study import study_grids
from unmasklab.experiments.table import RESULTS_FILE, Row, cell_of, read_results
from unmasklab.experiments.workers import map_unordered, worker_count
from unmasklab.files import write_atomically
from unmasklab.progress import progress_bar
from unmasklab.report.caveats import CAVEATS
from unmasklab.report.claims import CLAIMS
from unmasklab.report.evidence import study_panels
from unmasklab.report.figures import Drawing, plan_drawings, render
from unmasklab.report.frontier import rankings
from unmasklab.report.panels import Panel, arrange

TEMPLATES = Environment(
    loader=PackageLoader("unmasklab.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)


def write_report(sources: Sequence[Path], folder: Path, workers: int | None = None) -> Path:
    """Draw the results in `sources`, which are folders or tables, into `folder`. Returns the page."""
    tables = [source if source.is_file() else source / RESULTS_FILE for source in sources]
    rows = list({cell_of(row): row for table in tables for row in read_results(table)}.values())
    if not rows:
        raise InputError(f"{', '.join(map(str, tables))} holds no results; run a sweep first")
    panels = arrange(rows)
    drawings = plan_drawings(panels)
    pictures = _save_figures(drawings, folder / "figures", worker_count(workers))
    page = TEMPLATES.get_template("report.html").render(
        cells=len(rows),
        samples=sum(row["samples"] for row in rows),
        study=_study_section(panels, rows),
        figures=[(drawing, pictures[drawing.name]) for drawing in drawings],
        panels=[(panel, rankings(panel)) for panel in panels],
        has_choosers=any(panel.choosers for panel in panels),
    )
    write_atomically(folder / "report.html", page.encode())
    return folder / "report.html"


def _save_figures(drawings: Sequence[Drawing], folder: Path, workers: int) -> dict[str, str]:
    """Write each as PNG and PDF, and give the PNGs in base 64."""
    folder.mkdir(parents=True, exist_ok=True)
    pictures = {}
    with progress_bar("figures", len(drawings)) as advance, closing(map_unordered(render, drawings, workers)) as done:
        for name, files in done:
            for extension, content in files.items():
                write_atomically(folder / f"{name}.{extension}", content)
            pictures[name] = b64encode(files["png"]).decode()
            advance(1)
    return pictures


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
