"""One sample's unmasking, step by step."""

from collections.abc import Iterator

import numpy as np

from unmasklab.decoding.run import Run
from unmasklab.grammars.vocabulary import MASK
from unmasklab.metrics.blame import assign_blame
from unmasklab.oracle.oracle import Oracle


def trace(oracle: Oracle, run: Run) -> Iterator[str]:
    """The lines for the first invalid sample, or for the first sample if all are valid."""
    blame = assign_blame(oracle, run)
    index = int(np.argmax(blame.fatal_step > 0))
    tokens, steps, fatal = run.tokens[index, 1:], run.reveal_step[index, 1:], blame.fatal_step[index]
    yield f"Sample {index}, {'invalid' if fatal > 0 else 'valid'}. · is masked, ¶ is EOS, ░ is PAD."
    for step in np.unique(steps[steps > 0]):
        yield f"step {step:>4}  " + "".join(oracle.grammar.vocabulary.marks(np.where(steps > step, MASK, tokens)))
        if step == fatal:
            by_denoiser = blame.on_denoiser[index]
            yield "  killed   " + "".join(
                np.where(blame.impossible[index, 1:] if by_denoiser else steps == step, "^", " ")
            )
            yield (
                "           The denoiser's fault: no valid string has the marked token there."
                if by_denoiser
                else "           The sampler's fault: each of these tokens was possible alone, but not all together."
            )
