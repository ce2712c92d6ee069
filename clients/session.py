"""A party's side of one run. It lives in the node's Flower context, and its workspace."""

import hashlib
import secrets
from dataclasses import replace
from typing import cast

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from flwr.app import Array, ArrayRecord

from clients.export import AtHand, Export, Shuffled
from clients.party import Party
from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import derive_key
from fedvrl.errors import Refusal
from fedvrl.features.encoding import Features
from fedvrl.messages.index import IndexNote
from fedvrl.messages.opening import Greeting, Hello
from fedvrl.messages.payload import S, decode, encode, wire_name
from fedvrl.messages.scoring import OpenScoring, ScoringTicket
from fedvrl.methods import EVALUATION, Method, Need, choose_engine, choose_federated, method_named
from fedvrl.plan import Plan
from fedvrl.records import Key, Record
from fedvrl.tables.batches import BatchedTable, Table, column_of
from fedvrl.tables.party import PartyTable
from fedvrl.tables.profile import TableProfile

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


class Opening(Record):
    """What a scoring had kept before its first batch, and the number of the batch under way."""

    kept: tuple[str, ...]
    batch: int


class Session:
    """What a handler works with. ``keep`` and ``recall`` carry payloads from round to round."""

    def __init__(self, party: Party, memory: ArrayRecord) -> None:
        self.party = party
        self.study = party.study
        self.name = party.name
        self.consent = party.consent
        self._memory = memory
        self._plan: Plan | None = None
        self.batch = self.recall(Opening).batch if self.has(Opening) else 0
        self.hold_out_if_evaluated()

    def hold_out_if_evaluated(self) -> None:
        """The lead trains on all its rows once it knows that some party serves no evaluation."""
        greetings = self.recall(Roster).greetings if self.has(Roster) and not self.batch else ()
        if any(each.only_private for each in greetings):
            self.party.hold_nothing_out()

    def keep(self, payload: Record, slot: str = "") -> None:
        data = encode(payload)
        self._memory[_place(type(payload), slot)] = Array("uint8", (len(data),), "fedvrl", data)

    def hold(self, payload: Record, slot: str = "") -> None:
        """Keep something large as it is, in the workspace. Without one, this is ``keep``."""
        if self.party.workspace is None:
            self.keep(payload, slot)
        else:
            self._memory.pop(place := _place(type(payload), slot), None)
            self.party.workspace[place] = payload

    def has(self, kind: type[Record], slot: str = "") -> bool:
        return _place(kind, slot) in self._memory or _place(kind, slot) in self._held

    def recall(self, kind: type[S], slot: str = "") -> S:
        if not self.has(kind, slot):
            raise Refusal(f'A request came out of order: this run has no "{wire_name(kind)}" yet.')
        if (place := _place(kind, slot)) in self._memory:
            return decode(self._memory[place].data, kind)
        return cast(S, self._held[place])

    def forget(self, kind: type[Record], slot: str = "") -> None:
        self._memory.pop(_place(kind, slot), None)
        self._held.pop(_place(kind, slot), None)

    @property
    def _held(self) -> dict[str, object]:
        return self.party.workspace or {}

    def end(self) -> None:
        """Forget the run, its secrets included. Only a new greeting is served after this."""
        self._memory.clear()
        self._plan, self.batch = None, 0
        self.party.at_hand = AtHand()
        if self.party.workspace:
            self.party.workspace.clear()

    def begin_batch(self, number: int) -> None:
        """Forget the last batch, and take new keys. Every step can then be served once more."""
        if number <= self.batch:
            raise Refusal("A batch came out of order, or came again.")
        kept = self.recall(Opening).kept if self.batch else tuple(self._memory)
        for place in self._memory.keys() - set(kept):
            del self._memory[place]
        self.keep(Opening(kept=kept, batch=number))
        self.batch = number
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
    def rows(self) -> Table:
        """The training rows; or in a scoring the lead's batch, or a partner's export. Shuffled."""
        if self.method is EVALUATION and self.is_lead:
            return self.party.held_out_people(self.own_key("held-out people"))
        if self.method is EVALUATION:  # nothing of a partner's leaves before it is charged
            self.recall(ScoringTicket)
            return self.party.training_rows(self.own_key("shuffle"))
        if Need.SCORES in self.method.needs:
            return self._scoring_rows()[0] if self.is_lead else self.export.table
        if Need.NOISY_MOMENTS in self.method.needs:
            return self.party.training_people(self.own_key("shuffle"))
        return self.party.training_rows(self.own_key("shuffle"))

    @property
    def table(self) -> PartyTable:
        """All the ``rows`` at once. A step that a large partner serves must use their batches."""
        return self.rows.in_memory()

    @property
    def people(self) -> Int64s | None:
        """The person of each of the ``rows``, if one may have several."""
        return column_of(self.rows, "people") if self.is_lead or self.rows.sample.calendar else None

    @property
    def in_blocks(self) -> PartyTable:
        """The ``rows`` that form rados. Every check on small groups is made on exactly these."""
        return rows.larger_sample if isinstance(rows := self.rows, BatchedTable) else rows

    @property
    def scoring_order(self) -> Int64s:
        """At a scoring's lead, the place that each row of ``table`` had before the shuffle."""
        return self._scoring_rows()[1]

    @property
    def features(self) -> Features:
        """The encoding that the model will use: fitted to the training rows, unless set."""
        if not self.has(Features):
            self.features = Features.of(self.rows.sample, self.study)
        return self.recall(Features)

    @features.setter
    def features(self, features: Features) -> None:
        self.keep(features)

    def own_key(self, purpose: str) -> bytes:
        """A key for this run or batch that no other role has. A simulation's follows its seed."""
        return derive_key(self.recall(OwnSecret).key, self._in_batch(purpose))

    def key(self, purpose: str) -> bytes:
        """A key for this run or batch that every party has and the coordinator lacks."""
        if self.has(RunSecret, purpose):
            return self.recall(RunSecret, purpose).key
        return derive_key(self.recall(RunSecret).key, self._in_batch(purpose))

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

    @property
    def at_hand(self) -> AtHand:
        if self.party.at_hand.run != (run := self.recall(OwnSecret).nonce):
            self.party.at_hand = AtHand(run)
        return self.party.at_hand

    @property
    def export(self) -> Export:
        """At a partner, in a scoring, once it has found room under its cap."""
        note = self.recall(IndexNote)
        return self.party.export_of(self._profile(), note.export, note.secret)

    def _scoring_rows(self) -> Shuffled:
        if (at_hand := self.at_hand).new_rows is None:
            at_hand.new_rows = self.party.rows_to_score(self._profile())
        return at_hand.shuffled(at_hand.new_rows, self.own_key("shuffle"))

    def _profile(self) -> TableProfile | None:
        method = choose_federated(self.recall(OpenScoring).models[0]).name
        return self.at_hand.part(self.party.folder_of(method), self.name).profile

    def _in_batch(self, purpose: str) -> str:
        return f"batch {self.batch}/{purpose}" if self.batch else purpose

    def _cipher(self, purpose: str) -> AESGCM:
        return AESGCM(self.key(f"sealed/{purpose}"))

    def _channel(self, peer: str, purpose: str) -> tuple[bytes, bytes]:
        """The peer's public key, and a context that binds the plan and everybody's nonces."""
        roster = self.recall(Roster)
        keys = {greeting.party: greeting.public_key for greeting in roster.greetings}
        if peer not in keys:
            raise Refusal("A request names a party that is not in the study.")
        run = hashlib.sha256(encode(self.hello) + encode(roster)).digest()
        return keys[peer], run + self._in_batch(purpose).encode()


def _place(kind: type[Record], slot: str) -> str:
    return f"{kind.__module__}.{kind.__qualname__}/{slot}"
