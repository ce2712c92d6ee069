"""Whether a table's columns still lie in the right rows, as they do not after one was sorted alone.

Each column keeps its values then, so only two things can show it. Columns that went together in
training no longer do. Or the same people are back, but each with somebody else's values.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import chdtr

from fedvrl.arrays import Floats, Int64s
from fedvrl.records import Record
from fedvrl.tables.batches import Table
from fedvrl.tables.column_profile import CHANCE, ColumnProfile
from fedvrl.tables.parsing import cells
from fedvrl.tables.party import PartyTable
from fedvrl.workers import in_threads

Columns = Mapping[str, ColumnProfile]
Signal = tuple[str, int]
"""A column, and which of its levels is held; or 0 for a number's rank, or an identifier's year."""

LEAST_ROWS = 100
_SAMPLE = 20_000
_MOST_COLUMNS = 100
_LEVELS = 3
_STRONG, _PAIRS_A_COLUMN = 0.25, 3
_SURE = 4
"""Standard errors."""
_A_BUCKET, _LEAST_BUCKETS, _MOST_BUCKETS = 20, 16, 256
_LAGS = (-3, -2, -1, 1, 2, 3)
_FILE_ROW = "row"
"""A large table's batches keep each row's number in the file, unless its rows were merged."""


class Pair(Record):
    """Two signals' ``correlation`` in training, less two standard errors; and that of one row."""

    first: Signal
    second: Signal
    correlation: float
    spread: float


def strongest_pairs(table: PartyTable, columns: Columns) -> tuple[Pair, ...]:
    """Each column's strongest ties to the others, and to the years in the identifiers."""
    signals: list[Signal] = [
        (name, level)
        for name in [*dict.fromkeys([*table.identifiers.columns, *columns])][:_MOST_COLUMNS]
        for level in range(min(_LEVELS, len(columns[name].levels)) or 1 if name in columns else 1)
    ]
    if len(table) < LEAST_ROWS or not signals:
        return ()
    values = _standardised(table, columns, signals)
    rows = values.shape[1]
    together = values @ values.T / rows
    spread = np.sqrt(np.maximum(values**2 @ values.T**2 / rows - together**2, 1))
    rows = _independent(table)
    strong = (np.abs(together) >= _STRONG) & (np.abs(together) * rows**0.5 > 1.5 * _SURE * spread)
    at_least = together - 2 * np.sign(together) * spread / rows**0.5
    found = np.argwhere(np.triu(strong, 1))
    kept: dict[tuple[str, str], Pair] = {}
    counts = dict.fromkeys((name for name, _ in signals), 0)
    for i, j in found[np.argsort(-np.abs(together / spread)[*found.T], kind="stable")]:
        a, b = names = signals[i][0], signals[j][0]
        wanted = min(counts[a], counts[b]) < _PAIRS_A_COLUMN and (a in columns or b in columns)
        if wanted and a != b and names not in kept:
            kept[names] = Pair(
                first=signals[i],
                second=signals[j],
                correlation=round(at_least[i, j], 2),
                spread=round(spread[i, j], 1),
            )
            counts[a], counts[b] = counts[a] + 1, counts[b] + 1
    return tuple(kept.values())


def come_apart(
    pairs: Collection[Pair], table: PartyTable, columns: Columns, steady: Collection[str]
) -> list[str]:
    """The columns that have lost their ties to a larger group, directly and through any other.

    Only ties between ``steady`` columns can count as lost, since selection weakens the others.
    """
    pairs = [pair for pair in pairs if pair.first[0] in steady and pair.second[0] in steady]
    if len(table) < LEAST_ROWS or not pairs:
        return []
    from scipy.sparse.csgraph import connected_components

    signals = list(dict.fromkeys(signal for pair in pairs for signal in (pair.first, pair.second)))
    values = dict(zip(signals, _standardised(table, columns, signals), strict=True))
    names = list(dict.fromkeys(name for name, _ in signals))
    tied, lost = np.zeros((2, len(names), len(names)), bool)
    error = _independent(table) ** -0.5
    for pair in pairs:
        products = values[pair.first] * values[pair.second] * np.sign(pair.correlation)
        now, then = products.mean(), abs(pair.correlation)
        at = names.index(pair.first[0]), names.index(pair.second[0])
        tied[at] = abs(now) > max(_SURE * error, then / 5)
        lost[at] = not tied[at] and now + _SURE * error * pair.spread < 0.8 * then
    groups = connected_components(tied, directed=False)[1]
    sizes, adrift = np.bincount(groups)[groups], set()
    for a, b in np.argwhere(lost & (groups[:, None] != groups)):
        adrift |= {groups[at] for at in (a, b) if sizes[at] == min(sizes[a], sizes[b])}
    return [name for name, group in zip(names, groups, strict=True) if group in adrift]


