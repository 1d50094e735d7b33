"""A parallel `map` for reading. Arrow and numpy release the GIL, so threads can use several cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_MAX_THREADS = 4  # a login node is shared


def in_threads(work: Callable[[Item], Result], items: Iterable[Item], enabled: bool = True) -> Iterator[Result]:
    """Map `work` over `items` in threads, in order, staying only a few items ahead of the consumer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MAX_THREADS)
    if not enabled or threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
