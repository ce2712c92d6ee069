"""What one party keeps of a model: its own coefficients, and the key that links new rows."""

from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedvrl.arrays import Floats
from fedvrl.errors import InputError, PublicInputError
from fedvrl.features.encoding import Features
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import fit
from fedvrl.linkage.settings import LinkSettings
from fedvrl.stored import Stored
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

PART_SUFFIX = ".part.json"
_CHUNK_ROWS = 1 << 14


class Coefficient(BaseModel):
    """The log-odds that a term adds for each unit of its column, or when its level holds."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    term: str
    value: float


class Scorer(BaseModel):
    """One party's share of the log-odds: ``intercept`` plus its terms times their coefficients."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    intercept: float
    coefficients: tuple[Coefficient, ...]
    features: Features

    @model_validator(mode="after")
    def _one_coefficient_a_term(self) -> Self:
        if len(self.coefficients) != len(self.features.terms):
            raise ValueError("needs one coefficient for each term")
        return self

    @classmethod
    def from_weights(cls, features: Features, weights: Floats, intercept: float = 0.0) -> Self:
        """From weights on the encoded integers."""
        scale, offset = features.units()
        values = weights / scale
        return cls(
            intercept=intercept - float(values @ offset),
            coefficients=tuple(
                Coefficient(term=term, value=value)
                for term, value in zip(features.labels(), values.tolist(), strict=True)
            ),
            features=features,
        )

    @classmethod
    def train(cls, table: PartyTable, study: Study) -> Self:
        """The model that a party with labels gets from its own columns."""
        assert table.labels is not None
        features = Features.of(table, study)
        alone = fit(Moments.of(features.encode(table.features), table.labels), study.ridge)
        return cls.from_weights(features, alone.weights, alone.intercept)

    def score(self, frame: pd.DataFrame) -> Floats:
        scale, offset = self.features.units()
        values = np.array([coefficient.value for coefficient in self.coefficients])
        encoded, weights = self.features.encode(frame), values * scale
        scores = np.full(len(frame), self.intercept + float(values @ offset))
        for start in range(0, len(frame), _CHUNK_ROWS):
            # Not a matrix product, whose rounding depends on a row's position.
            rows = slice(start, start + _CHUNK_ROWS)
            scores[rows] += (np.ascontiguousarray(encoded[rows]) * weights).sum(axis=1)
        return scores


class ModelPart(Stored):
    """``model`` names the run that made all the parts.

    Only the lead's part has ``classes`` (negative, positive), and ``local``, its model for
    people whom no partner knows.
    """

    what: ClassVar[str] = "model part"

    model: str
    method: str
    party: str
    parties: tuple[str, ...]
    label: str
    classes: tuple[str, str] | None = None
    joint: Scorer
    local: Scorer | None = None
    linkage: LinkSettings | None = None

    @model_validator(mode="after")
    def _is_one_of_its_parties(self) -> Self:
        if self.party not in self.parties or (self.party == self.parties[0] and not self.local):
            raise ValueError("needs its party among the parties, and a local model at the lead")
        return self

    def check_fits(self, study: Study) -> None:
        if self.parties != study.names:
            raise InputError(
                f"The model was trained by {', '.join(self.parties)}, but the study's parties are "
                f"{', '.join(study.names)}. Use the study that it was trained with."
            )
        if self.linkage and (linked_by := self.linkage.method) != study.linkage.method:
            raise InputError(
                f'The model links rows by "{linked_by}", but the study has method = '
                f'"{study.linkage.method}" under [linkage]. Set it back, or train again.'
            )

    def save(self, folder: Path) -> None:
        """Privately: its levels, bounds and fills are cell values."""
        self.write(folder / f"{self.party}{PART_SUFFIX}", private=True)

    @classmethod
    def load(cls, folder: Path, party: str) -> Self:
        path = folder / f"{party}{PART_SUFFIX}"
        if not path.is_file():
            raise InputError(
                f"{folder} has no model part for {party} ({path.name}). "
                "Name the folder that training wrote, or copy that party's part into it."
            )
        return cls.read(path)


class _EncodingKey(Stored):
    what: ClassVar[str] = "encoding key"

    model: str
    key: str = Field(pattern=r"^[0-9a-f]{64}$", repr=False)
    seeded: bool


def save_encoding_key(folder: Path, part: ModelPart, key: bytes, *, seeded: bool) -> None:
    """In a private file of its own: with it, whoever has the encodings can recover names."""
    stored = _EncodingKey(model=part.model, key=key.hex(), seeded=seeded)
    stored.write(folder / f"{part.party}.key", private=True)


def load_encoding_key(folder: Path, part: ModelPart, *, allow_seeded: bool) -> bytes:
    """A seeded key is a simulation's, and anyone who has the study can work it out."""
    stored = _EncodingKey.read(folder / f"{part.party}.key")
    if stored.model != part.model:
        raise InputError(
            f"{part.party}.key in {folder} is from another training than its part. Train again."
        )
    if stored.seeded and not allow_seeded:
        raise PublicInputError(
            f"{part.party}'s {part.method} model is from a simulation, so anyone who has the study "
            "can work out the key that encodes its identifiers. Train it on the real nodes."
        )
    return bytes.fromhex(stored.key)
