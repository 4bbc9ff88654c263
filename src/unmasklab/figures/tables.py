"""Rankings as LaTeX."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isinf

from unmasklab.bench.scores import NATS, Score
from unmasklab.figures.panels import Panel, costs_of
from unmasklab.figures.rankings import UNITS, Standing
from unmasklab.figures.series import SYMBOLS, shown_settings
from unmasklab.runtime.outputs import FileKind


@dataclass(frozen=True)
class Ranked:
    panel: Panel
    score: Score
    by_budget: Mapping[float, Sequence[Standing]]
    #: Why the other series are in none of these.
    left_out: Mapping[str, str]


#: Every release's first line starts so.
_MARK = "% Each entry: the score, half its 95% interval, and ("
LATEX = FileKind("table", lambda path: path.read_bytes().startswith(_MARK.encode()))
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
    width, both_costs = len(budgets) + 1, len(costs_of([each.panel for each in ranked])) > 1
    heads = ["any cost" if isinf(budget) else rf"$\le {budget:g}$ {UNITS[cost]}" for budget in budgets]
    lines = [
        f"{_MARK}{'canvases / rounds' if both_costs else 'canvases'}). A dash: over the budget.",
        "% Bold: the best. Underlined: within the noise of it. Dagger: the tie rule changes it.",
        "% Double dagger: collapsed. Star: no seed was held out, so the reported samples chose the setting.",
        rf"\begin{{tabular}}{{l{'l' * len(budgets)}}}",
        r"\hline",
        " & ".join(["decoder", *heads]) + r" \\",
    ]
    for each in ranked:
        is_split = each.score is NATS and len(each.panel.errors) > 1
        title = escaped(f"{each.panel.name}: {each.score.label}" + (" [sampling + learning]" if is_split else ""))
        lines += [r"\hline", rf"\multicolumn{{{width}}}{{l}}{{\emph{{{title}}}}} \\"]
        found = [{standing.series: standing for standing in each.by_budget[budget]} for budget in budgets]
        for series in each.panel.series():
            entries = [_entry(own[series], is_split) if series in own else "--" for own in found]
            if series in each.left_out:
                entries[-1] = rf"\emph{{{each.left_out[series]}}}"
            lines.append(" & ".join([_name(series), *entries]) + r" \\")
        if each.panel.caveat:
            lines.append(rf"\multicolumn{{{width}}}{{l}}{{\scriptsize {escaped(each.panel.caveat)}}} \\")
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def _name(text: str) -> str:
    return re.sub(rf"\b({'|'.join(SYMBOLS)})=", r"$\\\1$=", escaped(text))


def _entry(standing: Standing, is_split: bool) -> str:
    (value, low, high), row = standing.estimate, standing.row
    text = _number(value)
    if standing.leads:
        text = rf"\mathbf{{{text}}}" if standing.rank == 1 else rf"\underline{{{text}}}"
    signs = {r"\dagger": standing.warning, r"\ddagger": standing.is_collapsed, r"\star": standing.is_flattered}
    if marks := "".join(sign for sign, applies in signs.items() if applies):
        text += f"^{{{marks}}}"
    if not isinf(value):
        text += rf" \pm {_number((high - low) / 2)}"
    details = [f"[${_number(row['sampling_error'])} + {_number(row['learning_error'])}$]"] if is_split else []
    if row["nfe"] is not None:
        details.append("(" + " / ".join(dict.fromkeys(f"{row[cost]:.1f}" for cost in ("nfe", "rounds"))) + ")")
    details += [_name(f"{key}={setting}") for key, setting in shown_settings(row).items()]
    return f"${text}$" + (rf" {{\scriptsize {' '.join(details)}}}" if details else "")


def _number(value: float) -> str:
    return r"\infty" if isinf(value) else f"{value:z.3f}"
