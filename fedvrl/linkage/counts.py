"""The coarse counts that parties are told in place of the numbers of links and of linked people.

Exact counts give people away. The links less the people show whether a customer with many rows is
linked, and two runs that differ by one row show whether that row is. So all that a party is told
follows from the number of linked people rounded down, and from the files themselves.
"""

from fedvrl.arrays import Int64s


def rounded_down(people: int, least: int = 0) -> int:
    """To tens and to two significant digits, but not from ``least`` or more to below it."""
    return max(people // _step(people) * _step(people), least * (people >= least))


def rounded_up(people: int) -> int:
    """The largest count that is rounded down to the same number."""
    return rounded_down(people) + _step(people) - 1


def padded_links(people: int, most_people: int, rows_a_person: Int64s) -> int:
    """The most links that so many people could have, whichever of the lead's people they are.

    ``rows_a_person`` has each one's number of rows, the largest first.
    """
    return int(rows_a_person[: min(rounded_up(people), most_people)].sum())


def _step(people: int) -> int:
    return int(10 ** max(1, len(str(people)) - 2))
