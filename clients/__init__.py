"""A party: the only code that sees its rows in a run."""

import sys
from typing import TYPE_CHECKING

from fedvrl.lazy import collect_garbage_seldom, exports
from fedvrl.offline import stay_offline

stay_offline()
if sys.argv[0].endswith("flwr-clientapp"):  # a stock SuperNode starts one for each message
    collect_garbage_seldom()

if TYPE_CHECKING:
    from clients.hosting.node import run_party
else:
    __getattr__ = exports(__name__, {"run_party": "clients.hosting.node"})

__all__ = ["run_party"]
