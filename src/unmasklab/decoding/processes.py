"""The two kinds of diffusion. A process says how a canvas starts, and what a denoiser's row means."""

from math import inf

import numpy as np

from unmasklab.core.errors import InputError, match_name
from unmasklab.core.limits import MAX_TRACED_CHANGES
from unmasklab.core.protocols import Denoiser
from unmasklab.decoding.run import NOISE, Run
from unmasklab.decoding.state import Batch, Setup
from unmasklab.decoding.turn import Turn
from unmasklab.decoding.uniform_turn import UniformTurn, drawn_at, noise_row
from unmasklab.oracle.oracle import Oracle
from unmasklab.oracle.uniform_state import CAVEAT, TIMELESS, UniformStateOracle

TABLE_ENTRIES = 2**21


class Process:
    """Masked diffusion. A canvas starts masked, and a row says what a masked slot holds, given the revealed ones."""

    name = "masked"
    turn = Turn
    #: What must stand beside a verdict on this process, if anything.
    caveat = ""
    has_errors_in_nats = True
    #: Whether invalid samples count in a decoder's cost. Here a dead end cuts them short, which would look cheap.
    charges_invalid_samples = False
    #: The lines that `Run.taken_back` may have.
    most_taken_back: float = inf

    def denoiser_from(self, denoiser: Denoiser) -> Denoiser:
        """The denoiser whose rows mean what this process needs."""
        if isinstance(denoiser, UniformStateOracle):
            raise InputError(
                f"the denoiser {TIMELESS if denoiser.timeless else 'from Oracle.uniform_state'} is for the process "
                "uniform, not masked; choose that process, or the plain oracle"
            )
        return denoiser

    def check_draws(self, *, guarded: bool) -> None:
        """Refuse a way to draw tokens that this process cannot run."""

    def slots_in_a_batch(self, usual: int, vocab_size: int) -> int:
        return usual

    def stop_hopeless(self, denoiser: Denoiser, record: Run) -> None:
        """Make dead ends of the prompts without a completion, unless the first pass will."""

    def start_canvas(self, setup: Setup, batch: Batch, record: Run) -> None:
        """Turn a batch's masked canvas into its first one."""


class UniformProcess(Process):
    """A canvas starts as noise, and a row says what a slot held before the noise, given the whole canvas."""

    name = "uniform"
    turn = UniformTurn
    caveat = CAVEAT
    has_errors_in_nats = False
    charges_invalid_samples = True
    most_taken_back = MAX_TRACED_CHANGES

    def denoiser_from(self, denoiser: Denoiser) -> Denoiser:
        if isinstance(denoiser, UniformStateOracle):
            return denoiser
        if isinstance(denoiser, Oracle) and denoiser.gives_exact_rows():
            return denoiser.uniform_state()
        raise InputError(
            f"the process uniform runs on the exact oracle alone, and this {type(denoiser).__name__} predicts masked "
            f"slots; give the denoiser oracle or {TIMELESS}"
        )

    def check_draws(self, *, guarded: bool) -> None:
        if guarded:
            raise InputError("the process uniform takes no guard, since its canvases are noisy; leave the guard out")

    def slots_in_a_batch(self, usual: int, vocab_size: int) -> int:
        # A step holds several whole tables at once, and is slow enough that progress should show between batches.
        return min(usual // 8, TABLE_ENTRIES // vocab_size)

    def stop_hopeless(self, denoiser: Denoiser, record: Run) -> None:
        # They have no posterior, and their noise must not pass for an output.
        assert isinstance(denoiser, UniformStateOracle)
        has_masks = (record.tokens == record.mask_id).any(axis=1)
        record.dead_end[:] = has_masks & np.isneginf(denoiser.oracle.log_prob(record.tokens))

    def start_canvas(self, setup: Setup, batch: Batch, record: Run) -> None:
        rows = np.tile(noise_row(setup.denoiser.vocab_size, record.mask_id), (batch.open.sum(), 1))
        row, slot, token = drawn_at(batch.open, rows, setup.chance.of_rows(batch.samples))
        batch.canvas[row, slot], batch.masked[row, slot] = token, False
        record.tokens[batch.samples[row], slot], record.reveal_step[batch.samples[row], slot] = token, NOISE


PROCESSES = {process.name: process for process in (Process(), UniformProcess())}


def process_named(name: str) -> Process:
    return PROCESSES[match_name("process", name, PROCESSES)]
