"""``linked`` between two parties: a ridge regression of which neither sees a moment.

1. Each party counts, on shares, the linked people in its own groups, and learns which are small.
   It merges those, and standardises its columns by its own table.
2. The partner's rows go beside the lead's, and the weights of the lead's people beside the
   partner's. Each party multiplies its own columns into those shares, which gives A and b.
3. The partner mixes them with a secret matrix S, and the lead is opened S'AS and S'b.
4. The lead solves for z. Each party is opened its own part of Sz, which is the solution of A.

A rotation for S would show the eigenvalues of A exactly, and their sum is a sum over the linked
rows. With S, they are as blurred as in the covariance of twice as many draws as there are terms.
"""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Literal

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.oblivious.circuit import TwoPartyCircuit
from fedvrl.crypto.oblivious.machine import Gadget, Schedule
from fedvrl.crypto.oblivious.network import as_words
from fedvrl.crypto.oblivious.one_sided import Side
from fedvrl.crypto.oblivious.transfers import Channel
from fedvrl.crypto.randomness import Words, normal_matrix
from fedvrl.crypto.sharing.circuit import Secret, concatenate
from fedvrl.crypto.sharing.functions import is_negative, rescale, symmetric
from fedvrl.errors import RunError
from fedvrl.two_party.counts import LinkCounts
from fedvrl.two_party.join import LEAD, PARTNER, after, bits_of
from fedvrl.two_party.table import CELL_BITS, CELL_UNIT, CHECKS_A_TERM, OwnRows, ScaledRows

SOLVING = "solving between two"
OWN = "own rows"
"""Each party's input of that name is its ``OwnRows``. It also has those of the join's order."""

SMALL, THETA = ("lead's small groups", "partner's small groups"), ("lead's θ", "partner's θ")
SYSTEM, TOTALS = "mixed system", "totals"
UNIT = 2**25
"""Of S, and of every number that is opened."""

PRIOR_WEIGHT = 10
"""The default ridge is this times terms / rows: best if the columns explain about a tenth."""

_LEAST_RIDGE = 1e-4
_VECTOR_UNIT = 2**14
_COUNT_UNIT = 2**32  # each run of rows adds a rough product's error, and counts must stay exact
_LARGEST_MOMENT = 2**11  # a quarter of what a word holds in the square of UNIT
_DROWNING = 2**-22  # the noise on what is opened, so that it is no exact product of integers
_NOISE = 2, 8  # on the totals, in heaviest people: a standardised label can be several times 1


@dataclass(frozen=True)
class RidgeDesign:
    """All that is public. A row of average weight counts ``unit``, and no person over ``heaviest``.

    The unknowns are the lead's terms, a constant, and the partner's terms.
    """

    counts: LinkCounts
    terms: tuple[int, int]
    unit: int
    heaviest: int
    ridge: float | Literal["auto"]
    min_group: int
    calibrates: bool

    @property
    def size(self) -> int:
        return sum(self.terms) + 1

    @property
    def expected_rows(self) -> float:
        return self.counts.linked * self.counts.rows / self.counts.people

    @property
    def divisor(self) -> int:
        """Sums over the rows are divided by this power of 2, which brings them near 1.

        It is larger where few of very many people are linked, who may hold all of a column's
        variance: the sums must fit even then.
        """
        most = max(self.counts.rows, self.counts.partner_people) * self.heaviest / self.unit
        return 1 << round(math.log2(max(1, self.expected_rows, most / _LARGEST_MOMENT)))

    @property
    def least_ridge(self) -> float:
        """Levels add up to the constant, so the ridge must stand above the noise in the system."""
        return _LEAST_RIDGE * self.divisor / (1 << round(math.log2(max(1, self.expected_rows))))

    @property
    def deviations(self) -> tuple[float, float]:
        """Of the noise on the total weight and label, in rows. Subset sums would name the heavy."""
        heaviest = self.heaviest / self.unit if self.heaviest > 1 else 0.0
        return _NOISE[0] * heaviest, _NOISE[1] * heaviest


