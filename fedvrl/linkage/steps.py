"""Linkage on identifiers as four plain functions: two for a party, two for the coordinator."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import derive_key
from fedvrl.errors import MalformedMessage, PublicInputError
from fedvrl.linkage import rules, schema
from fedvrl.linkage.assembly import assemble
from fedvrl.linkage.cleaning import clean
from fedvrl.linkage.encodings import Codes, EncodedRows, Encodings, Pairs, byte_order, repeats
from fedvrl.linkage.exact import hashes
from fedvrl.linkage.identifiers import (
    FORMAT,
    CleanCells,
    Format,
    LinkSettings,
    Profile,
    combinations,
)
from fedvrl.linkage.linker import COSINE, Linker, can_link
from fedvrl.linkage.links import Links
from fedvrl.linkage.registry import find_linker
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable


def check_study(study: Study, *, within_classes: bool = False) -> None:
    """Raise an ``InputError`` if the study lacks what its linkage needs."""
    if not (by_cosine := study.linkage.method == COSINE):
        find_linker(study.linkage.method)
    if not can_link(study):
        raise PublicInputError(
            "cosine links on the shared columns, and there are none. Name them as shared = [...] "
            "under [study]."
            if by_cosine
            else "There is nothing to link on. Name the columns that tell people apart as "
            'identifiers = [...] under [linkage]. If there are none, set method = "cosine" '
            "there to link on the shared columns, or train with the method rados."
        )
    without = [name for name in study.names if not study.parties[name].labels]
    if within_classes and without:
        raise PublicInputError(
            f"linked-labels needs labels at every party, and {without[0]} has none. Set "
            f"labels = true under [parties.{without[0]}] if it has them, or use the method linked."
        )


def given_threshold(study: Study, settings: LinkSettings) -> float | None:
    """None to find one. A lone code must be equal, since its neighbour is somebody else."""
    if study.linkage.threshold != "auto":
        return float(study.linkage.threshold)
    kinds = [identifier.kind for identifier in settings.identifiers]
    return 1.0 if settings.method == "clk" and kinds in (["code"], ["phone"], ["email"]) else None


def describe(table: PartyTable, study: Study, format: Format = FORMAT) -> tuple[Profile, ...]:
    """A party's first step."""
    linkage, frame = study.linkage, table.identifiers
    if format == 1:
        profiles = [schema.describe(frame[c], linkage.kinds.get(c), 1) for c in linkage.identifiers]
    else:
        profiles = rules.describe(frame, linkage, table.people)
    linker = find_linker(linkage.method)
    if linker.proposes and table.name == study.names[1] and len(table):
        own = rules.agree(linkage, {table.name: profiles})[0]
        columns = prepare(table, LinkSettings(method=linkage.method, identifiers=own)).columns
        parts = dict(zip([i.column for i in own], linker.propose(columns, own), strict=True))
        profiles = [
            profile.model_copy(update={"parts": parts.get(column, ())})
            for column, profile in zip(linkage.identifiers, profiles, strict=True)
        ]
    return tuple(profiles)


def agree(
    study: Study,
    described: Mapping[str, tuple[Profile, ...]],
    *,
    new_rows: bool = False,
    format: Format = FORMAT,
) -> tuple[LinkSettings, list[str]]:
    """The coordinator's first step: the settings for all, and warnings.

    ``new_rows`` is for scoring with a model that was trained without linkage. The lead's rows may
    then be very few, so they decide nothing but how its dates are read.
    """
    columns = study.linkage.identifiers
    for name, own in described.items():
        if len(own) != len(columns):
            raise MalformedMessage(f"{name} did not describe each of the study's identifiers.")
    profiles = dict(described)
    if new_rows:
        profiles[study.lead] = tuple(
            theirs.model_copy(update={"orders": ours.orders, "century": ours.century})
            for ours, theirs in zip(profiles[study.lead], profiles[study.names[1]], strict=True)
        )
    if format == 1:
        identifiers, warnings = schema.agree(columns, profiles)
    else:
        identifiers, warnings = rules.agree(study.linkage, profiles)
    if identifiers:
        proposed = {c: p.parts for c, p in zip(columns, profiles[study.names[1]], strict=True)}
        identifiers = find_linker(study.linkage.method).planned(identifiers, proposed)
    settings = LinkSettings(format=format, method=study.linkage.method, identifiers=identifiers)
    if study.linkage.threshold == "auto" and given_threshold(study, settings):
        warnings.append(
            f'"{identifiers[0].column}" is the only identifier, and one that is nearly the same is '
            'somebody else\'s, so only equal values are linked. method = "exact" under [linkage] '
            "does that and discloses less."
        )
    return (for_new_rows(settings, study) if new_rows else settings), warnings


