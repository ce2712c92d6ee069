"""JSON files that fedvrl writes for later use. Each carries the version of its format."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from fedvrl.errors import InputError
from fedvrl.files import write_file


class Stored(BaseModel):
    """A subclass says in ``what`` what its file is, for the errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    what: ClassVar[str]
    format: int = 1

    def write(self, path: Path, *, private: bool = False) -> None:
        write_file(path, self.model_dump_json(indent=2) + "\n", private=private)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            text = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read the {cls.what} {path}: {error.strerror}.") from None
        try:
            found, known = json.loads(text)["format"], cls.model_fields["format"].default
            if found > known:
                raise InputError(
                    f"{path} has format {found}, and this fedvrl reads up to {known}. "
                    "Upgrade fedvrl."
                )
            return cls.model_validate_json(text)
        except (ValidationError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{path} is damaged, or is no {cls.what}. Restore it from a copy, or make it again."
            ) from None
