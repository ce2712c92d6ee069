"""Turn one table into a study: several parties, invented people, typos and partial overlap."""

import logging
import math
import os
import re
import string
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fedvrl.arrays import Floats
from fedvrl.crypto.randomness import generator, seeded_key
from fedvrl.errors import InputError, did_you_mean
from fedvrl.files import write_file
from fedvrl.learning.tasks import BINARY, REGRESSION, task_named
from fedvrl.logs import log_notes
from fedvrl.methods import choose
from fedvrl.names import find
from fedvrl.study import Column, Study
from fedvrl.study.definition import MAX_PARTIES, check_party_name
from fedvrl.tables.io.reading import read_table
from fedvrl.tables.io.sheet import Sheet, counted
from fedvrl.tables.io.writing import write_csv
from fedvrl.tables.outcomes import choose_task, read_label
from fedvrl.tables.parsing import cells, dates
from fedvrl.tables.parsing.columns import ColumnReader
from simulations.data.datasets import is_public, public_table
from simulations.data.people import IDENTIFIERS, deal, invent

log = logging.getLogger("fedvrl.split")

STUDY_FILE = "study.toml"

_EVALUATION_SHARE = 0.25
_TAIL = 0.005
_BLOCK_BINS = 4
_MOST_CATEGORIES = 50
_HEADING = """\
# Written by `fedvrl split`. The people are invented; only the other columns are the table's.
# [columns] stands in for public knowledge, but was taken from the table. Before you claim
# differential privacy for real data, write bounds and categories that do not depend on it.

"""


