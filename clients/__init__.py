"""A party: the only code that sees its rows in a run."""

from typing import TYPE_CHECKING

from fedvrl.lazy import exports
from fedvrl.offline import stay_offline

stay_offline()

if TYPE_CHECKING:
    from clients.hosting.node import run_party
else:
    __getattr__ = exports(__name__, {"run_party": "clients.hosting.node"})

__all__ = ["run_party"]
