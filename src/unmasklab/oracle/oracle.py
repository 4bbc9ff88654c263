"""The exact denoiser of a grammar."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from unmasklab.core.arrays import Canvases, RowFlags, RowFloats, SlotFlags, Table
from unmasklab.core.canvases import check_canvas
from unmasklab.core.errors import InputError, needs_extra
from unmasklab.core.limits import MAX_LENGTH
from unmasklab.core.predictions import Prediction
from unmasklab.core.settings import Draws, Prior, Settings
from unmasklab.languages.automaton import Automaton
from unmasklab.languages.context_free import ContextFree
from unmasklab.oracle.ambiguity import refuse_ambiguity
from unmasklab.oracle.dense.engine import DenseEngine
from unmasklab.oracle.engine import Engine
from unmasklab.oracle.exact import ExactDenoiser
from unmasklab.oracle.imperfect import Flaws, ImperfectOracle
from unmasklab.oracle.prediction import OraclePrediction
from unmasklab.oracle.prompts import PromptsLike, each_prompt
from unmasklab.oracle.spans import compile_context_free, compile_weighted_rules
from unmasklab.oracle.trellis import compile_automaton
from unmasklab.oracle.uniform_state import UniformStateOracle
from unmasklab.oracle.weighted_trellis import compile_weighted_automaton, is_deterministic
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.vocabulary import MASK
from unmasklab.targets.weighted import HiddenMarkov, WeightedAutomaton, WeightedContextFree

if TYPE_CHECKING:
    from unmasklab.core.modules import DenoiserModule

#: Token ids, one canvas to a row. Each has length + 2 slots: SOS, the content, EOS, and PAD after it.
AnyCanvases = Annotated[ArrayLike, "row slot"]


class _Target(Settings):
    length: int = Field(ge=1, le=MAX_LENGTH)
    prior: Prior


class Oracle(ExactDenoiser):
    """Answers for the distribution p over a target's valid canvases, by summing over completions.

    Parameters
    ----------
    grammar
        The target, from `load_grammar` or `targets`.
    length
        The longest content. A canvas has length + 2 slots: SOS, the content, EOS, and PAD after it.
    prior
        With "strings", p is in proportion to each string's weight, which is 1 in a grammar without weights.
        With "lengths", each length that occurs is equally likely, and its strings share that by their weights.

    Attributes
    ----------
    blank
        The canvas that has only SOS revealed.
    weighted
        Whether the target gives its strings weights.
    ambiguous
        Whether a string's weight may be a sum over several paths or parses.
    edges
        The size of the circuit, which a pass's cost follows.
    """

    def __init__(self, grammar: Grammar, length: int, prior: str = "strings") -> None:
        if not isinstance(grammar, Grammar):
            raise InputError(f"an oracle needs a Grammar, not {grammar!r}; get one from load_grammar")
        target = _Target(length=length, prior=prior)
        self.grammar, self.length, self.prior = grammar, target.length, target.prior
        self.mask_id, self.vocab_size = MASK, grammar.vocabulary.size
        self.blank = grammar.vocabulary.parse("", self.length)
        self.weighted = not isinstance(grammar.definition, Automaton | ContextFree)
        self.ambiguous = _may_be_ambiguous(grammar.definition)
        self._counter = _counter(grammar, self.length)
        self.edges = self._counter.edges
        self._engine = self._counter if self.prior == "strings" else self._counter.with_equal_lengths()
        self._log_normaliser = float(self._engine.log_total(self.blank[None])[0])

    def __repr__(self) -> str:
        return f"Oracle({self.grammar!r}, length={self.length}, prior={self.prior!r})"

    def marginals(self, canvas: AnyCanvases) -> Table:
        """Each token's probability at each slot, given the revealed slots.

        Parameters
        ----------
        canvas
            Partial canvases, (row, slot).

        Returns
        -------
        numpy.ndarray
            Probabilities, (row, slot, vocab). A dead end, which is a canvas with no completion, has only zeros.
        """
        return self._engine.marginals(self._check(canvas))[0]

    def log_count(self, canvas: AnyCanvases) -> RowFloats:
        """Count each canvas's completions, or on a weighted target sum their weights.

        Parameters
        ----------
        canvas
            Partial canvases, (row, slot).

        Returns
        -------
        numpy.ndarray
            Natural logarithms, (row,); −inf at a dead end.
        """
        return self._counter.log_total(self._check(canvas))

    def log_prob(self, canvas: AnyCanvases) -> RowFloats:
        """The probability that a draw from p agrees with each canvas.

        Parameters
        ----------
        canvas
            Full or partial canvases, (row, slot).

        Returns
        -------
        numpy.ndarray
            Natural logarithms, (row,). ln p(output | prompt) is the output's less the prompt's.
        """
        return self._engine.log_total(self._check(canvas)) - self._log_normaliser

    def is_valid(self, canvas: AnyCanvases) -> RowFlags:
        """Judge samples. The mean of the result is their accuracy.

        Parameters
        ----------
        canvas
            Canvases, (row, slot), such as `run.tokens`.

        Returns
        -------
        numpy.ndarray
            Booleans, (row,): whether each canvas has no mask left, is in format, and holds a string of the target.
        """
        tokens = self._check(canvas)
        return (tokens != MASK).all(axis=1) & (self._counter.log_total(tokens) > -np.inf)

    def sample(self, samples: int, seed: int = 0, prompts: PromptsLike = None) -> Canvases:
        """Exact, independent draws from p.

        Parameters
        ----------
        samples
            How many to draw.
        seed
            The seed of the draws.
        prompts
            Partial canvases that the draws must agree with: token ids, (slot,) or (n, slot), or text such as "aa__b",
            alone or in a list. Samples take the prompts in turn. A file of them serves too, or a rule such as
            "span:8-16". Without any, the draws are from all of p, even in a task that brings prompts.

        Returns
        -------
        numpy.ndarray
            Full canvases, (samples, slot).
        """
        draws = Draws(samples=samples, seed=seed)
        draws.check_fits(len(self.blank))
        if isinstance(prompts, str | PathLike):
            prompts = each_prompt(self, prompts, draws.samples, draws.seed)
        starts = self.blank[None] if prompts is None else self._prompts(prompts)
        canvas = starts.take(np.arange(draws.samples) % len(starts), axis=0)
        return _completed(*self._engine.sample(canvas, np.random.default_rng(draws.seed)))

    def likeliest(self, prompts: ArrayLike | Sequence[str]) -> Canvases:
        """Each prompt's likeliest completion.

        Where `ambiguous` is true, that problem is NP-hard. The result is then the string of the likeliest single path
        or parse, and another string may be likelier.

        Parameters
        ----------
        prompts
            Partial canvases, as `sample` takes them.

        Returns
        -------
        numpy.ndarray
            Full canvases, (prompt, slot).
        """
        return _completed(*self._searcher.likeliest(self._prompts(prompts)))

    def imperfect(
        self, *, slip: float = 0.0, smoothing: float = 0.0, noise: float = 0.0, seed: int = 0
    ) -> ImperfectOracle:
        """A denoiser that errs in known ways, which apply in the order of the arguments.

        Parameters
        ----------
        slip
            It gives the exact posterior if each revealed token, prompts aside, had been replaced with this probability
            by a uniform one. Uniform means over all ids but MASK.
        smoothing
            This share of each row is uniform.
        noise
            The standard deviation of normal noise on each log probability.
        seed
            The noise is a fixed function of this, the canvas, the slot and the token.

        Returns
        -------
        Denoiser
            Its attribute `oracle` is this oracle.
        """
        flaws = Flaws(slip=slip, smoothing=smoothing, noise=noise)
        return ImperfectOracle(self, flaws, Draws(samples=0, seed=seed).seed)

    def uniform_state(self, *, timeless: bool = False) -> UniformStateOracle:
        """The exact denoiser of uniform-state diffusion. `process="uniform"` makes it of an oracle by itself.

        Parameters
        ----------
        timeless
            It ignores the time that a decoder gives, like a model that gets none.

        Returns
        -------
        Denoiser
            Its `posterior(canvas, t)` gives each slot's probability of each clean token.
        """
        return UniformStateOracle(self, timeless)

    def as_module(self) -> "DenoiserModule":
        """The oracle in the shape of a Hugging Face model, for a torch loop of your own.

        Returns
        -------
        torch.nn.Module
            `module(ids).logits` has log probabilities, (row, slot, vocab). They are uniform at a dead end.
        """
        with needs_extra("train"):
            from unmasklab.core.modules import DenoiserModule
        return DenoiserModule(self).eval()

    def __call__(self, canvas: Canvases, t: RowFloats | None = None) -> OraclePrediction:
        """One pass over `canvas`, (row, slot), as a `Prediction`. The time `t` makes no difference."""
        return OraclePrediction(self._engine, self._check(canvas).copy())

    def gives_exact_rows(self) -> bool:
        # A subclass that changes the pass is a denoiser like any other.
        return type(self).__call__ is Oracle.__call__

    def predict_for_loop(self, canvas: Canvases, t: RowFloats | None, given: SlotFlags) -> Prediction:
        if not self.gives_exact_rows():
            return super().predict_for_loop(canvas, t, given)
        # The loop's canvases are checked already, and exact rows need no check.
        return OraclePrediction(self._engine, canvas)

    @cached_property
    def _searcher(self) -> Engine | DenseEngine:
        """The engine whose heaviest path is the best guess at the likeliest string."""
        automaton = self.grammar.definition
        if not isinstance(automaton, WeightedAutomaton) or automaton.best_weight is None:
            return self._engine
        assert isinstance(self._engine, Engine)
        best = replace(automaton, weight=automaton.best_weight)
        return replace(self._engine, circuit=compile_weighted_automaton(best, self.vocab_size, self.length))

    def _check(self, canvas: ArrayLike, or_single: bool = False) -> Canvases:
        return check_canvas(canvas, self.length + 2, self.vocab_size, or_single)

    def _prompts(self, prompts: Any) -> Canvases:
        listed = [prompts] if isinstance(prompts, str) else prompts
        if isinstance(listed, list | tuple):
            listed = [
                self.grammar.vocabulary.parse(one, self.length) if isinstance(one, str) else one for one in listed
            ]
        canvases = self._check(listed, or_single=True)
        if not len(canvases):
            raise InputError("there are no prompts; give at least one")
        return canvases


def _counter(grammar: Grammar, length: int) -> Engine | DenseEngine:
    """The engine that sums the target's own weights."""
    definition, vocabulary = grammar.definition, grammar.vocabulary
    if isinstance(definition, Automaton):
        return Engine.counting(compile_automaton(definition, vocabulary, length))
    if isinstance(definition, ContextFree):
        counter = Engine.counting(compile_context_free(definition, vocabulary, length))
        if grammar.rule1 is None:
            refuse_ambiguity(definition, length)
        return counter
    if definition.symbols > len(vocabulary.ids):
        raise InputError(f"the target has {definition.symbols} symbols, but its vocabulary names fewer")
    if isinstance(definition, WeightedAutomaton):
        return Engine.counting(compile_weighted_automaton(definition, vocabulary.size, length))
    if isinstance(definition, WeightedContextFree):
        return Engine.counting(compile_weighted_rules(definition, vocabulary, length))
    return DenseEngine.counting(definition, vocabulary.size, length)


def _may_be_ambiguous(definition: object) -> bool:
    if isinstance(definition, WeightedAutomaton):
        return definition.best_weight is None and not is_deterministic(definition)
    return isinstance(definition, HiddenMarkov | WeightedContextFree)


def _completed(canvas: Canvases, log_total: RowFloats) -> Canvases:
    if len(dead := np.flatnonzero(log_total == -np.inf)):
        raise InputError(f"no valid string completes the prompt in row {dead[0]}; mask more of its slots")
    return canvas
