"""What a party agrees to, and the file in which a real party states it, which is never sent.

Every check raises a ``Refusal`` that says why.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from fedvrl.crypto.identity import fingerprint
from fedvrl.crypto.paillier.keypair import KEY_BITS
from fedvrl.errors import InputError, Refusal
from fedvrl.linkage.linker import SAFE_LINKERS
from fedvrl.messages.opening import Greeting, Hello
from fedvrl.methods import (
    ENGINES,
    EVALUATION,
    OBLIVIOUS,
    PAILLIER,
    SCORING,
    SHARES,
    Engine,
    choose_engine,
    choose_federated,
    method_named,
    names,
)
from fedvrl.plan import Plan
from fedvrl.privacy.ledger import Budget, Ledger, Use
from fedvrl.study import Study
from fedvrl.study.toml import explaining, read_toml

_OTHER_ENGINE = (
    'It has not consented to the "{0}" engine. It allows: {1}. To allow that, it adds "{0}" to '
    "engines in its consent."
)
UNPROTECTED = 'The "{}" engine protects nothing, so no real party serves it.'


@dataclass(frozen=True)
class Consent:
    """``pinned`` maps each other party to its key's fingerprint.

    A real node reads its consent from a file, and always has pins, a ledger and ``linkers``.
    Where ``evaluation`` is not stated, the consent to scoring covers it, and pays for it.
    """

    methods: frozenset[str]
    engines: frozenset[str]
    pinned: Mapping[str, str] | None = None
    min_key_bits: int = KEY_BITS
    min_links: int = 0
    reveal_proportions: bool = False
    ledger: Ledger | None = None
    linkers: tuple[str, ...] | None = None
    two_party: bool = False
    reveal_reasons: bool = False
    reveal_share: bool = False
    reveal_value: bool = False
    reveal_moments: bool = False
    score_classes: bool = False
    evaluation: bool | None = None

    @classmethod
    def to_everything(cls) -> Self:
        """For simulations, where one person holds all the data."""
        methods = frozenset({*names(lambda method: method.federated), SCORING.name})
        engines = frozenset(engine.name for engine in (*ENGINES, OBLIVIOUS))
        return cls(
            methods,
            engines,
            min_key_bits=0,
            reveal_proportions=True,
            two_party=True,
            reveal_share=True,
            reveal_value=True,
            reveal_moments=True,
            score_classes=True,
            evaluation=True,
        )

    @property
    def only_private(self) -> bool:
        """Whether all that it allows is differentially private."""
        return all(method_named(name).private for name in self.methods)

    @property
    def shows_share(self) -> bool:
        """Whether reasons may tell its share of a score from the other partners'."""
        return self.reveal_share or self.reveal_reasons

    def serves_only_privately(self) -> bool:
        """Whether its rows never have served anything else, either."""
        past = self.ledger.uses() if self.ledger else ()
        return self.only_private and all(use.private for use in past)

    def check_run(self, hello: Hello) -> None:
        if hello.method == EVALUATION.name:
            self.check_evaluation()
            return
        if hello.method not in self.methods:
            scores = hello.method == SCORING.name
            remedy = "sets scored_rows under [budget]" if scores else "adds it to methods"
            raise Refusal(
                f'It has not consented to "{hello.method}". It allows: {_listed(self.methods)}. '
                f"To allow that, it {remedy} in its consent."
            )
        engine, engines = choose_engine(hello.engine), method_named(hello.method).engines
        if engine is OBLIVIOUS:  # shares with no dealer, and linked's stand-in for Paillier
            alike = {OBLIVIOUS, SHARES, *([PAILLIER] if PAILLIER in engines else [])}
            if self.engines.isdisjoint(each.name for each in alike):
                raise Refusal(_OTHER_ENGINE.format(SHARES.name, _listed(self.engines)))
            return
        if engine.name in self.engines:
            return
        if not engine.protects:
            raise Refusal(UNPROTECTED.format(engine.name))
        if engines:
            raise Refusal(_OTHER_ENGINE.format(engine.name, _listed(self.engines)))

    def check_evaluation(self) -> None:
        if self.only_private:
            raise Refusal(
                "It allows only differentially private methods, and an evaluation would end their "
                "guarantee."
            )
        if not (SCORING.name in self.methods if self.evaluation is None else self.evaluation):
            raise Refusal(
                "It has not consented to an evaluation. To allow that, it writes evaluation = true "
                "at the top of its consent."
            )

    def check_trees(self, engine: Engine = SHARES) -> None:
        if self.engines.isdisjoint({engine.name, SHARES.name}):
            raise Refusal(f'Scoring with trees needs its consent to the "{SHARES.name}" engine.')

    def check_held_out(self, people: int) -> None:
        """A lead that coordinates counts the linked people. Scoring would tell it who they are."""
        if people < self.min_links and SCORING.name not in self.methods:
            raise Refusal(
                f"The lead holds out {people} people, and it needs {self.min_links} (min_links in "
                "its consent): among fewer, the number who are linked tells too much of each."
            )

    def check_helpers(self, study: Study) -> None:
        """For an evaluation. With two parties, shares ask for no trust that Paillier does not."""
        if len(study.names) > 2 and SHARES.name not in self.engines:
            raise Refusal(
                f"An evaluation runs on shares, which {' and '.join(study.names[:2])} could open "
                f'together. To allow that, it adds "{SHARES.name}" to engines in its consent.'
            )

    def check_two_party(self, lead: str) -> None:
        if not self.two_party:
            raise Refusal(
                f"In this study {lead} is the coordinator too, and its consent does not set "
                "two_party = true."
            )

    def check_linker(self, name: str) -> None:
        if self.linkers is not None and name not in self.linkers:
            line = ", ".join(f'"{each}"' for each in (*self.linkers, name))
            raise Refusal(
                f'It has not consented to linking by "{name}", which may show the coordinator who '
                f"is in its file. To allow that, it writes linkers = [{line}] at the top of its "
                "consent."
            )

    def check_peer(self, peer: Greeting) -> None:
        if self.pinned is not None and self.pinned.get(peer.party) != fingerprint(peer.public_key):
            raise Refusal(
                f"The public key given for {peer.party} is not the one that it pinned. Compare "
                f"fingerprints with {peer.party} directly, not through the coordinator."
            )

    def check_key(self, bits: int) -> None:
        if bits < self.min_key_bits:
            raise Refusal(f"A key of {bits} bits is too weak: it needs {self.min_key_bits}.")

    def check_links(self, links: int) -> None:
        if links < self.min_links:
            raise Refusal(
                f"{links} links are too few: it needs {self.min_links} (min_links in its consent)."
            )

    def check_proportions(self) -> None:
        """At the lead, before a partner gets what gives away its share of positives by block."""
        if not self.reveal_proportions:
            raise Refusal(
                "This run would show a partner its share of positive labels in each block, and "
                "its consent does not set reveal_proportions = true. The rados method needs no "
                "such consent."
            )

    def check_moments(self) -> None:
        if not self.reveal_moments:
            raise Refusal(
                "This run would show the coordinator the joined moments, which can give a row "
                "away: the study sets blind_solve = false, or this learner cannot be solved blind. "
                "To allow that, it writes reveal_moments = true at the top of its consent."
            )

    def check_classes(self) -> None:
        if not self.score_classes:
            raise Refusal(
                "A multiclass score gives the lead a number for each class, from which it can "
                "work out a person's values. To allow that, its consent needs score_classes = true."
            )

    def check_share(self) -> None:
        if not self.shows_share:
            raise Refusal(
                "These reasons would show the lead its share of each score apart from the other "
                "partners'. To allow that, its consent needs reveal_share = true."
            )

    def check_scoring(self, hello: Hello, numbers: int) -> None:
        if self.ledger:
            self.ledger.check(_scoring(hello, numbers))

    def charge_scoring(self, hello: Hello, numbers: int) -> None:
        """Count the ``numbers`` that the lead will get against the cap, before any leaves."""
        if self.ledger:
            self.ledger.charge(_scoring(hello, numbers), continues=True)

    def charge_evaluation(self, hello: Hello, scores: int) -> None:
        """At a partner, before anything leaves: one evaluation, or else its hidden ``scores``."""
        if self.ledger:
            cost = {"evaluations": 1} if self.evaluation else {"scored_rows": scores}
            use = Use(run=hello.run_id, study=hello.study, method=EVALUATION.name)
            self.ledger.charge(use.model_copy(update=cost))


