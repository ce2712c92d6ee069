"""A party on its own machine."""

import logging
import os
from dataclasses import replace
from pathlib import Path

import httpx
from flwr.app import Context, Error, Message, RecordDict

from clients.accounts import Accounts
from clients.app import party_app
from clients.consent import MIN_KEY_BITS
from clients.consent_file import load_consent
from clients.hosting.connection import confirm_the_end, follow, reach
from clients.hosting.models import Shelf
from clients.hosting.supernode import FleetLine, SuperNode, supernode
from clients.party import Party, log_failure
from clients.registry import load_handlers
from fedvrl import progress
from fedvrl.crypto.identity import fingerprint
from fedvrl.deployment.defaults import DEFAULT_TIMEOUT, DEFAULT_WAIT
from fedvrl.deployment.keys import PartyKeys, certificate_fingerprint, load_certificate
from fedvrl.deployment.network import Address
from fedvrl.deployment.processes import in_background
from fedvrl.errors import InputError, Refusal, RunError
from fedvrl.files import make_folder
from fedvrl.messages.run import Hello
from fedvrl.methods import SCORING
from fedvrl.study import Study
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
    timeout: float = DEFAULT_TIMEOUT,
    wait: float = DEFAULT_WAIT,
) -> list[Path]:
    """Serve the study as party ``name`` until the coordinator at ``connect`` has finished.

    ``keys`` is the folder with ``NAME.secret`` and ``coordinator.crt``, and by default the
    consent file ``NAME.consent.toml``. The result lists the folders, one for each method
    trained, that now hold this party's part of a model. A run that fails raises ``RunError``.
    """
    agreed = study if isinstance(study, Study) else Study.load(study)
    agreed.party(name)
    address, own = Address.parse(connect), PartyKeys.load(Path(keys), name)
    certificate = load_certificate(Path(keys))
    rules = load_consent(Path(consent or Path(keys) / f"{name}.consent.toml"), agreed, name)
    assert rules.ledger
    log.info("%s, with the key %s.", name, fingerprint(own.identity.public_key))
    log.info("It trusts the coordinator %s.", certificate_fingerprint(certificate))
    log.info("It allows: %s.", ", ".join(sorted(rules.methods)))
    log.info("Ledger %s. %s", rules.ledger.path, rules.ledger.summary())
    shelf = Shelf(make_folder(Path(out)), name)

    with supernode() as node:
        with progress.step("Reading the table"):
            table = replace(load_party(agreed, name), truth=None)
        for note in table.notes:
            log.warning("%s", note)
        party = Party(agreed, table, own.identity, rules, shelf.out)
        worker = _Worker(party, shelf)
        line = FleetLine(address, certificate, own.node_key, timeout)
        try:
            reach(line, address, wait)
            node.connect(address, certificate, own.node_key)
            log.info("Connected to the coordinator at %s.", address)
            ending = follow(line, in_background(lambda: worker.serve(node)), timeout)
            if ending.phase == "finished":
                shelf.keep()
            confirm_the_end(line)
        finally:
            worker.stopped = True
            line.close()
            shelf.discard()
    log.info("What it sent is listed in %s. %s", worker.accounts.sent_log, rules.ledger.summary())
    if ending.phase == "failed":
        raise worker.bad_input or RunError(f"The run failed. {ending.text}")
    return shelf.kept


def check_is_real(party: Party) -> None:
    """Refuse to put a party on the network with any of a simulation's short cuts."""
    consent = party.consent
    if party.seed is not None:
        raise Refusal("A real party takes no seed: anyone who knew it could remove the noise.")
    if "clear" in consent.engines:
        raise Refusal('The "clear" engine protects nothing, so no real party serves it.')
    if consent.min_key_bits < MIN_KEY_BITS:
        raise Refusal(f"A real party accepts no key under {MIN_KEY_BITS} bits.")
    if consent.pinned is None or consent.ledger is None:
        raise Refusal("A real party needs its peers' fingerprints and a ledger.")


class _Worker:
    """Answers the node's tasks with the installed ClientApp.

    The context, with each run's secrets, stays in this process: the SuperNode never has it.
    """

    def __init__(self, party: Party, shelf: Shelf) -> None:
        check_is_real(party)
        assert party.consent.ledger
        sent_log = shelf.out / f"{party.name}.sent.log"
        self.accounts = Accounts(party.study, party.consent.ledger, sent_log)
        self.stopped = False
        self.bad_input: InputError | None = None
        self._party, self._shelf, self._state = party, shelf, RecordDict()
        party.on_run, party.on_reply = self._open_run, self.accounts.sending
        party.on_failure = self._note_failure
        load_handlers()
        self._app = party_app(party)

    def serve(self, node: SuperNode) -> None:
        try:
            while not self.stopped:
                node.answer_next(self._answer)
        except httpx.HTTPError:
            raise RunError("This party's SuperNode has stopped answering.") from None

    def _answer(self, message: Message, context: Context) -> Message:
        context.state = self._state
        try:
            return self._app(message, context)
        except Exception as error:  # Flower would send the text, which may quote a cell
            self._note_failure(error)
            return Message(Error(0, "The party could not answer."), reply_to=message)
        finally:
            if self.stopped:
                self._shelf.discard()

    def _open_run(self, plan: Hello) -> None:
        self._shelf.keep()  # a coordinator goes on only if every party has its part
        self.accounts.open_run(plan)
        self.bad_input = None
        if plan.method != SCORING:
            self._party.model_dir = self._shelf.begin(plan.method)
        elif self._shelf.kept:
            self._party.model_dir = self._shelf.kept[-1]

    def _note_failure(self, error: Exception) -> None:
        if isinstance(error, Refusal):
            log.warning("Declined a request. %s", error)
        elif isinstance(error, InputError):
            self.bad_input = error
            log.warning("%s", error)
        else:
            log_failure(error)
