"""What a schema's guard costs on ModernBERT in float32, on one thread, with 64 prompt and 64 new slots."""

import json
import resource
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import compare, print_row, seconds

import unmasklab as ul
from unmasklab.pretrained.generation import constraint_guard
from unmasklab.pretrained.prediction import LogitsPrediction

PROMPT_SLOTS, NEW_SLOTS, STEPS = 64, 64, 4
PERSON = json.loads((Path(__file__).parent.parent / "examples/person.json").read_text())
SHORT = {"type": "string", "maxLength": 40}
SCHEMAS = {
    "five fields": PERSON,
    "two with maxLength 40": PERSON | {"properties": PERSON["properties"] | {"name": SHORT, "city": SHORT}},
}


def blank(model, slots):
    """The canvas, and its span."""
    codec = model.codec
    words = codec.encode("Ada, 36, is a married doctor in London. " * 9)
    prompt = (codec.opening + words)[: PROMPT_SLOTS - len(codec.closing)]
    return np.array([prompt + [model.mask_id] * slots + codec.closing]), slice(len(prompt), len(prompt) + slots)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def time_decodes(model):
    canvas, span = blank(model, NEW_SLOTS)
    plain = partial(ul.decode, model, ul.load_decoder("confidence", STEPS), canvas=canvas)
    plain()
    before = peak_megabytes()
    first = seconds(partial(constraint_guard, model, span, regex="a"), 1)
    print(f"{'the vocabulary and the kernels, once a model':<46}{first * 1e3:>12.3f} ms")
    for name, schema in SCHEMAS.items():
        build = partial(constraint_guard, model, span, json_schema=schema)
        print_row(f"{name}: compile / compile again", seconds(build, 1), seconds(build, 1), "")
        guarded, free = compare(partial(plain, guard=build()), plain, rounds=9, calls=(1, 1))
        added, grown = guarded / free - 1, peak_megabytes() - before
        verdict = "met" if added <= 0.1 and grown < 1000 else "MISSED"
        print_row("  decode with / without", guarded, free, f"{added:+.1%}, {grown:+.0f} MB  (10%, 1 GB: {verdict})")


def guarded_step(model, slots):
    """The guard's own share of a step, on logits that are made beforehand; and what compiling it took."""
    canvas, span = blank(model, slots)
    masked = canvas == model.mask_id
    logits = torch.randn(slots, model.vocab_size).index_fill(1, torch.tensor(model.mask_id), -torch.inf)
    build = partial(constraint_guard, model, span, json_schema=PERSON)
    compiling, guard, rng = seconds(build, 1), build(), np.random.default_rng(0)

    def step():
        prediction = guard.restrict(LogitsPrediction(logits, masked, model.mask_id), canvas)
        prediction.top_probabilities()
        prediction.draw(masked & (np.arange(canvas.shape[1]) % STEPS == 0), ul.Sampler(), rng)

    step()
    tracemalloc.start()
    step()
    # NumPy's arrays, the circuit, and the one copy of the logits that a step keeps in torch.
    size = tracemalloc.get_traced_memory()[1] + sum(part.nbytes for part in guard.engine.circuit[:4]) + logits.nbytes
    tracemalloc.stop()
    return step, compiling, size / 1e6


def time_spans(model, short=100, long=1000):
    (large, large_compile, large_size), (small, small_compile, small_size) = (
        guarded_step(model, slots) for slots in (long, short)
    )
    times = compare(large, small, rounds=5, calls=(1, 3))
    print_row(f"a step at {long} / {short} slots", *times, f"{times[0] / times[1]:.1f}×")
    print_row("  unrolling the circuit", large_compile, small_compile, f"{large_compile / small_compile:.1f}×")
    print(f"{'  memory':<46}{large_size:>12.1f} MB{small_size:>12.1f} MB   {large_size / small_size:.1f}×")


def main():
    torch.set_num_threads(1)
    model = ul.load_model("answerdotai/ModernBERT-base", device="cpu", dtype="float32")
    time_decodes(model)
    time_spans(model)


if __name__ == "__main__":
    main()
