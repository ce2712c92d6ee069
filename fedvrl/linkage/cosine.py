"""``cosine``: GreedyRL of Nock et al. (ICML 2021), for parties that share no identifier.

Each row's shared columns become a unit vector, and rows are paired by cosine, the best pair first.
Rows with equal vectors form a group, and only one vector a group is compared. In a run the
products are computed under Paillier; here is everything on either side of that.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.paillier.packing import Packing
from fedvrl.crypto.randomness import derive_key, fresh_key, permutation
from fedvrl.errors import PublicInputError, Refusal
from fedvrl.linkage.encodings import Codes, EncodedRows, Encodings, Pairs
from fedvrl.linkage.identifiers import CleanCells, Identifier, LinkSettings, combinations
from fedvrl.linkage.linker import Linker, LinkProtocol
from fedvrl.linkage.links import Links
from fedvrl.linkage.sending import for_sending
from fedvrl.linkage.steps import for_new_rows, match_with
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

MAX_VECTORS = 1500
"""Distinct vectors a party. The cost is that of one decryption for every 60 pairs of them."""

UNIT = 1 << 15
"""The length of a vector of integers."""

_LEVEL_DIMENSIONS = 16


@dataclass(frozen=True)
class Vectors:
    """A party's ``distinct`` vectors, in a keyed order. ``rows.codes`` numbers them from 1."""

    distinct: Int64s
    rows: EncodedRows


