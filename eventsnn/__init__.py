"""Train, simulate, validate, quantise and export spiking neural networks."""

import lazy_loader

from eventsnn import locks  # noqa: F401 (a fork may come while a first call is still importing)

__version__ = "0.2.0"

# The public names stand in __init__.pyi. Each loads on first use, so importing eventsnn costs next to nothing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
