"""The shares engine's matrices travel in pieces, which must show no more than the whole did."""

import tracemalloc
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from clients import registry
from clients.protocols import join as rows_handler
from clients.protocols.join.inputs import JoinInput
from fedvrl import Model
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.features.terms import Term
from fedvrl.join import shares
from fedvrl.messages.join import PrepareRows
from fedvrl.messages.join.shares import DealMarks, DealRows, MultiplyShares, SelectRows
from simulations.federation import Federation
from strategies import strategy_for
from strategies.hidden_table import hidden_join
from strategies.rounds import ask_all
from tests import studies
from tests.join.harness import Join, changing, random_case
from tests.strategies.test_base import Following

PIECE = 4096
HEADER = 1024
IN_PIECES = DealMarks, DealRows, SelectRows, MultiplyShares


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(shares, "PIECE_BYTES", PIECE)


def guarded(engine="shares"):
    """Each party has a term to drop, and one that is counted and kept."""
    inputs, rows = random_case((300, 280, 330), width=4, links=200)
    for own, linked in zip(inputs, rows, strict=True):
        for term, differing in enumerate([2, 40]):
            own.matrix[np.setdiff1d(range(len(own.matrix)), linked[:differing]), term] = 0
    return Join(engine, inputs, rows, merge_small=True)


def test_pieces_give_the_same_moments_and_plan_in_the_same_rounds():
    join = guarded()
    joined, expected = join.run(), guarded("clear").run()
    assert joined.gram.tolist() == expected.gram.tolist() and joined.groups == expected.groups
    assert len(joined.gram) == 9 and join.rounds - 2 == 5
    assert all(len(join.exchanges(kind, "b")) > 2 for kind in IN_PIECES)


def test_a_round_holds_a_bounded_part_of_a_matrix_and_the_result_is_the_same(monkeypatch):
    monkeypatch.setattr(shares, "ROUND_BYTES", PIECE)
    join, rounds = guarded(), Counter()

    def count(party, payload):
        if isinstance(payload, IN_PIECES):
            rounds[join.rounds, party, type(payload), getattr(payload, "owner", "")] += 1
        return payload

    joined, expected = join.run(count), guarded("clear").run()
    assert joined.gram.tolist() == expected.gram.tolist() and joined.groups == expected.groups
    assert set(rounds.values()) == {1} and {key[2] for key in rounds} == set(IN_PIECES)


def test_no_payload_is_larger_than_a_piece():
    join = guarded()
    join.run()
    sizes = [len(sent) for e in join.log for sent in e.encoded]
    assert PIECE < max(sizes) <= PIECE + HEADER


def test_no_row_of_a_mask_hides_two_rows():
    join = guarded()
    join.run()
    for name, own in join.inputs.items():
        dealt = np.vstack([e.words for e in join.exchanges(DealRows, name)])
        assert len(np.unique(own.matrix[:, 3].astype("u8") - dealt[:, 3])) == len(dealt)


def test_a_helper_gives_no_sum_over_a_part_of_the_links():
    join = guarded()
    join.run()
    for helper in "ab":
        *early, last = (e.words.size for e in join.exchanges(MultiplyShares, helper))
        assert last and not any(early)


@pytest.mark.parametrize("kind", IN_PIECES)
def test_each_piece_is_served_once_in_order_and_no_other(kind):
    with pytest.raises(Refusal, match="in order"):
        guarded().run(changing(kind, piece=lambda piece: 2 * piece))
    join = guarded()
    join.run()
    last = join.exchanges(kind, "b")[-1].request
    with pytest.raises(Refusal, match="only once"):
        join.ask("b", last)
    with pytest.raises(Refusal, match="order"):
        join.ask("b", last.model_copy(update={"piece": last.piece + 1}))


@pytest.mark.parametrize("kind", [DealMarks, DealRows])
def test_the_seed_may_not_change_between_pieces(kind):
    seeds = (bytes([n]) * 32 for n in range(256))
    with pytest.raises(Refusal, match="different seeds"):
        guarded().run(changing(kind, seed=lambda _: next(seeds)))


def test_a_position_may_not_return_in_a_later_piece():
    with pytest.raises(MalformedMessage, match="one distinct row for each link"):
        guarded().run(changing(SelectRows, positions=lambda p: np.arange(len(p))))


@pytest.mark.slow
def test_a_run_in_one_process_holds_little_more_than_two_masked_tables(monkeypatch, tmp_path):
    monkeypatch.setattr(shares, "PIECE_BYTES", 1 << 18)
    registry.load_handlers()
    size, width = 30_000, 60
    terms = (Term(column="x", kind="indicator", bound=1),) * width
    own = JoinInput(matrix=np.eye(width, dtype=np.int8)[np.arange(size) % width], terms=terms)
    monkeypatch.setitem(registry._handlers, PrepareRows, lambda s, _: s.keep(own) or own.shape)

    def steps(run):
        shapes = yield from ask_all(run, PrepareRows())
        table = yield from hidden_join(
            run, shapes, dict.fromkeys(shapes, np.arange(size)), merge_small=True
        )
        return SimpleNamespace(gram=(yield from table.gram()))

    study = studies.study(200).replace(privacy={"blind_solve": False})
    strategy = Following(study, steps, engine="shares")
    federation = Federation(study, tmp_path)
    tiny = JoinInput(matrix=own.matrix[:2], terms=terms)
    Join("shares", [tiny, tiny], [[0], [0]]).run()  # compile first
    tracemalloc.start()
    try:
        federation.run(strategy)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.4 * size * 2 * width * 4


@pytest.mark.parametrize("basis", ["linear", pytest.param("binned", marks=pytest.mark.slow)])
def test_the_model_does_not_depend_on_how_the_rows_are_cut(monkeypatch, tmp_path, basis):
    study = studies.study().replace(basis=basis)

    def weights(engine):
        Federation(study, tmp_path).run(strategy_for(study, "linked", engine))
        return [part.joint for part in Model.load(tmp_path).parts.values()]

    whole = weights("clear")
    monkeypatch.setattr(rows_handler, "_CELLS_AT_ONCE", 1500)
    assert weights("shares") == whole
