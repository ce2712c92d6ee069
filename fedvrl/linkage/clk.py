"""``clk``: link Bloom filters one to one, the most alike first.

A pair's score is its Dice similarity, less the amount by which its two rows' neighbourhoods are
more crowded than usual. So a common name needs more evidence than a rare one:

    score(x, y) = dice(x, y) - (crowd(x) + crowd(y)) / 2 + usual crowd

where crowd(x) is the mean similarity of x to its third to sixth nearest rows in the other file.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.linkage import bloom, free_text, search
from fedvrl.linkage.duplicates import probable_duplicates
from fedvrl.linkage.encodings import WORDS, Codes, Encodings, Pairs, may_link
from fedvrl.linkage.identifiers import CleanCells, Identifier
from fedvrl.linkage.kernels import Singles
from fedvrl.linkage.linker import Linker
from fedvrl.linkage.threshold import BEYOND_DOUBT, ENOUGH_LINKS, WITHOUT_DECOYS, Matching, choose

_CROWD = slice(2, 6)  # past the row's own partner, and a duplicate of that
_CANDIDATES = 4
_ALMOST = 0.999
_LEAST_STRANGERS = 0.25
"""New rows are linked as if at least this share of them were unknown to the partner."""

_SOME_TEXTS = 0.02
_FEW_TEXTS = 0.25
_SAMPLE = 4000
_STRANGERS_LINKED = 0.01


class BloomLinker(Linker):
    """``blocked`` forces blocking on or off. By default it is on for large files."""

    words = WORDS
    _look_up = staticmethod(search.look_up)

    def __init__(self, *, blocked: bool | None = None) -> None:
        self._blocked = blocked

    def fitted(self, identifiers: Sequence[Identifier]) -> Linker:
        return FreeTextLinker() if any(i.free_text for i in identifiers) else self

    def fixed_threshold(self, identifiers: Sequence[Identifier]) -> float | None:
        """A lone code must be equal, since its neighbour is somebody else."""
        kinds = [identifier.kind for identifier in identifiers]
        return 1.0 if kinds in (["code"], ["phone"], ["email"]) else None

    def encode(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Codes:
        return bloom.combine(bloom.encode_columns(columns, identifiers, key))

    def encode_people(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Encodings:
        encoded = bloom.encode_columns(columns, identifiers, key)
        return Encodings(bloom.combine(encoded), probable_duplicates(encoded))

    def match(self, lead: Encodings, partner: Encodings, threshold: float | None) -> Pairs:
        split, rows = len(lead), len(lead) + len(partner)
        found, blocked = self._pooled(np.concatenate([lead.codes, partner.codes]), split)
        everyone, own = np.arange(rows), (np.arange(rows) >= split).astype(np.int64)
        crowds = _crowd(found.dice)
        abroad, at_home = crowds[everyone, 1 - own], crowds[everyone, own]
        usual = float(abroad[:split].mean() + abroad[split:].mean()) / 2
        # The larger file is the more crowded. A decoy must meet each file's crowd by half, too.
        larger = sum(np.diff(part.mean(axis=0))[0] for part in np.split(crowds, [split])) / 2
        at_home += larger * (0.5 - own)

        people = np.concatenate([lead.people, -1 - partner.people])
        cross = _matching(found, 1 - own, abroad - usual, people)
        decoys = _matching(found, own, at_home - usual, people)
        chosen, precision, doubtful = choose(cross, decoys, (split, rows - split), threshold)
        if lead.guards is not None and partner.guards is not None:
            # Only now, since so few strangers agree in such a column that no decoy would be left.
            guards = np.concatenate([lead.guards, partner.guards])
            cross = _matching(found, 1 - own, abroad - usual, people, guards)
        links = cross.above(chosen)
        left, right = cross.left[:links], cross.right[:links]
        return Pairs(
            left,
            right - split,
            cross.scores[:links],
            threshold=chosen if chosen <= 1 else None,
            precision=precision,
            rough=links < ENOUGH_LINKS,
            doubtful=doubtful,
            calibration=_calibrate(
                self._as_in_scoring(found, lead, partner), split, left, right, threshold
            ),
            blocked=blocked,
        )

    def match_new(self, new: Encodings, partner: Encodings, trained: Mapping[str, float]) -> Pairs:
        """Each new row on its own, so that it gets the same link in any batch.

        Both crowds are measured in the partner's file, since there may be no other new row.
        """
        if "crowd" not in trained:
            trained = {**_calibrate_alone(partner, self._look_up), **trained}
        near = self._look_up(new.codes, partner.codes)
        rows = np.flatnonzero(near.index[:, 0] >= 0)
        best = near.index[rows, 0].astype(np.int64)
        distinct, which = np.unique(best, return_inverse=True)
        around = self._look_up(partner.codes[distinct], partner.codes)
        crowd = (_crowd(near.dice[rows]) + _crowd(around.dice)[which]) / 2
        scores = _score(near.dice[rows, 0], crowd - trained["crowd"])
        kept = scores >= trained["threshold"]
        return Pairs(rows[kept], best[kept], scores[kept], threshold=trained["threshold"])

    def _pooled(self, pool: Codes, split: int) -> tuple[search.Neighbours, bool]:
        """Each row's neighbours in both files, and whether blocking found them."""
        large = search.needs_blocking(len(pool), len(pool))
        blocked = large if self._blocked is None else self._blocked
        return search.pooled(pool, split, blocked=blocked), blocked

    def _as_in_scoring(
        self, found: search.Neighbours, lead: Encodings, partner: Encodings
    ) -> search.Neighbours:
        """The pool's neighbours in the partner's file, as ``match_new`` would measure them."""
        return search.Neighbours(found.index[:, 1], found.dice[:, 1])


