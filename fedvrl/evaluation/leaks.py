"""Target leakage: columns that give the label away, and so are probably written after it.

The rules look at *probes*: whether a cell is filled, whether it has one common value, and its rank.
They need only each probe's totals on the two *sides* of a label, so they also run on shares.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Floats, Integers
from fedvrl.evaluation.quality import Figures
from fedvrl.features.codings import choose_cuts
from fedvrl.learning.metrics import auc
from fedvrl.names import find
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS, TaskName
from fedvrl.study.toml import toml_key, toml_value
from fedvrl.tables.history import History
from fedvrl.tables.io.sheet import quote
from fedvrl.tables.parsing import cells
from fedvrl.tables.party import PartyTable

ProbeKind = Literal["filled", "stand-in", "seldom", "value", "rank"]
_Read = Callable[["pd.Series[Any]"], Any]

LEAK_AUC = 0.98
LEAST_ROWS = 20
"""On each side of the label, and on each side of a probe."""

MOST_SIDES = 5
RANK_UNIT = 256

RULES: dict[ProbeKind, tuple[int, int, int]] = {
    "filled": (20, 5, 30),
    "stand-in": (50, 5, 30),
    "seldom": (10, 5, 150),
    "value": (70, 5, 400),
    "rank": (47, 0, 0),
}
"""The least difference between the sides' means of a probe, in percent; the rows that each side
must have to spare beyond it, against chance; and the least odds ratio.

