"""Finding that the stored index is still current, or else making one."""

from fedvrl import progress
from fedvrl.crypto.curve import Digests
from fedvrl.crypto.randomness import fresh_key
from fedvrl.errors import MalformedMessage
from fedvrl.linkage import steps
from fedvrl.linkage.identifiers import LinkSettings, Profile
from fedvrl.linkage.index import FileIndex, Indexing
from fedvrl.linkage.linker import LinkProtocol, find_linker
from fedvrl.messages.index import (
    CheckIndex,
    IndexBlindly,
    IndexParts,
    IndexPeople,
    PartsPiece,
    SendBlindedIndex,
    SendParts,
)
from fedvrl.messages.linkage import DescribeIdentifiers, ProposeKeys
from fedvrl.messages.scoring import ScoringOffer
from fedvrl.methods import BackEnd
from fedvrl.tall import Tall
from strategies.index import Index, IndexStore, PartnerIndex, StoredBits
from strategies.protocols.linkage import as_encodings, in_pieces, receive
from strategies.rounds import Protocol, Run, ask, ask_one

_Profiles = dict[str, tuple[Profile, ...]]


def current_index(
    run: Run, method: str, offer: ScoringOffer, apart: bool, store: IndexStore
) -> Protocol[tuple[Index, tuple[str, ...]]]:
    """The index to score with, and the partners whose newer export was refused.

    If one partner's has to be made again, all are. Else the lead would see whose places changed.
    """
    steps.check_study(run.study)
    partners, index = run.names[1:], store.get(method)
    notes = {name: own.note for name, own in index.partners.items()} if index else {}
    states = yield from ask(
        {n: CheckIndex(ticket=offer.ticket, apart=apart, note=notes.get(n, b"")) for n in partners}
    )
    if find_linker(run.study.linkage.method).protocol is not LinkProtocol.ENCODINGS:
        return (yield from _made(run, None, {}, offer.rows)), ()
    described: _Profiles = {}
    if index and index.settings and all(state.current for state in states.values()):
        known = {name: own.profiles or () for name, own in index.partners.items()}
        settings = yield from _settings(run, offer, described, known)
        if _for_partners(settings, run.lead) == _for_partners(index.settings, run.lead):
            outdated = tuple(name for name in partners if states[name].outdated)
            return index.model_copy(update={"settings": settings}), outdated
    del index
    store.drop(method)
    settings = yield from _settings(run, offer, described, {})
    made = yield from _made(run, settings, described)
    with progress.step("Storing the index"):
        return store.put(method, made), ()


def _settings(
    run: Run, offer: ScoringOffer, described: _Profiles, known: _Profiles
) -> Protocol[LinkSettings]:
    """A model that was trained without linkage has none. Profiles are added to ``described``."""
    if (settings := offer.linkage) is None:
        two = run.plan.back_end is BackEnd.TWO_PARTIES
        request = (ProposeKeys if two else DescribeIdentifiers)(format=offer.link_format)
        described |= yield from ask({n: request for n in run.names if n not in described | known})
        profiles = {name: (described | known)[name] for name in run.names}
        settings, warnings = steps.agree(
            run.study, profiles, new_rows=True, format=offer.link_format
        )
        run.warn(*warnings)
    if settings.method != run.study.linkage.method:  # a stored model's, from an earlier default
        run.facts["linker"] = settings.method
    return settings


def _for_partners(settings: LinkSettings, lead: str) -> LinkSettings:
    """Without how the lead writes its dates, on which no partner's encodings depend."""
    identifiers = tuple(
        i.model_copy(update={"orders": i.orders | {lead: None}, "epochs": i.epochs | {lead: None}})
        for i in settings.identifiers
    )
    return settings.model_copy(update={"identifiers": identifiers})


def _made(
    run: Run, settings: LinkSettings | None, described: _Profiles, scored: int = 0
) -> Protocol[Index]:
    """A partner that may be absent adds a blank row for each row of all, to a power of two.

    An index with no ``settings`` serves once, and has one for each row that is ``scored``.
    """
    partners, people = run.names[1:], (yield from _people(run, settings)) if settings else {}
    sizes = {
        n: own.facts["rows"] if own.whose is None else len(own.whose) for n, own in people.items()
    }
    blanks = (1 << sum(sizes.values()).bit_length() if settings else scored) * run.any_partner
    seeds = {name: fresh_key() for name in partners if run.any_partner}
    sent = yield from ask({n: IndexParts(blanks=blanks, seed=seeds.get(n)) for n in partners})
    parts, cuts = {name: Tall() for name in sent}, {name: Tall() for name in sent}

    def take(name: str, piece: PartsPiece) -> int:
        first, rows = sent[name], len(piece.words)
        due = (
            (rows, sent[partners[0]].words.shape[1]),
            first.cuts is not None and (rows, first.cuts.shape[1]),
        )
        if (piece.words.shape, piece.cuts is not None and piece.cuts.shape) != due:
            raise MalformedMessage(f"{name} did not send a part for each of its rows.")
        parts[name].add(piece.words)
        if piece.cuts is not None:
            cuts[name].add(piece.cuts)
        return rows

    for name, own in sent.items():
        rows = take(name, own) + own.later - blanks
        if rows != sizes.get(name, max(0, rows)) or (own.bits is None) != (own.cuts is None):
            raise MalformedMessage(f"{name} did not send a part for each of its rows.")
    later = {name: own.later for name, own in sent.items()}
    yield from in_pieces("Receiving the parts of the scores", later, SendParts, take)
    indexes = {
        name: PartnerIndex(
            id=own.id,
            note=own.note,
            rows=len(parts[name]) - blanks,
            parts=parts[name].simplest(),
            bits=StoredBits(**dict(own.bits), rows=cuts[name].simplest()) if own.bits else None,
            seed=seeds.get(name),
            people=people.get(name),
            profiles=described.get(name),
        )
        for name, own in sent.items()
    }
    return Index(settings=settings, partners=indexes)


def _people(run: Run, settings: LinkSettings) -> Protocol[dict[str, FileIndex]]:
    if run.plan.back_end is BackEnd.TWO_PARTIES:
        indexing = {run.names[1]: (yield from _blinded(run, settings))}
    else:
        heads = yield from ask(dict.fromkeys(run.names[1:], IndexPeople(settings=settings)))
        if any((own.snapshots is not None) != (n in run.study.timed) for n, own in heads.items()):
            raise MalformedMessage("The partners that sent snapshots are not those with time.")
        indexing = {name: Indexing(name, head, settings) for name, head in heads.items()}
        yield from receive(heads, lambda name, piece: indexing[name].add(piece))
    with progress.step("Indexing the partners' rows"):
        return {name: own.result() for name, own in indexing.items()}


def _blinded(run: Run, settings: LinkSettings) -> Protocol[Indexing]:
    first = yield from ask_one(partner := run.names[1], IndexBlindly(settings=settings))
    rows = len(first.words) + first.later
    head = as_encodings(run, first.words, first.strangers, rows)
    (indexing := Indexing(partner, head, settings)).add(head)

    def take(name: str, words: Digests) -> int:
        steps.require_fitting(name, piece := as_encodings(run, words, ()), settings)
        indexing.add(piece)
        return len(words)

    yield from in_pieces(
        "Receiving the blinded keys", {partner: first.later}, SendBlindedIndex, take
    )
    return indexing
