"""From each partner's pairs to the links across all the parties, and how far to trust them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NotRequired, Self

import numpy as np
from typing_extensions import TypedDict

from fedvrl.arrays import Floats, Int64s
from fedvrl.linkage.as_of import at_their_dates, people_in
from fedvrl.linkage.counts import rounded_down
from fedvrl.linkage.encodings import EncodedRows, Encodings, Pairs, byte_order, may_link, repeats
from fedvrl.linkage.format1 import preparation
from fedvrl.linkage.identifiers import LinkSettings, combinations
from fedvrl.linkage.linker import find_linker
from fedvrl.linkage.patterns import ABSENT, complete, people_of, presence, without

Match = Callable[[str, Encodings, Encodings], Pairs]
"""Pairs the lead's encodings with those of the partner named."""

_HARDLY_ANY = 0.01
_FEW_IN_A_BATCH, _ENOUGH_TO_TELL = 0.1, 20
"""A few strangers are normal in scoring."""
_MANY_IDENTICAL = 0.2
_LOW_PRECISION = 0.8


class FileFacts(TypedDict):
    """Counts of a file's rows, but for ``people``: how many different ones the others belong to.

    ``blank`` rows had no identifier, and ``thin`` ones too little once ``placeholders`` were
    blanked. ``identical`` and ``duplicates`` count the rows beyond the first of each set, and
    overlap. The results of release 0.1.0 lack the last three.
    """

    rows: int
    blank: int
    identical: int
    duplicates: int
    people: NotRequired[int]
    thin: NotRequired[int]
    placeholders: NotRequired[int]


class Sifted(NamedTuple):
    """The ``file`` of those ``rows`` of a partner's that may link, and counts of all its rows.

    ``people`` has the number that could have been linked, in each class and under None in all.
    """

    file: EncodedRows
    rows: Int64s
    facts: FileFacts
    people: dict[int | None, int]


class PartnerFacts(TypedDict):
    links: int
    people: NotRequired[int]
    threshold: float | None
    blocking: bool


