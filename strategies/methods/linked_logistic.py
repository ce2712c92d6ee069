"""``linked-logistic``: maximum likelihood on the hidden join, with standard errors."""

import numpy as np

from fedvrl.methods import LINKED_LOGISTIC
from fedvrl.study import Study
from strategies.hidden_table import hidden_join
from strategies.methods.linked import LinkedStrategy, link_and_prepare
from strategies.protocols.logistic import fit_on_shares, keep_estimates, prepare_design
from strategies.protocols.model import Trained
from strategies.protocols.unlinked import calibrate_unlinked
from strategies.rounds import Protocol, Run, together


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
        joining = hidden_join(run, shapes, rows, guard=True)
        table, _ = yield from together(joining, calibrate_unlinked(run, links))
        yield from fit_on_shares(run, table, designs[run.lead].depth)
        yield from keep_estimates(run, links.settings, designs[run.lead])
        return Trained.already_kept()
