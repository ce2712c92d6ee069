"""A partner's rows of bits in the index, and each party's part of the table that they become."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from clients.protocols.scoring import mask_key
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Int64s, Integers
from fedvrl.crypto.oblivious.stored_rows import DIMENSION, Choice, RowKey
from fedvrl.crypto.randomness import derive_key
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.crypto.sharing.kernels import Bytes
from fedvrl.errors import MalformedMessage
from fedvrl.join import stored_bits as masking
from fedvrl.learning.joint import JointPart, Scoring
from fedvrl.messages.circuit import PadCuts
from fedvrl.messages.index import MOST_PLACES, BitLayout, IndexNote, UseIndex
from fedvrl.messages.oblivious import ChooseRows
from fedvrl.messages.scoring import ScoringTicket
from fedvrl.methods import BackEnd
from fedvrl.two_party.join import LEAD_ROWS
from fedvrl.two_party.trees import STORED_ROWS

_ROWS_AT_ONCE = 1 << 15
_PAD = "pad of the table"


def stored_bits(
    session: Session, joint: JointPart, asked: Scoring
) -> tuple[BitLayout, Callable[[pd.DataFrame, int, Int64s], Bytes]]:
    """At a partner, for its index: the layout, and how to hide a frame's rows.

    That takes the number of the first row, and the masks' places. Any further ones get blank rows.
    """
    session.consent.check_trees(session.plan.engine)
    columns = partial(joint.circuit_columns, asked=asked, party=session.name)
    bits, note = (
        columns(joint.inputs(session.rows.take(np.arange(0)))).shape[1],
        session.recall(IndexNote),
    )
    two = session.plan.back_end is BackEnd.TWO_PARTIES
    key, masks = _row_key(note, bits), _key(session, note.id)

    def hidden(frame: pd.DataFrame, first: int, places: Int64s) -> Bytes:
        pieces = []
        for start in range(0, max(1, len(places)), _ROWS_AT_ONCE):
            some = places[start : start + _ROWS_AT_ONCE]
            rows = columns(frame[start : start + _ROWS_AT_ONCE])
            rows = np.pad(rows, ((0, len(some) - len(rows)), (0, 0)))
            pieces.append(
                key.encrypt(rows, first + start) if two else masking.masked(rows, masks, some)
            )
        return np.vstack(pieces)

    public = vars(key.public()) if two else {}
    return BitLayout(bits=bits, layout=joint.circuit_layout(), **public), hidden


def padded_bits(session: Session, request: PadCuts, own: masking.Block, bits: int) -> Bytes:
    """At the lead, for the coordinator. With the partners', a row has so many ``bits``."""
    ids, partners, places = session.recall(UseIndex).ids, session.study.names[1:], request.places
    if (
        not set(places) == set(request.cuts) == set(partners)
        or own[1] + sum(request.cuts.values()) != bits
        or not _are_among(request.linked, len(own[0]))
        or not all(len(at) == len(request.linked) for at in places.values())
        or not all(_are_among(at, MOST_PLACES) for at in places.values())
    ):
        raise MalformedMessage("The links are not those of its batch, its partners and its model.")
    masks = (
        (masking.masks(_key(session, ids[name]), places[name], count), count)
        for name, count in ((name, request.cuts[name]) for name in partners)
    )
    return masking.lead_part(own, request.linked, masks, session.key(_PAD))


def helper_inputs(session: Session, bits: int, word_bytes: int) -> dict[str, Any]:
    rows = session.recall(ScoringTicket).rows
    return {TABLE: masking.helpers_part(session.key(_PAD), rows, 1 + bits, f"<u{word_bytes}")}


@handles
def choose_rows(session: Session, request: ChooseRows) -> None:
    session.keep(request)


def inputs_between_two(session: Session, own: Integers | None, bits: int) -> dict[str, Any]:
    """Only the lead has its ``own`` rows. Each of the partner's has so many ``bits``."""
    if own is None:
        return {STORED_ROWS: _row_key(session.recall(IndexNote), bits)}
    chosen, rows = session.recall(ChooseRows), len(own)
    shapes = chosen.blinded.shape, chosen.quarters.shape
    if shapes != ((rows, DIMENSION), (rows, bits)) or not _are_among(chosen.linked, rows):
        raise MalformedMessage("The rows chosen are not those of its batch and its model.")
    choice = Choice(chosen.blinded, chosen.quarters)
    return {LEAD_ROWS: masking.marked(own, chosen.linked), STORED_ROWS: choice}


def _key(session: Session, index: bytes) -> bytes:
    return derive_key(mask_key(session, index), "bits")


def _row_key(note: IndexNote, bits: int) -> RowKey:
    return RowKey(derive_key(note.secret, f"stored rows/{note.id.hex()}"), bits)


def _are_among(places: Int64s, count: int) -> bool:
    return bool(((places >= 0) & (places < count)).all())
