"""A file is worked on in pieces. Stored models link by its keys, so no piece may change them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks import linkage_cases as cases
from fedvrl.errors import MalformedMessage, RunError
from fedvrl.linkage import candidates, pieces, relatives, row_keys, sending, sifting, steps, tokens
from fedvrl.linkage.encodings import Strangers, byte_order
from fedvrl.linkage.filing import Filed
from fedvrl.linkage.identifiers import most_values
from fedvrl.linkage.key_matching import Shared, one_to_one, repeats
from fedvrl.linkage.key_parts import ColumnParts, mixed, whole_rows
from fedvrl.linkage.key_plan import needed_bits
from fedvrl.messages.linkage import SendEncodings
from simulations.federation import Federation, load_tables
from strategies.rounds import ask_one
from strategies.scoring import ScoringStrategy
from tests.linkage.test_protocol import Linking
from tests.scoring.trained import trained

NAMES = ["given_name", "surname", "date_of_birth"]


def plain_repeats(words):
    """Which words occur again, the flat places of those that occur twice, and how many thrice."""
    flat = words.ravel()
    _, index, counts = np.unique(flat, return_inverse=True, return_counts=True)
    times = counts[index] * (flat > 0)
    twice = np.flatnonzero(times == 2)
    twice = twice[np.argsort(flat[twice], kind="stable")].reshape(-1, 2).T
    return times.reshape(words.shape) > 1, twice, np.sum(times == 3) // 3


def guards_of(columns, identifiers):
    at = (guards := relatives.Guards(identifiers)).column
    return guards, guards.table(ColumnParts(columns[at], identifiers[at]).hashes)


def plain_candidates(columns, identifiers, held, needed):
    """All the candidates of all the rows at once, for each of a list's values in ``held``."""
    shape = len(held[0][0]), len(identifiers[0].parts), len(held)
    words, bits = np.zeros(shape, np.uint64), np.zeros((2, *shape), np.float32)
    for column, (cells, identifier) in enumerate(zip(columns, identifiers, strict=True)):
        parts, values = ColumnParts(cells, identifier), np.array([own[column] for own in held]).T
        for name in set(identifier.parts) - {""}:
            hashes, keys = parts.hashes(name), np.array(identifier.parts) == name
            words[:, keys] += hashes[values][:, None]
            bits[:, :, keys] += parts.rarity(hashes)[:, values][:, :, None]
    if relatives.spare_count(identifiers):
        (guards, table), each = guards_of(columns, identifiers), most_values(identifiers)
        for n, own in enumerate(held):
            places = guards.places[::each]
            words[:, places // each, n] += table[
                guards.choices[places], own[guards.column][:, None]
            ]
    words *= bits[1] >= needed
    for n in range(1, len(held)):
        words[..., n] *= (words[..., :n] != words[..., n, None]).all(axis=2)
    return words.reshape(len(words), -1), ((bits[0] >= needed) & (words > 0)).reshape(
        len(words), -1
    )


def plain_choice(words, rare, keys, people):
    (again, twice, thrice), width = plain_repeats(words), words.shape[1]
    usable, (sent, places) = rare & ~again, np.zeros((2, len(words), keys), np.uint64)
    for row, own in enumerate(usable):
        first = np.flatnonzero(own)[:keys]
        sent[row, : len(first)], places[row, : len(first)] = words[row, first], first
    early = usable.copy()
    early.ravel()[twice] = True
    holders = twice // max(1, width)
    kept = (early.cumsum(axis=1) <= keys).ravel()[twice].all(axis=0) & (holders[0] != holders[1])
    decoys, lots = Shared.of(*holders[:, kept]), words.max(axis=1, initial=0)
    share = np.exp(-2 * thrice / max(1, len(kept)))
    lots, pairs = mixed(lots[decoys.left] + lots[decoys.right]) / 2.0**64, np.zeros(keys + 1)
    for turn in range(4):
        counts = one_to_one(decoys.take((lots + turn / 4) % 1 <= share), 0).counts
        pairs += np.bincount(counts, minlength=keys + 1) / 4
    return sent, places.astype(int), Strangers(people=people, pairs=tuple(pairs.tolist()))