Honest predictors come near those of a value. Hardly any is blank for one outcome only.
"""

_SAMPLE = 50_000
_MOST_VALUES = 8
_MANY_VALUES = 20
_SELDOM = 0.25
_PRESENCE = "whether it has a person at all nearly tells the outcome"


class Leak(Figures):
    """A feature that gives the label away. Unlike other warnings, this quotes no cell.

    With ``as_of``, the column dates a partner's rows, which run past that date of the lead's.
    """

    party: str
    column: str
    why: str
    as_of: str | None = None

    @classmethod
    def of_later_rows(cls, party: str, column: str, as_of: str) -> Self:
        why = f"it has several rows a person, and some are not before the lead's {quote(as_of)}"
        return cls(party=party, column=column, why=why, as_of=as_of)

    def __str__(self) -> str:
        if self.as_of:
            return (
                f"{self.party}: by {quote(self.column)} {self.why}. Rows from after the outcome "
                f"would fake a gain. To keep them out, add as_of = {toml_value(self.as_of)} under "
                f"[study], and time = {toml_value(self.column)} under [parties.{self.party}]. If "
                f"they all are known before the outcome, write {toml_key(self.column)} = "
                "{ known_in_advance = true } under [columns]."
            )
        if self.why == _PRESENCE:
            return (
                f"{self.party}: {_PRESENCE}, which gives the label away. Export everybody whom it "
                "knew before the outcome. If it really is so in advance, write "
                f"{PERSON_ROWS} = {{ known_in_advance = true }} under [columns]."
            )
        return (
            f"{self.party}: {quote(self.column)} gives the label away: {self.why}. Add it to "
            f"ignore under [parties.{self.party}]. If it really is known before the outcome, give "
            "it known_in_advance = true under [columns]."
        )


class Probe(NamedTuple):
    """``values`` are 0 or 1 for each row, or ranks from 0 to ``RANK_UNIT``.

    ``read`` gives the same for other cells of the column.
    """

    column: str
    kind: ProbeKind
    values: Integers
    read: _Read

    def of(self, features: pd.DataFrame) -> Integers:
        return np.asarray(self.read(features[self.column]), np.int16)

    def leak_at(self, party: str) -> Leak:
        why = {
            "filled": "whether it is filled nearly tells the outcome",
            "stand-in": "whether it has its one usual value nearly tells the outcome",
            "seldom": "it is blank or has its usual value, but for people of one outcome",
            "value": "one of its values nearly tells the outcome",
            "rank": "on its own it sorts nearly everybody by their outcome",
        }
        return Leak(party=party, column=self.column, why=why[self.kind])


def known_in_advance(study: Study, party: str, feature: str) -> bool:
    """Whether ``[columns]`` says so of the feature, or of the column that it is aggregated from."""
    asked = study.parties[party].aggregate
    sources = [c for c, each in asked.items() if find(feature, [f"{c}_{s}" for s in each])]
    entries = filter(None, (find(name, study.columns) for name in (feature, *sources)))
    return any(study.columns[entry].known_in_advance for entry in entries)


def probes(study: Study, party: str, features: pd.DataFrame) -> list[Probe]:
    """Those of each feature that is not known in advance."""
    return [
        Probe(str(name), kind, values, read)
        for name, column in features.items()
        if not known_in_advance(study, party, str(name))
        for kind, read in _probes(column)
        for values in [np.asarray(read(column), np.int16)]
        if kind == "rank" or LEAST_ROWS <= values.sum() <= len(values) - LEAST_ROWS
    ]


def _probes(column: "pd.Series[Any]") -> Iterator[tuple[ProbeKind, _Read]]:
    """Among many values, one that a tenth of the rows share may stand in for a blank, like 0."""
    yield "filled", pd.Series.notna
    if column.notna().mean() < _SELDOM:
        yield "seldom", pd.Series.notna
    counts, numeric = column.value_counts(), cells.holds_numbers(column)
    if len(counts) > _MANY_VALUES and counts.iloc[0] >= 0.1 * len(column):

        def unusual(own: "pd.Series[Any]") -> Any:
            return own.notna() & (own != counts.index[0])

        yield "stand-in", unusual
        if unusual(column).mean() < _SELDOM:
            yield "seldom", unusual
    elif len(counts) > 1 and not (numeric and len(counts) > _MANY_VALUES):
        for value in counts.index[
            : 1 if len(counts) == 2 and column.notna().all() else _MOST_VALUES
        ]:
            yield "value", partial(pd.Series.isin, values=[value])
    if numeric and len(counts) > 2:
        yield "rank", _ranks(counts.sort_index())


def _ranks(counts: "pd.Series[int]") -> _Read:
    """From how often each number occurs. Another number ranks as the next below it."""
    middles = (counts.cumsum() - counts / 2).to_numpy(np.float64) / counts.sum()
    ranks, firsts = np.unique(np.rint(middles * RANK_UNIT), return_index=True)
    starts = counts.index.to_numpy(np.float64)[firsts[1:]]

    def read(column: "pd.Series[Any]") -> Floats:
        values = column.to_numpy(np.float64, na_value=np.nan)
        found = ranks[np.searchsorted(starts, values, side="right")]
        return np.where(np.isnan(values), RANK_UNIT / 2, found)

    return read


def side_count(task: str) -> int:
    """The most that ``sides`` gives."""
    return {"binary": 1, "regression": 3}.get(task, MOST_SIDES)


def sides(labels: Any, task: TaskName) -> list[Bools]:
    """Ways to cut the rows in two: a number at its quartiles, or a class against the rest."""
    if task == "binary":
        found = [labels > 0]
    elif task == "regression":
        found = [labels > cut for cut in pd.Series(labels).quantile([0.5, 0.25, 0.75])]
    else:
        found = [labels == label for label in pd.Series(labels).value_counts().index[:MOST_SIDES]]
    return [side for side in found if min(side.sum(), (~side).sum()) >= LEAST_ROWS]


def margins(hits: Any, size: Any, other_hits: Any, other_size: Any, rule: Any) -> list[Any]:
    """A side has more hits than the other, by the ``rule``, if neither of these is negative.

    They are whole numbers for whole counts, plain or secret. The odds ratio takes two more
    exceptions of each kind than were seen, so that a small table does not pass by luck.
    """
    gap, spare, odds = rule
    apart = (hits - spare) * other_size - (other_hits + spare) * size
    agreeing, exceptions = hits * (other_size - other_hits), (other_hits + 2) * (size - hits + 2)
    return [apart * 100 - size * other_size * gap, agreeing - exceptions * odds]


def _separates(hits: Any, size: int, other_hits: Any, other_size: int, kind: ProbeKind) -> bool:
    ways = (hits, size, other_hits, other_size), (other_hits, other_size, hits, size)
    return any(np.any(np.minimum(*margins(*way, RULES[kind])) >= 0) for way in ways)


def find_leaks(study: Study, party: str, features: pd.DataFrame, labels: Any) -> Iterator[Leak]:
    """In the clear, from a party's ``features`` and the ``labels`` of the same rows."""
    step = 1 + len(features) // _SAMPLE
    features, labels = features.iloc[::step], labels[::step]
    cuts = sides(labels, study.task)
    marking = {
        probe.column: probe
        for probe in reversed(probes(study, party, features))
        for side in cuts
        if probe.kind != "rank"
        and _separates(
            probe.values[side].sum(),
            side.sum(),
            probe.values[~side].sum(),
            (~side).sum(),
            probe.kind,
        )
    }
    for name, column in features.rename(columns=str).items():
        if known_in_advance(study, party, name := str(name)):
            continue
        alone, one_sided = auc_alone(column, labels, study.task)
        if alone >= LEAK_AUC:
            yield Leak(party=party, column=name, why=f"on its own it has an AUC of {alone:.3f}")
        elif one_sided:
            why = "some of its values mark most of the rarer class, and nobody else"
            yield Leak(party=party, column=name, why=why)
        elif name in marking:
            yield marking[name].leak_at(party)


