"""A partner's row in several links: the moments are exact, and the copying shows no party whose."""

from dataclasses import replace

import numpy as np
import pytest

from clients.policy.consent import Consent
from clients.protocols.join.inputs import JoinInput
from clients.protocols.join.shares import DealtMask, table_inputs
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.errors import InputError, MalformedMessage, Refusal
from fedvrl.features.terms import LABEL, Term
from fedvrl.join import paillier, shares
from fedvrl.messages.join import BeginJoin
from fedvrl.messages.join.paillier import MultiplyRows
from fedvrl.messages.join.shares import CopyRows, DealRows, SelectRows, SumMarks
from fedvrl.messages.payload import decode, encode
from strategies.hidden_table import hidden_join
from tests.join.harness import ENGINES, Join, changing, numeric, oracle
from tests.join.test_shares_messages import looks_uniform


def loans(counts, partners=(45,), seed=0, width=3):
    """A lead with 100 rows, of which ``counts[i]`` are linked to person i, in no order."""
    rng = np.random.default_rng(seed)
    person = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    inputs = [numeric(rng.integers(-32767, 32768, (size, width))) for size in (100, *partners)]
    rows = [rng.permutation(size)[person] for size in partners]
    return inputs, [rng.permutation(100)[: len(person)], *rows]


SEVEN, PAIRS = [7] + [1] * 33, [2] * 4 + [1] * 32
"""Forty links each, of 34 and of 36 people."""


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("partners", [(34,), (45, 36)])
def test_the_moments_are_those_of_the_table_with_the_rows_repeated(engine, partners):
    case = loans([7, 5, 30] + [1] * 31, partners)
    assert Join(engine, *case, merge_small=True).run().gram.tolist() == oracle(*case)


@pytest.mark.parametrize("piece_bytes", [24, 24 * 7, 24 * 45])
def test_copies_run_on_across_the_pieces(monkeypatch, piece_bytes):
    monkeypatch.setattr(shares, "PIECE_BYTES", piece_bytes)
    case = loans([20] + [1] * 22)
    assert Join("shares", *case, merge_small=True).run().gram.tolist() == oracle(*case)


def test_a_circuit_gets_the_links_in_the_order_given():
    inputs, rows = loans(SEVEN, (45, 36))
    join = Join("shares", inputs, rows, merge_small=True)
    table = join.follow(hidden_join(join.coordinator, join.shapes, join.rows, merge_small=True))
    joined = join.follow(table.part()) + table_inputs(join.sessions["b"])[TABLE]
    due = np.hstack([own.matrix[linked] for own, linked in zip(inputs, rows, strict=True)])
    assert (due == joined.view(np.int64).T).all()


def ran(engine, counts, **settings):
    join = Join(engine, *loans(counts, width=6), merge_small=True, **settings)
    join.run()
    return join


def view(join):
    """What the parties can make of their requests: sizes, counts, and anything sent twice."""
    seen = [(e.party, e.request.kind, len(encode(e.request))) for e in join.log]
    seen += [(e.request.links, e.request.people) for e in join.exchanges(BeginJoin)]
    for exchange in join.exchanges((SumMarks, CopyRows, SelectRows)):
        seen.append(len(set(exchange.request.positions)))
    for exchange in join.exchanges(MultiplyRows):
        seen += [
            len(set(np.frombuffer(data, "V64").tolist())) for data in exchange.request.ciphertexts
        ]
    return seen


@pytest.mark.parametrize("engine", ["paillier", "shares"])
def test_beyond_the_two_counts_the_parties_see_nothing_of_who_is_copied(engine):
    assert view(ran(engine, SEVEN)) == view(ran(engine, PAIRS))


def test_that_check_catches_copies_that_are_not_randomised_afresh(monkeypatch):
    class Stale(paillier.Encryptor):
        def rerandomise(self, ciphertexts, doing=""):
            return ciphertexts

    monkeypatch.setattr(paillier, "Encryptor", Stale)
    assert view(ran("paillier", SEVEN)) != view(ran("paillier", PAIRS))


