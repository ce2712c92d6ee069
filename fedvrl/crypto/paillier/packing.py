"""Many signed integers in one Paillier plaintext.

Slot i holds v_i at bit offset o_i, and the plaintext is the plain signed sum of v_i 2^(o_i). Sums
and integer multiples of plaintexts then act on every slot at once, as long as each slot's final
value stays within its bound. A negative value borrows from the slots above; unpacking repays it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvrl.errors import RunError


@dataclass(frozen=True)
class Slot:
    plaintext: int
    offset: int
    width: int
    """Bits, with the sign."""


@dataclass(frozen=True)
class Packing:
    """Where each value of a row lies among the row's plaintexts."""

    slots: tuple[Slot, ...]

    @classmethod
    def of(cls, bounds: Iterable[int], key_bits: int) -> "Packing":
        """As few plaintexts as hold, in order, values whose size at decryption is <= ``bounds``."""
        capacity = key_bits - 1  # the whole then lies strictly within +-n/2
        slots, plaintext, offset = [], 0, 0
        for bound in bounds:
            width = int(bound).bit_length() + 1
            if width > capacity:
                raise ValueError(f"a value of {width} bits does not fit a {key_bits}-bit key")
            if offset + width > capacity:
                plaintext, offset = plaintext + 1, 0
            slots.append(Slot(plaintext, offset, width))
            offset += width
        return cls(tuple(slots))

    @property
    def plaintexts(self) -> int:
        """Plaintexts a row."""
        return self.slots[-1].plaintext + 1 if self.slots else 0

    def tail(self, start: int) -> "Packing":
        """The slots from ``start`` on, at their offsets, without the plaintexts before them."""
        first = self.slots[start].plaintext
        return Packing(
            tuple(Slot(s.plaintext - first, s.offset, s.width) for s in self.slots[start:])
        )

    def pack(self, rows: NDArray[Any]) -> NDArray[np.object_]:
        """(rows, slots) integers, of any integer or object dtype, to (rows, plaintexts) of int."""
        if rows.ndim != 2 or rows.shape[1] != len(self.slots) or rows.dtype.kind not in "iubO":
            raise ValueError("expected a matrix of integers with one column for each slot")
        packed = np.zeros((len(rows), self.plaintexts), object)
        for column, slot in zip(rows.T, self.slots, strict=True):
            used = np.flatnonzero(column)
            values = column[used].astype(object)
            if used.size and int(abs(values).max()).bit_length() >= slot.width:
                raise ValueError("a value is beyond the bound of its slot")
            packed[used, slot.plaintext] += values << slot.offset
        return packed

    def unpack(self, plaintexts: Sequence[int]) -> NDArray[np.object_]:
        """Signed plaintexts, flat in row order, to (rows, slots) of int.

        Bits left over above the last slot mean an overflow or a wrong decryption, and raise.
        """
        rest = np.array(plaintexts, object).reshape(-1, self.plaintexts)
        values = np.zeros((len(rest), len(self.slots)), object)
        for i, slot in enumerate(self.slots):
            half = 1 << (slot.offset + slot.width - 1)
            low = (rest[:, slot.plaintext] + half) % (2 * half) - half
            values[:, i] = low >> slot.offset
            rest[:, slot.plaintext] -= values[:, i] << slot.offset
        if np.count_nonzero(rest):
            raise RunError(
                "A decrypted value is outside its agreed bounds: a role sent something other than "
                "the protocol asks. Check that all roles run the same version, and run again."
            )
        return values
