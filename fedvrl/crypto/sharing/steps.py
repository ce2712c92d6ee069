"""The kinds of step that a circuit on shares is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from numpy.typing import NDArray

Shape = tuple[int, ...]


class Operation(Enum):
    INPUT = "input"
    CONSTANT = "constant"
    LINEAR = "linear"
    RESCALE = "rescale"
    STORED = "stored"
    PRODUCT = "product"
    LOOKUP = "lookup"

    @property
    def takes_a_round(self) -> bool:
        return self in (Operation.STORED, Operation.PRODUCT, Operation.LOOKUP)


@dataclass(eq=False, slots=True)
class Step:
    """One array of a circuit, and how it follows from ``operands``. It holds no secret.

    ``function`` is the linear map; or, for a product, it adds that of two arrays into a third.
    ``public`` is a constant, a look-up's table, or what the function closes over. ``ready`` is the
    round after which the value exists. ``keyed`` says that the helpers' part of it follows from
    their key alone.
    """

    number: int
    operation: Operation
    name: str
    shape: Shape
    operands: tuple["Step", ...]
    ready: int
    keyed: bool
    function: Callable[..., Any] | None = field(default=None, repr=False)
    public: NDArray[Any] | None = field(default=None, repr=False)
    shift: int = 0


@dataclass(frozen=True)
class Output:
    """A value that is opened to the role ``to``; or, with None, that the helpers keep in shares."""

    name: str
    step: Step
    to: str | None
