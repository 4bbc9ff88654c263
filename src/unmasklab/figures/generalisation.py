"""Networks on rule extrapolation and length generalisation: the figure and the table of one target."""

from collections.abc import Sequence
from textwrap import fill

import numpy as np
from matplotlib.figure import Figure

from unmasklab.bench.table import Row
from unmasklab.figures.style import SHARE_LIMITS, TEXT_WIDTH, add_legend, blank_figure, grid_figure, key
from unmasklab.figures.tables import escaped

_COLOURS = ("#000000", "#b5179e", "#d55e00", "#0072b2", "#009e73", "#b89200", "#7f7f7f")
_MARKERS = "osD^vP<>"
_POINT = ("length", "mean", "low", "high")


def title_of(rows: Sequence[Row]) -> str:
    prior = "" if rows[0]["prior"] == "strings" else f", prior {rows[0]['prior']}"
    return f"{rows[0]['grammar']}{prior}, trained at l = {rows[0]['trained_length']}"


def prompt_sets(rows: Sequence[Row]) -> dict[str, str]:
    """What each is a test of. Rule extrapolation comes first."""
    names = sorted({row["prompts"] for row in rows}, key=lambda name: (name != "ood", name))
    return {name: "rule extrapolation: rule 1 on ood" if name == "ood" else f"accuracy on {name}" for name in names}


def by_network(rows: Sequence[Row], prompts: str) -> tuple[list[int], dict[str, dict[int, Row]]]:
    """The lengths of a prompt set, and each network's rows by length."""
    networks: dict[str, dict[int, Row]] = {}
    for row in rows:
        if row["prompts"] == prompts:
            networks.setdefault(row["network"], {})[row["length"]] = row
    return sorted({length for found in networks.values() for length in found}), networks


def generalisation(rows: Sequence[Row]) -> Figure:
    names, tests = list(dict.fromkeys(row["network"] for row in rows)), prompt_sets(rows)
    looks = {
        name: {"color": _COLOURS[number % len(_COLOURS)], "marker": _MARKERS[number % len(_MARKERS)]}
        for number, name in enumerate(names)
    }
    if len(tests) == 3:
        figure = blank_figure(height=1.6, width=TEXT_WIDTH)
        axes = list(figure.subplots(1, 3, sharey=True))
    else:
        figure, axes = grid_figure(len(tests), height=1.8)
    trained = rows[0]["trained_length"]
    for ax, (prompts, title) in zip(axes, tests.items(), strict=True):
        lengths, networks = by_network(rows, prompts)
        ticks = sorted({*lengths, trained})
        reach = max(ticks[-1] - ticks[0], 2)
        for name, found in networks.items():
            length, mean, low, high = np.array([[row[part] for part in _POINT] for row in found.values()]).T
            # Side by side, so that no interval hides another.
            shift = (names.index(name) - (len(names) - 1) / 2) * reach * 0.07 / len(names)
            ax.errorbar(length + shift, mean, [mean - low, high - mean], elinewidth=0.9, **looks[name])
        ax.axvline(trained, color="#555555", linestyle=":", linewidth=0.9, zorder=1.5)
        ax.set_title(fill(title, 20 if len(tests) == 3 else 36))
        ax.set(xlabel="length l", ylim=SHARE_LIMITS, xlim=(ticks[0] - reach / 10, ticks[-1] + reach / 10))
        if len(ticks) <= 8:
            ax.set_xticks(ticks)
    fewest, most = min(row["seeds"] for row in rows), max(row["seeds"] for row in rows)
    seeds = f"{fewest} to {most} seeds" if fewest < most else f"{most} seeds" if most > 1 else "one seed's samples"
    note = f"{title_of(rows)} (dotted). 95% intervals over {seeds}."
    add_legend(figure, [key(name, **look) for name, look in looks.items()], note)
    return figure


def entry(row: Row) -> str:
    return f"{row['mean']:.2f} ({row['low']:.2f}–{row['high']:.2f})"


def latex_tabular(rows: Sequence[Row]) -> str:
    """One `tabular`, which needs no package."""
    lengths = sorted({row["length"] for row in rows})
    lines = [
        rf"\begin{{tabular}}{{l{'r' * (len(lengths) + 1)}}}",
        r"\hline",
        " & ".join([escaped(title_of(rows)), "seeds", *(f"$l = {length}$" for length in lengths)]) + r" \\",
    ]
    for prompts, title in prompt_sets(rows).items():
        lines += [r"\hline", rf"\multicolumn{{{len(lengths) + 2}}}{{l}}{{\emph{{{escaped(title)}}}}} \\"]
        networks = by_network(rows, prompts)[1]
        for name, found in networks.items():
            cells = [_latex_entry(found[length], networks) if length in found else "--" for length in lengths]
            lines.append(" & ".join([escaped(name).replace("σ", r"$\sigma$"), seeds_of(found), *cells]) + r" \\")
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def seeds_of(found: dict[int, Row]) -> str:
    return ", ".join(map(str, sorted({row["seeds"] for row in found.values()})))


def _latex_entry(row: Row, networks: dict[str, dict[int, Row]]) -> str:
    means = [round(found[row["length"]]["mean"], 2) for found in networks.values() if row["length"] in found]
    mean, interval = entry(row).replace("–", "--").split()
    is_best = min(means) < round(row["mean"], 2) == max(means)
    return (rf"\textbf{{{mean}}}" if is_best else mean) + f" {interval}"
