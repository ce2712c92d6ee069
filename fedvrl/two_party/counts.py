"""What two parties agree on between their blind matching and the oblivious join."""

from typing import Self

from pydantic import Field, model_validator

from fedvrl.records import Record
from fedvrl.two_party.join import ObliviousJoin


class LinkCounts(Record):
    """All that both parties know of the links, and of the two lists that were matched.

    The lead has ``rows`` for its ``people``. ``linked`` is the linked people, rounded down. With
    blank rows the links come to ``padded``, whichever people they are.

    Under ``as_of`` each of those "people" is a person in one month, and the linked ones are of
    ``fewest`` real people or more.
    """

    rows: int = Field(ge=1, lt=1 << 30)
    people: int = Field(ge=1)
    partner_people: int = Field(ge=1)
    linked: int = Field(ge=0)
    padded: int = Field(ge=0)
    fewest: int | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not self.linked <= min(self.people, self.partner_people, self.padded):
            raise ValueError("needs no more links than people")
        if max(self.people, self.padded) > self.rows:
            raise ValueError("needs a row for each person and link")
        return self

    @property
    def sure_people(self) -> int:
        """So many different people are linked, at least."""
        return self.linked if self.fewest is None else min(self.fewest, self.linked)

    def join(
        self, lead: tuple[int, ...], partner: tuple[int, ...], *, of_people: bool = False
    ) -> ObliviousJoin:
        """Of columns with so many bits. The lead brings all its rows, or one for each person."""
        rows = self.people if of_people else self.rows
        widths = lead, partner
        return ObliviousJoin(rows, self.people, self.partner_people, widths, rows > self.people)
