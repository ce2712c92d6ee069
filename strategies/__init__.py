"""The coordinator: Flower strategies, which never touch a data file."""

from typing import TYPE_CHECKING

from fedvrl.lazy import exports
from fedvrl.offline import stay_offline

stay_offline()

if TYPE_CHECKING:
    from strategies.methods.linked import LinkedStrategy
    from strategies.methods.rados import RadoStrategy
    from strategies.scoring import EvaluationStrategy, ScoringStrategy
    from strategies.training import strategy_for
else:
    __getattr__ = exports(
        __name__,
        {
            "LinkedStrategy": "strategies.methods.linked",
            "RadoStrategy": "strategies.methods.rados",
            "strategy_for": "strategies.training",
            "ScoringStrategy": "strategies.scoring",
            "EvaluationStrategy": "strategies.scoring",
        },
    )

__all__ = [
    "EvaluationStrategy",
    "LinkedStrategy",
    "RadoStrategy",
    "ScoringStrategy",
    "strategy_for",
]
