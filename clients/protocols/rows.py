"""A party's rows as the matrix that a linked run joins."""

import numpy as np

from clients.registry import handles
from clients.session import Session
from fedvrl import progress
from fedvrl.errors import Refusal
from fedvrl.messages.rows import CONSTANT, LABEL, JoinInput, JoinShape, PrepareRows, WordBytes
from fedvrl.methods import Need

_CELLS_AT_ONCE = 1 << 23


@handles(Need.LINKS)
def prepare_rows(session: Session, request: PrepareRows) -> JoinShape:
    if session.method.private:
        raise Refusal("A private run joins clipped rows, and no others.")
    table, features = session.table, session.features
    width = len(features.terms)
    terms = (*features.terms, *([LABEL] if session.is_lead else []), CONSTANT)
    narrow = all(term.bound == 1 for term in terms)
    matrix = np.ones((len(table), len(terms)), np.int8 if narrow else np.int16)
    step = _CELLS_AT_ONCE // len(terms)
    with progress.step(f"{session.name} encodes its columns", len(table)) as advance:
        for start in range(0, len(table), step):
            rows = table.features.iloc[start : start + step]
            matrix[start : start + step, :width] = features.encode(rows)
            advance(len(rows))
    if session.is_lead:
        assert table.labels is not None
        matrix[:, width] = table.labels
    word_bytes: WordBytes = 8 if Need.CIRCUIT in session.method.needs else None
    prepared = JoinInput(
        matrix=matrix,
        terms=terms,
        word_bytes=word_bytes,
        people=table.people if session.is_lead else None,
    )
    session.keep(prepared)
    return prepared.shape
