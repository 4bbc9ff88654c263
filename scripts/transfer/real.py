"""The measurements on real models. They resume: every pass is kept in results/transfer."""

import dbm
from pathlib import Path

import numpy as np
from texts import texts

import unmasklab as ul
from unmasklab.runtime.progress import progress_bar
from unmasklab.split.api import contenders_of, measure_span
from unmasklab.split.results import Split
from unmasklab.split.spans import Span
from unmasklab.split.store import SplitConditions, Text

RESULTS = Path("results/transfer")
KINDS = ("code", "prose")
CONTEXT = 5


def measure(name, part, count, decoders, span=6):
    """Every decoder, given with its steps, on `count` spans of a part of the texts. Code has the even numbers."""
    model, conditions = (
        ul.load_model(name),
        SplitConditions(model=name, span=span, context=CONTEXT, seed=0, refill=True),
    )
    contenders, entries = [contenders_of(spec, steps, span)[0] for spec, steps in decoders], []
    RESULTS.mkdir(parents=True, exist_ok=True)
    with (
        dbm.open(str(RESULTS / name.partition("/")[2]), "c") as seen,
        progress_bar(f"{name}, {part}", count) as advance,
    ):
        for number in range(count):
            window = window_of(model.codec, texts(KINDS[number % 2], part)[number // 2], number, span)
            entries.append(Text(text=number, tokens="", shown=[]))
            entries += measure_span(model, window, contenders, conditions, seen=seen)
            advance(1)
    return Split.of(conditions, entries)


def window_of(codec, text, number, span):
    """A span with its full context on both sides."""
    ids = codec.encode(text)
    first = np.random.default_rng([0, number]).integers(CONTEXT, len(ids) - span - CONTEXT + 1)
    tokens = codec.opening + ids[first - CONTEXT : first + span + CONTEXT] + codec.closing
    return Span(number, np.array(tokens), len(codec.opening) + CONTEXT, len(codec.opening) + CONTEXT + span)
