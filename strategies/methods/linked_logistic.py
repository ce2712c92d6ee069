"""``linked-logistic``: maximum likelihood on the hidden join, with standard errors."""

from itertools import compress

import numpy as np

from fedvrl.arrays import Bools
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.learning.logistic import Problem, program
from fedvrl.linkage.patterns import distinct_patterns
from fedvrl.messages.circuit import KeepEstimates, PrepareDesign, StandardiseDesign
from fedvrl.methods import LINKED_LOGISTIC
from fedvrl.study import Study
from strategies.hidden_table import hidden_join
from strategies.methods.linked import LinkedStrategy, link_and_prepare
from strategies.protocols.circuit import run_circuit
from strategies.protocols.models import Trained, calibrate_unlinked
from strategies.rounds import Protocol, Run, ask, ask_all, together


class LogisticStrategy(LinkedStrategy):
    """Each party learns its own coefficients and standard errors. The coordinator learns none."""

    methods = (LINKED_LOGISTIC,)

    def __init__(
        self, study: Study, method: str = "linked-logistic", engine: str = "shares"
    ) -> None:
        super().__init__(study, method, engine)

    def train(self, run: Run) -> Protocol[Trained]:
        links, designs = yield from link_and_prepare(run, ask_all(run, PrepareDesign()))
        self.links, lead = links, designs[run.lead]
        by_person = np.argsort(links.people, kind="stable")
        rows = {name: linked[by_person] for name, linked in links.rows.items()}
        shapes = {name: design.shape for name, design in designs.items()}
        run.facts["rows"] = {name: shape.rows for name, shape in shapes.items()}
        joining = hidden_join(run, shapes, rows, merge_small=True)
        table, _ = yield from together(joining, calibrate_unlinked(run, links))

        steps = program(Problem.of(run.study, table.join.outlines, lead.depth))
        marked = set(compress(run.partners, _presence_terms(table.join.present)))
        planned = ask(
            {n: StandardiseDesign(depth=lead.depth, presence=n in marked) for n in run.names}
        )
        inputs = {TABLE: (yield from table.part(planned))}
        yield from run_circuit(run, run.method.name, steps, inputs, doing="Fitting on shares")

        keeping = KeepEstimates(linkage=links.settings, label_unit=lead.label_unit)
        doubts = yield from ask_all(run, keeping)
        if doubtful := [name for name, doubt in doubts.items() if doubt]:
            run.warn(
                f"Some columns of {' and '.join(doubtful)} are collinear, or separate the classes, "
                "so the data do not fix their coefficients. A small penalty kept those finite. Do "
                "not report them or their standard errors: drop or pool those columns. Each "
                "party's own warning names them."
            )
        return Trained.already_kept()


def _presence_terms(present: Bools) -> list[bool]:
    """Whether each partner's presence gets a coefficient: not if the earlier ones' settle it."""
    design = np.pad(distinct_patterns(present)[0], ((0, 0), (1, 0)), constant_values=True)
    ranks = [np.linalg.matrix_rank(1.0 * design[:, : at + 1]) for at in range(design.shape[1])]
    return [bool(rise) for rise in np.diff(ranks)]
