"""Keeping this party's part of a trained model, and finding it again."""

import math
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from clients.party import log
from clients.protocols.join import JoinChecks, JoinPlan
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.randomness import Mask, fresh_key, permutation
from fedvrl.errors import InputError, MalformedMessage, Refusal
from fedvrl.features.encoding import Features
from fedvrl.features.terms import Groups, Standardisation, for_each_term
from fedvrl.join.shares import deal, use_positions
from fedvrl.learning.amounts import Softplus, declared_amount
from fedvrl.learning.joint import GRID, JointPart, step_for
from fedvrl.learning.parts import ModelPart, key_checksum, save_encoding_key
from fedvrl.learning.scorer import Scorer
from fedvrl.learning.tasks import MULTICLASS, REGRESSION, clip_outliers, task_named
from fedvrl.learning.unlinked import COLUMNS, noise, residuals, units
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.people import placeholders_in
from fedvrl.messages.models import (
    DeliverModel,
    MaskedResiduals,
    MaskResiduals,
    ShiftUnlinked,
    SumMask,
)
from fedvrl.messages.payload import decode, encode
from fedvrl.messages.scoring import OpenScoring
from fedvrl.methods import choose_federated
from fedvrl.records import FloatMatrix, Record, WordMatrix
from fedvrl.study import Study
from fedvrl.tables.batches import Table
from fedvrl.tables.profile import TableProfile

Kind = TypeVar("Kind", bound=JointPart)

_LOCAL = "local"  # the lead's model for the people whom no partner knows
_PURPOSE = "mask/residuals"


class MergedTerms(Record):
    """Kept where the weights to come are on merged columns, each at its first term."""

    groups: Groups


@handles
def keep_model(session: Session, request: DeliverModel) -> None:
    """Store the weights. The features must be fitted already: that spends privacy budget."""
    if request.linkage and not session.method.linked:
        raise Refusal("This run linked nobody, so its model keeps no link settings.")
    shape = len(session.recall(Features).terms), *np.shape(request.intercept)
    several = task_named(session.study.task) is MULTICLASS
    if len(request.weights) != math.prod(shape) or several != (len(shape) == 2):
        raise MalformedMessage("The model does not have one weight for each of its terms.")
    intercept = np.array(request.intercept)
    if several and session.is_lead:
        intercept += _within_pools(session, len(intercept))
    joint = _scorer(session, request.weights.reshape(shape), intercept)
    if session.is_lead and session.plan.any_partner:
        each = len(session.study.names) - 1, shape[0] + 1, *shape[1:]
        if request.substitutes is None or len(request.substitutes) != math.prod(each):
            raise MalformedMessage("The model does not have a substitute for each partner.")
        lines = request.substitutes.reshape(each)
        joint = joint.with_substitutes([_scorer(session, own[:-1], own[-1]) for own in lines])
    if session.is_lead and not session.method.private:
        joint = joint.never_negative(session.table, request.outline)
    elif session.is_lead and declared_amount(session.study):  # the rows may play no part
        joint = joint.model_copy(update={"softplus": Softplus.fit(request.outline)})
    save_part(session, joint, request.linkage)


def _scorer(session: Session, weights: Floats, intercept: Floats) -> Scorer:
    if session.has(MergedTerms):
        weights = for_each_term(weights, session.recall(MergedTerms).groups)
    if session.has(Standardisation):
        weights, intercept = session.recall(Standardisation).undo(weights, intercept)
    return Scorer.from_weights(session.recall(Features), weights, intercept)


def save_part(session: Session, joint: JointPart, linkage: LinkSettings | None) -> None:
    """Write this party's part and its key, and end the run.

    The lead also keeps a linear model for people whom no partner knows, unless ``joint`` has one.
    """
    study, hello, table = session.study, session.hello, session.rows.sample
    local, step = None, GRID
    if session.is_lead and not joint.scores_unlinked:
        local = _local_model(session)
    if not session.method.private:
        joint, local = joint.centred_on(table.features), local and local.centred_on(table.features)
    if session.is_lead and task_named(study.task) is REGRESSION and table.labels is not None:
        known = clip_outliers(table.labels[np.isfinite(table.labels)], study.privacy.min_group)
        if session.method.private and (label := study.column(study.label)) and label.bounds:
            known = np.linspace(*label.bounds)  # a wild label must not end the run
        step = step_for(float(known.std()) if len(known) else 0.0)
    part = ModelPart(
        model=hello.run_id,
        method=hello.method,
        party=session.name,
        parties=study.names,
        label=study.label,
        task=study.task,
        classes=table.classes if session.is_lead else None,
        joint=joint,
        any_partner=session.plan.any_partner,
        left_out=session.recall(JoinPlan).left_out if session.has(JoinPlan) else (),
        local=local,
        step=step,
        linkage=linkage,
        profile=session.party.once(_profile, session.rows, session.method.private),
        key_checksum=key_checksum(session.key("encodings")),
    )
    seeded = session.party.seed is not None
    save_encoding_key(session.party.model_dir, part, session.key("encodings"), seeded=seeded)
    part.save(session.party.model_dir)
    session.end()


def _profile(rows: Table, study: Study, private: bool) -> TableProfile:
    table, profile = rows.sample, TableProfile.of(rows, study, private=private)
    if not (table.name == study.lead and profile.identifiers):
        return profile
    found = placeholders_in(table.identifiers, study.linkage, table.people)
    return profile.model_copy(update={"placeholders": found})


