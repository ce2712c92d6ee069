"""The changes in a column that neither drift nor a selection of people explains.

Each test gives the rest of a sentence about the column, which holds no cell, or else None.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from fedvrl.arrays import Floats, Int64s
from fedvrl.tables.column_profile import CHANCE, GROUP, RENAMED, ColumnProfile, size_shares
from fedvrl.tables.in_step import LEAST_ROWS
from fedvrl.tables.io.sheet import quote

_MOST_COMPARED = 100
_SAMPLE = 20_000
_FEW_VALUES = 4


class Pool(NamedTuple):
    """The rows may be a selection from so many ``times`` training's; with 0 they are a whole table.

    ``selected`` says that other columns show them to be one.
    """

    times: float = 0
    selected: bool = False


@dataclass
class Compared:
    """A column of the rows to score, beside its profile. For an identifier, its shapes."""

    name: str
    then: ColumnProfile
    now: "pd.Series[Any]"
    dates: bool = False

    @cached_property
    def tally(self) -> Int64s:
        return self.then.tally(self.now)

    @cached_property
    def chance(self) -> float:
        statistic, freedom = self.then.g_test(self.tally)
        return float(chdtrc(freedom, statistic))

    @cached_property
    def moved(self) -> float:
        """Its distance from training, or 0 if chance explains that."""
        return self.then.distance(self.tally) if self.chance < 10 * CHANCE else 0

    @cached_property
    def numbers(self) -> Floats:
        values = self.now.to_numpy(np.float64)
        return values[~np.isnan(values) & ~np.isin(values, self.then.stand_ins)]

    @cached_property
    def lost_and_gained(self) -> tuple[float, int]:
        return self.then.lost_and_gained(self.now)

    @property
    def shows_a_selection(self) -> bool:
        """Whether it has moved much, or lacks a whole part of its values. Dates always do."""
        absent = np.array([*self.then.counts, self.then.blank])[self.tally == 0].sum()
        lacking = self.moved and absent / self.then.rows * len(self.now) > GROUP
        return bool(self.moved > 0.15 or lacking) and not self.dates

    @property
    def has_few_values(self) -> bool:
        return bool(np.count_nonzero(self.then.counts) <= _FEW_VALUES)

    @property
    def blank_share(self) -> str:
        now, then = self.tally[-1] / len(self.now), self.then.blank / self.then.rows
        return f"is blank in {now:.0%} of the rows, against {then:.0%} in training"


def of_feature(column: Compared, party: str, pool: Pool) -> str | None:
    """A whole sentence."""
    if found := _emptied(column, pool):
        return f"{quote(column.name)} {found}."
    if column.then.cuts is None:
        return _of_levels(column, party, pool)
    tests = _rescaled, _out_of_range, _zeroed, _recoded
    return next((f"{quote(column.name)} {f}." for t in tests if (f := t(column, pool))), None)


def of_identifier(column: Compared, pool: Pool) -> str | None:
    """A whole sentence. Another format is no fault, since the linker reads many."""
    then, found = column.then, _emptied(column, pool)
    if not found and then.levels and column.moved > 0.9 and column.now.count() >= GROUP:
        before = np.average(["9" in shape for shape in then.levels], weights=then.counts[:-1])
        now = column.now.dropna().str.contains("9").mean()
        if abs(now - before) > 0.95:
            digits = "digits" if now > before else "no digits"
            found = f"has {digits}, unlike in training, as if under the wrong header"
    return found and f"The identifier {quote(column.name)} {found}."


def slipped(columns: Sequence[Compared], broken: Collection[str], pool: Pool) -> list[str]:
    """The columns that fit another's profile and not their own, where that other has moved too.

    A column of a few values fits another's easily, so it must have moved further.
    """
    moved = [column for column in columns if column.moved > 0.25][:_MOST_COMPARED]
    sources: dict[str, list[str]] = {column.name: [] for column in moved}
    for column in moved:
        few, rows = column.has_few_values, len(column.now)
        if ((pool.times or few) and column.moved < 0.5) or (
            pool.times and few and rows < LEAST_ROWS
        ):
            continue
        near = min(0.05 + 1.5 * (1 / rows + 1 / column.then.rows) ** 0.5, column.moved / 3)
        some = column.now.iloc[:: 1 + rows // _SAMPLE]
        for other in (c for c in moved if c is not column and c.then.is_like(some)):
            tally = other.then.tally(some)
            unknown = tally[-1] + tally[-2] * (other.then.cuts is None)
            if other.then.distance(tally) < near and unknown < len(some) / 2:
                sources[column.name].append(other.name)

    def confirmed(name: str, other: str) -> bool:
        swapped, in_a_chain = name in sources[other], bool(sources[other]) and not pool.times
        return swapped or in_a_chain or name in broken or other in broken

    found = [name for name in sources if any(confirmed(name, other) for other in sources[name])]
    # A selection moves many columns, and two of them may then pass for each other.
    by_chance = pool.times and len(sources.keys() - {*found, *broken}) > len(found)
    return found if broken or (len(found) > 1 and not by_chance) else []


def _emptied(column: Compared, pool: Pool) -> str | None:
    then, rows, blank = column.then, len(column.now), column.tally[-1]
    expected = rows * (1 - then.blank / then.rows)
    if column.chance > CHANCE or expected < GROUP:
        return None
    if rows - blank >= expected / (20 if pool.times else 4):
        return None
    may_be_selected = pool.selected or (rows < LEAST_ROWS and then.blank > then.rows / 20)
    return None if may_be_selected and blank <= pool.times * then.blank else column.blank_share


def _of_levels(column: Compared, party: str, pool: Pool) -> str | None:
    then, name, (lost, gained) = column.then, quote(column.name), column.lost_and_gained
    if gained and then.seems_renamed(column.now):
        # A selection can be rich in blanks, or in levels that were too rare to be listed.
        rare, blank = column.tally[-2:] >= gained
        explained = pool.times * (then.unlisted * rare + then.blank * blank)
        if gained > explained * (1 if pool.selected else column.moved**2):
            return RENAMED.format(column=name, party=party)
    elif not pool.times and lost > 2 * GROUP and (share := lost / len(column.now)) > 0.02:
        return f"A level of {name} has vanished, which {share:.0%} of the rows had."
    return None


def _rescaled(column: Compared, pool: Pool) -> str | None:
    """Other units multiply all quartiles alike. Drift moves them little, and selection unevenly.

    The factor must be 4, or for a narrow column 1.5 and twice its interquartile range; and 30 if
    the quartiles move unevenly, as after rounding.
    """
    then, sizes = column.then, np.abs(column.numbers[column.numbers != 0])
    if column.dates or not then.sizes or len(sizes) < GROUP:
        return None
    ladder, now = np.log(then.sizes), np.log(np.quantile(sizes, [0.25, 0.5, 0.75]))
    steps, spread = now - ladder[2:5], ladder[4] - ladder[2]
    noise = spread * (1 / len(sizes) + 1 / then.nonzero) ** 0.5
    alike = spread > 0 and np.ptp(steps) <= spread / 4 + 2 * noise + 0.02
    needed = np.clip(2 * spread, np.log(1.5), np.log(4)) if alike else np.log(30) + 2 * noise
    if max(steps.min(), -steps.max()) < needed + noise:
        return None
    # The share of training that was as extreme as this median. Beyond the ladder, a power law.
    tail, at = (-ladder[:2:-1], -now[1]) if steps[1] > 0 else (ladder[:4], now[1])
    share = np.exp(np.interp(at, tail, np.log(size_shares(then.nonzero)[:4])))
    share *= np.exp(-max(0, tail[0] - at) / max(spread / 2, 0.02))
    if len(sizes) / 2 <= pool.times * then.nonzero * share * (1 if alike else 10):
        return None
    factor, way = float(f"{np.exp(abs(steps[1])):.2g}"), "larger" if steps[1] > 0 else "smaller"
    return f"seems to be in other units: its numbers are about {factor:,.12g} times {way}"


def _out_of_range(column: Compared, pool: Pool) -> str | None:
    then, numbers = column.then, column.numbers
    if not (then.limits and then.cuts and len(numbers) >= GROUP):
        return None
    (low, high), middle = then.limits, then.cuts[len(then.cuts) // 2]
    if not column.dates:  # time carries prices, years and counters beyond a narrow range
        low, high = min(low, middle - abs(middle) / 2), max(high, middle + abs(middle))
        high = 20 * abs(high) if then.counts_up else high
    far = np.count_nonzero((numbers < low) | (numbers > high))
    if far < max(GROUP, len(numbers) * (0.5 if pool.times else 0.1), pool.times):
        return None
    return f"lies far outside the range of training in {far / len(numbers):.0%} of the rows"


def _zeroed(column: Compared, pool: Pool) -> str | None:
    """As when blanks are filled in with zeros."""
    then, rows = column.then, len(column.numbers)
    if np.count_nonzero(column.numbers) or rows * then.nonzero < 5 * GROUP * then.rows:
        return None
    zeros = sum(then.counts) - then.nonzero
    may_be_selected = pool.selected or then.counts_up or zeros > then.rows / 2
    return (
        None if pool.times and (may_be_selected or rows <= pool.times * zeros) else "is all zeros"
    )


def _recoded(column: Compared, pool: Pool) -> str | None:
    """A few numbers that stand for levels, as when 1 and 2 have become 0 and 1."""
    then, now = np.array(column.then.counts), column.tally[:-1]
    if column.dates or then[1::2].sum() <= 0.95 * then.sum():
        return None
    lost = then[1::2][now[1::2] == 0].max(initial=0) / then.sum() * now.sum()
    new = now * (then == 0)
    if column.then.cuts != (0, 1):  # higher ones may be later years, or longer tenures
        new[-1] = 0
    if min(lost, new.sum()) < max(GROUP, now.sum() / 20):
        return None
    if pool.times and not column.has_few_values:
        return None
    return "seems to have other codes: a common one is gone, and an unknown one has come"
