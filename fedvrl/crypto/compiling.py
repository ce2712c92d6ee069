"""Compile a loop with numba, to run without the interpreter lock."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F, *signature: object, **options: object) -> F:
    """The same object each time, so call ``compiled(loop)(...)`` where the loop is needed.

    numba is slow to import, and is imported only then.
    """
    return cast(F, _dispatcher(function, *signature, **options))


@cache
def _dispatcher(function: Callable[..., Any], *signature: object, **options: object) -> object:
    """Cached on disk where a folder can be written, and compiled afresh elsewhere."""
    import numba

    try:
        return numba.njit(*signature, nogil=True, cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(*signature, nogil=True, **options)(function)
