"""The lead's running record of what it scores: drift, the share linked and the scores."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from itertools import accumulate, zip_longest
from pathlib import Path
from threading import RLock
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from filelock import FileLock
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from fedvrl.errors import InputError
from fedvrl.files import make_folder, set_aside, write_file
from fedvrl.learning.parts import ModelPart
from fedvrl.records import Record
from fedvrl.report.page import watch_page
from fedvrl.stored import Stored
from fedvrl.tables.party import PartyTable

log = logging.getLogger("fedvrl.watch")

RECORD, PAGE = "watch.json", "watch.html"
MOST_DAYS = 400
LEAST_ROWS = 20
"""Rows enter the distributions at least so many at a time, so none describes one person."""
_MOST_WAITING = 100
_DAYS_IN_METRICS = 7
_PROBABILITIES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
_STEPS_A_BIN = 64
"""For a numeric label that is a third to two thirds of its standard deviation."""


class Day(Record):
    """What one model scored on one day (UTC). ``marked`` rows lay far outside training.

    ``scores`` counts the probabilities or predictions up to each of ``edges``, and above the last,
    and ``total`` is their sum. ``columns`` counts the cells in each bin of the model's profile,
    which alone says what the bins are, and ``drift`` compares those counts with training's.
    """

    day: date
    model: str
    rows: int = 0
    linked: int = 0
    marked: int = 0
    edges: tuple[float, ...] = ()
    scores: tuple[int, ...] = ()
    total: float = 0
    columns: dict[str, tuple[int, ...]] = {}
    drift: dict[str, float] = {}

    @property
    def mean(self) -> float | None:
        return self.total / sum(self.scores) if self.scores else None

    def __add__(self, more: Self) -> Self:
        def added(ours: Iterable[int], theirs: Iterable[int]) -> tuple[int, ...]:
            return tuple(map(sum, zip_longest(ours, theirs, fillvalue=0)))

        sums = {
            k: getattr(self, k) + getattr(more, k) for k in ("rows", "linked", "marked", "total")
        }
        if self.edges in ((), more.edges):
            sums |= {"edges": more.edges, "scores": added(self.scores, more.scores)}
        else:  # ``more`` has no scores, or is from a process that chose other bins at the same time
            sums["total"] = self.total
        columns = {name: added(self.columns.get(name, ()), c) for name, c in more.columns.items()}
        return self.model_copy(update={**sums, "columns": self.columns | columns})


class _Record(Stored):
    what: ClassVar[str] = "record of scorings"

    days: tuple[Day, ...] = ()


class Watch(Collector):
    """Several threads may use one, and several processes one folder."""

    def __init__(self, folder: Path, part: ModelPart) -> None:
        self._folder, self._part, self._lock = folder, part, RLock()
        self._saved: tuple[Day, ...] = ()
        self._unsaved: list[Day] = []
        self._since_start = Day(day=_today(), model=part.model)
        self._waiting: list[tuple[pd.DataFrame, pd.DataFrame]] = []
        self._waiting_rows, self._waiting_since = 0, _today()
        self._too_few: list[tuple[pd.DataFrame, pd.Series[float]]] = []
        self._counters: defaultdict[str, Counter[tuple[tuple[str, str], ...]]] = defaultdict(
            Counter
        )

    @classmethod
    def open(cls, folder: Path, part: ModelPart) -> Self:
        """Go on with the record in ``folder``, for the model of the lead's ``part``."""
        watch = cls(make_folder(folder), part)
        watch._saved = watch._read()
        return watch

    def add(self, table: PartyTable, scores: pd.DataFrame) -> None:
        """Note a batch and its scores, whose rows may be in any order. It is counted later."""
        with self._lock:
            if self._waiting_since != _today():
                self._count_waiting()
            self._waiting.append((table.features, scores))
            self._waiting_rows += len(table)
            if len(self._waiting) >= _MOST_WAITING or self._waiting_rows > 100 * _MOST_WAITING:
                self._count_waiting()

    def count(self, name: str, /, **labels: object) -> None:
        """Add one to the counter ``fedvrl_NAME_total``, which lasts as long as the process."""
        with self._lock:
            key = tuple(sorted((label, str(value)) for label, value in labels.items()))
            self._counters[name.removeprefix("fedvrl_").removesuffix("_total")][key] += 1

    def save(self) -> None:
        """Add what is new to the record on disk."""
        with self._lock:
            self._count_waiting()
            if self._unsaved:
                with FileLock(self._folder / f".{RECORD}.lock"):
                    days = self._merged([*self._read(), *self._unsaved])
                    _Record(days=days).write(self._folder / RECORD, private=True)
                self._saved, self._unsaved = days, []

    def days(self) -> tuple[Day, ...]:
        """The whole record, oldest first."""
        with self._lock:
            self._count_waiting()
            return self._merged([*self._saved, *self._unsaved])

    def page(self) -> str:
        """The record as one HTML page that loads nothing."""
        return watch_page(self.days(), self._part.party, LEAST_ROWS)

    def metrics(self) -> str:
        """Prometheus's text format: counters since the start, and gauges of the latest days."""
        with self._lock:
            return generate_latest(self).decode()

    def collect(self) -> Iterator[Metric]:
        days, total, model = self.days()[-_DAYS_IN_METRICS:], self._since_start, self._part.model
        for name, rows, meaning in (
            ("scored_rows", total.rows, "Rows scored"),
            ("linked_rows", total.linked, "Rows scored with a link"),
            ("marked_rows", total.marked, "Rows scored though far outside the training range"),
        ):
            counter = CounterMetricFamily(f"fedvrl_{name}", meaning, labels=["model"])
            counter.add_metric([model], rows)
            yield counter
        scores = HistogramMetricFamily(
            "fedvrl_score", "Probability or prediction", labels=["model"]
        )
        if total.scores:
            buckets = zip([*map(str, total.edges), "+Inf"], accumulate(total.scores), strict=True)
            scores.add_metric([model], list(buckets), total.total)
        yield scores
        rows_of, linked, mean, drift = gauges = [
            GaugeMetricFamily(f"fedvrl_day_{name}", meaning, labels=["day", "model", "column"])
            for name, meaning in (
                ("rows", "Rows scored on the day (UTC)"),
                ("linked_share", "The share of the day's rows that were linked"),
                ("mean_score", "The day's mean probability or prediction"),
                ("drift", "A column's population stability index against training"),
            )
        ]
        for day in days:
            labels = [day.day.isoformat(), day.model]
            rows_of.add_metric(labels, day.rows)
            linked.add_metric(labels, day.linked / max(1, day.rows))
            if day.mean is not None:
                mean.add_metric(labels, day.mean)
            for column, index in day.drift.items():
                drift.add_metric([*labels, column], index)
        yield from gauges
        for name, counts in self._counters.items():
            counter = CounterMetricFamily(f"fedvrl_{name}", name.replace("_", " ").capitalize())
            for key, count in counts.items():
                counter.add_sample(f"fedvrl_{name}_total", dict(key), count)
            yield counter

    def _count_waiting(self) -> None:
        waiting, day = self._waiting, self._waiting_since
        self._waiting, self._waiting_rows, self._waiting_since = [], 0, _today()
        if not any(len(scores) for _, scores in waiting):
            return
        features, scores = (pd.concat(frames) for frames in zip(*waiting, strict=True))
        watched = scores["prediction" if self._part.task == "regression" else "probability"]
        new = Day(
            day=day,
            model=self._part.model,
            rows=len(scores),
            linked=int(scores["linked"].sum()),
            marked=int((scores["outside"] != "").sum()),
        )
        self._too_few.append((features, watched))
        if sum(len(each) for _, each in self._too_few) >= LEAST_ROWS:
            features, watched = (pd.concat(each) for each in zip(*self._too_few, strict=True))
            new, self._too_few = new + self._distributions(day, features, watched), []
        self._unsaved = list(self._merged([*self._unsaved, new]))
        self._since_start += new

    def _distributions(self, day: date, features: pd.DataFrame, scores: "pd.Series[float]") -> Day:
        part, values = self._part, scores.to_numpy(np.float64)
        earlier = (each for each in (*self._saved, *self._unsaved) if each.model == part.model)
        edges = next((each.edges for each in earlier if each.edges), _PROBABILITIES)
        if part.task == "regression" and edges is _PROBABILITIES:
            width = float(f"{_STEPS_A_BIN * part.step:.1g}")
            around = round(values.mean() / width) + np.arange(-7, 8)
            edges = tuple(float(f"{width * place:.12g}") for place in around)
        trained = part.profile.features if part.profile else {}
        return Day(
            day=day,
            model=part.model,
            edges=edges,
            scores=np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1).tolist(),
            total=values.sum(),
            columns={n: c.tally(features[n]).tolist() for n, c in trained.items() if n in features},
        )

    def _merged(self, days: Iterable[Day]) -> tuple[Day, ...]:
        """One entry for each day and model, and only the latest ``MOST_DAYS`` of those."""
        merged: dict[tuple[date, str], Day] = {}
        trained = self._part.profile.features if self._part.profile else {}
        for day in days:
            known = merged.get(key := (day.day, day.model))
            merged[key] = now = known + day if known else day
            if day.columns and (known or not day.drift):
                drift = {name: round(trained[name].drift(c), 4) for name, c in now.columns.items()}
                merged[key] = now.model_copy(update={"drift": drift})
        return tuple(sorted(merged.values(), key=lambda day: day.day))[-MOST_DAYS:]

    def _read(self) -> tuple[Day, ...]:
        """A record that cannot be read is set aside, for it must not stop the scoring."""
        path = self._folder / RECORD
        try:
            return _Record.read(path).days if path.exists() else ()
        except InputError:
            log.warning("%s cannot be read, so it begins anew. See %s.", path, set_aside(path))
            return ()


def record_batch(folder: Path, part: ModelPart, table: PartyTable, scores: pd.DataFrame) -> None:
    """Add a scored file to the record, and write the page. The scores count even if this fails."""
    try:
        watch = Watch.open(folder, part)
        watch.add(table, scores)
        watch.save()
        write_file(folder / PAGE, watch.page(), private=True)
    except (InputError, OSError) as error:
        log.warning("The watch was not brought up to date. %s", error)


def _today() -> date:
    return datetime.now(UTC).date()
