"""A party's steps in an evaluation on shares, which opens no row's score and no link."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clients.assessment import is_enough, noisy_figures, own_figures, own_leaks
from clients.party import Party, log
from clients.protocols.circuit import install, opened_by
from clients.protocols.join import JoinPlan, keep_input
from clients.protocols.join.inputs import JoinInput
from clients.protocols.join.shares import table_inputs
from clients.protocols.matching import KeptOtherSide, KeptPeople, first_rows
from clients.protocols.models import scored_parts
from clients.protocols.oblivious import join_inputs
from clients.protocols.scoring import accept_ticket
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Integers
from fedvrl.crypto.sharing.program import Listing
from fedvrl.errors import FedvrlError, Refusal
from fedvrl.evaluation import leaks
from fedvrl.evaluation.assessor import OwnModels, own_models
from fedvrl.evaluation.columns import ColumnSet, column_sets, redrawn, with_columns
from fedvrl.evaluation.on_shares.between_two import evaluation_schedule
from fedvrl.evaluation.on_shares.circuit import (
    EVALUATING,
    WORD_BYTES,
    draw_noise,
    evaluation_program,
    stored_shapes,
)
from fedvrl.evaluation.on_shares.design import COLUMN, EvaluationDesign, Removal, stored_prefix
from fedvrl.evaluation.on_shares.figures import OpenedFigures
from fedvrl.evaluation.on_shares.inputs import KnownScores, LeadView, tamed
from fedvrl.evaluation.promotion import objection
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.joint import Scoring, in_steps
from fedvrl.learning.parts import ModelPart
from fedvrl.learning.tasks import task_named
from fedvrl.learning.trees.model import TreePart
from fedvrl.messages.evaluation import (
    HeldOutFigures,
    ListColumns,
    ModelColumns,
    NameLeaks,
    OwnSizes,
    PlanEvaluation,
    PrepareColumns,
    PreparedColumns,
    ReportFigures,
    ScoreOwnModels,
    ValuedColumns,
)
from fedvrl.messages.scoring import OpenScoring, ScoringTicket
from fedvrl.records import FloatMatrix, Record
from fedvrl.spool import Kept, Spool
from fedvrl.tables.batches import BatchedTable, not_held_out
from fedvrl.tables.party import PartyTable
from fedvrl.tall import Tall
from fedvrl.workers import in_threads

_VIEW = "lead's view"
_TRIED_ROWS = 100


class OwnScores(Record):
    """Kept by the lead: each of its own models' scores of the held-out rows."""

    scores: dict[str, FloatMatrix]


class _Block(NamedTuple):
    columns: Integers
    are_cuts: bool = False


@handles
def score_own_models(session: Session, request: ScoreOwnModels) -> OwnSizes:
    study, table = session.study, session.table
    if not is_enough(LabelledRows.of(task_named(study.task), table), study.privacy.min_group):
        return OwnSizes()
    own = own_models(study, _training(session), table)
    scores = {name: each.reshape(len(table), -1) for name, each in own.scores.items()}
    session.keep(OwnScores(scores=scores))
    view = _view(session)
    sizes = OwnSizes(
        outputs=view.outputs,
        depth=view.depth,
        ties=view.ties,
        rivals=len(scores),
        groups=view.group_counts,
    )
    session.keep(sizes)
    return sizes


@handles
def list_columns(session: Session, request: ListColumns) -> ValuedColumns:
    return session.recall(ValuedColumns)


