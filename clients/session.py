"""A party's side of one run. It lives in the node's Flower context, and its workspace."""

import hashlib
import secrets
from dataclasses import replace

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from flwr.app import Array, ArrayRecord

from clients.party import Party
from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import derive_key
from fedvrl.errors import Refusal
from fedvrl.features.encoding import Features
from fedvrl.messages.opening import Greeting, Hello
from fedvrl.messages.payload import S, decode, encode, wire_name
from fedvrl.messages.scoring import OpenScoring, ScoringTicket
from fedvrl.methods import EVALUATION, Method, Need, choose_engine, choose_federated, method_named
from fedvrl.plan import Plan
from fedvrl.records import Key, Record
from fedvrl.tables.party import PartyTable

_NONCE_BYTES = 12


class OwnSecret(Record):
    """Known to this party alone."""

    key: Key
    nonce: Key


class RunSecret(Record):
    """Known to every party, and not to the coordinator."""

    key: Key


class Roster(Record):
    greetings: tuple[Greeting, ...]


class Session:
    """What a handler works with. ``keep`` and ``recall`` carry payloads from round to round."""

    def __init__(self, party: Party, memory: ArrayRecord) -> None:
        self.party = party
        self.study = party.study
        self.name = party.name
        self.consent = party.consent
        self._memory = memory
        self._plan: Plan | None = None
        self.hold_out_if_evaluated()

    def hold_out_if_evaluated(self) -> None:
        """The lead trains on all its rows once it knows that some party serves no evaluation."""
        if self.has(Roster) and any(each.only_private for each in self.recall(Roster).greetings):
            self.party.hold_nothing_out()

    def keep(self, payload: Record, slot: str = "") -> None:
        data = encode(payload)
        self._memory[_place(type(payload), slot)] = Array("uint8", (len(data),), "fedvrl", data)

    def has(self, kind: type[Record], slot: str = "") -> bool:
        return _place(kind, slot) in self._memory

    def recall(self, kind: type[S], slot: str = "") -> S:
        if not self.has(kind, slot):
            raise Refusal(f'A request came out of order: this run has no "{wire_name(kind)}" yet.')
        return decode(self._memory[_place(kind, slot)].data, kind)

    def forget(self, kind: type[Record], slot: str = "") -> None:
        del self._memory[_place(kind, slot)]

    def end(self) -> None:
        """Forget the run, its secrets included. Only a new greeting is served after this."""
        self._memory.clear()
        self._plan = None
        if self.party.workspace:
            self.party.workspace.clear()

    @property
    def hello(self) -> Hello:
        return self.recall(Hello)

    @property
    def plan(self) -> Plan:
        """The party's own plan of the run, which it checked at the greeting."""
        if self._plan is None:
            method, engine = method_named(self.hello.method), choose_engine(self.hello.engine)
            made = Plan.unchecked(self.study, method, engine, self.hello.reveals_moments)
            self._plan = replace(made, any_partner=self.hello.any_partner)
        return self._plan

    @property
    def method(self) -> Method:
        return self.plan.method

    @property
    def is_lead(self) -> bool:
        return self.name == self.study.lead

    @property
    def table(self) -> PartyTable:
        """The training rows, or in a scoring run the rows to score, shuffled afresh."""
        if self.method is EVALUATION and self.is_lead:
            return self.party.held_out_people(self.own_key("held-out people"))
        if Need.SCORES in self.method.needs:
            return self._scoring_rows()[0]
        if Need.NOISY_MOMENTS in self.method.needs:
            return self.party.training_people(self.own_key("shuffle"))
        return self.party.training_rows(self.own_key("shuffle"))

    @property
    def scoring_order(self) -> Int64s:
        """In a scoring run, the place that each row of ``table`` had before the shuffle."""
        return self._scoring_rows()[1]

    @property
    def features(self) -> Features:
        """The encoding that the model will use: fitted to the training rows, unless set."""
        if not self.has(Features):
            self.features = Features.of(self.table, self.study)
        return self.recall(Features)

    @features.setter
    def features(self, features: Features) -> None:
        self.keep(features)

    def own_key(self, purpose: str) -> bytes:
        """A key for this run that no other role has. In a simulation it follows from the seed."""
        return derive_key(self.recall(OwnSecret).key, purpose)

    def key(self, purpose: str) -> bytes:
        """A key for this run that every party has and the coordinator lacks."""
        if self.has(RunSecret, purpose):
            return self.recall(RunSecret, purpose).key
        return derive_key(self.recall(RunSecret).key, purpose)

    def noise_seed(self, key: bytes) -> int | None:
        """In a simulation, a seed that follows from ``key``. A real party draws fresh noise."""
        return None if self.party.seed is None else int.from_bytes(key[:4], "little")

    def use_key(self, purpose: str, key: bytes) -> None:
        """Let a key that the parties kept from an earlier run serve for ``purpose``."""
        self.keep(RunSecret(key=key), purpose)

    def seal_for(self, receiver: str, purpose: str, plaintext: bytes) -> bytes:
        """Encrypt and sign for one other party, for this run and purpose."""
        return self.party.identity.seal(plaintext, *self._channel(receiver, purpose))

    def open_from(self, sender: str, purpose: str, sealed: bytes) -> bytes:
        return self.party.identity.open(sealed, *self._channel(sender, purpose))

    def seal_for_all(self, purpose: str, payload: Record) -> bytes:
        """Encrypt and authenticate for all the parties, under the run secret."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._cipher(purpose).encrypt(nonce, encode(payload), None)

    def open_for_all(self, purpose: str, sealed: bytes, kind: type[S]) -> S:
        cipher = self._cipher(purpose)
        try:
            plaintext = cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            raise Refusal(f'The sealed "{purpose}" was changed on its way.') from None
        return decode(plaintext, kind)

    def _scoring_rows(self) -> tuple[PartyTable, Int64s]:
        if not self.is_lead:  # nothing of a partner's leaves before its cap is charged
            self.recall(ScoringTicket)
        opened, run = self.recall(OpenScoring), self.recall(OwnSecret).nonce
        new = opened.models if opened.rows == "new" else ()
        model = choose_federated(new[0]).name if new else None
        return self.party.scoring_rows(run, self.own_key("shuffle"), model=model)

    def _cipher(self, purpose: str) -> AESGCM:
        return AESGCM(self.key(f"sealed/{purpose}"))

    def _channel(self, peer: str, purpose: str) -> tuple[bytes, bytes]:
        """The peer's public key, and a context that binds the plan and everybody's nonces."""
        roster = self.recall(Roster)
        keys = {greeting.party: greeting.public_key for greeting in roster.greetings}
        if peer not in keys:
            raise Refusal("A request names a party that is not in the study.")
        run = hashlib.sha256(encode(self.hello) + encode(roster)).digest()
        return keys[peer], run + purpose.encode()


def _place(kind: type[Record], slot: str) -> str:
    return f"{kind.__module__}.{kind.__qualname__}/{slot}"
