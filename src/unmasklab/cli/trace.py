"""One sample's unmasking, step by step."""

from collections.abc import Iterator

import numpy as np

from unmasklab.core.arrays import Bools
from unmasklab.decoding.run import Run
from unmasklab.metrics.blame import assign_blame
from unmasklab.oracle.oracle import Oracle
from unmasklab.targets.vocabulary import MASK


def trace(oracle: Oracle, run: Run) -> Iterator[str]:
    """The lines for the first invalid sample, or for the first sample if all are valid."""
    return _denoising(oracle, run.traced_part()) if run.process == "uniform" else _unmasking(oracle, run)


def _denoising(oracle: Oracle, run: Run) -> Iterator[str]:
    """A noisy canvas is seldom valid, so no one step is to blame."""
    if not len(run.tokens):
        yield "Even one sample changed too many tokens to show; take fewer steps."
        return
    valid = oracle.is_valid(run.tokens)
    index = int(np.argmin(valid))
    yield f"Sample {index}, {'valid' if valid[index] else 'invalid'}. Step 0 is noise. ¶ is EOS, ░ is PAD, ¤ any other."
    for step in np.union1d([0], run.taken_back[run.taken_back[:, 0] == index, 4]):
        yield f"step {step:>4}  " + "".join(oracle.grammar.vocabulary.marks(run.canvas_after(step)[index, 1:]))


def _unmasking(oracle: Oracle, run: Run) -> Iterator[str]:
    blame = assign_blame(oracle, run)
    index = int(np.argmax(blame.fatal_step > 0))
    fatal, vocabulary = blame.fatal_step[index], oracle.grammar.vocabulary
    yield f"Sample {index}, {'invalid' if fatal >= 0 else 'valid'}. · is masked, ¶ is EOS, ░ is PAD."
    steps = np.union1d(run.reveal_step[index], run.taken_back[run.taken_back[:, 0] == index, 3:])
    for step in steps[steps > 0]:
        before, after = (run.canvas_after(moment)[index, 1:] for moment in (step - 1, step))
        marks = vocabulary.marks(after)
        yield f"step {step:>4}  " + "".join(marks)
        if (taken := (before != after) & (before != MASK)).any():
            yield " took back " + _under(marks, taken, "x")
        if step == fatal:
            by_denoiser = blame.on_denoiser[index]
            written = (before != after) & (after != MASK)
            yield "  killed   " + _under(marks, blame.impossible[index, 1:] if by_denoiser else written, "^")
            yield (
                "           The denoiser's fault: no valid string has the marked token there."
                if by_denoiser
                else "           The sampler's fault: each of these tokens was possible alone, but not all together."
            )


def _under(marks: list[str], flags: Bools, sign: str) -> str:
    return "".join((sign if flag else "").ljust(len(mark)) for mark, flag in zip(marks, flags, strict=True))