def plain_keys(columns, identifiers, lead):
    keys, whole = identifiers[0].keys, whole_rows(columns, identifiers)
    people = int(np.count_nonzero(whole))
    if identifiers[0].free_text:
        words = row_keys._of_text(columns[0], identifiers)
        sent, _, *strangers = plain_choice(words, words > 0, keys - keys // 3, people)
        sent = np.pad(sent, ((0, 0), (0, keys // 3)))
    else:
        held = [[cells.nth(n) for cells in columns] for n in range(most_values(identifiers))]
        own = plain_candidates(columns, identifiers, held, needed_bits(people))
        sent, places, *strangers = plain_choice(*own, keys, people)
        spares = np.zeros((len(sent), relatives.spare_count(identifiers)), np.uint64)
        guards, table = guards_of(columns, identifiers) if spares.size else (None, None)
        for row in range(len(sent) if guards else 0):
            at = np.flatnonzero(np.isin(places[row], guards.places) & (sent[row] > 0))
            at, value = at[: spares.shape[1]], columns[guards.column].index[row]
            own = guards.spares(table, sent[row, at], places[row, at], value, lead=lead)
            spares[row, : len(at)] = own
        sent = np.hstack([sent, spares * ~plain_repeats(spares)[0]])
        rng, order = np.random.default_rng(0), np.argsort(whole)[len(whole) - people :]
        apart = [[cells.index[rng.permutation(order)] for cells in columns]]
        shuffled = plain_candidates(columns, identifiers, apart, needed_bits(people))
        strangers.append(plain_choice(*shuffled, keys, people)[2])
    whole = (whole * ~plain_repeats(whole)[0])[:, None]
    copies = mixed(mixed(whole) + np.arange(keys, dtype=np.uint64)[::-1]) * (whole > 0)
    sent[:, :keys] = np.where(sent[:, :keys], sent[:, :keys], copies)
    return sent, tuple(strangers)


def awkward_people():
    """With relatives, blanks, a namesake, and people whose names are another's swapped."""
    lead, partner = cases.with_households(cases.generated(260))
    swapped = partner[:30].rename(columns={"given_name": "surname", "surname": "given_name"})
    partner = pd.concat([partner, swapped, partner[40:41]], ignore_index=True)
    partner.loc[50:70, "date_of_birth"] = ""
    partner.loc[80, partner.columns[1:]] = ""
    return lead, partner.assign(entity=[f"e{row}" for row in range(len(partner))])


def with_lists():
    def phones(file):
        numbers = np.random.default_rng(0).integers(500, size=(len(file), 3)) * 1999 + 7700100000
        return ["; ".join(f"0{n}" for n in own[: 1 + own[0] % 3]) for own in numbers]

    return tuple(file.assign(phone=phones(file)) for file in awkward_people())


FILES = {
    "people": awkward_people,
    "lists": with_lists,
    "text": lambda: cases.only(cases.organisations(100), ["company"]),
    "id": lambda: tuple(f[["entity"]].assign(code=f.index + 10**6) for f in awkward_people()),
}


def study_of(files, **linkage):
    study = cases.study_of(files, **linkage)
    parties = study.parties | {"b": study.parties["b"].model_copy(update={"person": "entity"})}
    return study.replace(parties=parties)


@pytest.fixture(
    scope="module", params=["people", "text", "id", pytest.param("lists", marks=pytest.mark.slow)]
)
def agreed(request):
    tables = cases.tables_of(study := study_of(FILES[request.param](), method="keys"))
    settings, _ = steps.agree(study, {n: steps.describe(t, study) for n, t in tables.items()})
    first = settings.identifiers[0]
    assert first.free_text == (request.param == "text")
    assert (most_values(settings.identifiers) > 1) == (request.param == "lists")
    return study, tables, settings


def test_a_file_sends_the_keys_of_the_plain_rule_in_pieces_of_any_size(agreed, monkeypatch):
    _, tables, settings = agreed
    columns, identifiers = sending.prepare(tables["b"], settings).columns, settings.identifiers
    whole = sending.encode(tables["b"], settings, cases.KEY, within_classes=False)
    for lead in False, True:
        words, strangers = plain_keys(columns, identifiers, lead)
        own = row_keys.of_file(columns, identifiers, lead=lead)
        assert np.array_equal(own.words, words)
        assert own.strangers == strangers
        monkeypatch.setattr(candidates, "_WORDS_AT_ONCE", 1)
        monkeypatch.setattr("fedvrl.linkage.row_keys._ROWS_AT_ONCE", 75)
    monkeypatch.setattr(tokens, "_AT_ONCE", 2000)
    again = sending.encode(tables["b"], settings, cases.KEY, within_classes=False)
    assert np.array_equal(again.codes, whole.codes)


@pytest.mark.parametrize("few", [64, 1000])
def test_words_that_differ_only_in_their_last_bits_are_told_apart(few, monkeypatch):
    monkeypatch.setattr("fedvrl.linkage.key_matching._FEW_WORDS", few)
    for module in "encodings", "filing":
        monkeypatch.setattr(f"fedvrl.linkage.{module}._AT_ONCE", 64)
    rng = np.random.default_rng(0)
    words = rng.integers(300, size=(200, 3), dtype=np.uint64) << np.uint64(55)
    words += rng.integers(2, size=words.shape, dtype=np.uint64)
    found, (again, twice, thrice) = repeats(words), plain_repeats(words)
    assert np.array_equal(found.again, again)
    assert (sorted(found.twice.T.tolist()), found.thrice) == (sorted(twice.T.tolist()), thrice)
    assert np.array_equal(byte_order(words), np.lexsort(words.T[::-1]))
    filed = Filed.of(words)
    assert np.array_equal(filed.words, np.sort(words, axis=None))
    assert (words[filed.holders] == filed.words[:, None]).any(axis=1).all()


def outcome(links):
    rows = {name: own.tolist() for name, own in links.rows.items()}
    return rows, links.scores.tolist(), links.facts(), links.settings, links.warnings


@pytest.mark.parametrize("overlap", [0.3, 0])
@pytest.mark.parametrize(
    "linkage",
    [{}, {"method": "exact"}, {"method": "exact", "any_of": [["surname", "postcode"], NAMES]}],
    ids=str,
)
def test_sifting_a_partner_changes_no_link_and_no_count(linkage, overlap, monkeypatch):
    files = cases.with_duplicates(cases.generated(100, overlap))
    if "any_of" in linkage:
        files = cases.only(files, [*NAMES, "postcode"])
    tables = cases.tables_of(study := cases.study_of(files, **linkage))
    settings, _ = steps.agree(study, {n: steps.describe(t, study) for n, t in tables.items()})
    sent = {
        n: sending.encode(t, settings, cases.KEY, within_classes=True) for n, t in labelled(tables)
    }
    monkeypatch.setattr(sifting, "_AT_ONCE", 50)
    monkeypatch.setattr(steps, "_WORTH_SIFTING", 0)
    assert steps.sieve_of(sent["a"], settings).passes(sent["b"].codes).sum() < 60
    sifted = steps.match(study, settings, sent)
    monkeypatch.setattr(steps, "sieve_of", lambda *_: None)
    assert outcome(sifted) == outcome(steps.match(study, settings, sent))
    assert len(sifted) >= 10 * overlap


def labelled(tables):
    return [(n, replace(t, labels=1 - 2 * (np.arange(len(t)) % 9 == 0))) for n, t in tables.items()]


@pytest.fixture(scope="module")
def two_partners():
    lead, partner = cases.generated(60)
    study = cases.study_of((lead, partner, partner[:25]))
    return study, load_tables(study)


def linked(two_partners, folder, *, resident=True):
    federation = Federation(two_partners[0], folder, two_partners[1], record=True)
    for party in federation.parties.values():
        party.workspace = {} if resident else None
    federation.run(strategy := Linking(two_partners[0]))
    assert not any(party.workspace for party in federation.parties.values())
    sent = [m for m in federation.sent if m.payload.kind == "encoded-piece"]
    return outcome(strategy.links), [(m.sender, len(m.payload.codes)) for m in sent]


@pytest.mark.slow
def test_large_partners_send_pieces_and_get_the_same_links(two_partners, tmp_path, monkeypatch):
    whole, sent = linked(two_partners, tmp_path)
    assert len(whole[1]) > 10 and not sent
    monkeypatch.setattr(pieces, "WORDS_A_PIECE", 24 * sending.fitted_linker(whole[3]).words)
    found, sent = linked(two_partners, tmp_path)
    assert found == whole
    assert sorted(sent) == [("b", 12), ("b", 24), ("b", 24), ("c", 1), ("c", 24)]
    assert linked(two_partners, tmp_path, resident=False) == (whole, [])


def test_a_piece_is_served_only_if_it_is_due_and_must_fit(two_partners, tmp_path, monkeypatch):
    class Early(Linking):
        def protocol(self, run):
            yield from ask_one("b", SendEncodings(piece=0))

    study, tables = two_partners
    with pytest.raises(RunError, match="no such piece"):
        Federation(study, tmp_path, tables).run(Early(study))
    monkeypatch.setattr(pieces, "WORDS_A_PIECE", 3000)
    monkeypatch.setattr(
        SendEncodings, "value_of", lambda m: pieces.EncodedPiece(codes=m.codes[:, 1:])
    )
    with pytest.raises(MalformedMessage, match="piece of encodings of the wrong size"):
        linked(two_partners, tmp_path)


@pytest.mark.slow
def test_an_index_that_came_in_pieces_gives_the_same_scores(monkeypatch):
    case, scores = trained("linked", "keys"), []
    for words in pieces.WORDS_A_PIECE, 5000:
        monkeypatch.setattr(pieces, "WORDS_A_PIECE", words)
        federation = case.federation(scores, bank=case.rows("bank"))
        federation.run(ScoringStrategy(case.study, "linked"))
        assert any(m.payload.kind == "encoded-piece" for m in federation.sent) == (words == 5000)
    pd.testing.assert_frame_equal(*scores)
