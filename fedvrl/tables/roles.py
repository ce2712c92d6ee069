"""Which of a table's columns plays which part in a study."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain

from fedvrl.errors import InputError
from fedvrl.names import find, fold
from fedvrl.study import Study
from fedvrl.study.toml import toml_key, toml_value
from fedvrl.tables.io.sheet import Sheet, listing, quote

_OF_THE_STUDY = ("holdout_from", "weight", "baseline", "groups", "as_of")


@dataclass(frozen=True)
class Roles:
    """Each dict leads from a column's name in the study to its header in the table.

    An identifier may be spread over several headers, as a full name is. ``date`` is the lead's
    ``as_of`` or a partner's ``time``. ``others`` are all the columns that name nobody, and are no
    outcome.
    """

    label: str | None
    id: str | None
    truth: str | None
    identifiers: dict[str, list[str]]
    shared: dict[str, str]
    features: dict[str, str]
    person: str | None
    until: str | None
    holdout_from: str | None
    weight: str | None
    baseline: str | None
    groups: dict[str, str]
    date: str | None
    others: dict[str, str]


def expected_headers(study: Study, party: str) -> list[str]:
    """Names that the party's header row is likely to hold."""
    spec = study.parties[party]
    own = [spec.id, spec.truth, spec.person, *spec.rename, *spec.ignore, *(spec.features or ())]
    own += [study.label, study.as_of, spec.time, *spec.aggregate, *(spec.until or ())]
    return [*study.shared, *study.linkage.identifiers, *filter(None, own)]


def is_unused(study: Study, party: str, header: str) -> bool:
    """Whether the study gives this column no role, not even that of a feature."""
    spec = study.parties[party]
    named = [*(Counter(expected_headers(study, party)) - Counter(spec.ignore)), *study.groups]
    named += filter(None, [study.weight, study.baseline, *(study.holdout_from or ())])
    return not find(header, named) and (
        spec.features is not None or bool(find(header, spec.ignore))
    )


def assign_roles(
    study: Study, party: str, sheet: Sheet, *, training: bool, use_truth: bool
) -> Roles:
    """Find the study's columns in a table.

    Rows that are not for ``training`` may lack the columns that only training reads.
    """
    spec, is_lead = study.parties[party], party == study.lead
    headers = _Headers(study, party, sheet)

    def header(name: str | None, key: str | None, *, needed: bool = training) -> str | None:
        return None if not name else headers.need(name, key) if needed else headers.get(name)

    def first(rule: Mapping[str, object] | None) -> str | None:
        return next(iter(rule or ()), None)

    label = header(study.label, None, needed=training and spec.labels)
    identifiers = {name: headers.parts(name) for name in study.linkage.identifiers}
    shared = {name: headers.need(name) for name in study.shared}
    id_ = header(spec.id, "id", needed=True)
    truth = header(spec.truth, "truth", needed=training and use_truth)
    person = header(spec.person, "person", needed=training or not is_lead)
    until = header(first(spec.until), "until", needed=training or not is_lead)
    date = header(*((study.as_of, "as_of") if is_lead else (spec.time, "time")), needed=True)
    start, weight, baseline = (
        header(name if is_lead else None, key)
        for key, name in zip(
            _OF_THE_STUDY, (first(study.holdout_from), study.weight, study.baseline), strict=False
        )
    )
    ignored = {header(name, "ignore") for name in spec.ignore}
    groups = {name: headers.need(name, "groups") for name in study.groups if training and is_lead}
    if training:  # a partner's column of that name says the same of a person
        ignored |= {headers.get(n) for n in study.groups if not find(n, spec.features or ())}
    barred = {label: "label", truth: "truth", weight: "weight", baseline: "baseline"}
    taken = {*barred, id_, person, *chain(*identifiers.values())}
    others = {name: header for name, header in headers.named.items() if header not in taken}
    if spec.features is None:
        # Rows to come all lie beyond the training range of the dates that choose rows.
        own = {n: h for n, h in others.items() if h not in {until, start, date, *ignored}}
    else:
        own = {name: headers.need(name, "features") for name in spec.features}
    for name in spec.aggregate:
        if (found := headers.need(name, "aggregate")) in shared.values():
            raise InputError(
                f"{quote(name)} is shared, so it has one value a person. "
                f"Remove it from aggregate under [parties.{party}]."
            )
        own = {key: header for key, header in own.items() if header != found} | {name: found}
    for name, found in own.items():
        if found in barred:
            raise InputError(
                f"{quote(name)} is the {barred[found]}, so it cannot be a feature. Remove it from "
                f"{'aggregate' if name in spec.aggregate else 'features'} under [parties.{party}]."
            )
    if label and training and not spec.labels:
        sheet.note(f"{quote(label)} is not used, because [parties.{party}] lacks labels = true.")
    features = {find(n, study.columns) or n: h for n, h in own.items() if h not in shared.values()}
    if is_lead:
        features = {name: h for name, h in shared.items() if h not in ignored} | features
    truth = truth if use_truth else None
    outcomes = start, weight, baseline, groups, date, others
    return Roles(label, id_, truth, identifiers, shared, features, person, until, *outcomes)


