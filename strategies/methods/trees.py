"""``linked-trees``: link the rows, and boost on the hidden join from the lead's own trees."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import permutation, seeded_key
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.errors import MalformedMessage
from fedvrl.join.small_groups import require_links
from fedvrl.learning.trees.design import TreeDesign
from fedvrl.learning.trees.programs import (
    GROWING_TREES,
    SCORING_TREES,
    scoring_program,
    training_program,
)
from fedvrl.linkage.links import Links
from fedvrl.messages.circuit import KeepTrees, PlanTrees, PrepareCuts, PrepareScoredCuts
from fedvrl.messages.join import JoinShape
from fedvrl.methods import LINKED_TREES, SHARES
from strategies.hidden_table import hidden_join
from strategies.methods.linked import link_and_prepare
from strategies.protocols.circuit import run_circuit
from strategies.protocols.models import Trained, calibrate_unlinked
from strategies.rounds import Protocol, Run, ask_all, together
from strategies.training import TrainingStrategy


class TreesStrategy(TrainingStrategy):
    """After a run, ``links`` holds the positions that matched in the parties' shuffled rows."""

    methods = (LINKED_TREES,)
    scoring_engine = SHARES
    links: Links | None = None

    def train(self, run: Run) -> Protocol[Trained]:
        """The helpers end with shares of the trees, and the coordinator with nothing."""
        links, shapes = yield from link_and_prepare(run, ask_all(run, PrepareCuts()))
        self.links = links
        require_links(len(links), 0, run.study.privacy.min_group)
        most = _design(run, shapes, shapes[run.lead].rows).rows
        joining = hidden_join(run, shapes, _sampled(run, most, links), merge_small=False, most=most)
        table, _ = yield from together(joining, calibrate_unlinked(run, links))
        design = _design(run, shapes, table.join.links)
        run.facts["rows"] = {name: shape.rows for name, shape in shapes.items()}
        run.facts["trees"] = {"count": design.count, "depth": design.depth, "rows": design.rows}
        plan = PlanTrees(widths=design.widths, outputs=design.outputs)
        inputs = {TABLE: (yield from together(table.part(), ask_all(run, plan)))[0]}
        program, doing = training_program(design), f"Growing {design.count} trees"
        yield from run_circuit(run, GROWING_TREES, program, inputs, doing=doing)
        yield from ask_all(run, KeepTrees(linkage=links.settings))
        return Trained.already_kept()

    @staticmethod
    def score(run: Run, links: Links) -> Protocol[None]:
        """The lead ends with what the trees add to each linked row's score."""
        if not len(links):
            return
        prepared = yield from ask_all(run, PrepareScoredCuts())
        shapes, layout = {name: p.shape for name, p in prepared.items()}, prepared[run.lead].layout
        if sum(len(shape.terms) for shape in shapes.values()) != layout.cuts:
            raise MalformedMessage("The parties' cuts are not those that the trees were grown on.")
        table = yield from hidden_join(run, shapes, links.rows, merge_small=False)
        inputs = {TABLE: (yield from table.part())}
        program = scoring_program(layout, len(links), run.lead)
        yield from run_circuit(run, SCORING_TREES, program, inputs, doing="Scoring with the trees")


def _design(run: Run, shapes: Mapping[str, JoinShape], links: int) -> TreeDesign:
    widths = tuple(
        tuple(Counter(term.column for term in shapes[n].terms if term.kind == "indicator").values())
        for n in run.names
    )
    lead = shapes[run.lead]
    outputs = sum(term.kind == "label" for term in lead.terms)
    if not (outputs and all(widths)):
        raise MalformedMessage("A party's columns are not those that trees are grown on.")
    return TreeDesign.of(run.study, links, widths, outputs, [term.bound for term in lead.terms])


def _sampled(run: Run, most: int, links: Links) -> dict[str, Int64s]:
    """Each party's rows in the links that the trees are grown on, which are ``most`` or fewer."""
    if most < len(links):
        capped = most == run.study.trees.max_rows
        remedy = "Raise max_rows under [trees]" if capped else "Ignore some columns"
        run.warn(
            f"The joint trees were grown on a random {most:,} of the linked rows, to bound memory "
            f"and traffic. {remedy} to use more."
        )
    sample = np.sort(permutation(seeded_key(run.study.seed, "links"), len(links))[:most])
    return {name: rows[sample] for name, rows in links.rows.items()}
