"""The columns that a model is trained and judged on: the label, the weight and the baseline."""

from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Bools, Floats
from fedvrl.errors import InputError
from fedvrl.study import Study
from fedvrl.tables.io.sheet import Sheet, counted, quote
from fedvrl.tables.parsing.columns import ColumnReader
from fedvrl.tables.parsing.labels import Labels, read_label


@dataclass(frozen=True)
class Outcomes:
    """Only the ``usable`` rows have a label and a weight above zero."""

    labels: Labels
    weights: Floats | None
    baseline: Floats | None
    usable: Bools


def read_outcomes(
    study: Study,
    reader: ColumnReader,
    label: str,
    weight: str | None,
    baseline: str | None,
    classes: tuple[str, ...] | None = None,
) -> Outcomes:
    """Read the columns with these headers. ``classes`` are those of the rows that trained."""
    sheet, declared = reader.sheet, study.column(study.label)
    classes = classes or (declared.categories if declared else None)
    labels = read_label(
        reader, label, study.task, study.positive, study.missing(study.label), classes
    )
    usable, weights, scores = labels.known, None, None
    _note_left_out(sheet, ~usable, f"label in {quote(label)}")
    if weight:
        weights = _numbers(study, reader, weight, "weight")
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
        scores = _numbers(study, reader, baseline, "baseline")
        if (blank := np.isnan(scores)).any():
            fill = 0.0 if sheet.per_cell else float(np.nanmedian(scores))
            scores = np.where(blank, fill, scores)
            rows = counted(int(blank.sum()), "row")
            sheet.note(f"the baseline {quote(baseline)} is blank in {rows}, and taken as {fill:g}.")
    return Outcomes(labels, weights, scores, usable)


def _numbers(study: Study, reader: ColumnReader, header: str, key: str) -> Floats:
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
