"""Where tasks run: on threads of this process, or on a Dask cluster."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from time import monotonic
from typing import NamedTuple

from banditlog.errors import BanditlogError
from banditlog.spec.reading import Entry

CONNECT_SECONDS = 10


class Workers(NamedTuple):
    executor: Executor
    threads: Callable[[], int]


@contextmanager
def threads(jobs: int | None = None) -> Iterator[Workers]:
    """Threads are enough, because the engine and the hash run without the GIL."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = cores if jobs is None else Entry(jobs, "", "jobs").whole(1, 1024)
    executor = ThreadPoolExecutor(count)
    try:
        yield Workers(executor, lambda: count)
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def cluster(scheduler: str) -> Iterator[Workers]:
    """The workers of a Dask scheduler. They may come and go; the scheduler hands a lost task to another."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise BanditlogError("a scheduler needs Dask: install banditlog with its extra, 'cluster'") from None
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise BanditlogError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None

    @lru_cache(maxsize=1)
    def count_during(second: int) -> int:
        return max(1, sum(client.nthreads().values()))

    with client:
        try:
            if not client.nthreads():
                logging.getLogger("banditlog").warning("Waiting up to a minute for a worker to join %s.", scheduler)
                client.wait_for_workers(1, timeout=60)
            yield Workers(client.get_executor(pure=False), lambda: count_during(int(monotonic())))
        except (OSError, CancelledError, KilledWorker, ImportError) as error:
            cause = str(error) or "its scheduler stopped"
            raise BanditlogError(f"the cluster at {scheduler} failed: {cause}. Run again to go on") from None
