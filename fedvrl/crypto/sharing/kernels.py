"""Products and look-ups modulo 2^32 or 2^64. BLAS has none, and NumPy's integer product is slow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Int64s
from fedvrl.crypto.cores import compiled
from fedvrl.crypto.randomness import Words

Bytes = NDArray[np.uint8]

_IN_CACHE = 1024  # words of each row that are worked on at once
_LONG = 16  # an axis that is worth vector instructions

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_SPREAD = (_BITS * np.uint8(255)).view(np.uint64)[:, 0]  # each bit of a byte, as a byte of its own

_STRIP = 32  # rows of a symmetric product that are formed at once


def matmul(left: Words, right: Words) -> Words:
    out = np.zeros((len(left), right.shape[1]), left.dtype)
    add_matmul(left, right, out)
    return out


def add_matmul(left: Words, right: Words, out: Words, rows: Int64s | None = None) -> None:
    """``out += left @ right[rows]``."""
    if right.shape[1] < _LONG <= left.shape[1] or (rows is None and not _by_rows(right)):
        add_inner(left, (right if rows is None else right[rows]).T, out)
    else:
        add_matmuls(left[None], right, out[None], _chosen(right, rows)[None])


def add_matmuls(left: Words, right: Words, out: Words, rows: Int64s) -> None:
    """``out[k] += left[k] @ right[rows[k]]``, for every k."""
    compiled(_add_combinations)(_frozen(left), _frozen(right), _frozen(rows), out)


def add_inner(left: Words, right: Words, out: Words, rows: Int64s | None = None) -> None:
    """``out += left @ right[rows].T``."""
    chosen = _chosen(right, rows)
    sums = np.zeros((len(left) + 1, len(chosen) + 3), left.dtype)
    compiled(_add_inner_products)(_frozen(left), _frozen(right), chosen, sums)
    out += sums[:-1, :-3]


def add_multiple(left: Words, right: Words, out: Words) -> None:
    """``out += left * right``, with no array in between where ``right`` only repeats."""
    if (
        right.size > _IN_CACHE
        and left.shape == out.shape
        and right.shape == out.shape[-right.ndim :]
    ):
        flat = (-1, right.size)
        compiled(_add_multiples)(
            _frozen(left).reshape(flat), _frozen(right).ravel(), out.reshape(flat)
        )
    else:
        out += left * right


def retrieve(table: Words, turns: Words, masks: Words, queries: Bytes) -> Words:
    """A server's answers in two-server private information retrieval (Chor et al., 1995).

    For output o of entry e: the XOR, over the bits i set in ``queries[e]``, of
    ``table[o, i + turns[e]] - masks[o, e]``. The table's rows wrap around.
    """
    out = np.empty(masks.shape, masks.dtype)
    twice = np.concatenate([table, table], axis=1)
    compiled(_retrieve)(twice, _frozen(turns), _frozen(masks), _frozen(queries), _SPREAD, out)
    return out


def pack(values: NDArray[Any], dtype: np.dtype[Any]) -> Words:
    """The lowest bits, along the last axis."""
    lowest = values.astype(np.uint8, order="C")
    lowest &= 1
    bits = np.packbits(lowest, axis=-1, bitorder="little")
    size = bits.shape[-1]
    whole = np.zeros((*bits.shape[:-1], size + -size % dtype.itemsize), np.uint8)
    whole[..., :size] = bits
    return whole.view(dtype)


def unpack(bits: Words, count: int) -> Bytes:
    return np.unpackbits(_frozen(bits).view(np.uint8), axis=-1, count=count, bitorder="little")


def low_bytes(words: Words, width: int) -> Bytes:
    """So many of each word's bytes: first all the lowest, and then the next."""
    flat = _frozen(words).reshape(-1)
    if width == flat.itemsize:
        return flat.view(np.uint8)
    planes = np.empty((width, len(flat)), np.uint8)
    compiled(_take_bytes)(flat, planes)
    return planes.reshape(-1)


def from_low_bytes(planes: Bytes, width: int, dtype: np.dtype[Any]) -> Words:
    if width == dtype.itemsize:
        return planes.view(dtype)
    words = np.zeros(len(planes) // width, dtype)
    compiled(_put_bytes)(_frozen(planes).reshape(width, len(words)), words)
    return words


def xor_chosen(choices: Words, bits: Words, out: Words, rows: Int64s) -> None:
    """``add_matmuls`` modulo 2, where ``bits`` and ``out`` are packed."""
    compiled(_xor_chosen)(_frozen(choices), _frozen(bits), _frozen(rows), out)


def xor_retrieved(shares: Words, masks: Words, first: bool, out: Words) -> None:
    """As ``retrieve``: two servers' XOR is a bit less its mask, from their packed shares of it."""
    asked = unpack(shares, out.shape[-1]).ravel()
    compiled(_xor_retrieved)(asked, masks.ravel(), out.dtype.type(first), out.reshape(-1))


def _by_rows(words: Words) -> bool:
    return words.strides[1] <= words.strides[0]


def _chosen(words: Words, rows: Int64s | None) -> Int64s:
    return np.arange(len(words)) if rows is None else rows


def _frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Contiguous and read-only, so that one compiled version serves every caller."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _add_inner_products(
    left: Words, right: Words, rows: Int64s, out: Words
) -> None:  # pragma: no cover (compiled)
    """Tiles of 2 x 4 sums stay in registers. ``out`` has room for the tiles that overhang."""
    word, last = out.dtype.type, len(rows) - 1
    for start in range(0, left.shape[1], _IN_CACHE):
        stop = start + _IN_CACHE
        for j in range(0, len(rows), 4):
            b0, b1 = right[rows[j], start:stop], right[rows[min(j + 1, last)], start:stop]
            b2 = right[rows[min(j + 2, last)], start:stop]
            b3 = right[rows[min(j + 3, last)], start:stop]
            for i in range(0, len(left), 2):
                a0, a1 = left[i, start:stop], left[min(i + 1, len(left) - 1), start:stop]
                s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = word(0)
                for k in range(len(a0)):
                    s0, t0 = word(s0 + a0[k] * b0[k]), word(t0 + a1[k] * b0[k])
                    s1, t1 = word(s1 + a0[k] * b1[k]), word(t1 + a1[k] * b1[k])
                    s2, t2 = word(s2 + a0[k] * b2[k]), word(t2 + a1[k] * b2[k])
                    s3, t3 = word(s3 + a0[k] * b3[k]), word(t3 + a1[k] * b3[k])
                for k, (s, t) in enumerate(((s0, t0), (s1, t1), (s2, t2), (s3, t3))):
                    out[i, j + k] += s
                    out[i + 1, j + k] += t


