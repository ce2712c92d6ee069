"""The oblivious join: from the lead's matching of anonymous rows to a table in shares.

Each party has its rows in a secret order of its own. The lead has matched the partner's list with
a list of its own people that the partner shuffled, so it knows pairs and recognises nobody.

1. The lead steers the partner's rows to their pairs' places, and blanks the places without one.
2. The partner undoes its shuffle. Its rows now stand beside the lead's people, with a hidden bit
   that says who is linked. Where a person has several rows, the lead steers the copying.
3. For training, blank rows are added until a public number of rows have that bit. The partner
   shuffles all the rows, the lead is shown the bits, and it steers those rows into the table.

A party that steers is sent only pads, and the other only masked choices. What the lead is shown in
step 3 is a uniform choice of a public number of places.

Of a far larger partner, step 1 first takes a public number of *slots* from each run of rows, one
run after the other. The rows are in a uniform order, so the links of a run fit its slots.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fedvrl.arrays import Int64s, Integers
from fedvrl.crypto.oblivious import network
from fedvrl.crypto.oblivious.circuit import TwoPartyCircuit
from fedvrl.crypto.oblivious.machine import Gadget
from fedvrl.crypto.oblivious.transfers import NOTHING, Channel, Exchange, received
from fedvrl.crypto.randomness import Words, permutation
from fedvrl.crypto.sharing.circuit import Secret, concatenate
from fedvrl.crypto.sharing.functions import is_negative
from fedvrl.errors import MalformedMessage
from fedvrl.join.copies import Slots

LEAD, PARTNER = 0, 1

LEAD_ROWS, PARTNER_ROWS = "lead's rows", "partner's rows"
"""Each party's input of that name is its matrix. For training, the lead's ends with a blank row.
The partner's may be a function that gives a slice of its rows."""
PAIRS = "pairs"
"""The lead's input: for each place in the list of its people, a partner's row, or -1."""
PLACES = "places"
"""The partner's input: the place to which it shuffled each of the lead's people."""
PEOPLE = "people"
"""The lead's input, where it has ``copies``: the person of each of its rows."""

ROWS_A_RUN = 1 << 18
_SAFETY = 40 * math.log(2)
"""A run's links outnumber its slots in one join of 2^40."""


class Run(NamedTuple):
    rows: slice
    slots: slice


