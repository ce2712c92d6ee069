"""Taking one person out of all that serves scoring at a party, and not out of its own file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from fedvrl.arrays import Bools
from fedvrl.errors import InputError, did_you_mean
from fedvrl.linkage.people import find_people
from fedvrl.names import find
from fedvrl.study import Study
from fedvrl.tables.erased import Erased, Mark
from fedvrl.tables.io.sheet import quote
from fedvrl.tables.io.writing import write_csv
from fedvrl.tables.parsing import cells
from fedvrl.tables.party_file import PartyFile

_MOST_COMPARED = 20


@dataclass(frozen=True)
class Erasure:
    """How many ``rows`` of the party's table are left out, and how many ``scores`` were deleted.

    The rows with the ids in ``alike`` stay. They may be the person's too, or a relative's.
    """

    rows: int
    scores: int
    alike: list[str]


def erase(
    study: Study,
    name: str,
    where: Mapping[str, str],
    out: Path,
    data: Path | None = None,
    *,
    several: bool = False,
) -> Erasure:
    """Erase the person whose row has these cells, with all the other rows of that person.

    With no cells nobody is listed, and the indexes are ended all the same. That is for a person
    who has already been deleted from the file.
    """
    spec = study.party(name)
    assert spec.erased
    with FileLock(spec.erased.with_name(f".{spec.erased.name}.lock")):
        listed, marks, ids, alike = Erased.of(spec), list[Mark](), list[str](), list[str]()
        is_lead = name == study.lead
        if where and (not is_lead or Path(str(data or spec.data)).exists()):
            marks, ids, alike = _marks(study, name, listed, where, data, several=several)
        rows, by_id = len(ids), spec.id and len(where) == 1 and find(spec.id, where)
        if is_lead and by_id:  # an applicant need not be in the table that trained
            ids.append(where[by_id])
        scores = _delete_scores(out, listed, ids) if is_lead and spec.id else 0
        if where and not (rows or scores):
            raise InputError(
                "No row has those values, so nothing was erased. Write them as the file does, and "
                "name any other export with --data. If the person is already gone from the file, "
                "or was erased before, leave out --where."
            )
        listed.adding(marks).write(spec.erased, private=True)
    return Erasure(rows, scores, alike)


def _marks(
    study: Study,
    name: str,
    listed: Erased,
    where: Mapping[str, str],
    data: Path | None,
    *,
    several: bool,
) -> tuple[list[Mark], list[str], list[str]]:
    """What recognises the person in a later export, and the ids of their rows and of like ones."""
    file = PartyFile(study, name, data, training=False, use_truth=False, also=where)
    table, roles = file.rows(), file.roles
    frame, headers = file.sheet.frame, [*map(str, file.sheet.frame)]
    for column in where:
        if not find(column, headers):
            near = did_you_mean(column, headers)
            raise InputError(f"{file.sheet.name} has no column {quote(column)}.{near}")
    named = [str(find(column, headers)) for column in where]
    [wanted] = listed.hashes(pd.DataFrame([[*where.values()]]))
    matches: Bools = np.array(listed.hashes(frame[named])) == wanted
    people = table.people if roles.person else find_people(table.identifiers, study.linkage)
    if (count := len(set(people[matches]))) > 1 and not several and named != [roles.id]:
        raise InputError(
            f"Those values are in the rows of {count:,} people, so nothing was erased. Add another "
            "--where, or give --several to erase them all."
        )
    own = np.isin(people, people[matches])
    identifiers = [header for parts in roles.identifiers.values() for header in parts]
    marks = [Mark(columns=tuple(named), hash=wanted)] * bool(count)
    for columns in filter(None, (identifiers, [roles.person] if roles.person else [])):
        hashes = np.array(listed.hashes(frame[columns]))
        filled = sum(
            cells.flags(cells.present(cells.written(frame[c])).is_valid()) for c in columns
        )
        theirs = set(hashes[own & (2 * filled > len(columns))]) - set(hashes[~own])
        marks += [Mark(columns=tuple(columns), hash=str(each)) for each in sorted(theirs)]
    return marks, table.ids[own].tolist(), table.ids[_nearly(table.identifiers, own)].tolist()


def _nearly(identifiers: pd.DataFrame, own: Bools) -> Bools:
    """The other rows that agree with one of these in all but one of three or more identifiers."""
    folded, near = identifiers.apply(lambda column: column.str.lower()), np.zeros_like(own)
    for _, row in folded[own].drop_duplicates().head(_MOST_COMPARED).iterrows():
        agreeing = (folded == row.where(row != "")).sum(axis=1).to_numpy()
        near |= agreeing >= max(2, len(row) - 1)
    return near & ~own


def _delete_scores(out: Path, listed: Erased, ids: list[str]) -> int:
    wanted, deleted = listed.hashes(pd.DataFrame({"id": ids}, dtype="str")), 0
    for path in (*out.glob("scores.csv"), *out.glob("scores.[0-9]*Z*.csv")):
        scores = pd.read_csv(path, dtype=str, keep_default_na=False)
        if (theirs := np.isin(listed.hashes(scores[["id"]]), wanted)).any():
            write_csv(scores[~theirs], path, private=True)
            deleted += int(theirs.sum())
    return deleted
