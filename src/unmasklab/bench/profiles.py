"""A user's schedule as numbers in the table, so that it can be drawn without its file."""

import zlib
from base64 import b64decode, b64encode

import numpy as np

from unmasklab.core.arrays import Floats
from unmasklab.core.errors import InputError
from unmasklab.decoders.schedules import Schedule

TIMES = np.linspace(0, 1, 9)


def profile_of(schedule: Schedule, slots: int) -> Floats:
    """pᵢ(t) at each of TIMES, as (time, slot)."""
    rows = (schedule.masked_probability(np.full(slots, t), np.arange(slots), np.full(slots, slots)) for t in TIMES)
    return np.array([np.broadcast_to(row, slots) for row in rows], float)


def spell_profile(profile: Floats) -> str:
    """Each chance as a byte, compressed, in base 64."""
    return b64encode(zlib.compress(np.rint(255 * profile).astype(np.uint8).tobytes())).decode()


def read_profile(text: str, slots: int) -> Floats:
    try:
        levels = zlib.decompressobj().decompress(b64decode(text), len(TIMES) * slots)
        return np.frombuffer(levels, np.uint8).reshape(len(TIMES), slots) / 255
    except (ValueError, zlib.error):
        raise InputError(f"masking_profile is {text!r:.40}, which no run wrote; empty that column") from None
