"""A party's steps in the join on shares: as an owner, and as one of the two helpers.

Every key is fresh, for each matrix and each pass: a mask used twice would show the coordinator
differences of rows. For the same reason, all the pieces of a matrix use one order of its mask.
"""

from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np

from clients.protocols.join import JoinChecks, JoinPlan, moment_noise, own_marks
from clients.protocols.join.inputs import JoinInput
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.crypto.randomness import Mask, Words, fresh_key, shuffled
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.crypto.sharing.kernels import Bytes
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.features.terms import Groups, merge
from fedvrl.join import shares as steps
from fedvrl.join.copies import dealt_piece, running_sums
from fedvrl.join.one_time_pad import pad_words
from fedvrl.join.parts import Part, groups_among, kept_bits
from fedvrl.messages.join.shares import (
    CopyRows,
    DealMarks,
    DealRows,
    MultiplyPadded,
    MultiplyShares,
    RingMatrix,
    SealedShares,
    SeededShare,
    SelectRows,
    SumMarks,
    WidenBits,
)
from fedvrl.messages.payload import decode, encode
from fedvrl.methods import Solver
from fedvrl.records import ArrayOf, Key, Record

_WORTH_HOLDING = 1 << 20


class HelpersKey(Record):
    """Known to the two helpers alone. The first draws it, and seals it with its own mask."""

    key: Key


class DealtMask(Record):
    """Travels only sealed to a helper. Of marks, ``counted`` rows are to be added up."""

    mask: Mask
    rows: int
    counted: int = 0
    helpers: HelpersKey | None = None


class Dealing(Record):
    """Kept by an owner from a matrix's first piece to its last."""

    mask: Mask
    seed: Key
    rows: int
    sealed: bytes


class UsedPositions(Record):
    """Kept by a helper: the rows of an owner's mask that it has been asked for, a bit each."""

    used: Annotated[Bytes, ArrayOf(np.uint8, 1)]


class RunningShare(Record):
    """Kept by a helper: its sum, over the pieces so far."""

    words: RingMatrix


class PiecesServed(Record):
    count: int


@handles
def deal_marks(session: Session, request: DealMarks) -> SealedShares:
    own = session.recall(JoinInput)
    pieces = steps.mark_pieces(len(own.matrix), own.terms)
    piece = _next_piece(session, "marks", request.piece, pieces)
    # The number of links may have settled every small-group check.
    rows = len(own.matrix) if session.recall(JoinChecks).checks else 0
    marks = own_marks(session, piece if rows else slice(0))
    if not request.piece:
        mask = Mask(fresh_key(), marks.shape[1], steps.COUNT_BYTES)
        dealt = DealtMask(mask=mask, rows=rows, counted=session.recall(JoinChecks).people)
        _begin_dealing(session, "marks", dealt, request.seed)
    return _deal(session, "marks", marks, request.seed, piece, last=piece == pieces[-1])


@handles
def sum_marks(session: Session, request: SumMarks) -> RingMatrix:
    dealt = _open_mask(session, request.owner, "marks", request.key)
    session.recall(JoinChecks)  # only once it has agreed to the join
    steps.use_positions(request.positions, dealt.counted, dealt.rows)
    return steps.sum_rows(dealt.mask.take, request.positions, dealt.mask.width)


@handles
def deal_rows(session: Session, request: DealRows) -> SealedShares:
    plan, part = session.recall(JoinPlan), _part(session, session.name, request.packed)
    pieces = steps.row_pieces(part)
    piece = _next_piece(session, part.name, request.piece, pieces)
    own, last = session.recall(JoinInput), piece == pieces[-1]
    if not request.piece:
        if session.is_lead and not session.has(HelpersKey):
            session.keep(HelpersKey(key=fresh_key()))
        helpers = session.recall(HelpersKey) if session.is_lead else None
        dealt = DealtMask(mask=part.mask(fresh_key()), rows=part.rows, helpers=helpers)
        _begin_dealing(session, part.name, dealt, request.seed)
    parts = steps.parts_of(plan.outlines, part.owner)
    if all(_served(session, each.name) == len(steps.row_pieces(each)) for each in parts):
        session.forget(JoinInput)
    copied = steps.is_copied(plan.outlines, part.owner)
    rows = dealt_piece(partial(_merged, own, plan.groups, part), piece, copied=copied)
    return _deal(session, part.name, rows, request.seed, piece, last=last)