@lru_cache(maxsize=2)
def ridge_schedule(design: RidgeDesign, names: tuple[str, ...]) -> Schedule:
    circuit = TwoPartyCircuit(word_bytes=8)
    (lead, partner), own = (Side(circuit, side) for side in (LEAD, PARTNER)), circuit.private(OWN)
    join = design.counts.join((), (CELL_BITS,) * design.terms[PARTNER])
    width, dated = design.heaviest.bit_length(), design.counts.fewest is not None
    weights = lead.has(lambda rows: rows.marked_weights(width), own)
    beside = [
        *zip(join.spans, join.beside_the_partner(circuit, weights, width + dated), strict=True)
    ]
    sums: list[Secret] = []
    for span, rows in beside:
        bits = bits_of(after(rows, *sums), 1 + width + dated)
        words = as_words(bits, (1,) * len(bits))
        counted = _counted(
            design, partner, after(own, *sums), words[-1:] if dated else words[:1], span
        )
        weight = (words[1 : 1 + width].sum(axis=1) @ 2 ** np.arange(width)[:, None])[None]
        sums = [sums[0] + counted, sums[1] + weight] if sums else [counted, weight]

    linked, scaled = (_counted(design, lead, own, join.linked_people(circuit)), sums[0]), []
    for side, name, counts in zip((lead, partner), names, linked, strict=True):
        circuit.open(SMALL[side.side], small := _are_small(design, counts), to=name)
        scaled.append(side.has(OwnRows.scaled, own, side.learns(small)))

    theirs = join.partner_columns(circuit, partner.has(lambda rows: rows.cells, scaled[PARTNER]))
    ours, block = _lead_products(design, lead, scaled[LEAD], theirs), list[Secret]()
    for span, rows in beside:
        matrix = partner.has(partial(_rows_of, span), after(scaled[PARTNER], *block))
        more = _partner_block(design, partner, matrix, bits_of(after(rows, *block), 1 + width)[1:])
        block = [block[0] + more if block else more]
    system = _system(design, ours, block[0], sums[1])
    if design.calibrates:
        deviations = np.divide(design.deviations, design.divisor)
        noise = partner.shares(
            (2,), system.unit, lambda d: d[0, :2] * deviations, _normal(partner, 2)
        )
        totals = ours[-2:, design.terms[LEAD]] + noise
        circuit.open(TOTALS, rescale(totals, UNIT), to=names[LEAD])

    size = design.size
    mixer = partner.has(mixing, _normal(partner, 2 * size), shape=(size,))
    across = partner.has(np.transpose, mixer, shape=(size,))
    # Each party rounds one factor of its own block. What that leaves lopsided would stand above the
    # noise, and show the lead which directions of S belong to which party.
    system = rescale(system, UNIT)
    system = concatenate([symmetric(system[:-1]), system[-1:]])
    once = rescale(partner.times(across, UNIT, system), UNIT)  # S'[A | b]
    twice = partner.times(across, UNIT, once[:, :-1])
    mixed = _drowned(partner, concatenate([twice, once[:, -1:]], axis=1))
    circuit.open(SYSTEM, mixed, to=names[LEAD])
    solution = lead.shares((1, size), UNIT, lambda m: solve_mixed(m)[None], lead.learns(mixed))
    theta = _drowned(partner, partner.times(mixer, UNIT, solution))[:, 0]
    circuit.open(THETA[LEAD], theta[: design.terms[LEAD] + 1], to=names[LEAD])
    circuit.open(THETA[PARTNER], theta[design.terms[LEAD] + 1 :], to=names[PARTNER])
    return circuit.schedule(names)


def mixing(normal: Floats) -> Floats:
    """S, from a normal matrix of twice its size. SS' is Wishart, and any rotation is as likely."""
    size = len(normal) // 2
    values, vectors = np.linalg.eigh(normal[:size] @ normal[:size].T / len(normal))
    rotation, triangle = np.linalg.qr(normal[size:, :size])
    return np.asarray(
        vectors * np.sqrt(values) @ vectors.T @ (rotation * np.sign(np.diag(triangle)))
    )


