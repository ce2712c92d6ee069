"""Privacy-preserving vertical federated learning. Each name is imported when it is first used."""

from typing import TYPE_CHECKING

from fedvrl.lazy import exports

if TYPE_CHECKING:
    from clients.hosting.node import run_party
    from fedvrl.errors import ChangedData, FedvrlError, InputError, RunError
    from fedvrl.learning.model import Model
    from fedvrl.machine import limits
    from fedvrl.results import Results
    from fedvrl.study import Study
    from simulations.comparison import compare
    from simulations.data.splitting import split
    from simulations.prediction import predict
    from simulations.sweeps.running import sweep
    from simulations.training import train
else:
    __getattr__ = exports(
        __name__,
        {
            "ChangedData": "fedvrl.errors",
            "FedvrlError": "fedvrl.errors",
            "InputError": "fedvrl.errors",
            "RunError": "fedvrl.errors",
            "Model": "fedvrl.learning.model",
            "Results": "fedvrl.results",
            "Study": "fedvrl.study",
            "limits": "fedvrl.machine",
            "run_party": "clients.hosting.node",
            "compare": "simulations.comparison",
            "predict": "simulations.prediction",
            "split": "simulations.data.splitting",
            "sweep": "simulations.sweeps.running",
            "train": "simulations.training",
        },
    )

__all__ = [
    "ChangedData",
    "FedvrlError",
    "InputError",
    "Model",
    "Results",
    "RunError",
    "Study",
    "compare",
    "limits",
    "predict",
    "run_party",
    "split",
    "sweep",
    "train",
]
