"""The strategy that trains each federated method."""

from fedvrl.methods import FEDERATED, LINKED, choose
from fedvrl.study import Study
from strategies.methods.linked import LinkedStrategy
from strategies.training import TrainingStrategy


def strategy_for(study: Study, method: str, engine: str = "paillier") -> TrainingStrategy:
    if choose(method, FEDERATED, "federated method") in LINKED:
        return LinkedStrategy(study, method, engine)
    from strategies.methods.rados import RadoStrategy

    return RadoStrategy(study, method, engine)
