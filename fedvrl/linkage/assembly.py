"""From each partner's pairs of people to links between rows, whatever the linker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.linkage.encodings import EncodedRows, Encodings, Pairs, byte_order, may_link, repeats
from fedvrl.linkage.findings import cautions
from fedvrl.linkage.identifiers import LinkSettings, combinations
from fedvrl.linkage.links import FileCounts, Links

Match = Callable[[str, Encodings, Encodings], Pairs]
"""Pairs the lead's encodings with those of the partner named."""


def assemble(
    files: Mapping[str, EncodedRows], match: Match, settings: LinkSettings, warnings: Sequence[str]
) -> Links:
    """Match the lead, who is first, with each partner, and keep the rows linked to all of them."""
    lead, *partners = files
    orders, counts = {}, {}
    for name, file in files.items():
        order = byte_order(file.codes, file.ranks)
        orders[name] = order = order[np.asarray(file.codes.any(axis=1))[order]]
        owners = order if file.owners is None else file.owners[order]
        counts[name] = FileCounts(
            rows=len(file.codes),
            blank=max(0, len(file.codes) - len(order) - file.thin * (settings.format > 1)),
            identical=int(repeats(file.codes[order]).sum()),
            duplicates=len(order) - int(np.count_nonzero(np.bincount(file.people[order]))),
            people=int(np.count_nonzero(np.bincount(owners))),
            thin=file.thin,
            placeholders=file.placeholders,
        )
    is_training = not settings.calibrations
    if not is_training:  # each new row is linked on its own
        files = {**files, lead: files[lead].model_copy(update={"owners": None})}
    pairs = {name: _match_classes(files, orders, lead, name, match) for name in partners}

    found = np.full((len(partners), counts[lead].rows), -1)
    scores = np.full(counts[lead].rows, np.inf)
    for place, pair in enumerate(pairs.values()):
        found[place, pair.lead] = pair.partner
        scores[pair.lead] = np.minimum(scores[pair.lead], pair.scores)
    linked = orders[lead][found.min(axis=0)[orders[lead]] >= 0]
    estimates = [p.precision for p in pairs.values() if p.precision is not None]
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
    return replace(links, warnings=(*warnings, *cautions(links, is_training)))


def _match_classes(
    files: Mapping[str, EncodedRows],
    orders: Mapping[str, Int64s],
    lead: str,
    name: str,
    match: Match,
) -> Pairs:
    """The pairs of each class, or else of all rows, by their places in the files.

    The linker is given one row of each person, and the lead's other rows get the same pair.
    """

    parts = []
    for label in (None,) if files[lead].classes is None else (-1, 1):
        ours, theirs = (_Members.of(files[party], orders[party], label) for party in (lead, name))
        if len(ours.rows) and len(theirs.rows):
            parts.append(_for_every_row(match(name, ours.people, theirs.people), ours, theirs))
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


@dataclass(frozen=True)
class _Members:
    """A file's ``rows`` of one class. ``rows[i]`` belongs to ``people[whose[i]]``."""

    rows: Int64s
    whose: Int64s
    firsts: Int64s
    people: Encodings

    @classmethod
    def of(cls, file: EncodedRows, order: Int64s, label: int | None) -> Self:
        rows = order if file.classes is None else order[file.classes[order] == label]
        whose, firsts = np.arange(len(rows)), rows
        if file.owners is not None:
            whose = combinations([file.owners[rows]])
            firsts = rows[np.unique(whose, return_index=True)[1]]
        guards = None if file.guards is None else file.guards[firsts]
        people = Encodings(file.codes[firsts], file.people[firsts], file.strangers, guards)
        return cls(rows, whose, firsts, people)


def _for_every_row(pairs: Pairs, ours: _Members, theirs: _Members) -> Pairs:
    """From pairs of people to pairs of rows, without those that differ where they must agree."""
    kept = np.arange(len(pairs.lead))
    if ours.people.guards is not None and theirs.people.guards is not None:
        kept = kept[may_link(ours.people.guards[pairs.lead], theirs.people.guards[pairs.partner])]
    pair_of = np.full(len(ours.people), -1)
    pair_of[pairs.lead[kept]] = kept
    linked = pair_of[ours.whose] >= 0
    chosen = pair_of[ours.whose[linked]]
    partners = theirs.firsts[pairs.partner[chosen]]
    return replace(pairs, lead=ours.rows[linked], partner=partners, scores=pairs.scores[chosen])


def _calibration(pairs: Pairs) -> dict[str, float]:
    return ({} if pairs.threshold is None else {"threshold": pairs.threshold}) | pairs.calibration
