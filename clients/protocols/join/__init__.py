"""A party's steps in every hidden join: its matrix, any noise, and the small-group step.

The clear engine's two steps are here too. Each engine that protects has a module of its own.
"""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

import numpy as np

from clients.protocols.join.inputs import JoinInput
from clients.protocols.opening import guarantee_status, own_columns
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.features.terms import (
    CONSTANT,
    WEIGHT,
    Groups,
    JoinDimensions,
    Standardisation,
    WordBytes,
    merge,
)
from fedvrl.join import small_groups
from fedvrl.join.clear import check_bounds, shown_pieces
from fedvrl.join.dp.budget import NoiseBudget
from fedvrl.join.dp.rows import RowScaling
from fedvrl.join.lone_rows import without_lone_rows
from fedvrl.learning.scorer import sharpness
from fedvrl.learning.tasks import Targets, weight_effect, whole_weights
from fedvrl.messages.join import (
    AcceptPlan,
    BeginJoin,
    ClippedRows,
    ClipRows,
    JoinBegun,
    JoinShape,
    NoisyLabel,
    PrepareRows,
    ShowMarks,
    ShowNoise,
    ShowRows,
)
from fedvrl.methods import Need, Solver
from fedvrl.records import BoolMatrix, IntMatrix, Record
from fedvrl.tables.batches import BatchedTable
from fedvrl.tables.matrices import blocks_of, matrix_of
from fedvrl.tables.party import PartyTable

LEADS_ROWS = "lead's rows"
"""The slot in which the lead keeps its matrix after the join, to total it by pattern."""

_CELLS_AT_ONCE = 1 << 23


def keep_input(session: Session, own: JoinInput) -> None:
    """A large partner's blocks stay where they are, unless its process may change."""
    if own.is_large and session.party.workspace is not None:
        session.hold(own)
    else:
        session.keep(own.whole())


@handles
def prepare_rows(session: Session, request: PrepareRows) -> JoinShape:
    if session.method.private:
        raise Refusal("A private run joins clipped rows, and no others.")
    table, features, study = session.rows.sample, session.features, session.study
    width = len(features.terms)
    targets = Targets.of(table, study) if session.is_lead else None
    weighted = session.plan.weighs_moments
    leads = (*targets.terms, *[WEIGHT] * weighted) if targets else ()
    terms = (*features.terms, *leads, CONSTANT)
    narrow = all(term.bound == 1 for term in terms)
    _require_room_to_encrypt(session, len(terms))

    def encoded(batch: PartyTable) -> Integers:
        matrix = np.ones((len(batch), len(terms)), np.int8 if narrow else np.int16)
        step = _CELLS_AT_ONCE // len(terms)
        for start in range(0, len(batch), step):
            rows = batch.features.iloc[start : start + step]
            matrix[start : start + step, :width] = features.encode(rows)
        if targets:  # the lead's table is one batch
            matrix[:, width : width + len(targets.terms)] = targets.matrix
        if WEIGHT in terms and batch.weights is not None:
            matrix[:, -2] = whole_weights(batch.weights, study.privacy.min_group)
        return matrix

    matrix = matrix_of(session.rows, encoded, f"{session.name} encodes its columns")
    word_bytes: WordBytes = 8 if weighted or Need.CIRCUIT in session.method.needs else None
    prepared = JoinInput(matrix=matrix, terms=terms, word_bytes=word_bytes, people=session.people)
    keep_input(session, prepared)
    if not targets:
        return prepared.shape
    of_label = {
        "label_units": targets.units,
        "sharpness": sharpness(table, study),
        "weight_effect": weight_effect(table),
    }
    return prepared.shape.model_copy(update=of_label)


def _require_room_to_encrypt(session: Session, terms: int) -> None:
    if isinstance(rows := session.party.table, BatchedTable):
        session.plan.require_encryptable(session.name, len(rows), terms)


