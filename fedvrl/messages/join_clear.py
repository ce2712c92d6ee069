"""The messages of the ``clear`` engine, which protects nothing."""

from typing import Annotated

import numpy as np

from fedvrl.arrays import Bools
from fedvrl.messages.payload import ArrayOf, IntMatrix, Payload, Request


class ClearMarks(Payload):
    marks: Annotated[Bools, ArrayOf(np.bool_, 2)]


class ShowMarks(Request[ClearMarks]):
    """Clear engine: send, unprotected, which rows each small-group check counts."""


class ClearRows(Payload):
    matrix: IntMatrix


class ShowRows(Request[ClearRows]):
    """Clear engine: send the rows, unprotected."""
