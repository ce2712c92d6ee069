"""A party's blocks and block rows, for ``rados``, ``drl`` and ``radoboost``."""

from collections.abc import Sequence

import numpy as np

from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Floats, Integers
from fedvrl.errors import PublicInputError, Refusal
from fedvrl.features.terms import CONSTANT, Standardisation, Term
from fedvrl.learning.moments import Moments
from fedvrl.messages.blocks import (
    BlockRules,
    ChooseRules,
    FormBlocks,
    FormedBlocks,
    KeyedTree,
    LockedRados,
    OwnMoments,
    SealedRules,
    ShowOwnMoments,
    ShowRados,
)
from fedvrl.messages.rows import JoinInput
from fedvrl.methods import Need
from fedvrl.rados.blocks import Blocks, Split, blur_strays, grow, spread_of
from fedvrl.rados.matching import keyed, lock
from fedvrl.rados.proportions import node_weights
from fedvrl.rados.rules import apply_rules, choose_rules
from fedvrl.rados.setting import MEAN_RANGE, SCALE, WEIGHT_RANGE, Setting
from fedvrl.records import IntVector, Record

_MOST_BLOCKS = 2000  # bounds the cost of the join, however large the table


class EstimatedLabels(Record):
    """Empty if the proportions said nothing."""

    labels: IntVector


@handles(Need.BLOCKS)
def seal_rules(session: Session, request: ChooseRules) -> SealedRules:
    if not session.is_lead:
        raise Refusal("Only the lead chooses the blocks' rules.")
    rules = choose_rules(session.table.shared, session.study, refine=setting(session).refined)
    return SealedRules(sealed=session.seal_for_all("block rules", BlockRules(rules=rules)))


@handles(Need.BLOCKS)
def form_blocks(session: Session, request: FormBlocks) -> FormedBlocks:
    x, y = encoded(session), _labels(session)
    splits = open_splits(session, request.rules)
    names = [term.column for term in session.features.terms]
    form = _rado_rows if setting(session).published else _completion_rows
    tree, rows = form(session, x, y, splits)
    names += [""] * (rows.shape[1] - len(names))
    terms = [Term(column=name, kind="block", bound=SCALE) for name in names]
    matrix = np.rint(np.clip(rows, -1, 1) * SCALE).astype(np.int64)
    if Need.RADOS | Need.JOIN in session.method.needs and session.is_lead:  # joins to B 1
        matrix, terms = (
            np.column_stack([matrix, np.ones(len(matrix), np.int64)]),
            [*terms, CONSTANT],
        )
    prepared = JoinInput(matrix=matrix, terms=tuple(terms))
    session.keep(prepared)
    return FormedBlocks(rows=len(x), tree=tree, shape=prepared.shape)


@handles(Need.OWN_MOMENTS)
def show_own_moments(session: Session, request: ShowOwnMoments) -> OwnMoments:
    _refuse_if_blind(session)
    return session.recall(OwnMoments)


@handles(Need.OPEN_RADOS)
def show_rados(session: Session, request: ShowRados) -> LockedRados:
    _refuse_if_blind(session)
    names = session.study.names
    keys = [session.key(f"rado locks/{name}") for name in names]
    rows = session.recall(JoinInput).matrix.astype(np.int64)
    return lock(rows, session.recall(_BlockNames).names, keys, names.index(session.name))


class _BlockNames(Record):
    names: tuple[bytes, ...]


def setting(session: Session) -> Setting:
    return Setting.of(session.study, session.method)


def encoded(session: Session) -> Integers:
    """The training rows' terms, unless they are too few to form one block."""
    smallest = session.study.privacy.min_group
    if len(session.table) < smallest:
        raise PublicInputError(
            f"It has fewer training rows than min_group = {smallest}, so it cannot form a block. "
            "Give it more rows, or lower min_group under [privacy]."
        )
    if not session.features.terms and not session.is_lead:
        raise PublicInputError(
            "None of its own columns varies, so it has nothing to add. Check features and ignore "
            "in its section of the study, or leave it out."
        )
    x = session.features.encode(session.table.features)
    for column, term in zip(x.T, session.features.terms, strict=True):
        # Declared bounds keep a number that all but a few rows share, and its sums mark those.
        if term.kind == "numeric":
            counts = np.bincount(np.add(column, term.bound, dtype=np.intp))
            if len(x) - counts.max() < smallest:
                column[:] = 0
    return x


def true_labels(session: Session) -> Integers:
    labels, smallest = session.table.labels, session.study.privacy.min_group
    assert labels is not None
    if not _both_classes(labels, smallest):
        raise PublicInputError(
            f"One class has fewer of its training rows than min_group = {smallest}, and their sum "
            "would be told apart. Give it more rows, or lower min_group under [privacy]."
        )
    return labels


def open_splits(session: Session, sealed: bytes) -> list[Split]:
    rules = session.open_for_all("block rules", sealed, BlockRules).rules
    return apply_rules(session.table.shared, rules)


def grow_keyed(
    session: Session, splits: Sequence[Split], purpose: str, labels: Integers | None = None
) -> tuple[Blocks, KeyedTree]:
    """Blocks by the shared columns; by ``labels`` first, if given."""
    rows = len(session.table) if labels is None else len(labels)
    smallest = max(session.study.privacy.min_group, len(session.table) // _MOST_BLOCKS)
    by_class = [] if labels is None else [Split.of(labels)]
    floors = [session.study.privacy.min_group] * len(by_class) + [smallest] * len(splits)
    return keyed(grow([*by_class, *splits], rows, floors), session.key(f"tokens/{purpose}"))


def _labels(session: Session) -> Integers | None:
    if session.name not in setting(session).unlabelled:
        return true_labels(session)
    if setting(session).labels_rows:
        labels = session.recall(EstimatedLabels).labels
        if _both_classes(labels, session.study.privacy.min_group):
            return labels
    return None


def _both_classes(labels: Integers, smallest: int) -> bool:
    return bool(min(np.sum(labels > 0), np.sum(labels < 0)) >= smallest)


def _in_both_classes(x: Integers, splits: list[Split]) -> tuple[Integers, Integers, list[Split]]:
    """With no label to go on, each row stands in both classes: its blocks are then its bags."""
    twice = [Split(np.tile(split.codes, 2), split.values) for split in splits]
    return np.vstack([x, x]), np.repeat([-1, 1], len(x)), twice


def _completion_rows(
    session: Session, x: Integers, y: Integers | None, splits: list[Split]
) -> tuple[KeyedTree, Floats]:
    """How each block differs from its parent, in standard deviations; the label last."""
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
    session.keep(_BlockNames(names=blocks.names))
    signs = np.rint(blocks.means(y[:, None]))
    signs[0] = 0  # the root mixes the classes
    edges = signs * (blocks.means(x) - scaling.mean) / scaling.spread
    if session.is_lead:
        return tree, blocks.shares()[:, None] * np.hstack([edges, signs])
    if Need.OPEN_RADOS in session.method.needs:
        return tree, edges / MEAN_RANGE
    return tree, blocks.shares()[:, None] * edges


def _refuse_if_blind(session: Session) -> None:
    if session.study.privacy.blind_solve:
        raise Refusal("The study asks for a blind solve, so no rado or moment is shown.")
