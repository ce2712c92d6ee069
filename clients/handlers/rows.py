"""A party's rows as the matrix that a linked run joins."""

import numpy as np

from clients.registry import handles
from clients.session import Session
from fedvrl.messages.shapes import CONSTANT, LABEL, JoinInput, JoinShape, PrepareRows
from fedvrl.methods import LINKED


@handles(methods=LINKED)
def prepare_rows(session: Session, request: PrepareRows) -> JoinShape:
    table, features = session.table, session.features
    columns = [features.encode(table.features), np.ones(len(table), dtype=np.int16)]
    terms = [*features.terms, CONSTANT]
    if session.is_lead:
        assert table.labels is not None
        columns.insert(1, table.labels.astype(np.int16))
        terms.insert(-1, LABEL)
    prepared = JoinInput(matrix=np.column_stack(columns), terms=tuple(terms))
    session.keep(prepared)
    return prepared.shape