def _add_combinations(
    lefts: Words, right: Words, chosen: Int64s, outs: Words
) -> None:  # pragma: no cover (compiled)
    """Four rows of ``right`` at a time go into each row of an output."""
    word, whole = outs.dtype.type, chosen.shape[1] - chosen.shape[1] % 4
    for at in range(len(outs)):
        left, rows, out = lefts[at], chosen[at], outs[at]
        for start in range(0, out.shape[1], _IN_CACHE):
            stop = start + _IN_CACHE
            for j in range(0, whole, 4):
                b0, b1 = right[rows[j], start:stop], right[rows[j + 1], start:stop]
                b2, b3 = right[rows[j + 2], start:stop], right[rows[j + 3], start:stop]
                for i in range(len(left)):
                    a0, a1, a2, a3 = left[i, j], left[i, j + 1], left[i, j + 2], left[i, j + 3]
                    sums = out[i, start:stop]
                    for k in range(len(sums)):
                        sums[k] = word(sums[k] + a0 * b0[k] + a1 * b1[k] + a2 * b2[k] + a3 * b3[k])
            for j in range(whole, len(rows)):
                b0 = right[rows[j], start:stop]
                for i in range(len(left)):
                    a0, sums = left[i, j], out[i, start:stop]
                    for k in range(len(sums)):
                        sums[k] = word(sums[k] + a0 * b0[k])


def _add_multiples(left: Words, right: Words, out: Words) -> None:  # pragma: no cover (compiled)
    word = out.dtype.type
    for i in range(len(out)):
        factors, sums = left[i], out[i]
        for k in range(len(sums)):
            sums[k] = word(sums[k] + factors[k] * right[k])


def _take_bytes(words: Words, planes: Bytes) -> None:  # pragma: no cover (compiled)
    for at in range(len(planes)):
        plane, shift = planes[at], words.dtype.type(8 * at)
        for k in range(len(words)):
            plane[k] = np.uint8(words[k] >> shift)


def _put_bytes(planes: Bytes, words: Words) -> None:  # pragma: no cover (compiled)
    word = words.dtype.type
    for at in range(len(planes)):
        plane, factor = planes[at], word(1 << 8 * at)
        for k in range(len(words)):
            words[k] |= word(word(plane[k]) * factor)


def _xor_chosen(
    choices: Words, bits: Words, rows: Int64s, outs: Words
) -> None:  # pragma: no cover (compiled)
    word = outs.dtype.type
    for at in range(len(outs)):
        for i in range(outs.shape[1]):
            out = outs[at, i]
            for j in range(rows.shape[1]):
                row, taken = bits[rows[at, j]], word(word(0) - (choices[at, i, j] & word(1)))
                for k in range(len(out)):
                    out[k] ^= row[k] & taken


def _xor_retrieved(
    shares: Bytes, masks: Words, first: Any, out: Words
) -> None:  # pragma: no cover (compiled)
    word = out.dtype.type
    for k in range(len(out)):
        zero, one = word(word(0) - masks[k]), word(word(1) - masks[k])
        out[k] ^= word(word((zero ^ one) * word(shares[k])) ^ word(zero * first))


def _retrieve(
    twice: Words, turns: Words, masks: Words, queries: Bytes, spread: Words, out: Words
) -> None:  # pragma: no cover (compiled)
    word, size = out.dtype.type, 8 * queries.shape[1]
    wide = np.empty(queries.shape[1], np.uint64)
    asked = wide.view(np.int8)
    for entry in range(len(queries)):
        query, turn = queries[entry], np.int64(turns[entry])
        for i in range(len(query)):
            wide[i] = spread[query[i]]
        for output in range(len(twice)):
            turned, mask, total = twice[output, turn : turn + size], masks[output, entry], word(0)
            for i in range(size):
                total = word(total ^ (word(turned[i] - mask) & word(asked[i])))
            out[output, entry] = total


def ring_product(left: Words, right: Words) -> Words:
    """left' right, wrapping around, from shapes (rows, p) and (rows, q) of one dtype."""
    if left.dtype != right.dtype or len(left) != len(right) or not left.ndim == right.ndim == 2:
        raise ValueError("expected two matrices of the same dtype with as many rows")
    result = np.zeros((left.shape[1], right.shape[1]), left.dtype)
    add_inner(left.T, right.T, result)
    return result


def ring_gram(words: Words) -> Words:
    """words' words, of which only the upper triangle is computed."""
    columns = np.ascontiguousarray(words.T)
    upper = np.zeros((len(columns), len(columns)), words.dtype)
    for at in range(0, len(columns), _STRIP):
        add_inner(columns[at : at + _STRIP], columns[at:], upper[at : at + _STRIP, at:])
    return np.where(np.tri(len(upper), dtype=np.bool_), upper.T, upper)
