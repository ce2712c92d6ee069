"""A role's own Ray cluster: joining it, and running tasks on it. Ray is imported only then."""

import io
import logging
import os
import signal
import socket
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from importlib.util import find_spec
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

from fedvrl.errors import InputError, RunError
from fedvrl.lazy import source_hash
from fedvrl.offline import inside_ray_home

T = TypeVar("T")
R = TypeVar("R")

INSTALL_RAY = 'Run pip install "flwr[simulation]~=1.42.0"'

_VERSIONS = "Each of its machines needs this version of Python, Ray and fedvrl."
_FORKING = "Its head can fail so at random unless it is started with GRPC_ENABLE_FORK_SUPPORT=0."
_PORTS = "Give the head's own port, 6379 by default, or ray:// and its client port, 10001."
_DEFAULTS = {
    "RAY_NUM_REDIS_GET_RETRIES": "1",  # or a port that is not Ray's would be tried for minutes
    "RAY_py_gcs_connect_timeout_s": "5",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # silences a tip about GPUs
}
_MEMORY_A_TASK = 10**9
_RETRIES = 5
_PATIENCE_SECONDS = 60


class ClusterError(RunError):
    """The text names the cluster, so it is for the role that owns it."""


@contextmanager
def joined(address: str) -> Iterator["Cluster"]:
    """Join the cluster at ``address`` for the block, and leave it running."""
    if find_spec("ray") is None:
        raise InputError(f"--ray needs Ray. {INSTALL_RAY}.")
    host = _answering_host(address)
    with inside_ray_home():
        os.environ.update(_DEFAULTS | os.environ.copy())
        if host != "localhost" and not host.startswith("127."):
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # its workers must reach us
        import ray

        if ray.is_initialized():
            raise InputError("This process is already in a Ray cluster. Call ray.shutdown() first.")
        cluster, on_sigterm = Cluster(address), signal.getsignal(signal.SIGTERM)
        try:
            with cluster.explaining_failures(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Ray Client connection timed out")
                ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
        except BaseException:
            ray.shutdown()
            raise
        finally:
            if on_sigterm is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_sigterm)  # Ray puts its own in place
    try:
        cluster.require_this_fedvrl()
        yield cluster
    finally:
        ray.shutdown()


class Cluster:
    def __init__(self, address: str) -> None:
        import ray

        self.address = address
        self._run = ray.remote(max_retries=_RETRIES)(_guarded(source_hash()))

    def nodes(self) -> dict[str, dict[str, float]]:
        """The resources of each node that can run a task now."""
        import ray

        with self.explaining_failures():
            alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        if not (found := {node: own for node, own in alive.items() if own.get("CPU", 0) >= 1}):
            raise ClusterError(
                f"The Ray cluster at {self.address} has no node with a CPU. Start one, or leave "
                "out --ray to use this machine."
            )
        return found

    def cpus(self) -> int:
        return sum(int(own["CPU"]) for own in self.nodes().values())

    def submit(self, work: Callable[[T], R], item: T) -> "Task[R]":
        """Ray starts it when a node has a CPU and the memory, and again if its worker is lost."""
        least = min(own.get("memory", 0) for own in self.nodes().values())
        return self._submit(work, item, num_cpus=1, memory=int(min(_MEMORY_A_TASK, least)))

    def require_this_fedvrl(self) -> None:
        """Of the nodes that it has now. One that comes later is checked by its first task."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        places = [NodeAffinitySchedulingStrategy(node, soft=True) for node in self.nodes()]
        for task in [self._submit(abs, 0, num_cpus=0, scheduling_strategy=on) for on in places]:
            task.result()

    @contextmanager
    def explaining_failures(self, more: str = "") -> Iterator[None]:
        import ray

        try:
            yield
        except (ray.exceptions.RayError, ConnectionError, RuntimeError, ValueError) as error:
            cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
            if isinstance(
                error, ray.exceptions.WorkerCrashedError | ray.exceptions.OutOfMemoryError
            ):
                cause, remedy = "its workers keep being killed.", "Give its nodes more memory."
            elif "client server failed" in cause:
                remedy = _FORKING
            else:
                remedy = _PORTS if "connect" in cause.lower() else _VERSIONS
            said = f"The Ray cluster at {self.address} failed: {cause.rstrip('.')}. {remedy} {more}"
            raise ClusterError(said.rstrip()) from error

    def _submit(self, work: Callable[[T], R], item: T, **options: object) -> "Task[R]":
        from ray import cloudpickle

        with self.explaining_failures():
            return Task(self, self._run.options(**options).remote(cloudpickle.dumps((work, item))))


class Task(Generic[R]):
    def __init__(self, cluster: Cluster, reference: Any) -> None:
        self._cluster, self._reference = cluster, reference

    def result(self) -> R:
        """What the work gave. If it raised an error, that is raised here."""
        import ray

        with self._cluster.explaining_failures():
            while not ray.wait([self._reference], timeout=_PATIENCE_SECONDS)[0]:
                self._cluster.nodes()  # Ray would wait for ever on a cluster that has lost them all
            answer = ray.get(self._reference)
        if answer is None:
            raise InputError(
                f"A node of the Ray cluster at {self._cluster.address} lacks fedvrl, or has "
                "another version of it. Install this one on each of its machines."
            )
        found: R
        found, error = ray.cloudpickle.loads(answer)
        if error is not None:
            raise error
        return found

    def cancel(self) -> None:
        import ray

        with suppress(Exception):  # the cluster may be what failed
            if ray.is_initialized():  # or Ray would start a cluster, to cancel the task on it
                ray.cancel(self._reference)


def _guarded(ours: str) -> Callable[[bytes], bytes | None]:
    """What a worker runs. Ray sends a nested function's code, so it runs even without fedvrl.

    Ray logs whatever a task raises or prints, and that may quote a cell. So an error is returned.
    """

    def fedvrl_task(task: bytes) -> bytes | None:
        from ray import cloudpickle

        try:
            from fedvrl.lazy import source_hash
        except ImportError:
            return None
        if source_hash() != ours:
            return None
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            try:
                work, item = cloudpickle.loads(task)
                return bytes(cloudpickle.dumps((work(item), None)))
            except Exception as error:
                try:
                    cloudpickle.loads(answer := bytes(cloudpickle.dumps((None, error))))
                except Exception:
                    answer = cloudpickle.dumps((None, RuntimeError(repr(error))))
                return answer

    return fedvrl_task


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
        raise ClusterError(
            f"Nothing answers at {address}: {error.strerror or error}. Check that the Ray cluster "
            "is up, or leave out --ray to use this machine."
        ) from error
    return host