def _scoring(hello: Hello, numbers: int) -> Use:
    return Use(run=hello.run_id, study=hello.study, method=SCORING.name, scored_rows=numbers)


def _listed(names: Collection[str]) -> str:
    return ", ".join(sorted(names)) or "none"


TEMPLATE = """\
# What this party agrees to. Whatever is not allowed here is refused.
format = 1
methods = []              # such as "linked", "linked-trees", "dp-linked" or "rados-trees"
engines = ["paillier"]    # add "shares" for trees; with a third, its helpers must not collude
linkers = ["keys", "exact"]   # add "clk" only if the coordinator may work out people's names
min_links = 100           # a linked run with fewer links is refused
two_party = false         # true lets the lead be the coordinator too, with no third organisation
evaluation = true         # lets the lead measure the models: noisy figures about groups, no scores
reveal_moments = false    # true lets the coordinator see the joined totals (blind_solve = false)
score_classes = false     # true allows multiclass scores, which reveal more of each person
reveal_share = false      # true lets a score's reasons show your share apart from other partners'
reveal_value = false      # true tells the lead your columns' names, and what each is worth

[budget]                  # totals over all runs, kept in the ledger
epsilon = 0               # for dp-linked and dp-rados, and the lead's proportions in rados-trees
delta = 0
evaluations = 10          # each has fresh noise, which many of them together would average out
# Scoring tells the lead which of the people that it scores are your customers, and can reveal their
# values: a score that rests on a few yes/no columns gives them away. Leave this at 0 unless you
# would tell the lead that much. It caps the numbers that the lead gets, usually one a person.
scored_rows = 0

[peers]                   # each other party's fingerprint, got from that party directly
# insurer = "SHA256:..."
"""


