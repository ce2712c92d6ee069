"""A party's steps in the linkage-free methods: its blocks, its labels, and its noisy release."""

from collections.abc import Sequence

import numpy as np

from clients.party import log
from clients.protocols.blind import own_weights
from clients.protocols.join.inputs import JoinInput
from clients.protocols.models import MergedTerms
from clients.protocols.opening import guarantee_status, own_columns, private_key, relayed_key
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.crypto.paillier import arithmetic as paillier
from fedvrl.crypto.paillier.modular import limb_count
from fedvrl.crypto.paillier.powers import weighted_sums
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.features.terms import CONSTANT, Standardisation, Term, merge
from fedvrl.learning.moments import Moments
from fedvrl.messages.opening import PublishedKey
from fedvrl.messages.rados import (
    AcceptWeights,
    ApplyWeights,
    BlockRules,
    ChooseRules,
    ClearWeights,
    DecryptOperator,
    DescribeScore,
    EncryptWeights,
    FormBags,
    FormBlocks,
    FormedBags,
    FormedBlocks,
    NoisyRelease,
    ReleaseSums,
    ShowOwnMoments,
    ShowRados,
    ShowWeights,
    UnmaskOperator,
)
from fedvrl.methods import Need
from fedvrl.rados.blocks import (
    MEAN_RANGE,
    SCALE,
    WEIGHT_RANGE,
    Blocks,
    Setting,
    Split,
    apply_rule,
    blur_strays,
    choose_rules,
    grow,
    has_both_classes,
    spread_of,
)
from fedvrl.rados.calibration import ScorePart
from fedvrl.rados.completion import OwnMoments
from fedvrl.rados.dp_release import Design
from fedvrl.rados.matching import KeyedTree, LockedRados, keyed, lock
from fedvrl.rados.near_twins import without_near_twins
from fedvrl.rados.proportions import alternating_mean_map, labels_from_operator, node_weights
from fedvrl.records import FloatVector, IntMatrix, IntVector, Record

_MOST_BLOCKS = 2000  # bounds the cost of the join, however large the table


class EstimatedLabels(Record):
    """Empty if the proportions said nothing."""

    labels: IntVector
    operator: FloatVector


@handles
def seal_rules(session: Session, request: ChooseRules) -> bytes:
    rules = choose_rules(session.in_blocks.shared, session.study, refine=setting(session).refined)
    return session.seal_for_all("block rules", BlockRules(rules=rules))


@handles
def form_blocks(session: Session, request: FormBlocks) -> FormedBlocks:
    x, y = encoded(session), _labels(session)
    if len(x) < len(session.rows):
        log.warning(
            "%s forms its rados from a random %s of its people.", session.name, f"{len(x):,}"
        )
    splits = open_splits(session, request.rules)
    names = [term.column for term in session.features.terms]
    form = _rado_rows if setting(session).published else _completion_rows
    tree, rows = form(session, x, y, splits)
    names += [""] * (rows.shape[1] - len(names))
    terms = [Term(column=name, kind="block", bound=SCALE) for name in names]
    matrix = np.rint(np.clip(rows, -1, 1) * SCALE).astype(np.int64)
    if Need.RADOS | Need.JOIN in session.method.needs and session.is_lead:  # joins to B 1
        matrix = np.pad(matrix, ((0, 0), (0, 1)), constant_values=1)
        terms.append(CONSTANT)
    prepared = JoinInput(matrix=matrix, terms=tuple(terms))
    session.keep(prepared)
    return FormedBlocks(rows=len(x), tree=tree, shape=prepared.shape)


@handles
def show_own_moments(session: Session, request: ShowOwnMoments) -> OwnMoments:
    return session.recall(OwnMoments)


@handles
def show_rados(session: Session, request: ShowRados) -> LockedRados:
    names = session.study.names
    keys = [session.key(f"rado locks/{name}") for name in names]
    rows = session.recall(JoinInput).matrix[:].astype(np.int64)
    return lock(rows, session.recall(_OwnBlocks).names, keys, names.index(session.name))


@handles
def describe_score(session: Session, request: DescribeScore) -> ScorePart:
    x, kept, weights = encoded(session), session.recall(_OwnBlocks), request.weights
    if weights is None:
        weights = own_weights(session, request.shares).ravel()
    if len(weights) != x.shape[1]:
        raise MalformedMessage("The model does not have one weight for each of its terms.")
    scaled, intercept = session.recall(Standardisation).undo(weights, 0.0)
    scores = np.resize(x @ scaled + intercept, len(kept.members))  # a row may be in both classes
    blocks = Blocks(kept.names, kept.parents, np.zeros(len(kept.names), bool), kept.members)
    estimated = None
    if session.has(EstimatedLabels):
        estimated = float(session.recall(EstimatedLabels).operator @ weights)
    return ScorePart.of(scores, blocks, kept.labels, session.key("score sketch"), estimated)


class _OwnBlocks(Record):
    names: tuple[bytes, ...]
    parents: IntVector
    members: IntVector
    labels: IntVector


