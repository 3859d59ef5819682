"""Maps on threads, for work that waits on storage or runs outside the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    results: list[Result] = []
    remaining = iter(items)
    with ThreadPoolExecutor(16) as threads:
        while some := list(islice(remaining, 4096)):  # a future for each of a million items would take gigabytes
            results += threads.map(function, some)
    return results


def ahead(function: Callable[[Item], Result], items: Iterable[Item], depth: int = 2) -> Iterator[Result]:
    """A map that works a few items ahead of its reader, and no further, since its results are large."""
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(depth) as threads:
        for item in items:
            running.append(threads.submit(function, item))
            if len(running) > depth:
                yield running.popleft().result()
        yield from (future.result() for future in running)
