"""The message that ends training."""

from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.payload import Done, Request
from fedvrl.privacy.disclosure import Disclosure, Protection
from fedvrl.records import FloatVector


class DeliverModel(Request[Done]):
    """A party's own weights, one for each of its terms. Only the lead gets the intercept.

    A multiclass model has an intercept for each class, and so many weights for each term in turn.
    """

    disclosure = Disclosure(
        "deliver-model",
        Protection.TOTALS,
        "The model's weights for its own columns",
        coordinator="The model's weights.",
        receiver="The weights of its own columns.",
    )

    weights: FloatVector
    intercept: float | tuple[float, ...] = 0.0
    linkage: LinkSettings | None = None
