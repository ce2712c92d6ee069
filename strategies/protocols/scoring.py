"""The coordinator's side of scoring: it adds up the partners' masked parts for the linked rows."""

from collections.abc import Iterable, Mapping
from typing import Literal

from fedvrl.crypto import curve
from fedvrl.errors import InputError, MalformedMessage
from fedvrl.learning.masking import add_linked
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.scoring import (
    AnswerQueries,
    BlindQueries,
    CloseScoring,
    LinkedSums,
    MaskParts,
    OpenPads,
    OpenScoring,
    PadParts,
    ScoringOffer,
    UnblindQueries,
)
from fedvrl.methods import LINKED_TREES, BackEnd, method_named
from fedvrl.two_party.pads import PadChoice
from strategies.protocols.linkage import agree_on_keys, link, match_words
from strategies.protocols.trees import score_on_shares
from strategies.rounds import Protocol, Run, ask, ask_all, ask_one, together


def linked_sums(
    run: Run, models: tuple[str, ...], rows: Literal["new", "held-out"]
) -> Protocol[LinkedSums]:
    """Each partner is asked for its parts first, so a spent cap stops its encodings too."""
    offers = yield from ask_all(run, OpenScoring(models=models, rows=rows))
    offer, partners = _agreed(offers, run.lead), run.names[1:]
    columns = {name: offers[name].columns for name in partners}
    if run.plan.back_end is BackEnd.TWO_PARTIES:
        run.facts["rows"] = {run.lead: offer.rows}
        sums = yield from looked_up(run, MaskParts(ticket=offer.ticket), offer.linkage, offer.rows)
        return sums.model_copy(update={"columns": columns})
    masked, links = yield from together(
        ask(dict.fromkeys(partners, MaskParts(ticket=offer.ticket))),
        link(run, settings=offer.linkage, new_rows=True, format=offer.link_format),
    )
    run.warn(*links.warnings)
    for name in partners:
        count, width = masked[name].shape
        if width != masked[partners[0]].shape[1] or links.rows[name].max(initial=-1) >= count:
            raise MalformedMessage(f"{name} did not send a part for each of its rows and models.")
    run.facts["rows"] = {run.lead: offer.rows}
    words = add_linked((masked[name], links.rows[name]) for name in partners)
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


def looked_up(
    run: Run, parts: MaskParts, settings: LinkSettings | None, rows: int
) -> Protocol[LinkedSums]:
    """The partner is asked for its parts first, so a spent cap stops all the rest."""
    lead, partner = run.names
    padded, (settings, queries) = yield from together(
        ask_one(partner, PadParts(parts=parts)), _queries(run, settings)
    )
    answers = yield from ask_one(partner, AnswerQueries(settings=settings, points=queries))
    if len(answers.words) != len(padded):
        raise MalformedMessage(f"{partner} did not send a part for each of its rows.")
    unblinding = UnblindQueries(points=answers.points, keys=answers.words.shape[1])
    ours = yield from ask_one(lead, unblinding)
    files = {lead: (ours, ()), partner: (answers.words, answers.strangers)}
    links = match_words(run, settings, files)
    run.warn(*links.warnings)

    choice = PadChoice.of(links.rows[partner], rows)
    opened = yield from ask_one(partner, OpenPads(points=choice.asked.tobytes()))
    pads = choice.pads(curve.points_from_bytes(opened, rows), padded.shape[1])
    return LinkedSums(words=padded[links.rows[partner]] - pads, positions=dict(links.rows))


def _queries(run: Run, settings: LinkSettings | None) -> Protocol[tuple[LinkSettings, bytes]]:
    """A model that was trained without linkage has no settings."""
    settings = settings or (yield from agree_on_keys(run, new_rows=True))
    blinded = yield from ask_one(run.lead, BlindQueries(settings=settings))
    return settings, blinded
