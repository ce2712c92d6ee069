import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from clients.protocols.join.inputs import JoinInput
from fedvrl.errors import MalformedMessage, Refusal, RunError
from fedvrl.features.terms import Term
from fedvrl.join.shares import BATCH_ROWS
from fedvrl.messages.join import AcceptPlan, BeginJoin, ShowRows
from tests.join.harness import ENGINES, Join, changing, numeric, oracle, random_case

BOUNDS = {"numeric": 32767, "indicator": 1, "label": 1}
VALUES = {
    "numeric": st.sampled_from([-32767, 32767]) | st.integers(-32767, 32767),
    "indicator": st.integers(0, 1),
    "label": st.sampled_from([-1, 1]),
}


@st.composite
def cases(draw):
    inputs = []
    for _ in range(draw(st.integers(2, 4))):
        size = draw(st.integers(1, 9))
        kinds = draw(st.lists(st.sampled_from(list(BOUNDS)), min_size=1, max_size=9))
        columns = [draw(arrays(np.int16, size, elements=VALUES[kind])) for kind in kinds]
        terms = tuple(Term(column="x", kind=kind, bound=BOUNDS[kind]) for kind in kinds)
        inputs.append(JoinInput(matrix=np.column_stack(columns), terms=terms))
    links = draw(st.integers(0, min(len(own.matrix) for own in inputs)))
    return inputs, [draw(st.permutations(range(len(own.matrix))))[:links] for own in inputs]


@pytest.mark.parametrize("engine", ENGINES)
@settings(max_examples=40)
@given(cases())
def test_every_engine_gives_the_exact_moments(engine, case):
    joined = Join(engine, *case).run()
    assert joined.gram.dtype == np.int64
    assert joined.gram.tolist() == oracle(*case)


@pytest.mark.parametrize("parties", [2, 3])
def test_full_size_keys_give_the_exact_moments(parties):
    case = random_case(sizes=(35, 31, 32)[:parties], width=4, links=30)
    join = Join("paillier", *case, merge_small=True, key_bits=2048, min_group=2)
    assert join.run().gram.tolist() == oracle(*case)
    assert join.key("a").public.bits == 2048


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("links", [1, 2, 4, 63, 64, 65])
def test_slots_hold_the_largest_sums_of_either_sign(engine, links):
    row = np.resize([32767, -32767, -32767], 8)
    inputs = [numeric(np.tile(row, (links, 1))), numeric(np.tile(-row, (links, 1)))]
    rows = [range(links)] * 2
    assert Join(engine, inputs, rows).run().gram.tolist() == oracle(inputs, rows)


def blocks(matrix):
    terms = (Term(column="x", kind="block", bound=2**30),) * len(matrix[0])
    return JoinInput(matrix=np.array(matrix, np.int64), terms=terms)


@pytest.mark.parametrize("engine", ENGINES)
def test_block_rows_of_thirty_bits_are_exact_up_to_the_edge_of_int64(engine):
    rng = np.random.default_rng(0)
    extreme = np.tile([2**30, -(2**30), 2**30 - 1, 1 - 2**30], (7, 1))
    inputs = [blocks(np.vstack([extreme, rng.integers(-(2**26), 2**26, (40, 4))])) for _ in "abc"]
    rows = [range(45)] * 3
    expected = oracle(inputs, rows)
    assert min(map(min, expected)) < -(2**62)
    assert Join(engine, inputs, rows).run().gram.tolist() == expected


@pytest.mark.parametrize("engine", ENGINES)
def test_moments_past_int64_or_values_past_their_bound_are_not_joined(engine):
    with pytest.raises(ValueError, match="63 bits"):
        Join(engine, [blocks([[2**30]] * 8)] * 2, [range(8)] * 2).run()
    with pytest.raises(ValueError, match="bound"):
        Join(engine, [numeric([[-32768]])] * 2, [[0]] * 2).run()


@pytest.mark.parametrize("engine", ["clear", "shares"])
def test_tables_of_several_pieces_are_exact(engine):
    case = random_case((2 * BATCH_ROWS + 5, 3 * BATCH_ROWS, 9000), links=2 * BATCH_ROWS + 1)
    assert Join(engine, *case).run().gram.tolist() == oracle(*case)


def binned(rows, width, seed):
    matrix = (np.random.default_rng(seed).random((rows, width)) < 0.1).astype(np.int16)
    return JoinInput(matrix=matrix, terms=(Term(column="x", kind="indicator", bound=1),) * width)


@pytest.mark.parametrize("engine", ENGINES)
def test_five_hundred_columns_are_exact(engine):
    inputs, rows = [binned(12, 250, 0), binned(14, 250, 1)], [range(10), range(2, 12)]
    z = np.hstack([inputs[0].matrix[:10], inputs[1].matrix[2:12]]).astype(np.int64)
    assert (Join(engine, inputs, rows).run().gram == z.T @ z).all()


@pytest.mark.parametrize("engine", ENGINES)
def test_rounds_do_not_grow_with_parties_or_rows(engine):
    for sizes in (40, 40), (90, 70, 80, 60):
        inputs, rows = random_case(sizes, width=2, links=25)
        inputs[0].matrix[:20, 0] = 0  # so that the small-group step has something to count
        join = Join(engine, inputs, rows, merge_small=True)
        join.run()
        assert join.rounds - 2 == (3 if engine == "clear" else 5)  # two share the run secret


def test_links_must_be_one_to_one():
    inputs, _ = random_case()
    for rows in [[0, 0], [1, 2]], [[0, 30], [1, 2]], [[0, -1], [1, 2]], [[0], [1, 2]]:
        with pytest.raises(ValueError, match="link"):
            Join("clear", inputs, rows).run()


@pytest.mark.parametrize(
    ("tamper", "error", "text"),
    [
        (changing(BeginJoin, links=lambda _: 31), Refusal, "more than it has rows"),
        (changing(BeginJoin, "b", links=lambda n: n - 1), Refusal, "different numbers of links"),
        (changing(AcceptPlan, outlines=lambda o: {"a": o["b"], "b": o["a"]}), Refusal, "changed"),
        (changing(AcceptPlan, outlines=lambda o: {"a": o["a"]}), MalformedMessage, "outline"),
        (changing(ShowRows.Reply, value=lambda m: m[1:]), MalformedMessage, "shape"),
        (changing(ShowRows.Reply, value=lambda m: m * np.int64(9)), RunError, "impossible"),
    ],
)
def test_inconsistent_messages_end_the_run(tamper, error, text):
    with pytest.raises(error, match=text):
        Join("clear", *random_case()).run(tamper)


@pytest.mark.parametrize("engine", ["paillier", "shares"])
def test_a_protected_run_never_shows_its_rows(engine):
    join = Join(engine, *random_case())
    join.run()
    with pytest.raises(Refusal, match="no part of"):
        join.ask("a", ShowRows())
