"""The coupled draw against the plain one on real models. From the repository's root:

    PYTHONPATH=scripts/transfer python scripts/coupling/models.py [code prose decoders refill]

Each study writes a row for each span and setting to results/coupling. Every pass is kept there too, so a run resumes.
The scores are `split`'s, less the serial order, which would take 16 more passes a span.
"""

import json
import pickle
import sys
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from corpus import corpus
from texts import texts

import unmasklab as ul
from unmasklab.coupling.samplers import coupled
from unmasklab.coupling.states import LISTED
from unmasklab.decoding.forced import Forced
from unmasklab.runtime.progress import progress_bar
from unmasklab.split.memo import Memo
from unmasklab.split.spans import Span

RESULTS = Path("results/coupling")
MODERNBERT, ROBERTA = "answerdotai/ModernBERT-base", "FacebookAI/roberta-base"
SPAN, CONTEXT, WORDS = 16, 32, 60
#: The least context on each side. A piece of prose is too short for the whole.
LEAST = {"code": CONTEXT, "prose": 24}
DECODERS, BUDGETS = ("confidence", "spaced", "halton", "left"), (1, 2, 4, 8)


class ListingMemo(Memo):
    """Also keeps each slot's likeliest tokens, so that all counts share a pass."""

    def __call__(self, canvas, t):
        prediction, masked, key = super().__call__(canvas, t), canvas == self.mask_id, canvas.tobytes()
        if key not in self.seen:
            self.seen[key] = prediction.shortlist(masked, ul.Sampler(), LISTED + 1, self.mask_id)
        prediction.shortlist = lambda where, *_: tuple(part[where[masked]] for part in self.seen[key])
        return prediction


def sampler_for(model, counts):
    """`counts` is "context", or a kind of text."""
    if counts == "context":
        return coupled(ul.Sampler(couple=counts), model)
    if not (file := RESULTS / f"{counts}.jsonl").exists():
        for kind, found in corpus().items():
            file.with_stem(kind).write_text("".join(json.dumps({"text": text}) + "\n" for text in found))
    return coupled(ul.Sampler(couple=file), model)


def windows(codec, kind, parts):
    encoded = (codec.encode(text) for part in parts for text in texts(kind, part, WORDS))
    for number, ids in enumerate(ids for ids in encoded if len(ids) >= SPAN + 2 * LEAST[kind]):
        margin = min(CONTEXT, (len(ids) - SPAN) // 2)
        first = np.random.default_rng([0, number]).integers(margin, len(ids) - SPAN - margin + 1)
        before = codec.opening + ids[:first][-CONTEXT:]
        tokens = before + ids[first : first + SPAN + CONTEXT] + codec.closing
        yield Span(number, np.array(tokens), len(before), len(before) + SPAN)


def likelihood(memo, window, spec, steps, sampler):
    """The span's `parallel_nll`, plain and coupled, over the same steps."""
    forced = Forced(memo, ul.load_decoder(spec, steps), window.tokens[None], window.number, sampler)
    forced.follow(window.canvas(memo.mask_id)[None])
    return {"plain": -forced.log_q.sum(), "coupled": -(forced.log_q + forced.gains).sum()}


def refill(memo, window, spec, steps, sampler):
    """The right tokens of a greedy refill, and those that repeat the one before them."""
    greedy, hidden = sampler.model_copy(update={"name": "greedy"}), slice(window.first, window.last)
    run = ul.decode(memo, ul.load_decoder(spec, steps), canvas=window.canvas(memo.mask_id), sampler=greedy)
    filled, truth = run.tokens[0, hidden], window.tokens[hidden]
    doubled, truly = ((np.diff(tokens) == 0).sum() for tokens in (filled, truth))
    return {"right": (filled == truth).sum(), "doubled": doubled, "truly_doubled": truly}


def measure(study, score, name, kind, parts, count, decoders, counts):
    folder, model, rows = RESULTS / f"{name.partition('/')[2]}-{kind}", ul.load_model(name), []
    folder.mkdir(parents=True, exist_ok=True)
    samplers = {each: ul.Sampler() if each == "none" else sampler_for(model, each) for each in counts}
    chosen = list(windows(model.codec, kind, parts))[:count]
    with progress_bar(study, len(chosen)) as advance:
        for window in chosen:
            file = folder / f"{window.number}.pickle"
            memo = ListingMemo(model, window.tokens, pickle.loads(file.read_bytes()) if file.exists() else {})
            for (spec, steps), each in product(decoders, counts):
                setting = {"span": window.number, "decoder": spec, "steps": steps, "counts": each}
                rows.append(setting | score(memo, window, spec, steps, samplers[each]))
            (unfinished := file.with_suffix(".part")).write_bytes(pickle.dumps(memo.seen))
            unfinished.replace(file)
            pl.DataFrame(rows).write_csv(RESULTS / f"{study}.csv")
            advance(1)


ALL_COUNTS = ["code", "prose", "context"]
STUDIES = {
    "code": (likelihood, MODERNBERT, "code", ["fresh"], 120, [("confidence", 4)], ALL_COUNTS),
    "prose": (likelihood, MODERNBERT, "prose", ["held_out", "fresh"], 80, [("confidence", 4)], ALL_COUNTS),
    "decoders": (likelihood, ROBERTA, "code", ["held_out"], 40, list(product(DECODERS, BUDGETS)), ["code"]),
    "refill": (refill, ROBERTA, "code", ["held_out"], 40, [("confidence", n) for n in (1, 2, 4)], ["none", "code"]),
}

if __name__ == "__main__":
    for study in sys.argv[1:] or STUDIES:
        measure(study, *STUDIES[study])