class LinkageFacts(TypedDict, total=False):
    """Only a simulation with a truth has ``precision``, ``recall`` and ``f1``.

    ``people`` counts the linked people. The counts are ``rounded`` in what a real lead is sent.
    """

    method: str
    links: int
    people: int
    rounded: bool
    estimated_precision: float | None
    estimate_is_rough: bool
    caveat: str
    doubtful: bool
    kinds: dict[str, str]
    files: dict[str, FileFacts]
    partners: dict[str, PartnerFacts]
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Links:
    """Link ``i`` joins row ``rows[party][i]`` of every party; ``scores[i]`` is its weakest pair's.

    A partner that does not know the person has ``ABSENT`` there, unless the links are ``complete``.
    The links, and their order, are the same however the parties shuffled their rows. No row of the
    lead is in two links. A partner's row is in one for each of the lead's rows of that person.
    ``rough`` says that too few links are behind ``estimated_precision`` to rely on it.
    ``rows_a_person`` has the number of rows of each of the lead's people, the largest first.
    A partner with ``time`` has a row for each snapshot, whose person is in ``snapshots``.
    """

    rows: dict[str, Int64s]
    scores: Floats
    settings: LinkSettings
    rough: bool = False
    warnings: tuple[str, ...] = ()
    counts: dict[str, FileFacts] = field(default_factory=dict)
    pairs: dict[str, Pairs] = field(default_factory=dict, repr=False)
    rows_a_person: Int64s | None = field(default=None, repr=False)
    snapshots: dict[str, Int64s] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def people(self) -> Int64s:
        """The person of each link, from 0 up. Links that share a partner's row are one person's."""
        return people_of(people_in(self.rows, self.snapshots))

    def complete(self) -> Self:
        """Those that every partner is in."""
        if (kept := presence(self.rows).all(axis=1)).all():
            return self
        return replace(self, rows=complete(self.rows), scores=self.scores[kept])

    def without(self, partners: Collection[str]) -> Self:
        """As if these partners knew nobody."""
        if not partners:
            return self
        rows = without(self.rows, partners)
        pairs = {name: Pairs.none() if name in partners else p for name, p in self.pairs.items()}
        ours = next(iter(rows.values()))
        scores = np.full(self.counts[next(iter(rows))]["rows"], np.inf)
        for pair in pairs.values():
            scores[pair.lead] = np.minimum(scores[pair.lead], pair.scores)
        return replace(self, rows=rows, scores=scores[ours], pairs=pairs)

    @property
    def estimated_precision(self) -> float | None:
        """The share of the links in which every pair is right."""
        estimates = [p.precision for p in self.pairs.values() if p.precision is not None]
        if not (len(self) and estimates) or len(estimates) < len(self.pairs):
            return None
        return float(np.where(presence(self.rows), estimates, 1).prod(axis=1).mean())

    @property
    def person_count(self) -> int:
        return int(self.people.max(initial=-1)) + 1

    @property
    def inexact(self) -> float:
        """The share of the links whose identifiers differ, as far as their scores show."""
        least = find_linker(self.settings.method).score_of_equals
        return float(np.mean(self.scores < least)) if len(self) else 0.0

    @property
    def quarters(self) -> Int64s:
        """Each link's strength as the lead is told it: 4 for equal identifiers, and else 1 to 3."""
        shares = self.scores / find_linker(self.settings.method).score_of_equals
        return np.where(shares >= 1, 4, np.clip(np.ceil(3 * shares), 1, 3)).astype(np.int64)

    @property
    def caveat(self) -> str:
        """What ``estimated_precision`` cannot see; empty if there is nothing to say."""
        signs = any(pair.relatives is not False for pair in self.pairs.values())
        if self.estimated_precision is None or not (self.inexact and signs):
            return ""
        return (
            "The estimate counts strangers who look alike by chance. It cannot see twins, or other "
            "relatives, who are one in each file: they pass for a typo, and the identifiers differ "
            f"in about {max(self.inexact, 0.01):.0%} of the links. To keep them apart, name a "
            "column in which they differ as must_agree under [linkage]."
        )

    def facts(self) -> LinkageFacts:
        """For the results. It holds only what the coordinator knows.

        The estimate is rounded, since its last digits would give the number of linked people.
        """
        precision = self.estimated_precision
        known = people_in({name: p.partner for name, p in self.pairs.items()}, self.snapshots)
        return {
            "method": self.settings.method,
            "links": len(self),
            "people": self.person_count,
            "caveat": self.caveat,
            "estimated_precision": None if precision is None else round(precision, 2),
            "estimate_is_rough": self.rough,
            "doubtful": any(pair.doubtful for pair in self.pairs.values()),
            "kinds": {found.column: found.kind for found in self.settings.identifiers},
            "files": self.counts,
            "partners": {
                name: {
                    "links": len(p.scores),
                    "people": int(np.count_nonzero(np.bincount(known[name]))),
                    "threshold": p.threshold,
                    "blocking": p.blocked,
                }
                for name, p in self.pairs.items()
            },
        }


def rounded_facts(facts: LinkageFacts, lead: str) -> LinkageFacts:
    """For a party: people rounded down, and the links that so many typical people would have."""
    own = facts["files"][lead]
    usable = own["rows"] - own["blank"] - own.get("thin", 0)
    each = usable / max(1, own.get("people", usable))

    def counts(exact: LinkageFacts | PartnerFacts) -> tuple[int, int]:
        people = rounded_down(exact.get("people", exact["links"]))
        return people, rounded_down(round(people * each))

    told = facts | {"rounded": True, "partners": {}}
    told["people"], told["links"] = counts(facts)
    for name, partner in facts.get("partners", {}).items():
        people, links = counts(partner)
        told["partners"][name] = partner | {"people": people, "links": links}
    return told


def counted(file: EncodedRows) -> tuple[Int64s, FileFacts, Int64s]:
    """The rows that can be linked, in an order of their content; the counts; each person's rows.

    In a piece of a file, the ranks show the rows that are identical to another piece's.
    """
    order = byte_order(file.codes, file.ranks)
    order = order[np.asarray(file.codes.any(axis=1))[order]]
    sizes = np.bincount(order if file.owners is None else file.owners[order])
    facts = FileFacts(
        rows=len(file.codes),
        blank=max(0, len(file.codes) - len(order) - file.thin),
        identical=int(np.sum(repeats(file.codes, order) | (file.ranks[order] > 0))),
        duplicates=len(order) - int(np.count_nonzero(np.bincount(file.people[order]))),
        people=int(np.count_nonzero(sizes)),
        thin=file.thin,
        placeholders=file.placeholders,
    )
    return order, facts, sizes[sizes > 0]


