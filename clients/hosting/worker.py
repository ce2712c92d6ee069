"""The resident worker: it answers every message with the installed ClientApp."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

from flwr.app import ConfigRecord, Context, Error, Message

from clients.app import party_app
from clients.desk import CLOSED, Desk
from clients.hosting.exports import ExportWatch
from clients.hosting.models import ModelStore, checkpoint_folder
from clients.party import NEW_EXPORT, Party, log_failure
from clients.policy.accounts import Accounts
from clients.policy.consent import UNPROTECTED
from clients.protocols.evaluation import can_measure
from clients.protocols.housekeeping import Housekeeper
from clients.protocols.opening import require_same_study
from clients.registry import load_handlers
from fedvrl.crypto.paillier.keypair import KEY_BITS
from fedvrl.deployment.network import Status
from fedvrl.errors import FedvrlError, InputError, PublicInputError, Refusal, RunError
from fedvrl.messages.models import Holdings, Housekeeping, RollCall
from fedvrl.messages.opening import Declined, Hello
from fedvrl.methods import SCORING, choose_engine
from fedvrl.resources import shortage
from fedvrl.serving.checkpoint import KeptKeys, remove_checkpoint
from fedvrl.tables.batches import Table

log = logging.getLogger("fedvrl.party")

_SAVING_SECONDS, _IDLE_SECONDS = 60.0, 1.0


class Worker:
    """Keeps the party's books, and its models in a folder a method under ``party.model_dir``.

    All that it must remember between messages is in the node's context or on disk, so each
    message may come to a new Worker. ``own_error`` is the trouble with the party's own files or
    machine that ended the last run. With ``read``, the party has no table until ``load``.
    """

    def __init__(
        self, party: Party, read: Callable[[bool], tuple[Table, str, KeptKeys | None]] | None = None
    ) -> None:
        _require_real(party)
        assert party.consent.ledger
        sent_log = party.model_dir / f"{party.name}.sent.log"
        self.accounts = Accounts(party.study, party.name, party.consent.ledger, sent_log)
        self.store = ModelStore(party.model_dir, party.study, party.name)
        self.housekeeper = Housekeeper(party.study, self.store)
        self.own_error: FedvrlError | None = None
        self.only_scores_data = False
        self._held: list[FedvrlError] | None = None
        self.exports: ExportWatch | None = None
        self.answered_at, self._saved_at, self._turn = 0.0, time.monotonic(), threading.Lock()
        self._run, self._party, self._read = ConfigRecord(), party, read
        party.model_dir, party.versions = self.store.draft, self.store.versions
        party.on_run, party.on_reply = self._open_run, self._sending
        party.on_failure = self._note_failure
        load_handlers()
        self._app = party_app(party, self._housekeep)

    def load(self, *, instead: bool) -> None:
        """Read the training table, once: the study's file, or the party's ``data`` ``instead``."""
        if self._read:
            self._party.table, self.store.source, self._party.kept_keys = self._read(instead)
            self._read = None

    def remove_checkpoint(self) -> None:
        """Once the run has ended well, or has gone on to serve."""
        remove_checkpoint(checkpoint_folder(self.store.out, self.store.party))

    @property
    def desk(self) -> Desk | None:
        return self._party.scoring.desk if self._party.scoring else None

    def hear(self, status: Status | None) -> None:
        """Called about once a second. A partner leaves a service, between batches, to reopen it."""
        if desk := self.desk:
            desk.hear(status)
        if time.monotonic() - self._saved_at > _SAVING_SECONDS:
            self._saved_at = time.monotonic()
            self.save()
        if self.exports and status and status.phase == "serving":
            self.remove_checkpoint()
            self.exports.look()
            if self._party.must_reopen and time.monotonic() - self.answered_at > _IDLE_SECONDS:
                raise RunError(NEW_EXPORT)

    @contextmanager
    def saying_once(self) -> Iterator[None]:
        """Hold a failure back until the run goes on, since the error that ends one repeats it."""
        self._held, ending = [], ""
        try:
            yield
        except FedvrlError as error:
            ending = str(error)
            raise
        finally:
            self._say_held(ending)
            self._held = None

    def _say_held(self, ending: str = "") -> None:
        """A host's refusals are all reported by the coordinator, on the same screen."""
        hosts = self._party.name == self._party.study.coordinator
        while self._held:
            error = self._held.pop(0)
            if not (str(error) in ending or (hosts and isinstance(error, Refusal))):
                _warn(error)

    def save(self) -> None:
        """Write what a service has only counted so far."""
        self.accounts.flush()
        if desk := self.desk:
            desk.save()

    def answer(self, message: Message, context: Context) -> Message:
        """An answer to a coordinator that has gone may still be under way, and is waited for."""
        with self._turn:
            self.answered_at = math.inf
            self._say_held()
            try:
                return self._answer(message, context)
            finally:
                self.answered_at = time.monotonic()

    def _answer(self, message: Message, context: Context) -> Message:
        self._run = context.state.config_records.get("run", ConfigRecord())
        self.accounts.restore(cast(bytes | None, self._run.get("accounts")))
        try:
            return self._app(message, context)
        except Exception as error:  # Flower would send the text, which may quote a cell
            self._note_failure(error)
            return Message(Error(0, "The party could not answer."), reply_to=message)
        finally:
            self._run["accounts"] = self.accounts.snapshot()
            context.state["run"] = self._run
            self.store.discard_draft()

    def _open_run(self, plan: Hello) -> None:
        if plan.method != SCORING.name:
            self.load(instead=False)
        self.accounts.open_run(plan)
        self.own_error = None
        self._run = ConfigRecord({"method": plan.method, "source": self.store.source})
        self.store.begin(plan.method)

    def _housekeep(self, request: Housekeeping) -> Holdings | None:
        self.accounts.restore(None)
        if isinstance(request, RollCall) and request.trains:  # first: the answer needs the digest
            require_same_study(self._party.study, request)
            scoring = self._party.scoring
            if scoring and scoring.reasons and not request.scores:
                raise PublicInputError("It asks for --reasons, but the coordinator has no --score.")
            if self.only_scores_data and not request.scores:
                raise PublicInputError(
                    "Its node config has data, which is only scored, and this run scores nothing. "
                    "Leave data out, and name the file to train on in the node's study."
                )
            self.load(instead=not request.scores)
            return self._before_training()
        return self.housekeeper.answer(request)

    def _before_training(self) -> Holdings:
        holdings = self.store.holdings()
        parts = {method: self.store.whole_part(self.store.out / method) for method in holdings.kept}
        measurable = {m: can_measure(self._party, part) for m, part in parts.items() if part}
        return holdings.model_copy(update={"measurable": measurable})

    def _sending(self, run_id: str, kind: str, size: int) -> None:
        if run_id and kind != Declined.kind:
            if self._run["source"] != self.store.source:
                raise Refusal("Its file changed during the run, or its settings did. Run again.")
            self.store.prepare(str(self._run["method"]), run_id)
        self.accounts.sending(run_id, kind, size)

    def _note_failure(self, error: Exception) -> None:
        say = _warn if self._held is None else self._held.append
        self.own_error = note_failure(error, say) or self.own_error


def _warn(error: FedvrlError) -> None:
    log.warning("Declined a request. %s" if isinstance(error, Refusal) else "%s", error)


def note_failure(
    error: Exception, say: Callable[[FedvrlError], None] = _warn
) -> FedvrlError | None:
    """Log it, without any cell. The result is an error that this party alone can mend."""
    if isinstance(error, Refusal):
        if error.code != CLOSED:
            say(error)
    elif own := error if isinstance(error, InputError) else shortage(error):
        say(own)
        return own
    else:
        log_failure(error)
    return None


def _require_real(party: Party) -> None:
    """Refuse to put a party on the network with any of a simulation's short cuts."""
    consent = party.consent
    if party.seed is not None:
        raise Refusal("A real party takes no seed: anyone who knew it could remove the noise.")
    for engine in map(choose_engine, consent.engines):
        if not engine.protects:
            raise Refusal(UNPROTECTED.format(engine.name))
    if consent.min_key_bits < KEY_BITS:
        raise Refusal(f"A real party accepts no key under {KEY_BITS} bits.")
    if consent.pinned is None or consent.ledger is None:
        raise Refusal("A real party needs its peers' fingerprints and a ledger.")