def setting(session: Session) -> Setting:
    return Setting.of(session.study, session.method)


def encoded(session: Session) -> Integers:
    """The training rows' terms, unless they cannot form blocks."""
    session.plan.require_blocks(session.in_blocks, session.features)
    smallest = session.study.privacy.min_group
    x = session.features.encode(session.in_blocks.features)
    for column, term in zip(x.T, session.features.terms, strict=True):
        # Declared bounds keep a number that all but a few rows share, and its sums mark those.
        if term.kind == "numeric":
            counts = np.bincount(np.add(column, term.bound, dtype=np.intp))
            if len(x) - counts.max() < smallest:
                column[:] = 0
    return x


def open_splits(session: Session, sealed: bytes) -> list[Split]:
    rules = session.open_for_all("block rules", sealed, BlockRules).rules
    return [apply_rule(session.in_blocks.shared, rule) for rule in rules]


def grow_keyed(
    session: Session, splits: Sequence[Split], purpose: str, labels: Integers | None = None
) -> tuple[Blocks, KeyedTree]:
    """Blocks by the shared columns; by ``labels`` first, if given."""
    rows = len(session.in_blocks) if labels is None else len(labels)
    smallest = max(session.study.privacy.min_group, len(session.in_blocks) // _MOST_BLOCKS)
    by_class = [] if labels is None else [Split.of(labels)]
    floors = [session.study.privacy.min_group] * len(by_class) + [smallest] * len(splits)
    return keyed(grow([*by_class, *splits], rows, floors), session.key(f"tokens/{purpose}"))


def _labels(session: Session) -> Integers | None:
    if session.name not in setting(session).unlabelled:
        return session.in_blocks.labels
    if setting(session).labels_rows:
        labels = session.recall(EstimatedLabels).labels
        if has_both_classes(labels, session.study.privacy.min_group):
            return labels
    return None


def _in_both_classes(x: Integers, splits: list[Split]) -> tuple[Integers, Integers, list[Split]]:
    """With no label to go on, each row stands in both classes: its blocks are then its bags."""
    twice = [Split(np.tile(split.codes, 2), split.values) for split in splits]
    return np.vstack([x, x]), np.repeat([-1, 1], len(x)), twice


def _completion_rows(
    session: Session, x: Integers, y: Integers | None, splits: list[Split]
) -> tuple[KeyedTree, Floats]:
    """How each block differs from its parent, in standard deviations; the label last."""
    if ShowOwnMoments.serving.is_part_of(session.plan):
        groups = without_near_twins(x, session.features.terms, y, session.study.privacy.min_group)
        session.keep(MergedTerms(groups=groups))
        x = merge(x, groups)
    by_class = setting(session).by_class
    if by_class and y is None:
        x, y, splits = _in_both_classes(x, splits)
    columns = x if y is None else np.column_stack([x, y.astype(x.dtype)])
    blocks, tree = grow_keyed(session, splits, "blocks", y if by_class else None)
    own = Moments.of(_without_strays(session, blocks, columns), np.zeros(len(columns)))
    session.keep(OwnMoments(mean=own.mean, covariance=own.covariance))
    rows = blocks.rows(columns) / spread_of(np.diag(own.covariance))
    if session.is_lead and setting(session).joins_weights:
        assert y is not None
        weights = node_weights(blocks, x, y, "laplacian") / np.sqrt(blocks.shares())
        rows = np.column_stack([rows, weights / WEIGHT_RANGE])
    return tree, rows


def _without_strays(session: Session, blocks: Blocks, columns: Integers) -> Floats | Integers:
    """The lead's own moments hold the shared columns, and must not undo the pooling."""
    result: Floats | Integers = columns
    names = np.array([term.column for term in session.features.terms])
    for name in session.study.shared:
        if len(terms := np.flatnonzero(names == name)):
            exact = columns[:, terms].astype(np.float64)
            blurred = blur_strays(blocks, exact, session.study.privacy.min_group)
            if (blurred != exact).any():
                result = result.astype(np.float64, copy=False)
                result[:, terms] = blurred
    return result


def _rado_rows(
    session: Session, x: Integers, y: Integers | None, splits: list[Split]
) -> tuple[KeyedTree, Floats]:
    """Each block's sum of standardised edges, divided by the party's number of rows.

    The lead adds the edge of a constant 1: the block's signed share. In ``radoboost`` the others
    give mean edges, which the coordinator rescales to that share.
    """
    scaling = Standardisation(mean=x.mean(axis=0), spread=spread_of(x.var(axis=0)))
    session.keep(scaling)
    if y is None:
        x, y, splits = _in_both_classes(x, splits)
    blocks, tree = grow_keyed(session, splits, "blocks", y)
    session.keep(
        _OwnBlocks(
            names=blocks.names,
            parents=blocks.parents,
            members=blocks.members,
            labels=y.astype(np.int64),
        )
    )
    signs = np.rint(blocks.means(y[:, None]))
    signs[0] = 0  # the root mixes the classes
    edges = signs * (blocks.means(x) - scaling.mean) / scaling.spread
    if session.is_lead:
        return tree, blocks.shares()[:, None] * np.hstack([edges, signs])
    if Need.OPEN_RADOS in session.method.needs:
        return tree, edges / MEAN_RANGE
    return tree, blocks.shares()[:, None] * edges


# A party without labels gets its mean operator, and labels its own rows with it. The operator is a
# weighted sum of its bag means. The lead's weights come encrypted, the party forms the sum and
# masks it, and the lead decrypts what it cannot read.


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


@handles
def form_bags(session: Session, request: FormBags) -> FormedBags:
    own = setting(session)
    if not (session.is_lead or session.name in own.unlabelled):
        raise Refusal("The study gives it no part in learning labels from proportions.")
    x = encoded(session)
    bags, tree = grow_keyed(session, open_splits(session, request.rules), "bags")
    if session.is_lead:
        y = session.in_blocks.labels
        assert y is not None
        weights = _fixed(node_weights(bags, x, y, own.estimator))
        proportions = np.clip((1 + bags.means(y[:, None])[:, 0]) / 2, 0, 1)
        session.keep(LeadBags(weights=weights, proportions=proportions, count=len(bags.leaves)))
    else:
        means = bags.means(x) / spread_of(x.var(axis=0))
        steps = np.column_stack([means - means[bags.parents], np.arange(len(bags)) == 0])
        session.keep(OwnBags(steps=_fixed(steps), parents=bags.parents, members=bags.members))
    return FormedBags(tree=tree, columns=x.shape[1])


@handles
def encrypt_weights(session: Session, request: EncryptWeights) -> bytes:
    weights = session.recall(LeadBags).weights
    encryptor = paillier.Encryptor(private_key(session, "proportions"), len(weights))
    return encryptor.encrypt(weights.tolist()).tobytes()


@handles
def apply_weights(session: Session, request: ApplyWeights) -> bytes:
    steps = session.recall(OwnBags).steps
    key = relayed_key(session, "proportions", session.study.lead, request.key)
    weights = paillier.ciphertexts_from_bytes(key, request.ciphertexts, (len(steps),))
    operator = weighted_sums(key, weights, steps, f"{session.name} weighs its bags")
    masked, masks = paillier.mask(key, operator)
    session.keep(OperatorMasks(key=request.key, masks=paillier.residues_to_bytes(key, masks)))
    return session.seal_for(session.study.lead, _OPERATOR, masked.tobytes())


@handles
def decrypt_operator(session: Session, request: DecryptOperator) -> bytes:
    if request.party not in setting(session).unlabelled:
        raise Refusal("Only a party without labels gets a mean operator.")
    key = private_key(session, "proportions")
    data = session.open_from(request.party, _OPERATOR, request.sealed)
    sums = len(data) // (8 * limb_count(key.public.square))
    if min(request.bags, session.recall(LeadBags).count) <= sums:
        session.consent.check_proportions()
    masked = paillier.ciphertexts_from_bytes(key.public, data, (sums,))
    return paillier.residues_to_bytes(key.public, paillier.decrypt(key, masked))


@handles
def unmask_operator(session: Session, request: UnmaskOperator) -> None:
    kept, count = session.recall(OperatorMasks), session.recall(OwnBags).steps.shape[1]
    key = relayed_key(session, "proportions", session.study.lead, kept.key)
    residues, masks = (
        paillier.residues_from_bytes(key, data, count) for data in (request.residues, kept.masks)
    )
    return _label_rows(session, paillier.unmask(key, residues, masks))


@handles
def show_weights(session: Session, request: ShowWeights) -> ClearWeights:
    session.consent.check_proportions()
    bags = session.recall(LeadBags)
    return ClearWeights(weights=bags.weights, proportions=bags.proportions)


@handles
def accept_weights(session: Session, request: AcceptWeights) -> None:
    steps = session.recall(OwnBags).steps
    if not len(request.weights) == len(request.proportions) == len(steps):
        raise MalformedMessage("There is not one weight and one proportion for each of its bags.")
    sums = (request.weights.astype(object) @ steps.astype(object)).tolist()
    alternating = setting(session).estimator == "alternating"
    return _label_rows(session, sums, request.proportions if alternating else None)


def _label_rows(session: Session, sums: list[int], proportions: Floats | None = None) -> None:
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
    session.keep(EstimatedLabels(labels=labels, operator=operator))


def _fixed(values: Floats) -> Int64s:
    return np.rint(values * SCALE).astype(np.int64)


@handles
def release_sums(session: Session, request: ReleaseSums) -> NoisyRelease:
    """Served once a run. On a real node ``clients.policy.accounts`` charges it before it leaves."""
    design = Design.of(session.study, session.name, own_columns(session))
    session.features = design.features
    seeded, alone = guarantee_status(session)
    seed = session.noise_seed(session.own_key("noise"))
    return NoisyRelease(values=design.release(session.rows, seed), seeded=seeded, alone=alone)
