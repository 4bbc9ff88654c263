"""Slow, plain answers that owe nothing to the circuits."""

from collections import Counter
from functools import cache
from itertools import product

import numpy as np
from scipy.stats import chisquare

from unmasklab import Denoiser
from unmasklab.core.predictions import TablePrediction

A, B, EOS, SOS, PAD, MASK = range(6)


def encode(grammar, text, length):
    return [SOS, *(grammar.vocabulary.ids[char] for char in text), EOS, *[PAD] * (length - len(text))]


def all_strings(alphabet, length):
    return ("".join(chars) for size in range(1, length + 1) for chars in product(alphabet, repeat=size))


@cache
def valid_strings(grammar, length):
    return [text for text in all_strings(grammar.vocabulary.ids, length) if grammar.rule1(text) and grammar.rule2(text)]


class Enumeration:
    """The target distribution as a list."""

    def __init__(self, grammar, length, prior="strings", strings=None):
        self.strings = valid_strings(grammar, length) if strings is None else strings
        self.canvases = np.array([encode(grammar, text, length) for text in self.strings])
        sizes = Counter(map(len, self.strings))
        weights = np.array([1 / sizes[len(text)] if prior == "lengths" else 1.0 for text in self.strings])
        self.p = weights / weights.sum()
        self.vocab = grammar.vocabulary.size

    def agreeing(self, canvas):
        return ((self.canvases == canvas) | (np.asarray(canvas) == MASK)).all(axis=1)

    def marginals(self, canvas):
        weights = self.p * self.agreeing(canvas)
        table = np.einsum("n,nsv->sv", weights, np.eye(self.vocab)[self.canvases])
        return table / (weights.sum() or 1)

    def assert_drawn_from(self, tokens, given=None):
        p = self.p if given is None else self.p * self.agreeing(given)
        seen = Counter(map(tuple, tokens.tolist()))
        counts = np.array([seen[tuple(canvas)] for canvas in self.canvases.tolist()])
        assert counts[p > 0].sum() == len(tokens)
        if (p > 0).sum() > 1:
            assert chisquare(counts[p > 0], p[p > 0] / p.sum() * len(tokens)).pvalue > 1e-4


class Fixed(Denoiser):
    """Independent slots with the given rows, (slot, vocab). The mask id follows the vocabulary."""

    def __init__(self, rows):
        self.table = np.pad(np.array(rows, dtype=float), ((0, 0), (0, 1)))
        self.vocab_size = self.table.shape[1]
        self.mask_id = self.vocab_size - 1
        self.blank = np.full(len(self.table), self.mask_id)
        self.calls = []

    def __call__(self, canvas, t):
        self.calls.append((canvas.copy(), t))
        return FixedPrediction(np.tile(self.table, (len(canvas), 1, 1)), self.mask_id)


class FixedPrediction(TablePrediction):
    def __init__(self, table, mask_id):
        self.table, self.mask_id = table, mask_id

    def probabilities(self):
        return self.table


def coins(*heads):
    """Slots that each give token 0 with the given probability."""
    return Fixed([[p, 1 - p] for p in heads])
