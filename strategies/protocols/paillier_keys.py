"""Asking parties for Paillier keys."""

from collections.abc import Iterable
from dataclasses import dataclass

from fedvrl.crypto.paillier.keys import PublicKey
from fedvrl.errors import MalformedMessage
from fedvrl.messages.paillier_keys import KeyPurpose, PublishedKey, PublishKey
from strategies.rounds import Protocol, Run, ask


@dataclass(frozen=True)
class RunKeys:
    """Each holder's key, for the coordinator's own use and as it must be relayed to a party."""

    public: dict[str, PublicKey]
    published: dict[str, PublishedKey]


def publish_keys(run: Run, purpose: KeyPurpose, holders: Iterable[str]) -> Protocol[RunKeys]:
    """One round, after the run secret is shared."""
    request = PublishKey(purpose=purpose, bits=run.key_bits)
    published = yield from ask(dict.fromkeys(holders, request))
    public = {}
    for name, reply in published.items():
        public[name] = PublicKey.from_bytes(reply.key, least_bits=run.key_bits)
        if public[name].bits != run.key_bits:
            raise MalformedMessage(f"{name} published a key of another size than was asked.")
    return RunKeys(public, published)