@handles
def copy_rows(session: Session, request: CopyRows) -> SealedShares:
    """The sums leave under a new mask, whose key goes to the other helper."""
    part = _part(session, request.owner, request.packed)
    dealt = _open_mask(session, request.owner, part.name, request.key)
    if not steps.is_copied(session.recall(JoinPlan).outlines, part.owner):
        raise Refusal("In this join no row is in more than one link.")
    what, pieces = _copies(request.owner, part), steps.row_pieces(part)
    piece = _next_piece(session, what, request.piece, pieces)
    _use_positions(session, what, dealt, request.positions, piece)
    if not request.piece:
        mask = replace(dealt.mask, key=fresh_key())
        _begin_dealing(session, what, DealtMask(mask=mask, rows=dealt.rows), request.seed)
    before = session.recall(RunningShare, what).words if request.piece else None
    sums = running_sums(dealt.mask.take(request.positions), before)
    session.keep(RunningShare(words=sums[-1:]), what)
    return _deal(session, what, sums, request.seed, piece, last=piece == pieces[-1])


@handles
def select_rows(session: Session, request: SelectRows) -> RingMatrix:
    outlines, owner = session.recall(JoinPlan).outlines, request.owner
    part, positions = _part(session, owner, request.packed), request.positions
    if steps.is_copied(outlines, part.owner):
        dealt = _open_mask(session, session.study.lead, _copies(owner, part), request.key)
    else:
        dealt = _open_mask(session, owner, part.name, request.key)
    what = f"positions/{part.name}/{owner}"
    piece = _next_piece(session, what, request.piece, steps.link_pieces(outlines))
    _use_positions(session, what, dealt, positions, piece)
    if dealt.helpers and owner == session.study.lead:
        session.keep(dealt.helpers)
    key = session.recall(HelpersKey).key
    if request.flips is not None:
        return steps.mask_as_words(dealt.mask, positions, request.flips, key, part, piece)
    new = steps.helpers_masks(key, outlines)[part.owner]
    return steps.exchange_mask(dealt.mask, positions, new, part, piece)


@handles
def widen_bits(session: Session, request: WidenBits) -> RingMatrix:
    """Only one helper answers: a second answer under the same W would give W away."""
    outlines, part = session.recall(JoinPlan).outlines, _part(session, request.owner, packed=True)
    if session.study.names.index(session.name) != 1 - steps.selector_of(outlines, part.owner):
        raise Refusal("It is not the helper that turns these bits into words.")
    pieces = steps.link_pieces(outlines)
    piece = _next_piece(session, f"widened/{request.owner}", request.piece, pieces)
    if request.bits.shape != (piece.stop - piece.start, part.row_bytes):
        raise MalformedMessage("The coordinator's bits are not of the size that was due.")
    key = session.recall(HelpersKey).key
    new = steps.helpers_masks(key, outlines)[part.owner]
    return steps.signed_mask(request.bits, key, new, part, piece)


@handles
def multiply_shares(session: Session, request: MultiplyShares) -> RingMatrix:
    return _multiply(session, request)


@handles
def multiply_padded(session: Session, request: MultiplyPadded) -> RingMatrix:
    total = _multiply(session, request)
    return total + moments_pad(session) if len(total) and session.is_lead else total


def moments_pad(session: Session) -> Words:
    """What hides Z'Z from the coordinator: zeros where it is opened, or where nothing is hidden."""
    outlines, plan = session.recall(JoinPlan).outlines, session.plan
    width = steps.joined_width(outlines)
    if plan.solver is not Solver.BLIND or not plan.engine.protects:
        return np.zeros((width, width), np.uint64)
    return pad_words(session.key("moments pad"), width, steps.word_bytes(outlines))