def presence_leaks(
    study: Study, party: str, linked: Floats | Bools, labels: Any
) -> tuple[Leak, ...]:
    """A partner whose rows exist for one outcome only. ``linked`` may be each row's chance."""
    found = any(
        _separates(linked[side].sum(), side.sum(), linked[~side].sum(), (~side).sum(), "stand-in")
        for side in sides(labels, study.task)
    )
    if not found or known_in_advance(study, study.names[1], PERSON_ROWS):
        return ()
    return (Leak(party=party, column=PERSON_ROWS, why=_PRESENCE),)


def uncut_history(study: Study, partner: PartyTable) -> History | None:
    """That of a partner without ``time``, unless the study says that its dates do no harm."""
    history = partner.totalled.history if partner.totalled else None
    return None if history and known_in_advance(study, partner.name, history.column) else history


def future_rows(study: Study, lead: PartyTable, histories: Mapping[str, History]) -> Iterator[Leak]:
    """A leak for each partner with uncut rows from on or after some date of the lead's rows.

    An ``until`` is trusted against dates that mostly precede the partner's rows, as that of
    becoming a customer does. Under ``as_of`` only that date counts.
    """
    named = find(study.as_of or next(iter(study.holdout_from or ()), ""), lead.times)
    times = {named: lead.times[named]} if named and study.as_of else lead.times
    for party, history in histories.items():
        trusted = study.parties[party].until and not study.as_of
        overtaken = {
            name: (name == named, history.share_within(days))
            for name, days in times.items()
            if history.overtakes(days) and not (trusted and np.nanmedian(days) < history.first)
        }
        if overtaken:
            yield Leak.of_later_rows(
                party, history.column, max(overtaken, key=overtaken.__getitem__)
            )


def auc_alone(column: "pd.Series[Any]", labels: Any, task: TaskName) -> tuple[float, bool]:
    """The AUC of this column alone, and whether one value marks much of the rarer class only.

    With several ``sides``, the AUC is their mean.
    """
    found = [_binary_auc_alone(column, side) for side in sides(labels, task)] or [(0.5, False)]
    return float(np.mean([area for area, _ in found])), task == "binary" and found[0][1]


def _binary_auc_alone(column: "pd.Series[Any]", positive: Bools) -> tuple[float, bool]:
    """Each half of the rows is scored with the other half's label rates by level or bin, so that
    many levels do not pass for a leak.
    """
    best, labels = 0.5, 2 * positive - 1
    if cells.holds_numbers(column):
        values = column.to_numpy()
        known = ~np.isnan(values)
        if not known.any():
            return 0.5, False
        best += abs(auc(labels, np.where(known, values, np.nanmedian(values))) - 0.5)
        cuts = choose_cuts(values[known], 5, bins=24)
        codes = np.where(known, np.searchsorted(cuts, values), len(cuts) + 1)
    else:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
    half = np.random.default_rng(0).random(len(codes)) < 0.5
    scores = np.where(half, _rates(codes, positive, ~half), _rates(codes, positive, half))
    rare = positive if positive.mean() < 0.5 else ~positive
    sizes, hits = np.bincount(codes), np.bincount(codes, rare)
    marked = hits[(hits == sizes) & (sizes >= 5)].sum()
    return max(best, auc(labels, scores)), bool(marked >= max(50, 0.6 * rare.sum()))


def _rates(codes: Integers, positive: Any, rows: Any) -> Floats:
    size = codes.max() + 1
    hits = np.bincount(codes[rows], positive[rows], size) + positive.mean()
    rates: Floats = (hits / (np.bincount(codes[rows], minlength=size) + 1))[codes]
    return rates