@handles
def prepare_columns(session: Session, request: PrepareColumns) -> PreparedColumns:
    parts, study = scored_parts(session), session.study
    if any(isinstance(part.joint, TreePart) for part in parts):  # its rows are dealt, not a score
        session.consent.check_trees(session.plan.engine)
    if not session.is_lead:
        rows = accept_ticket(session, request.ticket, parts).rows
        numbers = sum(part.joint.outputs for part in parts)
        session.consent.charge_evaluation(session.hello, max(1, rows) * max(1, numbers))
    table, blanks = session.rows, int(not session.is_lead)
    frame = table.sample.features
    allowed = request.value_columns and session.consent.reveal_value and not session.is_lead
    session.keep(ValuedColumns(allowed=allowed, sets=column_sets(frame) if allowed else ()))
    probes = [] if session.is_lead else leaks.probes(study, session.name, frame)
    blocks, models = _model_columns(session, parts, table.sample)
    joined = _side_by_side(blocks + [_Block(probe.values[:, None]) for probe in probes], blanks)

    def of_batch(batch: PartyTable) -> JoinInput:
        blocks = _model_columns(session, parts, batch, models)[0]
        return _side_by_side(blocks + [_Block(p.of(batch.features)[:, None]) for p in probes], 0)

    if isinstance(table, BatchedTable):
        joined = _stacked(in_threads(of_batch, table.batches()), joined)
    keep_input(session, joined)
    prepared = PreparedColumns(
        rows=len(joined.matrix),
        models=tuple(models),
        probes=tuple(probe.kind for probe in probes),
        bits=joined.bits,
    )
    session.keep(prepared)
    return prepared


def _model_columns(
    session: Session,
    parts: list[ModelPart],
    table: PartyTable,
    settled: Sequence[ModelColumns] = (),
) -> tuple[list[_Block], list[ModelColumns]]:
    """A mark, each model's columns, and then those of the removals.

    Which of its columns a removal replaces is ``settled`` on the sample, for all the batches.
    """
    study, steps = session.study, session.recall(ScoringTicket).steps
    blocks, replacing = [_Block(np.ones((len(table), 1), np.int8))], list[_Block]()
    models = list[ModelColumns]()
    for number, (part, step) in enumerate(zip(parts, steps, strict=True)):
        asked, joint = Scoring(task_named(study.task), study.names[1:], step, 0), part.joint
        unseen, are_cuts = joint.inputs(table, unseen=True), isinstance(joint, TreePart)
        blocks.append(_Block(own := joint.circuit_columns(unseen, asked, session.name), are_cuts))
        is_valued = number < len(session.recall(OpenScoring).models)  # no champion is
        removals = list[Removal]()
        for removal, other in (
            _removals(session, part, asked, table, unseen, own) if is_valued else ()
        ):
            removals.append(settled[number].removals[len(removals)] if settled else removal)
            replacing.append(_Block(other[:, list(removals[-1].places)], are_cuts))
        models.append(
            ModelColumns(
                kind=getattr(joint, "kind", None),
                layout=joint.circuit_layout(),
                any_partner=part.any_partner,
                left_out=tuple(map(study.names.index, part.left_out)),
                width=own.shape[1],
                removals=tuple(removals),
            )
        )
    return blocks + replacing, models


def _stacked(batches: Iterable[JoinInput], like: JoinInput) -> JoinInput:
    """A large partner's rows, and then the blank one with which ``like`` ends."""
    spool, cuts = Spool(), list[Kept]()

    def numbers() -> Iterator[Integers]:
        for batch in batches:
            cuts.extend([] if batch.packed is None else [spool.keep(batch.packed[:])])
            yield batch.matrix[:]
        yield like.matrix[-1:].copy()

    both = {"matrix": Tall.of(numbers())}
    if like.packed is not None:
        both["packed"] = Tall.of(own[:] for own in (*cuts, like.packed[-1:].copy()))
    return like.model_copy(update=both)


def _side_by_side(blocks: list[_Block], blanks: int) -> JoinInput:
    numbers = np.hstack([each.columns for each in blocks if not each.are_cuts], dtype=np.int32)
    cuts = [each.columns for each in blocks if each.are_cuts]
    is_cut = [each.are_cuts for each in blocks for _ in each.columns.T]
    padding = (0, blanks), (0, 0)
    return JoinInput(
        matrix=np.pad(np.clip(numbers, -COLUMN.bound, COLUMN.bound), padding),
        terms=(COLUMN,) * len(is_cut),
        word_bytes=WORD_BYTES,
        opens_no_totals=True,
        bits=tuple(np.flatnonzero(is_cut).tolist()),
        packed=np.pad(np.packbits(np.hstack(cuts), axis=1), padding) if cuts else None,
    )


