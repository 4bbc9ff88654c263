"""`gamma=auto`: how much entropy an imperfect denoiser leaves in the slots that the canvas has settled."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from unmasklab.core.arrays import Floats, SlotFloats, settle
from unmasklab.core.view import View
from unmasklab.decoders.options import or_auto

Gamma = Annotated[Annotated[float, Field(ge=0)] | Literal["auto"], or_auto("a number of at least 0")]
#: Noise is told from real doubt by a jump of this factor between the sorted entropies.
JUMP = 4
#: No entropy above this is noise. It is that of a 5% chance of another token.
MOST_NOISE = 0.2


def noise_level(view: View, entropy: SlotFloats) -> Annotated[Floats, "row 1"]:
    """The entropy below the highest jump, or else the lowest one. 0 where that is too high, and for the exact oracle.

    Real doubt shades off gradually from slot to slot, while settled slots lie together far below it. A fair coin
    stands above the highest slot, so that a row in which all are settled has a jump too.
    """
    if view.exact:
        return np.zeros((len(entropy), 1))
    rising = np.sort(np.where(view.masked, settle(entropy), np.inf).clip(max=np.log(2)), axis=1)
    before_jump = np.diff(rising, axis=1, append=np.log(2)) > (JUMP - 1) * rising
    before_jump[:, 0] = True
    return np.where(before_jump & (rising <= MOST_NOISE), rising, 0).max(axis=1, keepdims=True)
