"""Do the next pieces of work on other threads, while the caller uses this one."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def prefetched(work: Callable[[T], R], pieces: Iterable[T], workers: int) -> Generator[R]:
    """`map`, with up to `workers` results made ahead. Results and errors come in order."""
    if not workers:
        yield from map(work, pieces)
        return
    pool = ThreadPoolExecutor(workers, "neurogauge")
    waiting: deque[Future[R]] = deque()
    try:
        for piece in pieces:
            waiting.append(pool.submit(work, piece))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