@handles
def clip_rows(session: Session, request: ClipRows) -> ClippedRows:
    told = request.columns
    if set(told) != set(session.study.names) or told[session.name] != own_columns(session):
        raise Refusal("The columns that it was told of are not those of the parties.")
    budget, table = NoiseBudget.of(session.study, request.columns), session.rows
    _require_room_to_encrypt(session, len(terms := budget.terms(session.name)))
    scaling = RowScaling.of(budget, table, session.noise_seed(session.own_key("noise")))
    session.features = budget.features[session.name]
    session.keep(request)
    session.keep(Standardisation(mean=scaling.mean, spread=scaling.spread))
    matrix = matrix_of(table, partial(scaling.matrix, budget), f"{session.name} clips its rows")
    keep_input(session, JoinInput(matrix=matrix, terms=terms))
    seeded, alone = guarantee_status(session)
    label = scaling.label and NoisyLabel(**asdict(scaling.label))
    return ClippedRows(rows=len(table), label=label, seeded=seeded, alone=alone)


@handles
def show_noise(session: Session, request: ShowNoise) -> IntMatrix:
    noise = moment_noise(session, session.study.names.index(session.name))
    assert noise is not None
    return noise


def moment_noise(session: Session, share: int) -> Int64s | None:
    """What an engine adds to Z'Z before it lets any of it go; None in a run without noise.

    Every entry must get share 0 from one party and share 1 from another. A real party draws afresh.
    In a simulation the two follow from the run secret, so that every engine gives one model.
    """
    if session.plan.solver is not Solver.NOISY:
        return None
    budget = NoiseBudget.of(session.study, session.recall(ClipRows).columns)
    return budget.noise(session.noise_seed(session.key(f"noise/{share}")))


class JoinChecks(Record):
    """Each count is over one row of each of ``people``. The checks' values are cell values."""

    people: int
    checks: tuple[small_groups.Check, ...]


class JoinPlan(Record):
    groups: Groups
    outlines: tuple[JoinDimensions, ...]
    left_out: tuple[str, ...] = ()


@handles
def begin_join(session: Session, request: BeginJoin) -> JoinBegun:
    own, links = session.recall(JoinInput), request.links
    min_group = session.study.privacy.min_group
    everybody = links - request.blanks if request.people is None else request.people
    people = everybody if request.counted is None else request.counted
    any_partner = session.plan.any_partner
    most_absent = links * (any_partner or Need.SCORES in session.method.needs)
    if (request.counted is not None) != any_partner or request.absent > most_absent:
        raise Refusal("It was not told of the partners' absence as this run's plan has it.")
    least = min(people, links - request.absent)
    too_many = (links if session.is_lead else least) > len(own.matrix)
    if too_many or not 0 <= people <= everybody <= links - request.blanks:
        raise Refusal(f"It was told of {links} links, which is more than it has rows.")
    exact = session.method.linked and not session.method.private
    if request.merge_small != (exact and not own.opens_no_totals):
        raise Refusal("The small-group step belongs to linked runs without noise, and no other.")
    if request.people is not None and not (exact or Need.SCORES in session.method.needs):
        raise Refusal("In this run a row may be in one link at most.")
    check_bounds(own.matrix, [own.terms[at] for at in own.others])
    checks: tuple[small_groups.Check, ...] = ()
    used = session.is_lead or request.counted != 0  # or else it accepts only a plan without it
    if session.method.linked and used:
        session.consent.check_links(people)
    if exact and used and people < 2 * min_group:
        raise Refusal(f"{people} links are too few for min_group = {min_group}.")
    if request.merge_small and used:
        checks = small_groups.needed_checks(
            own.matrix, own.terms, people, min_group, label=any_partner
        )
    session.keep(JoinChecks(people=people, checks=checks))
    session.keep(request)
    bounds = tuple(term.bound for term in own.terms)
    outline = JoinDimensions(
        links=links,
        rows=len(own.matrix),
        bounds=bounds,
        word_bytes=own.word_bytes,
        people=request.people,
        blanks=request.blanks,
        absent=request.absent,
        bits=own.bits,
    )
    return JoinBegun(
        outline=session.seal_for_all(f"outline/{session.name}", outline),
        checked=tuple(check.term for check in checks),
        members=small_groups.members(_marks_of_people(session), own.terms, checks, min_group),
    )


