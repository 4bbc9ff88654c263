"""The six prompt sets, as partial canvases."""

from itertools import product

import numpy as np

from unmasklab.core.arrays import Ints
from unmasklab.core.errors import InputError
from unmasklab.core.settings import Draws
from unmasklab.oracle.oracle import Oracle
from unmasklab.targets.grammar import Grammar, always
from unmasklab.targets.vocabulary import MASK, SOS
from unmasklab.training.data import Strings

#: `ood` prompts are as long as they can be while the strings of that length number at most this.
OOD_CANDIDATES = 256


def canvas_length(name: str, length: int) -> int:
    return 2 * length if name == "complete" else length


def make_prompts(name: str, oracle: Oracle, strings: Strings, samples: int, rng: np.random.Generator) -> Ints:
    """All of a finite set, or else `samples` prompts. `oracle` has the set's `canvas_length`."""
    blank = Draws(samples=samples, seed=0).repeat(oracle.blank[None])
    if name == "unconditional":
        return blank
    if name == "diffusion":
        masked = rng.random(blank.shape) < rng.uniform(0.8, 1, (samples, 1))
        return np.where(masked, blank, strings.draw(samples, rng))
    grammar = oracle.grammar
    if name == "ood":
        prefixes = _breaking_rule_2(grammar, oracle.length)
        if not prefixes:
            raise _lacks(oracle, name, "no short prefix breaks its rule 2 while rule 1 can still hold")
        return _canvases(oracle, prefixes)
    if not {"a", "b"} <= grammar.vocabulary.ids.keys() or oracle.length < 2:
        raise _lacks(oracle, name, "those prompts are aⁿbᵏ, as for aNbN")
    half = oracle.length // 2
    if name == "limited":
        runs = [(n, k) for n in range(1, half + 1) for k in (0, 1)]
    elif name == "randomised":
        runs = [(n, rng.integers(1, n + 1)) for n in rng.integers(1, half + 1, samples)]
    else:
        Draws(samples=half * half // 2, seed=0).check_fits(len(oracle.blank))
        runs = [(n, k) for n in range(half // 2 + 1, half + 1) for k in range(n + 1)]
    prompts = _canvases(oracle, ["a" * n + "b" * k for n, k in runs])
    if np.isneginf(oracle.log_count(prompts)).any():
        raise _lacks(oracle, name, "it cannot complete every aⁿbᵏ, as aNbN can")
    return prompts


def _breaking_rule_2(grammar: Grammar, length: int) -> list[str]:
    if grammar.rule1 is None or grammar.rule2 is always:
        return []
    alphabet = list(grammar.vocabulary.ids)
    size = min(int(np.log(OOD_CANDIDATES + 0.5) / np.log(len(alphabet))), max(2, length // 4), length)
    # A run of each character is enough to mend any built-in rule that can be mended.
    endings = [
        "".join(character * count for character, count in zip(alphabet, counts, strict=True))
        for counts in product(range(size + 1), repeat=len(alphabet))
    ]
    return [
        prefix
        for prefix in map("".join, product(alphabet, repeat=size))
        if not any(grammar.rule2(prefix + ending) for ending in endings)
        and any(grammar.rule1(prefix + ending) for ending in endings if size + len(ending) <= length)
    ]


def _canvases(oracle: Oracle, prefixes: list[str]) -> Ints:
    ids, slots = oracle.grammar.vocabulary.ids, len(oracle.blank)
    return np.array([[SOS, *map(ids.get, prefix), *[MASK] * (slots - 1 - len(prefix))] for prefix in prefixes])


def _lacks(oracle: Oracle, name: str, reason: str) -> InputError:
    return InputError(
        f"the grammar {oracle.grammar.name} at length {oracle.length} lacks the prompt set {name!r}: {reason}; "
        "every grammar has unconditional and diffusion"
    )