def for_new_rows(settings: LinkSettings, study: Study) -> LinkSettings:
    """Settings that link each of the lead's rows on its own, with no training to go by."""
    given = given_threshold(study, settings)
    calibration = {} if given is None else {"threshold": given}
    return settings.model_copy(update={"calibrations": dict.fromkeys(study.names[1:], calibration)})


@dataclass(frozen=True)
class Prepared:
    """A party's identifiers as a linker gets them: row ``p`` of ``columns`` is person ``p``.

    ``people`` has the person of each of the table's rows. ``thin`` and ``placeholders`` count rows.
    """

    columns: list[CleanCells]
    people: Int64s
    thin: int = 0
    placeholders: int = 0


def prepare(table: PartyTable, settings: LinkSettings) -> Prepared:
    """Spell the identifiers as agreed, and blank the placeholders and the rows too thin to link.

    Format 1 only counts those, for a warning.
    """
    identifiers, people = settings.identifiers, people_of(table, settings)
    for identifier in identifiers:
        if identifier.column not in table.identifiers:
            raise PublicInputError(
                f'The model links on "{identifier.column}", which is not among the identifiers '
                "under [linkage]. Use the study that it was trained with."
            )
    if not (identifiers and len(table)):
        return Prepared([CleanCells([], np.empty(0, np.int64)) for _ in identifiers], people)
    alone = settings.format == 1 or _are_new(table, settings)
    cleaned = clean(table.identifiers, identifiers, table.name, None if alone else people)
    records = cleaned.by_person(people)
    enough = records.enough
    if settings.format == 1:
        columns = [
            schema.standardise(table.identifiers[i.column], i, table.name, 1) for i in identifiers
        ]
    elif enough.all():
        columns = records.columns
    else:
        kept = np.where(enough, np.arange(len(enough)), -1)
        columns = [cells.take(kept) for cells in records.columns]
    thin = int(np.sum((~enough & ~records.blank)[people]))
    return Prepared(columns, people, thin, int(cleaned.placeholders.any(axis=0).sum()))


def people_of(table: PartyTable, settings: LinkSettings) -> Int64s:
    """Numbered as they come, so that a number says nothing. Each new row stands alone."""
    if settings.format == 1 or _are_new(table, settings):
        return np.arange(len(table))
    return combinations([pd.factorize(table.people)[0]])


def encode(
    table: PartyTable, settings: LinkSettings, key: bytes, *, within_classes: bool
) -> EncodedRows:
    """A party's second step. All the rows of a person get one encoding."""
    linker, identifiers = linker_for(settings), settings.identifiers
    with progress.step(f"Encoding {table.name}'s identifiers"):
        prepared = prepare(table, settings)
        columns, people = prepared.columns, prepared.people
        count, trained = people.max(initial=-1) + 1, settings.calibrations.get(table.name)
        if not (identifiers and count):
            encoded = Encodings(np.zeros((count, linker.words), np.uint64), np.arange(count))
        elif _are_new(table, settings) or (trained and not linker.encodes_whole_files):
            # Duplicates matter only where a threshold is still to be found.
            encoded = Encodings(linker.encode(columns, identifiers, key), np.arange(count))
        else:
            encoded = linker.encode_people(columns, identifiers, key)
        codes, guards = encoded.codes, _guards(columns, settings, key)
        if identifiers and settings.format > 1:  # a plug-in may well encode a row of blanks
            filled = np.any([cells.filled for cells in columns], axis=0)
            codes = codes if filled.all() else codes * filled[:, None]
        rows = slice(None) if count == len(table) else people
        guards = None if guards is None else guards[rows]
        encoded = Encodings(codes[rows], encoded.people[rows], encoded.strangers, guards)
    sent = for_sending(table, encoded, key, within_classes=within_classes, owners=people)
    return sent.model_copy(update={"thin": prepared.thin, "placeholders": prepared.placeholders})


