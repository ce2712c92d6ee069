"""The coordinator's side of trees on shares: it joins the cuts, and steps the circuits."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import permutation, seeded_key
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.errors import MalformedMessage
from fedvrl.learning.trees.design import TreeDesign
from fedvrl.learning.trees.programs import scoring_program, training_program
from fedvrl.messages.circuit import SCORING_TREES, TRAINING, PlanTrees, PrepareScoredCuts
from fedvrl.messages.join import JoinShape
from strategies.hidden_table import hidden_join
from strategies.protocols.circuit import run_circuit
from strategies.rounds import Protocol, Run, ask_all, together


def design_for(run: Run, shapes: Mapping[str, JoinShape], links: int) -> TreeDesign:
    widths = tuple(
        tuple(Counter(term.column for term in shapes[n].terms if term.kind == "indicator").values())
        for n in run.names
    )
    lead = shapes[run.lead]
    outputs = sum(term.kind == "label" for term in lead.terms)
    if not (outputs and all(widths)):
        raise MalformedMessage("A party's columns are not those that trees are grown on.")
    return TreeDesign.of(run.study, links, lead.rows, widths, outputs)


def grow_on_shares(
    run: Run, design: TreeDesign, shapes: Mapping[str, JoinShape], rows: Mapping[str, Int64s]
) -> Protocol[None]:
    """The helpers end with shares of the trees, and the coordinator with nothing."""
    sample = np.sort(permutation(seeded_key(run.study.seed, "links"), design.links)[: design.rows])
    table = yield from hidden_join(
        run, shapes, {n: r[sample] for n, r in rows.items()}, merge_small=False
    )
    plan = PlanTrees(links=design.links, widths=design.widths, outputs=design.outputs)
    inputs = {TABLE: (yield from together(table.part(), ask_all(run, plan)))[0]}
    program = training_program(design, run.lead)
    yield from run_circuit(run, TRAINING, program, inputs, doing=f"Growing {design.count} trees")


def score_on_shares(run: Run, rows: Mapping[str, Int64s]) -> Protocol[None]:
    """The lead ends with what the trees add to each linked row's score."""
    if not (links := len(rows[run.lead])):
        return
    prepared = yield from ask_all(run, PrepareScoredCuts())
    shapes, layout = {name: p.shape for name, p in prepared.items()}, prepared[run.lead].layout
    if sum(len(shape.terms) for shape in shapes.values()) != layout.cuts:
        raise MalformedMessage("The parties' cuts are not those that the trees were grown on.")
    table = yield from hidden_join(run, shapes, rows, merge_small=False)
    inputs, program = {TABLE: (yield from table.part())}, scoring_program(layout, links, run.lead)
    yield from run_circuit(run, SCORING_TREES, program, inputs, doing="Scoring with the trees")
