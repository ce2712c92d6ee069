"""Scoring across parties: link the lead's rows, and add up the partners' masked parts for it.

The coordinator learns the encodings and which of them matched. The lead learns which of its
rows were linked, and the sum of the partners' rounded parts. A partner learns how many rows
the lead brought.
"""

from collections.abc import Iterable

from fedvrl.errors import InputError
from fedvrl.linkage.linker import can_link
from fedvrl.messages.scoring import (
    AssessScores,
    DeliverScores,
    HeldOutFigures,
    OpenScoring,
)
from fedvrl.methods import PAILLIER, SCORING, SHARES, choose_federated, choose_methods, method_named
from fedvrl.study import Study
from strategies.base import ProtocolStrategy
from strategies.protocols.opening import share_secret
from strategies.protocols.scoring import dismiss_partners, linked_sums, on_shares
from strategies.rounds import Protocol, Run, ask_one, together

NO_IDENTIFIERS = (
    "To score a person, a joint model needs that person's columns from every party, however it "
    "was trained, and the study names no identifiers to find them by. Add identifiers = [...] "
    "under [linkage]; or, with a table that is already joined, use Model.load in Python."
)


class ScoringStrategy(ProtocolStrategy[int]):
    """Scores the lead's new rows with the model that the method ``model`` trained.

    The scores stay with the lead. The outcome's value is the number of rows that were linked.
    """

    def __init__(self, study: Study, model: str = "linked") -> None:
        self.model = choose_federated(model).name
        super().__init__(study, SCORING.name, _engine([self.model]))
        if not can_link(study):
            raise InputError(NO_IDENTIFIERS)

    def protocol(self, run: Run) -> Protocol[int]:
        _, sums = yield from together(share_secret(run), linked_sums(run, (self.model,), "new"))
        yield from together(ask_one(run.lead, DeliverScores(sums=sums)), dismiss_partners(run))
        return len(sums.words)


class EvaluationStrategy(ProtocolStrategy[HeldOutFigures]):
    """Scores the lead's held-out rows with each method's model, linking them once for all.

    Only summary figures come back. ``local`` and ``local-trees`` take nothing from a partner.
    """

    def __init__(self, study: Study, methods: str | Iterable[str]) -> None:
        self.methods = tuple(m.name for m in choose_methods(methods, lambda m: not m.ideal))
        super().__init__(study, SCORING.name, _engine(self.methods))

    def protocol(self, run: Run) -> Protocol[HeldOutFigures]:
        joint = tuple(name for name in self.methods if method_named(name).federated)
        own = tuple(name for name in self.methods if name not in joint)
        if not (run.study.holdout or run.study.holdout_from):
            why = "No rows are held out to score it on. Raise holdout under [study]."
            return HeldOutFigures(skipped=dict.fromkeys(self.methods, why))
        if joint and can_link(run.study):
            _, sums = yield from together(share_secret(run), linked_sums(run, joint, "held-out"))
            assessing = ask_one(run.lead, AssessScores(sums=sums, own=own))
            figures, _ = yield from together(assessing, dismiss_partners(run))
            return figures
        _, figures = yield from together(
            ask_one(run.lead, OpenScoring(models=(), rows="held-out")),
            ask_one(run.lead, AssessScores(sums=None, own=own)),
        )
        skipped = figures.skipped | dict.fromkeys(joint, NO_IDENTIFIERS)
        return figures.model_copy(update={"skipped": skipped})


def _engine(models: Iterable[str]) -> str:
    """Adding up the parts of a score needs none, and names the default."""
    return (SHARES if on_shares(models) else PAILLIER).name
