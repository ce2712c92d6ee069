"""A party's steps in the join on shares: as an owner, and as one of the two helpers."""

from functools import partial

from clients.handlers.join import JoinChecks, JoinPlan, own_marks, own_rows
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Bools, Integers
from fedvrl.crypto.box import Box
from fedvrl.crypto.masks import Mask, Words
from fedvrl.crypto.randomness import fresh_key
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.join import shares as steps
from fedvrl.messages.join import JOINING_METHODS
from fedvrl.messages.payload import Payload, decode, encode
from fedvrl.messages.shares import (
    DealMarks,
    DealRows,
    MultiplyShares,
    RingMatrix,
    RingShare,
    SealedShares,
    SeededShare,
    SelectRows,
    SumMarks,
)
from fedvrl.methods import LINKED

_ENGINE = ["shares"]


class BoxHeader(Payload):
    """Travels only sealed to a helper."""

    box: Box


class KeptShares(Payload):
    words: RingMatrix


@handles(methods=LINKED, engines=_ENGINE)
def deal_marks(session: Session, request: DealMarks) -> SealedShares:
    return _deal(session, "marks", own_marks(session), request.seed, steps.COUNT_BYTES)


@handles(methods=LINKED, engines=_ENGINE, once_for=lambda request: request.owner)
def sum_marks(session: Session, request: SumMarks) -> RingShare:
    dealt = _open_dealt(session, "marks", request)
    total = steps.sum_rows(partial(dealt.take, axis=0), request.positions, dealt.shape[1])
    return RingShare(words=total[None])


@handles(methods=JOINING_METHODS, engines=_ENGINE)
def deal_rows(session: Session, request: DealRows) -> SealedShares:
    if session.study.privacy.blind_solve:
        raise Refusal('The study asks for a blind solve, which needs the "paillier" engine.')
    word_bytes = steps.word_bytes(session.recall(JoinPlan).outlines)
    return _deal(session, "rows", own_rows(session), request.seed, word_bytes)


@handles(methods=JOINING_METHODS, engines=_ENGINE, once_for=lambda request: request.owner)
def select_rows(session: Session, request: SelectRows) -> SealedShares:
    dealt, names = _open_dealt(session, "rows", request), session.study.names
    blind = Mask(request.seed, dealt.shape[1], dealt.itemsize)
    selected = steps.select(dealt, request.positions, blind)
    del dealt
    session.keep(KeptShares(words=selected), request.owner)
    box = Box(fresh_key(), len(selected), selected.shape[1], selected.itemsize)
    other = names[1 - names.index(session.name)]
    return _seal(session, other, f"selected/{request.owner}", box, selected.__getitem__)


@handles(methods=JOINING_METHODS, engines=_ENGINE)
def multiply_shares(session: Session, request: MultiplyShares) -> RingShare:
    names, outlines = session.study.names, session.recall(JoinPlan).outlines
    me, links, word_bytes = names.index(session.name), outlines[0].links, steps.word_bytes(outlines)
    if me > 1:
        raise Refusal("It is not one of the two helpers.")
    if set(request.selected) != {n for i, n in enumerate(names) if steps.selector(i) != me}:
        raise MalformedMessage("The shares to multiply are not those of the other helper.")
    selected: list[steps.Pieces] = []
    for owner in names:
        if sealed := request.selected.get(owner):
            box = _unseal(session, names[1 - me], f"selected/{owner}", sealed)
            selected.append(partial(box.open_piece, sealed.body))
        else:
            selected.append(session.recall(KeptShares, owner).words.__getitem__)
            session.forget(KeptShares, owner)
    width = sum(len(outline.bounds) for outline in outlines)
    rest: steps.Pieces
    if isinstance(request.rest, SeededShare):
        rest = Mask(request.rest.seed, width, word_bytes).span
    elif (request.rest.words.shape, request.rest.words.itemsize) == ((links, width), word_bytes):
        rest = request.rest.words.__getitem__
    else:
        raise MalformedMessage("The coordinator's share is not of the size of the joined table.")
    zero = Mask(session.key("sharing of zero"), width, word_bytes)
    return RingShare(words=steps.helper_share(me, links, selected, rest, zero))


def _deal(
    session: Session, what: str, matrix: Integers | Bools, seed: bytes, word_bytes: int
) -> SealedShares:
    names, (rows, width) = session.study.names, matrix.shape
    rows = rows if width else 0  # no check is needed: deal nothing
    helper = names[steps.selector(names.index(session.name))]
    hidden = steps.Deal(seed, rows, width, word_bytes).hide(matrix)
    return _seal(
        session, helper, f"dealt/{what}", Box(fresh_key(), rows, width, word_bytes), hidden
    )


def _open_dealt(session: Session, what: str, request: SumMarks | SelectRows) -> Words:
    """Only the right helper can open it, and only from a party of the study."""
    box = _unseal(session, request.owner, f"dealt/{what}", request.dealt)
    steps.check_positions(request.positions, box.rows, session.recall(JoinChecks).links)
    return box.open(request.dealt.body, f"{session.name} opens the shares of {request.owner}")


def _seal(
    session: Session, helper: str, purpose: str, box: Box, rows: steps.Pieces
) -> SealedShares:
    return SealedShares(
        header=session.seal_for(helper, purpose, encode(BoxHeader(box=box))),
        body=box.seal(rows, f"{session.name} seals shares for {helper}"),
    )


def _unseal(session: Session, sender: str, purpose: str, sealed: SealedShares) -> Box:
    return decode(session.open_from(sender, purpose, sealed.header), BoxHeader).box
