"""Compiled loops around GMP's multiply and divide, which run without the interpreter lock.

gmpy2 can release the lock too, but only around each operation. At a few microseconds apiece,
threads then spend their gain on handing the lock over. These loops call the same GMP, the one that
gmpy2 loaded, through its documented ``mpn`` functions.
"""

import ctypes
import sys
from collections.abc import Callable

import gmpy2
import numpy as np
from llvmlite import binding
from numba import types

from fedvrl.arrays import Int64s, Limbs
from fedvrl.crypto.cores import compiled

_POINTER, _SIZE = types.uintp, types.intp
_mul = types.ExternalFunction(
    "fedvrl_mpn_mul", types.uint64(_POINTER, _POINTER, _SIZE, _POINTER, _SIZE)
)
_divide = types.ExternalFunction(
    "fedvrl_mpn_tdiv_qr", types.void(_POINTER, _POINTER, _SIZE, _POINTER, _SIZE, _POINTER, _SIZE)
)


def compile_kernels() -> tuple[Callable[..., None], Callable[..., None]] | None:
    """The loops that multiply and divide, or None where GMP's functions are out of reach."""
    if sys.byteorder != "little" or ctypes.sizeof(ctypes.c_long) != 8 or gmpy2.mp_limbsize() != 64:
        return None
    try:
        library = ctypes.CDLL(gmpy2.gmpy2.__file__)
        for name in ("mpn_mul", "mpn_tdiv_qr"):
            address = ctypes.cast(library[f"__g{name}"], ctypes.c_void_p).value
            binding.add_symbol(f"fedvrl_{name}", address)
    except (OSError, AttributeError):
        return None
    indices = types.Array(types.int64, 1, "C", readonly=True)
    given = types.Array(types.uint64, 2, "C", readonly=True)
    written, one = types.uint64[:, ::1], types.uint64[::1]
    return (
        compiled(_multiply_into, types.void(written, indices, given, indices, one)),
        compiled(_divide_into, types.void(written, written, given, one)),
    )


def _multiply_into(
    products: Limbs, targets: Int64s, factors: Limbs, sources: Int64s, modulus: Limbs
) -> None:  # pragma: no cover (compiled)
    width = len(modulus)
    scratch = np.empty(3 * width + 1, np.uint64)
    for i in range(len(targets)):
        product, factor = products[targets[i]], factors[sources[i]]
        whole, quotient = scratch[: 2 * width], scratch[2 * width :]
        used = len(factor)
        while used > 1 and factor[used - 1] == 0:
            used -= 1
        _mul(whole.ctypes.data, product.ctypes.data, width, factor.ctypes.data, used)
        size = width + used
        while size > width and whole[size - 1] == 0:
            size -= 1
        _divide(
            quotient.ctypes.data,
            product.ctypes.data,
            0,
            whole.ctypes.data,
            size,
            modulus.ctypes.data,
            width,
        )
    scratch[0] = 0  # GMP holds only addresses: keep the buffer alive until here


def _divide_into(
    quotients: Limbs, remainders: Limbs, values: Limbs, divisor: Limbs
) -> None:  # pragma: no cover (compiled)
    for i in range(len(values)):
        _divide(
            quotients[i].ctypes.data,
            remainders[i].ctypes.data,
            0,
            values[i].ctypes.data,
            values.shape[1],
            divisor.ctypes.data,
            len(divisor),
        )
