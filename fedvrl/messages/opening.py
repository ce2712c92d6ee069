"""The steps that open a run: who is there, the run secret, Paillier keys and column names."""

from typing import Annotated, Literal

from pydantic import Field

from fedvrl.crypto.paillier.keypair import LARGEST_KEY_BITS, SMALLEST_KEY_BITS
from fedvrl.messages.payload import Payload
from fedvrl.messages.steps import EVERY_RUN, Role, Step
from fedvrl.methods import BackEnd, Need
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import Key, Record

MESSAGE_TYPE = "train.step"
"""Flower's type for every message. It carries one or more payloads, served in order."""

MethodName = Annotated[str, Field(pattern=r"^[a-z-]{1,30}$")]
RunId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
SealedKey = Annotated[bytes, Field(max_length=2000)]
StudyDigest = Annotated[str, Field(max_length=200)]


class Greeting(Record):
    """A party's name, its public keys, and a nonce that ties signatures to this run.

    A party that allows ``only_private`` methods serves no evaluation, so no rows are held out.
    One of several partners is left out of a model if it has fewer links than its ``min_links``.
    """

    party: str = Field(max_length=200)
    public_key: bytes = Field(min_length=64, max_length=64)
    nonce: Key
    only_private: bool = False
    min_links: int = Field(default=0, ge=0)


class Hello(Step[Greeting], need=EVERY_RUN, back_end=BackEnd.ANY):
    """Names the run, from which a party derives its plan. ``study`` is the study's digest.

    The run secret is sealed to this message, so no two parties can differ on the last two fields.
    """

    disclosure = routine("hello", "The plan of the run")
    returns = routine("greeting", "Its name and public keys")

    run_id: RunId
    study: StudyDigest
    method: MethodName
    engine: MethodName
    reveals_moments: bool = False
    any_partner: bool = False


OTHER_STUDY = "other-study"
"""The code with which a party declines a study that is not its own."""

OWN_REASON = "own-reason"
"""The code of a failure whose text may quote a cell, and so stays at its party."""


class Declined(Payload):
    """Stands in for any reply. The reason holds no cell value."""

    disclosure = routine("declined", "A refusal, and its reason")

    party: str = Field(max_length=200)
    reason: str = Field(max_length=20_000)
    bad_input: bool = False
    code: str = Field(default="", pattern=r"^[a-z-]{0,30}$")


class SealSecret(Step[dict[str, bytes]], need=EVERY_RUN, by=Role.LEAD, back_end=BackEnd.ANY):
    """Draw the run secret, and seal and sign it for each party on the roster."""

    disclosure = routine("seal-secret", "A request to draw the run's secret")
    returns = Disclosure(
        "sealed-secrets", Protection.SEALED, "The secret that the parties share for this run"
    )

    roster: tuple[Greeting, ...]


class AcceptSecret(Step[None], need=EVERY_RUN, by=Role.PARTNER, back_end=BackEnd.ANY):
    disclosure = Disclosure(
        "accept-secret", Protection.SEALED, "The secret that the parties share for this run"
    )
    roster: tuple[Greeting, ...]
    sealed: bytes = Field(max_length=1000)


KeyPurpose = Literal["join", "cosine", "proportions", "rados"]
"""Each protocol has keys of its own, so that a decryption served for one opens nothing else."""


class PublishedKey(Record):
    """A public key, with a tag under the run secret that the coordinator cannot forge."""

    key: bytes = Field(max_length=3072)
    tag: Key


class PublishKey(
    Step[PublishedKey], need=Need.LINKS | Need.BLOCKS | Need.SCORES, once_for=("purpose",)
):
    """Draw a key for this run. A real party's consent refuses fewer than 2048 bits."""

    disclosure = routine("publish-key", "A request to make an encryption key")
    returns = routine("published-key", "A public encryption key")

    purpose: KeyPurpose
    bits: int = Field(ge=SMALLEST_KEY_BITS, le=LARGEST_KEY_BITS, multiple_of=128)


DECRYPTED = Disclosure(
    "decrypted",
    Protection.TOTALS,
    "Totals that it decrypted under a mask. The coordinator can take off a mask of its own, "
    "and not a partner's",
)
"""The reply to each request to decrypt: plaintexts that a mask still hides."""

ColumnName = Annotated[str, Field(min_length=1, max_length=1000)]


class NameColumns(Step[tuple[ColumnName, ...]], need=Need.PUBLIC_BOUNDS, back_end=BackEnd.ANY):
    disclosure = routine("name-columns", "A request for its column names")
    returns = Disclosure(
        "column-names",
        Protection.TOTALS,
        "Its column names",
        coordinator="Each party's column names.",
    )
