from fedvrl.join.cost import engine_advice, paillier_cpu_seconds
from fedvrl.messages.shapes import JoinShape, Term


def shapes(rows, columns=12, parties=2):
    term = Term(column="x", kind="numeric", bound=32767)
    return [JoinShape(rows=rows, terms=(term,) * columns)] * parties


def test_shares_are_recommended_only_where_paillier_would_be_slow():
    assert engine_advice(shapes(10_000)) is None
    assert "--engine shares" in engine_advice(shapes(1_000_000))
    assert "--engine shares" in engine_advice(shapes(10_000, columns=250))


def test_the_estimate_grows_with_rows_columns_and_parties():
    base = paillier_cpu_seconds(shapes(100_000))
    assert 8 * base < paillier_cpu_seconds(shapes(1_000_000)) < 10 * base
    assert base < paillier_cpu_seconds(shapes(100_000, columns=30))
    assert base < paillier_cpu_seconds(shapes(100_000, parties=3))
