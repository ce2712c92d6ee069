"""Where a column's numbers are too wild for one straight line, and where to break that line.

Only the column counts, and never the label. Every break has ``min_group`` values or more on each
side, so no smaller group gets a term to itself, however wild its values.
"""

from itertools import pairwise

import numpy as np

from fedvrl.arrays import Floats, Int64s

_CLEAN, _CLOSE = 0.75, 0.96
"""Shares of the variance of a column's normal scores. One line that explains the first will do, as
for an exponential column (0.82). Else pieces are added until they explain the second."""

_MOST_GAPS, _MOST_TAIL_KNOTS = 3, 3
_WIDE_GAP = 0.5  # in standard deviations
_NEAREST = 25  # values, whose span a gap must exceed
_ROWS_A_PIECE = 50
_SAMPLE, _CANDIDATES = 2000, 24


def gaps(ordered: Floats, min_group: int) -> Int64s:
    """The places in sorted values before which a wide gap lies, with ``min_group`` on each side.

    It parts a stand-in such as -9 or 999999999, or values in another unit, from the rest. The
    steps of a scale and the thinning of a tail are no gaps: those beside them are nearly as wide.
    """
    least = max(1, min_group)
    places = np.flatnonzero(np.diff(ordered)) + 1
    widths = ordered[places] - ordered[places - 1]
    found: list[int] = []
    start, stop = 0, len(ordered)  # of the rest
    tried = 2 * least + 2 * _MOST_GAPS
    wide = np.flatnonzero(widths >= np.sort(widths)[-tried:].min(initial=np.inf))
    for at in wide[np.argsort(-widths[wide], kind="stable")[:tried]]:
        place = int(places[at])
        if not start + least <= place <= stop - least:
            continue
        steps = np.searchsorted(places, [start + 1, stop]) - (at, at + 1)
        below = -steps[0] > steps[1]  # the rest are on the side with more distinct values
        rest = ordered[start:place][::-1] if below else ordered[place:stop]
        rest = rest[: len(rest) - least + 1]
        beside = widths[max(0, at - 3) : at] if below else widths[at + 1 : at + 4]
        if (
            rest[0] != rest[-1]
            and widths[at] > max(3 * beside.mean(), np.ptp(rest[:_NEAREST]))
            and widths[at] > _WIDE_GAP * rest.std()  # last, as it reads the whole column
        ):
            found.append(place)
            start, stop = (start, place) if below else (place, stop)
    return np.sort(np.array(found[:_MOST_GAPS], np.int64))


def choose_knots(known: Floats, min_group: int) -> tuple[float, ...]:
    """The knots of a linear spline for these sorted values. A clean column gets none.

    Each gap gets a piece of its own, which acts as a flag for the rows beyond it. The widest run
    of values between gaps may then be broken for its tails.
    """
    least = max(1, min_group)
    if len(known) < 2 * least:
        return ()
    runs = np.split(known, gaps(known, least))
    runs = [np.clip(run, *sorted(run[[least - 1, -least]])) for run in runs]
    wanted = {*(run[end] for run in runs for end in (0, -1))}
    wanted |= {*_tail_knots(max(runs, key=lambda run: len(np.unique(run))), least)}
    knots, taken = list[float](), 0
    for knot in sorted(wanted):
        below = int(np.searchsorted(known, knot, side="right"))
        if known[least - 1] < knot and min(below - taken, len(known) - below) >= least:
            knots.append(float(knot))
            taken = below
    return tuple(knots)


def _tail_knots(values: Floats, least: int) -> list[float]:
    """Added one at a time, where they bring the spline nearest to the values' normal scores."""
    from scipy.special import ndtri

    if values[0] == values[-1]:
        return []
    sample = values[np.linspace(0, len(values) - 1, min(len(values), _SAMPLE)).astype(np.int64)]
    ranks = np.searchsorted(values, sample) + np.searchsorted(values, sample, side="right")
    scores, knots = ndtri(ranks / (2 * len(values))), list[float]()

    def has_room(knot: float) -> bool:
        edges = np.searchsorted(values, sorted([*knots, knot]), side="right")
        rows = np.diff([0, *edges, len(values)]).min()
        return bool(values[0] < knot and rows >= max(least, _ROWS_A_PIECE))

    def explained(*more: float) -> float:
        edges = pairwise((values[0], *sorted([*knots, *more]), values[-1]))
        pieces = [np.clip((sample - a) / (b - a), 0, 1) for a, b in edges]
        design = np.column_stack([*pieces, np.ones(len(sample))])
        errors = scores - design @ np.linalg.lstsq(design, scores, rcond=None)[0]
        return float(1 - errors.var() / scores.var())

    if explained() >= _CLEAN:
        return []
    places = np.searchsorted(scores, np.linspace(scores[0], scores[-1], _CANDIDATES))
    candidates = np.unique(sample.take(places, mode="clip")).tolist()
    while len(knots) < _MOST_TAIL_KNOTS and explained() < _CLOSE:
        if not (free := list(filter(has_room, candidates))):
            break
        knots.append(max(free, key=explained))
    return knots
