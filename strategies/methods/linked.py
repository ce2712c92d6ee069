"""Linked training: find out privately who is who, then learn from the hidden join."""

from collections.abc import Mapping
from dataclasses import replace

from fedvrl.arrays import Int64s
from fedvrl.errors import InputError
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, fit
from fedvrl.linkage.links import Links
from fedvrl.messages.rows import JoinShape, PrepareRows
from fedvrl.methods import LINKED, choose
from fedvrl.study import Study
from strategies.hidden_table import hidden_join, merging
from strategies.methods.blind import blind_linked
from strategies.protocols.linkage import link
from strategies.protocols.opening import share_secret
from strategies.rounds import Protocol, Run, ask_all, together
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

        learn = blind_linked if run.study.privacy.blind_solve else _from_moments
        model = yield from learn(run, shapes, links.rows)
        widths = {name: len(shape.feature_terms) for name, shape in shapes.items()}
        trained = Trained.from_fit(model, widths)
        return replace(trained, linkage=links.settings.model_dump(mode="json"))


def _from_moments(
    run: Run, shapes: Mapping[str, JoinShape], rows: Mapping[str, Int64s]
) -> Protocol[LinearFit]:
    joined = yield from hidden_join(run, shapes, rows, guard=True)
    kinds = [shapes[n].terms[group[0]].kind for n in run.names for group in joined.groups[n]]
    features = [i for i, kind in enumerate(kinds) if kind not in ("label", "constant")]
    moments = Moments.from_gram(
        joined.gram, features, label=kinds.index("label"), constant=kinds.index("constant")
    )
    model = fit(moments, run.study.ridge)
    return replace(model, weights=model.weights @ merging(shapes, joined.groups))
