"""The messages of ``dp-linked`` beyond those of linkage and the join."""

from pydantic import Field

from fedvrl.messages.dp_rados import ColumnName
from fedvrl.messages.payload import Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import IntMatrix, Record


class NoisyLabel(Record):
    """The lead's noisy mean and scale of the label, and the share of its people that have one."""

    centre: float
    spread: float = Field(gt=0)
    labelled: float = Field(gt=0, le=1)


class ClippedRows(Payload):
    """``seeded`` and ``alone`` are as in ``NoisyRelease``."""

    disclosure = Disclosure(
        "clipped-rows",
        Protection.TOTALS,
        "Its number of people; from the lead, the label's mean and spread, with noise",
        coordinator="Each party's number of people, and the label's noisy mean and spread.",
    )

    rows: int = Field(ge=0)
    label: NoisyLabel | None
    seeded: bool
    alone: bool


class ClipRows(Request[ClippedRows]):
    """Scale and clip the rows for the join. The names fix each party's share of a row's length."""

    disclosure = Disclosure(
        "clip-rows",
        Protection.TOTALS,
        "Every party's column names",
        receiver="The other parties' column names.",
    )

    columns: dict[str, tuple[ColumnName, ...]]


class ClearNoise(Payload):
    disclosure = Disclosure("clear-noise", Protection.NONE, "Its share of the noise")

    noise: IntMatrix


class ShowNoise(Request[ClearNoise]):
    """On the ``clear`` engine, where the coordinator forms the moments itself."""

    disclosure = routine("show-noise", "A request for its share of the noise")
