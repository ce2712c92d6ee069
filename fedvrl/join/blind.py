"""The blind solve: the coordinator is opened T G T' for G = Z'Z, and never G or the model.

T = Q S. Each party alone knows its block of S, which standardises its terms by its own table. The
parties know the random rotation Q, and never see the result. The coordinator sees the result, and
knows neither Q nor any block of G. A ridge regression is the same in every rotation, so it solves
there, and each party gets its own rows of Q'z.

Every hidden matrix is x = w + r in ``fedvrl.crypto.residues``: the parties draw w from the run
secret, and the coordinator holds r. In each ``Stage`` the coordinator deals its r among all the
parties, and their masked answers add up to its r of the result.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from pydantic import Field

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.crypto.randomness import derive_key, normal_matrix
from fedvrl.crypto.residues import PRIMES, Residues, Ring
from fedvrl.features.codings import FULL_SCALE
from fedvrl.features.terms import Groups, JoinDimensions, Standardisation, Term
from fedvrl.join.one_time_pad import Digits
from fedvrl.join.shares import cut
from fedvrl.rados.blocks import SCALE, spread_of
from fedvrl.rados.completion import (
    OwnMoments,
    borrowing_factor,
    chance_of,
    numbered_columns,
    strength_fits,
)
from fedvrl.records import FloatMatrix, FloatVector, IntMatrix, Record
from fedvrl.tables.matrices import Matrix, blocks_of, mean_and_variance

ROTATION_UNIT = 2.0**48
SOLUTION_UNIT = 2.0**44

_TRANSFORM_BITS = 44
_SIGNAL_BITS = 36
"""What is left above the noise. It drowns the low bits, which would hold exact products."""


class Kind(IntEnum):
    """How a joined term is rotated."""

    NUMBER = 0
    BINARY = 1  # a level, a flag or a piece of a spline; rotated together with the numbers
    APART = 2  # rotated only among its like, since it has a penalty of its own
    SHOWN = 3  # not rotated: a label or a constant


class Stage(IntEnum):
    LIFT = 0  # from the padded digits to G
    LEFT = 1  # T G
    RIGHT = 2  # T G T', which is opened
    BINARY_SHARE = 3  # the share of the squared weights that lies on uneven terms, which is opened


class Survey(Record):
    """What the lead needs of a party's terms to draw the rotation. It travels only sealed.

    In ``rados``, ``fits`` says how well each strength of borrowing suits that party's columns.
    """

    kinds: tuple[Kind, ...]
    fits: tuple[float, ...] = ()


class Rotation(Record):
    """Q in multiples of 1 / ROTATION_UNIT, which every party must have to the bit. Only sealed."""

    matrix: IntMatrix
    kinds: tuple[Kind, ...]
    strength: float = Field(ge=0, lt=1)


class OwnBlock(Record):
    """In ``rados``, where the join gives only the blocks of G between two parties.

    The party adds its ``covariance`` and, in the column of the lead's label, ``with_label``.
    ``borrowing`` is a second block of S, and the two results are added up.
    """

    covariance: FloatMatrix
    with_label: FloatVector
    borrowing: FloatMatrix


class OwnScaling(Record):
    """A party's block of S, which it keeps. ``size`` is about that of a variance in T G T'."""

    matrix: FloatMatrix
    size: float
    block: OwnBlock | None = None


def own_standardisation(
    matrix: Matrix, groups: Groups, width: int | None = None
) -> Standardisation:
    """Of a table's first ``width`` terms. Levels that are merged have the spread of their sum."""
    mean, variances = mean_and_variance(block[:, :width] for block in blocks_of(matrix))
    for group in (list(group) for group in groups if len(group) > 1):
        variances[group] = mean[group].sum() * (1 - mean[group].sum())
    return Standardisation(mean=mean, spread=spread_of(variances))


def linked_scaling(terms: Sequence[Term], groups: Groups, own: Standardisation) -> Floats:
    """A block of S: kept features are standardised, and a label or constant is within +-1."""
    scaling = np.zeros((len(terms), len(terms)))
    for group in groups:
        first = group[0]
        if terms[first].column:
            scaling[first, first] = 1 / own.spread[first]
            scaling[first, -1] = -own.mean[list(group)].sum() / own.spread[first]
        elif terms[first].kind != "weight":
            scaling[first, first] = 1 / terms[first].bound
    return scaling


