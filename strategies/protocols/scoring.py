"""The coordinator's side of scoring: it adds up the partners' masked parts for the linked rows."""

from collections.abc import Iterable, Mapping
from typing import Literal

from fedvrl.errors import InputError, MalformedMessage
from fedvrl.learning.masking import add_linked
from fedvrl.messages.scoring import (
    CloseScoring,
    LinkedSums,
    MaskParts,
    OpenScoring,
    ScoringOffer,
)
from fedvrl.methods import LINKED_TREES, method_named
from fedvrl.two_party.rules import between_two
from strategies.protocols.linkage import link
from strategies.protocols.trees import score_on_shares
from strategies.protocols.two_party_scoring import looked_up
from strategies.rounds import Protocol, Run, ask, ask_all, together


def linked_sums(
    run: Run, models: tuple[str, ...], rows: Literal["new", "held-out"]
) -> Protocol[LinkedSums]:
    """Each partner is asked for its parts first, so a spent cap stops its encodings too."""
    offers = yield from ask_all(run, OpenScoring(models=models, rows=rows))
    offer, partners = _agreed(offers, run.lead), run.names[1:]
    columns = {name: offers[name].columns for name in partners}
    if between_two(run.study, run.engine):
        run.facts["rows"] = {run.lead: offer.rows}
        sums = yield from looked_up(run, MaskParts(ticket=offer.ticket), offer.linkage, offer.rows)
        return sums.model_copy(update={"columns": columns})
    masked, links = yield from together(
        ask(dict.fromkeys(partners, MaskParts(ticket=offer.ticket))),
        link(run, settings=offer.linkage, new_rows=True, format=offer.link_format),
    )
    for warning in links.warnings:
        run.warn(warning)
    for name in partners:
        count, width = masked[name].words.shape
        if width != masked[partners[0]].words.shape[1] or links.rows[name].max(initial=-1) >= count:
            raise MalformedMessage(f"{name} did not send a part for each of its rows and models.")
    run.facts["rows"] = {run.lead: offer.rows}
    words = add_linked((masked[name].words, links.rows[name]) for name in partners)
    if on_shares(models):
        yield from score_on_shares(run, links.rows)
    return LinkedSums(words=words, positions=dict(links.rows), columns=columns)


def on_shares(models: Iterable[str]) -> bool:
    """Whether any of these models is no sum over the parties, and stays in shares."""
    return any(method_named(name) is LINKED_TREES for name in models)


def dismiss_partners(run: Run) -> Protocol[object]:
    return ask(dict.fromkeys(run.names[1:], CloseScoring()))


def _agreed(offers: Mapping[str, ScoringOffer], lead: str) -> ScoringOffer:
    for name, offer in offers.items():
        if offer.trainings != offers[lead].trainings:
            raise InputError(
                f"The model parts of {lead} and {name} are not from one training. "
                "Give each party its part of the same training, or train again."
            )
    return offers[lead]
