"""The messages of ``dp-rados``. Only ``NoisyRelease.values`` depends on a party's rows."""

from typing import Annotated

from pydantic import Field

from fedvrl.messages.payload import Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import FloatVector

ColumnName = Annotated[str, Field(min_length=1, max_length=1000)]


class ColumnNames(Payload):
    """The names of its feature columns, and nothing about their values."""

    disclosure = Disclosure(
        "column-names",
        Protection.TOTALS,
        "Its column names",
        coordinator="Each party's column names.",
    )

    names: tuple[ColumnName, ...]


class NameColumns(Request[ColumnNames]):
    disclosure = routine("name-columns", "A request for its column names")


class NoisyRelease(Payload):
    """Its block counts, block sums and second moments, with differential privacy noise.

    ``seeded`` noise, as in a simulation, can be subtracted by anyone who has the study.
    ``alone`` says that the party serves only private methods, and read each row on its own.
    """

    disclosure = Disclosure(
        "noisy-release",
        Protection.NOISE,
        "Counts and sums for each group, and how its columns vary together",
        coordinator="Each party's noisy totals, and nothing else that depends on its rows.",
    )

    values: FloatVector
    seeded: bool
    alone: bool


class ReleaseSums(Request[NoisyRelease]):
    """It has no fields: the agreed study fixes the budget, the blocks and the bounds."""

    disclosure = routine("release-sums", "A request for its noisy release")
