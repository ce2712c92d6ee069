"""A real party's books: the ledger's charges, and the readable log of what it sent."""

import logging
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from pydantic import TypeAdapter

from fedvrl.errors import InputError
from fedvrl.files import make_folder
from fedvrl.messages.evaluation import PrepareColumns
from fedvrl.messages.knowledge import Stages, describe, stage_of
from fedvrl.messages.opening import Declined, Hello, NameColumns, SealSecret
from fedvrl.messages.scoring import OpenScoring
from fedvrl.messages.steps import DONE
from fedvrl.methods import SCORING, choose_engine, method_named
from fedvrl.plan import Plan
from fedvrl.privacy.ledger import Ledger, Use
from fedvrl.study import Study

log = logging.getLogger("fedvrl.party")

_WITHOUT_DATA = {
    DONE.kind,
    Declined.kind,
    *(s.returns.kind for s in (Hello, SealSecret, NameColumns)),
}
_JUST_CHARGED = PrepareColumns.returns.kind  # by the consent, to a cap
_MOST_LINES = 100
_OPEN_RUN = TypeAdapter(tuple[Hello | None, Use | None])
_HEADING = (
    "# Everything that this party handed to its node for sending. fedvrl log format 1\n"
    f"# {'time (UTC)':<18} {'run':<8} {'method':<13} {'bytes':>13}  {'kind':<22} what it is\n"
)


@dataclass
class Accounts:
    """Hooks for a ``Party``. If either book cannot be written, the reply does not leave.

    The charge depends on no handler: it falls due with a run's first reply that could depend
    on the rows. A repeated run is charged again, whatever id the coordinator gives it.

    A long scoring's messages are counted, and ``flush`` writes a line for each kind.
    """

    study: Study
    party: str
    ledger: Ledger
    sent_log: Path
    _hello: Hello | None = field(default=None, init=False)
    _due: Use | None = field(default=None, init=False)
    _lines: int = field(default=0, init=False)
    _stages: Stages = field(default_factory=lambda: Stages(log.info), init=False)
    _tally: dict[tuple[str, str], tuple[int, int]] = field(default_factory=dict, init=False)
    _counting: threading.Lock = field(default_factory=threading.Lock, init=False)

    def open_run(self, hello: Hello) -> None:
        """Refuse at the greeting what could not be paid, before other parties spend anything."""
        method, engine = method_named(hello.method), choose_engine(hello.engine)
        plan = Plan.unchecked(self.study, method, engine)
        on_labels = plan.label_noise if self.party == self.study.lead else None
        epsilon, delta = plan.noise or (on_labels, 0.0)
        use = Use(
            run=hello.run_id,
            study=hello.study,
            method=hello.method,
            epsilon=epsilon,
            delta=delta,
            partial=on_labels is not None,
        )
        self.ledger.check(use)
        self._hello, self._due, self._lines = hello, use, 0
        self._stages = Stages(log.info, stage_of(hello.kind))
        if self.party != self.study.coordinator:
            log.info("Joining a run of %s.", hello.method)

    def sending(self, run_id: str, kind: str, size: int) -> None:
        if self._due and self._depends_on_rows(kind):
            if self.party == self.study.lead or kind != _JUST_CHARGED:
                self.ledger.charge(self._due)
            self._due = None
        method = self._hello.method if self._hello and self._hello.run_id == run_id else "-"
        self._lines += 1
        if method == SCORING.name and self._lines > _MOST_LINES:
            with self._counting:
                count, total = self._tally.get((run_id, kind), (0, 0))
                self._tally[run_id, kind] = count + 1, total + size
        else:
            self._append(_line(run_id, method, kind, size))
        if method != "-" and self.party != self.study.coordinator:  # a host names them already
            self._stages.reach(kind, method)

    def flush(self) -> None:
        with self._counting:
            tally, self._tally = self._tally, {}
        for (run_id, kind), (count, size) in tally.items():
            self._append(_line(run_id, SCORING.name, kind, size, f" ({count:,} messages)"))

    def snapshot(self) -> bytes:
        """The open run, for a runtime that starts a process for each message."""
        return _OPEN_RUN.dump_json((self._hello, self._due))

    def restore(self, snapshot: bytes | None) -> None:
        """With None, no run is open."""
        self._hello, self._due = _OPEN_RUN.validate_json(snapshot) if snapshot else (None, None)

    def _depends_on_rows(self, kind: str) -> bool:
        if kind == OpenScoring.returns.kind:  # only the lead's has a number of rows
            return self.party == self.study.lead
        return kind not in _WITHOUT_DATA

    def _append(self, line: str) -> None:
        make_folder(self.sent_log.parent)
        try:
            with self.sent_log.open("a", encoding="utf-8") as stream:
                stream.write(line if stream.tell() else _HEADING + line)
        except OSError as error:
            raise InputError(f"Cannot write {self.sent_log}: {error.strerror}.") from None


def _line(run_id: str, method: str, kind: str, size: int, count: str = "") -> str:
    exposure = describe(kind, method)
    line = (
        f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {run_id[:8] or '-':<8} {method:<13} "
        f"{size:>13,}  {kind:<22} {exposure.protection.title}: {exposure.content}{count}"
    )
    return line.rstrip() + "\n"
