"""numba's cache on disk, which a full disk or a killed process can leave empty or cut short."""

from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class MendingCache(FunctionCache):  # type: ignore[misc]
    """What cannot be loaded is compiled afresh, and what cannot be saved is not kept."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Without importing the rest of the compiler, which takes longer than all the loading.

        So a loop may not call ``hash``, nor use a set or a dict: only that import links them.
        """
        try:
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        except Exception:  # whatever numba's reader met
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # it reads the index first, which may be past mending
            super().save_overload(sig, data)
