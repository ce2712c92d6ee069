"""Compile a loop with numba, to run without the interpreter lock."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F, *signature: object, **options: object) -> F:
    """Cached on disk where a folder can be written, and compiled afresh elsewhere."""
    try:
        return cast(F, numba.njit(*signature, nogil=True, cache=True, **options)(function))
    except RuntimeError:
        return cast(F, numba.njit(*signature, nogil=True, **options)(function))
