"""A party's rows as the matrix that a linked run joins."""

import numpy as np

from clients.registry import handles
from clients.session import Session
from fedvrl import progress
from fedvrl.errors import Refusal
from fedvrl.features.terms import CONSTANT, WEIGHT, WordBytes
from fedvrl.learning.linear import sharpness
from fedvrl.learning.targets import Targets, whole_weights
from fedvrl.messages.rows import JoinInput, JoinShape, PrepareRows
from fedvrl.methods import Need, choose_engine

_CELLS_AT_ONCE = 1 << 23


@handles(Need.LINKS)
def prepare_rows(session: Session, request: PrepareRows) -> JoinShape:
    if session.method.private:
        raise Refusal("A private run joins clipped rows, and no others.")
    if Need.MOMENTS not in session.method.needs:
        raise Refusal("This method prepares its own table, and no other is joined in it.")
    table, features, study = session.table, session.features, session.study
    width = len(features.terms)
    targets = Targets.of(table, study) if session.is_lead else None
    weighted = bool(study.weight and session.method.weighs_on_shares)
    if weighted and choose_engine(session.plan.engine).encrypts:
        raise Refusal('A study with a weight needs the "shares" engine.')
    leads = (*targets.terms, *[WEIGHT] * weighted) if targets else ()
    terms = (*features.terms, *leads, CONSTANT)
    narrow = all(term.bound == 1 for term in terms)
    matrix = np.ones((len(table), len(terms)), np.int8 if narrow else np.int16)
    step = _CELLS_AT_ONCE // len(terms)
    with progress.step(f"{session.name} encodes its columns", len(table)) as advance:
        for start in range(0, len(table), step):
            rows = table.features.iloc[start : start + step]
            matrix[start : start + step, :width] = features.encode(rows)
            advance(len(rows))
    if targets:
        matrix[:, width : width + len(targets.terms)] = targets.matrix
    if WEIGHT in terms and table.weights is not None:
        matrix[:, -2] = whole_weights(table.weights, study.privacy.min_group)
    word_bytes: WordBytes = 8 if weighted or Need.CIRCUIT in session.method.needs else None
    prepared = JoinInput(
        matrix=matrix,
        terms=terms,
        word_bytes=word_bytes,
        people=table.people if session.is_lead else None,
    )
    session.keep(prepared)
    if not targets:
        return prepared.shape
    of_label = {"label_units": targets.units, "sharpness": sharpness(table, study)}
    return prepared.shape.model_copy(update=of_label)
