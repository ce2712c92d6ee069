"""The coordinator's side of the weighted moments."""

from collections.abc import Callable

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.masks import Words
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.join.weighted import GRAM, LEARNER, SQUARES, weight_place, weighted_moments
from fedvrl.messages.join_weighted import WeighMoments
from strategies.protocols.circuits import run_circuit
from strategies.protocols.join import Join
from strategies.rounds import Protocol, ask_all


def weighted_gram(
    join: Join, sharing: Callable[[Protocol[object]], Protocol[Words]]
) -> Protocol[tuple[Int64s, int]]:
    """Z'WZ over all terms, with zeros at the weight's own; and the sum of the weights' squares."""
    part = yield from sharing(ask_all(join.run, WeighMoments()))
    program, place = weighted_moments(join.outlines), weight_place(join.outlines)
    opened = yield from run_circuit(join.run, LEARNER, program, {TABLE: part}, doing="Weighing")
    gram = np.insert(np.insert(opened[GRAM], place, 0, axis=0), place, 0, axis=1)
    return gram, int(opened[SQUARES][0])
