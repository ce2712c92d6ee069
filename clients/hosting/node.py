"""A party on its own machine."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from clients.desk import Desk
from clients.hosting.connection import Connection
from clients.hosting.exports import ExportFile, ExportWatch
from clients.hosting.flower import ResidentNode
from clients.hosting.models import checkpoint_folder
from clients.hosting.worker import Worker
from clients.party import Party, ScoringContext
from clients.policy.consent import load_consent
from fedvrl import progress
from fedvrl.advice import pitfalls
from fedvrl.advice.misreading import require_readable
from fedvrl.crypto.identity import fingerprint
from fedvrl.crypto.randomness import derive_key
from fedvrl.deployment import DEFAULT_TIMEOUT, DEFAULT_WAIT
from fedvrl.deployment.credentials import PartyKeys, certificate_fingerprint, load_certificate
from fedvrl.deployment.network import Address, without_remedy
from fedvrl.deployment.processes import in_background
from fedvrl.errors import FedvrlError, InputError, RunError
from fedvrl.files import make_folder, set_aside
from fedvrl.linkage.rows_to_score import Reader, open_for_scoring
from fedvrl.logs import each_once, log_notes
from fedvrl.serving.checkpoint import KeptKeys, restored
from fedvrl.study import Study
from fedvrl.tables.batches import Table
from fedvrl.tables.io.reading import Source
from fedvrl.tables.io.sheet import counted
from fedvrl.tables.io.writing import write_csv
from fedvrl.tables.party import PartyTable
from fedvrl.tables.profile import TableProfile

log = logging.getLogger("fedvrl.party")

PathLike = str | os.PathLike[str]

_ONLY_THE_LEAD = "Only the lead asks for reasons, and with the rows to score in --data, or --api."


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
    reasons: int = 0,
    accept_changes: bool = False,
) -> list[Path]:
    """Serve the study as party ``name`` until the coordinator at ``connect`` has finished.

    ``keys`` is the folder with ``NAME.secret`` and ``coordinator.crt``, and by default the
    consent file ``NAME.consent.toml``. The result lists the folders, one for each method
    trained, that now hold this party's part of a model: ``out/METHOD``, or ``out/versions/ID`` if
    it did not go into use. A run that fails raises ``RunError``.
    ``out`` also gets the party's privacy sheet, and at the lead the results and the report.

    In a scoring run the lead scores the rows of ``data``, and writes ``out/scores.csv``, after
    renaming any earlier one. A partner looks them up in its ``data``, or else in the study's file.
    ``reasons`` adds that many to each of the lead's scores, as in ``predict``. If the
    coordinator only trains, ``data`` is what the party trains on, in place of the study's file.
    With ``accept_changes`` it scores even data that has clearly changed since training.
    """
    agreed = study if isinstance(study, Study) else Study.load(study)
    connection = connection_of(agreed, name, Path(keys), connect, timeout)
    with closing(connection), each_once():
        worker = open_worker(
            agreed, name, keys, consent, out, data, reasons=reasons, accept_changes=accept_changes
        )
        take_part(worker, connection, wait)
    return worker.store.kept


def connection_of(study: Study, name: str, keys: Path, address: str, timeout: float) -> Connection:
    """Check the address and the keys, before a large table is read. Nothing is connected yet."""
    study.party(name)
    parsed, own = Address.parse(address), PartyKeys.load(keys, name, warn=False)
    certificate = load_certificate(keys)
    log.info("%s trusts the coordinator %s.", name, certificate_fingerprint(certificate))
    return Connection(parsed, certificate, own.node_key, timeout)


def open_worker(
    study: Study,
    name: str,
    keys: PathLike = ".",
    consent: PathLike | None = None,
    out: PathLike = "out",
    data: PathLike | pd.DataFrame | None = None,
    *,
    reasons: int = 0,
    accept_changes: bool = False,
    serves: bool = False,
    resident: bool = True,
) -> Worker:
    """Read the party's keys, consent and table. A ``resident`` worker lasts for whole runs.

    With ``data``, which file it trains on, if any, is known only from the coordinator's roll call.
    A lead that ``serves`` has a desk for requests.
    """
    study.party(name)
    identity = PartyKeys.load(Path(keys), name).identity
    rules = load_consent(Path(consent or Path(keys) / f"{name}.consent.toml"), study, name)
    assert rules.ledger
    log.info("%s, with the key %s.", name, fingerprint(identity.public_key))
    log.info("It allows: %s.", ", ".join(sorted(rules.methods)))
    spent = rules.ledger.summary(of_lead=name == study.lead)
    log.info("Its ledger is %s. %s", rules.ledger.path, spent)
    folder = make_folder(Path(out))
    files = _Files(
        study, name, data, identity.private_bytes()[:32], rules.only_private, resident, folder
    )
    to_score = None if rules.only_private else data
    file = ExportFile(study, name, to_score, accept_changes, folder)
    if name == study.lead:
        scoring = _lead_context(study, folder, to_score, reasons, accept_changes, serves=serves)
    elif reasons or serves:
        raise InputError(
            _ONLY_THE_LEAD if reasons else "Only the lead answers requests with --api."
        )
    else:
        scoring = _partner_context(study, name, folder, to_score, accept_changes, file)
    party = Party(study, PartyTable.empty(name), identity, rules, folder, scoring=scoring)
    party.workspace = {} if resident else None
    worker = Worker(party, read=files.read)
    worker.exports = None if name == study.lead else ExportWatch(party, file)
    if rules.only_private:  # it never scores
        worker.load(instead=True)
    elif resident and (serves or file.was_read):  # it is read only if a run needs it
        pass
    elif data is None or (not resident and files.has_own):
        worker.load(instead=False)
    worker.only_scores_data = not (resident or rules.only_private or data is None)
    return worker


@dataclass(frozen=True)
class _Files:
    """The study's file, and any ``data``. A ``private`` party serves differential privacy."""

    study: Study
    name: str
    data: PathLike | pd.DataFrame | None
    secret: bytes = field(repr=False)
    private: bool
    resident: bool
    out: Path

    @property
    def has_own(self) -> bool:
        own = self.study.party(self.name).data
        return not isinstance(own, Path) or own.exists()

    def read(self, instead: bool) -> tuple[Table, str, KeptKeys | None]:
        """The training table, from ``data`` if that is to serve ``instead``, and its digest.

        A large table is kept for a restart, as its match keys will be.
        """
        study, name, public = self.study, self.name, self.private
        data, key = self.data if instead else None, derive_key(self.secret, "order of its people")
        folder, keeps = checkpoint_folder(self.out, name), self.resident and not public
        with progress.step("Reading the table"):
            table, source, keys = restored(
                study, name, folder, key, data=data, public=public, keeps=keeps, use_truth=False
            )
        if self.data is not None:
            log.info("%s trains on %s.", name, "its --data" if instead else "the study's file")
        log_notes(table.notes)
        if self.private:  # the same file must get the same answer, or restarts would add up
            seed = derive_key(self.secret, f"misreading/{source}")
            require_readable(study, name, data, int.from_bytes(seed[:4]))
        with suppress(*[Exception] * public):  # no cell may stop a private party
            for warning in pitfalls.warnings(study, {name: table.sample}) if self.resident else ():
                log.warning("%s", warning)
        return table, source, keys


