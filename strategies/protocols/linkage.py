"""The coordinator's side of linkage. It learns the encodings, and which of them match."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count as numbers

import numpy as np

from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.crypto.curve import POINT_BYTES, Digests
from fedvrl.crypto.paillier import arithmetic as paillier
from fedvrl.crypto.paillier.keypair import PublicKey
from fedvrl.errors import MalformedMessage
from fedvrl.linkage import cosine, steps
from fedvrl.linkage.as_of import strangers_of_a_month
from fedvrl.linkage.encodings import Decoys, EncodedRows
from fedvrl.linkage.identifiers import FORMAT, Format, LinkSettings
from fedvrl.linkage.linker import LinkProtocol, find_linker
from fedvrl.linkage.links import Links, Sifted
from fedvrl.linkage.pieces import EncodedPiece, InPieces
from fedvrl.linkage.sifting import Sifting
from fedvrl.messages.linkage import (
    AcceptCalendars,
    BlindKeys,
    DecryptCosines,
    DescribeIdentifiers,
    EncodeIdentifiers,
    EncryptedCosines,
    EncryptedVectors,
    EncryptVectors,
    MultiplyVectors,
    ProposeKeys,
    ReblindKeys,
    ReblindPiece,
    SealCalendar,
    SendBlindedKeys,
    SendEncodings,
)
from fedvrl.messages.steps import R, Step
from fedvrl.methods import Need
from strategies.protocols.opening import publish_keys
from strategies.rounds import Protocol, Run, ask, ask_all, ask_one, together

_NOT_ANNOUNCED = "The match keys are not those of the people announced."


def link(
    run: Run,
    *,
    settings: LinkSettings | None = None,
    new_rows: bool = False,
    format: Format = FORMAT,
) -> Protocol[Links]:
    """Link by the linker's protocol. It may run ``together`` with ``share_secret``, after it.

    With a training's ``settings``, or with ``new_rows``, each of the lead's rows is linked on its
    own. ``settings`` save a round on identifiers, so the parties must have their keys beforehand.
    Without them, new rows are linked in the model's ``format``.
    """
    steps.check_study(run.study)
    if find_linker(run.study.linkage.method).protocol is LinkProtocol.COSINES:
        links = yield from _by_cosines(run, settings, new_rows)
    else:
        links = yield from _by_encodings(run, settings, new_rows, format)
    return links if run.any_partner else links.complete()


def _by_encodings(
    run: Run, settings: LinkSettings | None, new_rows: bool, format: Format
) -> Protocol[Links]:
    """Two rounds: the parties describe their identifiers, and then encode them as agreed."""
    warnings: list[str] = []
    if settings is None:
        described = yield from ask_all(run, DescribeIdentifiers(format=format))
        settings, warnings = steps.agree(run.study, described, new_rows=new_rows, format=format)
    if settings.method != run.study.linkage.method:  # a stored model's, from an earlier default
        run.facts["linker"] = settings.method
    yield from share_calendars(run)
    files = yield from ask_all(run, EncodeIdentifiers(settings=settings))
    _check_classes(run, files)
    sifted = yield from _sifted(run, settings, files)
    if not sifted:
        files = yield from _made_whole(files)
    links = steps.match(run.study, settings, files, warnings, sifted)
    if set(links.snapshots) != set(run.study.timed):
        raise MalformedMessage("The partners that sent snapshots are not those with time.")
    run.snapshots = links.snapshots
    return links


def _sifted(
    run: Run, settings: LinkSettings, files: Mapping[str, EncodedRows]
) -> Protocol[dict[str, Sifted]]:
    """Of the partners that send in pieces, the rows that may link; unless all are needed."""
    for name, file in files.items():
        steps.require_fitting(name, file, settings)
    if files[run.lead].later:
        raise MalformedMessage(f"{run.lead} did not send its encodings.")
    large = [name for name, file in files.items() if file.later]
    if not (large and (sieve := steps.sieve_of(files[run.lead], settings))):
        return {}
    sifting = {name: Sifting(sieve, files[name]) for name in large}
    yield from receive(files, lambda name, piece: sifting[name].add(piece))
    return {name: own.result() for name, own in sifting.items()}


def _made_whole(files: Mapping[str, EncodedRows]) -> Protocol[dict[str, EncodedRows]]:
    """The ``files`` with all their entries, which take more rounds if a partner is large."""
    pieces: dict[str, list[EncodedRows]] = {name: [] for name in files}
    yield from receive(files, lambda name, piece: pieces[name].append(piece))
    return {name: InPieces(file, pieces.pop(name)).whole() for name, file in files.items()}


def receive(
    files: Mapping[str, EncodedRows], take: Callable[[str, EncodedRows], None]
) -> Protocol[None]:
    left = {name: file.later for name, file in files.items()}

    def checked(name: str, sent: EncodedPiece) -> int:
        take(name, piece := sent.after(files[name], left[name], name))
        return len(piece.codes)

    return in_pieces("Receiving the encodings", left, SendEncodings, checked)


def in_pieces(
    doing: str, left: dict[str, int], step: Callable[..., Step[R]], take: Callable[[str, R], int]
) -> Protocol[None]:
    """A round for each piece of the largest partner. ``left`` counts down the rows of each.

    ``take`` gives the number of rows in a piece.
    """
    if not any(left.values()):
        return
    with progress.step(doing, sum(left.values())) as advance:
        for number in numbers():
            if not (due := [name for name, rows in left.items() if rows]):
                return
            sent = yield from ask(dict.fromkeys(due, step(piece=number)))
            for name in due:
                if not 0 < (rows := take(name, sent.pop(name))) <= left[name]:
                    raise MalformedMessage(f"{name} sent a piece of the wrong size.")
                left[name] -= rows
                advance(rows)


def share_calendars(run: Run) -> Protocol[None]:
    """Under ``as_of``, two rounds once the partners have the run secret. Nothing goes to them."""
    if sealed := (yield from ask(dict.fromkeys(run.study.timed, SealCalendar()))):
        yield from ask_one(run.lead, AcceptCalendars(sealed=sealed))


def _by_cosines(run: Run, settings: LinkSettings | None, new_rows: bool) -> Protocol[Links]:
    """Three rounds: the lead encrypts, each partner multiplies, the lead decrypts under a mask."""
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
    _check_classes(run, files)
    opened = yield from together(*(_open(run, key, ours.count, *item) for item in theirs.items()))
    products = dict(zip(theirs, opened, strict=True))
    return cosine.match(
        run.study, ours.scales, files, products, new_rows=new_rows or bool(settings)
    )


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
    residues = paillier.residues_from_bytes(key, opened, len(masks))
    return packing.unpack(paillier.unmask(key, residues, masks)).astype(np.int64).T


def _check_groups(party: str, reply: EncryptedVectors | EncryptedCosines) -> None:
    codes = reply.rows.codes
    numbered = reply.count <= cosine.MAX_VECTORS and codes.shape[1] == 1
    if not (numbered and np.array_equal(np.unique(codes), np.arange(1, reply.count + 1))):
        raise MalformedMessage(f"{party}'s rows do not match the vectors that it announced.")


def _check_classes(run: Run, files: Mapping[str, EncodedRows]) -> None:
    for party, file in files.items():
        if (file.classes is not None) != (Need.CLASSES in run.method.needs):
            raise MalformedMessage(f"{party}'s encodings are not for a run of this method.")


# Between two parties, the lead matches rows that it cannot recognise.


@dataclass(frozen=True)
class Matched:
    """``links`` are between places in two lists of people that the partner has shuffled."""

    links: Links
    rows: dict[str, int]
    people: dict[str, int]


def agree_on_keys(
    run: Run, *, new_rows: bool = False, format: Format = FORMAT
) -> Protocol[LinkSettings]:
    steps.check_study(run.study)
    described = yield from ask_all(run, ProposeKeys(format=format))
    settings, warnings = steps.agree(run.study, described, new_rows=new_rows, format=format)
    run.warn(*warnings)
    return settings


def match_blindly(run: Run) -> Protocol[Matched]:
    """Three rounds. Each party blinds its own keys, and then the other's.

    A large partner's take a round more for each piece, and only those that may link are kept.
    """
    lead, partner = run.names
    settings = yield from agree_on_keys(run)
    yield from share_calendars(run)
    once = yield from ask_all(run, BlindKeys(settings=settings))
    other = {lead: partner, partner: lead}
    blinded = {name: ReblindKeys(points=own.points, later=own.later) for name, own in once.items()}
    twice = yield from ask({name: blinded[of] for name, of in other.items()})
    files = {name: (twice[other[name]], once[name].strangers) for name in other}
    if any(len(files[name][0]) + once[name].later != once[name].people for name in other):
        raise MalformedMessage(_NOT_ANNOUNCED)
    if once[partner].later:
        links = yield from _match_pieces(run, settings, files, once[partner].later)
    else:
        links = match_words(run, settings, files)
    return Matched(links, {n: once[n].rows for n in other}, {n: once[n].people for n in other})


def _match_pieces(
    run: Run, settings: LinkSettings, files: Mapping[str, tuple[Digests, Decoys]], left: int
) -> Protocol[Links]:
    """The partner blinds each piece while the lead blinds the one before."""
    lead, partner = run.names
    encoded = _both_encoded(run, files, left)
    if (sieve := steps.sieve_of(encoded[lead], settings)) is None:
        raise MalformedMessage(_NOT_ANNOUNCED)
    sifting = Sifting(sieve, encoded[partner])
    sifting.add(encoded[partner])
    row_bytes = POINT_BYTES * encoded[partner].codes.shape[1]
    with progress.step(f"Matching {partner}'s keys", left) as advance:
        points = yield from ask_one(partner, SendBlindedKeys(piece=0))
        for number in numbers():
            if not 0 < (rows := len(points) // row_bytes) <= left:
                raise MalformedMessage(_NOT_ANNOUNCED)
            left -= rows
            words, sent = yield from together(
                ask_one(lead, ReblindPiece(piece=number, points=points)),
                ask({partner: SendBlindedKeys(piece=number + 1)} if left else {}),
            )
            sifting.add(_encoded(words, (), 1))
            advance(rows)
            if not left:
                break
            points = sent[partner]
    return steps.match(run.study, settings, encoded, sifted={partner: sifting.result()})


def match_words(
    run: Run, settings: LinkSettings, files: Mapping[str, tuple[Digests, Decoys]]
) -> Links:
    """Link as a third organisation would, from each party's words and count of strangers."""
    return steps.match(run.study, settings, _both_encoded(run, files))


def _both_encoded(
    run: Run, files: Mapping[str, tuple[Digests, Decoys]], later: int = 0
) -> dict[str, EncodedRows]:
    theirs, alike = files[run.names[1]]
    each = _snapshots_a_person(run, len(theirs) + later, alike)
    return {name: _encoded(words, alike, each) for name, (words, alike) in files.items()}


def as_encodings(run: Run, words: Digests, strangers: Decoys, rows: int = 0) -> EncodedRows:
    """One party's blinded match keys, as a third organisation would have been sent them.

    They may be the first piece of so many ``rows``.
    """
    return _encoded(words, strangers, _snapshots_a_person(run, rows or len(words), strangers))


def _snapshots_a_person(run: Run, rows: int, alike: Decoys) -> float:
    return rows / alike[0].people if run.study.as_of and alike and alike[0].people else 1


def _encoded(words: Digests, strangers: Decoys, snapshots_a_person: float) -> EncodedRows:
    return EncodedRows(
        codes=words,
        people=np.arange(len(words)),
        ranks=np.zeros(len(words), np.int64),
        strangers=strangers_of_a_month(strangers, snapshots_a_person),
    )