def _removals(
    session: Session,
    part: ModelPart,
    asked: Scoring,
    table: PartyTable,
    frame: pd.DataFrame,
    own: Integers,
) -> Iterator[tuple[Removal, Integers]]:
    """Each way to take something of a partner's away, and what its ``own`` columns then are."""
    study = session.study
    place = study.names.index(session.name)

    def without(columns: ColumnSet) -> Integers:
        drawn = with_columns(frame, redrawn(table, columns, study.seed, session.rows.sample))
        return part.joint.circuit_columns(drawn, asked, session.name)

    if place and part.any_partner:
        yield Removal(party=place, places=(), whole=True), own
    elif place and len(study.names) > 2:
        every = tuple(range(own.shape[1]))
        yield Removal(party=place, places=every, whole=True), without(tuple(table.features.columns))
    for columns in session.recall(ValuedColumns).sets:
        changed = np.flatnonzero(((other := without(columns)) != own).any(axis=0))
        yield Removal(party=place, places=tuple(changed.tolist())), other


@handles
def plan_evaluation(session: Session, request: PlanEvaluation) -> None:
    """Accept the design if it agrees with its own study and models, and with the sealed sizes."""
    design, study = request.design, session.study
    place, rows = study.names.index(session.name), session.recall(ScoringTicket).rows
    told = [(m.kind, m.layout, m.widths[place : place + 1], m.of(place)) for m in design.models]
    own = [
        (m.kind, m.layout, (m.width,), m.removals) for m in session.recall(PreparedColumns).models
    ]
    sizes = OwnSizes(**design.model_dump(include=set(OwnSizes.model_fields)))
    if (
        told != own
        or design.probes[place : place + 1] != (session.recall(PreparedColumns).probes,)
        or design.rows != rows
        or not _is_of_the_join(session, design)
        or (design.task, design.min_group) != (study.task, study.privacy.min_group)
        or len(design.groups) > len(study.groups)
        or (session.is_lead and sizes != session.recall(OwnSizes))
    ):
        raise Refusal("The plan of the evaluation is not that of the table which was joined.")
    session.keep(design)
    if design.lists and not session.is_lead:
        session.keep(design.lists)


def _is_of_the_join(session: Session, design: EvaluationDesign) -> bool:
    if not session.study.coordinator:
        outlines = session.recall(JoinPlan).outlines
        terms, lead = [len(outline.bounds) for outline in outlines], outlines[0]
        return design.terms == terms and design.rows == lead.links == lead.rows
    own = len(first_rows(session.recall(KeptPeople).people))
    other = session.recall(KeptOtherSide).people
    sizes = (design.rows, own, other) if session.is_lead else (design.rows, other, own)
    lists = design.lists
    return lists is not None and (lists.rows, lists.people, lists.partner_people) == sizes


@handles
def report_figures(session: Session, request: ReportFigures) -> HeldOutFigures:
    study, models = session.study, session.recall(OpenScoring).models
    opened = None
    if session.has(EvaluationDesign):
        design = session.recall(EvaluationDesign)
        opened = OpenedFigures(design, _view(session), opened_by(session, EVALUATING))
    if opened and opened.enough_linked:
        figures = noisy_figures(study, opened, request.own, models, request.columns)
        leaking = own_leaks(study, _training(session)) + figures.leaks
        figures = figures.model_copy(
            update={"leaks": leaking, "objections": _judge(session, opened)}
        )
    else:
        table = session.party.table.in_memory()
        held_out = table.take(table.held_out)
        figures = own_figures(study, _training(session), held_out, request.own, models)
    session.end()
    return figures


@handles
def name_leaks(session: Session, request: NameLeaks) -> tuple[leaks.Leak, ...]:
    if not (suspected := request.suspicion.probes):
        return ()
    probes = leaks.probes(session.study, session.name, session.rows.sample.features)
    named = [probe for number, probe in enumerate(probes) if number in suspected]
    found = {probe.column: probe.leak_at(session.name) for probe in reversed(named)}
    for leak in found.values():
        log.warning("%s", leak)
    return tuple(found.values())


