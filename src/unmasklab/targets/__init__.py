"""Laws over strings. Each of these functions builds a weighted one, as a `Grammar` for `Oracle`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
