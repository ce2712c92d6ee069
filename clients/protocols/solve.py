"""A party's steps from the join to a linear model under weights."""

from clients.protocols.circuit import install
from clients.protocols.join import JoinPlan
from clients.protocols.join.shares import moments_pad, table_inputs
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.program import Program
from fedvrl.learning.moments import LEARNER, PAD, weighted_moments
from fedvrl.messages.solve import WeighMoments, WeighPadded
from fedvrl.records import Record


class Weighing(Record):
    """The party has been told that the circuit to come is that of the weighted moments."""


@handles
def weigh_moments(session: Session, request: WeighMoments) -> None:
    session.keep(Weighing())


@handles
def weigh_padded(session: Session, request: WeighPadded) -> None:
    session.keep(Weighing())


def _program(session: Session) -> Program:
    session.recall(Weighing)
    return weighted_moments(session.recall(JoinPlan).outlines)


def _inputs(session: Session) -> dict[str, Words]:
    return table_inputs(session) | {PAD: moments_pad(session)}


install(LEARNER, _program, _inputs)