class CosineLinker(Linker):
    """``products[i, j]`` is the dot product of the lead's vector i and one partner's vector j."""

    protocol = LinkProtocol.COSINES
    words = 1
    reads_features = True
    caution = "cosine pairs rows that look alike in the shared columns, not the same people."
    nothing_to_link_on = (
        "cosine links on the shared columns, and there are none. Name them as shared = [...] "
        "under [study]."
    )

    def __init__(self, products: Int64s | None = None) -> None:
        self._products = np.empty((0, 0), np.int64) if products is None else products

    def require_table(self, table: PartyTable, study: Study) -> None:
        key = fresh_key()
        vectors(table, study, seal_scales(table, study, key), key, within_classes=False)

    def encode(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Codes:
        """Number the distinct values of the one column, which has the vectors, in a keyed order."""
        [cells] = columns
        numbers = 1 + np.argsort(permutation(key, len(cells.values)))
        return numbers[cells.index, None].astype(np.uint64)

    def match(self, lead: Encodings, partner: Encodings, threshold: float | None) -> Pairs:
        return self._pairs(_greedy, lead, partner, threshold)

    def match_new(self, new: Encodings, partner: Encodings, trained: Mapping[str, float]) -> Pairs:
        return self._pairs(_best_for_each, new, partner, trained.get("threshold"))

    def _pairs(
        self,
        pair_up: Callable[[Int64s, Int64s, Int64s], tuple[Int64s, Int64s]],
        lead: Encodings,
        partner: Encodings,
        threshold: float | None,
    ) -> Pairs:
        ours, theirs = (file.codes[:, 0].astype(np.int64) - 1 for file in (lead, partner))
        left, right = pair_up(ours, theirs, self._products)
        cosines = np.round(self._products[ours[left], theirs[right]] / UNIT**2, 4).clip(-1, 1)
        kept = cosines >= (-1 if threshold is None else threshold)
        return Pairs(left[kept], right[kept], cosines[kept], threshold)


def seal_scales(lead: PartyTable, study: Study, key: bytes) -> str:
    """The mean and spread of each numeric shared column at the lead, for the other parties only."""
    scales = np.full((len(study.shared), 2), np.nan)
    for place, name in enumerate(study.shared):
        if lead.shared[name].dtype.kind == "f":
            values = _numbers(lead.shared[name], name, study)
            values = np.sort(values[np.isfinite(values)])  # so that row order cannot round them
            scales[place] = (values.mean(), values.std() or 1) if len(values) else (0, 1)
    return AESSIV(derive_key(key, "scales")).encrypt(scales.astype("<f8").tobytes(), None).hex()


def vectors(
    table: PartyTable, study: Study, scales: str, key: bytes, *, within_classes: bool
) -> Vectors:
    """A number gives its z-score, a level a keyed unit vector of signs, and a blank zeros.

    A last coordinate of 1 keeps apart the rows that differ only in length.
    """
    blocks = [np.ones((len(table), 1))]
    for name, (mean, spread) in zip(study.shared, _open_scales(scales, study, key), strict=True):
        if np.isnan(mean):
            blocks.append(_signs(table.shared[name], derive_key(key, f"levels/{name}")))
        else:
            scores = (_numbers(table.shared[name], name, study) - mean) / spread
            blocks.append(np.nan_to_num(scores).clip(-1e6, 1e6)[:, None])
    raw = np.hstack(blocks)
    rounded = np.rint(UNIT * raw / np.linalg.norm(raw, axis=1, keepdims=True)).astype(np.int64)
    distinct, groups = np.unique(rounded, axis=0, return_inverse=True)
    if len(distinct) > MAX_VECTORS:
        raise PublicInputError(
            f"cosine compares every pair of distinct shared values under encryption, and "
            f"{table.name} has more than its limit of {MAX_VECTORS:,}. Link on identifiers with "
            'method = "clk", train with the method rados, or make the numeric shared columns '
            "coarser with cuts under [columns].",
            code="too-many-rows",
        )
    cells = CleanCells(list(map(str, distinct.tolist())), groups.ravel())
    codes = CosineLinker().encode([cells], (), derive_key(key, f"vectors/{table.name}"))
    distinct[codes[:, 0] - 1] = rounded
    encoded = Encodings(codes, np.arange(len(table)))
    owners = combinations([table.people])
    rows = for_sending(table, encoded, key, within_classes=within_classes, owners=owners)
    return Vectors(distinct, rows)


def packing(count: int, key_bits: int) -> Packing:
    """Slots for the products of one vector with ``count`` others."""
    return Packing.of([2 * UNIT**2 - 1] * count, key_bits)


def match(
    study: Study,
    scales: str,
    files: Mapping[str, EncodedRows],
    products: Mapping[str, Int64s],
    *,
    new_rows: bool,
) -> Links:
    """The coordinator's last step, from each partner's ``products`` with the lead."""
    settings = LinkSettings(method=study.linkage.method, scales=scales)
    linkers = {name: CosineLinker(own) for name, own in products.items()}
    return match_with(
        linkers, study, for_new_rows(settings, study) if new_rows else settings, files
    )


def _greedy(ours: Int64s, theirs: Int64s, products: Int64s) -> tuple[Int64s, Int64s]:
    """Pair rows, which are sorted by group: the best pair of groups takes as many as it can."""
    edges = [
        np.searchsorted(g, np.arange(n + 1))
        for g, n in zip((ours, theirs), products.shape, strict=True)
    ]
    (next_left, last_left), (next_right, last_right) = (
        (e[:-1].tolist(), e[1:].tolist()) for e in edges
    )
    left: list[int] = []
    right: list[int] = []
    order = np.unravel_index(np.argsort(-products, axis=None, kind="stable"), products.shape)
    for i, j in zip(order[0].tolist(), order[1].tolist(), strict=True):
        if count := min(last_left[i] - next_left[i], last_right[j] - next_right[j]):
            left += range(next_left[i], next_left[i] + count)
            right += range(next_right[j], next_right[j] + count)
            next_left[i] += count
            next_right[j] += count
            if len(left) == min(len(ours), len(theirs)):
                break
    return np.array(left, np.int64), np.array(right, np.int64)


def _best_for_each(ours: Int64s, theirs: Int64s, products: Int64s) -> tuple[Int64s, Int64s]:
    """Each new row gets the first row of the partner's nearest group."""
    return np.arange(len(ours)), np.searchsorted(theirs, products.argmax(axis=1)[ours])


def _open_scales(scales: str, study: Study, key: bytes) -> Floats:
    try:
        opened = AESSIV(derive_key(key, "scales")).decrypt(bytes.fromhex(scales), None)
        return np.frombuffer(opened, "<f8").reshape(len(study.shared), 2)
    except (InvalidTag, ValueError):
        raise Refusal("The scales for cosine are not the lead's for this study and key.") from None


def _numbers(column: "pd.Series[float]", name: str, study: Study) -> Floats:
    """The column, or its bins' numbers where the study gives cuts."""
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    cuts = study.columns[name].cuts if name in study.columns else None
    return np.where(np.isnan(values), np.nan, np.searchsorted(cuts, values)) if cuts else values


def _signs(column: "pd.Series[str]", key: bytes) -> Floats:
    index, levels = pd.factorize(column)
    size = _LEVEL_DIMENSIONS // 8
    spelled = (f"{level:.15g}" if isinstance(level, float) else str(level) for level in levels)
    digests = b"".join(
        hashlib.blake2s(s.encode(), key=key, digest_size=size).digest() for s in spelled
    )
    bits = np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(-1, _LEVEL_DIMENSIONS)
    signs = np.vstack([2.0 * bits - 1, np.zeros(_LEVEL_DIMENSIONS)])  # a blank has index -1
    return np.asarray(signs[index] / np.sqrt(_LEVEL_DIMENSIONS))
