"""A split's tables, and its texts with each token shaded by what it cost."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from unmasklab.report.templating import PAGE, TEMPLATES
from unmasklab.split.results import Split, label, with_error
from unmasklab.split.store import Cost, Text

PAGE_FILE = "split.html"
#: A page shows about this many tokens, and at least one text.
TOKENS_SHOWN = 6_000
#: The cost, in nats, that gets the strongest shade.
FULL_SHADE = 5


def split_section(folder: Path) -> Markup:
    """The report's section on the split that is stored in `folder`."""
    return _section(Split.read(folder))


def write_split_page(split: Split, path: Path) -> None:
    PAGE.write(path, TEMPLATES.get_template("split_page.html").render(section=_section(split)).encode())


def _section(split: Split) -> Markup:
    section = TEMPLATES.get_template("split.html").render(
        conditions=split.conditions,
        spans=len(split.texts),
        scores=(*split.nats, *split.written),
        tables=[scores for scores in (split.nats, split.written) if scores],
        summary=split.summary().sort("parallel_nll", "output_nll", nulls_last=True, maintain_order=True).to_dicts(),
        differences=split.against_first(),
        texts=list(_costliest_texts(split)),
        full_shade=FULL_SHADE,
        shade=lambda nats: f"{np.clip(nats / FULL_SHADE, -1, 1):.2f}",
        label=label,
        with_error=with_error,
    )
    return Markup(section)


def _costliest_texts(split: Split) -> Iterator[dict[str, Any]]:
    by_text = zip(split.texts, zip(*split.costs.values(), strict=True), strict=True)
    room = TOKENS_SHOWN
    for text, costs in sorted(by_text, key=lambda pair: -sum(cost.sampling_cost or 0 for cost in pair[1])):
        lines = [
            {"label": label(cost.decoder, cost.steps), "cost": cost.sampling_cost, "tokens": _tokens(text, cost)}
            for cost in costs
            if cost.parallel
        ]
        outputs = [(label(cost.decoder, cost.steps), output) for cost in costs if (output := split.output_of(cost))]
        yield {
            "own": "".join(text.shown[1:-1]),
            "outputs": outputs,
            "number": text.text + 1,
            "before": text.shown[0],
            "after": text.shown[-1],
            "lines": lines,
        }
        room -= sum(len(cost.step) for cost in costs)
        if room <= 0:
            return


def _tokens(text: Text, cost: Cost) -> list[dict[str, Any]]:
    # A schedule's empty steps make no pass.
    passes = np.unique(cost.step, return_inverse=True)[1] + 1
    return [
        {
            "text": piece.replace("\n", "↵").replace("\t", "⇥") or "·",
            "turn": turn,
            "parallel": parallel,
            "serial": serial,
        }
        for piece, turn, parallel, serial in zip(
            text.shown[1:], passes, cost.parallel or (), cost.serial or (), strict=False
        )
    ]
