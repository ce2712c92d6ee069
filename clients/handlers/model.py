"""Keeping this party's part of a trained model."""

from clients.registry import handles
from clients.session import Session
from fedvrl.errors import MalformedMessage
from fedvrl.learning.parts import ModelPart, Scorer, save_encoding_key
from fedvrl.messages.model import DeliverModel
from fedvrl.messages.payload import Done
from fedvrl.messages.rados import Standardisation
from fedvrl.methods import FEDERATED


@handles(methods=FEDERATED)
def keep_model(session: Session, request: DeliverModel) -> Done:
    features, study, plan = session.features, session.study, session.plan
    if len(request.weights) != len(features.terms):
        raise MalformedMessage("The model does not have one weight for each of its terms.")
    weights, intercept = request.weights, request.intercept
    if session.has(Standardisation):
        weights, intercept = session.recall(Standardisation).undo(weights, intercept)
    part = ModelPart(
        model=plan.run_id,
        method=plan.method,
        party=session.name,
        parties=study.names,
        label=study.label,
        classes=session.table.classes if session.is_lead else None,
        joint=Scorer.from_weights(features, weights, intercept),
        local=Scorer.train(session.table, study) if session.is_lead else None,
        linkage=request.linkage,
    )
    save_encoding_key(session.party.model_dir, part, session.key("encodings"))
    part.save(session.party.model_dir)
    session.end()
    return Done()
