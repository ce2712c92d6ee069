"""Train one model in this process, and keep each party's part."""

import logging
import os
import secrets
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from fedvrl import progress
from fedvrl.advice import pitfalls
from fedvrl.files import make_folder
from fedvrl.learning.model import Model
from fedvrl.linkage.excerpts import Excerpts
from fedvrl.study import Study
from fedvrl.tables.batches import not_held_out
from fedvrl.versions import VERSIONS, not_in_use
from simulations.comparison import open_study
from simulations.evaluation.truth import has_truth, linkage_accuracy
from simulations.federation import Federation, linked_rows, log_notes
from simulations.promotion import keep_version
from strategies import strategy_for
from strategies.outcome import Outcome
from strategies.protocols.models import Trained
from strategies.training import TrainingStrategy, name_of

log = logging.getLogger("fedvrl.train")


def train(
    study: Study | str | os.PathLike[str],
    method: str | type[TrainingStrategy] = "linked",
    *,
    engine: str = "paillier",
    out: str | os.PathLike[str] | None = None,
) -> Model:
    """Run a federated method on the rows that the lead does not hold out.

    ``method`` is a name, or a strategy class of your own. With ``out``, the model's parts and
    keys are kept in that folder, as a version. A retraining that is worse than the model in use
    there is returned all the same, but does not replace it.
    """
    name = method if isinstance(method, str) else name_of(method)
    with TemporaryDirectory(prefix="fedvrl-") as scratch:
        folder = Path(scratch if out is None else out)
        outcome = train_into(open_study(study), name, engine, folder, measure=out is not None)
        return Model.load(folder / VERSIONS / outcome.run_id)


def train_into(
    study: Study, method: str, engine: str, folder: Path, *, measure: bool = True
) -> Outcome[Trained]:
    """Once every party has its new part, keep that as a version, and use it unless it is worse."""
    strategy = strategy_for(study, method, engine)
    # Its first file makes it, in the last round, so a run that is killed earlier leaves nothing.
    draft = make_folder(folder) / f".training-{secrets.token_hex(4)}"
    try:
        with progress.step("Reading the tables"):
            federation = Federation(study, draft)
        tables = {name: party.table for name, party in federation.parties.items()}
        log_notes(tables.values())
        excerpts = Excerpts.of(tables, study.lead, sampled=pitfalls.ENOUGH_ROWS)
        for warning in pitfalls.warnings(study, excerpts.tables):
            log.warning("%s", warning)
        del excerpts
        with progress.step(f"Training {method}"):
            outcome = federation.run(strategy)
        objection = keep_version(study, tables if measure else None, draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    for warning in outcome.warnings:
        log.warning("%s", warning)
    outcome.facts.update({"version": outcome.run_id, "in_use": not objection})
    if objection:
        log.warning("%s", not_in_use(objection, f"models --out {folder}", outcome.run_id))
    if outcome.linkage and has_truth(tables):
        training = {name: not_held_out(table) for name, table in tables.items()}
        if rows := linked_rows(study, training, strategy):
            outcome.linkage.update(linkage_accuracy(training, rows))
    return outcome
