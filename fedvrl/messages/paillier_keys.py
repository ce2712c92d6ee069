"""Paillier keys as they are relayed, and what their holders decrypt."""

from typing import Literal

from pydantic import Field

from fedvrl.crypto.paillier.keys import LARGEST_KEY_BITS, SMALLEST_KEY_BITS
from fedvrl.messages.payload import Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import Key

KeyPurpose = Literal["join", "cosine", "proportions"]
"""Each protocol has keys of its own, so that a decryption served for one opens nothing else."""


class PublishedKey(Payload):
    """A public key, with a tag under the run secret that the coordinator cannot forge."""

    disclosure = routine("published-key", "A public encryption key")

    key: bytes = Field(max_length=3072)
    tag: Key


class PublishKey(Request[PublishedKey]):
    """Draw a key for this run. A real party's consent refuses fewer than 2048 bits."""

    disclosure = routine("publish-key", "A request to make an encryption key")

    purpose: KeyPurpose
    bits: int = Field(ge=SMALLEST_KEY_BITS, le=LARGEST_KEY_BITS, multiple_of=128)


class Decrypted(Payload):
    """Plaintexts that the coordinator's masks still hide."""

    disclosure = Disclosure(
        "decrypted",
        Protection.TOTALS,
        "Totals that it decrypted under a mask. The coordinator can take off a mask of its own, "
        "and not a partner's",
    )

    residues: bytes
