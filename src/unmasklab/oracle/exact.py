"""What prompts and flaws need of an oracle. `Oracle` builds on both, so they know it only by this base class."""

from abc import abstractmethod

from numpy.typing import ArrayLike

from unmasklab.core.arrays import Canvas, Canvases, RowFloats, Table
from unmasklab.core.protocols import Denoiser
from unmasklab.oracle.prediction import OraclePrediction
from unmasklab.targets.grammar import Grammar


class ExactDenoiser(Denoiser):
    grammar: Grammar
    length: int
    blank: Canvas

    @abstractmethod
    def __call__(self, canvas: Canvases, t: RowFloats | None = None) -> OraclePrediction: ...

    @abstractmethod
    def marginals(self, canvas: ArrayLike) -> Table: ...

    @abstractmethod
    def log_prob(self, canvas: ArrayLike) -> RowFloats: ...

    @abstractmethod
    def sample(self, samples: int, seed: int = 0) -> Canvases: ...