class _Headers:
    """A table's headers after the party's renaming. The old names are still understood."""

    def __init__(self, study: Study, party: str, sheet: Sheet) -> None:
        self._sheet, self._section = sheet, f"[parties.{party}]"
        self._headers = [str(header) for header in sheet.frame.columns]
        self._known = {fold(name) for name in expected_headers(study, party)}
        renamed = {}
        for old, new in study.parties[party].rename.items():
            if header := find(old, self._headers):
                renamed[header] = new
            elif not find(new, self._headers):
                raise self._lacks(old, "rename")
        self._parts = {
            name: [header for header, new in renamed.items() if find(new, [name])]
            for name in study.linkage.identifiers
            if not find(name, study.shared)
        }
        for header, name in renamed.items():
            joined = self._parts.get(find(name, self._parts) or "") or [header]
            others = {renamed.get(h, h): h for h in self._headers if h not in joined}
            if clash := find(name, others):
                raise InputError(
                    f"After rename under {self._section}, {sheet.name} has two columns called "
                    f"{quote(name)}. Rename {quote(others[clash])} too."
                )
        self.named = {renamed.get(header, header): header for header in self._headers}

    def get(self, name: str) -> str | None:
        found = find(name, self.named)
        return self.named[found] if found else find(name, self._headers)

    def need(self, name: str, key: str | None = None) -> str:
        header = self.get(name)
        if header is None:
            raise self._lacks(name, key)
        return self._single(header, key)

    def parts(self, identifier: str) -> list[str]:
        """The headers that are renamed to an identifier, in the order of ``rename``."""
        return [self._single(h) for h in self._parts.get(identifier, ())] or [self.need(identifier)]

    def _single(self, header: str, key: str | None = None) -> str:
        if header in self._sheet.repeated and key != "ignore":
            raise InputError(
                f"{self._sheet.name} has more than one column called {quote(header)}. "
                "Give them different names in the file."
            )
        return header

    def _lacks(self, name: str, key: str | None) -> InputError:
        free = {fold(h): h for h in self._headers if fold(h) not in self._known}
        initials = "".join(word[0] for word in fold(name).replace("_", " ").split())
        close = get_close_matches(fold(name), free, n=1) or ([initials] if initials in free else [])
        start = f"{self._sheet.name} has no column {quote(name)}"
        columns = f"Its columns are {listing(self._headers, 12)}."
        if key:
            hint = f"Did you mean {quote(free[close[0]])}?" if close else columns
            section = "[study]" if key in _OF_THE_STUDY else self._section
            return InputError(f"{start}, which {key} under {section} names. {hint}")
        old = free[close[0]] if close else "OTHER"
        remedy = f"add rename = {{ {toml_key(old)} = {toml_value(name)} }} under {self._section}."
        if close:
            return InputError(f"{start}. If {quote(old)} is the same, {remedy}")
        return InputError(f"{start}. {columns} If it has another name there, {remedy}")
