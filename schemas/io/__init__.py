"""Files, tables and threads, on a disk or in a bucket."""

import lazy_loader

# The names that other folders use are in __init__.pyi. Decoders and --help must start without the storage clients.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
