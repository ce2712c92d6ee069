"""Matching blocks across parties by keyed tokens, which the coordinator cannot read."""

import hashlib
import hmac
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import words
from fedvrl.errors import MalformedMessage
from fedvrl.rados.blocks import ROOT, Blocks
from fedvrl.records import ByteMatrix, IntVector, Record, WordMatrix

TOKEN_BYTES = 16


class KeyedTree(Record):
    """A party's blocks, as a keyed token and a parent each. The root is first."""

    tokens: ByteMatrix
    parents: IntVector
    pools: IntVector
    """The blocks that gather several small values."""

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        size = len(self.parents)
        if not size or self.tokens.shape != (size, TOKEN_BYTES):
            raise ValueError("needs one token for each block")
        if self.parents.min() < 0 or (self.parents > np.maximum(np.arange(size) - 1, 0)).any():
            raise ValueError("needs each block after its parent")
        if len(np.unique(self.tokens, axis=0)) < size:
            raise ValueError("needs tokens that differ")
        return self


class LockedRados(Record):
    """Each block's row under a mask, and this party's share of the key to that mask."""

    masked: WordMatrix
    key_shares: ByteMatrix


def keyed(blocks: Blocks, key: bytes) -> tuple[Blocks, KeyedTree]:
    """The blocks renumbered by depth and token, so that their order shows no value; and that."""
    tokens = _tokens(blocks.names, key)
    depths = np.zeros(len(blocks), np.int64)
    for node in range(1, len(blocks)):
        depths[node] = depths[blocks.parents[node]] + 1
    order = np.lexsort((*tokens.T, depths))
    place = np.argsort(order)
    blocks = Blocks(
        tuple(blocks.names[node] for node in order),
        place[blocks.parents[order]],
        blocks.pooled[order],
        place[blocks.members],
    )
    pools = np.flatnonzero(blocks.pooled)
    return blocks, KeyedTree(tokens=tokens[order], parents=blocks.parents, pools=pools)


def match(trees: Sequence[KeyedTree]) -> Int64s:
    """(blocks, parties): each party's number for each block that all have, the root first."""
    places = [{token.tobytes(): node for node, token in enumerate(t.tokens)} for t in trees]
    found = [[p[token] for p in places] for token in places[0] if all(token in p for p in places)]
    if not found or any(found[ROOT]):
        raise MalformedMessage("The parties' blocks are not keyed with the same run secret.")
    return np.array(found, np.int64)


def count_blocks(tree: KeyedTree, nodes: Int64s) -> int:
    """How many groups of rows these ``nodes`` of the tree tell apart."""
    matched = np.bincount(tree.parents[nodes[nodes != ROOT]], minlength=len(tree.parents))
    children = np.bincount(tree.parents[1:], minlength=len(tree.parents))
    return 1 + int(np.minimum(matched, np.maximum(children - 1, 0)).sum())


def finest_partition(trees: Sequence[KeyedTree]) -> Int64s:
    """(blocks, parties): the finest disjoint blocks that all parties have.

    A block gives way to its matched children, so that a value which one party lacks is left out,
    as in the published learner. It stays whole if the parties pooled different values in it:
    those pools can hold most of its rows.
    """
    matched = match(trees)
    parents = np.column_stack([t.parents[matched[:, j]] for j, t in enumerate(trees)])
    children = defaultdict(list)
    for parent, child in zip(parents[1:].tolist(), matched[1:].tolist(), strict=True):
        children[tuple(parent)].append(tuple(child))
    whole = [
        set(tree.parents[np.setdiff1d(tree.pools, matched[:, j])].tolist())
        for j, tree in enumerate(trees)
    ]
    partition, waiting = [], [tuple(matched[ROOT].tolist())]
    while waiting:
        block = waiting.pop()
        if children[block] and not any(n in stop for n, stop in zip(block, whole, strict=True)):
            waiting += children[block]
        else:
            partition.append(block)
    return np.array(sorted(partition), np.int64)


def lock(rows: Int64s, names: Sequence[bytes], keys: Sequence[bytes], party: int) -> LockedRados:
    """Mask each block's row so that it opens only if every party has that block.

    ``keys`` has one key for each party, all from the run secret. A party can work out every
    share of a block's key, but hands over only its own, and only for its own blocks.
    """
    shares = [_tokens(names, key) for key in keys]
    masked = rows.astype(np.uint64) + _masks(shares, party, rows.shape[1])
    return LockedRados(masked=masked, key_shares=shares[party])


def unlock(locked: Sequence[LockedRados], blocks: Int64s) -> list[Int64s]:
    """Each party's rows for ``blocks``, of shape (blocks, parties), which all of them have."""
    shares = [own.key_shares[blocks[:, j]] for j, own in enumerate(locked)]
    return [
        (own.masked[blocks[:, j]] - _masks(shares, j, own.masked.shape[1])).astype(np.int64)
        for j, own in enumerate(locked)
    ]


def _masks(shares: Sequence[NDArray[np.uint8]], party: int, width: int) -> NDArray[np.uint64]:
    keys = (hashlib.sha256(row.tobytes() + bytes([party])).digest() for row in np.hstack(shares))
    return np.array([words(key, width) for key in keys], np.uint64)


def _tokens(names: Sequence[bytes], key: bytes) -> NDArray[np.uint8]:
    digests = b"".join(hmac.digest(key, name, "sha256")[:TOKEN_BYTES] for name in names)
    return np.frombuffer(digests, np.uint8).reshape(-1, TOKEN_BYTES)
