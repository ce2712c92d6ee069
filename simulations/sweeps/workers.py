"""Where a sweep's tasks run: in this process, in one for each core, or on a Ray cluster.

Each runner maps ``work(common, task)`` over the tasks, and yields results as they finish.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from importlib.util import find_spec
from typing import TypeVar
from urllib.parse import urlsplit

from fedvrl.errors import InputError, RunError
from simulations.runtimes.ray_home import INSTALL_RAY, inside_ray_home

C = TypeVar("C")
T = TypeVar("T")
R = TypeVar("R")

_VERSIONS = "Each of its machines needs this version of Python, Ray and fedvrl."
_FORKING = "Its head can fail so at random unless it is started with GRPC_ENABLE_FORK_SUPPORT=0."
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
        min(workers, len(tasks)), initializer=_end_with, initargs=(os.getpid(),)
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
    if find_spec("ray") is None:
        raise InputError(f"--ray needs Ray. {INSTALL_RAY}.")
    host = _answering_host(address)
    with inside_ray_home():
        if host != "localhost" and not host.startswith("127."):
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # its workers must reach us
        import ray

        if ray.is_initialized():
            raise InputError("This process is already in a Ray cluster. Call ray.shutdown() first.")
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            remote, stored = ray.remote(num_cpus=1)(work), ray.put(common)
            waiting = [remote.remote(stored, task) for task in tasks]
            while waiting:
                done, waiting = ray.wait(waiting)
                yield ray.get(done[0])
        except (ray.exceptions.RayError, ConnectionError, RuntimeError) as error:
            cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
            remedy = _FORKING if "client server failed" in cause else _VERSIONS
            raise RunError(
                f"The Ray cluster at {address} failed: {cause} {remedy} {_RESUME}"
            ) from error
        finally:
            ray.shutdown()


def _answering_host(address: str) -> str:
    """Ray itself would retry a wrong address for minutes."""
    try:
        parts = urlsplit("//" + address.removeprefix("ray://"))
        host, port = parts.hostname, parts.port
    except ValueError:
        host, port = None, None
    if not host or not port:
        raise InputError(f'--ray takes HOST:PORT or ray://HOST:PORT, not "{address}".')
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        raise RunError(
            f"Nothing answers at {address}: {error.strerror or error}. Check that the Ray cluster "
            "is up, or leave out --ray to use this machine."
        ) from error
    return host


def _end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
