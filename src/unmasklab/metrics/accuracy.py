"""Whether samples meet a grammar's rules and the canvas format."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from unmasklab.core.arrays import Bools, Ints
from unmasklab.metrics.intervals import wilson
from unmasklab.oracle.oracle import Oracle
from unmasklab.targets.grammar import Rule
from unmasklab.targets.vocabulary import EOS, PAD, SOS, is_content

RATES = ("accuracy", "rule1", "rule2", "format")


@dataclass(frozen=True)
class Verdicts:
    """One entry for each sample."""

    contents: list[str]
    rule1: Bools
    rule2: Bools
    format: Bools

    @property
    def valid(self) -> Bools:
        return self.rule1 & self.rule2 & self.format

    def rates(self) -> dict[str, float]:
        """Each of RATES, with the ends of its interval."""
        rates = {}
        for name, passed in zip(RATES, (self.valid, self.rule1, self.rule2, self.format), strict=True):
            successes = int(passed.sum())
            rates[name] = successes / len(passed)
            rates[f"{name}_low"], rates[f"{name}_high"] = wilson(successes, len(passed))
        return rates


def judge(oracle: Oracle, tokens: Ints, dead_end: Bools) -> Verdicts:
    """Rules are judged on the content before the first EOS. A dead end fails them all."""
    grammar = oracle.grammar
    contents = grammar.vocabulary.contents(tokens)
    living = {text for text, dead in zip(contents, dead_end, strict=True) if not dead}

    def meets(rule: Rule | None) -> Bools:
        passing = set(filter(rule, living)) if rule else _in_language(oracle, living)
        return np.array([text in passing for text in contents], dtype=bool) & ~dead_end

    known = (grammar.vocabulary.has_symbol[tokens] == is_content(tokens)).all(axis=1)
    return Verdicts(contents, meets(grammar.rule1), meets(grammar.rule2), in_format(tokens) & known)


def _in_language(oracle: Oracle, contents: set[str]) -> set[str]:
    vocabulary = oracle.grammar.vocabulary
    fitting = [text for text in contents if len(vocabulary.split(text)) <= oracle.length]
    log_counts = oracle.log_count(vocabulary.canvases(fitting, oracle.length))
    return set(compress(fitting, np.isfinite(log_counts)))


def in_format(tokens: Ints) -> Bools:
    """SOS, at least one content token, EOS, and then only PAD."""
    slot = np.arange(tokens.shape[1])
    end = (tokens == EOS).argmax(axis=1)[:, None]
    fits = np.where(slot < end, is_content(tokens), tokens == np.where(slot == end, EOS, PAD))
    return (tokens[:, 0] == SOS) & (end[:, 0] > 1) & fits[:, 1:].all(axis=1)
