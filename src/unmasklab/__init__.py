"""Exact oracles for judging the samplers of masked diffusion language models."""

import lazy_loader

__version__ = "0.3.0"
# The public names are listed in __init__.pyi. Each loads on first use, so `unmasklab --help` does not wait for Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
