"""The coordinator's side of linkage. It learns the encodings, and which of them match."""

from collections.abc import Mapping

import numpy as np

from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.crypto.paillier import arithmetic as paillier
from fedvrl.crypto.paillier.keys import PublicKey
from fedvrl.errors import MalformedMessage
from fedvrl.linkage import cosine, steps
from fedvrl.linkage.identifiers import FORMAT, Format, LinkSettings
from fedvrl.linkage.linker import COSINE
from fedvrl.linkage.links import Links
from fedvrl.messages.linkage import (
    DecryptCosines,
    DescribeIdentifiers,
    EncodedRows,
    EncodeIdentifiers,
    EncryptedCosines,
    EncryptedVectors,
    EncryptVectors,
    MultiplyVectors,
)
from strategies.protocols.paillier_keys import publish_keys
from strategies.rounds import Protocol, Run, ask, ask_all, ask_one, together


def link(
    run: Run,
    *,
    within_classes: bool = False,
    settings: LinkSettings | None = None,
    new_rows: bool = False,
    format: Format | None = None,
) -> Protocol[Links]:
    """Two rounds, or three for ``cosine``. It may run ``together`` with ``share_secret``, after it.

    With a training's ``settings``, or with ``new_rows``, each of the lead's rows is linked on its
    own. ``settings`` save a round on identifiers, so the parties must have their keys beforehand.
    Without them, new rows are linked in the model's ``format``, which is 1 unless it says more.
    """
    steps.check_study(run.study, within_classes=within_classes)
    if run.study.linkage.method == COSINE:
        return (yield from _by_cosine(run, within_classes, settings, new_rows))
    warnings: list[str] = []
    if settings is None:
        format = format or (1 if new_rows else FORMAT)
        described = yield from ask_all(run, DescribeIdentifiers(format=format))
        settings, warnings = steps.agree(run.study, described, new_rows=new_rows, format=format)
    files = yield from ask_all(run, EncodeIdentifiers(settings=settings))
    _check_classes(files, within_classes)
    return steps.match(run.study, settings, files, warnings)


def _by_cosine(
    run: Run, within_classes: bool, settings: LinkSettings | None, new_rows: bool
) -> Protocol[Links]:
    """The lead encrypts, each partner multiplies, and the lead decrypts under a mask."""
    keys, ours = yield from together(
        publish_keys(run, "cosine", [run.lead]),
        ask_one(run.lead, EncryptVectors(scales=settings.scales if settings else None)),
    )
    key, published = keys.public[run.lead], keys.published[run.lead]
    _check_groups(run.lead, ours)
    request = MultiplyVectors(
        key=published, scales=ours.scales, count=ours.count, ciphertexts=ours.ciphertexts
    )
    theirs = yield from ask(dict.fromkeys(run.names[1:], request))
    files = {run.lead: ours.rows} | {name: reply.rows for name, reply in theirs.items()}
    _check_classes(files, within_classes)
    opened = yield from together(*(_open(run, key, ours.count, *item) for item in theirs.items()))
    settings = settings or cosine.settings_for(run.study, ours.scales, new_rows=new_rows)
    return cosine.match(run.study, settings, files, dict(zip(theirs, opened, strict=True)))


def _open(
    run: Run, key: PublicKey, count: int, partner: str, reply: EncryptedCosines
) -> Protocol[Int64s]:
    """The dot products, as (the lead's ``count`` vectors, the partner's)."""
    _check_groups(partner, reply)
    if not (count and reply.count):
        return np.zeros((count, reply.count), np.int64)
    packing = cosine.packing(count, key.bits)
    products = paillier.ciphertexts_from_bytes(
        key, reply.ciphertexts, (reply.count, packing.plaintexts)
    )
    with progress.step("Masking the cosines"):
        masked, masks = paillier.mask(key, products)
    request = DecryptCosines(partner=partner, count=reply.count, ciphertexts=masked.tobytes())
    opened = yield from ask_one(run.lead, request)
    residues = paillier.residues_from_bytes(key, opened.residues, len(masks))
    return packing.unpack(paillier.unmask(key, residues, masks)).astype(np.int64).T


def _check_groups(party: str, reply: EncryptedVectors | EncryptedCosines) -> None:
    codes = reply.rows.codes
    numbered = reply.count <= cosine.MAX_VECTORS and codes.shape[1] == 1
    if not (numbered and np.array_equal(np.unique(codes), np.arange(1, reply.count + 1))):
        raise MalformedMessage(f"{party}'s rows do not match the vectors that it announced.")


def _check_classes(files: Mapping[str, EncodedRows], within_classes: bool) -> None:
    for party, file in files.items():
        if (file.classes is not None) != within_classes:
            raise MalformedMessage(f"{party}'s encodings are not for a run of this method.")
