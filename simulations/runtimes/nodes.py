"""Placing a study's parties on the nodes of a simulation on Ray.

Those nodes share this machine's files and know only their own ids. So the evaluator leaves each a
note that names its party and the rows that it trains on, and the node reads its own table.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import gettempdir
from typing import Any, ClassVar

import numpy as np
from flwr.app import Context
from flwr.serverapp import Grid

from clients.party import Party
from fedvrl.errors import FedvrlError, InputError, Refusal, RunError
from fedvrl.linkage.loading import load_party
from fedvrl.resources import shortage
from fedvrl.stored import Stored
from fedvrl.study import Study
from simulations.evaluation.holdout import HoldoutSplit, training_rows
from simulations.federation import simulated_party
from strategies.base import ProtocolStrategy
from strategies.hosting.parties import Parties
from strategies.outcome import Outcome

_NODE_WAIT_SECONDS = 10


class NodeAssignment(Stored):
    what: ClassVar[str] = "simulated node's note"

    study: Path
    party: str
    kept: list[int]
    model_dir: Path


class Failure(Stored):
    """An error for whoever runs the simulation, from a process that has no screen."""

    what: ClassVar[str] = "note of a failure"

    message: str
    bad_input: bool

    @classmethod
    def leave(cls, error: Exception, path: Path) -> None:
        error = shortage(error) or error
        message = str(error) if isinstance(error, FedvrlError) else repr(error)
        cls(message=message, bad_input=isinstance(error, InputError)).write(path, private=True)

    @classmethod
    def raise_if_left(cls, path: Path) -> None:
        if path.exists():
            failure = cls.read(path)
            path.unlink()
            raise (InputError if failure.bad_input else RunError)(failure.message) from None


class SimulatedNodes(Parties):
    """The parties of a comparison on a simulation runtime's grid."""

    def __init__(
        self, grid: Grid, notes: Path, study_file: Path, split: HoldoutSplit, model_dir: Path
    ) -> None:
        names = split.study.names
        super().__init__(grid, dict(zip(names, _wait_for_nodes(grid, len(names)), strict=False)))
        self._notes = notes
        for name, node in self.nodes.items():
            kept = np.flatnonzero(split.kept(name)).tolist()
            assignment = NodeAssignment(
                study=study_file, party=name, kept=kept, model_dir=model_dir
            )
            assignment.write(notes / f"{node}.json")

    def run(self, strategy: ProtocolStrategy[Any]) -> Outcome[Any]:
        try:
            return super().run(strategy)
        except FedvrlError:
            Failure.raise_if_left(self._notes / "failure.json")
            raise


@contextmanager
def notes_folder(run_id: int) -> Iterator[Path]:
    """A private folder that the run's nodes can find."""
    folder = _folder_of(run_id)
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def assigned_party(context: Context) -> Party:
    """For a node whose next message may come to another process."""
    party = resident_party(context)
    party.workspace = None
    return party


def resident_party(context: Context) -> Party:
    return _assigned(context.run_id, context.node_id)


@lru_cache(maxsize=16)
def _assigned(run_id: int, node_id: int) -> Party:
    """Nodes share processes, so what is cached is keyed by the node."""
    notes = _folder_of(run_id)
    assignment = NodeAssignment.read(notes / f"{node_id}.json")
    study = Study.load(assignment.study)
    table = training_rows(
        load_party(study, assignment.party).in_memory(), np.array(assignment.kept, dtype=np.int64)
    )
    party = simulated_party(study, table, assignment.model_dir)

    def on_failure(error: Exception) -> None:
        if not isinstance(error, Refusal):  # which reaches the evaluator whole
            Failure.leave(error, notes / "failure.json")

    party.on_failure = on_failure
    return party


def _folder_of(run_id: int) -> Path:
    return Path(gettempdir()) / f"fedvrl-run-{run_id}"


def _wait_for_nodes(grid: Grid, count: int) -> list[int]:
    deadline = time.monotonic() + _NODE_WAIT_SECONDS
    while len(nodes := sorted(grid.get_node_ids())) < count:
        if time.monotonic() > deadline:
            raise InputError(
                f"The study has {count} parties, and Flower started {len(nodes)} nodes. "
                f'Add --federation-config "num-supernodes={count}" (to make: NODES={count}).'
            )
        time.sleep(0.1)
    return nodes
