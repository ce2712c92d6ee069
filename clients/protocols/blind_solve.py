"""A party's steps in the blind solve. Each is served once, at the size that the outlines give."""

import numpy as np

from clients.protocols.join_paillier import join_keys, join_layout
from clients.protocols.paillier_keys import private_key
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto.paillier.arithmetic import ciphertexts_from_bytes
from fedvrl.crypto.paillier.keys import PrivateKey
from fedvrl.crypto.paillier.packing import Packing
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.join.blind import System, Whole, read, solve_rotated
from fedvrl.join.blind_rows import class_moments
from fedvrl.join.paillier import encrypt_rows
from fedvrl.messages.blind_solve import (
    RekeyedMoments,
    RekeyMoments,
    RotatedSolution,
    SolveRotated,
    TransposedSystem,
    TransposeSystem,
)
from fedvrl.messages.blocks import OwnMoments
from fedvrl.methods import PAILLIER, Need
from fedvrl.rados.setting import SCALE

_whole = np.frompyfunc(round, 1, 1)


@handles(Need.MOMENTS, engine=PAILLIER)
def rekey_moments(session: Session, request: RekeyMoments) -> RekeyedMoments:
    system, me = _system(session)
    key, held = private_key(session, "join"), system.layout.held_by(me)
    if len(request.ciphertexts) != len(held):
        raise MalformedMessage(f"It holds the key of {len(held)} products in this join, no other.")
    gram = system.place(
        {
            product: _read(key, data, system.layout.width(product.multiplier), product.packing)
            for product, data in zip(held, request.ciphertexts, strict=True)
        }
    )
    if system.completed:
        own, terms = session.recall(OwnMoments), system.layout.terms_of([me])[:-1]
        within, slope, scaling = class_moments(own)
        session.keep(scaling)
        gram[np.ix_(terms, terms)] += _whole(within * SCALE**2)
        gram[terms, system.target] += _whole(slope * SCALE**2)
        if session.is_lead:
            gram[system.constant, system.target] += round(own.mean[-1] * SCALE**2)
    leads = join_keys(session)[0]
    doing = f"{session.name} encrypts masked moments for the lead's key"
    return RekeyedMoments(
        ciphertexts=encrypt_rows(leads, system.rows(gram), system.packing(leads), doing).tobytes(),
        label_sum=gram[system.constant, system.target],
    )


@handles(Need.MOMENTS, engine=PAILLIER)
def transpose_system(session: Session, request: TransposeSystem) -> TransposedSystem:
    system, key = _system_at_lead(session)
    masked = _read(key, request.ciphertexts, len(system.unknowns), system.packing(key.public))
    packing = system.packing(key.public, transposed=True)
    encrypted = encrypt_rows(key, masked.T, packing, f"{session.name} transposes masked moments")
    return TransposedSystem(ciphertexts=encrypted.tobytes())


@handles(Need.MOMENTS, engine=PAILLIER)
def solve_system(session: Session, request: SolveRotated) -> RotatedSolution:
    system, key = _system_at_lead(session)
    packing = system.packing(key.public, transposed=True)
    solution, explained = solve_rotated(
        _read(key, request.ciphertexts, len(system.unknowns) + 1, packing)
    )
    return RotatedSolution(solution=solution, explained=explained)


def _system(session: Session) -> tuple[System, int]:
    if not session.study.privacy.blind_solve:
        raise Refusal("The study asks for no blind solve, so it needs none of its decryptions.")
    layout, me = join_layout(session)
    return System.of(layout, session.method), me


def _system_at_lead(session: Session) -> tuple[System, PrivateKey]:
    if not session.is_lead:
        raise Refusal("Only the lead holds the key of a blind solve.")
    return _system(session)[0], private_key(session, "join")


def _read(key: PrivateKey, data: bytes, rows: int, packing: Packing) -> Whole:
    return read(key, ciphertexts_from_bytes(key.public, data, (rows, packing.plaintexts)), packing)
