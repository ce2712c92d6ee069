"""The steps of ``rados-trees``. Whatever depends on a row goes sealed from party to party."""

from pydantic import Field

from fedvrl.crypto.paillier.keypair import LARGEST_KEY_BITS, SMALLEST_KEY_BITS
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import BackEnd, Need
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import Record

_BAGS = "How the lead cuts the shared columns into groups, and roughly its people in each"
_PROPORTIONS = "For a partner without labels, each group's share of positives, with noise"
_RADOS = "For each group, the sum of what its trees know beyond the label"
_PRODUCTS = "Two numbers for each earlier party: how their sums for the groups go together"
_OUTLINE = "How much its part of the score varies, between people and between groups"


class CutBagsReply(Record):
    """``proportions`` are sealed for each partner without labels."""

    bags: bytes
    count: int = Field(ge=1)
    proportions: dict[str, bytes]


class CutBags(Step[CutBagsReply], need=Need.BAGS, by=Role.LEAD, back_end=BackEnd.ANY):
    """On a real node ``clients.policy.accounts`` charges the proportions before they leave."""

    disclosure = routine("cut-bags", "A request to choose the groups")
    returns = Disclosure(
        "sealed-bags",
        Protection.SEALED,
        f"{_BAGS}. {_PROPORTIONS}",
        coordinator="The number of groups.",
    )


class FitPart(Step[bytes], need=Need.BAGS, back_end=BackEnd.ANY):
    """Train on your own rows. If a later party needs your rados, encrypt them under a new key."""

    disclosure = Disclosure(
        "fit-part",
        Protection.SEALED,
        f"{_BAGS}. {_PROPORTIONS}",
        receiver="Where the lead cuts the shared columns into groups, which of their values are "
        "common at the lead, and roughly how many people it has in each group. So a partner can "
        "estimate what share of its people the lead has.\nThe label's classes, or its rough size.\n"
        "A partner without labels: the lead's share of positives in each group, with noise that "
        "hides any one person's label.",
    )
    returns = Disclosure("encrypted-rados", Protection.ENCRYPTED, _RADOS)

    bags: bytes
    proportions: bytes = b""
    bits: int = Field(ge=SMALLEST_KEY_BITS, le=LARGEST_KEY_BITS, multiple_of=128)


class MultiplyRados(Step[dict[str, bytes]], need=Need.BAGS, by=Role.PARTNER, back_end=BackEnd.ANY):
    """Multiply each of these parties' rados by your own, and seal the product for that party."""

    disclosure = Disclosure("multiply-rados", Protection.ENCRYPTED, _RADOS)
    returns = Disclosure("rado-products", Protection.SEALED, _PRODUCTS)

    rados: dict[str, bytes]


class OutlinePart(Step[bytes], need=Need.BAGS, by=Role.PARTNER, back_end=BackEnd.ANY):
    """Decrypt the later parties' ``products``, and seal them for the lead with your outline."""

    disclosure = Disclosure(
        "outline-part",
        Protection.SEALED,
        _PRODUCTS,
        receiver="A partner with labels: how its sums for the groups go with each later partner's, "
        "as two blurred numbers.",
    )
    returns = Disclosure("part-outline", Protection.SEALED, _OUTLINE)

    products: dict[str, bytes]


class Weighed(Record):
    """``weights`` are sealed for each partner, and ``unused`` names those whose weight is zero."""

    weights: dict[str, bytes]
    unused: tuple[str, ...]


class WeighParts(Step[Weighed], need=Need.BAGS, by=Role.LEAD, back_end=BackEnd.ANY):
    disclosure = Disclosure(
        "weigh-parts",
        Protection.SEALED,
        f"{_OUTLINE}. {_PRODUCTS}",
        receiver="For each partner, to two digits: how much its part of the score varies, between "
        "people and between groups, and how it goes with each other party's. Roughly what share "
        "of their people they have in common. No group's own figure.",
    )
    returns = Disclosure(
        "part-weights",
        Protection.SEALED,
        "The weight of each partner's part",
        coordinator="Which partners get no weight.",
    )

    products: dict[str, bytes]
    outlines: dict[str, bytes]


class KeepPart(Step[None], need=Need.BAGS, back_end=BackEnd.ANY):
    disclosure = Disclosure(
        "keep-part",
        Protection.SEALED,
        "The weight of its own part",
        receiver="The weight of its own part, rounded.",
    )

    weight: bytes = b""
