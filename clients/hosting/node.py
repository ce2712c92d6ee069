"""A party on its own machine."""

import hashlib
import logging
import os
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from clients.hosting.connection import Connection
from clients.hosting.flower import ResidentNode
from clients.hosting.worker import Worker
from clients.party import Party, ScoringContext
from clients.policy.consent import load_consent
from fedvrl import progress
from fedvrl.advice import pitfalls
from fedvrl.advice.misreading import require_readable
from fedvrl.crypto.identity import Identity, fingerprint
from fedvrl.crypto.randomness import derive_key
from fedvrl.deployment import DEFAULT_TIMEOUT, DEFAULT_WAIT
from fedvrl.deployment.credentials import PartyKeys, certificate_fingerprint, load_certificate
from fedvrl.deployment.network import Address
from fedvrl.deployment.processes import in_background
from fedvrl.errors import InputError, RunError
from fedvrl.files import make_folder, set_aside
from fedvrl.linkage.loading import load_party, open_for_scoring
from fedvrl.study import Study
from fedvrl.tables.io.writing import write_csv
from fedvrl.tables.party import PartyTable
from fedvrl.tables.profile import TableProfile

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
    with closing(connection_of(agreed, name, Path(keys), connect, timeout)) as connection:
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
    resident: bool = True,
) -> Worker:
    """Read the party's keys, consent and table. A ``resident`` worker lasts for whole runs.

    With ``data``, which file it trains on, if any, is known only from the coordinator's roll call.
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
    files = _Files(study, name, data, identity if rules.only_private else None, resident)
    to_score = None if rules.only_private else data
    scoring = _scoring_context(study, name, folder, to_score, reasons, accept_changes)
    party = Party(study, _no_rows(name), identity, rules, folder, scoring=scoring)
    party.workspace = {} if resident else None
    worker = Worker(party, read=files.read)
    if rules.only_private:  # it never scores
        worker.load(instead=True)
    elif data is None or (not resident and files.has_own):
        worker.load(instead=False)
    worker.only_scores_data = not (resident or rules.only_private or data is None)
    return worker


def _no_rows(name: str) -> PartyTable:
    nothing = pd.DataFrame()
    return PartyTable(name, np.zeros(0), nothing, nothing, nothing, None, None, np.zeros(0, bool))


@dataclass(frozen=True)
class _Files:
    """The study's file, and any ``data``. A differentially private party gives its identity."""

    study: Study
    name: str
    data: PathLike | pd.DataFrame | None
    private: Identity | None
    warns: bool

    @property
    def has_own(self) -> bool:
        own = self.study.party(self.name).data
        return not isinstance(own, Path) or own.exists()

    def read(self, instead: bool) -> tuple[PartyTable, str]:
        """The training table, from ``data`` if that is to serve ``instead``, and its digest."""
        study, name, public = self.study, self.name, self.private is not None
        data = self.data if instead else None
        with progress.step("Reading the table"):
            source = _digest(study, name, data, public=public)
            table = load_party(study, name, data=data, public=public, use_truth=False)
            if source != _digest(study, name, data, public=public):
                raise InputError(f"{name}'s file changed while it was read. Start again.")
        if self.data is not None:
            log.info("%s trains on %s.", name, "its --data" if instead else "the study's file")
        for note in table.notes:
            log.warning("%s", note)
        if self.private:  # the same file must get the same answer, or restarts would add up
            seed = derive_key(self.private.private_bytes()[:32], f"misreading/{source}")
            require_readable(study, name, data, int.from_bytes(seed[:4]))
        with suppress(*[Exception] * public):  # no cell may stop a private party
            for warning in pitfalls.warnings(study, {name: table}) if self.warns else ():
                log.warning("%s", warning)
        return table, source


def take_part(worker: Worker, connection: Connection, wait: float) -> None:
    """Connect, and answer the coordinator until the run ends. Raise if it failed."""
    connection.reach(wait)
    log.info("Connected to the coordinator at %s.", connection.address)
    with connection.leaving_afterwards():
        with progress.step("Taking part"):  # or a log gets a line for each round's step
            node = ResidentNode(worker.answer)
            ending = connection.follow(in_background(lambda: connection.serve(node.answer)))
        connection.confirm_the_end()
    log_spending(worker)
    if ending.phase == "failed":
        raise worker.own_error or RunError(f"The run failed. {ending.text}")
    if worker.housekeeper.unsaved:
        raise worker.housekeeper.unsaved


def log_spending(worker: Worker) -> None:
    accounts = worker.accounts
    spent = accounts.ledger.summary(of_lead=accounts.party == accounts.study.lead)
    log.info("What it sent is listed in %s. %s", accounts.sent_log, spent)


def _digest(study: Study, name: str, data: PathLike | pd.DataFrame | None, *, public: bool) -> str:
    """Hash the party's file and settings. An unreadable file is left for ``load_party``."""
    spec = study.party(name)
    settings = f"{study.digest()} {public} {spec.model_dump_json(exclude={'data'})}"
    digest, source = hashlib.sha256(settings.encode()), spec.data if data is None else data
    if isinstance(source, pd.DataFrame):
        digest.update(source.to_csv().encode(errors="replace"))
    else:
        with suppress(OSError), Path(source).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _scoring_context(
    study: Study,
    name: str,
    out: Path,
    data: PathLike | pd.DataFrame | None,
    reasons: int,
    accept_changes: bool,
) -> ScoringContext:
    def deliver(scores: pd.DataFrame) -> None:
        if earlier := set_aside(out / "scores.csv"):
            log.info("The earlier scores are now in %s.", earlier)
        write_csv(scores, out / "scores.csv", private=True)
        log.info("The scores are in %s.", out / "scores.csv")

    def rows(profile: TableProfile | None) -> PartyTable:
        table = (opened or open_for_scoring(study, name, None, accept_changes))(profile)
        for note in table.notes:
            log.warning("%s", note)
        return table

    opened = None if data is None else open_for_scoring(study, name, data, accept_changes)
    gets_scores = opened is not None and name == study.lead
    if reasons and not gets_scores:
        raise InputError("Only the lead asks for reasons, and with the rows to score in --data.")
    return ScoringContext(out.joinpath, rows, deliver if gets_scores else None, reasons)
