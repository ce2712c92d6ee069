"""The resident worker: it answers every message with the installed ClientApp."""

import logging

from flwr.app import Context, Error, Message, RecordDict

from clients.app import party_app
from clients.hosting.models import ModelStore
from clients.party import Party, log_failure
from clients.policy.accounts import Accounts
from clients.policy.consent import UNPROTECTED
from clients.registry import load_handlers
from fedvrl.crypto.paillier.keys import KEY_BITS
from fedvrl.errors import InputError, Refusal
from fedvrl.messages.opening import Hello
from fedvrl.methods import choose_engine

log = logging.getLogger("fedvrl.party")


class Worker:
    """Keeps the party's books, and its models in a folder a method under ``party.model_dir``.

    The context, with each run's secrets, stays here: the SuperNode never has it. ``bad_input``
    is the error in the party's own files, if that is what ended the last run.
    """

    def __init__(self, party: Party) -> None:
        _require_real(party)
        assert party.consent.ledger
        sent_log = party.model_dir / f"{party.name}.sent.log"
        self.accounts = Accounts(party.study, party.name, party.consent.ledger, sent_log)
        self.store = ModelStore(party.model_dir, party.name)
        self.bad_input: InputError | None = None
        self._state, self._run_id = RecordDict(), ""
        self.store.discard()
        party.model_dir = self.store.draft
        party.on_run, party.on_reply = self._open_run, self._sending
        party.on_failure = self._note_failure
        load_handlers()
        self._app = party_app(party)

    def answer(self, message: Message, context: Context) -> Message:
        context.state = self._state
        try:
            return self._app(message, context)
        except Exception as error:  # Flower would send the text, which may quote a cell
            self._note_failure(error)
            return Message(Error(0, "The party could not answer."), reply_to=message)
        finally:
            self.store.hold()

    def close(self) -> None:
        """Drop any model part that was not kept."""
        self.store.discard()

    def _open_run(self, plan: Hello) -> None:
        self.store.keep()  # a coordinator goes on only if every party has its part
        self.accounts.open_run(plan)
        self.bad_input = None
        self.store.begin(plan.method)

    def _sending(self, run_id: str, kind: str, size: int) -> None:
        if run_id not in ("", self._run_id):  # a next run that it declines ends the last one too
            self._run_id = run_id
            self.store.keep()
        self.accounts.sending(run_id, kind, size)

    def _note_failure(self, error: Exception) -> None:
        if isinstance(error, Refusal):
            log.warning("Declined a request. %s", error)
        elif isinstance(error, InputError):
            self.bad_input = error
            log.warning("%s", error)
        else:
            log_failure(error)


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
