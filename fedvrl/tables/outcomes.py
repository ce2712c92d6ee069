"""The columns that a model is trained and judged on: the label, the weight and the baseline."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Floats
from fedvrl.errors import InputError, did_you_mean
from fedvrl.study import Study
from fedvrl.study.sections import RARER, UNDECIDED, TaskName
from fedvrl.tables.io.reading import stacked
from fedvrl.tables.io.sheet import Sheet, counted, listing, quote
from fedvrl.tables.parsing import cells, numbers, stand_ins
from fedvrl.tables.parsing.columns import ColumnReader
from fedvrl.tables.party import PartyTable

YES = frozenset(
    {"1", "yes", "y", "true", "t", "ja", "j", "oui", "si", "sí", "sì", "sim"}
    | {"wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar"}
)
NO = frozenset(
    {"0", "-1", "no", "n", "false", "f", "nein", "nee", "nej", "nei", "non", "não", "nao"}
    | {"falsch", "faux", "falso", "onwaar"}
)
MOST_CLASSES = 50
_UNDECIDED = re.compile(
    r"pending.*|unk(nown)?|tb[acd]|open|ongoing|censored|indeterminate|inconclusive|refused|unsure"
    r"|un(decided|determined|resolved|label+ed|available|clear|verified)|awaiting.*|too early.*"
    r"|(in|under)[ _-]?(progress|review|process)|do(n.?t| not) know|no (data|answer|response)"
    r"|not[ _-]?(yet.*|known|available|applicable|recorded|stated|sure|assessed|tested)"
    r"|lost to follow.?up|unbekannt|offen|ausstehend|inconnu|en attente|pendiente|desconocido"
)
_CODE_FOR_MISSING = re.compile(r"[a-z_]|-\d+|9*[789]")
_FEW_CODES = 10
_WORDS_OR_BLANKS = ("none", "nil", "-")


@dataclass(frozen=True)
class Labels:
    """``values`` and ``classes`` are as in ``PartyTable``, in the rows that are ``known``."""

    values: NDArray[Any]
    known: Bools
    classes: tuple[str, ...] | None


def with_outcomes(
    table: PartyTable,
    study: Study,
    reader: ColumnReader,
    label: str,
    weight: str | None,
    baseline: str | None,
    classes: tuple[str, ...] | None = None,
) -> PartyTable:
    """The rows that have a label and a weight above zero, with the columns of these headers.

    ``classes`` are those of the rows that trained.
    """
    sheet, declared = reader.sheet, study.column(study.label)
    classes = classes or (declared.categories if declared else None)
    labels = read_label(
        reader, label, study.task, *_spelled_out(study, sheet, label, classes), classes
    )
    usable, weights, scores = labels.known, None, None
    _note_left_out(sheet, ~usable, f"label in {quote(label)}")
    if weight:
        weights = _column_of_numbers(study, reader, weight, "weight")
        if not sheet.per_cell and ((weights < 0).any() or not (weights[usable] > 0).any()):
            raise InputError(
                f"{sheet.name}: the weight {quote(weight)} is negative in row "
                f"{sheet.frame.index[weights < 0][0]}. Correct it, or weight under [study]."
                if (weights < 0).any()
                else f"{sheet.name}: no row has a label and a {quote(weight)} above zero. "
                "Check weight under [study]."
            )
        _note_left_out(sheet, usable & ~(weights > 0), f"weight above zero in {quote(weight)}")
        usable = usable & (weights > 0)
    if baseline:
        scores = _column_of_numbers(study, reader, baseline, "baseline")
        if (blank := np.isnan(scores)).any():
            fill = 0.0 if sheet.per_cell else float(np.nanmedian(scores))
            scores = np.where(blank, fill, scores)
            rows = counted(int(blank.sum()), "row")
            sheet.note(f"the baseline {quote(baseline)} is blank in {rows}, and taken as {fill:g}.")
    table = replace(
        table, labels=labels.values, classes=labels.classes, weights=weights, baseline=scores
    )
    return table if usable.all() else replace(table.take(usable), whole=table)


def labels_like(
    study: Study, sample: Sheet, label: str
) -> Callable[[PartyTable, Sheet], PartyTable]:
    """For a large partner: give a batch the labels in its sheet, and keep the rows that have one.

    A batch may hold one class only, so its labels are read together with the ``sample``'s.
    """
    declared, task = study.column(study.label), study.task
    first = ColumnReader(sample := replace(sample, frame=sample.frame[[label]], notes=[]))
    classes = declared.categories if declared else None
    positive, missing = _spelled_out(study, sample, label, classes)
    classes = read_label(first, label, task, positive, missing, classes).classes

    def labelled(table: PartyTable, sheet: Sheet) -> PartyTable:
        both = stacked([sample, replace(sheet, frame=sheet.frame[[label]])])
        both.notes, own = [], slice(len(sample.frame), None)
        blanks = (*missing, *(undecided(both, label, positive) if UNDECIDED in missing else ()))
        found = read_label(ColumnReader(both, first.forms), label, task, positive, blanks, classes)
        _note_left_out(sheet, ~found.known[own], f"label in {quote(label)}")
        table = replace(table, labels=found.values[own], classes=classes)
        table = replace(table, notes=(*table.notes, *both.notes, *sheet.notes))
        return table if found.known[own].all() else table.take(found.known[own])

    return labelled


def _spelled_out(
    study: Study, sheet: Sheet, label: str, classes: tuple[str, ...] | None
) -> tuple[str | None, Sequence[str]]:
    """The label's ``positive`` and ``missing``, which a merged study may leave to the file."""
    positive, missing = study.positive, study.missing(study.label)
    if sheet.per_cell and (positive == RARER or UNDECIDED in missing):
        raise InputError(
            f"A private run guesses nothing from the rows. Write the values of {quote(label)} in "
            f'place of "{RARER}" and "{UNDECIDED}" in the study.'
        )
    if UNDECIDED in missing:
        missing = (*missing, *undecided(sheet, label, None if positive == RARER else positive))
    if positive == RARER and classes and not study.column(study.label):
        return classes[-1], missing
    if positive == RARER and (positive := suggest_positive(sheet, label, missing)):
        sheet.note(f"the rarer label, {quote(positive)}, is taken for the positive one.")
    return positive, missing


