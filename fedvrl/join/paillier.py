"""The hidden join under Paillier: each role's steps.

1. A source encrypts its packed rows, under a key that neither multiplier nor coordinator holds.
2. The coordinator lays them out in the multiplier's row order, with zeros at the unlinked rows.
3. The multiplier raises them to each of its columns.
4. The coordinator masks the results, the key's holder decrypts, and the coordinator unmasks.

Every row of step 2 and every result of step 3 gets fresh randomness, or it would mark the links or
confirm a guess of a column. The mask of step 4 has full-length randomness, since the holder can
recover a ciphertext's randomness and could test guesses of which rows were summed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Int64s, Integers
from fedvrl.crypto.paillier.arithmetic import Ciphertexts, Encryptor, add, trivial
from fedvrl.crypto.paillier.keypair import PrivateKey, PublicKey
from fedvrl.crypto.paillier.modular import multiply_into, ones
from fedvrl.crypto.paillier.packing import Packing
from fedvrl.crypto.paillier.powers import weighted_sums
from fedvrl.errors import MalformedMessage
from fedvrl.join.clear import LARGEST_MOMENT
from fedvrl.join.layout import Layout, Product
from fedvrl.linkage.patterns import ABSENT


def encrypt_rows(
    key: PublicKey | PrivateKey, rows: NDArray[Any], packing: Packing, doing: str
) -> Ciphertexts:
    """Step 1: shape (rows, plaintexts, limbs). Empty if the packing has no slots."""
    if not packing.slots:
        return np.empty((len(rows), 0, 0), np.uint64)
    return Encryptor(key, len(rows) * packing.plaintexts).encrypt_rows(rows, packing, doing)


def lay_out(
    key: PublicKey,
    layout: Layout,
    product: Product,
    encrypted: Mapping[int, Ciphertexts],
    rows: Sequence[Int64s],
    doing: str,
) -> Ciphertexts:
    """Step 2, from each source's ciphertexts under ``key``: shape (rows, plaintexts, limbs).

    A row in several links gets their sum. Every row gets fresh randomness, linked or not, so the
    multiplier cannot tell which are zero or copies, nor recognise a ciphertext of its own.
    """
    count, plaintexts = layout.input_shape(product)
    laid = ones(count * plaintexts, key.square)
    for source in product.sources:
        both = (rows[product.multiplier] != ABSENT) & (rows[source] != ABSENT)
        targets = rows[product.multiplier][both]
        used = encrypted[source].shape[1]
        place = slice(used) if source == product.holder else slice(plaintexts - used, None)
        cells = targets[:, None] * plaintexts + np.arange(plaintexts)[place]
        taken = rows[source][both, None] * used + np.arange(used)
        flat = np.ascontiguousarray(encrypted[source]).reshape(-1, laid.shape[1])
        multiply_into(laid, cells.ravel(), flat, taken.ravel(), key.square)
    laid = laid.reshape(count, plaintexts, laid.shape[1])
    return Encryptor(key, count * plaintexts).rerandomise(laid, doing)


def multiply(
    key: PublicKey, laid_out: Ciphertexts, matrix: Integers, doing: str, added: Sequence[int] = ()
) -> Ciphertexts:
    """Step 3: shape (columns, plaintexts, limbs), with the plaintexts ``added`` if there are any.

    Without fresh randomness, the coordinator could test guesses of a column against the result.
    """
    sums = weighted_sums(key, laid_out, matrix, doing)
    if added:
        sums = add(key, sums, trivial(key, added).reshape(sums.shape))
    return Encryptor(key, sums.shape[0] * sums.shape[1]).rerandomise(sums)


def packed(layout: Layout, product: Product, matrix: Int64s) -> list[int]:
    """The product's block of a matrix shaped like Z'Z, as the plaintexts of its result."""
    block = np.ix_(layout.terms_of([product.multiplier]), layout.terms_of(product.sources))
    return list(product.packing.pack(matrix[block]).ravel())


def assemble(layout: Layout, opened: Mapping[Product, Sequence[int]]) -> Int64s:
    """Z'Z, from each product's signed plaintexts."""
    gram = layout.place({product: product.packing.unpack(opened[product]) for product in opened})
    if (abs(gram) > LARGEST_MOMENT).any():
        raise MalformedMessage("A decrypted moment does not fit 64 bits.")
    return gram.astype(np.int64)
