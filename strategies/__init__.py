"""The coordinator: Flower strategies, which never touch a data file."""

from typing import TYPE_CHECKING

from fedvrl.lazy import exports
from fedvrl.offline import stay_offline

stay_offline()

if TYPE_CHECKING:
    from strategies.choice import strategy_for
    from strategies.linked import LinkedStrategy
    from strategies.rado import RadoStrategy
    from strategies.scoring import EvaluationStrategy, ScoringStrategy
else:
    __getattr__ = exports(
        __name__,
        {
            "LinkedStrategy": "linked",
            "RadoStrategy": "rado",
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
