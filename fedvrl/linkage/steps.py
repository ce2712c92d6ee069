"""Linkage on identifiers as four plain functions: two for a party, two for the coordinator."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import derive_key
from fedvrl.errors import MalformedMessage, PublicInputError
from fedvrl.linkage import schema
from fedvrl.linkage.encodings import Codes, Encodings, Pairs, byte_order, repeats
from fedvrl.linkage.linker import COSINE
from fedvrl.linkage.links import Links, assemble
from fedvrl.linkage.registry import find_linker
from fedvrl.linkage.settings import LinkSettings
from fedvrl.messages.linkage import EncodedRows, IdentifierProfiles
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable


def check_study(study: Study, *, within_classes: bool = False) -> None:
    """Raise an ``InputError`` if the study lacks what its linkage needs."""
    if study.linkage.method != COSINE:
        find_linker(study.linkage.method)
        if not study.linkage.identifiers:
            raise PublicInputError(
                "There is nothing to link on. Name the columns that tell people apart as "
                'identifiers = [...] under [linkage]. If there are none, set method = "cosine" '
                "there to link on the shared columns, or train with the method rados."
            )
    elif not study.shared:
        raise PublicInputError(
            "cosine links on the shared columns, and there are none. Name them as shared = [...] "
            "under [study]."
        )
    without = [name for name in study.names if not study.parties[name].labels]
    if within_classes and without:
        raise PublicInputError(
            f"linked-labels needs labels at every party, and {without[0]} has none. Set "
            f"labels = true under [parties.{without[0]}] if it has them, or use the method linked."
        )


def given_threshold(study: Study, settings: LinkSettings) -> float | None:
    """None to find one. A lone code must be equal, since its neighbour is somebody else."""
    if study.linkage.threshold != "auto":
        return float(study.linkage.threshold)
    kinds = [identifier.kind for identifier in settings.identifiers]
    return 1.0 if settings.method == "clk" and kinds == ["code"] else None


def describe(table: PartyTable, study: Study) -> IdentifierProfiles:
    """A party's first step."""
    return IdentifierProfiles(
        profiles=tuple(
            schema.describe(table.identifiers[column], study.linkage.kinds.get(column))
            for column in study.linkage.identifiers
        )
    )


def agree(
    study: Study, described: Mapping[str, IdentifierProfiles], *, new_rows: bool = False
) -> tuple[LinkSettings, list[str]]:
    """The coordinator's first step: the settings for all, and warnings.

    ``new_rows`` is for scoring with a model that was trained without linkage. The lead's rows may
    then be very few, so they decide nothing but how its dates are read.
    """
    columns = study.linkage.identifiers
    for name, reply in described.items():
        if len(reply.profiles) != len(columns):
            raise MalformedMessage(f"{name} did not describe each of the study's identifiers.")
    profiles = {name: reply.profiles for name, reply in described.items()}
    if new_rows:
        profiles[study.lead] = tuple(
            theirs.model_copy(update={"orders": ours.orders, "century": ours.century})
            for ours, theirs in zip(profiles[study.lead], profiles[study.names[1]], strict=True)
        )
    identifiers, warnings = schema.agree(columns, profiles)
    settings = LinkSettings(method=study.linkage.method, identifiers=identifiers)
    if study.linkage.threshold == "auto" and given_threshold(study, settings):
        warnings.append(
            f'"{identifiers[0].column}" is the only identifier and is a code, so only equal values '
            'are linked. method = "exact" under [linkage] does that and discloses less.'
        )
    return (for_new_rows(settings, study) if new_rows else settings), warnings


def for_new_rows(settings: LinkSettings, study: Study) -> LinkSettings:
    """Settings that link each of the lead's rows on its own, with no training to go by."""
    given = given_threshold(study, settings)
    calibration = {} if given is None else {"threshold": given}
    return settings.model_copy(update={"calibrations": dict.fromkeys(study.names[1:], calibration)})


def encode(
    table: PartyTable, settings: LinkSettings, key: bytes, *, within_classes: bool
) -> EncodedRows:
    """A party's second step."""
    linker, identifiers = find_linker(settings.method), settings.identifiers
    for identifier in identifiers:
        if identifier.column not in table.identifiers:
            raise PublicInputError(
                f'The model links on "{identifier.column}", which is not among the identifiers '
                "under [linkage]. Use the study that it was trained with."
            )
    with progress.step(f"Encoding {table.name}'s identifiers"):
        columns = [
            schema.standardise(table.identifiers[i.column], i, table.name) for i in identifiers
        ]
        if not (identifiers and len(table)):
            encoded = Encodings(
                np.zeros((len(table), linker.words), np.uint64), np.arange(len(table))
            )
        elif settings.calibrations and settings.calibrations.get(table.name) != {}:
            # Duplicates matter only where a threshold is still to be found.
            encoded = Encodings(linker.encode(columns, identifiers, key), np.arange(len(table)))
        else:
            encoded = linker.encode_people(columns, identifiers, key)
    return for_sending(table, encoded, key, within_classes=within_classes)


def for_sending(
    table: PartyTable, encoded: Encodings, key: bytes, *, within_classes: bool
) -> EncodedRows:
    """Add what the coordinator needs to break ties, and the labels if it links within classes."""
    if within_classes and table.labels is None:
        raise PublicInputError(f"linked-labels needs labels, and {table.name} has none.")
    return EncodedRows(
        codes=encoded.codes,
        people=encoded.people,
        ranks=_ranks(table, encoded.codes, key),
        classes=np.asarray(table.labels, np.int64) if within_classes else None,
    )


def match(
    study: Study,
    settings: LinkSettings,
    files: Mapping[str, EncodedRows],
    warnings: Sequence[str] = (),
) -> Links:
    """The coordinator's second step. With a training's ``settings`` it links new rows."""
    linker = find_linker(settings.method)
    for name, file in files.items():
        if file.codes.shape[1] != linker.words:
            raise MalformedMessage(f"{name} sent encodings of the wrong length.")

    def match_partner(name: str, lead: Encodings, partner: Encodings) -> Pairs:
        if not settings.calibrations:
            return linker.match(lead, partner, given_threshold(study, settings))
        if name not in settings.calibrations:
            raise PublicInputError(
                f"The model was trained without {name}. Use the study that it was trained with."
            )
        return linker.match_new(lead, partner, settings.calibrations[name])

    with progress.step("Linking"):
        return assemble(files, match_partner, settings, warnings)


def _ranks(table: PartyTable, codes: Codes, key: bytes) -> Int64s:
    """Number the rows that share an encoding, by a keyed hash of their ids.

    A shuffle does not change that order. Each party has a hash of its own, so the order says
    nothing about who is who even where the parties have the same ids.
    """
    order = byte_order(codes)
    later = repeats(codes[order])
    tied = later | np.roll(later, -1)
    rows, starts = order[tied], ~later[tied]
    key = derive_key(key, f"ties/{table.name}")
    lots = b"".join(
        hashlib.blake2s(str(id_).encode(), key=key, digest_size=8).digest()
        for id_ in table.ids[rows]
    )
    groups = np.cumsum(starts) - 1
    ranks = np.zeros(len(codes), np.int64)
    drawn = rows[np.lexsort((np.frombuffer(lots, "<u8"), groups))]
    ranks[drawn] = np.arange(len(rows)) - np.flatnonzero(starts)[groups]
    return ranks
