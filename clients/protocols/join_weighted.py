"""A party's side of the weighted moments."""

from clients.protocols.circuits import CircuitLearner, install
from clients.protocols.join import JoinPlan
from clients.protocols.join_shares import table_inputs
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto.sharing.program import Program
from fedvrl.errors import Refusal
from fedvrl.join.weighted import LEARNER, weighted_moments
from fedvrl.messages.join_weighted import WeighMoments
from fedvrl.messages.payload import Done
from fedvrl.methods import Need


@handles(Need.MOMENTS)
def weigh_moments(session: Session, request: WeighMoments) -> Done:
    if not (session.study.weight and session.method.weighs_on_shares):
        raise Refusal("This run has no weights.")
    session.keep(request)
    return Done()


def _program(session: Session) -> Program:
    session.recall(WeighMoments)
    return weighted_moments(session.recall(JoinPlan).outlines)


install(CircuitLearner(LEARNER, _program, table_inputs))
