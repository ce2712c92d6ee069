"""The match keys that a file sends.

A file sends, of each row's candidates, the first that no other row has and that are rare enough by
the file's own counts. So a rare name gets by on short keys, which survive typos, and a common one
must climb to longer ones.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fedvrl import progress
from fedvrl.arrays import Bools, Int64s
from fedvrl.crypto.cores import on_all_cores
from fedvrl.linkage import relatives
from fedvrl.linkage.candidates import Parts
from fedvrl.linkage.encodings import Codes, Strangers
from fedvrl.linkage.identifiers import CleanCells, Identifier, most_values
from fedvrl.linkage.key_choice import Candidates, Choice, slices
from fedvrl.linkage.key_matching import repeats_across
from fedvrl.linkage.key_parts import Rarity, mixed, whole_rows
from fedvrl.linkage.key_plan import needed_bits
from fedvrl.linkage.text_keys import text_keys
from fedvrl.spool import Kept, Spool

_SHUFFLED = 50_000
_FOR_TEXT, _MOST_FOR_TEXT = 8, 512
"""A text has this many candidates for each key that is sent, up to the second number."""

_FOR_EQUAL_TEXTS = 3
"""One in so many of a text's keys is of all of it, since each file has other pairs to itself."""


@dataclass(frozen=True)
class FileKeys:
    """``words`` is (rows, keys), with 0 where a row has no more. No other word is in it twice."""

    words: Codes
    strangers: tuple[Strangers, ...] = ()


class Hashed(NamedTuple):
    """A word for the ``whole`` of each row; and the ``parts``, or a ``text``'s candidates."""

    whole: Kept
    parts: Parts | None = None
    text: Kept | None = None


def of_batch(columns: Sequence[CleanCells], identifiers: Sequence[Identifier]) -> Hashed:
    """The slow step, which needs no other batch."""
    whole = whole_rows(columns, identifiers)
    if _is_text(identifiers):
        return Hashed(whole, text=_of_text(columns[0], identifiers).T)
    return Hashed(whole, Parts.of(columns, identifiers) if identifiers[0].parts else None)


def of_file(
    columns: Sequence[CleanCells], identifiers: Sequence[Identifier], *, lead: bool = False
) -> FileKeys:
    """The keys that each of a file's people sends, and how alike its strangers are."""
    [words], strangers = of_batches(None, columns, identifiers, lead=lead)
    return FileKeys(words, strangers)


def of_batches(
    batches: Iterable[Hashed] | None,
    sample: Sequence[CleanCells],
    identifiers: Sequence[Identifier],
    *,
    lead: bool = False,
) -> tuple[Iterator[Codes], tuple[Strangers, ...]]:
    """``of_file``, a batch at a time. With no ``batches``, the ``sample`` is the whole file."""
    own, spool, keys = of_batch(sample, identifiers), Spool(), identifiers[0].keys
    rarities = own.parts.rarities(sample, sampled=batches is not None) if own.parts else []
    kept = [_spooled(each, rarities, spool) for each in ([own] if batches is None else batches)]
    people = sum(int(np.count_nonzero(each.whole[:])) for each in kept)
    needed, sizes = needed_bits(people), [len(each.whole) for each in kept]
    chosen = keys if own.text is None else keys - keys // _FOR_EQUAL_TEXTS
    groups = [np.arange(0 if own.text is None else len(own.text))]
    groups = own.parts.groups(sum(sizes)) if own.parts else groups
    candidates = [Candidates(len(each.whole), partial(_rare, each, needed)) for each in kept]
    choice = Choice(candidates, groups, chosen)
    strangers = [choice.strangers(people)]
    if own.text is None:
        strangers.append(_of_shuffled(own, rarities, needed, keys))
    wholes = repeats_across(lambda at: kept[at].whole[:], sizes)
    sent, spares, spool = list[Kept](), list[Kept](), Spool()
    with progress.step("Choosing match keys", sum(sizes)) as advance:
        for at, each in enumerate(kept):
            each = each._replace(whole=each.whole[:] * ~wholes.again_in(at))
            made = _chosen(each, choice, at, keys, advance, lead=lead)
            sent.append(spool.keep(made[0]))
            spares.append(spool.keep(made[1]))
    again = repeats_across(lambda at: spares[at][:], [math.prod(each.shape) for each in spares])

    def words() -> Iterator[Codes]:
        for at in range(len(sizes)):
            own = spares.pop(0)[:]
            yield np.hstack([sent.pop(0)[:], own * ~again.again_in(at).reshape(own.shape)])

    return words(), tuple(strangers)