def _independent(table: PartyTable) -> int:
    """How many people the sample has. A person's rows are much alike, and count as one."""
    return len(pd.unique(table.people[:: 1 + len(table) // _SAMPLE]))


def _standardised(table: PartyTable, columns: Columns, signals: Collection[Signal]) -> Floats:
    """(signals, rows) of a sample, each with mean 0 and variance 1, or all 0."""
    some, found = slice(None, None, 1 + len(table) // _SAMPLE), []
    for name, level in signals:
        if name not in columns:
            text = cells.written(table.identifiers[name].iloc[some])
            year = pc.struct_field(pc.extract_regex(text, r"(?:^|\D)(?P<y>(?:19|20)\d\d)"), "y")
            values = np.array(year.cast("float64"))
            known = ~np.isnan(values)
            middle = values[known].mean() if known.mean() > 0.5 else np.nan
            found.append(np.nan_to_num(values - middle))
        elif (then := columns[name]).cuts is None:
            found.append(then.bins(table.features[name].iloc[some]) == level)
        else:
            found.append(_ranks(then)[then.bins(table.features[name].iloc[some])])
    return _scaled(np.array(found, np.float64))


def _scaled(values: Floats) -> Floats:
    values = values - values.mean(axis=-1, keepdims=True)
    return np.asarray(values / np.maximum(values.std(axis=-1, keepdims=True), 1e-9))


def _ranks(then: ColumnProfile) -> Floats:
    """For each bin, the share of training's cells below it, less a half. A blank gets 0."""
    shares = np.array(then.counts) / max(1, sum(then.counts))
    return np.append(shares.cumsum() - shares / 2 - 0.5, 0)


class Sketch(Record):
    """A count sketch (Charikar, Chen and Farach-Colton 2002) of who had which values.

    A hash of the identifiers gives each of a ``share`` of the people a bucket and a sign. A bucket
    holds some twenty or more, and only its sums are kept: of the signs, and of the signs times each
    column's ranks. Two exports' sums correlate as far as the same people have the same values.

    ``tallies`` count all of a large table's rows, where its columns' profiles count a sample.
    """

    share: float
    people: tuple[int, ...]
    columns: dict[str, tuple[int, ...]]
    tallies: dict[str, tuple[int, ...]] = {}

    @classmethod
    def of(cls, table: Table, columns: Columns) -> Self | None:
        if len(table) < _A_BUCKET * _LEAST_BUCKETS or table.sample.identifiers.empty:
            return None
        small = isinstance(table, PartyTable)
        share = min(1, _SAMPLE / (len(pd.unique(table.sample.people)) if small else len(table)))
        columns = dict(list(columns.items())[:_MOST_COLUMNS])
        _, whose, hashes, features, tallies = _surveyed(table, share, {} if small else columns)
        if (buckets := min(_MOST_BUCKETS, len(hashes) // _A_BUCKET)) < _LEAST_BUCKETS:
            return None
        sums = {}
        for name, then in columns.items():
            ranks = _ranks(then)[then.bins(features[name])]
            sums[name] = tuple(map(round, _sums(hashes, buckets, _by_person(ranks, whose))))
        people = tuple(map(round, _sums(hashes, buckets, np.ones(len(hashes)))))
        counts = {name: tuple(tally.tolist()) for name, tally in tallies.items()}
        return cls(share=share, people=people, columns=sums, tallies=counts)

    def mixed_up(self, table: Table, columns: Columns) -> tuple[list[str], bool]:
        """The columns that give training's people each other's values; and if none has their own.

        Values may change freely from month to month. So a column is named only on proof that they
        have merely moved: they are found a few rows up or down, or their counts are nearer to
        training's than those of new values could be.
        """
        rows, whose, hashes, features, tallies = _surveyed(table, self.share, columns)
        buckets = len(self.people)
        sure = np.tanh((_SURE + 0.5) / (buckets - 3) ** 0.5)

        def likeness(then: tuple[int, ...], values: Floats) -> float:
            now = _sums(hashes, buckets, values)
            return float(_scaled(np.array(then, np.float64)) @ _scaled(now)) / buckets

        if not len(rows) or (back := likeness(self.people, np.ones(len(hashes)))) < sure:
            return [], False
        clearly_less = np.tanh(np.arctanh(min(back, 0.999)) - _SURE * (2 / (buckets - 3)) ** 0.5)
        moved, others = [], {}
        names = [n for n in tallies if np.count_nonzero(self.columns.get(n, ())) > buckets / 2]
        nearby = cache(partial(_nearby, table, rows))
        for name in names:
            then, sums = columns[name], self.columns[name]
            own = _by_person(_ranks(then)[then.bins(features[name])], whose)
            if (kept := likeness(sums, own)) > 0.8 * back:
                continue
            near = (_by_person(_ranks(then)[then.bins(each[name])], whose) for each in nearby())
            unlike_own = (other for other in near if abs((own * other).mean()) < 0.1)
            if any(likeness(sums, other) > max(sure, back / 4) for other in unlike_own):
                moved.append(name)
            elif kept < min(back / 2, clearly_less):
                if whole := self.tallies.get(name):
                    then = then.model_copy(update={"counts": whole[:-1], "blank": whole[-1]})
                statistic, freedom = then.g_test(tallies[name])
                # Small counts can be equal by chance, so each counts as a half apart.
                least = sum(0.125 / count for count in (*then.counts, then.blank) if count)
                others[name] = freedom, statistic + least
        if others and chdtr(*np.sum(list(others.values()), axis=0)) < CHANCE:
            return [*moved, *others], False
        moved += [name for name, test in others.items() if chdtr(*test) < CHANCE]
        return moved, len(others) == len(names) > 1


class _Survey(NamedTuple):
    """The ``rows`` of some people, ``whose`` each is, and the ``hashes`` of their identifiers.

    ``features`` are those of these rows, and ``tallies`` are of all the rows.
    """

    rows: Int64s
    whose: Int64s
    hashes: Int64s
    features: pd.DataFrame
    tallies: dict[str, Int64s]


def _surveyed(table: Table, share: float, tallied: Columns) -> _Survey:
    """In one pass. The ``share`` of the people is the same in every export."""

    def of_batch(batch: PartyTable) -> tuple[int, Int64s, cells.Text, pd.DataFrame, list[Int64s]]:
        frame = batch.identifiers
        text = pc.ascii_lower(cells.joined(cells.written(frame[n]) for n in sorted(frame.columns)))
        rows = np.arange(len(batch)) if share == 1 else np.flatnonzero(_lots(text) < share * 2**32)
        tallies = [then.tally(batch.features[name]) for name, then in tallied.items()]
        return len(batch), rows, text.take(rows), batch.features.take(rows), tallies

    table = table if isinstance(table, PartyTable) else replace(table, shuffle=b"")
    found = in_threads(of_batch, table.batches("features", "identifiers"))
    sizes, rows, texts, features, tallies = zip(*found, strict=True)
    people = np.concatenate([np.array(own, object) for own in texts])
    hashes = pd.util.hash_array(people, hash_key="fedvrl's sketch.", categorize=False)
    low, whose = np.unique(hashes & np.uint64(2**32 - 1), return_inverse=True)
    return _Survey(
        np.concatenate([*map(np.add, rows, np.cumsum([0, *sizes]))]),
        whose,
        low.astype(np.int64),
        pd.concat(features, ignore_index=True),
        {name: np.sum([own[at] for own in tallies], axis=0) for at, name in enumerate(tallied)},
    )


def _lots(text: cells.Text) -> NDArray[np.uint64]:
    """A quick hash of 32 bits for each text, eight bytes at a time and with no Python string."""
    text = pa.chunked_array(text if isinstance(text, pa.ChunkedArray) else [text])
    text = text.fill_null("").cast(pa.large_binary()).combine_chunks()
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int64)[text.offset :][: len(text) + 1]
    padded = np.append(np.frombuffer(data or b"", np.uint8), np.zeros(8, np.uint8))
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    masks = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
    lots, rows, at = np.zeros(len(text), np.uint64), np.arange(len(text)), ends[:-1]
    while len(rows):
        left = ends[rows + 1] - at
        own = (lots[rows] ^ words[at] & masks[np.minimum(left, 8)]) * np.uint64(0x9E3779B97F4A7C15)
        lots[rows] = (own ^ own >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
        rows, at = rows[left > 8], at[left > 8] + 8
    return lots >> np.uint64(32)


def _nearby(table: Table, rows: Int64s) -> list[pd.DataFrame]:
    """For each lag, the features that lie so far from these rows in the file, if that is known."""
    if isinstance(table, PartyTable):
        return [table.features.take((rows + lag) % len(table)) for lag in _LAGS]
    if _FILE_ROW not in table.stored[0].fields:
        return []
    unshuffled = replace(table, shuffle=b"")

    def numbers() -> Iterator[tuple[int, Int64s]]:
        own = (batch.read([_FILE_ROW])[_FILE_ROW].to_numpy() for batch in table.stored)
        return zip(unshuffled.starts, own, strict=False)

    own = [each[rows[(at <= rows) & (rows < at + len(each))] - at] for at, each in numbers()]
    wanted, where = np.unique(np.concatenate(own) + np.array(_LAGS)[:, None], return_inverse=True)
    places = np.zeros(len(wanted), np.int64)
    for at, each in numbers():
        among = np.flatnonzero(np.isin(each, wanted))
        places[np.searchsorted(wanted, each[among])] = at + among
    features = unshuffled.take(places).features
    return [features.take(each) for each in where.reshape(len(_LAGS), -1)]


def _by_person(ranks: Floats, whose: Int64s) -> Floats:
    """Each one's mean, clipped so that the only holder of a rare value does not stand out."""
    return _scaled(np.bincount(whose, ranks) / np.bincount(whose)).clip(-2, 2)


def _sums(hashes: Int64s, buckets: int, values: Floats) -> Floats:
    signed = values * (2 * (hashes & 1) - 1)
    return np.bincount((hashes >> 1) % buckets, signed, buckets).astype(np.float64)
