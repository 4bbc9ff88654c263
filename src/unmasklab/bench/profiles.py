"""A user's schedule as numbers in the table, so that it can be drawn without its file."""

import zlib
from base64 import b64decode, b64encode

import numpy as np

from unmasklab.bench.cell import Cell
from unmasklab.core.arrays import Floats
from unmasklab.core.errors import InputError
from unmasklab.decoders.schedules import Schedule
from unmasklab.decoders.specs import BUILT_IN

TIMES = np.linspace(0, 1, 9)


def profile_of(schedule: Schedule, slots: int) -> Floats:
    """pᵢ(t) at each of TIMES, as (time, slot)."""
    return schedule.probability_at(TIMES[:, None], np.arange(slots), slots)


def profile_column(cell: Cell) -> str | None:
    """None unless the cell's decoder is a user's schedule."""
    with cell.explaining_errors():
        decoder = cell.load_decoder()
        if isinstance(decoder, Schedule) and type(decoder) not in BUILT_IN.values():
            return spell_profile(profile_of(decoder, cell.length + 2))
    return None


def spell_profile(profile: Floats) -> str:
    """Each chance as a byte, compressed, in base 64."""
    return b64encode(zlib.compress(np.rint(255 * profile).astype(np.uint8).tobytes())).decode()


def read_profile(text: str, slots: int) -> Floats:
    try:
        levels = zlib.decompressobj().decompress(b64decode(text), len(TIMES) * slots)
        return np.frombuffer(levels, np.uint8).reshape(len(TIMES), slots) / 255
    except (ValueError, zlib.error):
        raise InputError(f"masking_profile is {text!r:.40}, which no run wrote; empty that column") from None
