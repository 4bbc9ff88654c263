"""From a user's file to its counts. Texts are counted once, and the counts are kept in the user's cache."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from numbers import Real
from pathlib import Path

import numpy as np

from unmasklab.core.arrays import Floats
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_TEXTS_BYTES
from unmasklab.core.protocols import Denoiser, check_denoiser
from unmasklab.coupling.counts import (
    COUNTS,
    FEWEST_TIMES,
    MOST_TIMES,
    VERSION,
    ZIP_MARK,
    PairCounts,
    count,
    count_canvases,
    parse_counts,
)
from unmasklab.coupling.spelling import UNKNOWN, Spelling, oracle_behind, spelling_of
from unmasklab.oracle.oracle import Oracle
from unmasklab.runtime.files import digest, read_bytes, reading_from
from unmasklab.runtime.outputs import FileKind
from unmasklab.runtime.texts import read_texts

#: A target's pairs are counted in draws of this many tokens in all, from a seed that no run is likely to have.
TARGET_TOKENS, TARGET_SEED = 2**20, 2**62
#: Its name is ours, so one that is damaged may be replaced.
_CACHED = FileKind("cached file of counts", lambda _: True)


def count_pairs(
    denoiser: Denoiser,
    texts: str | os.PathLike[str] | Iterable[str] | Mapping[str, float],
    path: str | os.PathLike[str],
    *,
    field: str = "text",
) -> Path:
    """Count the neighbouring tokens of texts, and save the counts for `Sampler(couple=path)`.

    Parameters
    ----------
    denoiser
        Its tokenizer or its target's symbols read the texts, and the counts serve no other. Without either, a text is
        token ids with spaces between.
    texts
        A file, read as `split --texts` reads it; the texts themselves; or a dict of how many times each text counts.
    path
        The file to write, such as pairs.npz.
    field
        The key of the text in each object of JSON Lines, or its column in a table.

    Returns
    -------
    pathlib.Path
        `path`.
    """
    check_denoiser(denoiser)
    spelling, out = spelling_of(denoiser), Path(path)
    COUNTS.check(out)
    if isinstance(texts, str | os.PathLike):
        counts = counts_in(Path(texts), field, spelling)
    else:
        listed = list(texts) if isinstance(texts, Iterable) else []
        if not listed or not all(isinstance(text, str) for text in listed):
            raise InputError(
                "texts must be one file, some strings, or a dict of their counts; read several files first"
            )
        times = _checked_times(list(texts.values())) if isinstance(texts, Mapping) else np.ones(len(listed))
        counts = count(listed, times, spelling, "those given")
    _save(COUNTS, out, counts)
    return out


def _checked_times(times: list[float]) -> Floats:
    if not all(isinstance(one, Real) and (one == 0 or FEWEST_TIMES <= one <= MOST_TIMES) for one in times):
        raise InputError(f"each text must count 0 times, or from {FEWEST_TIMES:g} to {MOST_TIMES:g} times")
    if max(times) < 1:
        # Smoothing would take them for a tiny sample, and leave little of them.
        raise InputError("every text counts less than once; multiply probabilities by a large number, such as 1e15")
    return np.array(times, np.float64)


def _save(kind: FileKind, path: Path, counts: PairCounts) -> None:
    """Rare pairs give a text away, so a new file is its owner's alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(0o600)
    kind.write(path, counts.as_file())


def counts_in(path: Path, field: str, spelling: Spelling) -> PairCounts:
    """Of a file of texts or of counts. It is read at each call, so an edit is never missed."""
    return _counts_of(read_bytes(path, MAX_TEXTS_BYTES), path, field, spelling)


@lru_cache(maxsize=2)
def _counts_of(content: bytes, path: Path, field: str, spelling: Spelling) -> PairCounts:
    if content.startswith(ZIP_MARK) or path.suffix.lower() == ".npz":
        return _checked(parse_counts(content, path), spelling, path)
    key = [digest(content), path.suffix.lower(), field, spelling.fingerprint, spelling.size, VERSION]
    cached = _cache_folder() / f"pairs-{digest(ascii(key).encode())}.npz"
    # The cache is no input, and so no part of a sweep's snapshot. Where it can't be used, the texts are counted.
    with suppress(InputError, OSError):
        return _checked(parse_counts(cached.read_bytes(), cached), spelling, cached)
    with reading_from({str(path): content}):
        texts = read_texts(path, field)
    counts = count(texts, np.ones(len(texts)), spelling, path)
    with suppress(InputError, OSError):
        _save(_CACHED, cached, counts)
    return counts


def target_counts(denoiser: Denoiser) -> PairCounts:
    if (oracle := oracle_behind(denoiser)) is None:
        raise InputError("this denoiser has no oracle, and so no target to couple by; give a file of texts, or context")
    return _counts_in_draws(oracle)


@lru_cache(maxsize=2)
def _counts_in_draws(oracle: Oracle) -> PairCounts:
    return count_canvases(oracle.sample(max(1, TARGET_TOKENS // len(oracle.blank)), TARGET_SEED), spelling_of(oracle))


def _checked(counts: PairCounts, spelling: Spelling, path: Path) -> PairCounts:
    # A denoiser that does not say what its ids stand for must at least have them all.
    if counts.size > spelling.size or spelling.fingerprint not in (counts.spelling, UNKNOWN):
        raise InputError(
            f"{path} was counted with another tokenizer or alphabet than this denoiser's; "
            "give the texts themselves, or count them again with count_pairs"
        )
    return counts


def _cache_folder() -> Path:
    shared = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    # Unlike Path's, this raises nothing where a user has no home.
    return Path(os.path.expanduser(os.environ.get("UNMASKLAB_CACHE") or f"{shared}/unmasklab"))  # noqa: PTH111
