"""The plan of a run: how a method runs on a study, or why it cannot.

``fedvrl check``, the coordinator and each party derive the plan for themselves, so they agree, and
no party relies on another role's word. Whatever comes after asks the plan, and not the study.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedvrl.crypto.paillier.keypair import KEY_BITS
from fedvrl.errors import PublicInputError
from fedvrl.features.encoding import Features
from fedvrl.join.dp.budget import require_private_study
from fedvrl.join.small_groups import require_links
from fedvrl.learning.tasks import BINARY, MULTICLASS, task_named
from fedvrl.linkage.linker import Linker, find_linker
from fedvrl.linkage.steps import check_study
from fedvrl.machine import means
from fedvrl.methods import (
    DRL,
    LINKED,
    LINKED_LABELS,
    LINKED_LOGISTIC,
    LINKED_TREES,
    PAILLIER,
    RADOS,
    RADOS_TREES,
    SHARES,
    BackEnd,
    Engine,
    Method,
    Need,
    Solver,
    engine_for,
    names,
)
from fedvrl.rados.blocks import Setting, has_both_classes
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

LEAST_PARTNER_TERMS = 3
LARGEST_TWO_PARTY_RIDGE = 10.0
_FEWEST_BAGS = 4
_MOST_ENCRYPTED = 16 << 30  # bytes, which one message can hold
_USUAL_SLOT = 48  # bits of a plaintext for each term

_SOLVED_BLIND = LINKED, LINKED_LABELS, RADOS, DRL
"""Any other method that needs the moments is a user's own, and may read them."""

_TAKE_ANY_PARTNER = LINKED, LINKED_LABELS, LINKED_TREES, LINKED_LOGISTIC, RADOS_TREES

_USE_A_THIRD = "remove coordinator under [study] and let a third organisation coordinate"