def assemble(
    files: Mapping[str, EncodedRows],
    match: Match,
    settings: LinkSettings,
    sifted: Mapping[str, Sifted],
) -> Links:
    """Match the lead, who is first, with each partner, and keep the rows linked to any of them.

    What was ``sifted`` of a partner stands for its file.
    """
    lead, *partners = files
    files = {**files} | {name: own.file for name, own in sifted.items()}
    orders, counts, sizes = {}, {}, {}
    for name, file in files.items():
        orders[name], counts[name], sizes[name] = counted(file)
    counts |= {name: own.facts for name, own in sifted.items()}
    if settings.calibrations:  # each new row is linked on its own
        files = {**files, lead: files[lead].model_copy(update={"owners": None})}
    pairs = {
        name: _match_classes(files, orders, lead, name, match, sifted.get(name))
        for name in partners
    }
    pairs = {
        name: at_their_dates(p, files[lead], files[name].snapshots, files[name].months, name)
        for name, p in pairs.items()
    }
    snapshots = {n: file.snapshots for n, file in files.items() if file.snapshots is not None}
    return from_pairs(pairs, orders[lead], sizes[lead], counts, snapshots, settings)


def from_pairs(
    pairs: dict[str, Pairs],
    order: Int64s,
    sizes: Int64s,
    counts: dict[str, FileFacts],
    snapshots: dict[str, Int64s],
    settings: LinkSettings,
) -> Links:
    """``order`` and ``sizes`` are the lead's, as ``counted`` gives them."""
    lead, *partners = counts
    found = np.full((len(partners), counts[lead]["rows"]), ABSENT)
    scores = np.full(counts[lead]["rows"], np.inf)
    for place, pair in enumerate(pairs.values()):
        found[place, pair.lead] = pair.partner
        scores[pair.lead] = np.minimum(scores[pair.lead], pair.scores)
    linked = order[found.max(axis=0)[order] != ABSENT]
    if not settings.calibrations:
        learned = {
            name: ({} if p.threshold is None else {"threshold": p.threshold}) | p.calibration
            for name, p in pairs.items()
        }
        settings = settings.model_copy(update={"calibrations": learned})
    return Links(
        rows={lead: linked, **dict(zip(partners, found[:, linked], strict=True))},
        scores=scores[linked],
        settings=settings,
        rough=any(pair.rough for pair in pairs.values()),
        counts=counts,
        pairs=pairs,
        rows_a_person=-np.sort(-sizes),
        snapshots=snapshots,
    )


def _match_classes(
    files: Mapping[str, EncodedRows],
    orders: Mapping[str, Int64s],
    lead: str,
    name: str,
    match: Match,
    sifted: Sifted | None,
) -> Pairs:
    """The pairs of each class, or else of all rows, by their places in the files.

    The linker is given one row of each person, and the lead's other rows get the same pair.
    """
    parts = []
    for label in (None,) if files[lead].classes is None else (-1, 1):
        ours = PeopleRows.of(files[lead], orders[lead], label)
        theirs = PeopleRows.of(files[name], orders[name], label, sifted)
        if len(ours.rows) and len(theirs.rows) + theirs.people.others:
            parts.append(for_every_row(match(name, ours.people, theirs.people), ours, theirs))
    if not parts:
        return Pairs.none()
    largest = max(parts, key=lambda part: len(part.scores))
    rated = [(part.precision, len(part.scores)) for part in parts if part.precision is not None]
    mean = sum(p * n for p, n in rated) / max(1, sum(n for _, n in rated))
    return replace(
        largest,
        doubtful=any(part.doubtful for part in parts),
        lead=np.concatenate([part.lead for part in parts]),
        partner=np.concatenate([part.partner for part in parts]),
        scores=np.concatenate([part.scores for part in parts]),
        precision=mean if rated else None,
    )


