"""Linkage by encodings as plain functions: describe, agree and match.

Between the last two, each party encodes its rows (:mod:`fedvrl.linkage.sending`).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedvrl import progress
from fedvrl.errors import MalformedMessage, PublicInputError
from fedvrl.linkage import schema
from fedvrl.linkage.as_of import without_snapshots
from fedvrl.linkage.encodings import EncodedRows, Encodings, Pairs
from fedvrl.linkage.format1 import preparation
from fedvrl.linkage.identifiers import FORMAT, Format, Identifier, LinkSettings, Profile
from fedvrl.linkage.key_plan import keys_a_row
from fedvrl.linkage.linker import Linker, can_link, find_linker, linker_name
from fedvrl.linkage.links import Links, Sifted, assemble, cautions
from fedvrl.linkage.pieces import is_plain
from fedvrl.linkage.relatives import personal_column
from fedvrl.linkage.sending import fitted_linker, must_agree, prepare, words_of
from fedvrl.linkage.sifting import Sieve, sift
from fedvrl.study import Study
from fedvrl.tables.batches import Table

TRAINED_WITHOUT = "The model was trained without {}. Use the study that it was trained with."

_WORTH_SIFTING = 1 << 20
_HOW_WRITTEN = ("orders", "century", "epochs", "years", "counts", "several")


def check_study(study: Study, *, within_classes: bool = False, private: bool = False) -> None:
    """Raise an ``InputError`` if the study lacks what its linkage needs."""
    linker = find_linker(study.linkage.method)
    if private and linker.reads_features:
        raise PublicInputError(
            "dp-linked needs identifiers under [linkage]: links that are made on the shared "
            "columns would show their values without noise.",
            code="linker",
        )
    if study.as_of and linker.reads_features:
        raise PublicInputError(
            f'method = "{study.linkage.method}" under [linkage] links on the shared columns, which '
            "change with time, so it cannot honour as_of. Name identifiers there, and set "
            'method = "keys".',
            code="as-of",
        )
    if not can_link(study):
        raise PublicInputError(linker.nothing_to_link_on, code="nothing-to-link-on")
    without = [name for name in study.names if not study.parties[name].labels]
    if within_classes and without:
        raise PublicInputError(
            f"linked-labels needs labels at every party, and {without[0]} has none. Set "
            f"labels = true under [parties.{without[0]}] if it has them, or use the method linked.",
            code="labels",
        )


def given_threshold(study: Study, settings: LinkSettings) -> float | None:
    """The study's threshold or the linker's; None to find one."""
    if study.linkage.threshold != "auto":
        return float(study.linkage.threshold)
    return find_linker(settings.method).fixed_threshold(settings.identifiers)


def describe(rows: Table, study: Study, format: Format = FORMAT) -> tuple[Profile, ...]:
    """A party's first step: a profile of each identifier, with the parts that it proposes."""
    linkage = study.linkage
    rows = without_snapshots(rows)
    table = rows.sample if format == FORMAT else rows.in_memory()
    profiles = preparation(format).describe(table, linkage)
    if len(rows.sample) < len(rows) and format == FORMAT:
        profiles = [own.model_copy(update={"size": round(np.log2(len(rows)))}) for own in profiles]
    linker = find_linker(linker_name(study, format))
    if linker.proposes and table.name == study.names[1] and len(table):
        own = schema.agree(linkage, {table.name: profiles})[0]
        columns = prepare(table, LinkSettings(method=linkage.method, identifiers=own)).columns
        proposed = linker.propose(columns, _with_keys(own, study, format))
        parts = dict(zip([i.column for i in own], proposed, strict=True))
        profiles = [
            profile.model_copy(update={"parts": parts.get(column, ())})
            for column, profile in zip(linkage.identifiers, profiles, strict=True)
        ]
    return tuple(profiles)


def agree(
    study: Study,
    described: Mapping[str, tuple[Profile, ...]],
    *,
    new_rows: bool = False,
    format: Format = FORMAT,
) -> tuple[LinkSettings, list[str]]:
    """The coordinator's first step: the settings for all, and warnings.

    ``new_rows`` is for scoring with a model that was trained without linkage. The lead's rows may
    then be very few, so they decide nothing but how its dates and lists are read.
    """
    columns = study.linkage.identifiers
    for name, own in described.items():
        if len(own) != len(columns):
            raise MalformedMessage(f"{name} did not describe each of the study's identifiers.")
    profiles = dict(described)
    if new_rows:
        profiles[study.lead] = tuple(
            theirs.model_copy(update={key: getattr(ours, key) for key in _HOW_WRITTEN})
            for ours, theirs in zip(profiles[study.lead], profiles[study.names[1]], strict=True)
        )
    identifiers, warnings = preparation(format).agree(study.linkage, profiles)
    method = linker_name(study, format)
    if identifiers:
        proposed = {c: p.parts for c, p in zip(columns, profiles[study.names[1]], strict=True)}
        linker = find_linker(method)
        for column in (i.column for i in identifiers if i.several > 1 and not linker.links_lists):
            problem = (
                f'"{column}" holds lists, and {method} links on their first values only. '
                'To link on all of them, set method = "keys" under [linkage].'
            )
            if all(i.kind in ("code", "phone", "email") for i in identifiers):
                raise PublicInputError(problem)
            warnings.append(problem)
        identifiers = _with_keys(identifiers, study, format) if linker.proposes else identifiers
        identifiers = linker.planned(identifiers, proposed)
    lead = study.lead if any(i.personal for i in identifiers) else ""
    settings = LinkSettings(format=format, method=method, lead=lead, identifiers=identifiers)
    if study.linkage.threshold == "auto" and given_threshold(study, settings):
        warnings.append(
            f'"{identifiers[0].column}" is the only identifier, and one that is nearly the same is '
            'somebody else\'s, so only equal values are linked. method = "exact" under [linkage] '
            "does that and discloses less."
        )
    return (for_new_rows(settings, study) if new_rows else settings), warnings


