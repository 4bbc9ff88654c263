"""The built-in decoders as classes: `Gaussian(sigma=20, steps=16)` is the spec `gaussian:sigma=20`."""

from unmasklab.decoders.adaptive import Autoregressive, Bisect, EntropyBounded, Factor, Threshold
from unmasklab.decoders.dus import Dus
from unmasklab.decoders.edit import Edit
from unmasklab.decoders.klass import Klass
from unmasklab.decoders.maskgit import MaskGit
from unmasklab.decoders.plans import Plan
from unmasklab.decoders.recipes import Dream, FastDllm, Llada2
from unmasklab.decoders.remdm import Remdm
from unmasklab.decoders.schedules import Gaussian, Uniform
from unmasklab.decoders.spaced import Spaced
from unmasklab.decoders.speculative import Speculative
from unmasklab.decoders.top_k import Confidence, Entropy, Halton, Left, Llada, Margin, Random
from unmasklab.decoders.uniform_state import Ancestral, Renoise
from unmasklab.decoders.wino import Wino

__all__ = [
    "Ancestral",
    "Autoregressive",
    "Bisect",
    "Confidence",
    "Dream",
    "Dus",
    "Edit",
    "Entropy",
    "EntropyBounded",
    "Factor",
    "FastDllm",
    "Gaussian",
    "Halton",
    "Klass",
    "Left",
    "Llada",
    "Llada2",
    "Margin",
    "MaskGit",
    "Plan",
    "Random",
    "Remdm",
    "Renoise",
    "Spaced",
    "Speculative",
    "Threshold",
    "Uniform",
    "Wino",
]
