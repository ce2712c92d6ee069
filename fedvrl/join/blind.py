"""The blind solve: a linear system in the joined moments, solved with none of them in the clear.

1. The coordinator masks every slot of the join's results. Each key's holder decrypts, and encrypts
   again under the lead's key, as rows of [A | b]. The coordinator unmasks, and adds the ridge.
2. It multiplies by a secret rotation Q. Packing lets it multiply from the left only, so it masks
   again and has the lead transpose; then it multiplies by Q once more.
3. The lead decrypts Q A Q' and Q b, and returns z. Then theta = Q'z, exactly even for a rounded Q.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.paillier.arithmetic import Ciphertexts, add, add_hiding, decrypt, signed, trivial
from fedvrl.crypto.paillier.keypair import PrivateKey, PublicKey
from fedvrl.crypto.paillier.packing import Packing
from fedvrl.crypto.randomness import fresh_key, normal_matrix
from fedvrl.join.layout import BLIND_HEADROOM, Layout, Product
from fedvrl.methods import Method, Need

BigIntArray = NDArray[np.object_]
"""Python integers of any size."""

PRIOR_WEIGHT = 10
"""The default ridge is this times columns / rows: best if the columns explain about a tenth."""
LARGEST_RIDGE = 1 << 79
ROTATION_UNIT = 1 << 30
_LARGEST_SLOT = (LARGEST_RIDGE * ROTATION_UNIT << 6) << BLIND_HEADROOM


@dataclass(frozen=True)
class System:
    """Where A theta = b lies in Z'Z. Every role derives it from the method and the layout.

    A is at ``unknowns`` and b in column ``target``. The coordinator is shown one more entry,
    in row ``constant`` of that column, which gives the share of positive labels.
    """

    layout: Layout
    unknowns: tuple[int, ...]
    target: int
    constant: int
    completed: bool
    """Whether each party puts its own moments in place of its block with itself."""

    @classmethod
    def of(cls, layout: Layout, method: Method) -> Self:
        lead, *others = (layout.terms_of([party]) for party in range(len(layout.outlines)))
        if Need.RADOS in method.needs:  # the lead's end with a constant's edge, then with ones
            rest = [term for terms in others for term in terms]
            return cls(layout, (*lead[:-1], *rest), lead[-1], lead[-2], False)
        rest = [term for terms in others for term in terms[:-1]]
        if Need.OWN_MOMENTS in method.needs:  # each party's end with its label
            return cls(layout, (*lead[:-1], *rest), lead[-1], lead[-1], True)
        return cls(layout, (*lead[:-2], lead[-1], *rest), lead[-2], lead[-1], False)

    def packing(self, key: PublicKey, *, transposed: bool = False) -> Packing:
        """Of a row of [A | b], or of a column."""
        return Packing.of([_LARGEST_SLOT] * (len(self.unknowns) + (not transposed)), key.bits)

    def blank(self) -> BigIntArray:
        width = sum(len(outline.bounds) for outline in self.layout.outlines)
        return np.zeros((width, width), object)

    def place(self, blocks: Mapping[Product, BigIntArray]) -> BigIntArray:
        """Z'Z with these products' blocks, and zeros elsewhere."""
        gram = self.blank()
        for product, block in blocks.items():
            own = self.layout.terms_of([product.multiplier])
            others = self.layout.terms_of(product.sources)
            gram[np.ix_(others, own)] = block.T
            gram[np.ix_(own, others)] = block
            if self.completed:
                gram[np.ix_(own, own)] = 0
        return gram

    def rows(self, gram: BigIntArray) -> BigIntArray:
        """[A | b]."""
        return gram[np.ix_(self.unknowns, (*self.unknowns, self.target))]


def masks_for(packing: Packing, rows: int) -> BigIntArray:
    """For each slot of each row, a uniform number 40 bits longer than the slot's value."""
    draws = [[secrets.randbits(slot.width - 2) for slot in packing.slots] for _ in range(rows)]
    return np.array(draws, object).reshape(rows, len(packing.slots))


def add_afresh(
    key: PublicKey, ciphertexts: Ciphertexts, packing: Packing, values: BigIntArray
) -> bytes:
    """Add ``values`` under full-length randomness, before the key's holder gets the result."""
    return add_hiding(key, ciphertexts, packing.pack(values).ravel()).tobytes()


def add_known(
    key: PublicKey, ciphertexts: Ciphertexts, packing: Packing, values: BigIntArray
) -> Ciphertexts:
    known = trivial(key, packing.pack(values).ravel().tolist())
    return add(key, ciphertexts, known.reshape(ciphertexts.shape))


def read(key: PrivateKey, ciphertexts: Ciphertexts, packing: Packing) -> BigIntArray:
    return packing.unpack(signed(key.public, decrypt(key, ciphertexts)))


def rotation(size: int) -> Int64s:
    """A uniformly random orthogonal matrix (Mezzadri 2007), in multiples of 1 / ROTATION_UNIT."""
    q, r = np.linalg.qr(normal_matrix(fresh_key(), size))
    rounded: Int64s = np.rint(q * np.sign(np.diag(r)) * ROTATION_UNIT).astype(np.int64)
    return rounded


def dither(size: int) -> BigIntArray:
    """Noise of one unit of A and of b, for Q A Q' and (Q b)'.

    It drowns the low bits, which would show the lead an exact product of integer matrices.
    """
    units = [ROTATION_UNIT**2] * size + [ROTATION_UNIT]
    draws = [[secrets.randbelow(2 * unit) - unit for _ in range(size)] for unit in units]
    return np.array(draws, object)


def solve_rotated(rotated: BigIntArray) -> tuple[Floats, float]:
    """From Q A Q' above (Q b)': z, and z . Q b, which is theta . b."""
    matrix = rotated[:-1].astype(np.float64) / ROTATION_UNIT**2
    target = rotated[-1].astype(np.float64) / ROTATION_UNIT
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    solid = values > max(1e-13 * values[-1], len(values))  # the rest is rounding and dither
    solution = vectors[:, solid] @ (target @ vectors[:, solid] / values[solid])
    return solution, float(solution @ target)


def diagonal(ridges: Sequence[float]) -> BigIntArray:
    """The ridge as an addition to [A | b]."""
    added = np.zeros((len(ridges), len(ridges) + 1), object)
    np.fill_diagonal(added, [round(min(ridge, LARGEST_RIDGE)) for ridge in ridges])
    return added
