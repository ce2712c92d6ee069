"""Linked training: find out privately who is who, then learn from the hidden join."""

import numpy as np
from fedvrl.linkage.links import Links

from fedvrl.errors import InputError
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import fit
from fedvrl.messages.shapes import PrepareRows
from fedvrl.methods import LINKED, choose
from fedvrl.study import Study
from strategies.joins import hidden_join
from strategies.linking import link
from strategies.opening import share_secret
from strategies.protocol import Protocol, Run, ask_all, together
from strategies.training import Trained, TrainingStrategy


class LinkedStrategy(TrainingStrategy):
    """``linked``, or ``linked-labels``, which links within each class.

    After a run, ``links`` holds the positions that matched in the parties' shuffled rows.
    """

    def __init__(self, study: Study, method: str = "linked", engine: str = "paillier") -> None:
        super().__init__(study, choose(method, LINKED, "linked method"), engine)
        self.links: Links | None = None

    def train(self, run: Run) -> Protocol[Trained]:
        _, links, shapes = yield from together(
            share_secret(run),
            link(run, within_classes=run.method == "linked-labels"),
            ask_all(run, PrepareRows()),
        )
        self.links = links
        run.facts["rows"] = {name: shape.rows for name, shape in shapes.items()}
        run.facts["linkage"] = links.facts()
        if not len(links.rows[run.lead]):
            raise InputError(
                "No rows could be linked, so there is nothing to train on. Check that the "
                "identifiers under [linkage] mean the same at every party; or, if the parties "
                "have nobody in common, use the method rados."
            )
        for warning in links.warnings:
            run.warn(warning)

        joined = yield from hidden_join(run, shapes, links.rows, guard=True)

        columns = [
            (name, group, shapes[name].terms[group[0]].kind)
            for name in run.names
            for group in joined.groups[name]
        ]
        kinds = [kind for _, _, kind in columns]
        features = [i for i, kind in enumerate(kinds) if kind not in ("label", "constant")]
        moments = Moments.from_gram(
            joined.gram, features, label=kinds.index("label"), constant=kinds.index("constant")
        )
        model = fit(moments, run.study.ridge)

        weights = {
            name: np.zeros(sum(term.kind not in ("label", "constant") for term in shape.terms))
            for name, shape in shapes.items()
        }
        for index, weight in zip(features, model.weights, strict=True):
            name, group, _ = columns[index]
            weights[name][list(group)] = weight
        return Trained(
            weights, model.intercept, model.ridge, links.settings.model_dump(mode="json")
        )
