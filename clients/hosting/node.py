"""A party on its own machine."""

import logging
import os
from contextlib import closing
from functools import partial
from pathlib import Path

import pandas as pd

from clients.hosting.connection import Connection
from clients.hosting.flower import ResidentNode
from clients.hosting.worker import Worker
from clients.party import Party
from clients.policy.consent_file import load_consent
from clients.scoring_context import ScoringContext
from fedvrl import progress
from fedvrl.crypto.identity import fingerprint
from fedvrl.deployment.defaults import DEFAULT_TIMEOUT, DEFAULT_WAIT
from fedvrl.deployment.keys import PartyKeys, certificate_fingerprint, load_certificate
from fedvrl.deployment.network import Address
from fedvrl.deployment.processes import in_background
from fedvrl.errors import RunError
from fedvrl.files import make_folder
from fedvrl.study import Study
from fedvrl.tables.io.writing import write_csv
from fedvrl.tables.party import load_party

log = logging.getLogger("fedvrl.party")

PathLike = str | os.PathLike[str]


def run_party(
    study: Study | PathLike,
    name: str,
    *,
    connect: str,
    keys: PathLike = ".",
    consent: PathLike | None = None,
    out: PathLike = "out",
    data: PathLike | pd.DataFrame | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    wait: float = DEFAULT_WAIT,
) -> list[Path]:
    """Serve the study as party ``name`` until the coordinator at ``connect`` has finished.

    ``keys`` is the folder with ``NAME.secret`` and ``coordinator.crt``, and by default the
    consent file ``NAME.consent.toml``. The result lists the folders, one for each method
    trained, that now hold this party's part of a model. A run that fails raises ``RunError``.

    In a scoring run the lead scores the rows of ``data``, and writes ``out/scores.csv``. A
    partner looks them up in its ``data``, or else in the study's file.
    """
    agreed = study if isinstance(study, Study) else Study.load(study)
    agreed.party(name)
    address, own = Address.parse(connect), PartyKeys.load(Path(keys), name)
    certificate = load_certificate(Path(keys))
    rules = load_consent(Path(consent or Path(keys) / f"{name}.consent.toml"), agreed, name)
    assert rules.ledger
    summary = partial(rules.ledger.summary, of_lead=name == agreed.lead)
    log.info("%s, with the key %s.", name, fingerprint(own.identity.public_key))
    log.info("It trusts the coordinator %s.", certificate_fingerprint(certificate))
    log.info("It allows: %s.", ", ".join(sorted(rules.methods)))
    log.info("Its ledger is %s. %s", rules.ledger.path, summary())
    folder = make_folder(Path(out))

    with progress.step("Reading the table"):
        table = load_party(agreed, name, public=rules.only_private, use_truth=False)
    for note in table.notes:
        log.warning("%s", note)
    scoring = _context(agreed, name, folder, data)
    worker = Worker(Party(agreed, table, own.identity, rules, folder, scoring=scoring))
    with closing(Connection(address, certificate, own.node_key, timeout)) as connection:
        connection.reach(wait)
        log.info("Connected to the coordinator at %s.", address)
        with connection.leaving_afterwards(), closing(worker):
            with progress.step("Taking part"):  # or a log gets a line for each round's step
                node = ResidentNode(worker.answer)
                ending = connection.follow(in_background(lambda: connection.serve(node.answer)))
            if ending.phase == "finished":
                worker.store.keep()
            connection.confirm_the_end()
    log.info("What it sent is listed in %s. %s", worker.accounts.sent_log, summary())
    if ending.phase == "failed":
        raise worker.bad_input or RunError(f"The run failed. {ending.text}")
    return worker.store.kept


def _context(
    study: Study, name: str, out: Path, data: PathLike | pd.DataFrame | None
) -> ScoringContext:
    def deliver(scores: pd.DataFrame) -> None:
        write_csv(scores, out / "scores.csv", private=True)
        log.info("The scores are in %s.", out / "scores.csv")

    if data is None:
        return ScoringContext(out.joinpath)
    source = data if isinstance(data, pd.DataFrame) else Path(data)
    rows = load_party(study, name, data=source, need_label=False, use_truth=False)
    for note in rows.notes:
        log.warning("%s", note)
    return ScoringContext(out.joinpath, lambda: rows, deliver if name == study.lead else None)
