"""What a party sends to be linked: an encoding of each row, a batch at a time."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import derive_key
from fedvrl.errors import PublicInputError
from fedvrl.linkage.as_of import without_snapshots
from fedvrl.linkage.cleaning import Prepared
from fedvrl.linkage.encodings import Codes, Decoys, EncodedRows, Encodings, byte_order, repeats
from fedvrl.linkage.exact import hashes
from fedvrl.linkage.format1 import preparation
from fedvrl.linkage.identifiers import FORMAT, CleanCells, LinkSettings
from fedvrl.linkage.key_matching import repeats_across
from fedvrl.linkage.kinds import Suspects
from fedvrl.linkage.linker import Linker, find_linker
from fedvrl.linkage.pieces import InPieces
from fedvrl.spool import Kept, Spool
from fedvrl.tables.batches import BatchedTable, Table
from fedvrl.tables.party import PartyTable
from fedvrl.workers import on_workers, start_workers


class Besides(NamedTuple):
    """What some people's encodings need besides their codes."""

    blank: Kept
    guards: Kept | None
    thin: int
    placeholders: int


class BatchCodes(NamedTuple):
    """For each batch of a table: the linker's ``codes``, and what is sent ``besides``."""

    codes: Iterable[Kept]
    besides: Iterable[Besides]
    strangers: Decoys


def fitted_linker(settings: LinkSettings) -> Linker:
    return find_linker(settings.method).fitted(settings.identifiers)


def words_of(settings: LinkSettings, party: str) -> int:
    linker = fitted_linker(settings)
    return linker.words_of_new_rows if settings.are_new(party) else linker.words


def must_agree(settings: LinkSettings) -> list[int]:
    """The places of the columns that must agree, unless the linker sees to that."""
    if fitted_linker(settings).checks_agreement:
        return []
    return [place for place, found in enumerate(settings.identifiers) if found.must_agree]


def prepare(
    table: PartyTable, settings: LinkSettings, suspects: Sequence[Suspects] = ()
) -> Prepared:
    """The identifiers in the agreed spelling, with one record for each person."""
    return preparation(settings.format).prepare(table, settings, suspects)


def encode(
    table: PartyTable, settings: LinkSettings, key: bytes, *, within_classes: bool, bits: int = 0
) -> EncodedRows:
    """All the rows of a person get one encoding.

    New rows name their buckets in an index by so many ``bits``.
    """
    linker, identifiers = fitted_linker(settings), settings.identifiers
    linker = linker.at_the_lead() if table.name == settings.lead else linker
    table = without_snapshots(table)
    with progress.step(f"Encoding {table.name}'s identifiers"):
        prepared = prepare(table, settings)
        columns, people = prepared.columns, prepared.people
        count, trained = people.max(initial=-1) + 1, settings.calibrations.get(table.name)
        if not (identifiers and count):
            encoded = Encodings(
                np.zeros((count, words_of(settings, table.name)), np.uint64), np.arange(count)
            )
        elif settings.are_new(table.name):
            encoded = linker.encode_new(columns, identifiers, key, bits)
        elif trained and not linker.encodes_whole_files:
            # Duplicates matter only where a threshold is still to be found.
            encoded = Encodings(linker.encode(columns, identifiers, key), np.arange(count))
        else:
            encoded = linker.encode_people(columns, identifiers, key)
        besides = _besides(prepared, settings, key)
        return _sent(table, people, encoded, besides, linker, key, within_classes)


def encode_in_pieces(
    table: Table,
    settings: LinkSettings,
    key: bytes,
    *,
    within_classes: bool,
    kept: BatchCodes | None = None,
) -> InPieces:
    """``encode`` for a partner, who may have ``kept`` its codes. Pieces are made as asked for."""
    if not (isinstance(table, BatchedTable) and takes_batches(settings)):
        sent = encode(table.in_memory(), settings, key, within_classes=within_classes)
        return InPieces.of([sent], len(sent.codes))
    table, linker, ranks = without_snapshots(table), fitted_linker(settings), None
    codes, besides, strangers = kept or batch_codes(table, settings, key)
    if not linker.encodes_whole_files:  # whose keys are never equal
        ranks = _ranks_across(table, codes := list(codes), key)

    def of_batch(batch: PartyTable, own: Kept, others: Besides) -> EncodedRows:
        encoded = Encodings(linker.as_sent(own[:], key), people := np.arange(len(own)), strangers)
        sent = _sent(batch, people, encoded, others, linker, key, within_classes)
        return sent if ranks is None else sent.model_copy(update={"ranks": next(ranks)})

    return InPieces.of(map(of_batch, table.batches("labels"), codes, besides), len(table))


def takes_batches(settings: LinkSettings) -> bool:
    current = bool(settings.identifiers) and settings.format == FORMAT
    return current and fitted_linker(settings).encodes_batches


