"""Reading many pictures at once, and reporting those that cannot be read."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from unswayed.errors import UnswayedError

THREADS = min(os.cpu_count() or 1, 16)
T = TypeVar("T")


def attempts(work: Callable[[int], T], count: int) -> Iterator[T | UnswayedError]:
    """`work` on each of `count` rows, in parallel: in order, its result or its refusal."""

    def attempt(row: int) -> T | UnswayedError:
        try:
            return work(row)
        except UnswayedError as error:
            return UnswayedError(str(error))  # without the traceback, which holds the picture

    share = min(64, count // (8 * THREADS) + 1)
    shares = (range(count)[first : first + share] for first in range(0, count, share))
    with decoding_pool() as pool:
        while some := list(islice(shares, 16 * THREADS)):
            for outcomes in pool.map(lambda rows: list(map(attempt, rows)), some):
                yield from outcomes


def refuse_unreadable(faults: Sequence[str], most: int = 20) -> None:
    if faults:
        more = f"\n…and {len(faults) - most:,} more." if len(faults) > most else ""
        raise UnswayedError("\n".join(faults[:most]) + more)


@contextmanager
def decoding_pool() -> Iterator[ThreadPoolExecutor]:
    """A pool that drops its waiting jobs on exit. Pillow frees the interpreter as it decodes."""
    pool = ThreadPoolExecutor(THREADS, "unswayed-decode")
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
