"""The messages of the ``clear`` engine, which protects nothing."""

from typing import Annotated

import numpy as np

from fedvrl.arrays import Bools
from fedvrl.messages.payload import Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import ArrayOf, IntMatrix


class ClearMarks(Payload):
    disclosure = Disclosure(
        "clear-marks", Protection.NONE, "For each of its rows, which categories it is in"
    )
    marks: Annotated[Bools, ArrayOf(np.bool_, 2)]


class ShowMarks(Request[ClearMarks]):
    disclosure = routine("show-marks", "A request for its category marks")


class ClearRows(Payload):
    disclosure = Disclosure(
        "clear-rows",
        Protection.NONE,
        "Its {rows}, with no identifiers",
        coordinator="Everything that the model is learned from, with no encryption.",
        opens_moments=True,
    )
    matrix: IntMatrix


class ShowRows(Request[ClearRows]):
    disclosure = routine("show-rows", "A request for its {rows}")