def batch_codes(table: BatchedTable, settings: LinkSettings, key: bytes = b"") -> BatchCodes:
    """The slow step, on the party's workers. Match keys need no ``key`` before ``as_sent``."""
    start_workers(__name__)
    linker, sample = fitted_linker(settings), prepare(table.sample, settings)
    work, besides, spool = partial(_of_batch, settings, key, sample.suspects), [], Spool()

    def batches() -> Iterator[Any]:
        for made, own in on_workers(work, table.batches("identifiers")):
            guards = None if own.guards is None else spool.keep(own.guards[:])
            besides.append(own._replace(blank=spool.keep(own.blank[:]), guards=guards))
            advance(len(own.blank))
            yield made

    with progress.step(f"Encoding {table.name}'s identifiers", len(table)) as advance:
        codes, strangers = linker.of_batches(batches(), sample.columns, settings.identifiers, key)
        kept = codes if linker.encodes_whole_files else [*map(spool.keep, codes)]
        return BatchCodes(kept, besides, strangers)


def _of_batch(
    settings: LinkSettings, key: bytes, suspects: Sequence[Suspects], table: PartyTable
) -> tuple[Any, Besides]:
    prepared = prepare(table, settings, suspects)
    made = fitted_linker(settings).of_batch(prepared.columns, settings.identifiers, key)
    return made, _besides(prepared, settings, key)


def _besides(prepared: Prepared, settings: LinkSettings, key: bytes) -> Besides:
    guards = _agreement_hashes(prepared.columns, settings, key)
    return Besides(prepared.blank, guards, prepared.thin, prepared.placeholders)


def _sent(
    table: PartyTable,
    people: Int64s,
    encoded: Encodings,
    besides: Besides,
    linker: Linker,
    key: bytes,
    within_classes: bool,
) -> EncodedRows:
    """From the encodings of the ``people`` to those of their rows."""
    codes, blank, thin = encoded.codes, besides.blank[:], besides.thin
    if codes[blank].any():  # a plug-in may well encode a row of blanks
        codes = codes * ~blank[:, None]
    if linker.encodes_whole_files:  # it leaves out the people whom nothing sets apart
        thin += int(np.sum((~codes.any(axis=1) & ~blank)[people]))
    guards = None if besides.guards is None else besides.guards[:]
    encoded = replace(encoded, codes=codes, guards=guards)
    encoded = encoded if len(codes) == len(table) else encoded.take(people)
    sent = for_sending(table, encoded, key, within_classes=within_classes, owners=people)
    return sent.model_copy(update={"thin": thin, "placeholders": besides.placeholders})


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
        buckets=encoded.buckets,
    )


def _agreement_hashes(
    columns: Sequence[CleanCells], settings: LinkSettings, key: bytes
) -> Codes | None:
    guards = [
        hashes([columns[n]], [settings.identifiers[n]], derive_key(key, f"must agree/{n}"), 1)
        * columns[n].filled[:, None]
        for n in must_agree(settings)
    ]
    return np.hstack(guards) if guards else None


def _ranks(table: PartyTable, codes: Codes, key: bytes) -> Int64s:
    """Number the rows that share an encoding, by a keyed hash of their ids.

    A shuffle does not change that order. Each party has a hash of its own, so the order says
    nothing about who is who even where the parties have the same ids.
    """
    order = byte_order(codes)
    later = repeats(codes, order)
    tied = later | np.roll(later, -1)
    rows, starts = order[tied], ~later[tied]
    ranks = np.zeros(len(codes), np.int64)
    ranks[rows] = _places(np.cumsum(starts, dtype=np.int64), _lots(table, rows, key))
    return ranks


def _ranks_across(table: BatchedTable, codes: Sequence[Kept], key: bytes) -> Iterator[Int64s]:
    """``_ranks`` for each batch, among the rows of them all. Blank rows need none."""

    def words(at: int) -> Codes:
        return np.asarray(codes[at][:].sum(axis=1))

    found = repeats_across(words, sizes := [len(own) for own in codes])
    tied = [np.flatnonzero(found.again_in(at)) for at in range(len(sizes))]
    places = np.zeros(0, np.int64)
    if any(map(len, tied)):
        lots = map(partial(_lots, key=key), table.batches("ids"), tied)
        groups = [words(at)[rows] for at, rows in enumerate(tied)]
        places = _places(np.concatenate(groups), np.concatenate([*lots]))
    for size, rows in zip(sizes, tied, strict=True):
        ranks = np.zeros(size, np.int64)
        ranks[rows], places = places[: len(rows)], places[len(rows) :]
        yield ranks


def _lots(table: PartyTable, rows: Int64s, key: bytes) -> Codes:
    keyed = partial(hashlib.blake2s, key=derive_key(key, f"ties/{table.name}"), digest_size=8)
    lots = b"".join(keyed(str(id_).encode()).digest() for id_ in table.ids[rows])
    return np.frombuffer(lots, "<u8")


def _places(groups: Int64s | Codes, lots: Codes) -> Int64s:
    """Of each lot among those of its group."""
    order, places = np.lexsort((lots, groups)), np.empty(len(lots), np.int64)
    places[order] = np.arange(len(lots)) - np.searchsorted(groups[order], groups[order])
    return places
