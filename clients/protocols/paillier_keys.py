"""A party's Paillier keys for one run, and the other parties' as the coordinator relays them."""

import hmac

from clients.registry import handles
from clients.session import Session
from fedvrl.crypto.paillier.keys import PrivateKey, PublicKey, generate_key
from fedvrl.errors import Refusal
from fedvrl.messages.paillier_keys import KeyPurpose, PublishedKey, PublishKey
from fedvrl.methods import Need
from fedvrl.records import Record


class KeptPrivateKey(Record):
    key: bytes


@handles(Need.LINKS | Need.BLOCKS | Need.SCORES, once_for=lambda request: request.purpose)
def publish_key(session: Session, request: PublishKey) -> PublishedKey:
    session.consent.check_key(request.bits)
    key = generate_key(request.bits)
    session.keep(KeptPrivateKey(key=key.to_bytes()), request.purpose)
    public = key.public.to_bytes()
    return PublishedKey(key=public, tag=_tag(session, request.purpose, session.name, public))


def private_key(session: Session, purpose: KeyPurpose) -> PrivateKey:
    return PrivateKey.from_bytes(session.recall(KeptPrivateKey, purpose).key)


def relayed_key(
    session: Session, purpose: KeyPurpose, holder: str, published: PublishedKey
) -> PublicKey:
    """The key that ``holder`` published in this run, if it is that and is strong enough."""
    if not hmac.compare_digest(published.tag, _tag(session, purpose, holder, published.key)):
        raise Refusal(f"The Paillier key relayed for {holder} is not the one that it published.")
    key = PublicKey.from_bytes(published.key, least_bits=0)
    session.consent.check_key(key.bits)
    return key


def _tag(session: Session, purpose: KeyPurpose, holder: str, key: bytes) -> bytes:
    return hmac.digest(session.key(f"paillier key/{purpose}/{holder}"), key, "sha256")