def draw_rotation(key: bytes, kinds: Sequence[Kind]) -> Int64s:
    """Uniformly random (Mezzadri 2007) within each set of terms that are rotated together."""
    rotation = np.eye(len(kinds))
    for together in (Kind.NUMBER, Kind.BINARY), (Kind.APART,):
        if len(places := np.flatnonzero(np.isin(kinds, together))):
            q, r = np.linalg.qr(normal_matrix(derive_key(key, together[0].name), len(places)))
            rotation[np.ix_(places, places)] = q * np.sign(np.diag(r))
    return np.rint(rotation * ROTATION_UNIT).astype(np.int64)


@dataclass(frozen=True)
class System:
    """The sizes of a blind solve, which every role derives.

    With ``own_blocks`` each party has an ``OwnBlock``, and T has two layers, one above the other.
    """

    outlines: tuple[JoinDimensions, ...]
    own_blocks: bool

    @cached_property
    def spans(self) -> list[slice]:
        """Where each party's terms lie."""
        ends = np.cumsum([0, *(len(outline.bounds) for outline in self.outlines)]).tolist()
        return list(map(slice, ends[:-1], ends[1:]))

    @property
    def width(self) -> int:
        return int(self.spans[-1].stop)

    @property
    def height(self) -> int:
        """The rows of T."""
        return self.width * (1 + self.own_blocks)

    @property
    def unit(self) -> float:
        """The integer that stands for 1 in T."""
        largest = max(FULL_SCALE, *(max(outline.bounds) for outline in self.outlines))
        return 2.0 ** (_TRANSFORM_BITS + largest.bit_length())

    @property
    def pieces(self) -> list[Ring]:
        """A wide system's stages are taken a few primes at a time."""
        return [Ring(span) for span in cut(len(PRIMES), 8 * self.height * self.width)]

    @property
    def wanted(self) -> Bools:
        """The entries of G that are used."""
        wanted = np.ones((self.width, self.width), np.bool_)
        for span in self.spans if self.own_blocks else ():
            wanted[span, span] = False
        return wanted

    def operands(self, stage: Stage, planes: int) -> list[tuple[int, int]]:
        """The shapes of what the coordinator deals."""
        square, tall = (self.width, self.width), (self.height, self.width)
        return [[square] * planes, [tall, square], [tall, tall], [square]][stage]

    def product(self, ring: Ring, stage: Stage, left: Residues, right: Residues) -> Residues:
        """T G from T and G; or from T G and T, the sum of T G T' over the layers."""
        if stage is Stage.RIGHT:
            left, right = (
                np.concatenate(np.split(x, 1 + self.own_blocks, axis=1), axis=2)
                for x in (left, right)
            )
            right = right.swapaxes(1, 2)
        return ring.matmul(left, right)


