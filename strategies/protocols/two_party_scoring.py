"""The lead's side of scoring with no third organisation: look up, then open the linked parts."""

from fedvrl.crypto import curve
from fedvrl.errors import MalformedMessage
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.scoring import LinkedSums, MaskParts
from fedvrl.messages.two_party_scoring import (
    AnswerQueries,
    BlindQueries,
    OpenPads,
    PadParts,
    UnblindQueries,
)
from fedvrl.two_party.pads import PadChoice
from strategies.protocols.two_party_linkage import agree_on_keys, match_words
from strategies.rounds import Protocol, Run, ask_one, together


def looked_up(
    run: Run, parts: MaskParts, settings: LinkSettings | None, rows: int
) -> Protocol[LinkedSums]:
    """The partner is asked for its parts first, so a spent cap stops all the rest."""
    lead, partner = run.names
    padded, (settings, queries) = yield from together(
        ask_one(partner, PadParts(parts=parts)), _queries(run, settings)
    )
    answers = yield from ask_one(partner, AnswerQueries(settings=settings, points=queries))
    if len(answers.words) != len(padded.words):
        raise MalformedMessage(f"{partner} did not send a part for each of its rows.")
    unblinding = UnblindQueries(points=answers.points, keys=answers.words.shape[1])
    ours = yield from ask_one(lead, unblinding)
    files = {lead: (ours.words, ()), partner: (answers.words, answers.strangers)}
    links = match_words(run, settings, files)
    for warning in links.warnings:
        run.warn(warning)

    choice = PadChoice.of(links.rows[partner], rows)
    opened = yield from ask_one(partner, OpenPads(points=choice.asked.tobytes()))
    pads = choice.pads(curve.points_from_bytes(opened.points, rows), padded.words.shape[1])
    return LinkedSums(words=padded.words[links.rows[partner]] - pads, positions=dict(links.rows))


def _queries(run: Run, settings: LinkSettings | None) -> Protocol[tuple[LinkSettings, bytes]]:
    """A model that was trained without linkage has no settings."""
    settings = settings or (yield from agree_on_keys(run, new_rows=True))
    blinded = yield from ask_one(run.lead, BlindQueries(settings=settings))
    return settings, blinded.points
