"""A step of the loop over a large vocabulary, beside a plain one in LLaDA's style, in time and in peak memory.

The network only hands over logits that are already made, so all that is measured is the loop's own. Every slot is
masked and there is no prompt, which leaves us the least to skip.
"""

from itertools import product

import numpy as np
import torch
from timing import compare, print_row
from torch.profiler import profile

import unmasklab as ul

VOCAB, MASK, A_STEP, THETA, TARGET = 126_000, 125_999, 4, 0.9, 2


def plain_step(logits, canvas, name, sampled, block):
    """The softmax stays in the logits' dtype, which is the quickest of the published variants. Noise is float64."""
    if sampled:
        noise = torch.rand_like(logits, dtype=torch.float64)
        tokens = (logits.double().exp() / -noise.log()).argmax(dim=-1)
    else:
        tokens = logits.argmax(dim=-1)
    probabilities = logits.softmax(dim=-1)
    if sampled and name != "llada":
        confidence = probabilities.amax(dim=-1)
    else:
        confidence = probabilities.gather(-1, tokens[..., None])[..., 0]
    confidence = confidence.masked_fill(canvas != MASK, -torch.inf)
    confidence[:, block:] = -torch.inf
    reveal = confidence >= THETA if name == "threshold" else torch.zeros_like(canvas, dtype=torch.bool)
    reveal.scatter_(1, confidence.topk(1 if name == "threshold" else A_STEP).indices, True)
    return torch.where(reveal, tokens, canvas).numpy()


def peak_megabytes(work):
    """Of tensors, beyond the network's logits."""
    with profile(profile_memory=True) as trace:
        work()
    events = sorted(trace.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return np.cumsum([event.nbytes() for event in events if event.name() == "[memory]"]).max() / 1e6


def measure(logits, name, sampler, block):
    slots = logits.shape[1]
    canvas = torch.full((1, slots), MASK)
    denoiser = ul.as_denoiser(lambda _: logits, mask_id=MASK, vocab_size=VOCAB)
    decoder = ul.load_decoder(f"{name}:block={block}", slots // A_STEP)
    state = ul.start(denoiser, decoder, canvas=canvas, sampler=sampler)

    def ours():
        return ul.step(state).tokens

    def theirs():
        return plain_step(logits, canvas, name, sampler != "greedy", block)

    # In bfloat16 the plain step's confidences tie.
    if sampler == "greedy" and logits.dtype == torch.float32:
        assert (ours() == theirs()).all()
    times, peaks = compare(ours, theirs, rounds=3, calls=(1, 1)), [peak_megabytes(work) for work in (ours, theirs)]
    ratio = times[1] / times[0]
    verdict = "met" if ratio >= TARGET and peaks[0] <= peaks[1] else "MISSED"
    work = f"{name}, {sampler}, blocks of {block}"
    print_row(work, *times, f"{ratio:5.1f}×, {peaks[0]:.0f} MB to {peaks[1]:.0f} (at least {TARGET}×: {verdict})")


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for slots, dtype in product((256, 1024), (torch.float32, torch.bfloat16)):
        print(f"{f'{slots} slots in {dtype}':<46}{'ours':>15}{'plain':>15}")
        logits = torch.randn(1, slots, VOCAB).mul_(6).to(dtype)
        logits[:, :, MASK] = -50
        for name in ("confidence", "llada", "threshold"):
            measure(logits, name, "greedy", slots)
            if slots == 256:
                measure(logits, name, "categorical", slots)
        measure(logits, "llada", "greedy", 32)


if __name__ == "__main__":
    main()
