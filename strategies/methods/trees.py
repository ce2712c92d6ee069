"""``linked-trees``: link the rows, and boost on the hidden join from the lead's own trees."""

from typing import ClassVar

from fedvrl.join.small_groups import require_links
from fedvrl.linkage.links import Links
from fedvrl.messages.circuit import KeepTrees, PrepareCuts
from fedvrl.methods import LINKED_TREES, Method
from strategies.methods.linked import link_and_prepare
from strategies.protocols.models import Trained
from strategies.protocols.trees import design_for, grow_on_shares
from strategies.rounds import Protocol, Run, ask_all
from strategies.training import TrainingStrategy


class TreesStrategy(TrainingStrategy):
    """After a run, ``links`` holds the positions that matched in the parties' shuffled rows."""

    methods: ClassVar[tuple[Method, ...]] = (LINKED_TREES,)
    links: Links | None = None

    def train(self, run: Run) -> Protocol[Trained]:
        links, shapes = yield from link_and_prepare(run, ask_all(run, PrepareCuts()))
        self.links = links
        require_links(len(links), 0, run.study.privacy.min_group)
        design = design_for(run, shapes, len(links))
        run.facts["rows"] = {name: shape.rows for name, shape in shapes.items()}
        run.facts["trees"] = {"count": design.count, "depth": design.depth, "rows": design.rows}
        if design.rows < design.links:
            run.warn(_sampled(design.rows, design.links, run.study.trees.max_rows))
        yield from grow_on_shares(run, design, shapes, links.rows)
        yield from ask_all(run, KeepTrees(linkage=links.settings))
        return Trained.already_kept()


def _sampled(rows: int, links: int, most: int) -> str:
    remedy = "Raise max_rows under [trees]" if rows == most else "Ignore some columns"
    return (
        f"The joint trees were grown on a random {rows:,} of the {links:,} linked rows, to bound "
        f"memory and traffic. {remedy} to use more."
    )
