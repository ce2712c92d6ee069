"""The result of linkage: who is who across all the parties, and how far to trust it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from math import prod
from typing import cast

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.evaluation.facts import FileFacts, LinkageFacts
from fedvrl.linkage.encodings import Encodings, Pairs, byte_order, repeats
from fedvrl.linkage.linker import COSINE
from fedvrl.linkage.settings import LinkSettings
from fedvrl.messages.linkage import EncodedRows

Match = Callable[[str, Encodings, Encodings], Pairs]
"""Pairs the lead's encodings with those of the partner named."""

_HARDLY_ANY = 0.01
_MANY_IDENTICAL = 0.2
_LOW_PRECISION = 0.8


@dataclass(frozen=True)
class FileCounts:
    """``identical`` and ``duplicates`` count the rows beyond the first of each set, and overlap."""

    rows: int
    blank: int
    identical: int
    duplicates: int


@dataclass(frozen=True)
class Links:
    """Link ``i`` joins row ``rows[party][i]`` of every party; ``scores[i]`` is its weakest pair's.

    The links, and their order, are the same however the parties shuffled their rows. No row is in
    two links, except that new rows linked with a training's ``settings`` may share a partner.
    ``rough`` says that too few links are behind ``estimated_precision`` to rely on it.
    """

    rows: dict[str, Int64s]
    scores: Floats
    settings: LinkSettings
    estimated_precision: float | None = None
    rough: bool = False
    warnings: tuple[str, ...] = ()
    counts: dict[str, FileCounts] = field(default_factory=dict)
    pairs: dict[str, Pairs] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def facts(self) -> LinkageFacts:
        """For the results. It holds only what the coordinator knows."""
        return {
            "method": self.settings.method,
            "links": len(self),
            "estimated_precision": self.estimated_precision,
            "estimate_is_rough": self.rough,
            "doubtful": any(pair.doubtful for pair in self.pairs.values()),
            "kinds": {found.column: found.kind for found in self.settings.identifiers},
            "files": {
                name: cast(FileFacts, asdict(counts)) for name, counts in self.counts.items()
            },
            "partners": {
                name: {"links": len(p.scores), "threshold": p.threshold, "blocking": p.blocked}
                for name, p in self.pairs.items()
            },
        }


def assemble(
    files: Mapping[str, EncodedRows], match: Match, settings: LinkSettings, warnings: Sequence[str]
) -> Links:
    """Match the lead, who is first, with each partner, and keep the rows linked to all of them."""
    lead, *partners = files
    orders, counts = {}, {}
    for name, file in files.items():
        order = byte_order(file.codes, file.ranks)
        orders[name] = order = order[np.asarray(file.codes.any(axis=1))[order]]
        counts[name] = FileCounts(
            rows=len(file.codes),
            blank=len(file.codes) - len(order),
            identical=int(repeats(file.codes[order]).sum()),
            duplicates=len(order) - int(np.count_nonzero(np.bincount(file.people[order]))),
        )
    pairs = {name: _match_classes(files, orders, lead, name, match) for name in partners}

    found = np.full((len(partners), counts[lead].rows), -1)
    scores = np.full(counts[lead].rows, np.inf)
    for place, pair in enumerate(pairs.values()):
        found[place, pair.lead] = pair.partner
        scores[pair.lead] = np.minimum(scores[pair.lead], pair.scores)
    linked = orders[lead][found.min(axis=0)[orders[lead]] >= 0]
    estimates = [p.precision for p in pairs.values() if p.precision is not None]
    is_training = not settings.calibrations
    if is_training:
        learned = {name: _calibration(pair) for name, pair in pairs.items()}
        settings = settings.model_copy(update={"calibrations": learned})
    links = Links(
        rows={lead: linked, **dict(zip(partners, found[:, linked], strict=True))},
        scores=scores[linked],
        settings=settings,
        estimated_precision=prod(estimates)
        if len(linked) and len(estimates) == len(pairs)
        else None,
        rough=any(pair.rough for pair in pairs.values()),
        counts=counts,
        pairs=pairs,
    )
    return replace(links, warnings=(*warnings, *_cautions(links, is_training)))


def _match_classes(
    files: Mapping[str, EncodedRows],
    orders: Mapping[str, Int64s],
    lead: str,
    name: str,
    match: Match,
) -> Pairs:
    """The pairs of each class, or else of all rows, by their places in the files."""

    def members(party: str, label: int | None) -> tuple[Int64s, Encodings]:
        file, rows = files[party], orders[party]
        rows = rows if file.classes is None else rows[file.classes[rows] == label]
        return rows, Encodings(file.codes[rows], file.people[rows])

    parts = []
    for label in (None,) if files[lead].classes is None else (-1, 1):
        (ours, left), (theirs, right) = members(lead, label), members(name, label)
        if len(ours) and len(theirs):
            part = match(name, left, right)
            parts.append(replace(part, lead=ours[part.lead], partner=theirs[part.partner]))
    if not parts:
        return Pairs.none()
    largest = max(parts, key=lambda part: len(part.scores))
    rated = [(part.precision, len(part.scores)) for part in parts if part.precision is not None]
    return replace(
        largest,
        doubtful=any(part.doubtful for part in parts),
        lead=np.concatenate([part.lead for part in parts]),
        partner=np.concatenate([part.partner for part in parts]),
        scores=np.concatenate([part.scores for part in parts]),
        precision=sum(p * n for p, n in rated) / max(1, sum(n for _, n in rated))
        if rated
        else None,
    )


def _calibration(pairs: Pairs) -> dict[str, float]:
    return ({} if pairs.threshold is None else {"threshold": pairs.threshold}) | pairs.calibration


def _cautions(links: Links, is_training: bool) -> list[str]:
    said = []
    by_identifiers = links.settings.method != COSINE
    for name, counts in links.counts.items():
        if counts.blank:
            said.append(
                f"{counts.blank:,} of {name}'s {counts.rows:,} rows cannot be linked, because "
                "their identifiers are blank."
            )
        if is_training and by_identifiers and counts.identical > _MANY_IDENTICAL * counts.rows:
            said.append(
                f"{counts.identical:,} of {name}'s {counts.rows:,} rows have the same identifiers "
                "as another. Unless they are duplicates, links among them are guesses: add an "
                "identifier under [linkage]."
            )
    if not by_identifiers:
        said.append("cosine pairs rows that look alike in the shared columns, not the same people.")
    doubtful = [name for name, pair in links.pairs.items() if pair.doubtful]
    if doubtful:
        said.append(
            f"The linkage with {' and '.join(doubtful)} is doubtful: rows within a file are more "
            "alike than rows across the files, so the automatic threshold may have missed many "
            "true links, and the estimate of precision may be too low. The usual causes are "
            "households, and text that the parties write differently. Have both spell it the "
            "same way, add an identifier, or set a threshold under [linkage]."
        )
    smallest = min(counts.rows for counts in links.counts.values())
    if not len(links) or (is_training and len(links) < _HARDLY_ANY * smallest):
        how_many = f"Only {len(links):,} of {smallest:,} rows" if len(links) else "No rows"
        said.append(
            f"{how_many} could be linked. The parties seem to have almost nobody in common; "
            "otherwise check that the columns linked on mean the same at every party, or set "
            "a threshold under [linkage]."
        )
    if (precision := links.estimated_precision) is not None:
        if links.rough:
            said.append("The estimate of precision is rough: it rests on too few links.")
        elif precision < _LOW_PRECISION:
            said.append(
                f"About {1 - precision:.0%} of the links may be wrong. Add an identifier under "
                "[linkage], or raise its threshold."
            )
    return said
