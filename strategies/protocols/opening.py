"""Opening a run: the secret that only the parties get, their Paillier keys and column names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedvrl.crypto.paillier.keypair import PublicKey
from fedvrl.errors import MalformedMessage
from fedvrl.features.encoding import Features
from fedvrl.messages.opening import (
    AcceptSecret,
    KeyPurpose,
    PublishedKey,
    PublishKey,
    SealSecret,
)
from strategies.rounds import Protocol, Run, ask, ask_one


def share_secret(run: Run) -> Protocol[None]:
    """Two rounds, or none if it is done. A request that follows in the second may use it."""
    if run.has_secret:
        return
    secrets = yield from ask_one(run.lead, SealSecret(roster=run.roster))
    if set(secrets) != set(run.names[1:]):
        raise MalformedMessage(f"{run.lead} did not seal the run secret for each other party.")
    yield from ask(
        {name: AcceptSecret(roster=run.roster, sealed=box) for name, box in secrets.items()}
    )
    run.has_secret = True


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


def warn_of_left_out(
    run: Run, columns: Mapping[str, Sequence[str]], features: Mapping[str, Features]
) -> None:
    for party, names in columns.items():
        for name in names:
            if name not in features[party].columns:
                run.warn(
                    f'{run.method.name} leaves out {party}\'s "{name}": it has too many categories.'
                )
