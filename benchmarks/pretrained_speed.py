"""What decoding adds to a pretrained model's forward passes, in time and in memory."""

from functools import partial
from statistics import median
from time import perf_counter

import numpy as np
import torch
from timing import TimedPasses, print_row
from torch.profiler import profile, record_function

import unmasklab as ul

MODEL, SLOTS, STEPS, ROUNDS = "answerdotai/ModernBERT-base", 128, 32, 3
MOST_TIME, MOST_MEMORY = 0.10, 1.5


class MarkedPasses(TimedPasses):
    """Each pass is also a span for the profiler."""

    def begin(self, *_):
        super().begin()
        self.span = record_function("pass").__enter__()

    def end(self, *_):
        self.span.__exit__(None, None, None)
        super().end()


def decode(model, steps):
    prompt = " word" * (SLOTS - len(model.codec.opening + model.codec.closing))
    decoder = ul.load_decoder("entropy", steps)
    assert ul.generate(model, prompt, decoder, max_new_tokens=SLOTS, early_exit=False).nfe == steps


def peak_bytes_between_passes(model):
    """The logits count too. In two steps, each draws for half of the slots at once, which takes the most."""
    with profile(profile_memory=True) as trace:
        decode(model, 2)
    events = sorted(trace.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    passes = [(event.start_ns(), event.end_ns()) for event in events if event.name() == "pass"]
    changes = [event for event in events if event.name() == "[memory]"]
    between = [not any(start <= event.start_ns() <= end for start, end in passes) for event in changes]
    return np.cumsum([event.nbytes() for event in changes])[between].max()


def verdict(value, most):
    return f"(at most {most:g}: {'met' if value <= most else 'MISSED'})"


def main():
    print(f"{'':<46}{'the rest':>15}{'the passes':>15}")
    for dtype in ("float32", "bfloat16"):
        model = ul.load_model(MODEL, device="cpu", dtype=dtype)
        timed = MarkedPasses(model.network, perf_counter)
        tensors = peak_bytes_between_passes(model) / (2 * SLOTS * model.vocab_size * getattr(torch, dtype).itemsize)
        rounds = [timed.outside_and_inside(partial(decode, model, STEPS)) for _ in range(ROUNDS)]
        outside, inside = map(median, zip(*rounds, strict=True))
        share = outside / inside
        print_row(f"{dtype}: entropy, {STEPS} steps", outside, inside, f"adds {share:.3f} {verdict(share, MOST_TIME)}")
        print(f"{dtype}: memory between passes is {tensors:.2f} logits tensors {verdict(tensors, MOST_MEMORY)}")


if __name__ == "__main__":
    main()