def _lead_context(
    study: Study,
    out: Path,
    data: Source | None,
    reasons: int,
    accept_changes: bool,
    *,
    serves: bool,
) -> ScoringContext:
    def deliver(scores: pd.DataFrame) -> None:
        if earlier := set_aside(out / "scores.csv"):
            log.info("The earlier scores are now in %s.", earlier)
        write_csv(scores, out / "scores.csv", private=True)
        linked = f"{scores['linked'].sum():,} of {counted(len(scores), 'row')} linked"
        log.info("The scores are in %s, with %s.", out / "scores.csv", linked)

    if reasons and data is None and not serves:
        raise InputError(_ONLY_THE_LEAD)
    rows = _reader(study, study.lead, data, accept_changes, now=data is not None)
    desk = Desk(study, out, accept_changes) if serves else None
    return ScoringContext(
        out.joinpath, rows, None if data is None else deliver, reasons, desk, watch_in=out
    )


def _partner_context(
    study: Study, name: str, out: Path, data: Source | None, accept_changes: bool, file: ExportFile
) -> ScoringContext:
    def rows(profile: TableProfile | None, key: bytes = b"") -> Table:
        table = read(profile, key)
        file.mark_read()
        return table

    read = _reader(study, name, data, accept_changes, now=False)
    if data is not None and not file.was_read:  # to find its errors before anybody is kept waiting
        open_for_scoring(study, name, data)
    return ScoringContext(out.joinpath, keyed_rows=rows, source=file.digest, note_key=file.note_key)


def _reader(
    study: Study, name: str, data: Source | None, accept_changes: bool, *, now: bool
) -> Reader:
    def rows(profile: TableProfile | None, key: bytes = b"") -> Table:
        table = (opened or open_for_scoring(study, name, data, accept_changes))(profile, key)
        log_notes(table.notes)
        return table

    opened = open_for_scoring(study, name, data, accept_changes) if now else None
    return rows


def take_part(worker: Worker, connection: Connection, wait: float) -> None:
    """Connect, and answer the coordinator until the run ends. Raise if it failed.

    A party to a service comes back after every failure, however long the coordinator takes.
    """
    while True:
        connection.reach(wait)
        log.info("Connected to the coordinator at %s.", connection.address)
        try:
            return _follow(worker, connection)
        except FedvrlError as error:
            if not (connection.has_served or connection.last_status.serves):
                raise
            log.warning("%s The service waits.", without_remedy(str(error)))
            wait = math.inf


@contextmanager
def attending(worker: Worker) -> Iterator[None]:
    """When the block ends, requests that are waiting are told why."""
    reason = "The service has ended."
    try:
        with worker.saying_once():
            yield
    except FedvrlError as error:
        reason = without_remedy(str(error))
        raise
    finally:
        if worker.desk:
            worker.desk.close(reason)
        worker.save()


def _follow(worker: Worker, connection: Connection) -> None:
    with connection.leaving_afterwards(), progress.step("Taking part"):  # not a step each round
        node = ResidentNode(worker.answer)
        serving = in_background(lambda: connection.serve(node.answer))
        with attending(worker):
            try:
                ending = connection.follow(serving, worker.hear)
            finally:
                connection.stop_serving()
            connection.confirm_the_end()
            if not ending.serves:
                log_spending(worker)
            if ending.phase == "failed":
                failed = "" if ending.serves else "The run failed. "
                raise worker.own_error or RunError(failed + ending.text)
    worker.remove_checkpoint()
    if worker.housekeeper.unsaved:
        raise worker.housekeeper.unsaved


def log_spending(worker: Worker) -> None:
    accounts = worker.accounts
    spent = accounts.ledger.summary(of_lead=accounts.party == accounts.study.lead)
    log.info("What it sent is listed in %s. %s", accounts.sent_log, spent)