def linker_for(settings: LinkSettings) -> Linker:
    return find_linker(settings.method).fitted(settings.identifiers)


def for_sending(
    table: PartyTable,
    encoded: Encodings,
    key: bytes,
    *,
    within_classes: bool,
    owners: Int64s | None = None,
) -> EncodedRows:
    """Add what the coordinator needs to break ties, and the labels if it links within classes."""
    if within_classes and table.labels is None:
        raise PublicInputError(f"linked-labels needs labels, and {table.name} has none.")
    return EncodedRows(
        codes=encoded.codes,
        people=encoded.people,
        ranks=_ranks(table, encoded.codes, key),
        classes=np.asarray(table.labels, np.int64) if within_classes else None,
        owners=None if owners is None or owners.max(initial=-1) + 1 == len(owners) else owners,
        guards=encoded.guards,
        strangers=encoded.strangers,
    )


def match(
    study: Study,
    settings: LinkSettings,
    files: Mapping[str, EncodedRows],
    warnings: Sequence[str] = (),
) -> Links:
    """The coordinator's second step. With a training's ``settings`` it links new rows."""
    linker = linker_for(settings)
    for name, file in files.items():
        guards = 0 if file.guards is None else file.guards.shape[1]
        if (file.codes.shape[1], guards) != (linker.words, len(_guarded(settings))):
            raise MalformedMessage(f"{name} sent encodings of the wrong length.")

    def match_partner(name: str, lead: Encodings, partner: Encodings) -> Pairs:
        if not settings.calibrations:
            return linker.match(lead, partner, given_threshold(study, settings))
        if name not in settings.calibrations:
            raise PublicInputError(
                f"The model was trained without {name}. Use the study that it was trained with."
            )
        return linker.match_new(lead, partner, settings.calibrations[name])

    with progress.step("Linking"):
        return assemble(files, match_partner, settings, warnings)


def _are_new(table: PartyTable, settings: LinkSettings) -> bool:
    """Whether these are the lead's rows in a scoring."""
    return bool(settings.calibrations) and table.name not in settings.calibrations


def _guarded(settings: LinkSettings) -> list[int]:
    """The places of the columns that must agree, unless the linker sees to that."""
    if linker_for(settings).checks_agreement:
        return []
    return [place for place, found in enumerate(settings.identifiers) if found.must_agree]


def _guards(columns: Sequence[CleanCells], settings: LinkSettings, key: bytes) -> Codes | None:
    guards = [
        hashes([columns[n]], [settings.identifiers[n]], derive_key(key, f"must agree/{n}"), 1)
        * columns[n].filled[:, None]
        for n in _guarded(settings)
    ]
    return np.hstack(guards) if guards else None


def _ranks(table: PartyTable, codes: Codes, key: bytes) -> Int64s:
    """Number the rows that share an encoding, by a keyed hash of their ids.

    A shuffle does not change that order. Each party has a hash of its own, so the order says
    nothing about who is who even where the parties have the same ids.
    """
    order = byte_order(codes)
    later = repeats(codes[order])
    tied = later | np.roll(later, -1)
    rows, starts = order[tied], ~later[tied]
    key = derive_key(key, f"ties/{table.name}")
    lots = b"".join(
        hashlib.blake2s(str(id_).encode(), key=key, digest_size=8).digest()
        for id_ in table.ids[rows]
    )
    groups = np.cumsum(starts) - 1
    ranks = np.zeros(len(codes), np.int64)
    drawn = rows[np.lexsort((np.frombuffer(lots, "<u8"), groups))]
    ranks[drawn] = np.arange(len(rows)) - np.flatnonzero(starts)[groups]
    return ranks
