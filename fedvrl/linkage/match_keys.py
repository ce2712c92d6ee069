"""``keys``: link the rows that share enough match keys. No Bloom filter is made.

Whoever matches sees pseudorandom tokens, none of them twice in a message, sorted within each row.
So it learns how many keys a pair shares, and neither which keys nor how common any value is.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import zip_longest
from typing import Self

import numpy as np

from fedvrl import progress
from fedvrl.linkage import fixed_keys, key_threshold, relatives, row_keys, tokens
from fedvrl.linkage.candidates import require_known
from fedvrl.linkage.encodings import Codes, Decoys, Encodings, Pairs
from fedvrl.linkage.filing import Filed
from fedvrl.linkage.identifiers import CleanCells, Identifier, most_values
from fedvrl.linkage.key_matching import Shared, one_to_one, shared_keys, sole_best
from fedvrl.linkage.key_parts import WHOLE
from fedvrl.linkage.key_plan import plan_keys
from fedvrl.linkage.linker import Linker
from fedvrl.linkage.row_keys import FileKeys, Hashed
from fedvrl.linkage.threshold import ENOUGH_LINKS

_PLANNED = 2
"""So many keys are planned for each that a row sends."""


class KeyLinker(Linker):
    """A pair's score is the share of a row's keys that it has in common."""

    checks_agreement = True
    encodes_batches = True
    encodes_whole_files = True
    links_lists = True
    looks_up_by_buckets = True
    proposes = True
    serves_two_parties = True
    sifts = True
    score_of_equals = 0.7

    def __init__(
        self, keys: int = 1, candidates: int = 1, spare: int = 0, unguarded: int = 0
    ) -> None:
        self.keys, self.words, self.candidates = keys, keys + spare, candidates
        self.unguarded, self.unseen, self.is_lead = unguarded, 0.0, False
        self.personal_kind = "name"
        self.blind_to_relatives = False

    def at_the_lead(self) -> Self:
        linker = copy(self)
        linker.is_lead = True
        return linker

    @property
    def words_of_new_rows(self) -> int:
        return 1 + self.candidates

    def propose(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier]
    ) -> list[tuple[str, ...]]:
        if identifiers and not identifiers[0].keys:
            return fixed_keys.plan_keys(columns, identifiers)
        if not identifiers or _is_whole(identifiers) or identifiers[0].free_text:
            return [() for _ in identifiers]
        count = _PLANNED * identifiers[0].keys
        plan = relatives.with_keys_for_movers(plan_keys(columns, identifiers, count), identifiers)
        return [parts[:count] for parts in plan]

    def planned(
        self, identifiers: Sequence[Identifier], proposed: Mapping[str, tuple[str, ...]]
    ) -> tuple[Identifier, ...]:
        """With no usable key, a row has the one of all its whole values."""
        most, first = identifiers[0].keys, identifiers[0]
        keys = usable_keys(identifiers, proposed)
        keys = keys[: _PLANNED * most] if most else keys or [{i.column: WHOLE for i in identifiers}]
        if (values := most_values(identifiers)) > 1:
            keys = keys or [{i.column: WHOLE for i in identifiers}]
        count = min(most, values * len(keys) + 1)
        count = most if first.free_text and not first.must_agree else count
        return tuple(
            i.model_copy(update={"keys": count, "parts": tuple(k.get(i.column, "") for k in keys)})
            for i in identifiers
        )

    def fitted(self, identifiers: Sequence[Identifier]) -> "KeyLinker":
        if not identifiers:
            return self
        require_known(identifiers)
        if identifiers[0].keys:
            guards = relatives.spare_count(identifiers), relatives.unguarded_count(identifiers)
            linker = KeyLinker(identifiers[0].keys, row_keys.candidate_count(identifiers), *guards)
            if any(i.personal and i.kind == "date" for i in identifiers):
                linker.personal_kind = "date"
                linker.unseen = relatives.BY_SPARES if guards[0] else 0.0
            linker.blind_to_relatives = relatives.cannot_be_seen(identifiers)
            return linker
        return FixedKeyLinker(len(identifiers[0].parts), len(identifiers[0].parts))

    def of_file(self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier]) -> FileKeys:
        """Under no key yet, as is ``of_new_rows``. Between two parties they are blinded."""
        with progress.step("Making match keys"):
            return row_keys.of_file(columns, identifiers, lead=self.is_lead)

    def of_new_rows(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier]
    ) -> Codes:
        return row_keys.of_new_rows(columns, identifiers)

    def encode(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Codes:
        return self.encode_new(columns, identifiers, key, 0).codes

    def encode_new(
        self,
        columns: Sequence[CleanCells],
        identifiers: Sequence[Identifier],
        key: bytes,
        bits: int,
    ) -> Encodings:
        codes, buckets = tokens.of_new_rows(self.of_new_rows(columns, identifiers), key, bits)
        return Encodings(codes, np.arange(len(codes)), buckets=buckets)

    def filed_under(self, codes: Codes) -> Codes:
        return codes

    def encode_people(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Encodings:
        keys = self.of_file(columns, identifiers)
        codes = tokens.of_file(keys.words, key, out=keys.words)
        return Encodings(codes, np.arange(len(codes)), strangers=keys.strangers)

    def of_batch(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Hashed:
        return row_keys.of_batch(columns, identifiers)

    def of_batches(
        self,
        batches: Iterable[Hashed],
        sample: Sequence[CleanCells],
        identifiers: Sequence[Identifier],
        key: bytes,
    ) -> tuple[Iterable[Codes], Decoys]:
        return row_keys.of_batches(batches, sample, identifiers, lead=self.is_lead)

    def as_sent(self, codes: Codes, key: bytes) -> Codes:
        return tokens.of_file(codes, key, out=codes)

    def sifted_by(self, lead: Codes, *, new: bool) -> tuple[Codes, Callable[[Codes], Codes]]:
        return tokens.first_holders(lead) if new else super().sifted_by(lead, new=new)

    def match(self, lead: Encodings, partner: Encodings, threshold: float | None) -> Pairs:
        pairs = one_to_one(shared_keys(lead.codes, partner.codes), len(lead))
        partner = _everybody(partner)
        found = np.bincount(pairs.counts.clip(max=self.keys), minlength=self.keys + 1)
        least, for_new_rows, false, doubtful = key_threshold.choose(
            lead, partner, found, self.unseen
        )
        apart = relatives.keep_apart(found, false, least, self.unguarded, self.personal_kind)
        least, for_new_rows = apart.least, max(for_new_rows, apart.for_new_rows)
        if threshold is not None:
            least = for_new_rows = self._keys(threshold)
        left, right, shared = pairs.take(pairs.counts >= least)
        signs = apart.relatives or relatives.may_be_twins(found, least, lead, partner)
        wrong = false[least:].sum() / (1 + self.unseen)
        return Pairs(
            left,
            right,
            shared / self.keys,
            threshold=least / self.keys if least <= self.keys else None,
            precision=1 - wrong / len(left) if len(left) else None,
            rough=len(left) < ENOUGH_LINKS,
            doubtful=doubtful and threshold is None,
            relatives=None if self.blind_to_relatives and not signs else signs,
            calibration={"threshold": for_new_rows / self.keys},
        )

    def match_new(self, new: Encodings, partner: Encodings, trained: Mapping[str, float]) -> Pairs:
        return self.match_filed(new, partner, None, trained)

    def match_filed(
        self, new: Encodings, partner: Encodings, filed: Filed | None, trained: Mapping[str, float]
    ) -> Pairs:
        given = trained.get("threshold")
        least = self._least_alone(_everybody(partner)) if given is None else self._keys(given)
        if filed is None or new.buckets is None:
            ours, places = tokens.look_up(new.codes, partner.codes.ravel())
            theirs = places // partner.codes.shape[1]
        else:
            words, holders = filed.within(new.buckets)
            ours, places = tokens.look_up(new.codes, words)
            theirs = holders[places].astype(np.int64)
        pairs = sole_best(Shared.of(ours, theirs))
        left, right, shared = pairs.take(pairs.counts >= least)
        return Pairs(left, right, shared / self.keys, least / self.keys)

    def _least_alone(self, partner: Encodings) -> int:
        return key_threshold.least_alone(partner, self.keys)

    def _keys(self, threshold: float) -> int:
        return max(1, int(np.ceil(threshold * self.keys - 1e-9)))


def _everybody(partner: Encodings) -> Encodings:
    """A threshold goes by the number of all the partner's people, and reads no codes."""
    return replace(partner, codes=np.empty((len(partner) + partner.others, 0), np.uint64))


