"""A party's record, on disk, of every use of its rows, and the budget that it set itself.

Differentially private releases compose by adding their epsilons and their deltas. That bound
holds whatever the order, and however each study was chosen after seeing the last.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from typing import ClassVar

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field

from fedvrl.errors import InputError, Refusal
from fedvrl.files import make_folder
from fedvrl.stored import Stored

_LOCK_SECONDS = 30


class Budget(BaseModel):
    """The totals that a party will ever spend: on private releases, scores and evaluations."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, strict=True)

    epsilon: float = Field(default=0.0, ge=0)
    """For all private runs, and at the lead for the label proportions of ``rados-trees``."""
    delta: float = Field(default=0.0, ge=0, lt=1)
    """For all private runs."""
    scored_rows: int = Field(default=0, ge=0)
    """A partner counts each row once for each model, class and column that a reason may name. At
    the lead it is no cap: 0 refuses scoring, and any other number allows it."""
    evaluations: int = Field(default=10, ge=0)
    """How many a partner serves. Each run of the coordinator that trains is one."""


class Use(BaseModel):
    """One run's use of the rows. If ``partial``, its ``epsilon`` covers only some messages."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    time: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    run: str
    study: str
    method: str
    epsilon: float | None = Field(default=None, gt=0)
    delta: float = Field(default=0.0, ge=0)
    partial: bool = False
    scored_rows: int = Field(default=0, ge=0)
    evaluations: int = Field(default=0, ge=0)

    @property
    def private(self) -> bool:
        """Whether the whole run was differentially private."""
        return self.epsilon is not None and not self.partial


class _LedgerFile(Stored):
    what: ClassVar[str] = "privacy ledger"
    remedy: ClassVar[str] = (
        "Restore it from a copy. Do not delete it: it is the only record of what these rows have "
        "already spent."
    )

    format: int = 2
    uses: tuple[Use, ...]


@dataclass(frozen=True)
class Ledger:
    """Several processes may share one file. A damaged file is an error, never a fresh start."""

    path: Path
    budget: Budget

    def uses(self) -> tuple[Use, ...]:
        return _LedgerFile.read(self.path).uses if self.path.exists() else ()

    def check(self, use: Use) -> None:
        """Refuse a use that the budget cannot cover, and record nothing."""
        self._afford(self.uses(), use)

    def charge(self, use: Use, *, continues: bool = False) -> None:
        """Refuse, or return once the use is on disk. There are no refunds.

        If it ``continues`` a run, its ``scored_rows`` are added to that run's entry.
        """
        with self._locked():
            earlier = self.uses()
            self._afford(earlier, use)
            uses, runs = [*earlier, use], [(each.run, each.method) for each in earlier]
            if continues and (use.run, use.method) in runs:
                first = uses[at := runs.index((use.run, use.method))]
                total = first.scored_rows + uses.pop().scored_rows
                uses[at] = first.model_copy(update={"scored_rows": total})
            # Writing replaces a file, and would replace a link to a shared ledger with a copy.
            _LedgerFile(uses=tuple(uses)).write(self.path.resolve(), private=True)
        if earlier and not use.private and all(before.private for before in earlier):
            logging.getLogger("fedvrl.party").warning(
                "These rows now serve %s, which ends their differential privacy guarantee.",
                use.method,
            )

    def summary(self, *, of_lead: bool = False) -> str:
        """Only the lead's partners cap ``scored_rows`` and ``evaluations``."""
        uses = self.uses()
        spent = [
            f"{name} {float(_total(getattr(use, name) for use in uses)):,.13g} of {limit:,.13g}"
            for name, limit in self.budget
            if limit and not (of_lead and name in ("scored_rows", "evaluations"))
        ]
        text = f"Runs in the ledger: {len(uses)}." + (
            f" Spent: {'; '.join(spent)}." if spent else ""
        )
        exact = sorted({use.method for use in uses if not use.private})
        if exact and (self.budget.epsilon or any(use.private for use in uses)):
            text += (
                f" These rows have served {', '.join(exact)}, so no differential privacy "
                "guarantee covers them."
            )
        return text

    def _afford(self, earlier: tuple[Use, ...], use: Use) -> None:
        for name in Budget.model_fields:
            needed = _total([getattr(use, name)])
            left = _total([getattr(self.budget, name)]) - _total(getattr(u, name) for u in earlier)
            if needed and needed > left:
                raise Refusal(
                    f"Its budget is spent: this run needs {name} = {float(needed):.10g}, and "
                    f"{max(float(left), 0):.10g} is left. Only that party can raise {name}, "
                    "under [budget] in its consent file."
                )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        make_folder(self.path.resolve().parent)
        try:
            with FileLock(f"{self.path.resolve()}.lock", timeout=_LOCK_SECONDS):
                yield
        except OSError as error:
            raise InputError(f"Cannot lock the privacy ledger {self.path}: {error}") from None


def _total(amounts: Iterable[float | None]) -> Fraction:
    """The exact sum of the amounts as written, so that three times 0.1 fits in 0.3."""
    return sum((Fraction(repr(amount)) for amount in amounts if amount), Fraction(0))
