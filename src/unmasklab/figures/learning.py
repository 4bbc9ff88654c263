"""A training run's curves."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unmasklab.bench.table import Row
from unmasklab.figures.style import SHARE_LIMITS, blank_figure

RATES = {"rule1": "o", "rule2": "s", "both": "^", "format": "v"}
LOGGED = ["epoch", "loss", "validation_loss", *RATES, "accuracy", "distinct"]


def learning_curves(history: Sequence[Row], holds_out: bool) -> Figure:
    figure, epochs, last = blank_figure(), [row["epoch"] for row in history], history[-1]
    losses, rates = figure.subplots(1, 2)
    validation = "held-out strings" if holds_out else "fixed draws"
    for name, label in (("loss", "training"), ("validation_loss", validation)):
        losses.plot(epochs, [row[name] for row in history], marker="o", label=label)
    losses.set(xlabel="epoch", ylabel="nats a string", title="loss")
    for name, marker in RATES.items():
        rates.plot(epochs, [row[name] for row in history], marker=marker, fillstyle="none", label=name)
    rates.set(xlabel="epoch", ylabel="share", ylim=SHARE_LIMITS, title=f"{last['prompts']} prompts, {last['decoder']}")
    for ax in (losses, rates):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.legend()
    return figure
