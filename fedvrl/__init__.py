"""Privacy-preserving vertical federated learning: the mathematics and the files."""

from typing import TYPE_CHECKING

from fedvrl.lazy import exports

if TYPE_CHECKING:
    from fedvrl.errors import FedvrlError, InputError, RunError
    from fedvrl.evaluation.results import Results
    from fedvrl.learning.model import Model
    from fedvrl.study import Study
else:
    __getattr__ = exports(
        __name__,
        {
            "FedvrlError": "errors",
            "InputError": "errors",
            "RunError": "errors",
            "Model": "learning.model",
            "Results": "evaluation.results",
            "Study": "study",
        },
    )

__all__ = ["FedvrlError", "InputError", "Model", "Results", "RunError", "Study"]