class FreeTextLinker(BloomLinker):
    """``clk`` on one column of free text: the same decisions, on another similarity."""

    words = free_text.WORDS
    _look_up = staticmethod(free_text.look_up)

    def encode(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Codes:
        return free_text.encode(columns[0], key)

    def encode_people(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Encodings:
        """One column cannot tell a duplicate from the next model in a range."""
        return Linker.encode_people(self, columns, identifiers, key)

    def match(self, lead: Encodings, partner: Encodings, threshold: float | None) -> Pairs:
        """One source's texts resemble each other, which can hide a modest overlap altogether."""
        pairs = super().match(lead, partner, threshold)
        links, most = len(pairs.scores), min(len(lead), len(partner))
        written_alike = np.sum(pairs.scores >= 1) > max(links / 2, _SOME_TEXTS * most)
        few = links < _FEW_TEXTS * most
        doubtful = threshold is None and not written_alike and (few or pairs.doubtful)
        return replace(pairs, doubtful=doubtful)

    def _pooled(self, pool: Codes, split: int) -> tuple[search.Neighbours, bool]:
        return free_text.pooled(pool, split), len(pool) > free_text.ALL_PAIRS_UP_TO

    def _as_in_scoring(
        self, found: search.Neighbours, lead: Encodings, partner: Encodings
    ) -> search.Neighbours:
        near = self._look_up(np.concatenate([lead.codes, partner.codes]), partner.codes)
        index = np.where(near.index < 0, -1, near.index + len(lead)).astype(np.int32)
        near.dice[len(lead) :] = np.roll(near.dice[len(lead) :], -1, axis=1)  # less the row itself
        return search.Neighbours(index, near.dice)


def _crowd(dice: Singles) -> Floats:
    return np.asarray(dice[..., _CROWD].mean(axis=-1, dtype=np.float64))


def _score(dice: Singles, excess: Floats) -> Floats:
    """Equal encodings score 1, however common they are, and no others do."""
    return np.where(dice >= 1, 1.0, np.clip(dice - excess, 0, _ALMOST))


def _matching(
    found: search.Neighbours,
    side: Int64s,
    excess: Floats,
    people: Int64s,
    guards: Codes | None = None,
) -> Matching:
    """Match each row greedily among its neighbours in the file ``side``, but for its duplicates."""
    everyone = np.arange(len(side))
    index = found.index[everyone, side, :_CANDIDATES]
    rows, ranks = np.nonzero((index >= 0) & (people[index] != people[:, None]))
    others = index[rows, ranks].astype(np.int64)
    if guards is not None:
        allowed = may_link(guards[rows], guards[others])
        rows, ranks, others = rows[allowed], ranks[allowed], others[allowed]
    dice, crowd = found.dice[rows, side[rows], ranks], (excess[rows] + excess[others]) / 2
    scores = _score(dice, crowd)
    order = np.argsort(np.where(scores < _ALMOST, -scores, -1 - dice), kind="stable")
    order = order[search.greedy(rows[order], others[order], len(side))]
    rows, others = rows[order], others[order]
    return Matching(np.minimum(rows, others), np.maximum(rows, others), scores[order])


def _calibrate(
    found: search.Neighbours, split: int, left: Int64s, right: Int64s, given: float | None
) -> dict[str, float]:
    """The threshold at which ``match_new`` would best have repeated training's links.

    Where nearly everybody was linked, training's own threshold is far too low for a newcomer. So
    linked rows stand in for strangers, with the partner that they would have got without their own.
    """
    index, dice = found.index[:split], found.dice[:split]
    at_home = found.dice[:, _CROWD.start - 1 : _CROWD.stop - 1].mean(axis=1, dtype=np.float64)
    crowds = (_crowd(dice)[:, None] + at_home[index[:, :2]]) / 2
    usual = float(crowds[:, 0].mean())
    best, second = _score(dice[:, :2], crowds - usual).T
    gains = np.full(split, -1.0)
    gains[left[index[left, 0] == right]] = 1
    missing = max(0.0, len(left) / (1 - _LEAST_STRANGERS) - split) / max(1, len(left))
    scores = np.concatenate([best, second[left]])
    order = np.argsort(-scores, kind="stable")
    total = np.cumsum(np.concatenate([gains, np.full(len(left), -missing)])[order])
    cut, scores = int(total.argmax()), np.append(scores[order], 0)
    threshold = float(scores[cut] + scores[cut + 1]) / 2 if total[cut] > 0 else 1.0
    return {"threshold": threshold if given is None else given, "crowd": usual}


def _calibrate_alone(
    partner: Encodings, look_up: Callable[[Codes, Codes], search.Neighbours]
) -> dict[str, float]:
    """With no training to go by: the score that few of the partner's rows reach with a stranger."""
    rows = np.arange(0, len(partner), -(-len(partner) // _SAMPLE))
    near = look_up(partner.codes[rows], partner.codes)
    stranger = (near.index >= 0) & (partner.people[near.index] != partner.people[rows, None])
    crowd, first = _crowd(near.dice), (np.arange(len(rows)), stranger.argmax(axis=1))
    scores = _score(near.dice[first], crowd - crowd.mean())[stranger.any(axis=1)]
    least = 0.0 if len(scores) * _STRANGERS_LINKED >= 5 else WITHOUT_DECOYS
    reached = float(np.quantile(scores, 1 - _STRANGERS_LINKED)) if len(scores) else 0.0
    return {"threshold": min(max(reached, least), BEYOND_DOUBT), "crowd": float(crowd.mean())}