@dataclass(frozen=True)
class Plan:
    """``engine`` hides the join, ``back_end`` does the arithmetic, ``solver`` finds the model.

    ``reveals_moments`` says that they are opened by choice, or although the study itself sets
    ``blind_solve = true``. Either takes a consent of its own. With ``any_partner`` the model uses
    whichever partners know a person; otherwise it needs them all.
    """

    study: Study
    method: Method
    engine: Engine
    back_end: BackEnd
    solver: Solver
    reveals_moments: bool = False
    any_partner: bool = False

    @classmethod
    def unchecked(
        cls, study: Study, method: Method, asked: Engine, own_learner: bool = False
    ) -> Self:
        """What ``plan`` gives if it does not refuse. Another engine may stand in for ``asked``."""
        weighted = bool(study.weight and method.linked)
        engine = engine_for(method, asked, weighted=weighted, between_two=bool(study.coordinator))
        hidden = BackEnd.TWO_PARTIES if study.coordinator else BackEnd.THREE_ROLES
        back_end = hidden if engine.protects else BackEnd.PLAIN
        any_partner = len(study.names) > 2 and method in _TAKE_ANY_PARTNER and not own_learner
        if not method.federated:
            solver = Solver.NONE
        elif Need.BAGS in method.needs:
            solver = Solver.APART
        elif Need.NOISY_MOMENTS in method.needs:
            solver = Solver.NOISY
        elif Need.MOMENTS not in method.needs:
            solver = Solver.CIRCUIT if Need.CIRCUIT in method.needs else Solver.SUMS
        elif back_end is BackEnd.TWO_PARTIES:
            solver = Solver.MIXED
        elif own_learner or method not in _SOLVED_BLIND or not study.privacy.blind_solve:
            return cls(study, method, engine, back_end, Solver.OPEN, True, any_partner)
        elif Need.OWN_MOMENTS in method.needs and Setting.of(study, method).unlabelled:
            solver = Solver.OPEN  # such a party's class means are estimated from its covariance
        else:
            solver = Solver.BLIND
        opens = solver is Solver.OPEN or Need.OPEN_RADOS in method.needs
        unasked = opens and study.privacy.asks_for_blind_solve
        return cls(study, method, engine, back_end, solver, unasked, any_partner)

    @property
    def weighs_moments(self) -> bool:
        """Whether a circuit forms the moments, under the lead's weights."""
        exact = self.solver in Solver.OPEN | Solver.BLIND
        return bool(exact and self.study.weight and self.method.linked)

    @property
    def linker(self) -> Linker | None:
        """What links the training rows, if the method links them."""
        return find_linker(self.study.linkage.method) if self.method.linked else None

    @property
    def noise(self) -> tuple[float, float] | None:
        """The epsilon and delta that a differentially private run spends."""
        privacy = self.study.privacy
        return (privacy.epsilon, privacy.delta) if self.method.private else None

    @property
    def label_noise(self) -> float | None:
        """The epsilon that the lead spends on label proportions, if a partner learns from them."""
        unlabelled = not all(party.labels for party in self.study.parties.values())
        return self.study.privacy.epsilon if Need.BAGS in self.method.needs and unlabelled else None

    def require_encryptable(self, party: str, rows: int, terms: int) -> None:
        """Under Paillier a large partner sends all its ``rows`` twice, in one message."""
        size = rows * 2 * -(-terms * _USUAL_SLOT // KEY_BITS) * KEY_BITS // 4
        if self.engine.encrypts and size > min(means().memory // 2, _MOST_ENCRYPTED):
            raise PublicInputError(
                f"{party} has too many rows to encrypt them all in its memory. Use --engine "
                "shares, which takes them a piece at a time.",
                code="engine",
            )

    def require_between_two(self, terms: int, links: int, left_out: int = 0) -> None:
        """Refuse too few ``links`` for the ``terms``, the label and a constant."""
        require_links(links, terms + 2, self.study.privacy.min_group, left_out)

    def require_partner_terms(self, terms: int) -> None:
        """Between two parties, refuse a partner with too few terms that vary.

        The lead's coefficients hold the partner's moments with the label, mixed over those terms.
        """
        if terms < LEAST_PARTNER_TERMS:
            lead, partner = self.study.names
            raise PublicInputError(
                f"{partner} has fewer than {LEAST_PARTNER_TERMS} columns that vary among the "
                f"linked rows, counting a category's levels but one. With so few, {lead} could "
                f"work out their totals from its own coefficients. Add columns; or {_USE_A_THIRD}.",
                code="too-narrow",
            )

    def require_bags(self, table: PartyTable) -> None:
        """Refuse a party's training rows if its figures would be those of a few people."""
        least = _FEWEST_BAGS * self.study.privacy.min_group
        if len(np.unique(table.people)) < least:
            raise PublicInputError(
                f"{table.name} has fewer than {least} people to train on, which is {_FEWEST_BAGS} "
                "times min_group. Give it more rows, or lower min_group under [privacy].",
                code="too-few-rows",
            )

    def require_blocks(self, table: PartyTable, features: Features) -> None:
        """Refuse a party's training rows if they cannot form blocks of ``min_group`` rows."""
        least = self.study.privacy.min_group
        remedy = "Give it more rows, or lower min_group under [privacy]."
        if len(table) < least:
            raise PublicInputError(
                f"{table.name} has fewer training rows than min_group = {least}, so it cannot "
                f"form a block. {remedy}",
                code="too-few-rows",
            )
        if not features.terms and table.name != self.study.lead:
            raise PublicInputError(
                f"None of {table.name}'s own columns varies, so it has nothing to add. Check "
                "features and ignore in its section of the study, or leave it out.",
                code="too-narrow",
            )
        if table.labels is not None and not has_both_classes(table.labels, least):
            raise PublicInputError(
                f"One class has fewer of {table.name}'s training rows than min_group = {least}, "
                f"and their sum would be told apart. {remedy}",
                code="small-group",
            )


def plan(
    study: Study, method: Method, engine: Engine = PAILLIER, own_learner: bool = False
) -> Plan:
    """The plan, or a ``PublicInputError`` that gives the cause, its ``code`` and a remedy.

    ``own_learner`` says that the strategy replaces the method's learner with one of its own.
    """
    made = Plan.unchecked(study, method, engine, own_learner)
    if study.task not in method.tasks:
        able = names(lambda other: other.federated and study.task in other.tasks)
        raise PublicInputError(
            f'{method.name} cannot serve task = "{study.task}". These can: {", ".join(able)}.',
            code="task",
        )
    if made.label_noise and task_named(study.task) is not BINARY:
        raise PublicInputError(
            f'For task = "{study.task}", {method.name} needs labels at every party: a partner '
            "without them learns only a yes/no label. Choose a linked method.",
            code="task",
        )
    if study.weight and method.federated and not method.weighs:
        raise PublicInputError(
            f'{method.name} cannot train with the weight "{study.weight}", and without it the '
            "scores would describe the sample and not the population. Choose a linked method "
            "without noise; or remove weight under [study], and ignore that column.",
            code="weight",
        )
    if method.ideal and not all(party.truth for party in study.parties.values()):
        raise PublicInputError(
            'It needs to know who is who. Add truth = "COLUMN" under every party, if the files '
            "have a column whose equal values mean the same person.",
            code="truth",
        )
    if study.as_of and (why := _blind_to_dates(method)):
        able = names(lambda m: m.linked and study.task in m.tasks and not _blind_to_dates(m))
        raise PublicInputError(
            f"{method.name} cannot honour as_of: {why}. These can: {', '.join(able)}. Or replace "
            "as_of and time with an until that comes before all of the lead's dates.",
            code="as-of",
        )
    if study.coordinator and (why := _unsafe_between_two(made)):
        raise PublicInputError(why, code="two-parties")
    if made.solver is Solver.NOISY:
        require_private_study(study)
    if method.linked:
        check_study(study, within_classes=Need.CLASSES in method.needs, private=method.private)
    alternating = (
        Need.BLOCKS in method.needs and Setting.of(study, method).estimator == "alternating"
    )
    if alternating and made.engine.protects:
        raise PublicInputError(
            'proportions = "alternating" shows a partner the lead\'s label proportions, so it '
            'runs only on the clear engine. Choose "auto", or add --engine clear in a simulation.',
            code="proportions",
        )
    return made


def two_party_methods(study: Study) -> tuple[str, ...]:
    """The methods that a lead may coordinate itself."""
    return names(
        lambda method: (
            (
                Need.OBLIVIOUS in method.needs
                or (_trusts_nobody(method) and study.task in method.tasks)
            )
            and not (study.as_of and _blind_to_dates(method))
        )
    )


def _blind_to_dates(method: Method) -> str | None:
    """Why it cannot give each of the lead's rows a snapshot from before its date."""
    if method.linkage_free:
        return "it links no rows, so nothing would keep a partner's later ones out of training"
    if method.private:
        return "its noise covers one row of a person, and here a person has one for each month"
    if Need.CLASSES in method.needs:
        return "it links by the partners' labels, which are not known before the outcome"
    return None


def _trusts_nobody(method: Method) -> bool:
    """Whether each party's own noise protects it, whoever coordinates."""
    return method.private and not method.linked


def _unsafe_between_two(made: Plan) -> str | None:
    """Why a lead that is the coordinator may not run this, with the remedy."""
    study, method, engine, lead = made.study, made.method, made.engine, made.study.lead
    if not (method.federated or Need.SCORES in method.needs) or _trusts_nobody(method):
        return None
    if Need.OBLIVIOUS not in method.needs:
        shown = "who is linked to whom" if method.linked else "exact sums over small groups"
        *others, last = two_party_methods(study)
        return (
            f"{method.name} shows its coordinator {shown}, and here that is {lead}, which could "
            f"read its partner's rows from it. Use {', '.join(others)} or {last}; or "
            f"{_USE_A_THIRD}."
        )
    if method.engines and engine is SHARES:
        return (
            f'The "{engine.name}" engine needs a dealer that is neither party, and here that is '
            f"{lead}, which could open every share. Use {PAILLIER.name}; or {_USE_A_THIRD}."
        )
    if not (method.linkage_free or find_linker(study.linkage.method).serves_two_parties):
        return (
            f'With method = "{study.linkage.method}" under [linkage], {lead} would hold both its '
            "partner's encodings and the means to read them. Set "
            f'method = "keys" there; or {_USE_A_THIRD}.'
        )
    if Need.MOMENTS not in method.needs:
        return None
    if task_named(study.task) is MULTICLASS:
        return (
            f'Two parties alone cannot train {method.name} for task = "{study.task}". Use '
            f"{LINKED_TREES.name}; or {_USE_A_THIRD}."
        )
    if study.ridge != "auto" and study.ridge > LARGEST_TWO_PARTY_RIDGE:
        return (
            f"With ridge over {LARGEST_TWO_PARTY_RIDGE:g}, a party's coefficients are nearly exact "
            'sums over its linked rows, which would show it which those are. Set ridge = "auto".'
        )
    return None
