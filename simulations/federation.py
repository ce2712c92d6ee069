"""All the roles of a study in one process."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from clients.app import party_app
from clients.party import Party
from clients.policy.consent import Consent
from fedvrl.arrays import Int64s
from fedvrl.crypto.identity import Identity
from fedvrl.crypto.randomness import derive_key, permutation, seeded_key
from fedvrl.errors import Refusal
from fedvrl.linkage.as_of import person_months, snapshot_months
from fedvrl.linkage.links import Links
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.patterns import ABSENT
from fedvrl.linkage.plain import link_tables
from fedvrl.machine import means, using
from fedvrl.messages.payload import Payload, decode
from fedvrl.privacy.disclosure import COORDINATOR
from fedvrl.study import Study
from fedvrl.tables.batches import BatchedTable, Table
from fedvrl.two_party.alignment import SHUFFLE
from strategies.base import ProtocolStrategy
from strategies.hosting.flower import FIRST_NODE, StandaloneGrid
from strategies.methods.two_party import AnonymousLinks
from strategies.outcome import Outcome
from strategies.rounds import T

Tap = Callable[[Message], None]


@dataclass(frozen=True)
class Sent:
    """A payload's bytes as they crossed the grid."""

    sender: str
    receiver: str
    data: bytes

    @property
    def payload(self) -> Payload:
        return decode(self.data, Payload)


def load_tables(study: Study) -> dict[str, Table]:
    return {name: load_party(study, name) for name in study.names}


def simulated_party(study: Study, table: Table, model_dir: Path) -> Party:
    """A party that consents to everything and takes its randomness from the study's seed."""
    keys = b"".join(seeded_key(study.seed, f"{table.name}/{use}") for use in ("seal", "sign"))
    identity = Identity.from_private_bytes(keys)
    return Party(study, table, identity, Consent.to_everything(), model_dir, study.seed)


def simulated_order(study: Study, training: Table, rows: Int64s | None = None) -> Int64s:
    """The row at each position after a simulated party's shuffle, which the seed gives away."""
    key = derive_key(seeded_key(study.seed, training.name), "shuffle")
    rows = np.arange(len(training)) if rows is None else rows
    if study.coordinator:
        return permutation(key, len(training))[rows]
    return training.before_shuffle(key, rows)


def linked_rows(
    study: Study, training: Mapping[str, Table], strategy: ProtocolStrategy[Any]
) -> dict[str, Int64s] | None:
    """The links of a simulated run that has ended, as rows of the parties' training tables.

    Those of a strategy that does not keep its ``links`` are made again, from the seed. None if
    those are not the links that the run reported.
    """
    if links := getattr(strategy, "links", None):
        return unshuffled(study, training, links)
    links = link_tables(
        training, study, simulated_encoding_key(study), any_partner=strategy.plan.any_partner
    )
    return links.rows if strategy.outcome and strategy.outcome.linkage == links.facts() else None


def unshuffled(study: Study, training: Mapping[str, Table], links: Links) -> dict[str, Int64s]:
    """A simulated run's links, as rows of the parties' training tables."""
    if not isinstance(links, AnonymousLinks):
        found = {name: links.rows[name].copy() for name in training}
        for name, rows in found.items():
            rows[rows != ABSENT] = simulated_order(study, training[name], rows[rows != ABSENT])
        return found
    orders = {name: simulated_order(study, table) for name, table in training.items()}
    lead, partner = study.names
    calendars = {name: t.sample.calendar for name, t in training.items() if t.sample.calendar}

    def people_of(table: Table) -> Int64s:
        if isinstance(table, BatchedTable):
            return np.arange(len(table))
        table = table.take(orders[table.name])
        months = snapshot_months(table, calendars).get(partner)
        return person_months(pd.factorize(table.people)[0], months)

    ours, theirs = (people_of(training[name]) for name in study.names)
    shuffle = permutation(derive_key(seeded_key(study.seed, partner), SHUFFLE), int(ours.max()) + 1)
    known = np.full(len(shuffle), -1)
    known[shuffle[links.rows[lead]]] = np.unique(theirs, return_index=True)[1][links.rows[partner]]
    linked = known[ours] >= 0
    return {lead: orders[lead][linked], partner: orders[partner][known[ours][linked]]}


def simulated_encoding_key(study: Study) -> bytes:
    """The key that a simulated run encodes identifiers with."""
    return derive_key(derive_key(seeded_key(study.seed, study.lead), "run secret"), "encodings")


class InProcessGrid(StandaloneGrid):
    """A Flower Grid of nodes in this process. Each has its own context, and only bytes cross.

    ``tap`` sees every message as it crosses, in both directions.
    """

    def __init__(self, apps: Mapping[int, ClientApp], tap: Tap | None = None) -> None:
        super().__init__(apps)
        self._nodes = {
            node: (app, Context(1, node, {}, RecordDict(), {})) for node, app in apps.items()
        }
        self._tap = tap
        self._replies: dict[str, Message] = {}

    def send(self, message: Message, message_id: str) -> None:
        app, context = self._nodes[message.metadata.dst_node_id]
        self._replies[message_id] = self._cross(app(self._cross(message), context))

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(sent) for sent in message_ids if sent in self._replies]

    def _cross(self, message: Message) -> Message:
        """A new message that shares nothing with the old but its immutable bytes."""
        content = RecordDict()
        # Flower's view ``array_records`` is a reference cycle, which would keep the bytes alive.
        for name, record in message.content.items():
            if isinstance(record, ArrayRecord):
                content[name] = ArrayRecord(
                    {k: Array(a.dtype, a.shape, a.stype, bytes(a.data)) for k, a in record.items()}
                )
        crossed = Message(content=content, metadata=copy(message.metadata))  # type: ignore[call-overload]
        if self._tap:
            self._tap(crossed)
        return crossed  # type: ignore[no-any-return]


class Federation:
    """Runs strategies against a study's parties, which write their parts to ``model_dir``.

    ``tables`` stands in for the study's files. With ``record``, ``sent`` keeps every payload.
    """

    def __init__(
        self,
        study: Study,
        model_dir: Path,
        tables: Mapping[str, Table] | None = None,
        *,
        record: bool = False,
    ) -> None:
        self.model_dir = model_dir
        self.sent: list[Sent] = []
        self.parties = {
            name: simulated_party(study, table, model_dir)
            for name, table in (tables or load_tables(study)).items()
        }
        self._names = dict(enumerate(self.parties, FIRST_NODE))
        self._failures: list[Exception] = []
        for party in self.parties.values():
            party.on_failure = self._failures.append
        self.grid = InProcessGrid(
            {node: party_app(self.parties[name]) for node, name in self._names.items()},
            self._record if record else None,
        )

    def run(self, strategy: ProtocolStrategy[T]) -> Outcome[T]:
        """One person plays every role here, so a party's failure is raised in full.

        Only a refusal reaches the coordinator whole, and then with the party's name.
        """
        self._failures.clear()
        try:
            with using(replace(means(), all_roles=True)):
                return strategy.run(self.grid)
        except Exception as error:
            own = (failure for failure in self._failures if not isinstance(failure, Refusal))
            raise next(own, error) from None

    def _record(self, message: Message) -> None:
        sender, receiver = (
            self._names.get(node, COORDINATOR)
            for node in (message.metadata.src_node_id, message.metadata.dst_node_id)
        )
        for record in message.content.array_records.values():
            self.sent.extend(Sent(sender, receiver, array.data) for array in record.values())