def scored_folders(session: Session) -> list[tuple[str, Path]]:
    """In a scoring run: the method of each model that is scored with, and where its part is."""
    opened, party = session.recall(OpenScoring), session.party
    methods = (*opened.models, *opened.champions)
    folders = [party.folder_of(choose_federated(method).name) for method in methods]
    for method, run in opened.challengers.items():
        if party.versions is None:
            raise Refusal("It keeps no versions of its models.")
        folders[methods.index(method)] = party.versions.folder(run)
    return list(zip(methods, folders, strict=True))


def scored_parts(session: Session) -> list[ModelPart]:
    """In a scoring run: this party's part of each model that is scored with."""
    parts = []
    for method, folder in scored_folders(session):
        part = session.at_hand.part(folder, session.name)
        if part.method != method:
            raise InputError(f"{folder} holds a {part.method} model, where {method} was asked for.")
        part.check_fits(session.study)
        parts.append(part)
    if len({part.model for part in parts}) < len(parts):  # copies would average the noise out
        raise Refusal("The run names one model twice.")
    if parts:  # before anything is charged. The rows are linked as the first model's were
        session.consent.check_linker(parts[0].linker(session.study))
    return parts


def scored_part(session: Session, kind: type[Kind]) -> Kind:
    """This party's part of the run's one model of that kind."""
    found = [part.joint for part in scored_parts(session) if isinstance(part.joint, kind)]
    if len(found) != 1:
        raise Refusal("This run does not score with one model of that kind.")
    return found[0]


def _within_pools(session: Session, classes: int) -> Floats:
    """Classes with few linked people were learnt as one. They share its chance as in the table."""
    table, first = session.table, len(session.features.terms)
    assert table.labels is not None
    if classes != len(table.classes or ()):
        raise MalformedMessage("The model does not have one intercept for each class.")
    weights = None if table.weights is None else table.weights / table.weights.mean()
    counts, shares = np.maximum(np.bincount(table.labels, weights, classes), 0.5), np.ones(classes)
    for group in session.recall(JoinPlan).groups:
        if first <= group[0] < first + classes:
            pool = np.subtract(group, first)
            shares[pool] = counts[pool] / counts[pool].sum()
    return np.log(shares)


def _local_model(session: Session) -> Scorer:
    """In a private run a failure must not leave the party: it would tell of the rows."""
    if session.has(Scorer, _LOCAL):
        local = session.recall(Scorer, _LOCAL)
        shifts = unlinked_shifts(session, np.size(local.intercept)) * units(
            session.table, session.study
        )
        return local.shifted(shifts.reshape(np.shape(local.intercept)))
    if not session.method.private:
        return Scorer.train(session.table, session.study)
    if len(table := session.party.training_rows(session.own_key("shuffle")).in_memory()):
        with suppress(Exception):
            return Scorer.train(table, session.study)
    log.warning("No local model could be fitted, so people whom no partner knows all score alike.")
    return Scorer(intercept=0.0, coefficients=(), features=Features(codings=()))


# Calibrating for the unlinked: the lead's steps, and those of the first partner.


class ResidualsMask(Record):
    """Travels only sealed to the first partner."""

    mask: Mask
    rows: int


class OwnScores(Record):
    """Kept by a lead whose own model is not linear: its rows' scores, (rows, 1 or classes)."""

    scores: FloatMatrix


def own_residuals(session: Session) -> Int64s:
    """At the lead: the ``residuals`` of the model that will score its unlinked people."""
    table, study = session.table, session.study
    if session.has(OwnScores):
        scores = session.recall(OwnScores).scores
        scores = scores if scores.shape[1] > 1 else scores[:, 0]
    else:
        session.keep(local := Scorer.train(table, study), _LOCAL)
        scores = local.score(table.features)
    return residuals(table, scores, study)


@handles
def mask_residuals(session: Session, request: MaskResiduals) -> MaskedResiduals:
    """As many blank rows follow, so that the number summed says nothing of the links."""
    _expect_join(session)
    matrix = own_residuals(session)
    matrix = np.concatenate([matrix, np.zeros_like(matrix)])
    dealt = ResidualsMask(mask=Mask(fresh_key(), matrix.shape[1], 8), rows=len(matrix))
    return MaskedResiduals(
        words=deal(matrix, dealt.mask, permutation(request.seed, dealt.rows)),
        key=session.seal_for(session.study.names[1], _PURPOSE, encode(dealt)),
    )


@handles
def sum_mask(session: Session, request: SumMask) -> WordMatrix:
    _expect_join(session)
    dealt = decode(session.open_from(session.study.lead, _PURPOSE, request.key), ResidualsMask)
    use_positions(request.positions, dealt.rows // 2, dealt.rows)
    total: WordMatrix = dealt.mask.take(request.positions).sum(axis=0, keepdims=True)
    return total + noise(session.own_key(_PURPOSE), dealt.mask.width // COLUMNS).view(np.uint64)


@handles
def shift_unlinked(session: Session, request: ShiftUnlinked) -> None:
    session.keep(request)


def unlinked_shifts(session: Session, outputs: int) -> Floats:
    """What the lead was told, in the units of ``SHIFTS``; zeros if it was told nothing."""
    if not session.has(ShiftUnlinked):
        return np.zeros(outputs)
    if len(shifts := session.recall(ShiftUnlinked).shifts) != outputs:
        raise MalformedMessage("There is not one shift for each of the model's scores.")
    return shifts


def _expect_join(session: Session) -> None:
    """Only once the party has agreed to the join."""
    session.recall(JoinChecks)
    if session.method.private or session.name not in session.study.names[:2]:
        raise Refusal("It has no such part in calibrating for the unlinked in this run.")
