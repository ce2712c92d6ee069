"""The steps that give each party its part of a model, and then put those parts into use."""

from typing import Self

from pydantic import Field

from fedvrl.learning.amounts import ScoreOutline
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.opening import MethodName, RunId, SealedKey, StudyDigest
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import BackEnd, Need, Solver
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import FloatVector, IntVector, Key, Record, WordMatrix
from fedvrl.study.definition import Study, setting_digests


class DeliverModel(
    Step[None],
    need=Need.MODEL,
    solver=~(Solver.CIRCUIT | Solver.MIXED | Solver.BLIND | Solver.APART),
    back_end=BackEnd.ANY,
):
    """A party's own weights, one for each of its terms. Only the lead gets the intercept.

    A multiclass model has an intercept for each class, and so many weights for each term in turn.
    The lead's ``substitutes`` have, for each partner in turn, such weights and then an intercept.
    """

    disclosure = Disclosure(
        "deliver-weights",
        Protection.TOTALS,
        "The model's weights for its own columns",
        coordinator="The model's weights.",
        receiver="The weights of its own columns.\nFor a numeric label, the lead gets the linked "
        "rows' mean and the score's spread, both rounded.",
    )

    weights: FloatVector
    substitutes: FloatVector | None = None
    intercept: float | tuple[float, ...] = 0.0
    outline: ScoreOutline | None = None
    linkage: LinkSettings | None = None


# Calibrating the lead's own model for the people whom no partner knows.


class MaskedResiduals(Record):
    words: WordMatrix
    key: SealedKey


class MaskResiduals(Step[MaskedResiduals], need=Need.UNLINKED, by=Role.LEAD):
    """To the lead. ``seed`` orders the mask's rows."""

    disclosure = routine(
        "mask-residuals", "A request to mask its model's errors, and a random seed"
    )
    returns = Disclosure(
        "masked-residuals",
        Protection.MASKED,
        "Its own model's error on each of its rows, and the mask's key sealed for a partner",
    )

    seed: Key


class SumMask(Step[WordMatrix], need=Need.UNLINKED, by=Role.PARTNER):
    """To the first partner: sum these rows of the mask on the lead's residuals."""

    disclosure = Disclosure(
        "sum-mask",
        Protection.MASKED,
        "The key to the lead's mask, and shuffled positions to add up",
    )
    returns = Disclosure(
        "noisy-mask-sum",
        Protection.TOTALS,
        "The mask on the total of the lead's errors over its unlinked rows, with noise",
        coordinator="How far the lead's own model is off for its unlinked people as a group, and "
        "so roughly their mean label. Noise hides each person's part.",
    )

    key: SealedKey
    positions: IntVector


class ShiftUnlinked(Step[None], need=Need.UNLINKED, by=Role.LEAD):
    disclosure = Disclosure(
        "shift-unlinked",
        Protection.TOTALS,
        "How far to move the scores of people whom no partner knows",
        receiver="How far its unlinked training rows, as a group, differ from what its own model "
        "expects; not which rows those are.",
    )

    shifts: FloatVector


# Between runs: which models a party has, keeping a new one, and the results.


class Holdings(Record):
    """For each method, the run that made its part in use, and any part that waits to replace it.

    ``versions`` has the method of every run that it keeps, and ``current`` names the runs since
    which its file and settings have not changed. Before a training, ``measurable`` has each method
    whose part in use is sound, and says whether that can score the party's table as it is now.
    ``erasures`` changes whenever the party erases somebody.
    """

    party: str = Field(max_length=200)
    kept: dict[MethodName, RunId] = {}
    pending: dict[MethodName, RunId] = {}
    versions: dict[RunId, MethodName] = {}
    current: tuple[RunId, ...] = ()
    measurable: dict[MethodName, bool] = {}
    erasures: str = Field(default="", max_length=64)


class RollCall(Step[Holdings], need=Need.NOTHING):
    """Where the coordinator says that it ``trains`` or ``scores``, a party can choose its files.

    ``settings`` let it name those in which its study differs. Only a party of the study gets them.
    """

    disclosure = routine(
        "call-roll", "A request to say who it is, and a digest of each of the study's settings"
    )
    returns = routine(
        "holdings",
        "Its name, the runs whose model parts it has, whether its file has changed since, and "
        "whether those in use can still score it",
    )

    study: StudyDigest
    trains: bool = False
    scores: bool = False
    settings: tuple[StudyDigest, ...] = ()

    @classmethod
    def of(cls, study: Study, *, trains: bool = False, scores: bool = False) -> Self:
        settings = tuple(sorted(setting_digests(study).values()))
        return cls(study=study.digest(), trains=trains, scores=scores, settings=settings)


class PrepareModels(Step[None], need=Need.NOTHING):
    """Make these versions pending: the first phase of a change to them."""

    disclosure = routine("prepare-models", "The kept versions that are about to be put into use")

    study: StudyDigest
    runs: dict[MethodName, RunId]


class KeepModels(Step[None], need=Need.NOTHING):
    """Every party has a part from these ``runs``, and from those that are only kept ``aside``.

    Any other pending part is dropped.
    """

    disclosure = routine(
        "keep-models", "The runs whose model parts are to be kept, and which of them go into use"
    )

    study: StudyDigest
    runs: dict[MethodName, RunId]
    aside: dict[MethodName, RunId] = {}


class DeliverSheet(Step[None], need=Need.NOTHING):
    """``results`` is a results file with only what the receiver's privacy sheet needs."""

    disclosure = routine(
        "deliver-sheet",
        "The kind of every message in the runs, and the sizes of its own",
    )

    study: StudyDigest
    results: bytes


class DeliverReport(Step[None], need=Need.NOTHING):
    """The coordinator's results file."""

    disclosure = Disclosure(
        "deliver-report",
        Protection.TOTALS,
        "The verdict and the report",
        receiver="All that the report says: each method's quality; each party's counts of rows, "
        "blank identifiers and duplicates; the names of columns that a warning is about; and every "
        "message's size, which shows roughly how many columns each party has.",
    )

    study: StudyDigest
    results: bytes


Housekeeping = RollCall | PrepareModels | KeepModels | DeliverSheet | DeliverReport
"""A request that belongs to no run, and ends any that is open."""