def solve_mixed(system: Floats) -> Floats:
    """At the lead: z, from [S'AS | S'b]. An overflow leaves it lopsided, or not positive."""
    matrix = system[:, :-1]
    if abs(matrix - matrix.T).max() > 1e-3 or np.linalg.eigvalsh(matrix)[0] < -1e-2:
        raise RunError(
            "The mixed moments are impossible, as when the linked people's values lie far outside "
            "those of their tables. Give columns with extreme values bounds under [columns]."
        )
    return np.asarray(np.linalg.solve((matrix + matrix.T) / 2, system[:, -1]))


def _counted(
    design: RidgeDesign, side: Side, own: Secret, linked: Secret, span: slice = slice(None)
) -> Secret:
    """How many of the people in each of that side's groups are ``linked``."""
    checks = CHECKS_A_TERM * (design.terms[side.side] + (side.side == LEAD))
    marks = side.has(lambda rows: rows.marks(span), own, shape=(checks,))
    return side.times(marks, 1, linked * _COUNT_UNIT)[:, 0].read_as(_COUNT_UNIT)


def _are_small(design: RidgeDesign, counts: Secret) -> Secret:
    room = rescale(counts, 4) - (design.min_group - 0.5)
    return is_negative(room.within(design.counts.padded + design.min_group + 1))


def _rows_of(span: slice, scaled: ScaledRows) -> Floats:
    return scaled.matrix[span]


def _lead_products(design: RidgeDesign, lead: Side, scaled: Secret, theirs: Secret) -> Secret:
    """The lead's weighted terms, constant and label, times every unknown's column."""
    width, unit = design.terms[LEAD] + 1, UNIT**2 / _VECTOR_UNIT / design.divisor
    own = lead.shares((width, design.counts.rows), unit, lambda rows: rows.matrix.T[:-1], scaled)
    columns = concatenate([own * theirs[0].within(2, signed=False), theirs[1:].read_as(CELL_UNIT)])
    vectors = lead.has(ScaledRows.weighted, scaled, shape=(width + 1,))
    return lead.times(vectors, _VECTOR_UNIT, columns) / design.divisor


def _partner_block(design: RidgeDesign, partner: Side, matrix: Secret, bits: Secret) -> Secret:
    """The partner's terms times themselves, under weights that are given as their ``bits``."""
    shape = design.terms[PARTNER], bits.shape[1]
    unit = UNIT**2 / CELL_UNIT / design.divisor / design.unit
    own = partner.shares(shape, unit, np.transpose, matrix)
    parts = [own * bits[at].within(2, signed=False) * 2**at for at in range(len(bits))]
    vectors = partner.has(np.transpose, matrix, shape=shape[:1])
    return partner.times(vectors, CELL_UNIT, sum(parts[1:], parts[0])) / (
        design.divisor * design.unit
    )


def _system(design: RidgeDesign, ours: Secret, block: Secret, total: Secret) -> Secret:
    """A with its ridge, and then b as a last row. ``total`` is the linked rows' whole weight."""
    split, size = design.terms[LEAD] + 1, design.size
    lower = concatenate([ours[:-1, split:].T, block], axis=1)
    system = concatenate([ours[:-1], lower, ours[-1:]])
    penalised: Int64s = np.eye(size + 1, size, dtype=np.int64) * (np.arange(size) != split - 1)
    if design.ridge == "auto":  # it falls with the rows, so what it adds does not depend on them
        return system + max(PRIOR_WEIGHT * (size - 1) / design.divisor, _LEAST_RIDGE) * penalised
    each = max(design.ridge, design.least_ridge) * system.unit / design.divisor / design.unit
    return system + (total * (round(each) * penalised)).read_as(system.unit)


def _normal(side: Side, size: int) -> Secret:
    def draw(channel: Channel, _: None) -> Floats | None:
        key = channel.random((32,), np.uint8).tobytes()
        return normal_matrix(key, size) if channel.side == side.side else None

    return side.circuit.gadget("draw", (), (), Gadget(draw))


def _drowned(partner: Side, x: Secret) -> Secret:
    def noise(channel: Channel, share: Words) -> Words:
        uniform = channel.random(x.shape, np.int64) >> round(63 - math.log2(_DROWNING * x.unit))
        return np.asarray(share + uniform.view(np.uint64) * np.uint64(channel.side == PARTNER))

    return rescale(partner.circuit.gadget("drown", x.shape, [x], Gadget(noise), x.unit), UNIT)
