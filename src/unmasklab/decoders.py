"""The built-in decoders as classes: `Gaussian(sigma=20, steps=16)` is the spec `gaussian:sigma=20`."""

from unmasklab.decoding.adaptive import Autoregressive, EntropyBounded
from unmasklab.decoding.schedules import Gaussian, Uniform

__all__ = ["Autoregressive", "EntropyBounded", "Gaussian", "Uniform"]
