"""Validated, immutable records that may hold NumPy arrays, and the types of such fields."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler
from pydantic_core import core_schema

from fedvrl.arrays import Bools, Floats, Int64s, Integers


@dataclass(frozen=True)
class ArrayOf:
    """Marks a field as an array of this NumPy scalar type and dimension. Floats must be finite."""

    scalar: type[np.generic]
    ndim: int

    def __get_pydantic_core_schema__(
        self, _source: object, _handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(self._check)

    def _check(self, value: object) -> NDArray[Any]:
        if not (
            isinstance(value, np.ndarray)
            and value.ndim == self.ndim
            and np.issubdtype(value.dtype, self.scalar)
        ):
            raise ValueError(f"must be a {self.ndim}-dimensional array of {self.scalar.__name__}")
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise ValueError("must be finite")
        return value


FloatVector = Annotated[Floats, ArrayOf(np.float64, 1)]
FloatMatrix = Annotated[Floats, ArrayOf(np.float64, 2)]
IntVector = Annotated[Int64s, ArrayOf(np.int64, 1)]
IntMatrix = Annotated[Integers, ArrayOf(np.signedinteger, 2)]
WordVector = Annotated[NDArray[np.uint64], ArrayOf(np.uint64, 1)]
WordMatrix = Annotated[NDArray[np.uint64], ArrayOf(np.uint64, 2)]
BoolMatrix = Annotated[Bools, ArrayOf(np.bool_, 2)]
ShortMatrix = Annotated[NDArray[np.uint16], ArrayOf(np.uint16, 2)]
ByteMatrix = Annotated[NDArray[np.uint8], ArrayOf(np.uint8, 2)]
Key = Annotated[bytes, Field(min_length=32, max_length=32)]


class Record(BaseModel):
    """A validated, immutable part of a payload. Arrays in a decoded one are read-only."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True
    )

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        return []  # fields may hold secrets, and a repr ends up in logs
