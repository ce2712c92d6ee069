"""What needs everybody's data, or the truth."""

from typing import TYPE_CHECKING

from fedvrl.lazy import exports
from fedvrl.offline import stay_offline

stay_offline()

if TYPE_CHECKING:
    from simulations.comparison import compare
    from simulations.data.splitting import split
    from simulations.prediction import predict
    from simulations.sweeps.running import sweep
    from simulations.training import train
else:
    __getattr__ = exports(
        __name__,
        {
            "compare": "simulations.comparison",
            "predict": "simulations.prediction",
            "split": "simulations.data.splitting",
            "sweep": "simulations.sweeps.running",
            "train": "simulations.training",
        },
    )

__all__ = ["compare", "predict", "split", "sweep", "train"]
