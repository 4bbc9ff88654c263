"""What every figure shares: type, colours, panel layout and legends."""

import io
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import ceil
from typing import Any

import matplotlib
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from unmasklab.bench.scores import ACCURACY, NATS, Score
from unmasklab.figures.panels import Panel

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
    "savefig.dpi": 170,
    # Journals refuse Type 3 fonts.
    "pdf.fonttype": 42,
    # A $ in a user's pattern is text.
    "text.parse_math": False,
}
SHARE_LIMITS = (-0.04, 1.04)
LINE_STYLES = {"categorical": "-", "greedy": "--"}
WIDTH, PANEL_HEIGHT, COLUMNS = 9.0, 2.5, 3

# The study's four decoders take Okabe and Ito's colours, which colour-blind readers can tell apart.
_LOOKS = {
    "uniform": ("#0072b2", "o"),
    "gaussian": ("#d55e00", "s"),
    "eb": ("#009e73", "^"),
    "ar": ("#000000", "*"),
    "random": ("#56b4e9", "v"),
    "confidence": ("#e6b800", "<"),
    "llada": ("#8c564b", ">"),
    "entropy": ("#8a9a00", "p"),
    "margin": ("#f29e9e", "h"),
    "threshold": ("#7f7f7f", "d"),
    "halton": ("#17becf", "X"),
    "bisect": ("#6a3d9a", "P"),
    "plan": ("#e7007a", "D"),
    "speculative": ("#b30000", "*"),
    "remdm": ("#004b6b", "^"),
    "wino": ("#2e6b00", "s"),
    "edit": ("#c77cff", "o"),
    "klass": ("#ff9500", "d"),
    "factor": ("#4d4d4d", "v"),
    "dus": ("#66c98f", "D"),
    "maskgit": ("#a67c00", "X"),
    "spaced": ("#2b2bff", "p"),
}


def look(series: str) -> dict[str, Any]:
    """A series' colour and marker, the same in every figure."""
    number = zlib.crc32(series.encode())
    colour, marker = _LOOKS.get(series, (colormaps["tab20b"](number % 20), "DvPX<>^osph"[number % 11]))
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


def blank_figure(rows: int = 1, height: float = PANEL_HEIGHT) -> Figure:
    return _StyledFigure(figsize=(WIDTH, rows * height + 0.8), layout="constrained")


def panel_figure(panels: Sequence[Panel], x: str, y: str) -> tuple[Figure, Iterator[tuple[Axes, Panel]]]:
    """A figure with titled axes for each panel."""
    columns = min(COLUMNS, len(panels))
    rows = ceil(len(panels) / columns)
    figure = blank_figure(rows, PANEL_HEIGHT if columns == COLUMNS else 3.2)
    axes = [figure.add_subplot(rows, columns, number + 1) for number in range(len(panels))]
    for number, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
        ax.set_title(panel.title)
        ax.set_xlabel(x if number + columns >= len(panels) else "")
        ax.set_ylabel(y if number % columns == 0 else "")
    return figure, zip(axes, panels, strict=True)


def cost_figure(
    panels: Sequence[Panel], costs: Mapping[str, str], y: str
) -> tuple[Figure, list[tuple[Axes, Panel, str]]]:
    """A figure with axes for each panel and cost. A panel's costs stand side by side."""
    if len(costs) == 1:
        ((cost, label),) = costs.items()
        figure, axes = panel_figure(panels, label, y)
        return figure, [(ax, panel, cost) for ax, panel in axes]
    figure, found = blank_figure(len(panels), 2.8), []
    for row, panel in zip(figure.subplots(len(panels), len(costs), sharey="row", squeeze=False), panels, strict=True):
        row[0].set_ylabel(y)
        for ax, (cost, label) in zip(row, costs.items(), strict=True):
            ax.set(title=panel.title, xlabel=label)
            found.append((ax, panel, cost))
    return figure, found


def log_cost_axis(ax: Axes, axis: str = "x") -> None:
    ax.set(**{f"{axis}scale": "log"})
    low, high = getattr(ax, f"get_{axis}lim")()
    low, high = min(low, 0.85), max(high, 2.3)
    ax.set(**{f"{axis}lim": (low, high)})
    scale = getattr(ax, f"{axis}axis")
    scale.set_major_locator(LogLocator(base=4 if high > 200 else 2, numticks=12))
    scale.set_minor_locator(NullLocator())
    scale.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def score_axis(ax: Axes, score: Score) -> None:
    if score is NATS:
        nats_axis(ax)
    else:
        ax.set_ylim(SHARE_LIMITS)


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


def series_keys(panels: Sequence[Panel], sampler: str | None = None, score: Score = ACCURACY) -> list[Line2D]:
    rows = (row for panel in panels for row in panel.rows if sampler in (None, row["sampler"]) and score.estimate(row))
    return [key(series, **look(series)) for series in dict.fromkeys(row["series"] for row in rows)]


def add_legend(figure: Figure, keys: Sequence[Any]) -> None:
    per_row = max(1, min(8, 130 // (max(len(entry.get_label()) for entry in keys) + 7)))
    rows = ceil(len(keys) / per_row)
    figure.legend(handles=keys, loc="outside lower center", ncols=ceil(len(keys) / rows))
    # A long legend must not squeeze the panels.
    figure.set_figheight(figure.get_figheight() + 0.18 * max(0, rows - 2))
