"""Guesses at the canvases that a serial decoder will reach next, for one row. No guess can change its output.

Take `___`, whose slots come from left to right, with the drafts a, b and c. A chain of width 3 is `___`, `a__` and
`ab_`. A tree weighs each canvas by its chance: if the first draft has a risk of 0.5 and x as its second token, then
`a__` has 0.5 and `x__` 0.4, and each is taken before any canvas of less chance, such as its own children.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple

from unmasklab.core.arrays import Canvas

#: A tree leaves out the canvases that it gives a smaller chance of being reached.
LEAST_CHANCE = 0.05
#: Where a slot's first token proves wrong, the chance that its second is right.
SECOND_IS_RIGHT = 0.8
#: Where slots go by confidence, this many may come next, with odds that are their confidences to this power.
RIVALS, SHARPNESS = 4, 3


class Draft(NamedTuple):
    """What the last canvas said of one masked slot."""

    slot: int
    token: int
    second_token: int
    #: The estimated chance that the slot will not get `token`.
    risk: float
    confidence: float


def chain(canvas: Canvas, drafts: list[Draft], width: int) -> list[Canvas]:
    """Up to `width` canvases, of which the j-th holds the first j − 1 drafts."""
    canvases = [canvas]
    for draft in drafts[: min(width, len(drafts)) - 1]:
        canvases.append(_with(canvases[-1], draft.slot, draft.token))
    return canvases


def tree(canvas: Canvas, drafts: list[Draft], width: int, fixed_order: bool) -> list[Canvas]:
    """Up to `width` canvases, the likeliest to be reached. Paths that meet in one canvas add up their chances."""
    chosen: dict[bytes, Canvas] = {}
    waiting, heap = {canvas.tobytes(): (1.0, canvas, drafts)}, [(-1.0, canvas.tobytes())]
    while heap and len(chosen) < width and -heap[0][0] >= LEAST_CHANCE:
        key = heappop(heap)[1]
        if key in chosen:
            continue
        chance, chosen[key], left = waiting[key]
        if len(left) == 1:
            continue
        for index, token, share in _moves(left[: 1 if fixed_order else RIVALS]):
            child = _with(chosen[key], left[index].slot, token)
            total = chance * share + waiting.get(child.tobytes(), (0.0,))[0]
            waiting[child.tobytes()] = total, child, left[:index] + left[index + 1 :]
            heappush(heap, (-total, child.tobytes()))
    return list(chosen.values())


def _moves(rivals: list[Draft]) -> Iterator[tuple[int, int, float]]:
    """Each rival's index, with a token and the chance that this is the next move."""
    # A slot that lost a tie is likely to lose it again.
    odds = [1.0] + [
        0 if draft.confidence == before.confidence else (draft.confidence / rivals[0].confidence) ** SHARPNESS
        for before, draft in pairwise(rivals)
    ]
    for index, draft in enumerate(rivals):
        share = odds[index] / sum(odds)
        yield index, draft.token, share * (1 - draft.risk)
        yield index, draft.second_token, share * draft.risk * SECOND_IS_RIGHT


def _with(canvas: Canvas, slot: int, token: int) -> Canvas:
    changed = canvas.copy()
    changed[slot] = token
    return changed
