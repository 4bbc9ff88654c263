"""What each cache costs on ModernBERT, beside what revealing together costs. Half of the spans are code."""

from texts import texts

import unmasklab as ul
from unmasklab.split.api import contenders_of, measure_span
from unmasklab.split.results import Split, with_error
from unmasklab.split.spans import span_of_text
from unmasklab.split.store import SplitConditions, Text

MODEL, DECODER, SPANS, SPAN, CONTEXT, STEPS = "answerdotai/ModernBERT-base", "confidence:block=4", 48, 8, 16, 4


def main():
    # The passes without a cache are the same for both.
    model, seen = ul.load_model(MODEL), {}
    for cache in ("prefix", "dual"):
        conditions = SplitConditions(model=MODEL, span=SPAN, context=CONTEXT, seed=0, refill=False, cache=cache)
        entries = []
        for number in range(SPANS):
            text = texts(("code", "prose")[number % 2], "fresh")[number // 2]
            span = span_of_text(model, text, number, SPAN, CONTEXT, seed=0)
            entries.append(Text(text=number, tokens="", shown=[]))
            entries += measure_span(model, span, contenders_of(DECODER, STEPS, SPAN), conditions, seen=seen)
        split = Split.of(conditions, entries)
        (row,) = split.summary().to_dicts()
        print(cache, *(f"{score} {with_error(row, score)}" for score in split.nats), sep="   ", flush=True)


if __name__ == "__main__":
    main()
