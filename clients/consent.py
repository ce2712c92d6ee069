"""What a party agrees to. Every check raises a ``Refusal`` that says why."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from fedvrl.crypto.identity import fingerprint
from fedvrl.errors import Refusal
from fedvrl.messages.run import Greeting, Hello
from fedvrl.methods import ENGINES, FEDERATED, SCORING


@dataclass(frozen=True)
class Consent:
    methods: frozenset[str]
    engines: frozenset[str]
    pinned: Mapping[str, str] | None = None
    min_key_bits: int = 2048
    min_links: int = 0

    @classmethod
    def to_everything(cls) -> Self:
        """For simulations, where one person holds all the data."""
        return cls(frozenset({*FEDERATED, SCORING}), frozenset(ENGINES), min_key_bits=0)

    def check_run(self, plan: Hello) -> None:
        if plan.method not in self.methods:
            raise Refusal(f'It has not consented to "{plan.method}".')
        if plan.engine not in self.engines:
            raise Refusal(f'It has not consented to the "{plan.engine}" engine.')

    def check_peer(self, peer: Greeting) -> None:
        if self.pinned is not None and self.pinned.get(peer.party) != fingerprint(peer.public_key):
            raise Refusal(f"The public key given for {peer.party} is not the one that it pinned.")

    def check_key(self, bits: int) -> None:
        if bits < self.min_key_bits:
            raise Refusal(f"A key of {bits} bits is too weak: it needs {self.min_key_bits}.")

    def check_links(self, links: int) -> None:
        if links < self.min_links:
            raise Refusal(f"{links} links are too few: it needs {self.min_links}.")
