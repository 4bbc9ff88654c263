"""Each prompt's right answers as token ids."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from unmasklab.core.arrays import Ints
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_ANSWER_SLOTS, MAX_FORECAST_SLOTS
from unmasklab.languages.alphabets import check_no_surrogate
from unmasklab.targets.corpus import pieces
from unmasklab.targets.vocabulary import EOS, MASK

Splitter = Callable[[str], Sequence[Hashable]]


def splitter_of(tokenizer: Any) -> Splitter:
    if isinstance(tokenizer, str | PathLike):
        return pieces(str(tokenizer))
    if hasattr(tokenizer, "no_truncation"):
        # A `tokenizers.Tokenizer` cuts and pads as its file says. The user's own keeps those settings.
        plain = deepcopy(tokenizer)
        plain.no_truncation()
        plain.no_padding()
        return lambda text: plain.encode(text, add_special_tokens=False).ids
    if hasattr(tokenizer, "encode") or callable(tokenizer):
        return partial(_tokens, tokenizer)
    raise InputError(
        f"{tokenizer!r:.80} is no tokenizer; give a Hugging Face tokenizer, its id, folder or tokenizer.json, "
        "or a function from a text to its tokens"
    )


def tokenized(answers: Iterable[Iterable[str]], split: Splitter, slots: int | None) -> list[Ints]:
    """For each prompt its distinct answers, (answer, slot), padded with EOS. Each prompt has token ids of its own."""
    prompts = [_texts(number, texts) for number, texts in enumerate(_listed(answers, "answers"), start=1)]
    _check_size(prompts, slots or 1)
    tokens = [[tuple(split(text)) for text in texts] for texts in prompts]
    lengths = [max(map(len, rows)) for rows in tokens]
    longest = max(lengths)
    slots = longest + 1 if slots is None else slots
    if longest > slots:
        raise InputError(
            f"prompt {lengths.index(longest) + 1} has an answer of {longest} tokens, "
            f"but there are {slots} slots; give at least {longest}"
        )
    _check_size(prompts, slots)
    rng = np.random.default_rng(0)
    return [_as_ids(list(dict.fromkeys(rows)), slots, rng) for rows in tokens]


def _tokens(tokenizer: Any, text: str) -> Sequence[Hashable]:
    try:
        tokens = tokenizer.encode(text, add_special_tokens=False) if hasattr(tokenizer, "encode") else tokenizer(text)
        if isinstance(tokens, Mapping):
            raise TypeError("it gives a dict")
        listed = tuple(tokens.tolist() if hasattr(tokens, "tolist") else tokens)
        hash(listed)
    except TypeError as error:
        raise InputError(
            f"the tokenizer gives no list of tokens ({error}); give a function from a text to that list, "
            "such as tokenizer.encode"
        ) from error
    return listed


def _listed(values: Any, name: str) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable) or not (listed := list(values)):
        raise InputError(f"{name} is {values!r:.60}; give a list of right answers for each prompt, as [['a', 'b']]")
    return listed


def _texts(number: int, texts: Any) -> list[str]:
    listed = _listed(texts, f"prompt {number}")
    for text in listed:
        if not isinstance(text, str):
            raise InputError(f"prompt {number} has the answer {text!r:.60}; give it as the text that the model writes")
        check_no_surrogate(text)
    return sorted(set(listed))


def _check_size(prompts: list[list[str]], slots: int) -> None:
    if not 1 <= slots <= MAX_FORECAST_SLOTS:
        raise InputError(f"a forecast takes 1 to {MAX_FORECAST_SLOTS:,} slots, not {slots:,}")
    if (count := sum(map(len, prompts))) * slots > MAX_ANSWER_SLOTS:
        raise InputError(
            f"{count:,} answers of {slots:,} slots pass the limit of {MAX_ANSWER_SLOTS:,} slots; give fewer prompts"
        )


def _as_ids(rows: list[tuple[Hashable, ...]], slots: int, rng: np.random.Generator) -> Ints:
    """The ids are shuffled, since a tie goes to the lowest, and must not favour the first answer."""
    distinct = dict.fromkeys(token for row in rows for token in row)
    ids = dict(zip(distinct, (MASK + 1 + rng.permutation(len(distinct))).tolist(), strict=True))
    return np.array([[ids[token] for token in row] + [EOS] * (slots - len(row)) for row in rows])