@dataclass(frozen=True)
class ObliviousJoin:
    """All that is public of a join. ``widths`` has the bits of each party's columns.

    The list that was matched has ``people`` places. Without ``copies`` those are the lead's
    ``rows`` in order.
    """

    rows: int
    people: int
    partner_rows: int
    widths: tuple[tuple[int, ...], tuple[int, ...]]
    copies: bool = False

    @cached_property
    def runs(self) -> list[Run]:
        """None unless they halve the rows. The slots follow from Bernstein's inequality."""
        starts = range(0, self.partner_rows, ROWS_A_RUN)
        mean, tail = self.people * ROWS_A_RUN / self.partner_rows, _SAFETY + math.log(len(starts))
        each = math.ceil(mean + tail / 3 + math.sqrt(tail**2 / 9 + 2 * mean * tail))
        runs, slots = [], 0
        for start in starts:
            stop = min(start + ROWS_A_RUN, self.partner_rows)
            runs.append(
                Run(slice(start, stop), slice(slots, slots := slots + min(each, stop - start)))
            )
        return runs if len(runs) > 1 and 2 * slots < self.partner_rows else []

    @property
    def spans(self) -> list[slice]:
        """The partner's rows that are worked on at once."""
        return [run.rows for run in self.runs] or [slice(0, self.partner_rows)]

    def linked_rows(self, circuit: TwoPartyCircuit, least: int, padded: int, count: int) -> Secret:
        """(terms, ``count``): a random choice of the links and blanks, which are ``padded`` in all.

        There must be ``least`` links or more.
        """
        theirs, blanks = self._beside_the_lead(circuit), padded - least
        linked = network.as_words(bits_of(theirs, 1), [1]).sum(axis=1)
        needed = (
            is_negative(linked + (np.arange(blanks) - padded), padded.bit_length() + 1)
            if blanks
            else linked[:0]
        )
        shape = self.rows + blanks, theirs.shape[1] + network.row_words(self.widths[LEAD])
        own = _packed(circuit.private(LEAD_ROWS), slice(0, self.rows + 1), self.widths[LEAD])
        rows = circuit.local("side by side", shape, _side_by_side, theirs, own, needed)
        order = circuit.gadget("shuffle", (), (), Gadget(partial(_shuffle, count=len(rows))))
        rows = network.select(rows, order, len(rows), PARTNER)
        showing = Gadget(partial(_marked, padded=padded, count=count), 1, len(rows) // 8)
        rows = network.select(rows, circuit.gadget("show marks", (), [rows], showing), count, LEAD)
        ours = bits_of(rows[:, theirs.shape[1] :], sum(self.widths[LEAD]))
        bits = concatenate([ours, bits_of(rows, 1 + sum(self.widths[PARTNER]))[1:]])
        return network.as_words(bits, sum(self.widths, ()))

    def all_rows(self, circuit: TwoPartyCircuit) -> Secret:
        """(terms, rows): the lead's columns, a 1 where it is linked, and the partner's or zeros."""
        theirs = self.partner_columns(circuit, circuit.private(PARTNER_ROWS))
        return concatenate([lead_columns(circuit, len(self.widths[LEAD]), self.rows), theirs])

    def linked_people(self, circuit: TwoPartyCircuit) -> Secret:
        """(1, people): a 1 for each of the lead's people who is linked."""
        bare = replace(self, widths=((), ()), copies=False)
        nothing = _at_owner(
            circuit.private(PLACES), lambda _: np.zeros((self.partner_rows, 0), np.int8)
        )
        return bare.partner_columns(circuit, nothing)

    def partner_columns(self, circuit: TwoPartyCircuit, matrix: Secret) -> Secret:
        """The end of ``all_rows``, from a ``matrix`` that only the partner has."""
        widths = (1, *self.widths[PARTNER])
        return network.as_words(
            bits_of(self._beside_the_lead(circuit, matrix), sum(widths)), widths
        )

    def beside_the_partner(
        self, circuit: TwoPartyCircuit, matrix: Secret, bits: int
    ) -> list[Secret]:
        """Steps 1 and 2 backwards, for a ``matrix`` with a number for each of the lead's people.

        For each of the ``spans`` this gives packed rows: whether the partner's row is linked, and
        that number's ``bits``.
        """
        rows = _packed(matrix, slice(0, self.people), (bits,), marked=True)
        rows = network.select(
            rows, _at_owner(circuit.private(PLACES), np.argsort), self.people, PARTNER
        )
        count, found = self.runs[-1].slots.stop if self.runs else self.partner_rows, list[Secret]()
        rows = _paired(
            rows, _at_owner(self._slots(circuit), partial(_inverted, count=count)), count
        )
        for run in self.runs:  # a slot with no link has zeros, as has a place past the slots
            sources = _at_owner(circuit.private(PAIRS), partial(_out_of_slots, run))
            found.append(
                network.select(after(rows[run.slots], *found[-1:]), sources, _count(run.rows), LEAD)
            )
        return found or [rows]

    def _at_pairs(self, circuit: TwoPartyCircuit, matrix: Secret | None = None) -> Secret:
        """Step 1. A partner's row begins with a 1."""
        matrix = circuit.private(PARTNER_ROWS) if matrix is None else matrix
        packed, found = partial(_packed, widths=self.widths[PARTNER], marked=True), list[Secret]()
        for run in self.runs:
            rows = packed(after(matrix, *found[-1:]), run.rows)
            sources = _at_owner(circuit.private(PAIRS), partial(_into_slots, run))
            rows = network.select(rows, sources, _count(run.slots), LEAD)
            found.append(_local(rows, rows.shape, np.copy))  # a view would hold the whole run
        rows = concatenate(found) if found else packed(matrix, self.spans[0])
        return _paired(rows, self._slots(circuit), self.people)

    def _slots(self, circuit: TwoPartyCircuit) -> Secret:
        """``PAIRS``, with slots in place of the partner's rows if there are runs."""

        def slots(pairs: Int64s) -> Int64s:
            found = pairs.copy()
            for run in self.runs:
                places = _linked_in(run, pairs)
                found[places] = run.slots.start + np.arange(len(places))
            return found

        return _at_owner(circuit.private(PAIRS), slots)

    def _beside_the_lead(self, circuit: TwoPartyCircuit, matrix: Secret | None = None) -> Secret:
        """Steps 1 and 2."""
        rows = self._at_pairs(circuit, matrix)
        rows = network.select(rows, circuit.private(PLACES), self.people, PARTNER)
        return _copied(rows, circuit.private(PEOPLE), self.rows) if self.copies else rows


def after(secret: Secret, *earlier: Secret) -> Secret:
    """The same value, of which nothing is made until the ``earlier`` ones are ready."""
    assert isinstance(secret.circuit, TwoPartyCircuit)
    if not earlier:
        return secret
    return secret.circuit.local("after", secret.shape, lambda own, *_: own, secret, *earlier)


def _count(span: slice) -> int:
    return int(span.stop - span.start)


def _linked_in(run: Run, pairs: Int64s) -> Int64s:
    """The places whose pair is in this run. They take its slots in order."""
    places = np.flatnonzero((pairs >= run.rows.start) & (pairs < run.rows.stop))
    if len(places) > _count(run.slots):
        raise MalformedMessage("The partner's rows are not in a random order.")
    return places


def _into_slots(run: Run, pairs: Int64s) -> Int64s:
    """The run's row for each of its slots."""
    rows = pairs[_linked_in(run, pairs)] - run.rows.start
    return _filled(np.append(rows, np.full(_count(run.slots) - len(rows), -1)), _count(run.rows))


def _out_of_slots(run: Run, pairs: Int64s) -> Int64s:
    """The slot for each of the run's rows."""
    rows = pairs[_linked_in(run, pairs)] - run.rows.start
    return _filled(_inverted(rows, _count(run.rows)), _count(run.rows))


def lead_columns(circuit: TwoPartyCircuit, columns: int, rows: int) -> Secret:
    """Shares of the lead's matrix, as (columns, rows)."""

    def share(matrix: Integers | None) -> Words:
        if matrix is None:
            return np.zeros((columns, rows), circuit.dtype)
        return matrix.T.astype(circuit.dtype)

    own = circuit.private(LEAD_ROWS)
    return circuit.blurred(circuit.local("own columns", (columns, rows), share, own))


def _paired(rows: Secret, pairs: Secret, count: int) -> Secret:
    """The row that the lead names for each of ``count`` places, or zeros where it names -1."""
    filled = partial(_filled, size=max(count, len(rows)))
    rows = network.select(rows, _at_owner(pairs, filled), count, LEAD)
    return network.masked(rows, _at_owner(pairs, lambda own: own >= 0), LEAD)


def _inverted(pairs: Int64s, count: int) -> Int64s:
    places = np.full(count, -1)
    places[pairs[pairs >= 0]] = np.flatnonzero(pairs >= 0)
    return places


def _packed(own: Secret, rows: slice, widths: tuple[int, ...], *, marked: bool = False) -> Secret:
    widths = (1,) * marked + widths
    shape = _count(rows), network.row_words(widths)

    def share(whole: Integers | Callable[[slice], Integers] | None) -> Words:
        if whole is None:
            return np.zeros(shape, np.uint32)
        matrix = whole(rows) if callable(whole) else whole[rows]
        matrix = np.pad(matrix, ((0, 0), (int(marked), 0)), constant_values=1)
        return network.packed_rows(matrix, widths)

    return _local(own, shape, share)


def bits_of(rows: Secret, count: int) -> Secret:
    return _local(rows, (count, len(rows)), partial(network.unpacked_bits, count=count))


def _local(secret: Secret, shape: tuple[int, ...], work: Callable[[Any], Any]) -> Secret:
    assert isinstance(secret.circuit, TwoPartyCircuit)
    return secret.circuit.local("local", shape, work, secret)


def _at_owner(private: Secret, work: Callable[[Any], Any]) -> Secret:
    return _local(private, (), lambda own: None if own is None else work(own))


def _filled(pairs: Int64s, size: int) -> Int64s:
    """With an unused row in each place that has no pair."""
    sources = pairs.copy()
    sources[pairs < 0] = np.setdiff1d(np.arange(size), pairs)[: np.count_nonzero(pairs < 0)]
    return sources


def _copied(rows: Secret, sources: Secret, count: int) -> Secret:
    """``rows[sources]``, where the lead may name a row many times: see ``fedvrl.join.copies``."""
    slots = _at_owner(sources, partial(Slots.of, rows=len(rows), spare=count - 1))
    gaps = _local(rows, rows.shape, lambda own: own ^ np.pad(own[:-1], ((1, 0), (0, 0))))
    spread = network.select(
        gaps, _at_owner(slots, lambda s: s.sources), len(rows) + count - 1, LEAD
    )
    copies = _local(spread, spread.shape, np.bitwise_xor.accumulate)
    return network.select(copies, _at_owner(slots, lambda s: s.of_links), count, LEAD)


def _side_by_side(theirs: Words, ours: Words, needed: Words) -> Words:
    """The rows, and then the blanks. Those that are ``needed`` get the bit of a link."""
    blanks = np.zeros((len(needed), theirs.shape[1]), theirs.dtype)
    blanks[:, 0] = needed & 1
    ours = np.concatenate([ours[:-1], ours[-1:].repeat(len(needed), axis=0)])
    return np.hstack([np.concatenate([theirs, blanks]), ours])


def _shuffle(channel: Channel, _: None, count: int) -> Int64s | None:
    key = channel.random((32,), np.uint8).tobytes()
    return permutation(key, count) if channel.side == PARTNER else None


def _marked(channel: Channel, rows: Words, padded: int, count: int) -> Exchange[Int64s | None]:
    own = np.packbits(rows[:, 0] & 1)
    [theirs] = yield [own if channel.side == PARTNER else NOTHING]
    if channel.side == PARTNER:
        return None
    marked = np.flatnonzero(np.unpackbits(own ^ received(theirs, own.shape, np.uint8)))
    if len(marked) != padded:
        raise MalformedMessage("The joined rows are not as many as the links were padded to.")
    return marked[:count]
