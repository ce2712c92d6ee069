"""The coordinator: Flower strategies, which never touch a data file."""

from typing import TYPE_CHECKING

from fedvrl.lazy import exports
from fedvrl.offline import stay_offline

stay_offline()

if TYPE_CHECKING:
    from strategies.choice import strategy_for
    from strategies.methods.linked import LinkedStrategy
    from strategies.methods.rados import RadoStrategy
    from strategies.scoring import EvaluationStrategy, ScoringStrategy
else:
    __getattr__ = exports(
        __name__,
        {
            "LinkedStrategy": "methods.linked",
            "RadoStrategy": "methods.rados",
            "strategy_for": "choice",
            "ScoringStrategy": "scoring",
            "EvaluationStrategy": "scoring",
        },
    )

__all__ = [
    "EvaluationStrategy",
    "LinkedStrategy",
    "RadoStrategy",
    "ScoringStrategy",
    "strategy_for",
]
