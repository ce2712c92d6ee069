"""The messages by which a party without labels learns from the lead's label proportions."""

from pydantic import Field

from fedvrl.messages.blocks import KeyedTree
from fedvrl.messages.paillier_keys import Decrypted, PublishedKey
from fedvrl.messages.payload import (
    Done,
    FloatVector,
    IntVector,
    Payload,
    Request,
)


class FormedBags(Payload):
    tree: KeyedTree
    columns: int = Field(ge=0)


class FormBags(Request[FormedBags]):
    """To the lead and the parties without labels: blocks by the shared columns alone."""

    rules: bytes


class EncryptedWeights(Payload):
    ciphertexts: bytes


class EncryptWeights(Request[EncryptedWeights]):
    """To the lead: each bag's weight in the mean operator, under its own Paillier key."""


class MaskedOperator(Payload):
    """Ciphertexts, sealed for the lead so that it decrypts nothing else in their place."""

    sealed: bytes


class ApplyWeights(Request[MaskedOperator]):
    """Fresh ciphertexts in the order of the receiver's bags, of zero where none matched."""

    key: PublishedKey
    ciphertexts: bytes


class DecryptOperator(Request[Decrypted]):
    """To the lead: decrypt what ``party`` masked, which is a sum over ``bags`` bags."""

    party: str = Field(max_length=200)
    bags: int = Field(ge=1)
    sealed: bytes


class UnmaskOperator(Request[Done]):
    """Take off your masks, and label your rows with the mean operator."""

    residues: bytes


class ClearWeights(Payload):
    weights: IntVector
    proportions: FloatVector


class ShowWeights(Request[ClearWeights]):
    """To the lead, on the clear engine only."""


class AcceptWeights(Request[Done]):
    """The clear engine's twin of the encrypted exchange. A proportion is -1 where none matched."""

    weights: IntVector
    proportions: FloatVector
