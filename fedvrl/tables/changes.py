"""How rows to score differ from training's, and which differences are clear enough to refuse.

A partner's export is its whole table, and may drift. The lead's batch may also be any selection of
people, so there a change is clear only if no selection from a table like training's explains it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedvrl.errors import ChangedData
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS
from fedvrl.tables import faults
from fedvrl.tables.batches import Table
from fedvrl.tables.column_profile import CHANCE, GROUP, RENAMED, shapes, top_share
from fedvrl.tables.faults import Compared, Pool
from fedvrl.tables.in_step import LEAST_ROWS, come_apart
from fedvrl.tables.io.sheet import counted, listing, quote
from fedvrl.tables.parsing import cells
from fedvrl.tables.party import PartyTable
from fedvrl.tables.profile import TableProfile, file_rows, people_in

_FAR = 0.5
"""A population stability index: twice the usual mark of a major shift."""
_MORE_ROWS = 0.2
_FEW_ROWS = 20
_MOST_TOLD = 8
_POOL, _LEAST_POOL = 3, 5_000
"""A batch may be selected from so many times training's rows, and from at least so many rows; and
from ten times that if other columns show it to be a selection."""


class Change(NamedTuple):
    """A sentence that names columns, and no cell. A ``clear`` change stops a scoring."""

    text: str
    clear: bool = False


def refusal(party: str, clear: Sequence[str]) -> ChangedData:
    more = f" There are {len(clear) - _MOST_TOLD} more such changes." * (len(clear) > _MOST_TOLD)
    return ChangedData(
        f"{party}'s data has clearly changed since training, so it is not scored. "
        f"{' '.join(clear[:_MOST_TOLD])}{more} Export it as it was then, or train again. To score "
        "it as it is, give --accept-changes (in Python, accept_changes=True)."
    )


def changes(profile: TableProfile, table: Table, study: Study) -> Iterator[Change]:
    """At most one for each column. A few rows are too few to tell, and cost nothing."""
    if not profile.features:
        yield from _without_counts(profile, table.sample, study)
        return
    trained = next(iter(profile.features.values())).rows
    pool = Pool(max(_POOL, _LEAST_POOL / max(1, trained)))
    if table.name != study.lead:
        people = people_in(table) if profile.people else len(table)
        sizes = {
            "people": (profile.people or trained, people),
            "rows": (profile.file_rows or 0, file_rows(table) or 0),
        }
        short = [f"{a:,} {what} to {b:,}" for what, (a, b) in sizes.items() if b < a / 2]
        if not short:
            pool = Pool()
        elif profile.people:  # with a released model, a partner was free to bring a few rows
            yield Change(f"Most of its rows are gone: it has shrunk from {short[0]}.", True)
    if len(table) >= GROUP:
        yield from _of_columns(profile, table, pool)


def _without_counts(profile: TableProfile, table: PartyTable, study: Study) -> Iterator[Change]:
    """For a private model, the declared categories stand for training's levels."""
    if len(table) < 2:
        return
    for name, column in (*table.features.items(), *table.identifiers.replace("", None).items()):
        declared = study.column(str(name)) if name in table.features else None
        if not column.count():
            yield Change(f"{quote(name)} is blank in every row. Check the export.")
        elif declared and declared.categories and profile.reading > 1 and len(table) >= GROUP:
            levels, now = set(cells.levels(declared.categories)), column.value_counts()
            strange = now[~now.index.isin([*levels, *map(cells.canonical, declared.missing)])]
            if levels - set(now.index) and (strange >= max(GROUP, len(column) / 100)).any():
                said = RENAMED.format(column=quote(name), party=table.name)
                remedy = "If it was so in training, list the value as missing under [columns]."
                yield Change(f"{said} {remedy}", True)