def _column_of_numbers(study: Study, reader: ColumnReader, header: str, key: str) -> Floats:
    values = reader.known(header, study.missing(getattr(study, key)))
    if not reader.sheet.per_cell and (np.isnan(values).all() or header in reader.date_columns):
        raise InputError(
            f"{reader.sheet.name}: the {key} {quote(header)} does not hold numbers. "
            f"Correct {key} under [study], or write the column as numbers."
        )
    return values


def _note_left_out(sheet: Sheet, rows: Bools, lacking: str) -> None:
    if rows.any():
        sheet.note(
            f"left out {counted(int(rows.sum()), 'row')} with no {lacking} "
            f"(the first is row {sheet.frame.index[rows][0]})."
        )


def read_label(
    reader: ColumnReader,
    name: str,
    task: TaskName,
    positive: str | None,
    missing: Sequence[str] = (),
    classes: Sequence[str] | None = None,
) -> Labels:
    """Read the label of any task. A class that is not among ``classes``, if given, is blank."""
    if task == "binary":
        return read_yes_no(reader.sheet, name, positive, missing)
    if task == "regression":
        return _amounts(reader, name, missing)
    return _classes(reader.sheet, name, missing, classes)


def read_yes_no(
    sheet: Sheet, name: str, positive: str | None, missing: Sequence[str] = ()
) -> Labels:
    """Read a yes/no label. A ``per_cell`` sheet is judged cell by cell, and never refused."""
    spelled, codes = _distinct(stand_ins.blanked(cells.written(sheet.frame[name]), missing))
    values = _canonical(spelled)
    wanted = None if positive is None else _canonical([positive])[0]
    yes = _spellings(wanted)
    blank = (cells.MISSING | cells.MARKS) - yes
    if wanted is not None and wanted not in YES | NO:
        blank -= set(_WORDS_OR_BLANKS)  # beside "severe" or "+", these are the other class
    sign_of = [0 if value in blank else 1 if value in yes else -1 for value in values]
    if sheet.per_cell and wanted is None:
        sign_of = [s if value in YES | NO else 0 for s, value in zip(sign_of, values, strict=True)]
    counts: Counter[str] = Counter()
    shown: dict[str, str] = {}
    for value, text, sign, count in zip(values, spelled, sign_of, np.bincount(codes), strict=False):
        if sign:
            counts[value] += int(count)
            shown.setdefault(value, text)
    found = [value for value, _ in counts.most_common()]
    positives = [shown[value] for value in found if value in yes]
    negatives = [shown[value] for value in found if value not in yes]
    if not sheet.per_cell:
        _check(f"{sheet.name}: the label {quote(name)}", shown, positive, positives, negatives)
    plus = positives[0] if positives else positive or "1"
    others = {value for value in found if value not in yes}
    minus = negatives[0] if len(others) == 1 or (others and others <= NO) else f"not {plus}"
    if len(others) > 1 and not others <= NO:
        sheet.note(f"in {quote(name)}, {listing(negatives)} all count as negative.")
    signs = np.array([*sign_of, 0], dtype=np.int8)[codes]
    return Labels(signs, signs != 0, (minus, plus))


