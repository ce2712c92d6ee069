"""The coordinator's side of ``linked-logistic``. It is opened nothing."""

from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.learning.logistic import Problem, program
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.logistic import DesignShape, KeepEstimates, PrepareDesign, StandardiseDesign
from strategies.hidden_table import HiddenTable
from strategies.protocols.circuits import run_circuit
from strategies.rounds import Protocol, Run, ask_all


def prepare_design(run: Run) -> Protocol[dict[str, DesignShape]]:
    designs = yield from ask_all(run, PrepareDesign())
    run.facts["rows"] = {name: design.shape.rows for name, design in designs.items()}
    return designs


def fit_on_shares(run: Run, table: HiddenTable, depth: int) -> Protocol[None]:
    steps = program(Problem.of(run.study, table.join.outlines, depth))
    part = yield from table.part(ask_all(run, StandardiseDesign(depth=depth)))
    yield from run_circuit(run, run.method.name, steps, {TABLE: part}, doing="Fitting on shares")


def keep_estimates(run: Run, linkage: LinkSettings, lead: DesignShape) -> Protocol[None]:
    kept = yield from ask_all(run, KeepEstimates(linkage=linkage, label_unit=lead.label_unit))
    if doubtful := [name for name, reply in kept.items() if reply.doubtful]:
        run.warn(
            f"Some columns of {' and '.join(doubtful)} are collinear, or separate the classes, so "
            "the data do not fix their coefficients. A small penalty kept those finite. Do not "
            "report them or their standard errors: drop or pool those columns. Each party's "
            "own warning names them."
        )
