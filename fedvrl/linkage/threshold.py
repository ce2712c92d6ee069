"""The automatic threshold: how alike two rows must be before they are likelier one person than two.

Pairs within a file are *decoys*: they show how alike strangers get. Among ``p`` pairs of rows that
are still free within the files, a decoy at some score means that strangers reach that score at a
rate of 1/p a pair. With ``a`` and ``b`` rows still unlinked in the two files, it therefore stands
for ab/p false links (a Nelson-Aalen estimate). The threshold maximises true links less false ones.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from fedvrl.arrays import Bools, Floats, Int64s

ENOUGH_LINKS = 100
"""With fewer links than this, the estimate of precision is marked as rough."""

_EDGES = np.linspace(-1, 2, 1501)
_STEP = float(_EDGES[1] - _EDGES[0])
_SMOOTHING = 0.015
_BAND = 0.05
_TOLERANCE = 1.25
_PRIOR_DECOYS = 1.0
_WITNESSES = (1, 1.5, 2, 3)
_MOST_WRONG = 0.4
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


def choose(
    cross: Matching, decoys: Matching, sizes: tuple[int, int], given: float | None = None
) -> tuple[float, float | None]:
    """The threshold, unless it is ``given``, and the estimated precision of the links above it.

    The pool has the first file's rows and then the second's, of these ``sizes``.
    """
    false = _false_links(cross, decoys, sizes)
    false = _without_relatives(cross, decoys, sizes, false)
    threshold, gain = _best_cut(cross, decoys, false)
    if gain < _CLEAR_GAIN or _ends_in_stragglers(cross.scores[: cross.above(threshold)]):
        # So small a lead over the decoys may be chance: only pairs that stand out count.
        apart = decoys.scores[0] + _CLEAR_GAP if len(decoys.scores) else WITHOUT_DECOYS
        threshold = max(threshold, min(float(apart), BEYOND_DOUBT))
    threshold = threshold if given is None else given
    links = cross.above(threshold)
    wrong = float(false[: decoys.above(threshold)].sum())
    return threshold, max(0.0, 1 - wrong / links) if links else None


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

    Such decoys have raised the threshold, so several longer lists of links are tried as witnesses.
    The discount is dropped unless it is large, and the links that it adds are mostly right.
    """
    wary, gain = _best_cut(cross, decoys, false)
    if gain < _CLEAR_GAIN:
        return false
    lengths = [min(int(cross.above(wary) * times), len(cross.scores)) for times in _WITNESSES]
    discounted = false * np.min(
        [_shared_by_both_files(cross, decoys, sizes, n) for n in lengths], 0
    )
    threshold, _ = _best_cut(cross, decoys, discounted)
    band = slice(decoys.above(wary), decoys.above(threshold))
    added, wrong = cross.above(threshold) - cross.above(wary), discounted[band].sum()
    return discounted if wrong <= min(_MOST_WRONG * added, false[band].sum() / 2) else false


def _shared_by_both_files(
    cross: Matching, decoys: Matching, sizes: tuple[int, int], links: int
) -> Floats:
    """The share of the decoys, near each one's score, that have counterparts across the files.

    Relatives or missed duplicates who are on one party's books only pass for decoys, and cannot
    cause false links. They give themselves away: with a share f of a file linked, f^2 of true
    decoys have both rows linked, and hardly any of these do.
    """
    linked: Bools = np.zeros(sum(sizes), bool)
    linked[cross.left[:links]] = linked[cross.right[:links]] = True
    shares = links / np.where(decoys.left < sizes[0], *sizes)
    seen, expected = (
        _density(decoys.scores, weights, _BAND) * np.sqrt(2 * np.pi) * _BAND / _STEP + _PRIOR_DECOYS
        for weights in ((linked[decoys.left] & linked[decoys.right]).astype(float), shares**2)
    )
    share = np.minimum(1, _TOLERANCE * seen / expected)
    return np.asarray(np.interp(decoys.scores, _EDGES[:-1], share))


def _best_cut(cross: Matching, decoys: Matching, false: Floats) -> tuple[float, float]:
    """The threshold, and the true links less the false ones that it gives."""
    links = _density(cross.scores, np.ones(len(cross.scores)), _SMOOTHING)
    gains = np.cumsum((links - 2 * _density(decoys.scores, false, _SMOOTHING))[::-1])
    if gains.max() <= 0:
        return float(_EDGES[-1]), 0.0
    return round(float(_EDGES[-2 - gains.argmax()]), 3), float(gains.max())


def _density(scores: Floats, weights: Floats, width: float) -> Floats:
    counts = np.histogram(scores, len(_EDGES) - 1, (_EDGES[0], _EDGES[-1]), weights=weights)[0]
    return np.asarray(gaussian_filter1d(counts.astype(float), width / _STEP))
