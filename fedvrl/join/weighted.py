"""The moments of a join whose rows have weights that only the lead knows.

A weight times two partners' cells is a product of three secrets, so this is a circuit on shares.
"""

from functools import lru_cache

import numpy as np

from fedvrl.crypto.sharing.circuit import TABLE, Circuit
from fedvrl.crypto.sharing.program import Program
from fedvrl.features.terms import JoinDimensions
from fedvrl.join.shares import joined_width
from fedvrl.privacy.transcript import COORDINATOR

LEARNER = "weighted-moments"
GRAM, SQUARES = "gram", "squares"


def weight_place(outlines: tuple[JoinDimensions, ...]) -> int:
    """Among all the terms. The lead's end with the weight and a constant."""
    return len(outlines[0].bounds) - 2


@lru_cache(maxsize=1)
def weighted_moments(outlines: tuple[JoinDimensions, ...]) -> Program:
    """Opens Z'WZ over every term but the weight, and the sum of the weights' squares."""
    circuit, place, width = Circuit(8), weight_place(outlines), joined_width(outlines)
    table = circuit.input(TABLE, (width, outlines[0].links))
    weights, z = table[place : place + 1], table[np.delete(np.arange(width), place)]
    circuit.open(GRAM, (z * weights) @ z.T, to=COORDINATOR)
    circuit.open(SQUARES, weights.dot(weights, 1), to=COORDINATOR)
    return Program(circuit)
