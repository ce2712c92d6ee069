"""Uniform arrays that two roles draw alike from a key: one for each step and purpose."""

import math
import threading
from enum import IntEnum
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedvrl.crypto.sharing.steps import Shape, Step

_BLOCK = 16
_ZEROS = memoryview(bytes(1 << 17))


class Purpose(IntEnum):
    MASK = 0  # the helpers' new w
    PAD = 1  # hides each helper's answer, and cancels between the two
    KEPT = 2  # makes what the helpers keep independent of all that the coordinator saw
    HALF = 3  # the first helper's half of r
    QUERY = 4  # the first helper's query in a look-up


class Streams:
    """AES-CTR, with the step and the use in the counter's upper half. A key serves one circuit."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(_BLOCK)))
        self._thread = threading.local()

    def draw(self, step: Step, use: Purpose, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        out = np.empty(size + _BLOCK, np.uint8)
        if not hasattr(self._thread, "stream"):
            self._thread.stream = self._cipher.encryptor()
        stream = self._thread.stream
        stream.reset_nonce(((step.number << 8 | use) << 64).to_bytes(_BLOCK, "big"))
        for start in range(0, size, len(_ZEROS)):
            stream.update_into(_ZEROS[: size - start], out.data[start:])
        return out[:size].view(dtype).reshape(shape)
