"""What two parties alone can do safely. The partner checks all of it, whatever the lead asks."""

from fedvrl.errors import PublicInputError
from fedvrl.join.blind import MOST_COLUMNS
from fedvrl.linkage.linker import KEYS
from fedvrl.methods import PAILLIER, Engine, Method, Need, names
from fedvrl.study import Study
from fedvrl.two_party.moments import Sizes

LEAST_PARTNER_TERMS = 3
LARGEST_RIDGE = 10.0
TASKS = ("binary", "regression")

_THIRD = "remove coordinator under [study] and let a third organisation coordinate"


def between_two(study: Study, engine: Engine) -> bool:
    """Whether a run takes the two-party protocols. An engine that hides nothing needs none."""
    return study.coordinator is not None and engine.protects


def obstacle(study: Study, method: Method, engine: Engine = PAILLIER) -> str | None:
    """Why a lead that is the coordinator may not run this, with the remedy."""
    lead = study.lead
    if not (method.federated or Need.SCORES in method.needs) or _trusts_nobody(method):
        return None
    if Need.OBLIVIOUS not in method.needs:
        shown = "who is linked to whom" if method.linked else "exact sums over small groups"
        return (
            f"{method.name} shows its coordinator {shown}, and here that is {lead}, which could "
            f"read its partner's rows from it. Use {' or '.join(_allowed(study))}; or {_THIRD}."
        )
    if method.engines and engine.protects and not engine.encrypts:
        return (
            f'The "{engine.name}" engine needs a dealer that is neither party, and here that is '
            f"{lead}, which could open every share. Use {PAILLIER.name}; or {_THIRD}."
        )
    if study.linkage.method != KEYS:
        return (
            f'With method = "{study.linkage.method}" under [linkage], {lead} would hold both its '
            "partner's encodings and the means to read them. Set "
            f'method = "{KEYS}" there; or {_THIRD}.'
        )
    if method.federated and study.task not in TASKS:
        return f'Two parties alone cannot train task = "{study.task}". Change it; or {_THIRD}.'
    if method.federated and study.ridge != "auto" and study.ridge > LARGEST_RIDGE:
        return (
            f"With ridge over {LARGEST_RIDGE:g}, a party's coefficients are nearly exact sums over "
            'its linked rows, which would show it which those are. Set ridge = "auto".'
        )
    return None


def mode_lines(study: Study) -> list[str]:
    """Which mode the study is in, and what the other would cost and allow."""
    allowed = " and ".join(_allowed(study))
    if study.coordinator:
        return [
            f"Two parties alone: {study.lead} hosts the run, and {study.names[1]} must set "
            f"two_party = true in its consent. Only {allowed} can run.",
            "With a third organisation to coordinate, every method could run, trees included, and "
            "clk would link a few more people in a fraction of the time. It must collude with "
            "neither party.",
        ]
    lines = ["A third organisation coordinates, and must collude with no party."]
    if len(study.names) == 2:
        lines.append(
            f'With coordinator = "{study.lead}" under [study] none is needed. Only {allowed} could '
            "then run, with no trees. Linking is by match keys, which find slightly fewer of the "
            "mistyped people, and take about 6 ms of CPU for each row of either file."
        )
    return lines


def require_allowed(study: Study, method: Method, engine: Engine) -> None:
    if study.coordinator and (why := obstacle(study, method, engine)):
        raise PublicInputError(why)


def require_narrow(sizes: Sizes) -> None:
    if (terms := sizes.unknowns - 1) > MOST_COLUMNS:
        raise PublicInputError(
            f"Two parties alone can train on up to {MOST_COLUMNS} columns, counting each level and "
            f"bin, and this study has {terms}. Ignore some; or {_THIRD}."
        )


def require_partner_terms(study: Study, terms: int) -> None:
    """The lead's coefficients hold the partner's moments with the label, mixed over its terms."""
    if terms < LEAST_PARTNER_TERMS:
        raise PublicInputError(
            f"{study.names[1]} has fewer than {LEAST_PARTNER_TERMS} columns that vary among the "
            f"linked rows, counting a category's levels but one. With so few, {study.lead} could "
            f"work out their totals from its own coefficients. Add columns; or {_THIRD}."
        )


def hints(study: Study, sizes: Sizes) -> list[str]:
    """Warnings, where a party can tell more than usual about which of its people were linked."""
    said = [
        f"Only {side.people - sizes.links:,} of {name}'s people were not linked, which is fewer "
        f"than its {side.terms} terms. From its own coefficients it may be able to name them."
        for name, side in zip(study.names, (sizes.lead, sizes.partner), strict=True)
        if 0 < side.people - sizes.links < side.terms
    ]
    if study.holdout_from:
        said.append(
            f"With holdout_from a person can have both training and held-out rows. Evaluating "
            f"across the parties shows {study.lead} whether such a person was linked."
        )
    return said


def small_group(study: Study) -> PublicInputError:
    return PublicInputError(
        f"A class of the label, or a category at one of the parties, has fewer than min_group = "
        f"{study.privacy.min_group} linked people, so nothing was opened. Nobody can see which. "
        "Ignore or pool a column whose values go with being known to both parties, or link more "
        f"rows; or {_THIRD}, which merges such categories."
    )


def _allowed(study: Study) -> tuple[str, ...]:
    return names(
        lambda method: (
            Need.OBLIVIOUS in method.needs
            or (_trusts_nobody(method) and study.task in method.tasks)
        )
    )


def _trusts_nobody(method: Method) -> bool:
    """Each party's own noise protects it."""
    return method.private and not method.linked
