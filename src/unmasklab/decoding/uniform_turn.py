"""One step of uniform-state diffusion, in which nothing is masked and every open slot may change."""

import numpy as np

from unmasklab.core.arrays import Canvases, Floats, SlotFlags, Table
from unmasklab.core.matrices import any_in_row
from unmasklab.core.sampling import token_law
from unmasklab.core.view import Step
from unmasklab.decoding.chance import Chance
from unmasklab.decoding.turn import Turn, Writes
from unmasklab.oracle.shortcuts import tokens_at


def noise_row(vocab_size: int, mask_id: int) -> Floats:
    """Every id but MASK is as likely."""
    return (np.arange(vocab_size) != mask_id) / (vocab_size - 1)


def drawn_at(where: SlotFlags, rows: Floats, chance: Chance) -> Writes:
    """A token for each true entry of `where`, from its own one of `rows`. The sampler has no say."""
    row, slot = np.nonzero(where)
    return Writes(row, slot, tokens_at(rows, 1 - chance.uniform(where.shape)[where]))


class UniformTurn(Turn):
    """Whatever a step asks for, it comes to a law for each slot of the next canvas. `law` follows the same table."""

    @property
    def writable(self) -> SlotFlags:
        return self.batch.open

    def writes(self, step: Step) -> Writes:
        row, slot, token = drawn_at(self.batch.open, self.next_chances(step)[self.batch.open], self.chance)
        changed = token != self.batch.canvas[row, slot]
        return Writes(row[changed], slot[changed], token[changed])

    def next_chances(self, step: Step) -> Table:
        """The probability of each token at each slot after `step`. The slots are independent."""
        vocab_size, tokens = self.setup.denoiser.vocab_size, self._settled_tokens(step)
        table = (tokens[:, :, None] == np.arange(vocab_size)).astype(np.float64)
        if (drawing := tokens == self.mask_id).any():
            table[drawing] = self._sampled_rows(step, drawing) if step.chances is None else step.chances[drawing]
        if step.remask is not None:
            table[step.remask] = noise_row(vocab_size, self.mask_id)
        return table

    def _settled_tokens(self, step: Step) -> Canvases:
        """The next canvas, with MASK where a token is yet to be drawn."""
        tokens = np.full_like(self.batch.canvas, self.mask_id) if step.tokens is None else step.tokens
        if self._drawn is not None and step.chances is None:
            tokens = np.where(tokens == self.mask_id, self._drawn, tokens)
        return np.where(step.reveal, tokens, self.batch.canvas)

    def _sampled_rows(self, step: Step, where: SlotFlags) -> Floats:
        if self._prediction is not None:
            return token_law(self._prediction.probabilities()[where], self.chance.sampler)
        # Rows that draw nothing pay for no pass.
        busy = any_in_row(where)
        prediction = self._call(self.batch.canvas[busy], busy, None if step.t is None else step.t[busy])
        return token_law(prediction.probabilities()[where[busy]], self.chance.sampler)
