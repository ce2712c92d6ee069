"""``linked-logistic``: maximum likelihood on the hidden join, with standard errors."""

import numpy as np

from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.learning.logistic import Problem, program
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.circuit import DesignShape, KeepEstimates, PrepareDesign, StandardiseDesign
from fedvrl.methods import LINKED_LOGISTIC
from fedvrl.study import Study
from strategies.hidden_table import HiddenTable, hidden_join
from strategies.methods.linked import LinkedStrategy, link_and_prepare
from strategies.protocols.circuit import run_circuit
from strategies.protocols.models import Trained, calibrate_unlinked
from strategies.rounds import Protocol, Run, ask_all, together


class LogisticStrategy(LinkedStrategy):
    """Each party is opened its own estimates. The coordinator gets no moment and no model."""

    methods = (LINKED_LOGISTIC,)

    def __init__(
        self, study: Study, method: str = "linked-logistic", engine: str = "shares"
    ) -> None:
        super().__init__(study, method, engine)

    def train(self, run: Run) -> Protocol[Trained]:
        links, designs = yield from link_and_prepare(run, prepare_design(run))
        self.links = links
        by_person = np.argsort(links.people, kind="stable")
        rows = {name: linked[by_person] for name, linked in links.rows.items()}
        shapes = {name: design.shape for name, design in designs.items()}
        joining = hidden_join(run, shapes, rows, merge_small=True)
        table, _ = yield from together(joining, calibrate_unlinked(run, links))
        yield from fit_on_shares(run, table, designs[run.lead].depth)
        yield from keep_estimates(run, links.settings, designs[run.lead])
        return Trained.already_kept()


def prepare_design(run: Run) -> Protocol[dict[str, DesignShape]]:
    designs = yield from ask_all(run, PrepareDesign())
    run.facts["rows"] = {name: design.shape.rows for name, design in designs.items()}
    return designs


def fit_on_shares(run: Run, table: HiddenTable, depth: int) -> Protocol[None]:
    steps = program(Problem.of(run.study, table.join.outlines, depth))
    part = yield from table.part(ask_all(run, StandardiseDesign(depth=depth)))
    yield from run_circuit(run, run.method.name, steps, {TABLE: part}, doing="Fitting on shares")


def keep_estimates(run: Run, linkage: LinkSettings, lead: DesignShape) -> Protocol[None]:
    doubts = yield from ask_all(run, KeepEstimates(linkage=linkage, label_unit=lead.label_unit))
    if doubtful := [name for name, doubt in doubts.items() if doubt]:
        run.warn(
            f"Some columns of {' and '.join(doubtful)} are collinear, or separate the classes, so "
            "the data do not fix their coefficients. A small penalty kept those finite. Do not "
            "report them or their standard errors: drop or pool those columns. Each party's "
            "own warning names them."
        )
