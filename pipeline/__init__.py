"""Videos in, features out: as one call, or as Beam transforms."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported at its first use, so that commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
