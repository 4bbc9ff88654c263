"""Which decodes give each row the same result whatever rows stand beside it, so that rows can share their work.

Only the oracle and the package's own decoders are trusted with that, and of their subclasses only plain schedules.
"""

from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.decoders.adaptive import Autoregressive, EntropyBounded, Threshold
from unmasklab.decoders.schedules import Schedule
from unmasklab.decoders.top_k import Confidence, Entropy, Halton, Margin
from unmasklab.decoding.loop import Progress
from unmasklab.oracle.oracle import Oracle

_WITHOUT_CHANCE = (Autoregressive, EntropyBounded, Threshold, Confidence, Entropy, Halton, Margin)


def chooses_by_canvas(denoiser: Denoiser, decoder: Decoder) -> bool:
    """Whether equal canvases get the same choice of slots. One row can then stand for all that equal it."""
    return _is_plain(denoiser, decoder) and type(decoder) in _WITHOUT_CHANCE and decoder.ties != "random"


def draws_row_by_row(denoiser: Denoiser, decoder: Decoder) -> bool:
    """Whether each row's random choices are all made before the next row's. Rows at the end then change no other."""
    return _is_plain(denoiser, decoder) and isinstance(decoder, Schedule) and decoder.follows_p_alone()


def _is_plain(denoiser: Denoiser, decoder: Decoder) -> bool:
    # Whether a canvas is cut into blocks depends on the widest one in its batch.
    return type(denoiser) is Oracle and decoder.block is None


def in_proportion(progress: Progress | None, rows: int, samples: int) -> Progress | None:
    """For a decode of `rows` that stand for `samples`, which are what `progress` counts."""
    if progress is None:
        return None
    done = 0

    def advance(more: int) -> None:
        nonlocal done
        progress((done + more) * samples // rows - done * samples // rows)
        done += more

    return advance
