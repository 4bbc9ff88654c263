"""Which step killed an invalid sample, and who is at fault for it."""

from dataclasses import dataclass

import numpy as np

from unmasklab.core.arrays import Bools, Ints
from unmasklab.decoding.run import Run
from unmasklab.oracle.oracle import Oracle
from unmasklab.targets.vocabulary import MASK


@dataclass(frozen=True)
class Blame:
    #: For each sample, the first step from which on it had no completion; -1 where there is none.
    fatal_step: Ints
    #: (sample, slot): tokens of the fatal step that were impossible even alone.
    impossible: Bools

    @property
    def on_denoiser(self) -> Bools:
        return np.asarray(self.impossible.any(axis=1))

    @property
    def on_sampler(self) -> Bools:
        return (self.fatal_step > 0) & ~self.on_denoiser


def assign_blame(oracle: Oracle, run: Run) -> Blame:
    failed = np.isneginf(oracle.log_count(run.tokens))

    def is_dead(step: Ints) -> Bools:
        dead = np.zeros(len(failed), bool)
        dead[failed] = np.isneginf(oracle.log_count(run.canvas_after(step)[failed]))
        return dead

    alive, dead = np.full(len(failed), -1), np.where(failed, run.steps_run, -1)
    while (searching := dead - alive > 1).any():
        # Unless tokens are taken back a dead end stays one, so halving finds the step.
        middle = dead - 1 if len(run.taken_back) else (alive + dead + 1) // 2
        found = is_dead(middle)
        alive, dead = np.where(searching & ~found, middle, alive), np.where(searching & found, middle, dead)
    before, after = run.canvas_after(dead - 1)[failed], run.canvas_after(dead)[failed]
    changed = (before != after) & (dead[failed] > 0)[:, None]
    impossible = np.zeros(run.tokens.shape, bool)
    impossible[failed] = np.isneginf(oracle(np.where(changed, MASK, before)).log_prob(np.where(changed, after, MASK)))
    return Blame(dead, impossible)