def _with_keys(
    identifiers: Sequence[Identifier], study: Study, format: Format
) -> tuple[Identifier, ...]:
    """With the most match keys that a row may send. Earlier formats have fixed keys."""
    if format < 3:
        return tuple(identifiers)
    two, personal = bool(study.coordinator), personal_column(identifiers)
    return tuple(
        i.model_copy(
            update={
                "keys": keys_a_row(2**i.size, two, text=i.free_text),
                "personal": i.column == personal,
            }
        )
        for i in identifiers
    )


def for_new_rows(settings: LinkSettings, study: Study) -> LinkSettings:
    """Settings that link each of the lead's rows on its own, with no training to go by."""
    given = given_threshold(study, settings)
    calibration = {} if given is None else {"threshold": given}
    guarded = {"all_guarded": any(i.personal for i in settings.identifiers)}
    identifiers = tuple(i.model_copy(update=guarded) for i in settings.identifiers)
    calibrations = dict.fromkeys(study.names[1:], calibration)
    return settings.model_copy(update={"identifiers": identifiers, "calibrations": calibrations})


def match(
    study: Study,
    settings: LinkSettings,
    files: Mapping[str, EncodedRows],
    warnings: Sequence[str] = (),
    sifted: Mapping[str, Sifted] | None = None,
) -> Links:
    """The coordinator's second step. With a training's ``settings`` it links new rows.

    The partners that came in pieces have been ``sifted`` already.
    """
    sifted, (lead, *partners) = dict(sifted or {}), files
    for name, file in files.items():
        require_fitting(name, file, settings)
    with progress.step("Linking"):
        large = (name for name in partners if files[name].codes.size > _WORTH_SIFTING)
        whole = [name for name in large if is_plain(files[name])]
        if whole and not settings.calibrations and (sieve := sieve_of(files[lead], settings)):
            sifted |= {name: sift(sieve, files[name], [files[name]]) for name in whole}
            del sieve
        linkers = dict.fromkeys(files, fitted_linker(settings))
        return match_with(linkers, study, settings, files, warnings, sifted)


def sieve_of(lead: EncodedRows, settings: LinkSettings) -> Sieve | None:
    """None if the linker needs all of a partner's rows."""
    linker, usable = fitted_linker(settings), lead.codes.any(axis=1)
    if not (linker.sifts and usable.any()):
        return None
    return Sieve(*linker.sifted_by(lead.codes[usable], new=bool(settings.calibrations)))


def require_fitting(name: str, file: EncodedRows, settings: LinkSettings) -> None:
    guards = 0 if file.guards is None else file.guards.shape[1]
    if (file.codes.shape[1], guards) != (words_of(settings, name), len(must_agree(settings))):
        raise MalformedMessage(f"{name} sent encodings of the wrong length.")


def match_with(
    linkers: Mapping[str, Linker],
    study: Study,
    settings: LinkSettings,
    files: Mapping[str, EncodedRows],
    warnings: Sequence[str] = (),
    sifted: Mapping[str, Sifted] | None = None,
) -> Links:
    """Match each partner's file by its linker, and add what a user should know of the links."""

    def match_partner(name: str, lead: Encodings, partner: Encodings) -> Pairs:
        if not settings.calibrations:
            return linkers[name].match(lead, partner, given_threshold(study, settings))
        if name not in settings.calibrations:
            raise PublicInputError(TRAINED_WITHOUT.format(name))
        return linkers[name].match_new(lead, partner, settings.calibrations[name])

    links = replace(
        assemble(files, match_partner, settings, sifted or {}), warnings=tuple(warnings)
    )
    return with_cautions(links, study, is_training=not settings.calibrations)


def with_cautions(links: Links, study: Study, *, is_training: bool = False) -> Links:
    found = cautions(links, is_training=is_training)
    if links.settings.method != study.linkage.method:
        found.append(
            "The model links by Bloom filters, as it was trained to, and they can show the "
            "coordinator people's names. Train it again to link by match keys."
        )
    return replace(links, warnings=(*links.warnings, *found))
