"""What every figure shares: type, colours, panel layout and legends."""

import io
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from textwrap import fill
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from unmasklab.bench.scores import ACCURACY, LEARNING, NATS, PROB, SAMPLING, Score
from unmasklab.bench.table import Row
from unmasklab.figures.panels import Panel
from unmasklab.figures.series import HUES, series_order

STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "axes.titlesize": 8.5,
    "figure.labelsize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "savefig.dpi": 200,
    # Journals refuse Type 3 fonts.
    "pdf.fonttype": 42,
    # A $ in a user's pattern is text.
    "text.parse_math": False,
}
SHARE_LIMITS = (-0.04, 1.04)
LINE_STYLES = {"categorical": "-", "greedy": "--"}
#: In inches: a figure for the screen, the text of a paper, and a column of a paper that has two.
SCREEN_WIDTH, TEXT_WIDTH, COLUMN_WIDTH = 9.0, 5.5, 3.4
PANEL_HEIGHT, COLUMNS = 2.5, 2
GREY = "#c4c4c4"

# The study's four decoders take Okabe and Ito's colours, which colour-blind readers can tell apart.
_LOOKS = {
    "uniform": ("#0072b2", "o"),
    "gaussian": ("#d55e00", "s"),
    "eb": ("#009e73", "^"),
    "ar": ("#000000", "*"),
    "random": ("#3a9bd4", "v"),
    "confidence": ("#b89200", "<"),
    "llada": ("#8c564b", ">"),
    "entropy": ("#8a9a00", "p"),
    "margin": ("#d9706f", "h"),
    "threshold": ("#00787a", "d"),
    "halton": ("#17becf", "X"),
    "bisect": ("#6a3d9a", "P"),
    "plan": ("#e7007a", "D"),
    "speculative": ("#b30000", "*"),
    "remdm": ("#004b6b", "^"),
    "wino": ("#2e6b00", "s"),
    "edit": ("#c77cff", "o"),
    "klass": ("#ff9500", "d"),
    "factor": ("#4d4d4d", "v"),
    "dus": ("#3fa66b", "D"),
    "maskgit": ("#a67c00", "X"),
    "spaced": ("#2b2bff", "p"),
    "ancestral": ("#009e73", "^"),
    "renoise": ("#d55e00", "D"),
}
#: For all others. They are dark enough for text, and far from the study's four.
_OTHER_COLOURS = ("#7b2fbe", "#e0218a", "#8c6d1f", "#283593", "#b5179e", "#6d4c41", "#b71c1c")


