"""JSON files that fedvrl writes for later use. Each carries the version of its format."""

import hashlib
import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json, to_json

from fedvrl.errors import InputError
from fedvrl.files import write_file

_CHECKSUM = "checksum"


class Stored(BaseModel):
    """A subclass says ``what`` its file is, and the ``remedy`` if it is damaged, for the errors.

    A ``checksummed`` file ends with the SHA-256 of its values, so other spacing or line ends do no
    harm. That finds accidents, not forgery. Earlier releases wrote none.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    what: ClassVar[str]
    remedy: ClassVar[str] = "Restore it from a copy, or make it again."
    checksummed: ClassVar[bool] = False
    format: int = 1

    def write(self, path: Path, *, private: bool = False) -> None:
        text = self.model_dump_json(indent=2)
        if self.checksummed:
            checksum = _checksum(from_json(text))
            text = text.removesuffix("\n}") + f',\n  "{_CHECKSUM}": "{checksum}"\n}}'
        write_file(path, text + "\n", private=private)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            text = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read the {cls.what} {path}: {error.strerror}.") from None
        try:
            values, known = json.loads(text), cls.model_fields["format"].default
            if (found := values["format"]) > known:
                raise InputError(
                    f"{path} has format {found}, and this fedvrl reads up to {known}. "
                    "Upgrade fedvrl."
                )
            if cls.checksummed and _CHECKSUM in values:
                if values.pop(_CHECKSUM) != _checksum(values):
                    raise ValueError("does not match its checksum")
                text = to_json(values)
            return cls.model_validate_json(text)
        except (ValidationError, ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{path} is damaged, or is no {cls.what}. {cls.remedy}") from None


def _checksum(values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
