"""Rankings as LaTeX."""

import re
from collections.abc import Mapping, Sequence
from math import isinf

from unmasklab.bench.scores import Score
from unmasklab.figures.panels import Panel
from unmasklab.figures.rankings import Standing
from unmasklab.runtime.outputs import FileKind

#: A panel, its score, and its standings within each budget.
Ranked = tuple[Panel, Score, Mapping[float, Sequence[Standing]]]
_FIRST_LINE = "% Each entry: the score, half its 95% interval, and (canvases / rounds)."
LATEX = FileKind("table", lambda path: path.read_bytes().startswith(_FIRST_LINE.encode()))
_COMMANDS = {
    "\\": "textbackslash",
    "^": "textasciicircum",
    "~": "textasciitilde",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}


def escaped(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        if match[0] in _COMMANDS:
            return f"\\{_COMMANDS[match[0]]}{{}}"
        # A bracket or a star after the end of a line would be read as its argument.
        return f"{{{match[0]}}}" if match[0] in "[]*" else "\\" + match[0]

    return re.sub(r"[\\^~<>|#$%&_{}\[\]*]", escape, " ".join(text.split()))


def latex_table(ranked: Sequence[Ranked], budgets: Sequence[float], cost: str) -> str:
    """One `tabular`, which needs no package."""
    width, limit = len(budgets) + 1, "canvases" if cost == "nfe" else "rounds"
    heads = ["any cost" if isinf(budget) else rf"$\le {budget:g}$ {limit}" for budget in budgets]
    lines = [
        _FIRST_LINE,
        "% Bold: the best, or within the noise of it. Dagger: the tie rule changes it. Double dagger: collapsed.",
        rf"\begin{{tabular}}{{l{'r' * len(budgets)}}}",
        r"\hline",
        " & ".join(["decoder", *heads]) + r" \\",
    ]
    for panel, score, by_budget in ranked:
        title = escaped(f"{panel.name}: {score.label}")
        lines += [r"\hline", rf"\multicolumn{{{width}}}{{l}}{{\emph{{{title}}}}} \\"]
        found = [{standing.series: standing for standing in by_budget[budget]} for budget in budgets]
        for series in dict.fromkeys(series for standings in reversed(found) for series in standings):
            is_tuned = len({row["decoder"] for row in panel.select(series=series)}) > 1
            entries = [_entry(standings[series], is_tuned) if series in standings else "--" for standings in found]
            lines.append(" & ".join([escaped(series), *entries]) + r" \\")
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def _entry(standing: Standing, is_tuned: bool) -> str:
    """Where a series ran in several settings, it names the one that it shows."""
    (value, low, high), row = standing.estimate, standing.row
    number = r"\infty" if isinf(value) else f"{value:.3f}"
    text = rf"\mathbf{{{number}}}" if standing.leads else number
    marks = (r"\dagger" if standing.warning else "") + (r"\ddagger" if standing.is_collapsed else "")
    if marks:
        text += f"^{{{marks}}}"
    if not isinf(value):
        text += rf" \pm {(high - low) / 2:.3f}"
    words = [f"${text}$"]
    if row["nfe"] is not None:
        words.append(f"({row['nfe']:.1f} / {row['rounds']:.1f})")
    if is_tuned:
        words.append(escaped(",".join(f"{key}={value}" for key, value in row["tuned"].items()) or "default"))
    return " ".join(words)
