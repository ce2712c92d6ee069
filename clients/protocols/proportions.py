"""A party without labels gets its mean operator, and labels its own rows with it.

The operator is a weighted sum of its bag means. The lead's weights come encrypted, the party
forms the sum and masks it, and the lead decrypts what it cannot read.
"""

import numpy as np

from clients.protocols.blocks import (
    EstimatedLabels,
    encoded,
    grow_keyed,
    open_splits,
    setting,
    true_labels,
)
from clients.protocols.paillier_keys import private_key, relayed_key
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.paillier import arithmetic as paillier
from fedvrl.crypto.paillier.modular import limb_count
from fedvrl.crypto.paillier.multiexp import weighted_sums
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.messages.paillier_keys import Decrypted, PublishedKey
from fedvrl.messages.payload import Done
from fedvrl.messages.proportions import (
    AcceptWeights,
    ApplyWeights,
    ClearWeights,
    DecryptOperator,
    EncryptedWeights,
    EncryptWeights,
    FormBags,
    FormedBags,
    MaskedOperator,
    ShowWeights,
    UnmaskOperator,
)
from fedvrl.methods import CLEAR, Need
from fedvrl.rados.blocks import spread_of
from fedvrl.rados.proportions import alternating_mean_map, labels_from_operator, node_weights
from fedvrl.rados.setting import SCALE
from fedvrl.records import FloatVector, IntMatrix, IntVector, Record

_OPERATOR = "mean operator"


class LeadBags(Record):
    """Kept; it leaves the lead as it is only on the clear engine."""

    weights: IntVector
    proportions: FloatVector
    count: int


class OwnBags(Record):
    """``steps`` are the bag means less their parents', then a 1 at the root."""

    steps: IntMatrix
    parents: IntVector
    members: IntVector


class OperatorMasks(Record):
    key: PublishedKey
    masks: bytes


@handles(Need.BLOCKS)
def form_bags(session: Session, request: FormBags) -> FormedBags:
    own = setting(session)
    if not own.labels_rows or not (session.is_lead or session.name in own.unlabelled):
        raise Refusal("The study gives it no part in learning labels from proportions.")
    x = encoded(session)
    bags, tree = grow_keyed(session, open_splits(session, request.rules), "bags")
    if session.is_lead:
        y = true_labels(session)
        weights = _fixed(node_weights(bags, x, y, own.estimator))
        proportions = np.clip((1 + bags.means(y[:, None])[:, 0]) / 2, 0, 1)
        session.keep(LeadBags(weights=weights, proportions=proportions, count=len(bags.leaves)))
    else:
        means = bags.means(x) / spread_of(x.var(axis=0))
        steps = np.column_stack([means - means[bags.parents], np.arange(len(bags)) == 0])
        session.keep(OwnBags(steps=_fixed(steps), parents=bags.parents, members=bags.members))
    return FormedBags(tree=tree, columns=x.shape[1])


@handles(Need.RADOS)
def encrypt_weights(session: Session, request: EncryptWeights) -> EncryptedWeights:
    weights = session.recall(LeadBags).weights
    encryptor = paillier.Encryptor(private_key(session, "proportions"), len(weights))
    return EncryptedWeights(ciphertexts=encryptor.encrypt(weights.tolist()).tobytes())


@handles(Need.RADOS)
def apply_weights(session: Session, request: ApplyWeights) -> MaskedOperator:
    steps = session.recall(OwnBags).steps
    key = relayed_key(session, "proportions", session.study.lead, request.key)
    weights = paillier.ciphertexts_from_bytes(key, request.ciphertexts, (len(steps),))
    operator = weighted_sums(key, weights, steps, f"{session.name} weighs its bags")
    masked, masks = paillier.mask(key, operator)
    session.keep(OperatorMasks(key=request.key, masks=paillier.residues_to_bytes(key, masks)))
    return MaskedOperator(sealed=session.seal_for(session.study.lead, _OPERATOR, masked.tobytes()))


@handles(Need.RADOS, once_for=lambda request: request.party)
def decrypt_operator(session: Session, request: DecryptOperator) -> Decrypted:
    if request.party not in setting(session).unlabelled:
        raise Refusal("Only a party without labels gets a mean operator.")
    key = private_key(session, "proportions")
    data = session.open_from(request.party, _OPERATOR, request.sealed)
    sums = len(data) // (8 * limb_count(key.public.square))
    if min(request.bags, session.recall(LeadBags).count) <= sums:
        session.consent.check_proportions()
    masked = paillier.ciphertexts_from_bytes(key.public, data, (sums,))
    return Decrypted(residues=paillier.residues_to_bytes(key.public, paillier.decrypt(key, masked)))


@handles(Need.RADOS)
def unmask_operator(session: Session, request: UnmaskOperator) -> Done:
    kept, count = session.recall(OperatorMasks), session.recall(OwnBags).steps.shape[1]
    key = relayed_key(session, "proportions", session.study.lead, kept.key)
    residues, masks = (
        paillier.residues_from_bytes(key, data, count) for data in (request.residues, kept.masks)
    )
    return _label_rows(session, paillier.unmask(key, residues, masks))


@handles(Need.BLOCKS, engine=CLEAR)
def show_weights(session: Session, request: ShowWeights) -> ClearWeights:
    session.consent.check_proportions()
    bags = session.recall(LeadBags)
    return ClearWeights(weights=bags.weights, proportions=bags.proportions)


@handles(Need.BLOCKS, engine=CLEAR)
def accept_weights(session: Session, request: AcceptWeights) -> Done:
    steps = session.recall(OwnBags).steps
    if not len(request.weights) == len(request.proportions) == len(steps):
        raise MalformedMessage("There is not one weight and one proportion for each of its bags.")
    sums = (request.weights.astype(object) @ steps.astype(object)).tolist()
    alternating = setting(session).estimator == "alternating"
    return _label_rows(session, sums, request.proportions if alternating else None)


def _label_rows(session: Session, sums: list[int], proportions: Floats | None = None) -> Done:
    """``sums`` are the mean operator of the standardised columns, and last that of a constant."""
    if abs(sums[-1]) > SCALE**2:
        raise MalformedMessage("The mean operator is impossible: it was changed on its way.")
    operator = np.array([value / SCALE**2 for value in sums[:-1]])
    labels = np.zeros(0, np.int64)
    if operator.any():
        x = encoded(session)
        z = (x - x.mean(axis=0)) / spread_of(x.var(axis=0))
        if proportions is None:
            labels = labels_from_operator(z, operator, (1 + sums[-1] / SCALE**2) / 2)
        else:
            bags = session.recall(OwnBags)
            nearest = np.arange(len(proportions))  # each bag's nearest ancestor that matched
            for node in np.flatnonzero(proportions < 0):
                nearest[node] = nearest[bags.parents[node]]
            labels = alternating_mean_map(z, nearest[bags.members], proportions, operator)
    session.keep(EstimatedLabels(labels=labels))
    return Done()


def _fixed(values: Floats) -> Int64s:
    return np.rint(values * SCALE).astype(np.int64)
