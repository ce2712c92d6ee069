"""Each party turns its rows into the matrix that a linked run joins."""

from fedvrl.messages.rows import JoinShape, PrepareRows
from strategies.rounds import Protocol, Run, ask_all


def prepare_rows(run: Run) -> Protocol[dict[str, JoinShape]]:
    shapes = yield from ask_all(run, PrepareRows())
    run.facts["rows"] = {name: shape.rows for name, shape in shapes.items()}
    return shapes
