"""The report's section on saved evaluations: rule extrapolation and length generalisation, over seeds."""

from base64 import b64encode
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from markupsafe import Markup

from unmasklab.figures import generalisation as drawing
from unmasklab.figures.pictures import figure_files
from unmasklab.report.templating import TEMPLATES
from unmasklab.runtime.outputs import FileKind
from unmasklab.training.comparison import COMPARISON, compare
from unmasklab.training.records import read_evaluation

NAME = "generalisation"
_FIRST_LINE = "% Each entry: the mean over the seeds, and its 95% interval. Bold: the highest mean.\n"
_LATEX = FileKind("table", lambda path: path.read_bytes().startswith(_FIRST_LINE.strip().encode()))


class Generalisation:
    def __init__(self, files: Sequence[Path]) -> None:
        self.rows = compare(map(read_evaluation, files))
        by_target = groupby(self.rows, itemgetter("grammar", "prior", "trained_length"))
        self.targets = [list(rows) for _, rows in by_target]
        #: The contents of its figures' files, by their names.
        self.figures: dict[str, bytes] = {}
        pictures = []
        for number, rows in enumerate(self.targets, start=1):
            drawn, suffix = figure_files(partial(drawing.generalisation, rows)), f"_{number}" if number > 1 else ""
            self.figures |= {f"{NAME}{suffix}.{extension}": content for extension, content in drawn.items()}
            pictures.append(b64encode(drawn["png"]).decode())
        template = TEMPLATES.get_template("generalisation.html")
        self.section = Markup(template.render(targets=zip(self.targets, pictures, strict=True), drawing=drawing))

    def check_tables(self, folder: Path) -> None:
        COMPARISON.check(folder / f"{NAME}.csv")
        _LATEX.check(folder / f"{NAME}.tex")

    def write_tables(self, folder: Path) -> None:
        COMPARISON.write(folder / f"{NAME}.csv", self.rows)
        text = _FIRST_LINE + "\n".join(map(drawing.latex_tabular, self.targets))
        _LATEX.write(folder / f"{NAME}.tex", text.encode())