def _judge(session: Session, opened: OpenedFigures) -> dict[str, str]:
    """At a real lead: note each new version's figures, and set it against any champion."""
    if (versions := session.party.versions) is None:
        return {}
    parts, models = scored_parts(session), session.recall(OpenScoring).models
    standings = [opened.standing(number, session.table) for number in range(len(parts))]
    objections = {}
    for part, standing in zip(parts[: len(models)], standings, strict=False):
        versions.record(part.model, standing)
    for part, standing in list(zip(parts, standings, strict=True))[len(models) :]:
        old, new = versions.find(part.model), standings[models.index(part.method)]
        assert old
        flattered = old.may_have_seen(session.study)
        objections[part.method] = objection(new, standing, old.figures, flattered=flattered)
    return objections


def can_measure(party: Party, part: ModelPart) -> bool:
    """Whether an earlier model can be evaluated on the party's study and table as they are now."""
    study, table = party.study, party.table.sample
    if party.consent.only_private or part.label != study.label:
        return False
    if party.name == study.lead and part.classes != table.classes:
        return False
    some = table.take(np.arange(min(len(table), _TRIED_ROWS)))
    asked = Scoring(task_named(study.task), study.names[1:], part.step, 0)
    try:
        part.check_fits(study)
        part.joint.circuit_columns(part.joint.inputs(some, unseen=True), asked, party.name)
        if party.name == study.lead:
            part.joint.circuit_start(some.features, part.step)
            part.unlinked_scores(some.features)
    except FedvrlError:
        return False
    return True


def _training(session: Session) -> PartyTable:
    return not_held_out(session.party.table).in_memory()


def _view(session: Session) -> LeadView:
    """Several steps need it, so a process that lasts for the whole run builds it once."""
    workspace = {} if session.party.workspace is None else session.party.workspace
    if not isinstance(view := workspace.get(_VIEW), LeadView):
        view = workspace[_VIEW] = _new_view(session)
    return view


def _new_view(session: Session) -> LeadView:
    kept, study, frame = session.recall(OwnScores), session.study, session.table.features
    scores = {name: each if each.shape[1] > 1 else each[:, 0] for name, each in kept.scores.items()}
    models = []
    for part in scored_parts(session):
        start, worth, width = part.joint.circuit_start(frame, part.step)
        instead = part.joint.substitute_scores(frame)
        steps = None if instead is None else in_steps(instead, part.step)
        models.append(KnownScores(start, worth, part.unlinked_scores(frame), width, steps))
    rows = tamed(LabelledRows.of(task_named(study.task), session.table), study.privacy.min_group)
    return LeadView(rows, OwnModels(scores), models).by(study, session.table.groups)


def _program(session: Session) -> Listing:
    design, study = session.recall(EvaluationDesign), session.study
    if study.coordinator:
        return evaluation_schedule(design, study.names)
    return evaluation_program(design, study.lead)


def _inputs(session: Session) -> dict[str, Any]:
    """The lead brings what it knows and the second helper the noise: the other's share is zero."""
    program = _program(session)
    inputs = {name: np.zeros(shape, np.int64) for name, shape in stored_shapes(program).items()}
    if session.is_lead:
        inputs |= _view(session).inputs()
    else:
        inputs |= draw_noise(program, session.own_key("noise"))
    shares = {
        stored_prefix(number) + name: words
        for number, part in enumerate(scored_parts(session))
        for name, words in part.joint.circuit_shares().items()
    }
    stored = {name: own.astype(program.dtype) for name, own in {**inputs, **shares}.items()}
    if not session.study.coordinator:
        return stored | table_inputs(session)
    rows, count = session.recall(JoinInput).rows, len(session.rows)

    def bare(span: slice) -> Integers:  # this join brings its own marks and blanks
        return rows(slice(*span.indices(count)[:2]))[:, 1:]

    return stored | join_inputs(session, rows if session.is_lead else bare)


install(EVALUATING, _program, _inputs)
