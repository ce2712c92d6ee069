"""The automatic threshold: how alike two rows must be before they are likelier one person than two.

Pairs within a file are *decoys*: they show how alike strangers get. Among ``p`` pairs of rows that
are still free within the files, a decoy at some score means that strangers reach that score at a
rate of 1/p a pair. With ``a`` and ``b`` rows still unlinked in the two files, it therefore stands
for ab/p false links (a Nelson-Aalen estimate). The threshold maximises true links less false ones.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s

ENOUGH_LINKS = 100
"""With fewer links than this, the estimate of precision is marked as rough."""

_EDGES = np.linspace(-1, 2, 1501)
_STEP = float(_EDGES[1] - _EDGES[0])
_SMOOTHING = 0.015
_BAND = 0.05
_PRIOR_DECOYS = 1.0
_WITNESSES = (1, 1.5, 2, 3, 4.5)
_REVISIONS = 3
_FAR_SHORT = 0.8
_DEVIATIONS = 2
_DOUBTFUL_DEVIATIONS = 4
_AT_STAKE = 0.25
_CLEAR_GAIN = 8
_CLEAR_GAP = 0.1
_WIDE_GAP = 0.2
BEYOND_DOUBT = 0.85
WITHOUT_DECOYS = 0.7


@dataclass(frozen=True)
class Matching:
    """One-to-one pairs of rows of the pool, the best first."""

    left: Int64s
    right: Int64s
    scores: Floats

    def above(self, threshold: float) -> int:
        """How many pairs reach the threshold."""
        return int(np.sum(self.scores >= threshold))


class Choice(NamedTuple):
    """``doubtful``: the decoys predict more false links than there are pairs, so they mislead."""

    threshold: float
    precision: float | None
    doubtful: bool


def choose(
    cross: Matching, decoys: Matching, sizes: tuple[int, int], given: float | None = None
) -> Choice:
    """The threshold, unless it is ``given``, and the estimated precision of the links above it.

    The pool has the first file's rows and then the second's, of these ``sizes``.
    """
    plain = _false_links(cross, decoys, sizes)
    false = _without_relatives(cross, decoys, sizes, plain)
    threshold, gain = _best_cut(cross, decoys, false)
    if gain < _CLEAR_GAIN or _ends_in_stragglers(cross.scores[: cross.above(threshold)]):
        # So small a lead over the decoys may be chance: only pairs that stand out count.
        apart = decoys.scores[0] + _CLEAR_GAP if len(decoys.scores) else WITHOUT_DECOYS
        threshold = max(threshold, min(float(apart), BEYOND_DOUBT))
    threshold = threshold if given is None else given
    links = cross.above(threshold)
    wrong = float(false[: decoys.above(threshold)].sum())
    doubtful = given is None and _misled(cross, decoys, plain, false, threshold)
    return Choice(threshold, max(0.0, 1 - wrong / links) if links else None, doubtful)


def _misled(
    cross: Matching, decoys: Matching, plain: Floats, discounted: Floats, threshold: float
) -> bool:
    """Whether decoys that cannot be right hold up a threshold that many links barely reach."""
    pairs, predicted = _near(decoys, cross), _near(decoys, decoys, plain)
    impossible = _falls_short(pairs, predicted, pairs + predicted, _DOUBTFUL_DEVIATIONS)
    believed = _near(decoys, decoys, discounted) > _FAR_SHORT * pairs
    links = cross.above(threshold)
    crowded = links - cross.above(min(1, threshold + _CLEAR_GAP)) >= _AT_STAKE * links
    return crowded and bool(np.any(impossible & believed & (decoys.scores < threshold)))


def _ends_in_stragglers(scores: Floats) -> bool:
    """Whether the last few links lie far below all the others, as strangers do in clean files."""
    return bool(np.any(-np.diff(scores[-2 * _CLEAR_GAIN :]) > _WIDE_GAP))


def _false_links(cross: Matching, decoys: Matching, sizes: tuple[int, int]) -> Floats:
    """How many false links each decoy stands for."""
    linked = np.searchsorted(-cross.scores, -decoys.scores)
    pairs = np.zeros(len(linked))
    for size, inside in zip(sizes, (decoys.left < sizes[0], decoys.left >= sizes[0]), strict=True):
        free = size - 2 * (np.cumsum(inside) - inside)
        pairs += free * (free - 1) / 2
    return np.asarray((sizes[0] - linked) * (sizes[1] - linked) / pairs)


def _without_relatives(
    cross: Matching, decoys: Matching, sizes: tuple[int, int], false: Floats
) -> Floats:
    """``false``, discounted for the decoys that stand for nothing across the files.

    Relatives cause false links only if they are scattered over the files like strangers. With a
    share f of a file truly linked, f^2 of such decoys have both rows linked and 2f(1 - f) have one.
    Relatives on one party's books only lack the first kind, and whole households that are in both
    files or in neither lack the second. Nor can there be more false links than pairs. Decoys are
    discounted only at scores where one of these three counts falls clearly short.

    The decoys in question have raised the threshold and lowered f. So several longer lists of links
    serve as witnesses, and f is revised as the discount grows.
    """
    wary, gain = _best_cut(cross, decoys, false)
    if gain < _CLEAR_GAIN or not len(false):
        return false
    lengths = [min(int(cross.above(wary) * times), len(cross.scores)) for times in _WITNESSES]
    pairs, predicted = _near(decoys, cross), _near(decoys, decoys, false)
    ceiling = np.minimum(1, (pairs + _PRIOR_DECOYS) / (predicted + _PRIOR_DECOYS))
    suspect = _falls_short(pairs, predicted, pairs + predicted, _DEVIATIONS)
    upper_half = np.arange(len(false)) < len(false) / 2
    discounted = false
    for revision in range(_REVISIONS):
        counts = [_linked_decoys(cross, decoys, sizes, discounted, n) for n in lengths]
        seen, expected = np.concatenate(counts, axis=1)
        if revision == 0:
            suspect |= _falls_short(seen, expected, expected, _DEVIATIONS).any(axis=0)
        share = ((seen + _PRIOR_DECOYS) / (expected + _PRIOR_DECOYS)).min(axis=0).clip(max=1)
        # Missed and false links make any household look partly scattered. Squaring is a rule of
        # thumb for that, kept away from the low scores, where most decoys are plain strangers.
        share = np.where(upper_half, share**2, share)
        discounted = false * np.where(suspect, np.minimum(share, ceiling), 1)
    return discounted


def _linked_decoys(
    cross: Matching, decoys: Matching, sizes: tuple[int, int], false: Floats, links: int
) -> Floats:
    """Near each decoy's score, how many decoys have two rows among the best ``links``, and one.

    The shape is (seen or expected of strangers, two rows or one, decoys).
    """
    linked = np.zeros(sum(sizes))
    linked[cross.left[:links]] = linked[cross.right[:links]] = 1
    ends = linked[decoys.left] + linked[decoys.right]
    reached = np.searchsorted(-decoys.scores, -cross.scores[:links], side="right")
    true = np.max(np.arange(1, links + 1) - np.append(0, np.cumsum(false))[reached], initial=0)
    f = np.zeros(len(ends))
    for size, inside in zip(sizes, (decoys.left < sizes[0], decoys.left >= sizes[0]), strict=True):
        # Of a small file far more is linked than of a large one, so each has its own share.
        own = inside.astype(np.float64)
        seen, among = (_near(decoys, decoys, each)[inside] for each in (own * ends / 2, own))
        f[inside] = np.maximum(true / size, seen / among)
    kinds = (1.0 * (ends == 2), 1.0 * (ends == 1)), (f**2, 2 * f * (1 - f))
    return np.array([[_near(decoys, decoys, weights) for weights in kind] for kind in kinds])


def _falls_short(seen: Floats, expected: Floats, variance: Floats, deviations: float) -> Bools:
    clearly = expected - seen > deviations * np.sqrt(variance.clip(0))
    return np.asarray(clearly & (seen < _FAR_SHORT * expected))


def _near(decoys: Matching, pairs: Matching, weights: Floats | None = None) -> Floats:
    """How many ``pairs`` score about the same as each decoy, by a Gaussian window."""
    weights = np.ones(len(pairs.scores)) if weights is None else weights
    counts = _density(pairs.scores, weights, _BAND) * np.sqrt(2 * np.pi) * _BAND / _STEP
    return np.asarray(np.interp(decoys.scores, _EDGES[:-1], counts))


def _best_cut(cross: Matching, decoys: Matching, false: Floats) -> tuple[float, float]:
    """The threshold, and the true links less the false ones that it gives."""
    links = _density(cross.scores, np.ones(len(cross.scores)), _SMOOTHING)
    gains = np.cumsum((links - 2 * _density(decoys.scores, false, _SMOOTHING))[::-1])
    if gains.max() <= 0:
        return float(_EDGES[-1]), 0.0
    return round(float(_EDGES[-2 - gains.argmax()]), 3), float(gains.max())


def _density(scores: Floats, weights: Floats, width: float) -> Floats:
    from scipy.ndimage import gaussian_filter1d

    counts = np.histogram(scores, len(_EDGES) - 1, (_EDGES[0], _EDGES[-1]), weights=weights)[0]
    return np.asarray(gaussian_filter1d(counts.astype(float), width / _STEP))