def _spooled(batch: Hashed, rarities: Sequence[Rarity], spool: Spool) -> Hashed:
    return Hashed(
        spool.keep(batch.whole[:]),
        batch.parts and batch.parts.weighed(rarities).spooled(spool),
        None if batch.text is None else spool.keep(batch.text[:]),
    )


def _rare(batch: Hashed, needed: float, places: Int64s) -> tuple[Codes, Bools]:
    if batch.parts:
        return batch.parts.rare(places, needed)
    assert batch.text is not None
    return (words := batch.text[:]), words > 0


def _of_shuffled(sample: Hashed, rarities: Sequence[Rarity], needed: float, keys: int) -> Strangers:
    """How alike strangers would be if the columns had nothing to do with each other."""
    whole, rng = sample.whole[:], np.random.default_rng(0)
    order = np.argsort(whole)[len(whole) - np.count_nonzero(whole) :]
    people = min(len(order), _SHUFFLED)
    if sample.parts is None:
        return Choice([], [], keys).strangers(people)
    apart = [held[:][rng.permutation(order)[:people]] for held in sample.parts.held[0]]
    parts = replace(sample.parts, held=[apart]).weighed(rarities)
    candidates = Candidates(people, partial(parts.rare, needed=needed))
    return Choice([candidates], parts.groups(people), keys).strangers(people)


def _chosen(
    batch: Hashed, choice: Choice, at: int, keys: int, advance: progress.Advance, *, lead: bool
) -> tuple[Codes, Codes]:
    """The batch's keys, and its spare words."""
    whole, parts, usable = batch.whole[:], batch.parts and batch.parts.loaded(), choice.usable(at)
    text = None if batch.text is None else batch.text[:]
    sent = np.zeros((len(whole), keys), np.uint64)
    spares = np.zeros((len(whole), parts.guards.spare_count if parts and parts.guards else 0), "u8")

    every = np.arange(len(usable))

    def fill(some: slice) -> int:
        if parts:
            sent[some], places = choice.of(usable, some, parts.rare(every, -np.inf, some)[0])
            spares[some] = parts.spares(some, sent[some], places, lead=lead)
        elif text is not None:
            chosen = choice.of(usable, some, text[:, some])[0]
            sent[some, : chosen.shape[1]] = chosen
        # Keys of the whole row fill the rest, so that equal rows share many, however few they had.
        rows, free = np.divmod(np.flatnonzero(sent[some] == 0), keys)
        sent[some][rows, free] = _copy(whole[some][rows], keys - 1 - free)
        return int(some.stop - some.start)

    for done in on_all_cores(fill, slices(len(whole))):
        advance(done)
    return sent, spares


def of_new_rows(columns: Sequence[CleanCells], identifiers: Sequence[Identifier]) -> Codes:
    """All of each row's candidates, whatever the other rows hold: the partner has chosen."""
    if _is_text(identifiers):
        words = _of_text(columns[0], identifiers)
    else:
        parts = Parts.of(columns, identifiers).weighed()
        words = parts.rare(np.arange(len(identifiers[0].parts) * len(parts.held)), 0)[0].T
        if guards := parts.guards:
            values = columns[guards.column].index[:, None]
            spares = guards.spares(
                parts.guard_table, words[:, guards.places], guards.places, values, lead=True
            )
            words = np.hstack([words, spares])
    whole = whole_rows(columns, identifiers)
    copies = _copy(whole[:, None], np.arange(_copies(identifiers)))
    words = np.sort(np.hstack([words, copies]), axis=1)
    words[:, 1:] *= words[:, 1:] != words[:, :-1]
    return words


def candidate_count(identifiers: Sequence[Identifier]) -> int:
    """The width of ``of_new_rows``."""
    own = (
        _text_count(identifiers)
        if _is_text(identifiers)
        else len(identifiers[0].parts) * most_values(identifiers)
    )
    return own + len(relatives.guarded_keys(identifiers)) + _copies(identifiers)


def _is_text(identifiers: Sequence[Identifier]) -> bool:
    return identifiers[0].free_text and not identifiers[0].must_agree


def _text_count(identifiers: Sequence[Identifier]) -> int:
    return min(_FOR_TEXT * identifiers[0].keys, _MOST_FOR_TEXT)


def _of_text(cells: CleanCells, identifiers: Sequence[Identifier]) -> Codes:
    return text_keys([cells.values[at] for at in cells.index.tolist()], _text_count(identifiers))


def _copies(identifiers: Sequence[Identifier]) -> int:
    return -(-identifiers[0].keys // 2)


def _copy(whole: Codes, number: int | Int64s) -> Codes:
    return np.asarray(mixed(mixed(whole) + np.asarray(number, np.uint64)) * (whole > 0))
