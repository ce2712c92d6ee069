"""How many match keys two rows must share, from how many the strangers within each file do.

Those pairs are *decoys*, as in ``threshold.py``, but only their histogram leaves a party. Every
array here has an entry for each count of keys, from 0 up.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.linkage.encodings import Encodings, Strangers

_LEAST_PRECISION = 0.45
"""A link raises F1 if its chance of being right is over half of F1."""

_CLEAR, _BIAS, _STRETCH = 3.0, 0.5, 1.25
"""To stand out, pairs must pass the decoys by so many standard errors and by this share, even if
the decoys had so many times their keys."""

_BEYOND_DOUBT = 0.9
"""The share of the keys that makes a link even where nothing stands out."""

_APART = 0.7
"""It would be 1, but a typo can hide a relative's key in one of the files."""

_FAR_SHORT = 0.7
"""Decoys mislead where the pairs found are under this share of those that they predict."""

_ENOUGH_DECOYS = 20
_REVISIONS = 8
_DEEP, _WEAK = 3, 8
"""A gap has a third of the pairs at most, and is sought in the lowest eighth of the counts."""

_RAISED = 2.0
"""Where no third row spoils a text's keys, there are so many more false links to a decoy."""

_LEAST_STRANGERS = 0.25
"""New rows are linked as if at least this share of them were unknown to the partner."""

_STRANGER_COST = 2.0
"""What it costs to score a newcomer with a stranger's data, where a true link is worth 1."""

_MOST_STRANGERS_LINKED = 0.01
_STRAGGLERS = 0.03
"""The largest share of the links that is dropped for lying far below the rest."""

_DOUBTFUL = 0.25
"""A linkage may be doubtful if so many pairs to a link fall short by under half."""


class Choice(NamedTuple):
    """The ``least`` keys of a link, those of a new row's, and the ``false`` links expected.

    ``doubtful`` says that the decoys may have hidden many true links.
    """

    least: int
    for_new_rows: int
    false: Floats
    doubtful: bool


