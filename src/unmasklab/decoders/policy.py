"""The rule of an adaptive plan: a small network that scores each unsure slot from the denoiser's rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unmasklab.core.arrays import Bools, Floats, Ints, settle
from unmasklab.core.view import View

Singles = NDArray[np.float32]
#: A slot sees this many neighbours on either side.
REACH = 2
WINDOW = 2 * REACH + 1


class SlotStanding(NamedTuple):
    """Where a slot stands among the unsure ones of its row. Stored plans hold weights in this order."""

    slot_is_odd: ArrayLike
    place_in_canvas: ArrayLike
    rank_is_odd: ArrayLike
    place_among_unsure: ArrayLike
    is_first: ArrayLike
    is_last: ArrayLike
    log_count: ArrayLike
    inverse_count: ArrayLike
    share_of_same_parity: ArrayLike
    log_total_entropy: ArrayLike
    entropy_less_highest: ArrayLike
    has_highest_entropy: ArrayLike
    log_gap_before: ArrayLike
    log_gap_after: ArrayLike
    gap_before_is_odd: ArrayLike
    gap_after_is_odd: ArrayLike


class Candidates(NamedTuple):
    """The unsure slots of one step, flat and in row order."""

    row: Ints
    slot: Ints
    features: Singles


class Policy(NamedTuple):
    """score = prior[step, slot] + out · relu(features @ hidden + shift[step]). Steps count from 0 here."""

    prior: Singles
    hidden: Singles
    shift: Singles
    out: Singles

    def activations(self, candidates: Candidates, step: int) -> Singles:
        return np.maximum(candidates.features @ self.hidden + self.shift[step], 0)

    def scores(self, candidates: Candidates, step: int, activations: Singles) -> Singles:
        return self.prior[step, candidates.slot] + activations @ self.out

    def widened(self, ids: list[int], vocab_size: int) -> "Policy":
        """For a larger vocabulary, in which token i has become `ids[i]`. The new tokens weigh nothing."""
        by_summary, by_neighbour = np.split(self.hidden, [len(SlotStanding._fields)])
        old = by_neighbour.reshape(WINDOW, 2 + len(ids), -1)
        new = np.zeros((WINDOW, 2 + vocab_size, old.shape[2]), np.float32)
        new[:, :2], new[:, 2 + np.array(ids)] = old[:, :2], old[:, 2:]
        return self._replace(hidden=np.vstack([by_summary, *new]))


def feature_count(vocab_size: int) -> int:
    return len(SlotStanding._fields) + WINDOW * (vocab_size + 2)


def find_candidates(view: View, entropy: Floats, unsure: Bools) -> Candidates:
    row, slot = np.nonzero(unsure)
    entropy = entropy * unsure
    summaries = np.array(_summarise(entropy, unsure, row, slot), np.float32).T
    return Candidates(row, slot, np.hstack([summaries, _neighbours(view, entropy, unsure, row, slot)]))


def _summarise(entropy: Floats, unsure: Bools, row: Ints, slot: Ints) -> SlotStanding:
    count, rank = unsure.sum(axis=1)[row], (unsure.cumsum(axis=1) - 1)[row, slot]
    gap_before = np.where(rank > 0, slot - np.roll(slot, 1), 0)
    gap_after = np.roll(gap_before, -1)
    by_parity = np.stack([unsure[:, parity::2].sum(axis=1) for parity in (0, 1)])
    return SlotStanding(
        slot_is_odd=slot % 2,
        place_in_canvas=slot / unsure.shape[1],
        rank_is_odd=rank % 2,
        place_among_unsure=rank / count,
        is_first=rank == 0,
        is_last=rank == count - 1,
        log_count=np.log(count),
        inverse_count=1 / count,
        share_of_same_parity=by_parity[slot % 2, row] / count,
        log_total_entropy=np.log1p(entropy.sum(axis=1))[row],
        entropy_less_highest=entropy[row, slot] - entropy.max(axis=1)[row],
        has_highest_entropy=settle(entropy).argmax(axis=1)[row] == slot,
        log_gap_before=np.log1p(gap_before),
        log_gap_after=np.log1p(gap_after),
        gap_before_is_odd=gap_before % 2,
        gap_after_is_odd=gap_after % 2,
    )


def _neighbours(view: View, entropy: Floats, unsure: Bools, row: Ints, slot: Ints) -> Singles:
    """For each slot of the window: its entropy, whether it is unsure, and its row. Past the canvas, zeros."""
    table = view.prediction.probabilities()
    rows = np.where(view.masked[:, :, None], table, view.canvas[:, :, None] == np.arange(table.shape[2]))
    described = np.concatenate([entropy[:, :, None], unsure[:, :, None], rows], axis=2, dtype=np.float32)
    padded = np.pad(described, ((0, 0), (REACH, REACH), (0, 0)))
    return padded[row[:, None], slot[:, None] + np.arange(WINDOW)].reshape(len(row), WINDOW * padded.shape[2])