def _amounts(reader: ColumnReader, name: str, missing: Sequence[str]) -> Labels:
    sheet, values = reader.sheet, reader.known(name, missing)
    known = ~np.isnan(values)
    if not sheet.per_cell:
        subject = f"{sheet.name}: the label {quote(name)}"
        filled = stand_ins.blanked(_filled(sheet, name), missing)
        if name in reader.date_columns or 2 * known.sum() <= len(filled) - filled.null_count:
            raise InputError(
                f'{subject} does not hold numbers, which task = "regression" needs. '
                "Correct label or task under [study]."
            )
        if np.ptp(values[known]) == 0:
            raise InputError(f"{subject} is the same in every row. Check label under [study].")
    return Labels(values, known, None)


def _classes(
    sheet: Sheet, name: str, missing: Sequence[str], classes: Sequence[str] | None
) -> Labels:
    text = _filled(sheet, name, [*_WORDS_OR_BLANKS[:2], *_canonical(list(classes or ()))])
    spelled, codes = _distinct(stand_ins.blanked(text, missing))
    values, subject = _canonical(spelled), f"{sheet.name}: the label {quote(name)}"
    if classes is None:
        if sheet.per_cell:
            raise InputError(f"{subject} needs its categories under [columns] in a private run.")
        shown = dict(sorted(zip(values, spelled, strict=True), reverse=True))
        order = np.nan_to_num(_numbers(list(shown)), nan=np.inf).tolist()
        classes = [shown[value] for _, value in sorted(zip(order, shown, strict=True))]
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise InputError(
                f'{subject} has {len(classes):,} different values, and task = "multiclass" takes 2 '
                f'to {MOST_CLASSES}. Check label under [study]; for an amount, use "regression".'
            )
    place = {value: at for at, value in enumerate(_canonical(list(classes)))}
    if strange := [text for text, value in zip(spelled, values, strict=True) if value not in place]:
        sheet.note(f"in {quote(name)}, {listing(strange)} count as blank, being no known class.")
    places = np.array([*(place.get(value, -1) for value in values), -1], dtype=np.int64)[codes]
    return Labels(places, places >= 0, tuple(classes))


def asked_task(positive: object, asked: str | None) -> TaskName | None:
    """The task that a user named, or implied by naming the positive value."""
    known: tuple[TaskName, ...] = get_args(TaskName)
    if asked not in (None, *known):
        raise InputError(f'There is no task "{asked}". Choose from: {", ".join(known)}.')
    if positive is not None and asked not in (None, "binary"):
        raise InputError(f"positive is for yes/no labels, not for {asked}. Leave one of them out.")
    return known[known.index(asked or "binary")] if asked or positive is not None else None


def choose_task(
    sheet: Sheet,
    name: str,
    positive: object = None,
    asked: str | None = None,
    missing: Sequence[str] = (),
) -> TaskName:
    """Unless told: two values are yes/no, a few are classes, and many numbers are regression."""
    if task := asked_task(positive, asked):
        return task
    text = stand_ins.blanked(_filled(sheet, name, _WORDS_OR_BLANKS[:2]), missing)
    spelled, codes = _distinct(text.drop_null())
    values, amounts = set(_canonical(spelled)), _numbers(spelled)
    if len(values - set(_WORDS_OR_BLANKS)) <= 2 and (len(values) <= 2 or values & YES):
        return "binary"
    if values <= YES | NO and not {"0", "-1"} <= values:
        return "binary"
    many = len(values) > _FEW_CODES or bool((amounts % 1 > 0).any())
    return "regression" if many and np.isfinite(amounts[codes]).mean() > 0.9 else "multiclass"


