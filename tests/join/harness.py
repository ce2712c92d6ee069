"""Run the real protocol and handlers on any matrices, reading or changing the messages."""

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from flwr.app import ArrayRecord

from clients.party import Party
from clients.policy.consent import Consent
from clients.protocols.join.inputs import JoinInput
from clients.protocols.opening import private_key
from clients.registry import load_handlers, serve
from clients.session import Session
from fedvrl.crypto.identity import Identity
from fedvrl.features.terms import Term
from fedvrl.messages.opening import Hello
from fedvrl.messages.payload import Payload, decode, encode
from fedvrl.methods import choose_engine, method_named
from fedvrl.plan import plan
from fedvrl.study import Study
from strategies.hidden_table import hidden_join
from strategies.rounds import Run

ENGINES = ["clear", "paillier", "shares"]
NAMES = "abcd"


@dataclass
class Exchange:
    party: str
    request: Payload
    reply: object

    @property
    def words(self):
        """Of a reply on the shares engine, with or without a sealed key."""
        return getattr(self.reply, "words", self.reply)

    @property
    def encoded(self):
        return encode(self.request), encode(self.request.message_of(self.reply))


class Join:
    """``tamper(party, payload)`` may replace any request or reply on its way."""

    def __init__(
        self,
        engine,
        inputs,
        rows,
        *,
        merge_small=False,
        key_bits=256,
        consent=None,
        any_partner=False,
        **privacy,
    ):
        load_handlers()
        names = NAMES[: len(inputs)]
        study = Study(
            label="y",
            linkage={"identifiers": ["name"]},
            privacy={"blind_solve": False, **privacy},
            parties={name: {"data": f"{name}.csv", "labels": name == "a"} for name in names},
        )
        self.inputs = dict(zip(names, inputs, strict=True))
        self.rows = {name: np.asarray(r, np.int64) for name, r in zip(names, rows, strict=True)}
        self.merge_small, self.log, self.rounds = merge_small, [], 0
        self.tamper = lambda party, payload: payload
        method = "linked" if merge_small or inputs[0].opens_no_totals else "rados"
        hello = Hello(
            run_id="0" * 32,
            study=study.digest(),
            method=method,
            engine=engine,
            reveals_moments=True,
            any_partner=any_partner,
        )
        consent = consent or Consent.to_everything()
        self.sessions = {
            name: Session(
                Party(study, SimpleNamespace(name=name), Identity.generate(), consent, Path()),
                ArrayRecord(),
            )
            for name in names
        }
        roster = tuple(serve(session, hello) for session in self.sessions.values())
        made = plan(study, method_named(method), choose_engine(engine), not any_partner)
        self.coordinator = Run(made, roster)
        self.coordinator.key_bits = key_bits
        for name, session in self.sessions.items():
            session.keep(self.inputs[name])

    @property
    def shapes(self):
        return {name: own.shape for name, own in self.inputs.items()}

    def run(self, tamper=None):
        self.tamper = tamper or self.tamper
        return self.follow(self.opened())

    def opened(self):
        table = yield from hidden_join(
            self.coordinator, self.shapes, self.rows, merge_small=self.merge_small
        )
        return SimpleNamespace(gram=(yield from table.gram()), groups=table.plan.groups)

    def follow(self, protocol):
        replies = None
        try:
            while True:
                replies = [self.ask(*request) for request in protocol.send(replies)]
                self.rounds += 1
        except StopIteration as stop:
            return stop.value

    def ask(self, party, request):
        request = decode(encode(self.tamper(party, request)), Payload)
        reply = decode(encode(self.tamper(party, serve(self.sessions[party], request))), Payload)
        self.log.append(Exchange(party, request, request.value_of(reply)))
        return self.log[-1].reply

    def exchanges(self, kind, party=None):
        return [e for e in self.log if isinstance(e.request, kind) and party in (None, e.party)]

    def key(self, party):
        return private_key(self.sessions[party], "join")


def changing(kind, party=None, **changes):
    """A tamper that replaces fields of one kind of payload, each by a function of its value."""

    def tamper(name, payload):
        if isinstance(payload, kind) and party in (None, name):
            fields = {field: change(getattr(payload, field)) for field, change in changes.items()}
            return payload.model_copy(update=fields)
        return payload

    return tamper


def numeric(matrix):
    matrix = np.asarray(matrix, np.int16)
    terms = (Term(column=f"x{i}", kind="numeric", bound=32767) for i in range(matrix.shape[1]))
    return JoinInput(matrix=matrix, terms=tuple(terms))


def random_case(sizes=(30, 36), width=3, links=20, seed=0):
    rng = np.random.default_rng(seed)
    inputs = [numeric(rng.integers(-32767, 32768, (size, width))) for size in sizes]
    return inputs, [rng.permutation(size)[:links] for size in sizes]


def oracle(inputs, rows):
    """Z'Z in Python's own integers."""
    z = np.hstack([own.matrix[np.asarray(r, int)] for own, r in zip(inputs, rows, strict=True)])
    return (z.astype(object).T @ z.astype(object)).tolist()
