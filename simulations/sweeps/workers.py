"""Where a sweep's tasks run: in this process, in one for each core, or on a Ray cluster.

Each runner maps ``work(common, task)`` over the tasks, and yields results as they finish.
"""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from typing import TypeVar

from fedvrl.cluster import joined
from fedvrl.errors import RunError
from fedvrl.workers import end_with

C = TypeVar("C")
T = TypeVar("T")
R = TypeVar("R")

_RESUME = "Finished runs are kept: give the same command again to go on."


def on_this_machine(
    work: Callable[[C, T], R], common: C, tasks: Sequence[T], workers: int
) -> Generator[R]:
    """Worker processes end with this one, even if it is killed."""
    if min(workers, len(tasks)) <= 1:
        yield from (work(common, task) for task in tasks)
        return
    from joblib.externals.loky import ProcessPoolExecutor  # needs no main guard in a script

    pool = ProcessPoolExecutor(
        min(workers, len(tasks)), initializer=end_with, initargs=(os.getpid(),)
    )
    try:
        for future in as_completed([pool.submit(work, common, task) for task in tasks]):
            yield future.result()
    except BrokenExecutor as error:
        raise RunError(
            f"A worker was killed, perhaps for want of memory: try fewer --workers. {_RESUME}"
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def on_ray(work: Callable[[C, T], R], common: C, tasks: Sequence[T], address: str) -> Generator[R]:
    """Join the cluster at ``address``, and leave it running. ``common`` is sent to it once."""
    with joined(address) as cluster, cluster.explaining_failures(_RESUME):
        import ray

        remote, stored = ray.remote(num_cpus=1)(work), ray.put(common)
        waiting = [remote.remote(stored, task) for task in tasks]
        while waiting:
            done, waiting = ray.wait(waiting)
            yield ray.get(done[0])
