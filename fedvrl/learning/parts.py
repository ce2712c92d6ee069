"""What one party keeps of a model: its own coefficients, and the key that links new rows."""

from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from fedvrl.arrays import Floats
from fedvrl.errors import InputError, PublicInputError
from fedvrl.learning.masking import GRID
from fedvrl.learning.scorer import Scorer as Scorer
from fedvrl.learning.tasks import BINARY, MULTICLASS, task_named
from fedvrl.learning.trees.part import TreePart
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.stored import Stored
from fedvrl.study import Study
from fedvrl.tables.profile import TableProfile

PART_SUFFIX = ".part.json"
_Z_95 = 1.959963984540054


class ModelPart(Stored):
    """``model`` names the run that made all the parts.

    Only the lead's part has ``classes`` (negative and positive, or all of a multiclass label), and
    ``local``, its model for people whom no partner knows. Format 1 had only yes/no labels,
    and no ``profile``. In scoring, partners round their shares to the lead's ``step``.
    """

    what: ClassVar[str] = "model part"

    format: int = 2
    model: str
    method: str
    party: str
    parties: tuple[str, ...]
    label: str
    task: Literal["binary", "regression", "multiclass"] = "binary"
    classes: tuple[str, ...] | None = None
    joint: Scorer | TreePart
    local: Scorer | None = None
    linkage: LinkSettings | None = None
    profile: TableProfile | None = None
    step: float = Field(default=GRID, gt=0, allow_inf_nan=False)

    @model_validator(mode="after")
    def _is_one_of_its_parties(self) -> Self:
        own = self.joint.start if isinstance(self.joint, TreePart) else self.local
        if self.party not in self.parties or (self.party == self.parties[0] and not own):
            raise ValueError("needs its party among the parties, and a local model at the lead")
        return self

    @property
    def additive(self) -> bool:
        """Whether the score is a sum of one share from each party."""
        return isinstance(self.joint, Scorer)

    @property
    def linear(self) -> Scorer:
        """This party's share of an additive model."""
        if not isinstance(self.joint, Scorer):
            raise InputError(f"A {self.method} model has no coefficients. Use linked-logistic.")
        return self.joint

    def unlinked_scores(self, frame: pd.DataFrame) -> Floats:
        """At the lead: the scores of people whom some partner does not know."""
        if isinstance(self.joint, TreePart):
            return self.joint.unlinked_scores(frame)
        assert self.local
        return self.local.score(frame)

    def summary(self) -> pd.DataFrame:
        """This party's rows of :meth:`fedvrl.Model.summary`."""
        found = self.linear.coefficients
        table = pd.DataFrame({"party": self.party, "term": [each.term for each in found]})
        if task_named(self.task) is MULTICLASS:
            values = self.linear.values
            classes = self.classes or range(values.shape[1])
            table = table.merge(pd.DataFrame({"class": classes}), how="cross")
        value = self.linear.values.ravel()
        errors = np.array([each.standard_error for each in found], np.float64)
        error = np.repeat(errors, np.size(self.linear.intercept))
        low, high = value - _Z_95 * error, value + _Z_95 * error
        table = table.assign(coefficient=value, standard_error=error, low=low, high=high)
        if task_named(self.task) is not BINARY:
            return table
        with np.errstate(over="ignore"):
            odds = np.exp([value, low, high])
        return table.assign(odds_ratio=odds[0], odds_ratio_low=odds[1], odds_ratio_high=odds[2])

    def check_fits(self, study: Study) -> None:
        if self.parties != study.names:
            raise InputError(
                f"The model was trained by {', '.join(self.parties)}, but the study's parties are "
                f"{', '.join(study.names)}. Use the study that it was trained with."
            )
        if self.task != study.task:
            raise InputError(
                f'The model is for task = "{self.task}", but the study has "{study.task}". '
                "Use the study that it was trained with."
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
