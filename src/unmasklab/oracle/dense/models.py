"""N-grams and hidden Markov models as one kind of chain: a table for each step, and what its new value emits."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unmasklab.core.arrays import Floats, Ints
from unmasklab.oracle.dense.numbers import Logs, System, Weights, finite, log, log_sum
from unmasklab.targets.vocabulary import EOS, MASK
from unmasklab.targets.weighted import HiddenMarkov, NGram, token_ids


@dataclass(frozen=True)
class OwnTokens:
    """An n-gram's new value is its symbol."""

    tokens: Ints

    def log_seen(self, tokens: Ints, system: System) -> Floats:
        """How well each value fits each row's token, which may be MASK: (row, new)."""
        logs = np.repeat(np.where(tokens == MASK, 0, -np.inf)[:, None], len(self.tokens), axis=1)
        values = np.searchsorted(self.tokens, tokens).clip(max=len(self.tokens) - 1)
        fitting = self.tokens[values] == tokens
        logs[fitting, values[fitting]] = 0
        return logs

    def log_seen_under(self, log_leaves: Floats, system: System) -> Floats:
        """The same, for a weight on each token."""
        return log_leaves.take(self.tokens, axis=1)

    def log_emitted(self, values: Ints, vocab: int) -> Floats:
        """The weight of each token from each row's value: (row, vocab)."""
        return np.where(self.tokens[values, None] == np.arange(vocab), 0, -np.inf)

    def marginals(self, posterior: Floats, vocab: int, log_leaves: Floats | None = None) -> Floats:
        """The tokens' probabilities at a masked slot, from the values'."""
        rows = np.zeros((len(posterior), vocab))
        first = posterior[:, :EOS]
        rows[:, : first.shape[1]], rows[:, MASK + 1 :][:, : len(self.tokens[EOS:])] = first, posterior[:, EOS:]
        return rows

    def unweighted(self) -> "OwnTokens":
        return self


@dataclass(frozen=True)
class Emissions:
    """A hidden state weighs every token. The methods are those of `OwnTokens`."""

    #: (token, 1, state)
    weights: Weights

    def log_seen(self, tokens: Ints, system: System) -> Floats:
        logs = self.weights.logs[tokens, 0]
        if (masked := tokens == MASK).any():
            if system not in self._totals:
                self._totals[system] = system.total(self.weights.logs[:, 0], 0)
            logs[masked] = self._totals[system]
        return logs

    def log_seen_under(self, log_leaves: Floats, system: System) -> Floats:
        return system.product(log_leaves, self.weights)[:, 0]

    def log_emitted(self, values: Ints, vocab: int) -> Floats:
        return self.weights.reversed.logs[values, 0]

    def marginals(self, posterior: Floats, vocab: int, log_leaves: Floats | None = None) -> Floats:
        if log_leaves is None:
            return posterior @ self._shares
        unseen = log(posterior) - finite(self.log_seen_under(log_leaves, Logs))
        return np.exp(Logs.product(unseen, self.weights.reversed)[:, 0] + log_leaves)

    def unweighted(self) -> "Emissions":
        return Emissions(_support(self.weights))

    @cached_property
    def _totals(self) -> dict[System, Floats]:
        return {}

    @cached_property
    def _shares(self) -> Floats:
        logs = self.weights.logs[:, 0]
        return np.exp(logs - finite(log_sum(logs, 0))).T


@dataclass(frozen=True)
class Chain:
    """The last of `tables` and of `ends` serve every later step too."""

    tables: list[Weights]
    #: The weight of stopping in each state after a step.
    ends: list[Weights]
    output: OwnTokens | Emissions

    @classmethod
    def of(cls, model: NGram | HiddenMarkov, vocab: int) -> "Chain":
        if isinstance(model, HiddenMarkov):
            return cls._of_hidden(model, vocab)
        if model.table.ndim > 1:
            return cls._of_ngram(model)
        end, one = None if model.end is None else model.end[None], np.ones(1)
        return cls._of_hidden(
            HiddenMarkov(initial=one, transitions=one[None], emissions=model.table[None], end=end), vocab
        )

    @classmethod
    def _of_hidden(cls, model: HiddenMarkov, vocab: int) -> "Chain":
        emissions = np.zeros((vocab, 1, len(model.initial)))
        emissions[token_ids(np.arange(model.symbols)), 0] = model.emissions.T
        tables = [Weights(model.initial[None, None]), Weights(model.transitions[:, None])]
        end = np.ones(len(model.initial)) if model.end is None else model.end
        return cls(tables, [Weights(end)], Emissions(Weights(emissions)))

    @classmethod
    def _of_ngram(cls, model: NGram) -> "Chain":
        """A state is the last symbols, so states are fewer until the context has filled."""
        symbols, context = model.symbols, model.table.ndim - 1

        def after(array: Floats, read: int) -> Floats:
            return array[(-1,) * (context - read) + (slice(symbols),) * read]

        end = np.ones(model.table.shape[:-1]) if model.end is None else model.end
        tables = [after(model.table, read).reshape(1, -1, symbols) for read in range(context)]
        tables.append(after(model.table, context).reshape(symbols, -1, symbols))
        ends = [Weights(after(end, read + 1).ravel()) for read in range(context)]
        return cls(list(map(Weights, tables)), ends, OwnTokens(token_ids(np.arange(symbols))))

    def table(self, step: int) -> Weights:
        return self.tables[min(step, len(self.tables) - 1)]

    def end(self, step: int) -> Weights:
        return self.ends[min(step, len(self.ends) - 1)]

    def unweighted(self) -> "Chain":
        """Every weight but 0 becomes 1."""
        tables, ends = list(map(_support, self.tables)), list(map(_support, self.ends))
        return replace(self, tables=tables, ends=ends, output=self.output.unweighted())


def _support(weights: Weights) -> Weights:
    return Weights(np.sign(weights.values))
