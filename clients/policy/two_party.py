"""What a partner answers when the lead is the coordinator, and so has the run secret."""

from fedvrl.errors import Refusal
from fedvrl.messages.dp_rados import NameColumns, ReleaseSums
from fedvrl.messages.model import DeliverModel
from fedvrl.messages.opening import AcceptSecret
from fedvrl.messages.payload import Payload
from fedvrl.messages.scoring import CloseScoring, OpenScoring
from fedvrl.methods import Method

_SAFE = (AcceptSecret, OpenScoring, CloseScoring, NameColumns, ReleaseSums)
"""Beside the two-party protocols' own, and a private method's model. Any other is refused."""


def check_request(
    request: Payload, method: Method, *, oblivious: bool, between_two: bool, at_lead: bool
) -> None:
    """``oblivious`` says that the request belongs to a two-party protocol."""
    if oblivious and not between_two:
        raise Refusal(f'"{request.kind}" is only for a study whose lead is the coordinator.')
    safe = isinstance(request, _SAFE) or (
        isinstance(request, DeliverModel) and method.private and request.linkage is None
    )
    if between_two and not (oblivious or at_lead or safe):
        raise Refusal(
            f'"{request.kind}" counts on a coordinator that is not a party, and here the lead is '
            "the coordinator."
        )
