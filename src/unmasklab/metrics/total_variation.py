"""A lower bound on the total variation between outputs and p, from samples alone, so for any decoder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from unmasklab.core.arrays import Canvases, Floats, Ints, RowFloats, RowInts
from unmasklab.oracle.oracle import Oracle
from unmasklab.targets.vocabulary import MASK, is_content

#: Three bounds on shares may fail, with these chances, which sum to 5%: the invalid outputs, and an event on each side.
INVALID_RISK, EVENT_RISK = 0.01, 0.02
#: The classifier learns from this many slots of output at most, and scores as many at a time.
MOST_SLOTS = 2**19
_FEATURE_BITS = 18
_RIDGE = 5.0
_CUTS = np.linspace(0, 1, 65)


@dataclass(frozen=True, eq=False)
class _Samples:
    tokens: Canvases
    starts: Canvases
    #: ln p(tokens | start); −inf for an invalid sample.
    log_p: RowFloats

    @classmethod
    def of(cls, oracle: Oracle, tokens: Canvases, starts: Canvases, log_starts: RowFloats) -> Self:
        log_p = np.where((tokens != MASK).all(axis=1), oracle.log_prob(tokens) - log_starts, -np.inf)
        # Rounding noise must not part equally likely strings.
        return cls(tokens, starts, log_p.round(6))

    def take(self, rows: RowInts | slice) -> "_Samples":
        return _Samples(self.tokens[rows], self.starts[rows], self.log_p[rows])


#: Higher for what looks more like an output.
_Score = Callable[[_Samples], RowFloats]


def tv_at_least(oracle: Oracle, tokens: Canvases, starts: Canvases | None, seed: int) -> float:
    """A one-sided 95% lower bound for independent outputs; with prompts, on the mean distance over those.

    For any event A, P_output(A) − p(A) is at most the distance. One event is "invalid", which p never is. Another is
    chosen on half of the outputs and of as many exact draws, and counted on the other half.
    """
    rng = np.random.default_rng([seed, 13])
    starts = np.tile(oracle.blank, (len(tokens), 1)) if starts is None else starts
    drawn, log_starts = oracle.sample(len(tokens), int(rng.integers(2**63)), prompts=starts), oracle.log_prob(starts)
    outputs, exact = (_Samples.of(oracle, each, starts, log_starts) for each in (tokens, drawn))
    bound = float(_share_at_least(np.isneginf(outputs.log_p).sum(), len(tokens), INVALID_RISK))
    # Samples and prompts may come sorted.
    order = rng.permutation(len(tokens))
    choosing, counting = np.split(order, [min(len(order) // 2, max(2, MOST_SLOTS // tokens.shape[1]))])
    if len(choosing) > 1:
        score, cut = _choose_event(outputs.take(choosing), exact.take(choosing))
        ours, theirs = outputs.take(counting), exact.take(counting)
        bound = max(bound, _gaps(_invalid_first(score(ours), ours), score(theirs), np.array([cut]))[0])
    return round(float(bound), 9)


def _choose_event(outputs: _Samples, exact: _Samples) -> tuple[_Score, float]:
    """The event is that a sample is invalid, or that its score is above the cut."""
    folds = slice(0, None, 2), slice(1, None, 2)
    fitted = [_fit(outputs.take(fold), exact.take(fold)) for fold in folds]

    def by_the_other_fold(samples: _Samples) -> RowFloats:
        scores = np.empty(len(samples.tokens))
        for fold, weights in zip(folds, reversed(fitted), strict=True):
            scores[fold] = _classify(weights, samples.take(fold))
        return scores

    def likely(samples: _Samples) -> RowFloats:
        return samples.log_p

    def unlikely(samples: _Samples) -> RowFloats:
        return -samples.log_p

    classifier = partial(_classify, np.mean(fitted, axis=0))
    events: list[tuple[float, _Score, float]] = []
    # A classifier flatters the samples that it was fitted to, so its trial is on others.
    for trial, score in ((likely, likely), (unlikely, unlikely), (by_the_other_fold, classifier)):
        ours, theirs = _invalid_first(trial(outputs), outputs), trial(exact)
        levels = np.unique(np.quantile(np.append(ours[np.isfinite(ours)], theirs), _CUTS, method="lower"))
        cuts = np.append((levels[:-1] + levels[1:]) / 2, levels[-1])
        gaps = _gaps(ours, theirs, cuts)
        events.append((gaps.max(), score, cuts[gaps.argmax()]))
    return max(events, key=lambda event: event[0])[1:]


def _invalid_first(scores: RowFloats, samples: _Samples) -> RowFloats:
    return np.where(np.isneginf(samples.log_p), np.inf, scores)


def _gaps(ours: RowFloats, theirs: RowFloats, cuts: Floats) -> Floats:
    """For each cut, a lower bound on how much more often our scores lie above it than theirs."""
    ours_below, theirs_below = (np.searchsorted(np.sort(scores), cuts, side="right") for scores in (ours, theirs))
    above = _share_at_least(len(ours) - ours_below, len(ours), EVENT_RISK)
    return above + _share_at_least(theirs_below, len(theirs), EVENT_RISK) - 1


def _share_at_least(count: Ints, trials: int, risk: float) -> Floats:
    """Clopper and Pearson's bound, which holds at any number of trials."""
    from scipy.special import betaincinv

    return np.where(count > 0, betaincinv(np.maximum(count, 1), trials - count + 1, risk), 0.0)