@dataclass(frozen=True)
class PeopleRows:
    """A file's ``rows`` of one class. ``rows[i]`` belongs to ``people[whose[i]]``.

    Of a partner that was sifted, ``firsts`` are places in its whole file.
    """

    rows: Int64s
    whose: Int64s
    firsts: Int64s
    people: Encodings

    @classmethod
    def of(
        cls, file: EncodedRows, order: Int64s, label: int | None, sifted: Sifted | None = None
    ) -> Self:
        rows = order if file.classes is None else order[file.classes[order] == label]
        whose, firsts = np.arange(len(rows)), rows
        if file.owners is not None:
            whose = combinations([file.owners[rows]])
            firsts = rows[np.unique(whose, return_index=True)[1]]
        guards = None if file.guards is None else file.guards[firsts]
        others = sifted.people[label] - len(firsts) if sifted else 0
        codes, alike = file.codes[firsts], file.people[firsts]
        people = Encodings(codes, alike, file.strangers, guards, file.buckets, others)
        firsts = sifted.rows[firsts] if sifted else firsts
        return cls(rows, whose, firsts, people)


def for_every_row(pairs: Pairs, ours: PeopleRows, theirs: PeopleRows) -> Pairs:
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


def cautions(links: Links, *, is_training: bool) -> list[str]:
    """What a user should know about a linkage before relying on it."""
    said, linker = [], find_linker(links.settings.method)
    for name, counts in links.counts.items():
        rows, blank, thin = counts["rows"], counts["blank"], counts["thin"]
        of_its_rows = f"of {name}'s {rows:,} rows"
        if blank:
            said.append(
                f"{blank:,} {of_its_rows} cannot be linked, because their identifiers are blank."
            )
        if placeholders := counts["placeholders"]:
            found = preparation(links.settings.format).placeholders_found
            said.append(found.format(rows=f"{placeholders:,} {of_its_rows}"))
        if thin:
            said.append(
                f"{thin:,} {of_its_rows} cannot be linked, because their identifiers have "
                "too little to tell them from strangers."
            )
        # Rows of one person are no cause for doubt, unless names alone made them one.
        merged = rows - blank - thin - counts["people"]
        by_name = all(found.kind in ("name", "text") for found in links.settings.identifiers)
        guesses = counts["identical"] - (0 if by_name else merged)
        if is_training and not linker.reads_features and guesses > _MANY_IDENTICAL * rows:
            said.append(
                f"{guesses:,} {of_its_rows} have the same identifiers as another. Unless they are "
                "the same people, links among them are guesses: add an identifier under [linkage]."
            )
    if linker.caution:
        said.append(linker.caution)
    doubtful = [name for name, pair in links.pairs.items() if pair.doubtful]
    if doubtful:
        said.append(
            f"The linkage with {' and '.join(doubtful)} is doubtful: rows within a file are more "
            "alike than rows across the files, so the automatic threshold may have missed many "
            "true links, and the estimate of precision may be too low. The usual causes are "
            "households, and text that the parties write differently. Have both spell it the "
            "same way, add an identifier, or set a threshold under [linkage]."
        )
    lead, *partners = links.counts
    scored = links.counts[lead]["rows"]
    if not is_training and scored >= _ENOUGH_TO_TELL and len(links) < _FEW_IN_A_BATCH * scored:
        said.append(
            f"Only {len(links):,} of {scored:,} rows could be linked, and the others have {lead}'s "
            "own score. If more should be known, check that the identifiers are written as in "
            "training."
        )
    for name in (partners if len(links) else partners[:1]) if is_training else ():
        count = len(links.pairs[name].scores)
        smallest = min(links.counts[party]["rows"] for party in (lead, name))
        if not count or count < _HARDLY_ANY * smallest:
            how_many = f"Under {_HARDLY_ANY:.0%} of {smallest:,} rows" if count else "No rows"
            whom = f" with {name}" if len(links) and len(partners) > 1 else ""
            said.append(
                f"{how_many} could be linked{whom}. The parties seem to have almost nobody in "
                "common; otherwise check that the columns linked on mean the same at every party, "
                "or set a threshold under [linkage]."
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
