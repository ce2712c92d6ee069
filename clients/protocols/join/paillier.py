"""A party's steps in the Paillier join: as source, as multiplier and as a key's holder."""

from collections.abc import Sequence

from clients.protocols.join import JoinChecks, JoinPlan, moment_noise, own_marks, own_rows
from clients.protocols.opening import private_key, relayed_key
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto.paillier.arithmetic import ciphertexts_from_bytes, decrypt, residues_to_bytes
from fedvrl.crypto.paillier.keypair import PrivateKey, PublicKey
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.join import paillier as steps
from fedvrl.join.layout import Layout, Product, count_packing
from fedvrl.join.one_time_pad import pad_plaintexts
from fedvrl.messages.join.paillier import (
    DecryptCounts,
    DecryptMoments,
    DecryptPadded,
    EncryptedRows,
    EncryptMarks,
    EncryptRows,
    MultiplyRows,
)
from fedvrl.methods import Solver


@handles
def encrypt_marks(session: Session, request: EncryptMarks) -> bytes:
    key, begun = private_key(session, "join"), session.recall(JoinChecks)
    packing = count_packing(len(begun.checks), begun.people, key.public.bits)
    doing = f"{session.name} encrypts its small-group marks"
    encrypted = steps.encrypt_rows(key, own_marks(session), packing, doing)
    return encrypted.tobytes()


@handles
def decrypt_counts(session: Session, request: DecryptCounts) -> bytes:
    key, begun = private_key(session, "join"), session.recall(JoinChecks)
    due = count_packing(len(begun.checks), begun.people, key.public.bits).plaintexts
    return _decrypt_exactly(key, request.ciphertexts, due)


@handles
def encrypt_rows(session: Session, request: EncryptRows) -> EncryptedRows:
    session.keep(request)
    keys, (layout, me), rows = join_keys(session), join_layout(session), own_rows(session)
    doing = f"{session.name} encrypts its rows"
    own_key, next_key = private_key(session, "join"), keys[layout.own_block(me).holder]
    return EncryptedRows(
        for_others=steps.encrypt_rows(own_key, rows, layout.for_others(me), doing).tobytes(),
        for_itself=steps.encrypt_rows(next_key, rows, layout.for_itself(me), doing).tobytes(),
    )


@handles
def multiply_rows(session: Session, request: MultiplyRows) -> tuple[bytes, ...]:
    keys, (layout, me), rows = join_keys(session), join_layout(session), own_rows(session)
    products = layout.multiplied_by(me)
    if len(request.ciphertexts) != len(products):
        raise MalformedMessage(f"It has {len(products)} products to form in this join, no other.")
    results, noise = [], moment_noise(session, 0)
    for product, data in zip(products, request.ciphertexts, strict=True):
        key = keys[product.holder]
        laid_out = ciphertexts_from_bytes(key, data, layout.input_shape(product))
        doing = f"{session.name} multiplies under encryption"
        added = [] if noise is None else steps.packed(layout, product, noise)
        results.append(steps.multiply(key, laid_out, rows, doing, added).tobytes())
    return tuple(results)


@handles
def decrypt_moments(session: Session, request: DecryptMoments) -> bytes:
    layout, me = join_layout(session)
    key = private_key(session, "join")
    noise, held = moment_noise(session, 1), layout.held_by(me)
    added = [] if noise is None else [x for p in held for x in steps.packed(layout, p, noise)]
    return _decrypt_exactly(key, request.ciphertexts, layout.decryptions(me), added)


@handles
def decrypt_padded(session: Session, request: DecryptPadded) -> bytes:
    (layout, me), key = join_layout(session), private_key(session, "join")
    pad = [x for own in product_pads(session, layout.held_by(me)).values() for x in own]
    return _decrypt_exactly(key, request.ciphertexts, layout.decryptions(me), pad)


def product_pads(session: Session, products: Sequence[Product]) -> dict[Product, list[int]]:
    """What hides these products' results from the coordinator in a blind solve."""
    layout, bits = join_layout(session)[0], private_key(session, "join").public.bits
    return {p: pad_plaintexts(session.key("moments pad"), layout, p, bits) for p in products}


def join_layout(session: Session) -> tuple[Layout, int]:
    """The layout of this run's join, and this party's number in it."""
    outlines, bits = session.recall(JoinPlan).outlines, private_key(session, "join").public.bits
    layout = Layout.of(outlines, bits, blind=session.plan.solver is Solver.BLIND)
    return layout, session.study.names.index(session.name)


def join_keys(session: Session) -> list[PublicKey]:
    """Every party's authenticated key for the join, in the study's order."""
    published, names = session.recall(EncryptRows).keys, session.study.names
    if set(published) != set(names):
        raise MalformedMessage("The join needs one Paillier key from each party.")
    keys = [relayed_key(session, "join", name, published[name]) for name in names]
    if len({key.bits for key in keys}) != 1:
        raise Refusal("The parties were asked for Paillier keys of different sizes.")
    return keys


def _decrypt_exactly(key: PrivateKey, data: bytes, due: int, added: Sequence[int] = ()) -> bytes:
    ciphertexts = ciphertexts_from_bytes(key.public, data, (due,))
    residues = decrypt(key, ciphertexts)
    if added:
        residues = [(r + x) % key.public.n for r, x in zip(residues, added, strict=True)]
    return residues_to_bytes(key.public, residues)