def choose(lead: Encodings, partner: Encodings, found: Int64s, unseen: float = 0) -> Choice:
    """``found`` counts the pairs across the files. The decoys miss ``unseen`` pairs to each."""
    keys = len(found) - 1
    taken = _at_least(found) - found / 2
    free = (len(lead) - taken) * (len(partner) - taken)
    kinds = zip(lead.strangers, partner.strangers, strict=False)
    chances = [_chance(files, keys) * (1 + unseen) for files in kinds]
    alike, *shuffled = chances or [np.zeros(keys + 1)]
    chance, least = alike, int(np.ceil(_BEYOND_DOUBT * keys))
    false = alike * free
    if _stands_out(found, false):
        if shuffled:
            chance = _without_relatives(alike, shuffled[0], free, found)
            false = chance * free
        else:
            false = _false_texts(alike, found, len(lead), len(partner))
        least = min(least, _best(found, false))
    false = np.minimum(false, found)
    # A new row sends all its keys, so only the partner's choice among them keeps strangers out.
    leniency = _chance(partner.strangers[:1], keys).sum() / alike.sum() if alike.any() else 1.0
    leniency = max(1.0, leniency) * (1 if shuffled else _RAISED)
    reached = -np.expm1(-len(partner) * _at_least(chance) * leniency)
    links = found[least:].sum()
    strangers = max(len(lead) - links, links * _LEAST_STRANGERS / (1 - _LEAST_STRANGERS))
    gains = _at_least(found - false) - _STRANGER_COST * strangers * reached
    # The weak pairs that the decoys explain may as well be true ones, if there are too few of them.
    predicted = (alike * free)[:least].sum()
    too_many = predicted - found[:least].sum() > _CLEAR * np.sqrt(predicted)
    at_stake = found[least // 2 + 1 : least].sum() > _DOUBTFUL * links + _CLEAR
    doubtful = bool(at_stake and (too_many or not shuffled))
    best = least + np.flatnonzero(gains[least:] == gains[least:].max())
    least = _past_stragglers(found, least)
    return Choice(least, max(least, int(min(best[-1], 2 * best[0]))), false, doubtful)


def least_alone(partner: Encodings, keys: int) -> int:
    """With no training to go by: the count that hardly any newcomer reaches with a stranger."""
    reached = len(partner) * _at_least(_chance(partner.strangers[:1], keys))
    return min(keys, 1 + int(np.sum(reached[1:] > _MOST_STRANGERS_LINKED)))


def _at_least(counts: Floats | Int64s) -> Floats:
    return np.cumsum(counts[::-1], dtype=np.float64)[::-1]


def _nearby(counts: Floats | Int64s) -> Floats:
    """For each count of keys from 1 up, the sum from there to twice as many."""
    above, starts = np.append(_at_least(counts), 0), np.arange(1, len(counts))
    return np.asarray(above[starts] - above[np.minimum(2 * starts + 1, len(counts))])


def _chance(files: Sequence[Strangers], keys: int) -> Floats:
    """That two strangers who are both still free share each count: a Nelson-Aalen estimate."""
    decoys, pairs = np.zeros((2, keys + 1))
    for file in files:
        own = np.array([*file.pairs, *[0] * (keys + 1)])[: keys + 1]
        decoys += own
        pairs += (file.people - 2 * _at_least(own) + own) ** 2 / 2
    return np.asarray(decoys / np.maximum(pairs, 1))


def _stands_out(found: Int64s, false: Floats) -> bool:
    """Whether, from some count up, there are clearly more pairs than strangers would make."""
    expected = _at_least(false)[np.ceil(np.arange(len(false)) / _STRETCH).astype(np.int64)]
    bound = (1 + _BIAS) * expected + _CLEAR * np.sqrt(2 * expected + 1)
    return bool(np.any(_at_least(found) > bound))


def _without_relatives(alike: Floats, shuffled: Floats, free: Floats, found: Int64s) -> Floats:
    """The decoys' chance, lowered if it predicts more false links than there are pairs.

    Relatives and duplicates on one party's books are decoys that stand for nothing across the
    files. Strangers are still as alike as rows whose columns were ``shuffled`` apart. Some of the
    pairs are true, and squaring their share is a rule of thumb for that.
    """
    seen, predicted, least = _nearby(found), _nearby(alike * free), _nearby(shuffled * free)
    short = predicted - np.maximum(seen, least) > _CLEAR * np.sqrt(predicted.clip(0))
    short &= seen < _FAR_SHORT * predicted
    shares = (seen - least)[short].clip(0) / (predicted - least)[short]
    # Two who are alike have a key to themselves across the files only if neither is in both.
    apart = (free[_best(found, alike * free)] / free[-1]) ** _APART
    share = min(apart, shares.min(initial=1.0) ** 2)
    chance = shuffled + (alike - shuffled) * share
    weakest = float(chance[1] * free[1])  # of which there cannot be more than were found
    scale = found[1] / weakest if weakest >= _ENOUGH_DECOYS else 1.0
    return np.asarray(chance * np.clip(scale, _FAR_SHORT, 1))


def _false_texts(alike: Floats, found: Int64s, ours: int, theirs: int) -> Floats:
    """Two texts keep a key to themselves only if neither is in both files.

    So the false links are among the rest, and the more are in both, the fewer third rows spoil
    their keys. How many are in both follows from the false links in turn.
    """
    common, false = 0.0, np.zeros(len(found))
    for _ in range(_REVISIONS):
        taken = np.maximum(_at_least(found) - found / 2, common + _at_least(false) - false / 2)
        predicted = alike * (ours - taken) * (theirs - taken)
        seen, expected = _nearby(found), _nearby(predicted)
        enough = expected >= _ENOUGH_DECOYS
        raised = 1 + _RAISED * common / max(ours, theirs)
        predicted *= (seen[enough] / expected[enough]).min(initial=raised)
        false = np.minimum(found, predicted)
        common = float(np.sum(found - false))
    return np.asarray(np.maximum(predicted, _below_a_gap(found)))


def _below_a_gap(found: Int64s) -> Floats:
    """True pairs thin out towards few keys, so those that pile up beyond a gap are false."""
    counts = np.arange(1, 1 + max(1, len(found) // _WEAK))
    weaker = counts[2 * _at_least(found)[counts] >= found.sum()]
    density = _nearby(found)[: len(weaker)] / (weaker + 1)
    gap = 1 + int(density.argmin())
    return np.where(np.arange(len(found)) < gap, found - _DEEP * density.min(), 0)


def _past_stragglers(found: Int64s, least: int) -> int:
    """In clean files, the few weak links with under half the keys of any other are strangers."""
    counts = np.repeat(np.arange(len(found)), found)[found[:least].sum() :]
    weakest = counts[: 1 + int(_STRAGGLERS * len(counts))]
    gaps = weakest[:-1][np.diff(weakest) > np.maximum(weakest[:-1], _WEAK)]
    gaps = gaps[gaps < len(found) / _DEEP]
    return int(gaps[-1]) + 1 if len(gaps) else least


def _best(found: Int64s, false: Floats) -> int:
    """The count that is best for F1, less a standard error for the doubt in ``false``."""
    gains = _at_least(found - np.minimum(found, false) / (1 - _LEAST_PRECISION))
    return 1 + int((gains - np.sqrt(_at_least(false)))[1:].argmax())
