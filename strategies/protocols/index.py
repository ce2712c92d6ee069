"""Finding that the stored index is still current, or else making one."""

from collections.abc import Mapping

from fedvrl import progress
from fedvrl.crypto.randomness import fresh_key, permutation
from fedvrl.errors import MalformedMessage
from fedvrl.linkage import steps
from fedvrl.linkage.encodings import EncodedRows
from fedvrl.linkage.identifiers import LinkSettings, Profile
from fedvrl.linkage.index import FileIndex
from fedvrl.linkage.linker import LinkProtocol, find_linker
from fedvrl.messages.index import CheckIndex, IndexBlindly, IndexParts, IndexPeople
from fedvrl.messages.linkage import DescribeIdentifiers, ProposeKeys
from fedvrl.messages.scoring import ScoringOffer
from fedvrl.methods import BackEnd
from strategies.index import Index, IndexStore, PartnerIndex
from strategies.protocols.linkage import as_encodings, made_whole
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
    store.put(method, made := (yield from _made(run, settings, described)))
    return made, ()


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
    partners, people, sizes = run.names[1:], {}, {}
    for name, file in ((yield from _encodings(run, settings)) if settings else {}).items():
        assert settings
        if (file.snapshots is not None) != (name in run.study.timed and not run.study.coordinator):
            raise MalformedMessage("The partners that sent snapshots are not those with time.")
        with progress.step(f"Indexing {name}'s rows"):
            people[name] = FileIndex.of(name, file, settings)
        sizes[name] = len(file.codes if file.snapshots is None else file.snapshots)
    blanks = (1 << sum(sizes.values()).bit_length() if settings else scored) * run.any_partner
    seeds = {name: fresh_key() for name in partners if run.any_partner}
    sent = yield from ask({n: IndexParts(blanks=blanks, seed=seeds.get(n)) for n in partners})
    indexes = {}
    for name, own in sent.items():
        count, width = own.words.shape
        rows = count - blanks
        if width != sent[partners[0]].words.shape[1] or rows != sizes.get(name, rows):
            raise MalformedMessage(f"{name} did not send a part for each of its rows.")
        indexes[name] = PartnerIndex(
            id=own.id,
            note=own.note,
            rows=rows,
            parts=own.words,
            bits=own.bits,
            places=permutation(seeds[name], count) if seeds else None,
            people=people.get(name),
            profiles=described.get(name),
        )
    return Index(settings=settings, partners=indexes)


def _encodings(run: Run, settings: LinkSettings) -> Protocol[Mapping[str, EncodedRows]]:
    if run.plan.back_end is not BackEnd.TWO_PARTIES:
        files = yield from ask(dict.fromkeys(run.names[1:], IndexPeople(settings=settings)))
        return (yield from made_whole(files))
    blinded = yield from ask_one(run.names[1], IndexBlindly(settings=settings))
    return {run.names[1]: as_encodings(run, blinded.words, blinded.strangers)}