def split(
    table: pd.DataFrame | str | os.PathLike[str],
    label: str | None = None,
    *,
    positive: str | float | None = None,
    task: str | None = None,
    shared: Iterable[str] = (),
    ignore: Iterable[str] = (),
    parties: int | Mapping[str, Iterable[str]] = 2,
    overlap: float = 0.8,
    typos: float = 0.1,
    labels: str = "lead",
    identifiers: bool = True,
    seed: int = 0,
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Study:
    """Split a DataFrame, a file, or a public table by name (looked for in ``data``).

    The ``task`` is told from the label's values, unless it or ``positive`` is given.
    ``parties`` is a number, for columns dealt at random, or each party's columns; the first is
    the lead. ``overlap`` is the share of each party's rows that all the others have too.
    ``typos`` is the share of identifier cells with an error, at every party but the lead.
    With no overlap or no ``identifiers``, a quarter of the rows become an evaluation table.
    With ``out``, the parties' files and ``study.toml`` are written there.
    """
    choose(labels, ("lead", "all"), "choice of labels")
    for name, share in ("overlap", overlap), ("typos", typos):
        if not 0 <= share <= 1:
            raise InputError(f"{name} is a share from 0 to 1, not {share}. For 70%, give 0.7.")
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    frame, title, label = _open(table, label, positive, task, Path(data) if data else None, ignore)
    sheet = Sheet(title, frame=frame)
    task = choose_task(sheet, label, positive, task)
    found = read_label(
        ColumnReader(sheet), label, task, None if positive is None else str(positive)
    )
    label_type = task_named(task)
    if label_type is not BINARY:
        log.info('"%s" is taken for %s. For yes or no, name the positive value.', label, task)
    common = _headers(frame, shared, "shared", title)
    unused = _headers(frame, ignore, "ignore", title)
    if clash := {label, *unused} & set(common):
        raise InputError(f'"{clash.pop()}" is shared, so it cannot be the label or ignored too.')
    free = [column for column in frame.columns if column not in {label, *common, *unused}]
    own = _own_columns(frame, free, parties, seed, title)
    features = [*common, *(column for columns in own.values() for column in columns)]
    frame = _whole_numbers(_typed(frame[features], title)).assign(**_whole_numbers(frame[[label]]))

    evaluation = None
    if overlap == 0 or not identifiers:
        apart = generator(seeded_key(seed, "evaluation")).random(len(frame)) < _EVALUATION_SHARE
        evaluation, frame = frame[apart].reset_index(drop=True), frame[~apart]
    people = invent(len(frame), seed)[list(IDENTIFIERS) if identifiers else []]
    people.columns = [_unused_name(name, frame) for name in people.columns]
    keys = {"id": _unused_name("record", frame), "truth": _unused_name("entity", frame)}
    labelled = list(own) if labels == "all" else list(own)[:1]
    frames = deal(
        frame,
        {name: [*common, *own[name], *[label] * (name in labelled)] for name in own},
        people,
        overlap=overlap,
        typos=typos,
        seed=seed,
        id_column=keys["id"],
        truth_column=keys["truth"],
    )
    public = {name: assumed_public(frame[name], shared=name in common) for name in features}
    if label_type is REGRESSION:
        public[label] = assumed_public(pd.Series(found.values), shared=False)
    study = Study(
        label=label,
        task=task,
        positive=positive,
        shared=common,
        evaluation=evaluation,
        holdout=0.25 if evaluation is None else 0,
        seed=seed,
        linkage={"identifiers": list(people.columns)},
        columns=public,
        parties={n: {"data": f, "labels": n in labelled, **keys} for n, f in frames.items()},
    )
    if out is None:
        return study
    _refuse_to_overwrite(Path(out), study, table)
    return save_study(study, Path(out), _HEADING)


def _open(
    table: pd.DataFrame | str | os.PathLike[str],
    label: str | None,
    positive: str | float | None,
    task: str | None,
    data: Path | None,
    ignore: list[str],
) -> tuple[pd.DataFrame, str, str]:
    """The table, its name for messages and its label's header. A public table amends ``ignore``."""
    if isinstance(table, pd.DataFrame):
        frame, title = read_table(table), "The table"
    elif not isinstance(table, str | os.PathLike):
        raise InputError(
            f"Expected a DataFrame, a path or a public table's name, not a {type(table).__name__}."
        )
    elif _means_a_public_table(table):
        public = public_table(str(table))
        title, label = public.name, label or public.label
        as_published = positive is not None or task not in (None, "binary")
        frame, ignore[:] = public.open_for(label, ignore, data, as_published=as_published)
        frame = read_table(frame)
    else:
        notes: list[str] = []
        frame = read_table(table, expected=[label] if label else [], notes=notes)
        title = Path(table).name
        log_notes(notes)
    if label is None:
        raise InputError("Name the column to predict: add --label COLUMN.")
    return frame, title, _headers(frame, [label], "the label", title)[0]


def _means_a_public_table(table: str | os.PathLike[str]) -> bool:
    """A bare word that is no file counts too, so that a misspelled name gets a suggestion."""
    if Path(table).is_file():
        return False
    bare = isinstance(table, str) and table.isidentifier() and not Path(table).exists()
    return bare or is_public(str(table))


def _headers(frame: pd.DataFrame, names: Iterable[str], role: str, title: str) -> list[str]:
    headers = []
    for name in [names] if isinstance(names, str) else names:
        if (header := find(name, frame.columns)) is None:
            hint = did_you_mean(name, frame.columns) or f" It has: {', '.join(frame.columns[:30])}."
            raise InputError(f'{title} has no column "{name}", given for {role}.{hint}')
        headers.append(header)
    return list(dict.fromkeys(headers))


def _own_columns(
    frame: pd.DataFrame,
    free: list[str],
    parties: int | Mapping[str, Iterable[str]],
    seed: int,
    title: str,
) -> dict[str, list[str]]:
    count = len(parties) if isinstance(parties, Mapping) else parties
    if not 2 <= count <= MAX_PARTIES:
        raise InputError(f"A study needs 2 to {MAX_PARTIES} parties, not {count}.")
    if isinstance(parties, Mapping):
        own = {name: _headers(frame, listed, name, title) for name, listed in parties.items()}
        left = set(free)
        for name, columns in own.items():
            check_party_name(name)
            for column in columns:
                if column not in left:
                    raise InputError(
                        f'"{column}" cannot go to {name}: it is the label, shared, ignored or '
                        "another party's. Give each column one role."
                    )
                left.remove(column)
        if left:
            log.warning("No party was given %s.", ", ".join(c for c in free if c in left))
        return own
    for column in [column for column in free if _is_row_id(frame[column])]:
        log.warning(
            '"%s" names rows or is free text, so it is left out. To keep it, give it to a party.',
            column,
        )
        free.remove(column)
    if len(free) < count:
        raise InputError(
            f"{title} has {counted(len(free), 'column')} to deal among {count} parties. "
            "Use fewer parties, or share or ignore fewer columns."
        )
    hands = np.array_split(generator(seeded_key(seed, "columns")).permutation(len(free)), count)
    return {
        name: [free[index] for index in sorted(hand)]
        for name, hand in zip(string.ascii_lowercase, hands, strict=False)
    }


def _is_row_id(column: pd.Series) -> bool:
    """What never repeats, and is text other than dates, or has a name such as "ID"."""
    if not column.is_unique or len(column) < 50:
        return False
    named = re.search(r"(^|[\W_])(id|no|nr|number|index|key)$", str(column.name), re.IGNORECASE)
    if named or not pd.api.types.is_string_dtype(column):
        return bool(named)
    return not dates.DateReadings.of(cells.written(column.dropna().head(100))).readable.all()


def _typed(frame: pd.DataFrame, title: str) -> pd.DataFrame:
    """Dates, and numbers among a few words, as a party would read them and not as categories.

    Codes with leading zeros stay text.
    """
    sheet, typed = Sheet(title, frame=frame), frame.copy(deep=False)
    reader = ColumnReader(sheet)
    for name in map(str, frame.select_dtypes(exclude="number").columns):
        if cells.matches(cells.written(frame[name]), r"^0\d+$").any():
            continue
        try:
            values = reader.inferred(name)
        except InputError:
            raise InputError(
                f'The cells of "{name}" in {title} can be read in two ways. Write dates as '
                "2024-01-31 and numbers as 1234.5, or ignore the column."
            ) from None
        if values is not None and name in reader.date_columns:
            typed[name] = np.round(values * 86400).astype("datetime64[s]")
        elif values is not None:
            typed[name] = values
    log_notes(sheet.notes)
    return typed


def _whole_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """So that a count is written as 3 and not 3.0."""
    numbers = frame.select_dtypes("float")
    whole = [c for c, v in numbers.items() if (v.isna() | (v % 1 == 0) & (v.abs() < 2**53)).all()]
    return frame.astype(dict.fromkeys(whole, "Int64"))


def _unused_name(name: str, frame: pd.DataFrame) -> str:
    while find(name, frame.columns):
        name = f"invented_{name}"
    return name


def _refuse_to_overwrite(folder: Path, study: Study, source: object) -> None:
    """An earlier split may be replaced. The table itself, or anybody else's files, may not."""
    written = folder / STUDY_FILE
    ours = written.is_file() and written.read_bytes().startswith(_HEADING[:27].encode())
    names: Sequence[str] = [*study.names, *["evaluation"] * (study.evaluation is not None)]
    for path in [written, *(folder / f"{name}.csv" for name in names)]:
        is_source = (
            isinstance(source, str | os.PathLike) and Path(source).resolve() == path.resolve()
        )
        if path.exists() and (is_source or not ours):
            raise InputError(f"{path} would be overwritten. Choose another folder for the output.")


def assumed_public(column: pd.Series, *, shared: bool) -> Column | None:
    """Round bounds that hold 99% of a column, with cuts if it is shared; or its categories."""
    known = column.dropna()
    if known.empty:
        return Column(bounds=(0, 1))
    if known.dtype.kind == "M":
        days = known.to_numpy(dtype="datetime64[s]").astype(np.float64) / 86400
        return _numeric(days, shared).model_copy(update={"dates": True})
    if not pd.api.types.is_numeric_dtype(known):
        common = known.value_counts().index[:_MOST_CATEGORIES]
        return Column(categories=tuple(sorted(map(str, common))))
    return _numeric(known.to_numpy(dtype=np.float64), shared)


def _numeric(values: Floats, shared: bool) -> Column:
    low, high = _round_bounds(values)
    if not shared:
        return Column(bounds=(low, high))
    distinct = np.unique(values)
    if len(distinct) > _BLOCK_BINS:
        distinct = np.quantile(values, np.arange(1, _BLOCK_BINS) / _BLOCK_BINS, method="lower")
    cuts = sorted({cut for cut in distinct.tolist() if low <= cut < min(high, values.max())})
    return Column(bounds=(low, high), cuts=tuple(cuts) or None)


def _round_bounds(values: Floats) -> tuple[float, float]:
    low = float(np.quantile(values, _TAIL, method="lower"))
    high = float(np.quantile(values, 1 - _TAIL, method="higher"))
    if low == high:
        low, high = float(values.min()), float(values.max())
    if low == high:
        return low, low + max(1.0, abs(low))
    digits = 1 - math.floor(math.log10(high - low))
    unit = 10.0**-digits
    return (
        round(math.floor(low / unit + 1e-9) * unit, digits),
        round(math.ceil(high / unit - 1e-9) * unit, digits),
    )


def save_study(study: Study, folder: Path, heading: str = "") -> Study:
    """Write ``study.toml`` last, so that it never names a file that is not there."""

    def on_disk(source: object, name: str) -> object:
        if not isinstance(source, pd.DataFrame):
            return source
        write_csv(source, folder / f"{name}.csv")
        return folder.absolute() / f"{name}.csv"

    apart = "evaluation.joined" if "evaluation" in map(str.lower, study.names) else "evaluation"
    saved = study.replace(
        evaluation=on_disk(study.evaluation, apart),
        parties={
            name: {**dict(party), "data": on_disk(party.data, name)}
            for name, party in study.parties.items()
        },
    )
    write_file(folder / STUDY_FILE, heading + saved.to_toml(folder))
    return Study.load(folder / STUDY_FILE)