def _is_whole(identifiers: Sequence[Identifier]) -> bool:
    return len(identifiers) == 1 and (identifiers[0].whole or identifiers[0].must_agree)


def usable_keys(
    identifiers: Sequence[Identifier], proposed: Mapping[str, tuple[str, ...]]
) -> list[dict[str, str]]:
    """The keys proposed, but for those that need a column or a part which not all can link on."""
    whole = {identifier.column: identifier.whole for identifier in identifiers}
    keys = [
        {column: part for column, part in zip(proposed, key, strict=True) if part}
        for key in zip_longest(*proposed.values(), fillvalue="")
    ]
    return [
        key
        for key in keys
        if key and all(c in whole and (key[c] == WHOLE or not whole[c]) for c in key)
    ]


class FixedKeyLinker(KeyLinker):
    """Scores the models of earlier releases, in which every row sends all the plan's keys."""

    encodes_batches = False

    def of_new_rows(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier]
    ) -> Codes:
        return fixed_keys.of_rows(columns, identifiers)

    def of_file(self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier]) -> FileKeys:
        return fixed_keys.without_repeats(self.of_new_rows(columns, identifiers))

    def _least_alone(self, partner: Encodings) -> int:
        return fixed_keys.least_keys(partner.strangers[0].pairs, len(partner))
