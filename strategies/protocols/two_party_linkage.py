"""The lead's side of lining up two tables. It matches rows that it cannot recognise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto import curve
from fedvrl.crypto.curve import Digests
from fedvrl.crypto.paillier.arithmetic import ciphertexts_from_bytes
from fedvrl.crypto.paillier.keys import PublicKey
from fedvrl.crypto.randomness import fresh_key
from fedvrl.errors import MalformedMessage
from fedvrl.linkage import steps
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.links import Links
from fedvrl.messages.linkage import EncodedRows
from fedvrl.messages.two_party_linkage import AlignRows, BlindKeys, ProposeKeys, ReblindKeys
from fedvrl.two_party.alignment import Pseudonyms, lead_slots
from fedvrl.two_party.moments import Sizes
from strategies.rounds import Protocol, Run, ask, ask_all, ask_one


@dataclass(frozen=True)
class Matched:
    """``links`` are between places in two lists of people that the partner has shuffled."""

    links: Links
    sizes: Sizes
    partner_key: PublicKey


@dataclass(frozen=True)
class AlignedTables:
    """The slots of the lead's people, and the partner's encrypted ``marks`` and ``rows`` there."""

    slots: Int64s
    marks: bytes
    rows: bytes


def agree_on_keys(run: Run, *, new_rows: bool = False) -> Protocol[LinkSettings]:
    steps.check_study(run.study)
    proposals = yield from ask_all(run, ProposeKeys())
    described = {name: proposal.identifiers for name, proposal in proposals.items()}
    settings, warnings = steps.agree(run.study, described, new_rows=new_rows)
    for warning in warnings:
        run.warn(warning)
    return settings


def match_blindly(run: Run) -> Protocol[Matched]:
    """Three rounds. Each party blinds its own keys, and then the other's."""
    lead, partner = run.names
    settings = yield from agree_on_keys(run)
    once = yield from ask_all(run, BlindKeys(settings=settings, key_bits=run.key_bits))
    other = {lead: partner, partner: lead}
    twice = yield from ask({name: ReblindKeys(points=once[other[name]].points) for name in other})
    files = {name: (twice[other[name]].words, once[name].strangers) for name in other}
    if any(len(files[name][0]) != once[name].side.people for name in other):
        raise MalformedMessage("The match keys are not those of the people announced.")
    links = match_words(run, settings, files)
    sizes = Sizes(lead=once[lead].side, partner=once[partner].side, links=len(links))
    return Matched(links, sizes, PublicKey.from_bytes(once[partner].key, least_bits=run.key_bits))


def match_words(
    run: Run, settings: LinkSettings, files: Mapping[str, tuple[Digests, Sequence[int]]]
) -> Links:
    """Link as a third organisation would, from each party's words and count of strangers."""
    encoded = {
        name: EncodedRows(
            codes=words,
            people=np.arange(len(words)),
            ranks=np.zeros(len(words), np.int64),
            strangers=tuple(strangers),
        )
        for name, (words, strangers) in files.items()
    }
    return steps.match(run.study, settings, encoded)


def align(run: Run, matched: Matched) -> Protocol[AlignedTables]:
    """One round, after which each side has a slot in the union for each of its people."""
    sizes, key, secret = matched.sizes, matched.partner_key, fresh_key()
    ours, theirs = (matched.links.rows[name] for name in run.names)
    drawn = Pseudonyms.draw((sizes.lead.people, sizes.partner.people), ours, theirs, secret)
    points = np.concatenate([drawn.lead, drawn.lead_padding, drawn.partner, drawn.partner_padding])
    reply = yield from ask_one(run.names[1], AlignRows(sizes=sizes, points=points.tobytes()))
    answer = curve.points_from_bytes(reply.points, sizes.union)
    slots = lead_slots(answer, sizes.lead.people, secret)
    width = sizes.packing(sizes.partner.terms, key).plaintexts
    marks = ciphertexts_from_bytes(key, reply.marks, (sizes.union,))
    rows = ciphertexts_from_bytes(key, reply.rows, (sizes.union, width))
    return AlignedTables(slots, marks[slots].tobytes(), rows[slots].tobytes())
