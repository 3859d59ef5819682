import os
from functools import cache

import pytest

from framesift.schemas.store.arrays import ArrayLayout

METADATA = cache(ArrayLayout.metadata)


@pytest.fixture(autouse=True)
def _many_small_stores(monkeypatch):
    """These tests write thousands of files, cut no power, and have Zarr describe the same few arrays."""
    monkeypatch.setattr(ArrayLayout, "metadata", METADATA)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
