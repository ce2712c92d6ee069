"""A party's steps in ``rados-trees``: its own trees, its rados over the lead's bags, its weight."""

import numpy as np

from clients.protocols.models import save_part
from clients.protocols.opening import accepted_key, draw_key, private_key
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.paillier import arithmetic as paillier
from fedvrl.crypto.paillier.powers import weighted_sums
from fedvrl.crypto.randomness import generator
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.learning.trees.share import TreeShare
from fedvrl.messages.bags import (
    CutBags,
    CutBagsReply,
    FitPart,
    KeepPart,
    MultiplyRados,
    OutlinePart,
    Weighed,
    WeighParts,
)
from fedvrl.messages.payload import S, decode, encode
from fedvrl.rados import own_parts, stacking
from fedvrl.rados.bag_model import noisy_proportions
from fedvrl.rados.own_parts import OwnPart, Terms, Weight
from fedvrl.rados.stacking import Pair, PartOutline
from fedvrl.records import FloatVector, Record

_UNIT = 1 << 20  # rados are scaled to a length of this, so their product is a cosine
_BLUR = 0.01  # the deviation of the noise on a cosine


class KeptShare(Record):
    """As bytes, since trees can outgrow a payload's header."""

    json_text: bytes


class Proportions(Record):
    shares: FloatVector


class EncryptedRados(Record):
    """Those for a partner with labels, and the lead's errors for one without, if it has such."""

    key: bytes
    labelled: bytes
    unlabelled: bytes


class Outlined(Record):
    outline: PartOutline
    cosines: dict[str, Pair]


@handles
def cut_bags(session: Session, request: CutBags) -> CutBagsReply:
    study, proportions = session.study, dict[str, bytes]()
    session.plan.require_bags(session.table)
    terms = Terms.of(session.table, study, generator(session.own_key("bag sizes")))
    if epsilon := session.plan.label_noise:
        people, seed = own_parts.one_row_each(session.table), session.own_key("noise")
        assert people.labels is not None
        members, positive = terms.bags.members(people.shared), people.labels > 0
        shares = noisy_proportions(terms.bags, members, positive, epsilon, session.noise_seed(seed))
        for name in [name for name, party in study.parties.items() if not party.labels]:
            proportions[name] = _seal(session, name, Proportions(shares=shares))
    sealed = session.seal_for_all("bags", terms)
    return CutBagsReply(bags=sealed, count=len(terms.bags), proportions=proportions)


@handles
def fit_part(session: Session, request: FitPart) -> bytes:
    study, table = session.study, session.rows.sample
    session.plan.require_bags(table)
    terms = session.open_for_all("bags", request.bags, Terms)
    if study.parties[session.name].labels:
        share, own = own_parts.with_labels(table, study, terms)
    else:
        shares = _open(session, study.lead, request.proportions, Proportions).shares
        if len(shares) != len(terms.bags):
            raise MalformedMessage("There is not one proportion for each bag.")
        share, own = own_parts.from_proportions(session.rows, study, terms, shares)
    session.keep(own)
    session.keep(KeptShare(json_text=share.model_dump_json().encode()))
    later = [n for n in study.names if session.name in stacking.multiplied_by(study, n)]
    if not later:
        return b""
    public = draw_key(session, "rados", request.bits)
    kinds = {study.parties[name].labels for name in later}
    encryptor = paillier.Encryptor(private_key(session, "rados"), len(kinds) * own.rados.size)
    labelled, unlabelled = (
        encryptor.encrypt(_whole(values.ravel()).tolist()).tobytes() if kind in kinds else b""
        for kind, values in ((True, own.rados), (False, own.errors))
    )
    sent = EncryptedRados(key=public, labelled=labelled, unlabelled=unlabelled)
    return session.seal_for_all(f"rados of {session.name}", sent)


@handles
def multiply_rados(session: Session, request: MultiplyRados) -> dict[str, bytes]:
    """The blur keeps the product's low digits from telling of any one bag."""
    study, products = session.study, {}
    own = np.column_stack([_whole(each) for each in stacking.layers(session.recall(OwnPart).rados)])
    if tuple(request.rados) != stacking.multiplied_by(study, session.name):
        raise Refusal("These are not the parties whose rados it multiplies.")
    for name, sealed in request.rados.items():
        sent = session.open_for_all(f"rados of {name}", sealed, EncryptedRados)
        key = accepted_key(session, sent.key)
        data = sent.labelled if study.parties[session.name].labels else sent.unlabelled
        product = weighted_sums(key, paillier.ciphertexts_from_bytes(key, data, (len(own),)), own)
        blur = generator(session.own_key(f"blur/{name}")).normal(0, _BLUR * _UNIT**2, len(product))
        blurred = paillier.add_hiding(key, product, blur.astype(np.int64).tolist())
        products[name] = session.seal_for(name, "product", blurred.tobytes())
    return products


@handles
def outline_part(session: Session, request: OutlinePart) -> bytes:
    return _seal(session, session.study.lead, _outlined(session, request.products))


@handles
def weigh_parts(session: Session, request: WeighParts) -> Weighed:
    lead, *partners = session.study.names
    told = {lead: _outlined(session, request.products)} | {
        name: _open(session, name, request.outlines.get(name, b""), Outlined) for name in partners
    }
    cosines = {(a, b): cosine for a, own in told.items() for b, cosine in own.cosines.items()}
    outlines = {name: own.outline for name, own in told.items()}
    weights = own_parts.weights_of(session.study, session.recall(OwnPart), outlines, cosines)
    session.keep(weights[lead])
    return Weighed(
        weights={name: _seal(session, name, weights[name]) for name in partners},
        unused=tuple(name for name in partners if not weights[name].value),
    )


@handles
def keep_part(session: Session, request: KeepPart) -> None:
    if session.is_lead:
        weight = session.recall(Weight)
    else:
        weight = _open(session, session.study.lead, request.weight, Weight)
    share = TreeShare.model_validate_json(session.recall(KeptShare).json_text)
    weighed = {
        "weight": share.weight * weight.value,
        "offset": weight.offset,
        "substitutes": weight.substitutes,
    }
    save_part(session, share.model_copy(update=weighed), None)


def _outlined(session: Session, products: dict[str, bytes]) -> Outlined:
    """A product is of all its rados with one layer of the other's, and so with its own alike."""
    study, own, cosines = session.study, session.recall(OwnPart), {}
    for name in study.names:
        if session.name in stacking.multiplied_by(study, name):
            key = private_key(session, "rados")
            data = session.open_from(name, "product", products.get(name, b""))
            residues = paillier.decrypt(
                key, paillier.ciphertexts_from_bytes(key.public, data, (2,))
            )
            if max(map(abs, wholes := paillier.signed(key.public, residues))) > 2 * _UNIT**2:
                raise MalformedMessage(f"{name}'s product is impossible.")
            lengths = stacking.lengths_of(own.rados if study.parties[name].labels else own.errors)
            found = np.array(wholes) / _UNIT**2 * np.linalg.norm(lengths) / (lengths + 1e-200)
            cosines[name] = tuple(found.clip(-1, 1).round(2).tolist())
    return Outlined(outline=own.outline, cosines=cosines)


def _whole(rados: Floats) -> Int64s:
    return np.rint(rados * (_UNIT / (np.linalg.norm(rados) or 1))).astype(np.int64)


def _seal(session: Session, receiver: str, record: Record) -> bytes:
    return session.seal_for(receiver, type(record).__name__, encode(record))


def _open(session: Session, sender: str, sealed: bytes, kind: type[S]) -> S:
    return decode(session.open_from(sender, kind.__name__, sealed), kind)