def _fit(outputs: _Samples, exact: _Samples) -> Floats:
    """A weight for each feature, by ridge regression to 1 for a valid output and −1 for an exact draw."""
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import lsqr

    ours = _features(outputs)[np.isfinite(outputs.log_p)]
    features = np.concatenate([ours, _features(exact)])
    used, columns = np.unique(features.ravel(), return_inverse=True)
    rows = np.arange(len(features)).repeat(features.shape[1])
    counts = csr_array(((features.ravel() > 0).astype(float), (rows, columns)), shape=(len(features), len(used)))
    labels, weights = np.where(np.arange(len(features)) < len(ours), 1.0, -1.0), np.zeros(2**_FEATURE_BITS)
    weights[used] = lsqr(counts, labels, damp=_RIDGE, iter_lim=50)[0]
    return weights


def _classify(weights: Floats, samples: _Samples) -> RowFloats:
    size = max(1, MOST_SLOTS // samples.tokens.shape[1])
    batches = (samples.take(slice(top, top + size)) for top in range(0, len(samples.tokens), size))
    return np.concatenate([weights[_features(batch)].sum(axis=1) for batch in batches]).round(6)


def _features(samples: _Samples) -> Ints:
    """(sample, feature), hashed; 0 stands for none, where the prompt gave the tokens."""
    tokens, free = samples.tokens, samples.starts == MASK
    slot, pair_is_free = np.arange(tokens.shape[1]), free[:, :-1] | free[:, 1:]
    placed, pairs = _hashed(tokens, slot), _hashed(tokens[:, :-1], tokens[:, 1:])
    kinds = [
        (placed, free),
        (_hashed(pairs, slot[1:]), pair_is_free),
        (pairs, pair_is_free & is_content(tokens[:, 1:])),
        (is_content(tokens).sum(axis=1, keepdims=True), True),
        (_hashed(placed, free).sum(axis=1, keepdims=True), True),
    ]
    features = (
        np.where(counts, _hashed(values, np.array([kind])) % 2**_FEATURE_BITS, 0)
        for kind, (values, counts) in enumerate(kinds)
    )
    return np.concatenate(list(features), axis=1)


def _hashed(one: np.ndarray, other: np.ndarray) -> Ints:
    mixed = one.astype(np.int64) * 0x2545F4914F6CDD1D + other + 1
    for _ in range(2):
        mixed = (mixed ^ (mixed >> 31)) * 0x5851F42D4C957F2D
    return mixed ^ (mixed >> 31)
