"""Keeping this party's part of a trained model, and finding it again."""

import math
from contextlib import suppress

import numpy as np

from clients.party import log
from clients.protocols.join import JoinPlan
from clients.protocols.unlinked import LocalModel
from clients.registry import handles
from clients.session import KeptFeatures, Session
from fedvrl.arrays import Floats
from fedvrl.errors import InputError, MalformedMessage, Refusal
from fedvrl.features.encoding import Features
from fedvrl.features.terms import Standardisation
from fedvrl.learning.masking import GRID, step_for
from fedvrl.learning.parts import ModelPart, save_encoding_key
from fedvrl.learning.scorer import Scorer
from fedvrl.learning.targets import tamed
from fedvrl.learning.tasks import MULTICLASS, REGRESSION, task_named
from fedvrl.learning.trees.part import TreePart
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.model import DeliverModel
from fedvrl.messages.payload import Done
from fedvrl.messages.scoring import OpenScoring
from fedvrl.methods import Need, choose_federated
from fedvrl.tables.profile import TableProfile


@handles(Need.MODEL)
def keep_model(session: Session, request: DeliverModel) -> Done:
    """Only for terms that the run has used: to fit them now would test the rows, uncharged."""
    session.recall(KeptFeatures)
    if Need.CIRCUIT in session.method.needs and Need.MOMENTS not in session.method.needs:
        raise Refusal("In this method it keeps what the circuit gave it, and no other model.")
    features = session.features
    shape = len(features.terms), *np.shape(request.intercept)
    several = task_named(session.study.task) is MULTICLASS
    if len(request.weights) != math.prod(shape) or several != (len(shape) == 2):
        raise MalformedMessage("The model does not have one weight for each of its terms.")
    weights, intercept = request.weights.reshape(shape), np.array(request.intercept)
    if session.has(Standardisation):
        weights, undone = session.recall(Standardisation).undo(weights, float(intercept))
        intercept = np.array(undone)
    if several and session.is_lead:
        intercept += _within_pools(session, len(intercept))
    save_part(session, Scorer.from_weights(features, weights, intercept), request.linkage)
    return Done()


def save_part(session: Session, joint: Scorer | TreePart, linkage: LinkSettings | None) -> None:
    """Write this party's part and its key, and end the run.

    Beside a linear model, the lead keeps its own for people whom no partner knows.
    """
    study, plan, table = session.study, session.plan, session.table
    local, step = None, GRID
    if session.is_lead and isinstance(joint, Scorer):
        local = _local_model(session)
    if isinstance(joint, Scorer) and not session.method.private:
        joint, local = joint.centred_on(table.features), local and local.centred_on(table.features)
    if session.is_lead and task_named(study.task) is REGRESSION and table.labels is not None:
        known = tamed(table.labels[np.isfinite(table.labels)], study.privacy.min_group)
        if session.method.private and (label := study.column(study.label)) and label.bounds:
            known = np.linspace(*label.bounds)  # a wild label must not end the run
        step = step_for(float(known.std()) if len(known) else 0.0)
    part = ModelPart(
        model=plan.run_id,
        method=plan.method,
        party=session.name,
        parties=study.names,
        label=study.label,
        task=study.task,
        classes=session.table.classes if session.is_lead else None,
        joint=joint,
        local=local,
        step=step,
        linkage=linkage,
        profile=TableProfile.of(session.table, private=session.method.private),
    )
    seeded = session.party.seed is not None
    save_encoding_key(session.party.model_dir, part, session.key("encodings"), seeded=seeded)
    part.save(session.party.model_dir)
    session.end()


def scored_parts(session: Session) -> list[ModelPart]:
    """In a scoring run: this party's part of each model that is scored with."""
    parts = []
    for method in session.recall(OpenScoring).models:
        folder = session.party.folder_of(choose_federated(method).name)
        part = ModelPart.load(folder, session.name)
        if part.method != method:
            raise InputError(f"{folder} holds a {part.method} model, where {method} was asked for.")
        part.check_fits(session.study)
        parts.append(part)
    return parts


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
    if session.has(LocalModel):
        return session.recall(LocalModel).scorer
    if not session.method.private:
        return Scorer.train(session.table, session.study)
    if len(table := session.party.training_rows(session.own_key("shuffle"))):
        with suppress(Exception):
            return Scorer.train(table, session.study)
    log.warning("No local model could be fitted, so people whom no partner knows all score alike.")
    return Scorer(intercept=0.0, coefficients=(), features=Features(codings=()))