@handles
def accept_plan(session: Session, request: AcceptPlan) -> None:
    begun, names = session.recall(JoinChecks), session.study.names
    checked = [check.term for check in begun.checks]
    if request.left_out and not (
        session.plan.any_partner and set(request.left_out) < set(names[1:])
    ):
        raise Refusal("Only some of several partners can be left out of a model.")
    if session.name in request.left_out:
        if request.groups:
            raise MalformedMessage("A partner that is left out keeps none of its terms.")
    elif session.recall(BeginJoin).counted == 0:
        raise Refusal("It was told that it has no links, and yet is not left out of the model.")
    else:
        small_groups.check_groups(request.groups, session.recall(JoinInput).terms, checked)
    if set(request.outlines) != set(names):
        raise MalformedMessage("The plan of the join does not have one outline for each party.")
    outlines = tuple(
        session.open_for_all(f"outline/{name}", request.outlines[name], JoinDimensions)
        for name in names
    )
    told = session.recall(BeginJoin)
    counts = told.links, told.people, told.blanks, told.absent
    if any((each.links, each.people, each.blanks, each.absent) != counts for each in outlines):
        raise Refusal("The parties were told different numbers of links.")
    session.keep(JoinPlan(groups=request.groups, outlines=outlines, left_out=request.left_out))
    if request.groups and told.merge_small and Need.MOMENTS in session.method.needs:
        own, least = session.recall(JoinInput), session.study.privacy.min_group
        width = len(own.shape.feature_terms)
        matrix = without_lone_rows(own.matrix, request.groups, width, least, own.people)
        if matrix is not own.matrix:
            keep_input(session, own := own.model_copy(update={"matrix": matrix}))
        if session.is_lead and session.plan.any_partner:
            session.keep(own, LEADS_ROWS)


def _marks_of_people(session: Session) -> Iterator[Bools]:
    """Of each person's first row, in batches."""
    own, checks = session.recall(JoinInput), session.recall(JoinChecks).checks
    if not checks:
        return
    if own.people is None:
        yield from (small_groups.marks(b, checks) for b in blocks_of(own.matrix, _CELLS_AT_ONCE))
        return
    firsts = np.unique(own.people, return_index=True)[1]
    for rows in np.array_split(firsts, 1 + len(firsts) * len(own.terms) // _CELLS_AT_ONCE):
        yield own_marks(session, rows)


def own_marks(session: Session, rows: slice | Int64s = slice(None)) -> Bools:
    """Shape (rows, checks): the rows that each small-group check counts."""
    own, checks = session.recall(JoinInput), session.recall(JoinChecks).checks
    if own.people is None or not session.is_lead or session.recall(BeginJoin).people is None:
        return small_groups.marks(own.matrix[rows], checks)
    return small_groups.marks_by_person(own.matrix[:], own.terms, checks, own.people)[rows]


def own_rows(session: Session, rows: slice = slice(None)) -> Integers:
    """The matrix to join, once its small groups are merged."""
    return merge(session.recall(JoinInput).rows(rows), session.recall(JoinPlan).groups)


@handles
def show_marks(session: Session, request: ShowMarks) -> BoolMatrix:
    return own_marks(session, _shown(session, request.piece))


@handles
def show_rows(session: Session, request: ShowRows) -> IntMatrix:
    return own_rows(session, _shown(session, request.piece))


def _shown(session: Session, piece: int) -> slice:
    own = session.recall(JoinInput)
    if piece >= len(pieces := shown_pieces(len(own.matrix), len(own.terms))):
        raise Refusal(f"Its matrix has {len(pieces)} pieces, and no other.")
    return pieces[piece]