def undecided(sheet: Sheet, name: str, positive: str | None = None) -> list[str]:
    """The labels that say that the outcome is unknown: pending, or SAS's A beside 0 and 1.

    There are none unless two classes are left without them.
    """
    spelled, _ = _distinct(_filled(sheet, name, _WORDS_OR_BLANKS))
    shown = dict(zip(_canonical(spelled), spelled, strict=True))
    known = {value for value in shown if not _UNDECIDED.fullmatch(value)}
    if known & YES and known & NO:  # any other letter or number is then a code for missing
        codes = {value for value in known - YES - NO if _CODE_FOR_MISSING.fullmatch(value)}
        known -= codes if known - codes <= YES | NO else set()
    elif len(known) < 2:
        return []
    known |= set(_canonical([positive] if positive else []))
    return [shown[value] for value in sorted(set(shown) - known)]


def _filled(sheet: Sheet, name: str, keep: Sequence[str] = ()) -> cells.Text:
    """The labels as written, with null for any mark for missing but those in ``keep``."""
    return cells.present(cells.written(sheet.frame[name]), keep, marks=True)


def _distinct(text: cells.Text) -> tuple[list[str], NDArray[Any]]:
    values, places = cells.numbered(text)
    return values.to_pylist(), places


def _numbers(spelled: list[str]) -> Floats:
    return numbers.NumberReadings.of(pa.array(spelled, pa.large_string())).values(".")


def suggest_positive(sheet: Sheet, name: str, missing: Sequence[str] = ()) -> str | None:
    """The rarer value of a label with two, unless they are spellings of yes and no."""
    text = stand_ins.blanked(_filled(sheet, name, _WORDS_OR_BLANKS), missing).drop_null()
    spelled, codes = _distinct(text)
    values, counts = _canonical(spelled), Counter[str]()
    for value, count in zip(values, np.bincount(codes).tolist(), strict=True):
        counts[value] += count
    if len(counts) != 2 or set(counts) <= YES | NO:
        return None
    return spelled[values.index(counts.most_common()[-1][0])]


def _spellings(positive: str | None) -> frozenset[str]:
    """What counts as positive: yes is also 1 and true. But 0 and -1 may be different classes."""
    if positive is None or positive in YES:
        return YES
    if positive in NO:
        return NO - ({"0", "-1"} - {positive} if positive in ("0", "-1") else set())
    return frozenset({positive})


def _canonical(spelled: list[str]) -> list[str]:
    """Canonical text, with 1,0 and 1.00 as 1."""
    return [
        cells.canonical(text) if np.isnan(number) else cells.number_text(float(number))
        for text, number in zip(spelled, _numbers(spelled), strict=True)
    ]


def _check(
    subject: str,
    shown: dict[str, str],
    positive: str | None,
    positives: list[str],
    negatives: list[str],
) -> None:
    values = listing(positives + negatives)
    if not shown:
        raise InputError(f"{subject} is blank in every row. Check label under [study].")
    if len(shown) > MOST_CLASSES and positive is None:
        raise InputError(
            f"{subject} has {len(shown):,} different values, which is no yes or no. "
            'For an amount, add task = "regression" under [study]. Else choose another column.'
        )
    if len(shown) > 1 and positive is None:
        if not set(shown) <= YES | NO or {"0", "-1"} <= set(shown):
            example = (positives or negatives)[-1]
            raise InputError(
                f"{subject} has the values {values}. Say which one is positive: add, for example, "
                f"positive = {quote(example)} under [study], or pass --positive to init or split."
                + ' To predict each of them, add task = "multiclass".'
                * (len(shown) > 2)
            )
    elif len(shown) > 1 and not positives:
        raise InputError(
            f"{subject} is never {quote(positive)}; its values are {values}. Correct positive "
            f"under [study].{did_you_mean(positive or '', negatives)}"
        )
    if not (positives and negatives):
        raise InputError(
            f"{subject} has only one class, {values}. A model needs rows of both classes: "
            "check label under [study], and how the file was filtered."
        )
