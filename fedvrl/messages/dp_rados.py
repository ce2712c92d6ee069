"""The messages of ``dp-rados``. Only ``NoisyRelease.values`` depends on a party's rows."""

from typing import Annotated

from pydantic import Field

from fedvrl.messages.payload import FloatVector, Payload, Request


class ColumnNames(Payload):
    """The names of its feature columns, and nothing about their values."""

    names: tuple[Annotated[str, Field(min_length=1, max_length=1000)], ...]


class NameColumns(Request[ColumnNames]):
    """Name the feature columns. This costs no privacy budget."""


class NoisyRelease(Payload):
    """Its block counts, block sums and second moments, with differential privacy noise.

    ``seeded`` noise, as in a simulation, can be subtracted by anyone who has the study.
    ``alone`` says that the party serves nothing but ``dp-rados``, and so read each row on its own.
    """

    values: FloatVector
    seeded: bool
    alone: bool


class ReleaseSums(Request[NoisyRelease]):
    """It has no fields: the agreed study fixes the budget, the blocks and the bounds."""