def longest_run_of_spare_rows(join):
    """What the lead would look for: the partner's 45 rows are followed by the spare ones."""
    [exchange] = join.exchanges(CopyRows)
    spare = "".join(str(int(position >= 45)) for position in exchange.request.positions)
    return max(map(len, spare.rstrip("1").split("0")))


def test_the_lead_cannot_tell_the_spare_rows_from_the_partners_own(monkeypatch):
    heavy = [30] + [1] * 29
    assert longest_run_of_spare_rows(ran("shares", heavy)) < 29
    for role in ("strategies", "clients"):  # planted: masks in plain order
        monkeypatch.setattr(f"{role}.protocols.join.shares.shuffled", lambda _, n, at: at)
    assert longest_run_of_spare_rows(ran("shares", heavy)) == 29


def test_the_coordinator_holds_only_uniform_words_and_each_helper_one_of_the_two_masks():
    join = ran("shares", SEVEN)
    dealt = [e.words for e in join.exchanges((DealRows, CopyRows, SelectRows))]
    assert looks_uniform(np.vstack(dealt))
    [copying], selecting = join.exchanges(CopyRows, "a"), join.exchanges(SelectRows, "b")[1].request
    assert copying.request.seed != join.exchanges(DealRows, "b")[0].request.seed
    first = join.sessions["a"].open_from("b", "mask/rows", copying.request.key)
    second = join.sessions["b"].open_from("a", "mask/copies/b", selecting.key)
    assert decode(first, DealtMask).mask.key != decode(second, DealtMask).mask.key
    assert not join.exchanges(SelectRows, "a")


def test_rows_are_copied_whenever_the_lead_has_somebody_twice_whether_linked_or_not():
    join = Join("shares", *loans([1] * 34), merge_small=True)
    own = {"rows": 100, "blank": 0, "thin": 0, "people": 94}
    join.coordinator.linkage = {"files": {"a": own, "b": {"people": 1000}}}
    join.run()
    assert join.exchanges(CopyRows)
    assert not ran("shares", [1] * 34).exchanges(CopyRows)


def test_the_lead_copies_no_position_twice():
    with pytest.raises(MalformedMessage, match="one distinct row"):
        Join("shares", *loans(SEVEN), merge_small=True).run(
            changing(CopyRows, positions=lambda p: p * 0)
        )


def test_a_run_on_blocks_refuses_copies():
    with pytest.raises(Refusal, match="one link at most"):
        Join("shares", *loans(SEVEN)).run()


def test_min_links_and_min_group_count_people():
    with pytest.raises(Refusal, match="30 links are too few: it needs 35"):
        ran("clear", SEVEN, consent=replace(Consent.to_everything(), min_links=35))
    with pytest.raises(InputError, match=r"too few links.* 20 people"):
        ran("clear", [5] * 19)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("owner", [0, 1])
def test_a_flag_of_one_person_is_dropped_however_many_rows_they_have(engine, owner):
    inputs, rows = loans([15] + [1] * 39)
    flag = np.zeros((len(inputs[owner].matrix), 1), np.int16)
    flag[rows[owner][rows[1] == np.bincount(rows[1]).argmax()]] = 1
    inputs[owner] = JoinInput(matrix=flag, terms=(Term(column="f", kind="indicator", bound=1),))
    assert Join(engine, inputs, rows, merge_small=True).run().groups["ab"[owner]] == ()


def test_a_person_counts_for_a_rare_label_in_any_of_their_rows():
    people = np.arange(150) // 3
    labels = np.where((np.arange(150) % 3 == 2) & (people % 38 < 12), 1, -1).astype(np.int16)
    lead = JoinInput(matrix=labels[:, None], terms=(LABEL,), people=people)
    case = [lead, loans(SEVEN)[0][1]], [np.arange(90), people[:90]]
    assert Join("clear", *case, merge_small=True).run().gram.tolist() == oracle(*case)
