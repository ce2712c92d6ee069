"""Invented people, the mistakes that clerks make in writing them down, and which party has whom.

Common names come from Faker's lists for the United States, with their weights. Those lists stop at
a thousand names, which would make a large table far more crowded than a real one, so a long tail
of rare names is spliced together from them.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.randomness import generator, seeded_key
from fedvrl.errors import InputError

IDENTIFIERS = ("given_name", "surname", "date_of_birth", "postcode")

_Words = NDArray[np.str_]
_Population = tuple[ExtensionArray, Floats]
_BLANK_SHARE = 0.15
_REPLACED_SHARE = 0.10
_SWAPPED_SHARE = 0.10


def invent(count: int, seed: int) -> pd.DataFrame:
    """``count`` people, as text columns ``IDENTIFIERS``. Every seed draws from one population."""
    rng = np.random.default_rng([seed, 0x9E0])
    return pd.DataFrame(
        {
            column: values.take(rng.choice(len(values), count, p=weights))
            for column, (values, weights) in zip(IDENTIFIERS, _populations(), strict=True)
        }
    )


def mistype(people: pd.DataFrame, rate: float, seed: int) -> pd.DataFrame:
    """A copy of a table of text in which a share ``rate`` of the cells has an error.

    Most errors are one slip of the keyboard: a character changed, dropped, added, or exchanged
    with the next. The others leave the cell blank, put somebody else's value in it (a marriage,
    a move), or swap given name and surname. Dates and codes keep their length and punctuation.
    """
    if not 0 <= rate <= 1:
        raise InputError(f"The share of typos must lie between 0 and 1, not {rate}.")
    rng = np.random.default_rng([seed, 0x7190])
    count = len(people)
    columns = {name: people[name].fillna("").to_numpy(dtype=object, copy=True) for name in people}
    names = {"given_name", "surname"}
    swapped = (rng.random(count) < rate * _SWAPPED_SHARE) & (names <= columns.keys())
    if swapped.any():
        given, surname = columns["given_name"], columns["surname"]
        given[swapped], surname[swapped] = surname[swapped], given[swapped]
    for name, cells in columns.items():
        if name in names and names <= columns.keys():
            rest = rate * (1 - _SWAPPED_SHARE) / (1 - rate * _SWAPPED_SHARE)
            wrong = np.flatnonzero(~swapped & (rng.random(count) < rest))
        else:
            wrong = np.flatnonzero(rng.random(count) < rate)
        fate = rng.random(len(wrong))
        spoiled = _slip(cells[wrong].astype(str), rng).astype(object)
        others = cells[rng.integers(0, max(count, 1), len(wrong))]
        spoiled = np.where(fate < _BLANK_SHARE + _REPLACED_SHARE, others, spoiled)
        cells[wrong] = np.where(fate < _BLANK_SHARE, "", spoiled)
    return pd.DataFrame(columns, index=people.index, dtype="str")


def _slip(words: _Words, rng: np.random.Generator) -> _Words:
    """Each word with one slip of the keyboard. Empty words stay empty."""
    count, width = len(words), words.dtype.itemsize // 4 + 2
    chars = words.astype(f"U{width}").view(np.uint32).reshape(count, width)
    rows, places = np.arange(count), np.arange(width)
    digit = (chars >= ord("0")) & (chars <= ord("9"))
    typed = digit | (chars >= ord("A"))
    at: Int64s = np.argmax(rng.random(chars.shape) * typed, axis=1)
    old, numeric = chars[rows, at].astype(np.int64), digit[rows, at]
    change, drop, add, exchange = range(4)
    slip = np.where(
        numeric, rng.choice([change, exchange], count, p=[0.75, 0.25]), rng.integers(0, 4, count)
    )
    slip[(slip == exchange) & (~typed[rows, at + 1] | (chars[rows, at + 1] == old))] = change

    after = places >= at[:, None]
    source = places + (after & (slip == drop)[:, None]) - (after & (slip == add)[:, None])
    result = np.take_along_axis(chars, source.clip(0, width - 1), axis=1)
    new = np.where(
        numeric,
        ord("0") + (old - ord("0") + rng.integers(1, 10, count)) % 10,
        ord("a") + ((old | 0x20) - ord("a") + rng.integers(1, 26, count)) % 26,
    )
    struck, crossed = rows[(slip == change) | (slip == add)], rows[slip == exchange]
    result[struck, at[struck]] = new[struck]
    result[crossed, at[crossed]] = chars[crossed, at[crossed] + 1]
    result[crossed, at[crossed] + 1] = old[crossed]
    return np.where(typed.any(axis=1), result.view(f"U{width}").reshape(count), words)


@cache
def _populations() -> tuple[_Population, ...]:
    """The values of each identifier, and how likely each is."""
    from faker.providers.person.en_US import Provider

    rng = np.random.default_rng(0)
    days = np.arange("1935-01-01", "2006-01-01", dtype="datetime64[D]")
    births = np.interp(np.linspace(0, 1, len(days)), [0, 0.35, 1], [0.2, 1, 1])
    postcodes = rng.choice(np.arange(10_000, 100_000), 20_000, replace=False)
    residents = rng.lognormal(0, 1.3, len(postcodes))
    return (
        _with_tail({**Provider.first_names_female, **Provider.first_names_male}, 8_000, 0.25, rng),
        _with_tail(Provider.last_names, 80_000, 0.55, rng),
        (pd.array(days.astype(str), dtype="str"), births / births.sum()),
        (pd.array(postcodes.astype(str), dtype="str"), residents / residents.sum()),
    )


def _with_tail(
    common: Mapping[str, float], count: int, share: float, rng: np.random.Generator
) -> _Population:
    """Add ``count`` rare names, borne by ``share`` of the people, whose weights fall as 1/rank."""
    names = list(common)
    heads, tails = rng.integers(0, len(names), (2, count)).tolist()
    cuts = rng.integers(2, 6, (count, 2)).tolist()
    rare = [
        names[head][:keep] + names[tail][1:][-take:].lower()
        for head, tail, (keep, take) in zip(heads, tails, cuts, strict=True)
    ]
    weights = np.array(list(common.values()))
    tail_weights = 1 / (len(names) + np.arange(count))
    return pd.array(names + rare, dtype="str"), np.concatenate(
        [(1 - share) * weights / weights.sum(), share * tail_weights / tail_weights.sum()]
    )


def deal(
    table: pd.DataFrame,
    columns: Mapping[str, Sequence[str]],
    people: pd.DataFrame,
    *,
    overlap: float,
    typos: float,
    seed: int,
    id_column: str = "record",
    truth_column: str = "entity",
) -> dict[str, pd.DataFrame]:
    """Each party's ``columns`` for its rows, after an ID of its own, the truth and ``people``.

    Parties get equally many rows, in orders of their own. A share ``overlap`` of each party's
    rows is at every party, and the rest at no other. At every party but the first, a share
    ``typos`` of the identifier cells has an error.
    """
    rng, count = generator(seeded_key(seed, "dealing")), len(columns)
    common = round(len(table) * overlap / (overlap + count * (1 - overlap)))
    order = rng.permutation(len(table))
    shares = np.array_split(order[common:], count)
    frames = {}
    for index, (name, own) in enumerate(zip(columns, shares, strict=True)):
        rows = rng.permutation(np.concatenate([order[:common], own]))
        written = people.take(rows).reset_index(drop=True)
        if index and not written.empty:
            written = mistype(written, typos, int(rng.integers(2**31)))
        numbers = pd.Series(np.arange(1, len(rows) + 1)).astype("str")
        keys = pd.DataFrame({id_column: f"{name}-" + numbers, truth_column: rows + 1})
        values = table[list(columns[name])].take(rows).reset_index(drop=True)
        frames[name] = pd.concat([keys, written, values], axis=1)
    return frames
