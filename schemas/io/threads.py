"""Going through many items: in batches, and on threads for work that waits on storage or runs outside the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(16) as threads:
        # A future for each of a million items would take gigabytes.
        return [result for some in in_batches(items, 4096) for result in threads.map(function, some)]


def ahead(function: Callable[[Item], Result], items: Iterable[Item], depth: int = 2) -> Iterator[Result]:
    """A map that works a few items ahead of its reader, and no further, since its results are large."""
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(depth) as threads:
        for item in items:
            running.append(threads.submit(function, item))
            if len(running) > depth:
                yield running.popleft().result()
        yield from (future.result() for future in running)
