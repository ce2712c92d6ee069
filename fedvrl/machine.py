"""What a command may use: so much memory, and any Ray cluster of its role's own."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fedvrl.cluster import Cluster, joined
from fedvrl.errors import InputError, PublicInputError

LEAST_MEMORY = 2 * 10**9
"""For one process. Its libraries, a sample and the batches under way take up to 1.5 GB anyway."""

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_LIBRARIES = 5 * 10**8
_IN_SPOOLS, _FOR_ONE_STEP = 8, 4


@dataclass(frozen=True)
class Means:
    """``memory`` is in bytes, for all the command's processes together.

    It is the default unless ``chosen``. With ``all_roles``, this process plays the coordinator and
    every party.
    """

    memory: int
    cluster: Cluster | None = None
    all_roles: bool = False
    chosen: bool = True

    @property
    def for_spools(self) -> int:
        """What all spools together may keep in memory."""
        return self.memory // _IN_SPOOLS

    @property
    def for_one_step(self) -> int:
        """What one sort, or one table that is needed whole, may take."""
        return self.memory // _FOR_ONE_STEP


_given: list[Means] = []  # for the whole process, since a role works in several threads


def means() -> Means:
    return _given[-1] if _given else _default()


@contextmanager
def using(given: Means) -> Iterator[None]:
    _given.append(given)
    try:
        yield
    finally:
        _given.remove(given)


@contextmanager
def limits(memory: int | str | None = None, ray: str | None = None) -> Iterator[None]:
    """Set what fedvrl may use inside a ``with`` block, in all of this process's threads.

    ``memory`` is a size such as ``"4GB"``, or a number of bytes, for this process and its workers
    together. The default is half of the machine's, or of its container's. A partner's rows that do
    not fit wait in the temporary folder. ``ray`` is the address of a running Ray cluster,
    ``HOST:PORT`` or ``ray://HOST:PORT``, for the heavy steps on a large table. It is sent rows and
    keys, so it must be your own.
    """
    outer = means()
    size, cluster = outer.memory if memory is None else _bytes_in(memory), outer.cluster
    is_new = ray is not None and not (cluster and cluster.address == ray)
    with (
        joined(str(ray)) if is_new else nullcontext(cluster) as own,
        using(Means(size, own, chosen=outer.chosen or memory is not None)),
    ):
        yield


def share_of_each(processes: int) -> int:
    """The memory for each of so many roles' ``processes``, which divide this command's."""
    if means().chosen:
        _require_enough(means().memory, processes)
    return max(LEAST_MEMORY, means().memory // processes)


def require_memory(size: int, work: str, remedy: str) -> None:
    """Refuse ``work`` that holds so many bytes at once, if they cannot fit beside the libraries.

    Such work cannot wait on disk, so with no limit given it may use the whole machine.
    """
    most = means().memory * (1 if means().chosen else 2)
    if (needed := _LIBRARIES + size) > max(LEAST_MEMORY, most):
        more = "Give --memory" if means().chosen else "Use a machine with"
        raise PublicInputError(
            f"{work} needs about {needed / 1e9:.1f} GB of memory. {more} "
            f"{-(-needed * 11 // 10**10)}GB or more, or {remedy}."
        )


def _bytes_in(size: int | str) -> int:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        memory = int(TypeAdapter(ByteSize).validate_python(size))
    except ValidationError:
        raise InputError(f'--memory takes a size such as 4GB or 2500MB, not "{size}".') from None
    _require_enough(memory, 1)
    return memory


def _require_enough(memory: int, processes: int) -> None:
    if memory < (least := processes * LEAST_MEMORY):
        whom = f" for {processes} roles, each in a process of its own" * (processes > 1)
        raise InputError(
            f"That is too little memory{whom}. Give --memory {least / 1e9:g}GB or more."
        )


@cache
def _default() -> Means:
    import psutil

    return Means(min([psutil.virtual_memory().total, *_container_limits()]) // 2, chosen=False)


def _container_limits() -> Iterator[int]:
    """Of this process's control group and those above it, in either version of cgroups."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            if not controllers or "memory" in controllers.split(","):
                for folder in (own := Path(group.lstrip("/")), *own.parents):
                    with suppress(OSError, ValueError):  # not mounted here, or "max"
                        yield int((_CGROUPS / controllers / folder / name).read_text())
