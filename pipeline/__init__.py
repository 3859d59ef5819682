"""Videos in, features out: as one call, or as Beam transforms."""

import logging

import lazy_loader

# The public names are in __init__.pyi. Each is imported at its first use, so that commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Beam warns about BigQuery, which we don't use, whenever it is imported without its cloud extra.
logging.getLogger().addFilter(lambda record: not str(record.msg).startswith("apitools not found"))
