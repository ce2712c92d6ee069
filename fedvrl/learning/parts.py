"""What one party keeps of a model: its part, of any kind, and the key that links new rows."""

import hashlib
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, SerializeAsAny, field_validator, model_validator

from fedvrl.arrays import Floats
from fedvrl.errors import InputError, PublicInputError
from fedvrl.learning.joint import GRID, JointPart, Received, reason_columns
from fedvrl.learning.scorer import Scorer
from fedvrl.learning.tasks import BINARY, MULTICLASS, task_named
from fedvrl.learning.trees import model, share  # noqa: F401 (defining a kind registers it)
from fedvrl.linkage.format1 import link_format
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.linker import linker_name
from fedvrl.stored import Stored
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable
from fedvrl.tables.profile import TableProfile

PART_SUFFIX = ".part.json"
_RESTORE = "Restore it from a copy, or train again."

LEAST_STEPS = 10
"""A reason raises a score by more than this many of the model's rounding steps.

That is 0.1 in log-odds, or 5 to 10% of a numeric label's standard deviation.
"""


def kind_named(kind: str | None) -> type[JointPart]:
    """Only the linear model has no name."""
    return Scorer if kind is None else JointPart.kinds[kind]


class ModelPart(Stored):
    """``model`` names the run that made all the parts.

    Only the lead's part has ``classes`` (negative and positive, or all of a multiclass label), and
    ``local``, its model for people whom no partner knows. Format 1 had only yes/no labels,
    and no ``profile``. In scoring, partners round their shares to the lead's ``step``.
    ``key_checksum`` is that of the key which is kept beside the part. With ``any_partner`` the
    model scores whoever one partner knows; without it, only those whom every partner knows.
    A partner that was ``left_out`` of training for too few links counts as knowing nobody.
    """

    what: ClassVar[str] = "model part"
    remedy: ClassVar[str] = _RESTORE
    checksummed: ClassVar[bool] = True

    format: int = 3
    model: str
    method: str
    party: str
    parties: tuple[str, ...]
    label: str
    task: Literal["binary", "regression", "multiclass"] = "binary"
    classes: tuple[str, ...] | None = None
    joint: SerializeAsAny[JointPart]
    any_partner: bool = False
    left_out: tuple[str, ...] = ()
    local: Scorer | None = None
    linkage: LinkSettings | None = None
    profile: TableProfile | None = None
    step: float = Field(default=GRID, gt=0, allow_inf_nan=False)
    key_checksum: str | None = None

    @field_validator("joint", mode="before")
    @classmethod
    def _of_its_kind(cls, stored: object) -> object:
        if not isinstance(stored, dict):
            return stored
        return kind_named(stored.get("kind")).model_validate(stored)

    @model_validator(mode="after")
    def _is_one_of_its_parties(self) -> Self:
        own = self.local or self.joint.scores_unlinked
        if self.party not in self.parties or (self.party == self.parties[0] and not own):
            raise ValueError("needs its party among the parties, and a local model at the lead")
        return self

    def unlinked_scores(self, frame: pd.DataFrame) -> Floats:
        """At the lead: the scores of people who are not linked."""
        return self.local.score(frame) if self.local else self.joint.unlinked_scores(frame)

    def require_columns(self, frame: pd.DataFrame) -> None:
        """At the lead, before a partner is charged for rows that lack one."""
        if len(frame):
            self.unlinked_scores(frame[:1])
            self.joint.share(frame[:1])  # a private model's local one may have no columns

    def lead_scores(self, frame: pd.DataFrame, received: Received) -> tuple[Floats, Floats]:
        """At the end of a scoring run: each row's score, and what the partners added to it."""
        scores, added = self.joint.lead_scores(frame, received)
        if self.local and not received.linked.all():
            scores[~received.linked] = self.local.score(frame)[~received.linked]
        return scores, added

    def score_table(self, table: PartyTable, received: Received) -> pd.DataFrame:
        """What ``predict`` across the parties gives for each of the lead's rows.

        ``outside`` names the columns in which a row lies far outside training.
        """
        frame, task, linked = table.features, received.asked.task, received.linked
        scores, added = self.lead_scores(frame, received)
        expected = task.expected(scores)
        if task is MULTICLASS:
            classes = np.array(self.classes, object)
            columns = {"prediction": classes[scores.argmax(axis=1)], "probability": expected.max(1)}
            columns |= {f"probability_{name}": expected[:, at] for at, name in enumerate(classes)}
        else:
            columns = {"score": scores, "probability" if task is BINARY else "prediction": expected}
        outside = self.profile.outside(frame) if self.profile else [""] * len(frame)
        scored = pd.DataFrame({"id": table.ids, **columns, "linked": linked, "outside": outside})
        if not (count := received.asked.reasons):
            return scored
        causes = [self.joint.own_cause(frame)]
        if self.local:  # each row is explained by the model that scored it
            causes.append(self.local.own_cause(frame))
            causes[0].moved[~linked], causes[1].moved[linked] = 0, 0
        causes += self.joint.partner_causes(received, added)
        return scored.join(reason_columns(causes, scores, count, LEAST_STEPS * self.step))

    def summary(self) -> pd.DataFrame:
        """This party's rows of :meth:`fedvrl.Model.summary`."""
        table = self.joint.summary(task_named(self.task), self.classes)
        if table is None:
            raise InputError(f"A {self.method} model has no coefficients. Use linked-logistic.")
        if table["standard_error"].isna().all():  # not maximum likelihood, so no log odds ratios
            table[table.filter(like="odds_ratio").columns] = np.nan
        table.insert(0, "party", self.party)
        return table

    def linker(self, study: Study) -> str:
        """What the study means by its method under ``[linkage]``, for this model."""
        return linker_name(study, self.linkage.format if self.linkage else link_format(self.format))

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
        if self.linkage and (linked_by := self.linkage.method) != self.linker(study):
            raise InputError(
                f'The model links rows by "{linked_by}", but the study has method = '
                f'"{self.linker(study)}" under [linkage]. Set it back, or train again.'
            )
        (self.profile or TableProfile(merged=False)).require_timing(study, self.party)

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
        if (part := cls.read(path)).party != party:
            raise InputError(f"{path} is the part of {part.party}, not of {party}. {_RESTORE}")
        return part


class _EncodingKey(Stored):
    what: ClassVar[str] = "encoding key"
    remedy: ClassVar[str] = _RESTORE

    model: str
    key: str = Field(pattern=r"^[0-9a-f]{64}$", repr=False)
    seeded: bool


def key_checksum(key: bytes) -> str:
    return hashlib.sha256(b"fedvrl/encoding key" + key).hexdigest()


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
    key = bytes.fromhex(stored.key)
    if part.key_checksum not in (None, key_checksum(key)):
        raise InputError(f"{part.party}.key in {folder} is damaged. {_RESTORE}")
    return key
