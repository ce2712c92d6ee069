"""The message that ends training."""

from pydantic import JsonValue

from fedvrl.messages.payload import Done, FloatVector, Request


class DeliverModel(Request[Done]):
    """A party's own weights, one for each of its terms. Only the lead gets the intercept."""

    weights: FloatVector
    intercept: float = 0.0
    linkage: dict[str, JsonValue] | None = None
