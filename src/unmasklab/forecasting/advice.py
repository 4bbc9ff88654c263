"""A forecast as a sentence and as a plot."""

from typing import Any

import polars as pl
from matplotlib.figure import Figure

from unmasklab.figures.style import SHARE_LIMITS, TEXT_WIDTH, add_legend, blank_figure, key, log_cost_axis, look
from unmasklab.oracle.profiles import FITTED, Profile

#: The mean error in points on tasks left out of the fit, from scripts/forecast/published.py.
USUAL_ERRORS = {"llada": ("LLaDA 1.5", 12), "dream": ("Dream", 11)}


def fastest(frame: pl.DataFrame, wanted: float) -> dict[str, Any] | None:
    """The row with the most tokens a step among those that reach the `wanted` accuracy."""
    enough = frame.filter(pl.col("accuracy").round(9) >= wanted)
    return next(enough.sort("tokens_per_step", "accuracy", descending=True).iter_rows(named=True), None)


def advice(frame: pl.DataFrame, wanted: float) -> str:
    if (row := fastest(frame, wanted)) is not None:
        caveat = " A real model may need twice as many steps there." if row["steps"] is None else ""
        return f"The fastest decoder that is forecast to reach {100 * wanted:g}% is {_described(row)}.{caveat}"
    best = frame.sort("accuracy", "tokens_per_step", descending=True).row(0, named=True)
    return f"No decoder is forecast to reach {100 * wanted:g}%. The nearest is {_described(best)}."


def usual_error(profile: Profile) -> str:
    known = [
        f"{error} points off for {model}" for name, (model, error) in USUAL_ERRORS.items() if FITTED[name] == profile
    ]
    if not known:
        return "This profile has not been checked against published scores."
    return (
        f"Given the model's accuracy at one token a step, forecasts of published tasks were on average "
        f"{' and '.join(known)}."
    )


def forecast_figure(frame: pl.DataFrame, wanted: float, note: str) -> Figure:
    """Accuracy against speed. The settings of a decoder without a step budget share a line."""
    figure = blank_figure(height=2.8, width=TEXT_WIDTH)
    ax, keys = figure.add_subplot(), []
    names = pl.when(pl.col("steps").is_null()).then(pl.col("decoder").str.replace(r":\w+=.*", "")).otherwise("decoder")
    for (series,), rows in frame.group_by(names.alias("series"), maintain_order=True):
        style, line = look({"series": series, "hue": None}), rows.sort("tokens_per_step")
        ax.plot(line["tokens_per_step"], line["accuracy"], **style)
        keys.append(key(str(series), **style))
    ax.axhline(wanted, color="#555555", linestyle=":", linewidth=1)
    keys.append(key("wanted", linestyle=":"))
    if (row := fastest(frame, wanted)) is not None:
        ax.plot(row["tokens_per_step"], row["accuracy"], "o", color="black", fillstyle="none", markersize=11)
    log_cost_axis(ax)
    ax.set(xlabel="tokens a step", ylabel="forecast accuracy", ylim=SHARE_LIMITS)
    add_legend(figure, keys, advice(frame, wanted), note)
    return figure


def _described(row: dict[str, Any]) -> str:
    budget = "" if row["steps"] is None else f" in {row['steps']} step{'s' * (row['steps'] != 1)}"
    return f"{row['decoder']}{budget}, with {row['accuracy']:.0%} at {row['tokens_per_step']:.1f} tokens a step"
