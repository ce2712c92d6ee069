"""``--runtime ray``: the evaluator's Flower strategies, and each party on a Ray actor.

It runs in a child process, which keeps Ray's settings, output and workers away from the caller.
Ray is imported only there, within ``inside_ray_home``.
"""

import importlib.util
import logging
import secrets
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from flwr.app import Context, Message, RecordDict

from clients.app import party_app
from clients.hosting.flower import ResidentNode
from fedvrl import progress
from fedvrl.cluster import INSTALL_RAY
from fedvrl.deployment.processes import child
from fedvrl.errors import InputError, RunError
from fedvrl.evaluation.results import RESULTS_FILE, SCORES_FILE
from fedvrl.machine import Means, limits, means, share_of_each, using
from fedvrl.offline import inside_ray_home
from fedvrl.results import Results
from fedvrl.study import Study
from simulations.app import evaluate_on_grid
from simulations.data.splitting import STUDY_FILE, save_study
from simulations.runtimes.nodes import Failure, resident_party
from strategies.hosting.flower import FIRST_NODE, StandaloneGrid, envelope, reply_from, to_objects

_FAILURE_FILE = "failure.json"


def evaluate_on_ray(
    study: Study,
    methods: tuple[str, ...],
    engine: str,
    keep_scores: Callable[[pd.DataFrame], object],
    value: str,
) -> Results:
    if importlib.util.find_spec("ray") is None:
        raise InputError(f"The ray runtime is not installed. {INSTALL_RAY}, or use the local one.")
    if means().cluster:
        raise InputError("--runtime ray starts a cluster of its own. Give either that or --ray.")
    # Only a limit that was given is divided: a share of the default would refuse what fits locally.
    share = str(share_of_each(len(study.names) + 1)) if means().chosen else ""
    with TemporaryDirectory(prefix="fedvrl-") as scratch:
        folder = Path(scratch).resolve()
        save_study(study, folder)
        with (
            progress.step("Comparing on Ray"),
            child(__name__, [share, str(folder), engine, value, *methods]) as (_, lines),
        ):
            last = deque(lines, maxlen=1)
        Failure.raise_if_left(folder / _FAILURE_FILE)
        if not (folder / RESULTS_FILE).exists():
            raise RunError(f"Ray stopped early. {' '.join(last)} The local runtime needs no Ray.")
        keep_scores(pd.read_csv(folder / SCORES_FILE, dtype=str, keep_default_na=False))
        return Results.load(folder)


class RayNode(ResidentNode):
    def __init__(self, run_id: int, node_id: int, allowed: Means) -> None:
        self._limits = ExitStack()  # for as long as the actor lives
        self._limits.enter_context(using(allowed))
        context = Context(run_id, node_id, {}, RecordDict(), {})
        super().__init__(party_app(resident_party), context)


class RayGrid(StandaloneGrid):
    """A Flower Grid with one Ray actor for each node, which has its process to itself."""

    def __init__(self, run_id: int, size: int) -> None:
        import ray

        super().__init__(range(FIRST_NODE, FIRST_NODE + size))
        actor = ray.remote(num_cpus=0)(RayNode)  # there may be more parties than cores
        self._actors = {node: actor.remote(run_id, node, means()) for node in self.get_node_ids()}
        self._due: dict[str, tuple[Any, Message]] = {}

    def send(self, message: Message, message_id: str) -> None:
        reply = self._actors[message.metadata.dst_node_id].answer.remote(to_objects(message))
        self._due[message_id] = reply, envelope(message, message_id)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Waits for them all, since Ray reports a node that has died."""
        import ray

        due = [self._due.pop(sent) for sent in message_ids]
        try:
            return [reply_from(ray.get(reply), sent) for reply, sent in due]
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
            raise RunError(
                "A party's process on Ray was killed, perhaps for want of memory. "
                "The local runtime needs less."
            ) from None


def _simulate(folder: Path, engine: str, value: str, methods: tuple[str, ...]) -> None:
    import ray

    study_file, run_id = folder / STUDY_FILE, secrets.randbits(63)
    try:
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
        grid = RayGrid(run_id, len(Study.load(study_file).names))
        keep = partial(pd.DataFrame.to_csv, path_or_buf=folder / SCORES_FILE, index=False)
        evaluate_on_grid(grid, run_id, study_file, methods, engine, keep, value).write(
            folder / RESULTS_FILE
        )
    except Exception as error:
        Failure.leave(error, folder / _FAILURE_FILE)
    finally:
        ray.shutdown()


if __name__ == "__main__":
    with inside_ray_home(), limits(sys.argv[1] or None):
        _simulate(Path(sys.argv[2]), sys.argv[3], sys.argv[4], tuple(sys.argv[5:]))
