"""A first study, as ``fedvrl init`` proposes it."""

from dataclasses import dataclass, field
from pathlib import Path

from fedvrl.advice.seen import Seen
from fedvrl.study.values import TaskName
from fedvrl.tables.io.sheet import Sheet
from fedvrl.tables.parsing.columns import ColumnReader
from fedvrl.tables.parsing.labels import Labels


@dataclass
class PartyProposal:
    """``ignore`` gives the reason for leaving a column out, and ``doubts`` one for a kept one.

    ``as_of`` is the feature that seems to date a person's rows.
    """

    name: str
    path: Path
    reader: ColumnReader
    columns: list[Seen] = field(default_factory=list)
    labels: Labels | None = None
    id: str | None = None
    truth: str | None = None
    person: str | None = None
    as_of: str | None = None
    rename: dict[str, str] = field(default_factory=dict)
    recode: dict[str, dict[str, str]] = field(default_factory=dict)
    ignore: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    features: list[Seen] = field(default_factory=list)
    unsettled: set[str] = field(default_factory=set)

    @property
    def sheet(self) -> Sheet:
        return self.reader.sheet


@dataclass
class Proposal:
    """The lead is the first of ``parties``. Only ``notes`` and ``missing`` quote cells."""

    label: str
    positive: str | None
    parties: list[PartyProposal]
    task: TaskName = "binary"
    missing: dict[str, list[str]] = field(default_factory=dict)
    weight: str | None = None
    identifiers: list[str] = field(default_factory=list)
    exact: bool = False
    shared: dict[str, Seen] = field(default_factory=dict)
    unshared: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
