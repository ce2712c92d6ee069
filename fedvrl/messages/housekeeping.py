"""The messages between runs: which models a party has, keeping a new one, and the results."""

from pydantic import Field

from fedvrl.messages.opening import MethodName, RunId, StudyDigest
from fedvrl.messages.payload import Done, Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine


class Holdings(Payload):
    """For each method, the run that made its part in use, and any part that waits to replace it.

    ``current`` names those of these runs since which its file and settings have not changed.
    """

    disclosure = routine(
        "holdings",
        "Its name, the runs whose model parts it has, and whether its file has changed since",
    )

    party: str = Field(max_length=200)
    kept: dict[MethodName, RunId] = {}
    pending: dict[MethodName, RunId] = {}
    current: tuple[RunId, ...] = ()


class RollCall(Request[Holdings]):
    disclosure = routine("roll-call", "A request to say who it is")

    study: StudyDigest


class KeepModels(Request[Done]):
    """Every party has a part from these runs. Any other pending part is dropped."""

    disclosure = routine("keep-models", "The runs whose model parts are to be put into use")

    study: StudyDigest
    runs: dict[MethodName, RunId]


class DeliverSheet(Request[Done]):
    """``results`` is a results file with only what the receiver's privacy sheet needs."""

    disclosure = routine(
        "deliver-sheet",
        "The kind of every message in the runs, and the sizes of its own",
    )

    study: StudyDigest
    results: bytes


class DeliverReport(Request[Done]):
    """To the lead: the coordinator's results file."""

    disclosure = Disclosure(
        "deliver-report",
        Protection.TOTALS,
        "The verdict and the report",
        receiver="All that the report says: each method's quality; each party's counts of rows, "
        "blank identifiers and duplicates; the names of columns that a warning is about; and every "
        "message's size, which shows roughly how many columns each party has.",
    )

    study: StudyDigest
    results: bytes


Housekeeping = RollCall | KeepModels | DeliverSheet | DeliverReport
"""A request that belongs to no run, and ends any that is open."""
