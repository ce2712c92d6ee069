"""Each operation on shares gives what the twin gives, and the twin what NumPy gives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedvrl.crypto.sharing.backend import IndicatorBackend
from fedvrl.crypto.sharing.circuit import Circuit, concatenate, stack
from fedvrl.crypto.sharing.functions import is_negative, rescale, round_to, where
from fedvrl.crypto.sharing.logarithms import Logarithmic
from fedvrl.crypto.sharing.program import Program
from fedvrl.crypto.sharing.steps import integers
from fedvrl.crypto.sharing.twin import run_in_clear
from tests.sharing.three_roles import run_on_shares

KEY = bytes(range(32))
SQUARES = np.stack([integers(6) ** 2, -integers(6)])
ROWS = np.array([0, -1, 0, 0, -1])


def computed(function, word_bytes=4, **inputs):
    """The numbers that a function of secrets gives, alike in the clear and at the three roles."""
    circuit = IndicatorBackend(word_bytes, 1, 1000)
    result = function(*(circuit.input(name, x.shape) for name, x in inputs.items()))
    circuit.open("opened", result, to="bank")
    circuit.keep("kept", result)
    program = Program(circuit)
    plain, (shared, sent) = run_in_clear(program, inputs, KEY), run_on_shares(program, inputs, KEY)
    assert plain["opened"].shape == result.shape
    assert sent == program.traffic
    for name in plain:
        np.testing.assert_array_equal(shared[name], plain["opened"])
    return plain["opened"] if result.unit == 1 else plain["opened"] / result.unit


def same(function):
    return function, function


OPERATIONS = {
    "linear": same(lambda x, y: 3 - x * 4 + -y * np.arange(x.shape[1]) - 7),
    "index": same(lambda x, y: x[ROWS][1:, None, ::2].T.reshape(-1, 2).sum(0) + y.sum()),
    "product": same(lambda x, y: (x + 1) * y[0] * (x - y)),
    "scalars": same(lambda x, y: x[0, 0] * y[0, 0] * x[0, 0]),
    "inner": same(lambda x, y: x @ y.T),
    "chosen rows": same(lambda x, y: (x @ y[ROWS].T) @ x[ROWS]),
    "tall": same(lambda x, y: x.T @ y),
    "vectors": same(lambda x, y: (x @ y[0]) @ y + x[0] @ y[0]),
    "public matrices": same(lambda x, y: x.T @ np.ones((len(x), 2), int) @ np.arange(2)),
    "dot": (lambda x, y: x.dot(y, 0), lambda x, y: (x * y).sum(0)),
    "joins": (
        lambda x, y: stack([concatenate([x, y], 1)] * 2),
        lambda x, y: np.stack([np.hstack([x, y])] * 2),
    ),
    "split": (lambda x, y: x.split(y, 1), lambda x, y: np.hstack([y, x - y])),
    "lookup": (lambda x, y: x.lookup(SQUARES) * y, lambda x, y: SQUARES[:, x % 64] * y),
    "short table": (lambda x, y: x.lookup([5, -9]), lambda x, y: np.where(x % 2, -9, 5)),
    "round": (lambda x, y: round_to(x * y, 2048).integers, lambda x, y: x * y + 1024 >> 11 << 11),
    "comparison": (
        lambda x, y: where(is_negative(x * y - x, 20), x, y),
        lambda x, y: np.where(x * y < x, x, y),
    ),
    "largest": (
        lambda x, y: x.circuit.argmax(Logarithmic(x.T, octaves=512)).values.T,
        lambda x, y: np.arange(len(x))[:, None] == x.argmax(0),
    ),
}


@pytest.mark.parametrize("name", OPERATIONS)
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    shape=st.tuples(st.integers(1, 7), st.sampled_from([1, 3, 40])),
    size=st.sampled_from([1, 200]),
    word_bytes=st.sampled_from([4, 8]),
    seed=st.integers(0, 99),
)
def test_an_exact_operation_agrees_with_numpy(name, shape, size, word_bytes, seed):
    x, y = np.random.default_rng(seed).integers(-size, size + 1, (2, *shape))
    secret, plain = OPERATIONS[name]
    expected = np.asarray(plain(x, y)).astype(f"i{word_bytes}")
    np.testing.assert_array_equal(computed(secret, word_bytes, x=x, y=y), expected)


def test_long_products_wrap_around():
    x, y = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 5, 25_000))
    result = computed(lambda x, y: (x @ y.T) @ y + x * y[0], x=x, y=y)
    np.testing.assert_array_equal(result, ((x @ y.T) @ y + x * y[0]).astype(np.int32))


def test_a_rescale_is_off_by_less_than_one_and_unbiased():
    x = np.random.default_rng(0).integers(-(2**30), 2**30, 20_000)
    error = (
        computed(lambda x: (x / 2**12).to(2**7).to(1) * x.circuit.constant(1), 8, x=x) - x / 2**12
    )
    assert abs(error).max() < 1 and abs(error.mean()) < 0.01


@pytest.mark.parametrize("value", [-4096, 0, 4096])
def test_a_constant_is_rescaled_too(value):
    assert (
        computed(lambda x: (x.circuit.constant(value) / 16).to(1), 8, x=np.zeros(1, int))
        == value >> 4
    )


def test_a_shifted_lookup_never_goes_wrong_however_full_the_word():
    x = np.random.default_rng(0).integers(-(2**31), 2**31 - 2**24, 20_000)
    error = computed(lambda x: x.lookup(integers(8), 24), x=x) - x / 2**24
    assert abs(error).max() < 1 and abs(error.mean()) < 0.01


def test_values_carry_their_fixed_point():
    x, y = np.random.default_rng(0).integers(-500, 500, (2, 3, 4))

    def formula(x, y):
        a, b = x / 4, y / 64
        return (1.5 - a * b + a * 0.5 - b * 3) @ (a + 0.25).T

    np.testing.assert_array_equal(computed(formula, 8, x=x, y=y), formula(x, y))


def test_units_that_do_not_fit_and_a_look_up_with_no_range_are_refused():
    x = Circuit(4).input("x", (3,))
    with pytest.raises(ValueError, match="cannot bring a unit of 3 to one of 4"):
        x / 3 + x / 4
    with pytest.raises(ValueError, match="range"):
        (x.within(5) + x).apply(abs)


def test_a_function_is_applied_over_the_range_to_within_its_step():
    x = np.arange(-9000, 9000)
    found = computed(lambda x: (x / 1000).within(10).apply(np.sin, 10_000, step=0.01), x=x)
    assert 0.004 < abs(found - np.sin(x / 1000)).max() < 0.01


def test_the_careful_rescale_is_right_however_full_the_word():
    x = np.random.default_rng(0).integers(-(2**61), 2**61, 2000)
    assert abs(computed(lambda x: rescale(x / 2**20, 1), 8, x=x) - (x >> 20)).max() == 1


def test_secrets_of_any_size_are_divided_to_within_a_tenth():
    rng = np.random.default_rng(0)
    divisor = 2 ** rng.uniform(14, 26, 2000)
    quotient = rng.uniform(1, 8, 2000) * rng.choice([-1, 1], 2000)

    def divide(x, y):
        backend, x, y = x.circuit, x.within(2**30), y.within(2**30)
        return (backend.signed_log(x, step=16) / backend.log(y, step=16)).apply(
            lambda q: q.clip(-99, 99), 1000
        )

    found = computed(divide, x=(quotient * divisor).astype(int), y=divisor.astype(int))
    assert abs(found / quotient - 1).max() < 0.1


def test_what_one_circuit_keeps_the_next_can_use():
    circuit, x = Circuit(4), np.arange(-3, 3)
    circuit.open("square", (held := circuit.stored("x", x.shape)) * held, to="bank")
    outputs, _ = run_on_shares(Program(circuit), {"x": x}, KEY)
    np.testing.assert_array_equal(outputs["square"], x * x)


def rounds_of(function):
    circuit = Circuit(4)
    circuit.keep("result", function(circuit.input("x", (3,))))
    return len(Program(circuit).rounds) - 1


def test_independent_steps_share_a_round():
    assert rounds_of(lambda x: x * x + x.lookup(SQUARES[0]) + x @ x) == 1
    assert rounds_of(lambda x: (x * x / 8).to(1) * x) == 2
    assert rounds_of(lambda x: (first := x * x) + x.after(first) * x) == 2


def test_the_digest_tells_steps_tables_and_openings_apart():
    def digest(table=SQUARES, row=0, to="bank"):
        circuit = Circuit(4)
        circuit.open("y", circuit.input("x", (3,)).lookup(table)[row], to=to)
        return Program(circuit).digest

    assert digest() == digest()
    assert len({digest(), digest(SQUARES + 1), digest(row=1), digest(to="coordinator")}) == 4


def test_nothing_branches_on_a_secret_or_takes_a_fraction():
    x = Circuit(4).input("x", (3,))
    with pytest.raises(TypeError, match="branch"):
        bool(x)
    with pytest.raises(TypeError, match="integers"):
        x * np.array([0.5, 1, 1])
    with pytest.raises(TypeError, match="integers"):
        x + 0.5
