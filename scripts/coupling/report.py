"""The tables and the figure of the coupled draw, from what models.py and grammars.py wrote. From the repository's root:

python scripts/coupling/report.py
"""

from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import sem

from unmasklab.figures.style import blank_figure, key, look, styled

RESULTS, FIGURE = Path("results/coupling"), Path("docs/figures/coupling.png")


def read(name):
    return pl.read_csv(RESULTS / f"{name}.csv")


def groups(table, *by):
    return table.partition_by(*by, as_dict=True).items()


def estimate(values, digits=2):
    return f"{values.mean():+.{digits}f} ± {sem(values):.{digits}f}".replace("-", "−")


def show(*cells):
    print("|", " | ".join(map(str, cells)), "|")


def show_counts():
    show("text", "counts", "spans", "plain", "change", "spans made worse")
    for kind in ("code", "prose"):
        for (counts,), rows in groups(read(kind), "counts"):
            change = rows["coupled"] - rows["plain"]
            show(kind, counts, len(rows), f"{rows['plain'].mean():.1f}", estimate(change), f"{(change > 0).mean():.0%}")


def show_decoders():
    cells = dict(groups(read("decoders"), "decoder", "steps"))
    show("decoder", "steps", "plain", "coupled", "change", "coupled, less coupled `spaced`")
    for (spec, steps), rows in cells.items():
        plain, coupled = rows["plain"], rows["coupled"]
        changes = (estimate(coupled - other, 1) for other in (plain, cells["spaced", steps]["coupled"]))
        show(spec, steps, f"{plain.mean():.1f}", f"{coupled.mean():.1f}", *changes)

    def best(draw, steps):
        return min((rows[draw] for (_, budget), rows in cells.items() if budget == steps), key=pl.Series.mean)

    show("steps", "best coupled, less best plain", "best coupled at half the steps, less best plain")
    for steps in (2, 4, 8):
        show(steps, *(estimate(best("coupled", budget) - best("plain", steps), 1) for budget in (steps, steps // 2)))


def show_refill():
    show("steps", "right tokens", "change", "right spans", "doubled tokens", "change", "doubled in the text")
    for (steps,), rows in groups(read("refill"), "steps"):
        plain, coupled = rows.filter(counts="none"), rows.filter(counts="code")
        right, doubled = (
            (f"{plain[score].mean():.2f} → {coupled[score].mean():.2f}", estimate(coupled[score] - plain[score]))
            for score in ("right", "doubled")
        )
        whole = " → ".join(str((each["right"] == 16).sum()) for each in (plain, coupled))
        show(steps, *right, whole, *doubled, f"{plain['truly_doubled'].mean():.2f}")


def show_grammars():
    show("grammar", "decoder", "steps", *["plain", "own counts", "change", "other counts", "change"] * 2)
    for setting, rows in groups(read("L?"), "grammar", "decoder", "steps"):
        cells = []
        for score in ("sampling_error", "accuracy"):
            plain, *coupled = (rows.filter(counts=counts)[score] for counts in ("none", "own", "other"))
            cells.append(f"{plain.mean():.2f}")
            for each in coupled:
                cells += f"{each.mean():.2f}", estimate(each - plain)
        show(*setting, *cells)


def draw_counts(ax):
    sources = {"code": ("code", "prose", "context"), "prose": ("prose", "code", "context")}
    for (kind, counts), shift, colour in zip(sources.items(), (-0.19, 0.19), ("#0072b2", "#d55e00"), strict=True):
        gains = read(kind).with_columns(gain=pl.col("plain") - pl.col("coupled"))
        gains = np.array([gains.filter(counts=each)["gain"] for each in counts])
        ax.bar(np.arange(3) + shift, gains.mean(axis=1), 0.36, yerr=sem(gains, axis=1), color=colour, label=kind)
    ax.set_xticks(range(3), ["texts of the\nsame kind", "texts of the\nother kind", "the canvas\nalone"])
    ax.set(title="ModernBERT, confidence at 4 steps", xlabel="pairs counted in", ylabel="nats saved on a span")
    ax.xaxis.grid(False)
    ax.legend(title="spans of")


def draw_decoders(ax):
    plain, keys = {"linestyle": "--", "linewidth": 1, "markerfacecolor": "white"}, []
    for (spec,), rows in groups(read("decoders"), "decoder"):
        means, style = (
            rows.group_by("steps").agg(pl.mean("plain", "coupled")).sort("steps"),
            look({"series": spec, "hue": None}),
        )
        ax.plot(means["steps"], means["plain"], **plain, **style)
        ax.plot(means["steps"], means["coupled"], **style)
        keys.append(key(spec, **style))
    ax.set_xscale("log", base=2)
    ax.set_xticks(means["steps"], means["steps"])
    ax.set(title="RoBERTa, on code", xlabel="steps for 16 tokens", ylabel="nats that a span costs")
    ax.legend(handles=[key("plain", marker="o", **plain), key("coupled", marker="o", linestyle="-"), *keys])


if __name__ == "__main__":
    for table in (show_counts, show_decoders, show_refill, show_grammars):
        table()
        print()
    with styled():
        figure = blank_figure(width=7.5)
        left, right = figure.subplots(1, 2, width_ratios=(2, 3))
        draw_counts(left)
        draw_decoders(right)
        figure.savefig(FIGURE)
