"""A party's steps in the join on shares: as an owner, and as one of the two helpers.

Every key is fresh, for each matrix and each pass: a mask used twice would show the coordinator
differences of rows.
"""

from clients.handlers.join import JoinChecks, JoinPlan, own_marks, own_rows
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Bools, Integers
from fedvrl.crypto.masks import Mask
from fedvrl.crypto.randomness import fresh_key, permutation
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.join import shares as steps
from fedvrl.messages.join import JOINING_METHODS
from fedvrl.messages.payload import Key, Payload, decode, encode
from fedvrl.messages.shares import (
    DealMarks,
    DealRows,
    MultiplyShares,
    RingShare,
    SealedShares,
    SeededShare,
    SelectRows,
    SumMarks,
)
from fedvrl.methods import LINKED

_ENGINE = ["shares"]


class HelpersKey(Payload):
    """Known to the two helpers alone. The first draws it, and seals it with its own mask."""

    key: Key


class DealtMask(Payload):
    """Travels only sealed to a helper."""

    mask: Mask
    rows: int
    helpers: HelpersKey | None


@handles(methods=LINKED, engines=_ENGINE)
def deal_marks(session: Session, request: DealMarks) -> SealedShares:
    return _deal(session, "marks", own_marks(session), request.seed, steps.COUNT_BYTES)


@handles(methods=LINKED, engines=_ENGINE, once_for=lambda request: request.owner)
def sum_marks(session: Session, request: SumMarks) -> RingShare:
    mask = _open_mask(session, "marks", request)
    return RingShare(words=steps.sum_rows(mask.take, request.positions, mask.width))


@handles(methods=JOINING_METHODS, engines=_ENGINE)
def deal_rows(session: Session, request: DealRows) -> SealedShares:
    if session.study.privacy.blind_solve:
        raise Refusal('The study asks for a blind solve, which needs the "paillier" engine.')
    helpers = HelpersKey(key=fresh_key()) if session.is_lead else None
    if helpers:
        session.keep(helpers)
    word_bytes = steps.word_bytes(session.recall(JoinPlan).outlines)
    return _deal(session, "rows", own_rows(session), request.seed, word_bytes, helpers)


@handles(methods=JOINING_METHODS, engines=_ENGINE, once_for=lambda request: request.owner)
def select_rows(session: Session, request: SelectRows) -> RingShare:
    old = _open_mask(session, "rows", request)
    masks = steps.helpers_masks(session.recall(HelpersKey).key, session.recall(JoinPlan).outlines)
    new = masks[session.study.names.index(request.owner)]
    doing = f"{session.name} exchanges the mask of {request.owner}"
    return RingShare(words=steps.exchange_mask(old, request.positions, new, doing))


@handles(methods=JOINING_METHODS, engines=_ENGINE)
def multiply_shares(session: Session, request: MultiplyShares) -> RingShare:
    me, outlines = session.study.names.index(session.name), session.recall(JoinPlan).outlines
    if me > 1:
        raise Refusal("It is not one of the two helpers.")
    links, word_bytes = outlines[0].links, steps.word_bytes(outlines)
    width = sum(len(outline.bounds) for outline in outlines)
    rest: steps.Pieces
    if isinstance(request.rest, SeededShare):
        rest = Mask(request.rest.seed, width, word_bytes).span
    elif (request.rest.words.shape, request.rest.words.itemsize) == ((links, width), word_bytes):
        rest = request.rest.words.__getitem__
    else:
        raise MalformedMessage("The coordinator's share is not of the size of the joined table.")
    return RingShare(words=steps.helper_share(me, session.recall(HelpersKey).key, outlines, rest))


def _deal(
    session: Session,
    what: str,
    matrix: Integers | Bools,
    seed: bytes,
    word_bytes: int,
    helpers: HelpersKey | None = None,
) -> SealedShares:
    if not matrix.shape[1]:  # the number of links settled every small-group check
        matrix = matrix[:0]
    names, (rows, width) = session.study.names, matrix.shape
    dealt = DealtMask(mask=Mask(fresh_key(), width, word_bytes), rows=rows, helpers=helpers)
    helper = names[steps.helper_of(names.index(session.name))]
    doing = f"{session.name} masks its {what}"
    return SealedShares(
        words=steps.deal(matrix, dealt.mask, permutation(seed, rows), doing),
        key=session.seal_for(helper, f"mask/{what}", encode(dealt)),
    )


def _open_mask(session: Session, what: str, request: SumMarks | SelectRows) -> Mask:
    """Only the owner's helper can open it."""
    dealt = decode(session.open_from(request.owner, f"mask/{what}", request.key), DealtMask)
    steps.check_positions(request.positions, dealt.rows, session.recall(JoinChecks).links)
    if dealt.helpers and request.owner == session.study.lead:
        session.keep(dealt.helpers)
    return dealt.mask