def _multiply(session: Session, request: MultiplyShares | MultiplyPadded) -> RingMatrix:
    """A sum leaves only after the last piece: an earlier one would open the moments of a part."""
    me, outlines = session.study.names.index(session.name), session.recall(JoinPlan).outlines
    if me > 1:
        raise Refusal("It is not one of the two helpers.")
    key, pieces = session.recall(HelpersKey).key, steps.link_pieces(outlines)
    piece = _next_piece(session, "share", request.piece, pieces)
    width, word_bytes = steps.joined_width(outlines), steps.word_bytes(outlines)
    rest: Words | Mask
    if isinstance(request.rest, SeededShare):
        rest = Mask(request.rest.seed, width, word_bytes)
    else:
        rest = request.rest.words
        if (rest.shape, rest.itemsize) != ((piece.stop - piece.start, width), word_bytes):
            raise MalformedMessage("The coordinator's share is not of the size that was due.")
    total = (
        session.recall(RunningShare).words if request.piece else steps.zero_share(me, key, outlines)
    )
    total = steps.helper_share(me, steps.helpers_masks(key, outlines), rest, piece, total)
    if piece == pieces[-1]:
        noise = moment_noise(session, me)
        return total if noise is None else total + noise.astype(total.dtype)
    session.keep(RunningShare(words=total))
    return total[:0]


def table_inputs(session: Session) -> dict[str, Words]:
    """A helper's part of the joined table, as the input ``TABLE`` of a circuit."""
    key, outlines = session.recall(HelpersKey).key, session.recall(JoinPlan).outlines
    return {TABLE: steps.common_part(key, outlines)}


def _part(session: Session, owner: str, packed: bool) -> Part:
    outlines, names = session.recall(JoinPlan).outlines, session.study.names
    if owner not in names:
        raise Refusal("A request names a party that is not in the study.")
    for part in steps.parts_of(outlines, names.index(owner)):
        if part.packed == packed:
            return part
    raise Refusal(f"In this join {owner} deals no {'packed bits' if packed else 'words'}.")


def _merged(own: JoinInput, groups: Groups, part: Part, rows: slice) -> Integers | Words:
    """These rows of one part of its matrix, once the small groups are merged."""
    if part.packed:
        assert own.packed is not None
        return kept_bits(own.packed[rows], groups, part.columns)
    columns = own.rows(rows) if len(part.columns) == len(own.terms) else own.matrix[rows]
    return merge(columns, groups_among(groups, part.columns))


def _copies(owner: str, part: Part) -> str:
    return f"copies of bits/{owner}" if part.packed else f"copies/{owner}"


def _served(session: Session, what: str) -> int:
    return session.recall(PiecesServed, what).count if session.has(PiecesServed, what) else 0


def _next_piece(session: Session, what: str, asked: int, pieces: list[slice]) -> slice:
    """The rows of the piece asked for, which must be the next one."""
    due = _served(session, what)
    if asked != due or asked >= len(pieces):
        raise Refusal(f"It serves the {len(pieces)} pieces of this matrix in order, and no other.")
    session.keep(PiecesServed(count=due + 1), what)
    return pieces[asked]


def _begin_dealing(session: Session, what: str, dealt: DealtMask, seed: bytes) -> None:
    names = session.study.names
    helper = names[steps.helper_of(names.index(session.name))]
    sealed = session.seal_for(helper, f"mask/{what}", encode(dealt))
    session.keep(Dealing(mask=dealt.mask, seed=seed, rows=dealt.rows, sealed=sealed), what)


def _deal(
    session: Session,
    what: str,
    rows: Integers | Bools | Words,
    seed: bytes,
    piece: slice,
    *,
    last: bool,
) -> SealedShares:
    dealing = session.recall(Dealing, what)
    if seed != dealing.seed:
        raise Refusal("The pieces of one matrix were asked for with different seeds.")
    if last:
        session.forget(Dealing, what)
    order = shuffled(seed, dealing.rows, np.arange(piece.start, piece.start + len(rows)))
    words = steps.deal(rows, dealing.mask, order)
    return SealedShares(words=words, key=dealing.sealed)


def _use_positions(
    session: Session, what: str, dealt: DealtMask, positions: Int64s, piece: slice
) -> None:
    used = session.recall(UsedPositions, what).used if piece.start else None
    used = steps.use_positions(positions, piece.stop - piece.start, dealt.rows, used)
    keep = session.hold if len(used) > _WORTH_HOLDING else session.keep
    keep(UsedPositions(used=used), what)


def _open_mask(session: Session, dealer: str, what: str, sealed: bytes) -> DealtMask:
    """Only the dealer's helper can open it."""
    return decode(session.open_from(dealer, f"mask/{what}", sealed), DealtMask)
