"""Counts of tokens that stand close together, and their file."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from unmasklab.core.arrays import Canvases, Floats, Ints
from unmasklab.core.errors import InputError, check_version
from unmasklab.core.limits import MAX_ARRAY_BYTES
from unmasklab.coupling.spelling import Spelling
from unmasklab.runtime.files import digest, read_bytes
from unmasklab.runtime.outputs import FileKind
from unmasklab.runtime.progress import progress_bar

FORMAT, VERSION = "unmasklab pairs", 1
ZIP_MARK = b"PK\x03\x04"
#: Tokens up to this many slots apart make a pair.
FURTHEST = 2
#: Texts are counted in lots of about this many characters.
LOT = 2**19
#: How often one text may count. Within this range no lift overflows.
FEWEST_TIMES, MOST_TIMES = 1e-20, 1e20


@dataclass(frozen=True, eq=False)
class PairCounts:
    #: Each pair that occurs, once, in rising order: how many slots apart its tokens are, and their ids.
    pairs: Annotated[Ints, "pair 3"]
    counts: Annotated[Floats, "pair"]
    #: The fingerprint of the tokenizer or alphabet, and its number of ids.
    spelling: str
    size: int

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.pairs.astype("<i8").tobytes() + self.counts.astype("<f8").tobytes())

    def as_file(self) -> bytes:
        file = io.BytesIO()
        arrays: dict[str, Any] = {"pairs": self.pairs.astype(np.int32), "counts": self.counts, "size": self.size}
        np.savez_compressed(file, format=FORMAT, format_version=VERSION, spelling=self.spelling, **arrays)
        return file.getvalue()


NO_COUNTS = PairCounts(np.zeros((0, 3), np.int64), np.zeros(0), "", 0)


def count(texts: Sequence[str], times: Floats, spelling: Spelling, place: object) -> PairCounts:
    """Each text counts its entry of `times`. No pair reaches from one text into the next."""
    found = []
    with progress_bar("texts counted", len(texts)) as advance:
        for lot in _lots(texts):
            rows = _encoded(texts, lot, spelling, place)
            tokens = np.fromiter(chain.from_iterable(rows), np.int64)
            text = np.repeat(np.arange(lot.start, lot.stop), list(map(len, rows)))
            found.append(_pairs_in(tokens, text, times, spelling.size))
            advance(len(rows))
    keys, weights = map(np.concatenate, zip(*found, strict=True))
    if not len(keys):
        raise InputError(f"no text of {place} has two tokens, so there is no pair to count")
    return _tallied(*_summed(keys, weights), spelling)


def count_canvases(canvases: Canvases, spelling: Spelling) -> PairCounts:
    tokens, text = canvases.ravel().astype(np.int64), np.arange(len(canvases)).repeat(canvases.shape[1])
    return _tallied(*_pairs_in(tokens, text, np.ones(len(canvases)), spelling.size), spelling)


def _pairs_in(tokens: Ints, text: Ints, times: Floats, size: int) -> tuple[Ints, Floats]:
    """The key of each distinct pair, and its count. `text` says which text each token is of."""
    keys, weights = [], []
    for distance in range(1, FURTHEST + 1):
        keys.append((distance * size + tokens[:-distance]) * size + tokens[distance:])
        weights.append(np.where(text[:-distance] == text[distance:], times[text[distance:]], 0))
    return _summed(np.concatenate(keys), np.concatenate(weights))


def _tallied(keys: Ints, counts: Floats, spelling: Spelling) -> PairCounts:
    pairs = np.column_stack(np.unravel_index(keys, (FURTHEST + 1, spelling.size, spelling.size)))
    return PairCounts(pairs, counts, spelling.fingerprint, spelling.size)


def _lots(texts: Sequence[str]) -> Iterator[slice]:
    numbers = np.cumsum([len(text) + 1 for text in texts]) // LOT
    cuts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(texts)]
    return map(slice, cuts, cuts[1:])


def _encoded(texts: Sequence[str], lot: slice, spelling: Spelling, place: object) -> list[list[int]]:
    try:
        return spelling.encode(list(texts[lot]))
    except InputError as error:
        if lot.stop - lot.start == 1:
            raise InputError(f"text {lot.stop} of {place} {error}") from None
    # Halving finds the text that is at fault.
    middle = (lot.start + lot.stop) // 2
    halves = slice(lot.start, middle), slice(middle, lot.stop)
    return [row for half in halves for row in _encoded(texts, half, spelling, place)]


def _summed(keys: Ints, weights: Floats) -> tuple[Ints, Floats]:
    distinct, kinds = np.unique(keys[weights > 0], return_inverse=True)
    return distinct, np.bincount(kinds, weights[weights > 0], len(distinct)).astype(np.float64)


def parse_counts(content: bytes, place: object) -> PairCounts:
    try:
        stored = _arrays_in(content, place)
        if stored["format"].item() == FORMAT:
            check_version(place, stored["format_version"].item(), VERSION)
            pairs, counts = stored["pairs"].astype(np.int64, casting="safe"), stored["counts"].astype(np.float64)
            found = PairCounts(pairs, counts, str(stored["spelling"]), int(stored["size"].item()))
            if _is_sound(found):
                return found
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, MemoryError, RuntimeError, TypeError, ValueError):
        pass
    raise InputError(f"{place} is damaged, cut short, or not from count_pairs; count the texts again")


def _arrays_in(content: bytes, place: object) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_ARRAY_BYTES:
            raise InputError(f"{place} unpacks to more than the limit of {MAX_ARRAY_BYTES:,} bytes")
        # Reading an entry whole checks its checksum.
        entries = {name.removesuffix(".npy"): io.BytesIO(archive.read(name)) for name in archive.namelist()}
    return {name: np.lib.format.read_array(entry, allow_pickle=False) for name, entry in entries.items()}


def _is_sound(found: PairCounts) -> bool:
    """The kernels trust the ids and their order."""
    # This raises a ValueError for an id or a distance that is out of range.
    keys = np.ravel_multi_index(tuple(found.pairs.T), (FURTHEST + 1, found.size, found.size))
    is_in_order = keys.shape == found.counts.shape and (np.diff(keys) > 0).all()
    return bool(is_in_order and FEWEST_TIMES <= found.counts.min() <= found.counts.max() <= MOST_TIMES**2)


def _holds_counts(path: Path) -> bool:
    try:
        parse_counts(read_bytes(path, MAX_ARRAY_BYTES), path)
    except InputError:
        return False
    return True


COUNTS = FileKind("file of counts", _holds_counts)