def _of_columns(profile: TableProfile, rows: Table, pool: Pool) -> Iterator[Change]:
    table = rows.sample
    features = [
        Compared(str(name), then, column, name in table.dates)
        for name, column in table.features.items()
        if (then := profile.features.get(str(name))) and then.rows and then.is_like(column)
    ]
    identifiers = [
        Compared(str(name), then, shapes(column))
        for name, column in table.identifiers.items()
        if (then := profile.identifiers.get(str(name))) and then.rows
    ]
    odd = [c for c in features if c.chance < 0.01 or c.then.levels or c.then.outside(c.now).any()]
    # A longer history gives more rows a person, and with them greater counts and sums.
    longer = any(c.name == PERSON_ROWS and c.moved for c in odd)
    totals = {c.name for c in odd if longer and c.name.endswith((PERSON_ROWS, "_sum", "_count"))}

    def broken_given(pool: Pool) -> dict[str, str]:
        found = {c.name: faults.of_identifier(c, pool) for c in identifiers if c.moved}
        found |= {c.name: faults.of_feature(c, table.name, pool) for c in odd}
        return {name: text for name, text in found.items() if text and name not in totals}

    broken = broken_given(pool)
    if pool.times and any(c.shows_a_selection and c.name not in broken for c in odd):
        pool = Pool(10 * pool.times, selected=True)
        broken = broken and broken_given(pool)
    if slipped := faults.slipped([c for c in odd if c.name not in totals], broken, pool):
        have = "have" if len(slipped) > 1 else "has"
        said = f"{listing(slipped)} {have} another column's values, as if under the wrong header."
        yield Change(said, True)
    yield from (Change(text, True) for name, text in broken.items() if name not in slipped)
    if not (told := {*broken, *slipped}) and len(table) >= LEAST_ROWS:
        yield from _out_of_step(profile, rows, features, identifiers, pool)
    doubts = [_doubt(c) for c in odd if c.name not in told]
    doubts += [_doubt_of_identifier(c, table) for c in identifiers if c.name not in told]
    yield from map(Change, filter(None, doubts))


def _out_of_step(
    profile: TableProfile,
    table: Table,
    features: Sequence[Compared],
    identifiers: Sequence[Compared],
    pool: Pool,
) -> Iterator[Change]:
    columns = {column.name: column.then for column in features}
    steady = {c.name for c in (*features, *identifiers) if c.moved < 0.1 and not pool.selected}
    sketch = None if table.sample.identifiers.empty else profile.sketch
    moved, all_new = sketch.mixed_up(table, columns) if sketch else ([], False)
    if moved:
        how = "the identifiers: people have each other's values"
    elif moved := come_apart(profile.pairs, table.sample, profile.features, steady):
        how = "other columns: what went together in training no longer does"
    elif all_new:
        yield Change(
            "the people of training are back, but in no column with values like their own then. "
            "Check that the columns' rows are in step with the identifiers."
        )
    if moved:
        yield Change(f"The rows of {listing(moved)} are out of step with {how}.", True)


def _went_blank(column: Compared) -> bool:
    before, now = column.then.blank / column.then.rows, column.tally[-1] / len(column.now)
    return bool(now > before + min(_MORE_ROWS, 0.99 * (1 - before)) and column.chance < CHANCE)


def _shifted(column: Compared) -> bool:
    return column.chance < CHANCE and column.then.drift(column.tally) > _FAR


def _doubt(column: Compared) -> str | None:
    name, (lost, gained) = quote(column.name), column.lost_and_gained
    if _went_blank(column):
        return f"{name} {column.blank_share}. The scores lack what it would add: check the export."
    if gained:
        return (
            f"{name} has a value that training lacked in {counted(gained, 'row')}, of which the "
            "model knows nothing. Check the export, or train again."
        )
    if _shifted(column):
        return (
            f"{name} has shifted far from training{_direction(column)}. Check its units and "
            "codes. If the people have changed, train again."
        )
    if lost > _FEW_ROWS:
        return f"{name} no longer has one of its levels. If its rows now have another, train again."
    return None


def _direction(column: Compared) -> str:
    """Which way it went. No value is given, for this may be logged."""
    if not (cuts := column.then.cuts) or not len(column.numbers):
        return ""
    middle = np.median(column.numbers)
    way = "above" if middle > cuts[-1] else "below" if middle < cuts[0] else None
    return f": most of its values are {way} nearly all of those" if way else ""


def _doubt_of_identifier(column: Compared, table: PartyTable) -> str | None:
    top = top_share(table.identifiers[column.name])
    if top > column.then.commonest + _MORE_ROWS and top * len(table) >= _FEW_ROWS:
        found = f"has one value in {top:.0%} of the rows, unlike in training"
    elif _went_blank(column):
        found = column.blank_share
    elif _shifted(column):
        found = "is written otherwise than in training"
    else:
        return None
    return f"the identifier {quote(column.name)} {found}. Fewer may link: check the export."
