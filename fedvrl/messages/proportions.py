"""The messages by which a party without labels learns from the lead's label proportions."""

from pydantic import Field

from fedvrl.messages.blocks import KeyedTree
from fedvrl.messages.paillier_keys import Decrypted, PublishedKey
from fedvrl.messages.payload import Done, Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import FloatVector, IntVector


class FormedBags(Payload):
    disclosure = Disclosure(
        "formed-bags",
        Protection.PSEUDONYMS,
        "A code for each group of people with the same shared values",
    )
    tree: KeyedTree
    columns: int = Field(ge=0)


class FormBags(Request[FormedBags]):
    """To the lead and the parties without labels: blocks by the shared columns alone."""

    disclosure = Disclosure(
        "form-bags", Protection.SEALED, "How the lead cuts the shared columns into groups"
    )

    rules: bytes


class EncryptedWeights(Payload):
    disclosure = Disclosure(
        "encrypted-weights",
        Protection.ENCRYPTED,
        "A weight for each group, made from its share of positive labels",
    )
    ciphertexts: bytes


class EncryptWeights(Request[EncryptedWeights]):
    """To the lead: each bag's weight in the mean operator, under its own Paillier key."""

    disclosure = routine("encrypt-weights", "A request to encrypt its groups' weights")


class MaskedOperator(Payload):
    """Ciphertexts, sealed for the lead so that it decrypts nothing else in their place."""

    disclosure = Disclosure(
        "masked-operator",
        Protection.ENCRYPTED,
        "The estimated average of its columns in each class",
    )

    sealed: bytes


class ApplyWeights(Request[MaskedOperator]):
    """Fresh ciphertexts in the order of the receiver's bags, of zero where none matched."""

    disclosure = Disclosure(
        "apply-weights", Protection.ENCRYPTED, "The lead's weight for each group"
    )

    key: PublishedKey
    ciphertexts: bytes


class DecryptOperator(Request[Decrypted]):
    """To the lead: decrypt what ``party`` masked, which is a sum over ``bags`` bags."""

    disclosure = Disclosure(
        "decrypt-operator",
        Protection.MASKED,
        "A partner's class averages, for it to decrypt without seeing",
    )

    party: str = Field(max_length=200)
    bags: int = Field(ge=1)
    sealed: bytes


class UnmaskOperator(Request[Done]):
    """Take off your masks, and label your rows with the mean operator."""

    disclosure = Disclosure(
        "unmask-operator",
        Protection.TOTALS,
        "The average of its own columns in each class, as estimated from the lead's label "
        "proportions",
        receiver="The estimated average of its own columns in each class. With few groups, that "
        "gives away the lead's share of positive labels in each.",
    )

    residues: bytes


class ClearWeights(Payload):
    disclosure = Disclosure(
        "clear-weights",
        Protection.TOTALS,
        "Each group's share of positive labels",
        coordinator="The lead's share of positive labels in each group.",
    )
    weights: IntVector
    proportions: FloatVector


class ShowWeights(Request[ClearWeights]):
    disclosure = routine("show-weights", "A request for its groups' weights")


class AcceptWeights(Request[Done]):
    """The clear engine's twin of the encrypted exchange. A proportion is -1 where none matched."""

    disclosure = Disclosure(
        "accept-weights",
        Protection.TOTALS,
        "The lead's share of positive labels in each group",
        receiver="The lead's share of positive labels in each group.",
    )

    weights: IntVector
    proportions: FloatVector