@dataclass(frozen=True)
class PartyStages:
    """A party's answers, in one ``ring``. It has ``key`` from the run secret."""

    system: System
    ring: Ring
    party: int
    key: bytes
    rotation: Rotation
    own: OwnScaling

    def transform(self) -> Residues:
        """The coordinator's part of this party's columns of T."""
        layers = [self.own.matrix]
        if self.own.block:
            layers.append(self.rotation.strength**0.5 * self.own.block.borrowing)
        columns = np.vstack([self._own_axes @ layer for layer in layers]) * self.system.unit
        mask = self._mask("T", self.system.height)[:, :, self.system.spans[self.party]]
        return self.ring.reduce(self.ring.of(columns) - mask)

    def lift(self, dealt: Sequence[Residues], pad: Digits) -> Residues:
        share = sum(bits * part for bits, part in zip(pad.pad_bits(), dealt, strict=True))
        if not self.party:
            share = share - self.ring.of(pad.values)
        return self._hidden(Stage.LIFT, share * self.system.wanted, "G")

    def left(self, dealt: Sequence[Residues]) -> Residues:
        known = self._mask("T", self.system.height), self._mask("G", self.system.width)
        return self._hidden(Stage.LEFT, self._product(Stage.LEFT, known, dealt), "TG")

    def right(self, dealt: Sequence[Residues], noise_key: bytes) -> Residues:
        system = self.system
        known = self._mask("TG", system.height), self._mask("T", system.height)
        share = self._product(Stage.RIGHT, known, dealt)
        if block := self.own.block:
            added = self._own_axes @ block.covariance @ self._own_axes.T
            added[:, system.spans[0].stop - 1] += 2 * self._own_axes @ block.with_label
            share += self.ring.of((added + added.T) / 2 * system.unit**2)
        if not self.party:
            share += self._noise(noise_key, share, self.own.size * system.unit**2)
        return self._hidden(Stage.RIGHT, share)

    def binary_share(self, dealt: Sequence[Residues], noise_key: bytes) -> Residues:
        """From a part of zz', where z has a length of 1."""
        ring, binary = self.ring, np.equal(self.rotation.kinds, Kind.BINARY)
        axes = ring.of(self.rotation.matrix[:, binary])
        share = ring.reduce(ring.matmul(dealt[0], axes) * axes).sum(axis=(1, 2), keepdims=True)
        share += self._noise(noise_key, share, ROTATION_UNIT**2 * SOLUTION_UNIT)
        return self._hidden(Stage.BINARY_SHARE, share)

    def unrotated(self, dealt: Residues, noise_key: bytes) -> Residues:
        """A share of Q'z, from a part of z. Exact rows of Q'z would give a party all of z."""
        share = self.ring.matmul(self.ring.of(self.rotation.matrix.T), dealt)
        noise = self._noise(noise_key, share, ROTATION_UNIT * SOLUTION_UNIT)
        return self.ring.reduce(share + noise)

    @property
    def _own_axes(self) -> Floats:
        return self.rotation.matrix[:, self.system.spans[self.party]] / ROTATION_UNIT

    def _product(
        self, stage: Stage, known: Sequence[Residues], dealt: Sequence[Residues]
    ) -> Residues:
        """This party's share of (w + r)(w' + r') - r r'."""
        ring, product = self.ring, self.system.product
        right = dealt[1] if self.party else ring.reduce(dealt[1] + known[1])
        return product(ring, stage, known[0], right) + product(ring, stage, dealt[0], known[1])

    def _hidden(self, stage: Stage, share: Residues, result: str | None = None) -> Residues:
        """Under a sharing of zero; and less the w of a ``result`` that is not opened."""
        following = (self.party + 1) % len(self.system.outlines)
        own, other = (
            self.ring.uniform(derive_key(self.key, f"{stage.name}/{at}"), share.shape[1:])
            for at in (self.party, following)
        )
        if result and not self.party:
            own -= self._mask(result, share.shape[1])
        return self.ring.reduce(share + own - other)

    def _mask(self, name: str, rows: int) -> Residues:
        return self.ring.uniform(derive_key(self.key, name), (rows, self.system.width))

    def _noise(self, key: bytes, like: Residues, size: float) -> Residues:
        return self.ring.noise(key, like.shape[1:], int(size).bit_length() - _SIGNAL_BITS)


# A party's block of the blind solve's scaling, where the joined rows are those of blocks.


def drl_scaling(terms: Sequence[Term], blocks: int) -> OwnScaling:
    """The rados are standardised already. Each is as small as its block's share of the rows."""
    return OwnScaling(matrix=np.diag([1 / term.bound for term in terms]), size=1 / (16 * blocks))


def rados_scaling(
    rows: Integers,
    terms: Sequence[Term],
    own: OwnMoments,
    shared: Collection[str],
    count: int,
    *,
    lead: bool,
) -> tuple[OwnScaling, Standardisation, list[float]]:
    """From the block ``rows`` and ``own`` moments of ``count`` rows, each with the label last.

    T G T' is then the completed covariance within the classes, and its column at the lead's label
    has half the difference of the class means, and the mean label. The terms are centred midway
    between the classes, whatever the party's share of positives. The list is its ``strength_fits``.
    """
    spread = spread_of(np.diag(own.covariance))
    total, between = own.covariance / np.outer(spread, spread), (rows / SCALE).T @ (rows / SCALE)
    features, with_label = np.s_[:-1, :-1], total[-1, :-1]
    chance = chance_of(len(rows) // 2, count)  # about half of a tree's nodes are leaves
    within = (total - between)[features]
    columns = numbered_columns([term.column for term in terms[:-1]], shared)
    fits = strength_fits(total[features], within, with_label, columns, chance)

    residual, borrowing = np.zeros((2, *total.shape))
    residual[:-1] = np.column_stack([np.eye(len(within)), -with_label])
    borrowing[features] = borrowing_factor(within, between[features], chance)
    slope = with_label / spread[-1]
    block = OwnBlock(
        covariance=residual @ total @ residual.T,
        with_label=np.append(slope, lead * own.mean[-1] / 2),
        borrowing=borrowing / SCALE,
    )
    midway = own.mean[:-1] - own.mean[-1] * slope * spread[:-1]
    standard = Standardisation(mean=midway, spread=spread[:-1])
    return OwnScaling(matrix=residual / SCALE, size=1.0, block=block), standard, fits.tolist()
