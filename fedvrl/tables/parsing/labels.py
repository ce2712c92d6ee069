"""A label column as +1 and -1."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedvrl.errors import InputError, did_you_mean
from fedvrl.tables.io.sheet import Sheet, listing, quote
from fedvrl.tables.parsing import cells, numbers

YES = frozenset(
    {"1", "yes", "y", "true", "t", "ja", "j", "oui", "si", "sí", "sì", "sim"}
    | {"wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar"}
)
NO = frozenset(
    {"0", "-1", "no", "n", "false", "f", "nein", "nee", "nej", "nei", "non", "não", "nao"}
    | {"falsch", "faux", "falso", "onwaar"}
)
_MOST_CLASSES = 50
_WORDS_OR_BLANKS = ("none", "nil", "-")


@dataclass(frozen=True)
class Labels:
    """``signs`` is 0 for a blank label. ``classes`` spells the negative, then the positive."""

    signs: NDArray[np.int8]
    classes: tuple[str, str]


def read_labels(sheet: Sheet, name: str, positive: str | None) -> Labels:
    """Read the label. In a ``per_cell`` sheet each cell is judged alone, and nothing is refused."""
    encoded = pc.dictionary_encode(cells.written(sheet.frame[name]))
    spelled = encoded.dictionary.to_pylist()
    codes = np.array(pc.fill_null(encoded.indices, len(spelled)))
    values = _canonical(spelled)
    wanted = None if positive is None else _canonical([positive])[0]
    yes = _spellings(wanted)
    blank = cells.MISSING - yes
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
    return Labels(np.array([*sign_of, 0], dtype=np.int8)[codes], (minus, plus))


def suggest_positive(sheet: Sheet, name: str) -> str | None:
    """The rarer value of a label with two, unless they are spellings of yes and no."""
    text = cells.present(cells.written(sheet.frame[name]), _WORDS_OR_BLANKS).drop_null()
    tally = pc.value_counts(text).to_pylist()
    spelled = [row["values"] for row in tally]
    values, counts = _canonical(spelled), Counter[str]()
    for value, row in zip(values, tally, strict=True):
        counts[value] += row["counts"]
    if len(counts) != 2 or set(counts) <= YES | NO:
        return None
    return str(spelled[values.index(counts.most_common()[-1][0])])


def _spellings(positive: str | None) -> frozenset[str]:
    """What counts as positive: yes is also 1 and true. But 0 and -1 may be different classes."""
    if positive is None or positive in YES:
        return YES
    if positive in NO:
        return NO - ({"0", "-1"} - {positive} if positive in ("0", "-1") else set())
    return frozenset({positive})


def _canonical(spelled: list[str]) -> list[str]:
    """Canonical text, with 1,0 and 1.00 as 1."""
    readings = numbers.NumberReadings.of(pa.array(spelled, pa.large_string()))
    return [
        cells.canonical(text) if np.isnan(number) else cells.number_text(float(number))
        for text, number in zip(spelled, readings.values("."), strict=True)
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
    if len(shown) > _MOST_CLASSES and positive is None:
        raise InputError(
            f"{subject} has {len(shown):,} different values, and fedvrl predicts yes or no. "
            "Choose another column, or add one that says whether this one passes a threshold."
        )
    if len(shown) > 1 and positive is None:
        if not set(shown) <= YES | NO or {"0", "-1"} <= set(shown):
            example = (positives or negatives)[-1]
            raise InputError(
                f"{subject} has the values {values}. Say which one is positive: add, for example, "
                f"positive = {quote(example)} under [study], or pass --positive to init or split."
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
