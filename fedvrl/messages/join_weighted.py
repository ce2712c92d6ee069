"""The message that asks for weighted moments. A circuit's messages then compute them."""

from fedvrl.messages.payload import Done, Request
from fedvrl.privacy.disclosure import Disclosure, Protection


class WeighMoments(Request[Done]):
    disclosure = Disclosure(
        "weigh-moments",
        Protection.NO_DATA,
        "Notice that the arithmetic to come opens weighted totals to the coordinator",
        coordinator="{moments}\nThe sum of the linked rows' weights, and of their squares.",
        opens_moments=True,
    )
