"""The lead's queue of requests in a scoring service. Those that wait together become one batch."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from fedvrl.deployment.network import SILENT_SECONDS, Status
from fedvrl.errors import InputError, Refusal
from fedvrl.learning.parts import ModelPart
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.serving.watch import Watch
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

MOST_ROWS = 1000
"""Of a request, and of a batch."""

MOST_WAITING, MOST_WAITING_ROWS = 256, 4000

CLOSED = "closed"
"""The code of the refusal with which the lead stops waiting for requests."""

_GAP_SECONDS = 0.01

Answers = list[dict[str, Any]]


class Unavailable(Exception):
    """The service cannot score just now. The text says why."""


class Busy(Exception):
    """Too many requests are waiting."""


@dataclass
class _Request:
    """It is read ``alone`` once a batch that it was in could not be read."""

    columns: tuple[str, ...]
    rows: Sequence[Sequence[object]]
    answers: Future[Answers] = field(default_factory=Future)
    alone: bool = False


class Desk:
    """Any thread may ``submit``. The party's own thread takes the batches and delivers them."""

    def __init__(self, study: Study, folder: Path, accept_changes: bool = False) -> None:
        self.study, self._folder, self._accept_changes = study, folder, accept_changes
        self.part: ModelPart | None = None
        self.watch: Watch | None = None
        self.outdated: tuple[str, ...] = ()
        self._news = threading.Condition()
        self._waiting: deque[_Request] = deque()
        self._taken: list[_Request] = []
        self._table: PartyTable | None = None
        self._sufficient: tuple[str, ...] | None = None
        self._closed, self._away, self._heard_at = "The service is starting.", "", 0.0
        self._crowd, self._taken_at, self._patience = 0, 0.0, 0.0

    @property
    def trouble(self) -> str:
        """Why it cannot score, or nothing."""
        silent = time.monotonic() - self._heard_at > SILENT_SECONDS
        return self._closed or self._away or "The coordinator does not answer." * silent

    def submit(self, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> Future[Answers]:
        with self._news:
            if trouble := self.trouble:
                raise Unavailable(trouble)
            waiting = [len(each.rows) for each in self._waiting if not each.answers.done()]
            if len(waiting) >= MOST_WAITING or sum(waiting) + len(rows) > MOST_WAITING_ROWS:
                raise Busy
            self._waiting.append(request := _Request(tuple(columns), rows))
            self._news.notify()
        return request.answers

    def hear(self, status: Status | None) -> None:
        """The coordinator's latest word, or None if it could not be reached."""
        self._heard_at = 0.0 if status is None else time.monotonic()
        self._away = status.away if status else ""

    def open(self, part: ModelPart, outdated: tuple[str, ...]) -> None:
        if self.part is None or self.part.model != part.model:
            self.save()
            self.watch = Watch.open(self._folder, part)
        self.part, self.outdated, self._sufficient = part, outdated, None
        self._closed, self._away, self._heard_at = "", "", time.monotonic()

    def close(self, reason: str) -> None:
        """Every request that has no answer yet is told the ``reason``."""
        with self._news:
            self._closed, unanswered = reason, [*self._taken, *self._waiting]
            self._waiting.clear()
            self._taken = []
            self._news.notify()
            for request in unanswered:
                if _is_wanted(request):
                    request.answers.set_exception(Unavailable(reason))

    def save(self) -> None:
        if self.watch:
            self.watch.save()

    def take(self) -> PartyTable:
        """Wait for requests, and read them as one table. If that fails, ``reject`` them."""
        with self._news:
            while not self._gathered():
                pass
            taken = self._taken
        if len(taken) > 1:  # a request is judged for changes by its own rows, not by a stranger's
            for request in (request for request in taken if len(request.rows) > 1):
                self._read([request], self._accept_changes)
        self._table = self._read(taken, self._accept_changes or len(taken) > 1)
        return self._table

    def reject(self, error: InputError) -> None:
        """The request that was taken cannot be scored. Several are tried again, one by one."""
        with self._news:
            taken, self._taken = self._taken, []
            if len(taken) == 1:
                return taken[0].answers.set_exception(error)
            for request in reversed(taken):
                request.alone = True
                self._waiting.appendleft(request)
            return None

    def deliver(self, scores: pd.DataFrame) -> None:
        """``scores`` has the rows of the last table that was taken, in its order."""
        columns = {str(name): column.tolist() for name, column in scores.items()}
        answers = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        with self._news:
            taken, self._taken = self._taken, []
            self._crowd = len(taken) + len(self._waiting)
            self._patience = (time.monotonic() - self._taken_at) / 2
        ends = accumulate((len(request.rows) for request in taken), initial=0)
        for request, (start, end) in zip(taken, pairwise(ends), strict=True):
            if not self.study.party(self.study.lead).id:  # each request numbers its own rows
                for number, answer in enumerate(answers[start:end], 1):
                    answer["id"] = str(number)
            request.answers.set_result(answers[start:end])
        if self.watch and self._table:
            self.watch.add(self._table, scores)

    def _gathered(self) -> bool:
        """Clients that were just answered tend to ask again, so it waits while they keep coming."""
        self._news.wait_for(lambda: self._waiting or self._closed)
        deadline = time.monotonic() + self._patience
        while len(self._waiting) < self._crowd and time.monotonic() < deadline:
            if not self._news.wait(_GAP_SECONDS):
                break
        if self._closed:
            raise Refusal(self._closed, code=CLOSED)
        first, room, left = self._waiting[0], MOST_ROWS, deque[_Request]()
        for request in self._waiting:
            joins = request.columns == first.columns and not (first.alone or request.alone)
            if not ((request is first or joins) and len(request.rows) <= room):
                left.append(request)
            elif _is_wanted(request):
                self._taken.append(request)
                room -= len(request.rows)
        self._waiting, self._crowd, self._taken_at = left, 0, time.monotonic()
        return bool(self._taken)

    def _read(self, requests: Sequence[_Request], accept_changes: bool) -> PartyTable:
        """As objects, so that no request's values decide the type of another's."""
        assert self.part
        rows = [row for request in requests for row in request.rows]
        frame = pd.DataFrame(rows, columns=list(requests[0].columns), dtype=object)
        study = self.study
        table = open_for_scoring(study, study.lead, frame, accept_changes, unrelated=True)(
            self.part.profile
        )
        if len(table) != len(rows) or any({*row} <= {None, ""} for row in rows):
            raise InputError("A row is empty, or is no person's. Leave it out.")
        whole = table.in_memory()
        if requests[0].columns != self._sufficient:  # later, a missing one would end the service
            self.part.require_columns(whole.features)
            self._sufficient = requests[0].columns
        return whole


def _is_wanted(request: _Request) -> bool:
    """From now on it cannot be cancelled."""
    return request.answers.running() or request.answers.set_running_or_notify_cancel()
