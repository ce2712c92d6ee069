"""Whether a differentially private party would spend its budget on a misread file.

Its rows are read one by one and none may raise an error, so a wrongly coded file would train
quietly. It stays away instead, and the others see that. So the decision is itself differentially
private: a trouble is a count that one row moves by at most 1, and the worst gets Laplace noise.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedvrl.advice.wild_values import known_values
from fedvrl.arrays import Bools
from fedvrl.errors import InputError
from fedvrl.study import Study
from fedvrl.study.sections import Column
from fedvrl.tables.io.reading import Source, scan_sheet
from fedvrl.tables.io.sheet import Sheet, quote
from fedvrl.tables.outcomes import read_label
from fedvrl.tables.parsing import cells, stand_ins
from fedvrl.tables.parsing.columns import ColumnReader
from fedvrl.tables.roles import assign_roles, expected_headers

LARGE_SHARE, MOST_ROWS = 0.2, 0.5
_MARGIN = 5  # in the noise's scale: so far from a limit, one file in 300 is misjudged

_LEAST_CLASS = 0.05  # of a small file's rows

_MONTH = "(0?[1-9]|1[0-2])[/.-]"
_SETTINGS = (
    # A setting, the cells that are misread without it, those that show it, and their least share.
    ("dates", "month-first", f"^{_MONTH}{_MONTH}", rf"^{_MONTH}(1[3-9]|[23]\d)[/.-]", 0.2),
    ("decimal", ",", r"^\D*\d{1,3}[.,]\d{3}\D*$", r",(\d\d?|\d{4,})\D*$", 0.02),
)


class Trouble(NamedTuple):
    """``excess`` is how many rows it concerns beyond those that are let pass."""

    excess: float
    message: str


class _Tally(NamedTuple):
    """One batch's ``counts``. ``excess`` takes the file's number of rows, and their totals."""

    message: str
    counts: list[int]
    excess: Callable[..., float]


def epsilon_of(study: Study) -> float:
    """What starting, or staying away, can show of one row."""
    return min(study.privacy.epsilon, 1.0) / 2


def require_readable(study: Study, party: str, data: Source | None, seed: int) -> None:
    """Raise if the file is misread. The same secret ``seed`` gives the same answer again."""
    from diffprivlib.mechanisms import Laplace

    epsilon = epsilon_of(study)
    troubles = sorted(_troubles(study, party, data, _MARGIN / epsilon), reverse=True)
    mechanism = Laplace(epsilon=epsilon, sensitivity=1.0, random_state=seed)
    if troubles and mechanism.randomise(float(troubles[0].excess)) > 0:
        said = [troubles[0].message, *(t.message for t in troubles[1:4] if t.excess > 0)]
        raise InputError(
            f"{' '.join(said)} So {party} does not start, and has spent nothing. To see how its "
            f"file is read, run fedvrl check with --party {party}."
        )


def _troubles(study: Study, party: str, data: Source | None, margin: float) -> list[Trouble]:
    spec, expected = study.party(party), expected_headers(study, party)
    source, rows, totals = spec.data if data is None else data, 0, dict[str, _Tally]()
    for sheet in scan_sheet(source, spec, party=party, expected=expected, per_cell=True):
        rows += len(sheet.frame)
        for own in _tallies(study, party, sheet, margin):
            before = totals[own.message].counts if own.message in totals else 0
            totals[own.message] = own._replace(counts=np.add(own.counts, before).tolist())
    return [Trouble(t.excess(rows, *t.counts), t.message) for t in totals.values()]


def _tallies(study: Study, party: str, sheet: Sheet, margin: float) -> Iterator[_Tally]:
    spec = study.party(party)
    roles = assign_roles(study, party, sheet, training=True, use_truth=False)
    reader, headers = ColumnReader(sheet), roles.features | roles.shared

    def beyond(share: float, rows: int, count: int) -> float:
        return count - share * rows - margin

    def too_few(rows: int, *counts: int) -> float:
        return min(margin, _LEAST_CLASS * rows) - min(counts)

    def unset(share: float, rows: int, misread: int, telling: int, texts: int) -> float:
        excess = min(beyond(LARGE_SHARE, rows, misread), beyond(share, rows, telling))
        return excess if texts else -np.inf

    def filled(name: str, header: str) -> cells.Text:
        return cells.present(
            stand_ins.blanked(cells.written(sheet.frame[header]), study.missing(name))
        )

    if roles.label and spec.labels and study.task == "regression":
        headers[study.label] = roles.label
        known = filled(study.label, roles.label).drop_null()
        blank = f"The label {quote(roles.label)} is blank in nearly every row. Check the export."
        yield _Tally(blank, [len(known)], too_few)
    elif roles.label and spec.labels and study.task == "binary":
        missing, subject = study.missing(study.label), f"The label {quote(roles.label)}"
        labels = read_label(reader, roles.label, "binary", study.positive, missing)
        remedy = "Check positive under [study], and missing for the label under [columns]."
        classes = [(labels.values[labels.known] == sign).sum() for sign in (1, -1)]
        yield _Tally(f"{subject} is read as one class, or nearly. {remedy}", classes, too_few)
        unread = cells.flags(filled(study.label, roles.label).is_valid()) & ~labels.known
        said = f"{subject} is neither yes nor no in many rows. {remedy}"
        yield _Tally(said, [unread.sum()], partial(beyond, LARGE_SHARE))

    for name, header in headers.items():
        if (declared := study.column(name)) is None or name in spec.recode:
            continue
        text, subject = filled(name, header), quote(name)
        values = known_values(study, name, reader.typed(header, declared, study.missing(name)))
        for rows, share, what in _unread(declared, values, cells.flags(text.is_valid())):
            said = f"{subject} {what}. Check it against [columns]."
            yield _Tally(said, [rows.sum()], partial(beyond, share))
        is_text = sheet.frame[header].dtype.kind == "O"  # in any batch, as it is then in the whole
        for key, value, misread, telling, share in _SETTINGS if declared.numeric else ():
            if not getattr(spec, key):
                counts = [cells.matches(text, pattern).sum() for pattern in (misread, telling)]
                line = sheet.setting(f'{key} = "{value}"')
                said = f"{subject} is misread in many rows: {line}."
                yield _Tally(said, [*counts, is_text], partial(unset, share))


def _unread(
    declared: Column, values: "pd.Series[Any]", filled: Bools
) -> Iterator[tuple["pd.Series[Any]", float, str]]:
    """Bounds may be meant to clip a long tail, so they must fail most of the rows."""
    if declared.categories:
        listed = values.isin(cells.levels(declared.categories))
        yield values.notna() & ~listed, LARGE_SHARE, "is none of its categories in many rows"
        return
    yield values.isna() & filled, LARGE_SHARE, "is no number or date in many rows"
    outside = values.notna() & ~values.between(*declared.bounds or (-np.inf, np.inf))
    yield outside, MOST_ROWS, "is outside its bounds in most rows"
