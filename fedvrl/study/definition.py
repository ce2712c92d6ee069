"""The study: what the parties agree on, and where each one's table is."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from fedvrl.errors import InputError, did_you_mean
from fedvrl.names import find, fold
from fedvrl.study.sections import (
    ONE_OR_MORE,
    PERSON_ROWS,
    RARER,
    AutoOrNumber,
    Column,
    Cutoff,
    Linkage,
    Name,
    Names,
    Number,
    PartySpec,
    Privacy,
    Section,
    Source,
    TaskName,
    TreeSettings,
    Value,
    Whole,
)
from fedvrl.study.toml import (
    explain,
    explaining,
    home_of,
    read_toml,
    toml_key,
    toml_text,
)

MAX_PARTIES = 16
_SECTIONS = ("linkage", "privacy", "trees", "columns", "parties")
_AGREED_OF_A_PARTY = {"labels", "ignore", "features", "aggregate", "until", "time", "window"}
_HOW_TO_WRITE_ONE = (
    "`fedvrl init` writes one from the parties' tables, and `fedvrl split` from a single table."
)
_PARTY_NAME = re.compile(r"[^\W_][\w-]{0,39}")
_RESERVED = re.compile(r"coordinator|score|con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


class Study(Section):
    """A validated study. The keys of ``[study]`` are its own fields; see docs/reference/study.md.

    Bad settings raise ``InputError``. No data file is opened until a party's table is loaded.
    """

    dumped_if_set = (
        "task",
        "weight",
        "baseline",
        "min_gain",
        "coordinator",
        "trees",
        "groups",
        "as_of",
    )

    label: Name = ""
    """The column to predict. A study for ``link`` alone needs none."""
    task: TaskName = "binary"
    """Whether the label is yes or no, a number, or one of up to 50 classes."""
    positive: Value | None = None
    """The label's value that means yes, unless it is spelled like 1, yes or true."""
    shared: Names = ()
    """Columns that all parties hold. The linkage-free methods group rows by them."""
    holdout: Number = Field(0.25, ge=0, lt=1)
    """The share of the lead's people kept for evaluation. ``compare`` needs some."""
    holdout_from: Cutoff = None
    """``{ opened = 2024-01-01 }`` holds out the rows from that date on instead."""
    as_of: Name | None = None
    """The lead's date on which each row's prediction is made, for a point-in-time join."""
    evaluation: Source | None = Field(None, repr=False)
    """In a simulation with nobody in common, a joined table to score on."""
    seed: Whole = Field(0, ge=0, lt=2**63)
    """Fixes the hold-out, and in a simulation everything else that is random."""
    basis: Literal["auto", "linear", "binned"] = "auto"
    """How a number becomes terms: a spline if it is wild, always one term, or up to 8 bins."""
    ridge: AutoOrNumber = "auto"
    """The penalty on the coefficients."""
    proportions: Literal["auto", "off", "mean-map", "laplacian", "alternating"] = "auto"
    """How a partner without labels uses the lead's label proportions."""
    weight: Name | None = None
    """The lead's column of sampling weights. Linkage-free and private methods refuse it."""
    baseline: Name | None = None
    """The lead's column with the score that it uses today. It is not for multiclass."""
    groups: Annotated[Names, ONE_OR_MORE] = ()
    """The lead's columns to report results by."""
    min_gain: Number = Field(0.01, ge=0, lt=1)
    """The least deployed gain that is worth a partnership, in AUC or R²."""
    coordinator: str | None = None
    """The lead's name, if it hosts the run for two parties with no third."""
    trees: TreeSettings = TreeSettings()
    linkage: Linkage = Linkage()
    privacy: Privacy = Privacy()
    columns: dict[Name, Column] = Field(default_factory=dict)
    parties: dict[str, PartySpec]

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InputError(explain(error, _KEYS, "study")) from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a study file. The paths in it are relative to its folder."""
        path = Path(path)
        if path.is_dir():
            path /= "study.toml"
        settings = _flatten(read_toml(path, "study file", _HOW_TO_WRITE_ONE), path)
        parties = settings.get("parties")
        holders = [(settings, "evaluation")]
        if isinstance(parties, dict):
            for name, party in parties.items():
                if isinstance(party, dict):
                    party.setdefault("erased", f"{name}.erased.json")
                    holders += [(party, "data"), (party, "erased")]
        for holder, key in holders:
            if isinstance(holder.get(key), str) and holder[key].strip():
                holder[key] = path.parent.absolute() / os.path.expanduser(holder[key])  # noqa: PTH111
        with explaining(path, _KEYS):
            return cls(**settings)

    @property
    def lead(self) -> str:
        """The first party with labels; in a study for linkage alone, the first party."""
        return max(self.parties, key=lambda name: self.parties[name].labels)

    def require_label(self) -> None:
        """Only linking can do without one."""
        if not self.label:
            raise InputError(
                '[study] needs the key "label" for anything but `fedvrl link`. Add label = "..." '
                "under it, and labels = true under the party that holds that column."
            )

    @property
    def names(self) -> tuple[str, ...]:
        """The parties, the lead first and the others in the file's order."""
        return (self.lead, *(name for name in self.parties if name != self.lead))

    @property
    def holds_out(self) -> bool:
        """Whether any of the lead's rows are kept for evaluation."""
        return bool(self.holdout or self.holdout_from)

    @property
    def timed(self) -> tuple[str, ...]:
        """The partners whose rows are joined as of each of the lead's dates."""
        return tuple(name for name in self.names if self.parties[name].time)

    def party(self, name: str) -> PartySpec:
        """One party's section; an unknown name is an ``InputError``."""
        if name not in self.parties:
            raise InputError(
                f'The study has no party "{name}", only {", ".join(self.names)}.'
                + did_you_mean(name, self.names)
            )
        return self.parties[name]

    def column(self, name: str) -> Column | None:
        """A column's bounds, cuts or categories under ``[columns]``, however it is spelled."""
        usual = Column(cuts=(1, 2, 4, 8, 16)) if name == PERSON_ROWS else None
        return next((entry for entry in self._entries(name) if entry.has_type), usual)

    def missing(self, name: str) -> tuple[str, ...]:
        """The stand-ins for "unknown" that ``[columns]`` lists for a column."""
        return next((entry.missing for entry in self._entries(name) if entry.missing), ())

    def _entries(self, name: str) -> list[Column]:
        """A column's own entry, then that of the column which it is aggregated from."""
        names = filter(None, [name, *(party.source_of(name) for party in self.parties.values())])
        return [self.columns[found] for each in names if (found := find(each, self.columns))]

    def agreed(self) -> dict[str, Any]:
        """What everybody must hold alike, as JSON values: no path, ``id``, truth or renaming."""
        agreed = self.model_dump(mode="json", exclude={"evaluation", "parties"})
        agreed["parties"] = [
            {"name": name, **self.parties[name].model_dump(mode="json", include=_AGREED_OF_A_PARTY)}
            for name in self.names
        ]
        return agreed

    def digest(self) -> str:
        """SHA-256 of ``agreed()``, in hexadecimal. A file keeps its digest across releases."""
        return _hashed(self._as_digested())

    def _as_digested(self) -> dict[str, Any]:
        agreed = self.agreed()
        agreed["linkage"]["method"] = self.released_linker
        agreed["privacy"]["blind_solve"] = self.privacy.asks_for_blind_solve
        agreed["basis"] = "linear" if self.basis == "auto" else self.basis
        return agreed

    @property
    def released_linker(self) -> str:
        """What this study was linked by while Bloom filters were the default."""
        return self.linkage.method if self.linkage.names_method or self.coordinator else "clk"

    def replace(self, **changes: Any) -> Self:
        """A validated copy. A dict for ``linkage``, ``privacy`` or ``trees`` keeps the others."""
        for section in ("linkage", "privacy", "trees"):
            if isinstance(changes.get(section), Mapping):
                old = getattr(self, section)
                given = {key: value for key, value in old if key in old.model_fields_set}
                changes[section] = {**given, **changes[section]}
        return type(self)(
            **{key: value for key, value in self if key != "label" or value} | changes
        )

    def to_toml(self, folder: str | os.PathLike[str]) -> str:
        """The text of a study file to be kept in ``folder``. Defaults are left out."""

        def relative(source: Any) -> str:
            if not isinstance(source, Path):
                raise InputError("A study file cannot hold a DataFrame. Save it and give its path.")
            return Path(os.path.relpath(source, folder)).as_posix()

        own = self.model_dump(exclude_defaults=True, exclude={"evaluation", *_SECTIONS})
        if self.evaluation is not None:
            own["evaluation"] = relative(self.evaluation)
        sections = {
            "study": own,
            "linkage": self.linkage.model_dump(exclude_defaults=True)
            | ({"method": self.linkage.method} if self.linkage.names_method else {}),
            "privacy": self.privacy.model_dump(exclude_defaults=True)
            | ({"blind_solve": True} if self.privacy.asks_for_blind_solve else {}),
            "trees": self.trees.model_dump(exclude_defaults=True),
            "columns": {k: v.model_dump(exclude_defaults=True) for k, v in self.columns.items()},
        }
        for name, party in self.parties.items():
            keys = party.model_dump(exclude_defaults=True, exclude={"data"})
            sections[f"parties.{toml_key(name)}"] = {"data": relative(party.data), **keys}
        return toml_text(sections)

    @model_validator(mode="after")
    def _a_threshold_has_its_method(self) -> Self:
        if self.linkage.threshold != "auto" and self.linkage.method != self.released_linker:
            raise InputError(
                "[linkage] has a threshold and no method, which used to mean Bloom filters. To "
                'keep them, add the line method = "clk" there. For match keys, the safer default, '
                'remove threshold, or add method = "keys" if it is a share of those.'
            )
        return self

    @model_validator(mode="after")
    def _parties_can_work_together(self) -> Self:
        if not 2 <= len(self.parties) <= MAX_PARTIES:
            raise InputError(
                f"A study needs 2 to {MAX_PARTIES} parties, each a [parties.NAME] section "
                f"with its data; this one has {len(self.parties)}."
            )
        for name in self.parties:
            check_party_name(name)
        if len({fold(name) for name in self.parties}) < len(self.parties):
            raise InputError("Two parties' names differ only in letter case. Rename one.")
        holders = [name for name, party in self.parties.items() if party.labels]
        if self.label and not holders:
            raise InputError(
                f'No party has labels. Add labels = true under the one that holds "{self.label}".'
            )
        if self.positive == RARER and len(holders) > 1:
            raise InputError(
                f'positive = "{RARER}" could mean another value at each party with labels. Name it.'
            )
        if holders:
            self.require_label()
        if self.parties[self.lead].aggregate:
            raise InputError(
                f"{self.lead} is the lead, which keeps all its rows. Move aggregate to a partner."
            )
        if self.coordinator not in (None, self.lead):
            raise InputError(
                f'coordinator under [study] is "{self.coordinator}", but only the lead can host a '
                f'run. Write coordinator = "{self.lead}", or remove it to use a third organisation.'
            )
        if self.coordinator and len(self.parties) > 2:
            raise InputError(
                "coordinator under [study] is for two parties, and this study has "
                f"{len(self.parties)}. Remove it, and let a third organisation coordinate."
            )
        return self

    @model_validator(mode="after")
    def _dates_are_named_on_both_sides(self) -> Self:
        if self.lead in self.timed:
            raise InputError(
                f"{self.lead} is the lead, whose date is as_of under [study]. Move time to a "
                "partner."
            )
        if self.timed and not self.as_of:
            raise InputError(
                f'time under [parties.{self.timed[0]}] needs as_of = "COLUMN" under [study]: the '
                f"date at {self.lead} on which each row's prediction is made."
            )
        if self.as_of and not self.timed:
            raise InputError(
                'as_of under [study] needs time = "COLUMN" under each partner whose rows have a '
                "date. Without one it would keep no later row out. Add it, or remove as_of."
            )
        for name in filter(None, (self.as_of, *(party.time for party in self.parties.values()))):
            if find(name, [self.label, *self.shared, *self.linkage.identifiers]):
                raise InputError(
                    f'"{name}" dates the rows, so it cannot be the label, or be in shared or '
                    "identifiers. Remove it there."
                )
        return self

    @model_validator(mode="after")
    def _keys_suit_the_task(self) -> Self:
        if self.positive is not None and self.task != "binary":
            raise InputError(f'positive is for yes/no labels, not task = "{self.task}". Remove it.')
        if self.baseline and self.task == "multiclass":
            raise InputError("baseline is one score, and cannot rank several classes. Remove it.")
        if find(self.label, self.groups):
            raise InputError(f'The label "{self.label}" is also in groups. Remove it there.')
        named = {"label": self.label, "weight": self.weight, "baseline": self.baseline}
        for (key, name), (other, same) in combinations(named.items(), 2):
            if name and same and find(name, [same]):
                raise InputError(f'"{name}" is both {key} and {other} under [study]. Change one.')
        for key, name in named.items():
            for role, names in (("shared", self.shared), ("identifiers", self.linkage.identifiers)):
                if name and find(name, names):
                    raise InputError(f'The {key} "{name}" is also in {role}. Remove it there.')
        return self

    @model_validator(mode="after")
    def _only_partners_recode_shared_columns(self) -> Self:
        """The model then meets no recoded column, so scoring needs no map."""
        for name, party in self.parties.items():
            if party.recode and name == self.lead:
                raise InputError(
                    f"{name} is the lead, whose codes the others take. Move recode to a partner."
                )
            for column in party.recode:
                if not find(column, self.shared):
                    raise InputError(
                        f'recode under [parties.{name}] names "{column}", which is not in shared.'
                        + did_you_mean(column, self.shared)
                    )
        return self

    @model_validator(mode="after")
    def _roles_do_not_clash(self) -> Self:
        for name in self.linkage.kinds:
            if name not in self.linkage.identifiers:
                raise InputError(
                    f'kinds under [linkage] names "{name}", which is not in identifiers.'
                    + did_you_mean(name, self.linkage.identifiers)
                )
        if len({fold(name) for name in self.columns}) < len(self.columns):
            raise InputError("[columns] has two names that differ only in case. Remove one.")
        return self


