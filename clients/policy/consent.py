"""What a party agrees to. Every check raises a ``Refusal`` that says why."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from fedvrl.crypto.identity import fingerprint
from fedvrl.crypto.paillier.keypair import KEY_BITS
from fedvrl.errors import Refusal
from fedvrl.messages.opening import Greeting, Hello
from fedvrl.methods import ENGINES, SCORING, choose_engine, method_named, names
from fedvrl.privacy.ledger import Ledger, Use

UNPROTECTED = 'The "{}" engine protects nothing, so no real party serves it.'


@dataclass(frozen=True)
class Consent:
    """``pinned`` maps each other party to its key's fingerprint.

    A real node reads its consent from a file, and always has pins and a ledger.
    """

    methods: frozenset[str]
    engines: frozenset[str]
    pinned: Mapping[str, str] | None = None
    min_key_bits: int = KEY_BITS
    min_links: int = 0
    reveal_proportions: bool = False
    ledger: Ledger | None = None
    two_party: bool = False
    reveal_reasons: bool = False

    @classmethod
    def to_everything(cls) -> Self:
        """For simulations, where one person holds all the data."""
        methods = frozenset({*names(lambda method: method.federated), SCORING.name})
        engines = frozenset(engine.name for engine in ENGINES)
        return cls(methods, engines, min_key_bits=0, reveal_proportions=True, two_party=True)

    @property
    def only_private(self) -> bool:
        """Whether all that it allows is differentially private."""
        return all(method_named(name).private for name in self.methods)

    def serves_only_privately(self) -> bool:
        """Whether its rows never have served anything else, either."""
        past = self.ledger.uses() if self.ledger else ()
        return self.only_private and all(use.epsilon is not None for use in past)

    def check_run(self, hello: Hello) -> None:
        if hello.method not in self.methods:
            raise Refusal(
                f'It has not consented to "{hello.method}". It allows: {_listed(self.methods)}.'
            )
        engine, engines = choose_engine(hello.engine), method_named(hello.method).engines
        if engine.name in self.engines:
            return
        if not engine.protects:
            raise Refusal(UNPROTECTED.format(engine.name))
        if engines:
            raise Refusal(
                f'It has not consented to the "{hello.engine}" engine. '
                f"It allows: {_listed(self.engines)}."
            )

    def check_two_party(self, lead: str) -> None:
        if not self.two_party:
            raise Refusal(
                f"In this study {lead} is the coordinator too, and its consent does not set "
                "two_party = true."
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

    def charge_scoring(self, hello: Hello, rows: int) -> None:
        """Count the lead's ``rows`` against the cap, before any part of a score leaves."""
        if self.ledger:
            self.ledger.charge(
                Use(run=hello.run_id, study=hello.study, method=SCORING.name, scored_rows=rows)
            )


def _listed(names: Collection[str]) -> str:
    return ", ".join(sorted(names)) or "none"