class _ConsentFile(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: Literal[1] = 1
    """The version of this file's format."""
    methods: list[str] = []
    """The federated methods that the party serves."""
    engines: list[str] = ["paillier"]
    """Add ``shares`` for trees, logistic regression, weights, or evaluating three parties."""
    linkers: list[str] = list(SAFE_LINKERS)
    """The linkers that it serves. ``clk`` and ``cosine`` can show names or values."""
    min_links: int = Field(default=100, ge=0)
    """It refuses, or as one of several partners is left out, with fewer linked people."""
    min_key_bits: int = Field(default=KEY_BITS, ge=KEY_BITS)
    """It refuses smaller Paillier keys. This cannot be lowered."""
    reveal_proportions: bool = False
    """The lead allows a run that shows a partner each block's share of positives."""
    two_party: bool = False
    """A partner allows the lead to be the coordinator too."""
    reveal_reasons: bool = False
    """A partner lets a score's reasons name its columns."""
    reveal_share: bool = False
    """One of several partners lets reasons name it on its own."""
    reveal_value: bool = False
    """A partner lets ``--value columns`` name and value its columns."""
    reveal_moments: bool = False
    """It allows ``blind_solve = false``, and a learner of your own."""
    score_classes: bool = False
    """A partner allows scoring with a multiclass model."""
    evaluation: bool | None = None
    """It lets the lead measure models. If unset, that is charged to ``scored_rows``."""
    ledger: str | None = None
    """The ledger's path from this file's folder, by default ``NAME.ledger``."""
    budget: Budget = Budget()
    peers: dict[str, str] = {}
    """Each other party's fingerprint."""


def load_consent(path: Path, study: Study, name: str) -> Consent:
    """Read party ``name``'s consent. Its ledger is ``NAME.ledger`` beside the file, unless set."""
    study.party(name)
    text = read_toml(path, "consent file", "fedvrl keygen writes one for you to fill in.")
    sections = {"": _ConsentFile.model_fields, "budget": Budget.model_fields, "peers": {}}
    with explaining(path, sections):
        stated = _ConsentFile.model_validate(text)
        for engine in map(choose_engine, stated.engines):
            if not engine.protects:
                raise InputError(
                    f'The "{engine.name}" engine protects nothing. Remove it from engines.'
                )
        if SCORING.name in stated.methods:
            raise InputError("Scoring is no method. Allow it with scored_rows under [budget].")
        methods = {choose_federated(method) for method in stated.methods}
        if stated.budget.scored_rows:
            methods.add(SCORING)
        if not methods:
            raise InputError('It allows nothing yet. Name what you allow: methods = ["linked"].')
        for method in methods:
            if method.private and not (stated.budget.epsilon and stated.budget.delta):
                raise InputError(f"{method.name} needs a total epsilon and delta under [budget].")
            noisy = name == study.lead and Plan.unchecked(study, method, PAILLIER).label_noise
            if noisy and not stated.budget.epsilon:
                raise InputError(
                    f"{method.name} gives a partner without labels the lead's label proportions, "
                    "with noise. That needs a total epsilon under [budget]."
                )
        budget = stated.budget.model_copy(update={} if stated.evaluation else {"evaluations": 0})
        converted = {"format", "methods", "engines", "linkers", "peers", "ledger", "budget"}
        return Consent(
            methods=frozenset(method.name for method in methods),
            engines=frozenset(stated.engines),
            linkers=tuple(stated.linkers),
            pinned={peer: _pin(stated, peer) for peer in study.names if peer != name},
            ledger=Ledger(path.parent / (stated.ledger or f"{name}.ledger"), budget),
            **stated.model_dump(exclude=converted),
        )


def _pin(stated: _ConsentFile, peer: str) -> str:
    pin = stated.peers.get(peer, "")
    if not re.fullmatch(r"SHA256:[0-9a-f]{64}", pin):
        raise InputError(
            f'It needs {peer} = "SHA256:..." under [peers], with all 64 digits. Get the '
            f"fingerprint that fedvrl keygen printed from {peer} directly, not through the "
            "coordinator."
        )
    return pin
