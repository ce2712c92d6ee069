"""The coordinator's steps of ``dp-linked``. It never holds a moment without the parties' noise."""

from collections.abc import Mapping

from fedvrl.arrays import Int64s
from fedvrl.errors import MalformedMessage
from fedvrl.join.dp.plan import NoisePlan
from fedvrl.messages.dp_linked import ClippedRows, ClipRows, ShowNoise
from fedvrl.messages.rows import JoinShape
from strategies.hidden_table import hidden_join
from strategies.protocols.join import expect_shape
from strategies.rounds import Protocol, Run, ask, ask_all


def clip_rows(run: Run, columns: Mapping[str, tuple[str, ...]]) -> Protocol[dict[str, ClippedRows]]:
    """One round, after which each party keeps its matrix for the join."""
    clipped = yield from ask_all(run, ClipRows(columns=dict(columns)))
    if clipped[run.lead].label is None:
        raise MalformedMessage(f"{run.lead} did not say how it scaled the label.")
    run.facts["rows"] = {name: reply.rows for name, reply in clipped.items()}
    return clipped


def noisy_gram(
    run: Run, plan: NoisePlan, sizes: Mapping[str, int], links: Mapping[str, Int64s]
) -> Protocol[Int64s]:
    """Z'Z plus two shares of noise, which a protecting engine's parties add inside it."""
    shapes = {name: JoinShape(rows=rows, terms=plan.terms(name)) for name, rows in sizes.items()}
    table = yield from hidden_join(run, shapes, links, guard=False)
    gram = yield from table.gram()
    if not run.engine.protects:
        for name, shown in (yield from ask(dict.fromkeys(run.names[:2], ShowNoise()))).items():
            expect_shape(name, shown.noise.shape, gram.shape)
            gram = gram + shown.noise
    return gram