def look(row: Row) -> dict[str, Any]:
    """The colour and marker of a row's series, the same in every figure."""
    number = zlib.crc32(row["series"].encode())
    hue = number % HUES if row["hue"] is None else row["hue"]
    colour, marker = _LOOKS.get(row["series"], (_OTHER_COLOURS[hue], "DvPX<>^osph"[number % 11]))
    return {"color": colour, "marker": marker, "markersize": 8 if marker == "*" else 4}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # A user's alphabet may pass the font's. The page still has the text.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class _StyledFigure(Figure):
    """Keeps its style wherever it is shown or saved, and leaves the user's own settings alone."""

    def draw(self, renderer: Any) -> None:
        with styled():
            super().draw(renderer)

    def savefig(self, fname: Any, **options: Any) -> None:
        with styled():
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        """For a notebook that has not imported pyplot."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


def blank_figure(rows: int = 1, height: float = PANEL_HEIGHT, width: float = SCREEN_WIDTH) -> Figure:
    return _StyledFigure(figsize=(width, rows * height + 0.8), layout="constrained")


def panel_height(panels: Sequence[Panel]) -> float:
    return 1.85 + 0.14 * max(len(panel.title.splitlines()) for panel in panels)


def grid_figure(count: int, height: float = 2.0) -> tuple[Figure, list[Axes]]:
    """Axes at their size in print: one fills a column, and several stand in pairs across the text."""
    columns = min(COLUMNS, count)
    rows = ceil(count / columns)
    figure = blank_figure(rows, height, TEXT_WIDTH if columns > 1 else COLUMN_WIDTH)
    figure.set_figheight(figure.get_figheight() - 0.3)
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def panel_figure(panels: Sequence[Panel], x: str, y: str) -> tuple[Figure, Iterator[tuple[Axes, Panel]]]:
    """A figure with titled axes for each panel."""
    figure, axes = grid_figure(len(panels), panel_height(panels))
    for number, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
        ax.set_title(panel.title)
        ax.set_xlabel(x if number + COLUMNS >= len(panels) else "")
        ax.set_ylabel(y if number % COLUMNS == 0 else "")
    return figure, zip(axes, panels, strict=True)


def log_cost_axis(ax: Axes, axis: str = "x") -> None:
    ax.set(**{f"{axis}scale": "log"})
    low, high = getattr(ax, f"get_{axis}lim")()
    # Where all costs are alike, matplotlib's own margin would cut the last markers in half.
    low, high = min(low, 0.85), max(high, 2.3, 1.12 * getattr(ax.dataLim, f"{axis}1"))
    ax.set(**{f"{axis}lim": (low, high)})
    scale = getattr(ax, f"{axis}axis")
    scale.set_major_locator(LogLocator(base=4 if high > 100 else 2, numticks=12))
    scale.set_minor_locator(NullLocator())
    scale.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def score_axis(ax: Axes, score: Score) -> None:
    """With room above for the names of lines."""
    if score in (NATS, SAMPLING):
        nats_axis(ax)
    elif score is LEARNING:
        ax.set_ylim(bottom=min(0, ax.get_ylim()[0]))
    elif score is ACCURACY:
        ax.set(ylim=(SHARE_LIMITS[0], 1.16), yticks=[0, 0.25, 0.5, 0.75, 1])
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    elif score is PROB:
        ax.set_ylim(bottom=max(0, ax.get_ylim()[0]))


def nats_axis(ax: Axes) -> None:
    """Logarithmic, but linear below 0.1 so that it reaches 0."""
    ax.set_yscale("symlog", linthresh=0.1, linscale=0.5)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    limits = [other.dataLim for other in ax.get_shared_y_axes().get_siblings(ax)]
    # An estimate of 0 may be negative.
    ax.set_ylim(1.5 * min(0, *(limit.y0 for limit in limits)) - 0.02, 1.5 * max(1, *(limit.y1 for limit in limits)))


def key(label: str, **properties: Any) -> Line2D:
    """A legend entry."""
    return Line2D([], [], label=label, **{"color": "#555555", "linestyle": "", **properties})


def series_keys(panels: Sequence[Panel], sampler: str | None = None) -> list[Line2D]:
    rows = sorted(
        (row for panel in panels for row in panel.rows if sampler in (None, row["sampler"])), key=series_order
    )
    return [key(series, **look(row)) for series, row in {row["series"]: row for row in rows}.items()]


def listed(lead: str, names: Iterable[str]) -> str:
    """A sentence for a figure's note, or nothing if there are no names."""
    text = ", ".join(dict.fromkeys(names))
    return f"{lead}: {text}." if text else ""


def add_legend(figure: Figure, keys: Sequence[Any], *notes: str) -> None:
    """Below the panels, which keep their size."""
    letters = int(15.5 * figure.get_figwidth())
    note = "\n".join(fill(note, letters + letters // 8) for note in notes if note)
    if not keys and not note:
        return
    per_row = max(1, min(8, letters // (max((len(entry.get_label()) for entry in keys), default=0) + 4)))
    rows = max(1, ceil(len(keys) / per_row))
    figure.legend(
        handles=keys or [key("")],
        loc="outside lower center",
        ncols=max(1, ceil(len(keys) / rows)),
        title=note or None,
        title_fontsize=7.5,
        columnspacing=1,
        handlelength=1.5,
        handletextpad=0.4,
    )
    figure.set_figheight(figure.get_figheight() + 0.18 * (rows - 1) + 0.13 * len(note.splitlines()))
