"""Keeping a library from logging an error that we report ourselves."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def silenced(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    logger.addFilter(silence := lambda record: False)
    try:
        yield
    finally:
        logger.removeFilter(silence)
