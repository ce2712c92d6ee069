"""How long a Paillier join would take, so that a user can choose the engine beforehand."""

from collections.abc import Sequence
from math import prod

from fedvrl.crypto.fixed_base import best_window
from fedvrl.crypto.keys import KEY_BITS
from fedvrl.join.layout import Layout
from fedvrl.messages.join import Outline
from fedvrl.messages.shapes import JoinShape

SLOW_CPU_SECONDS = 120

_SECONDS_A_MULTIPLICATION = 6e-6  # modulo n^2 at 2048 bits, on a recent server core
_OWN_KEY_SAVING = 0.75
_OPENING = 3 * KEY_BITS // 2  # multiplications to mask and decrypt one result


def paillier_cpu_seconds(shapes: Sequence[JoinShape]) -> float:
    """A rough figure for all roles together, if every row of the smallest table is linked."""
    links = min(shape.rows for shape in shapes)
    outlines = [
        Outline(links=links, rows=shape.rows, bounds=tuple(term.bound for term in shape.terms))
        for shape in shapes
    ]
    layout, work = Layout.of(outlines, KEY_BITS), 0.0
    for party, shape in enumerate(shapes):
        marks = any(term.kind in ("level", "indicator") for term in shape.terms)
        for plaintexts in layout.for_others(party).plaintexts, int(marks):
            work += _OWN_KEY_SAVING * _encrypting(shape.rows * plaintexts)
        work += _encrypting(shape.rows * layout.for_itself(party).plaintexts)
        levels = {term.column for term in shape.terms if term.kind == "level"}
        digits = len(levels) + sum(
            -(-term.bound.bit_length() // 8) for term in shape.terms if term.kind != "level"
        )
        for product in layout.multiplied_by(party):
            count = prod(layout.input_shape(product))
            work += _encrypting(count) + count * digits
        work += _OPENING * layout.decryptions(party)
    return work * _SECONDS_A_MULTIPLICATION


def engine_advice(shapes: Sequence[JoinShape]) -> str | None:
    """A sentence that recommends the shares engine, if Paillier would be slow."""
    seconds = paillier_cpu_seconds(shapes)
    if seconds < SLOW_CPU_SECONDS:
        return None
    length = f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
    return (
        f"Linked training with Paillier would take about {length} of CPU time. --engine shares "
        "gives the same model hundreds of times faster, but the first two parties could see every "
        "party's joined rows if they colluded."
    )


def _encrypting(count: int) -> int:
    """Multiplications to build a table and make ``count`` ciphertexts from it."""
    window = best_window(KEY_BITS // 2, count)
    return -(-KEY_BITS // 2 // window) * ((1 << window) + count) if count else 0