def setting_digests(study: Study) -> dict[str, str]:
    """A short digest of each agreed setting, under its name. One setting is easy to guess."""
    agreed = study._as_digested()
    agreed["trees"] = study.trees.model_dump(mode="json")
    values = {"[columns]": agreed["columns"], "the parties or their order": study.names}
    sections = [("study", agreed, set(_KEYS["study"]))]
    sections += [(name, agreed[name], set(_KEYS[name])) for name in ("linkage", "privacy", "trees")]
    sections += [(f"parties.{p['name']}", p, _AGREED_OF_A_PARTY) for p in agreed["parties"]]
    for name, section, keys in sections:
        values |= {f"{key} under [{name}]": section.get(key) for key in keys - {*_SECTIONS}}
    return {name: _hashed([name, value])[:16] for name, value in values.items()}


def _hashed(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def check_party_name(name: str) -> None:
    """Party names become file names and column headers, so few characters are allowed."""
    if not _PARTY_NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a party. Use up to 40 letters, digits, _ or -, "
            "starting with a letter or digit."
        )
    if _RESERVED.fullmatch(name):
        raise InputError(f'The name "{name}" is reserved. Give the party another.')


def _flatten(document: dict[str, Any], path: Path) -> dict[str, Any]:
    """The arguments of ``Study`` from a file's sections."""
    if "draft" in document:
        raise InputError(
            f"{path} is one party's draft. Make a study of them all with `fedvrl init --merge`."
        )
    for key in document:
        if key not in ("study", *_SECTIONS):
            hint = home_of(key, _KEYS) or did_you_mean(key, ("study", *_SECTIONS))
            raise InputError(f'{path}: unknown section or key "{key}".{hint}')
    own = document.pop("study", {})
    if not isinstance(own, dict):
        raise InputError(f"{path}: study should be a section, [study].")
    for key in set(own) & set(_SECTIONS):
        raise InputError(f"{path}: {key} is a section of its own, [{key}], not a key of [study].")
    return {**own, **document}


_KEYS = {
    "study": Study.model_fields,
    "linkage": Linkage.model_fields,
    "privacy": Privacy.model_fields,
    "trees": TreeSettings.model_fields,
    "columns.NAME": Column.model_fields,
    "parties.NAME": PartySpec.model_fields,
}
