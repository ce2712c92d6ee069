"""Scoring across parties: link the lead's rows, and add up the partners' masked parts for it.

The coordinator learns the encodings and which of them matched. The lead learns which of its
rows were linked, and the sum of the partners' rounded parts. A partner learns how many rows
the lead brought.
"""

from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import ValidationError

from fedvrl.errors import InputError, MalformedMessage
from fedvrl.learning.masking import GRID, add_linked
from fedvrl.linkage.settings import LinkSettings
from fedvrl.messages.scoring import (
    OWN_MODELS,
    AssessScores,
    CloseScoring,
    DeliverScores,
    HeldOutFigures,
    LinkedSums,
    MaskParts,
    OpenScoring,
    ScoringOffer,
)
from fedvrl.methods import FEDERATED, SCORING, choose, choose_methods
from fedvrl.study import Study
from strategies.base import ProtocolStrategy
from strategies.protocols.linkage import link
from strategies.protocols.opening import share_secret
from strategies.rounds import Protocol, Run, ask, ask_all, ask_one, together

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
        super().__init__(study, SCORING)
        self.model = choose(model, FEDERATED, "federated method")
        if not _can_link(study):
            raise InputError(NO_IDENTIFIERS)

    def protocol(self, run: Run) -> Protocol[int]:
        _, sums = yield from together(share_secret(run), _linked_sums(run, (self.model,), "new"))
        yield from together(ask_one(run.lead, DeliverScores(sums=sums)), _dismiss_partners(run))
        return len(sums.words)


class EvaluationStrategy(ProtocolStrategy[HeldOutFigures]):
    """Scores the lead's held-out rows with each method's model, linking them once for all.

    Only summary figures come back. ``local`` and ``local-trees`` take nothing from a partner.
    """

    def __init__(self, study: Study, methods: str | Iterable[str]) -> None:
        super().__init__(study, SCORING)
        self.methods = choose_methods(methods, (*OWN_MODELS, *FEDERATED))

    def protocol(self, run: Run) -> Protocol[HeldOutFigures]:
        joint = tuple(name for name in self.methods if name in FEDERATED)
        own = tuple(name for name in OWN_MODELS if name in self.methods)
        if not (run.study.holdout or run.study.holdout_from):
            why = "No rows are held out to score it on. Raise holdout under [study]."
            return HeldOutFigures(skipped=dict.fromkeys(self.methods, why))
        if joint and _can_link(run.study):
            _, sums = yield from together(share_secret(run), _linked_sums(run, joint, "held-out"))
            assessing = ask_one(run.lead, AssessScores(sums=sums, own=own))
            figures, _ = yield from together(assessing, _dismiss_partners(run))
            return figures
        _, figures = yield from together(
            ask_one(run.lead, OpenScoring(models=(), rows="held-out")),
            ask_one(run.lead, AssessScores(sums=None, own=own)),
        )
        skipped = figures.skipped | dict.fromkeys(joint, NO_IDENTIFIERS)
        return figures.model_copy(update={"skipped": skipped})


def _linked_sums(
    run: Run, models: tuple[str, ...], rows: Literal["new", "held-out"]
) -> Protocol[LinkedSums]:
    """Each partner is asked for its parts first, so a spent cap stops its encodings too."""
    offers = yield from ask_all(run, OpenScoring(models=models, rows=rows))
    offer, partners = _agreed(offers, run.lead), run.names[1:]
    masked, links = yield from together(
        ask(dict.fromkeys(partners, MaskParts(ticket=offer.ticket))),
        link(run, settings=_settings(offer), new_rows=True),
    )
    for name in partners:
        count, width = masked[name].words.shape
        if width != len(models) or links.rows[name].max(initial=-1) >= count:
            raise MalformedMessage(f"{name} did not send a part for each of its rows and models.")
    run.facts.update(rows=offer.rows, linked=len(links.rows[run.lead]), grid=GRID)
    words = add_linked((masked[name].words, links.rows[name]) for name in partners)
    return LinkedSums(words=words, positions=dict(links.rows))


def _dismiss_partners(run: Run) -> Protocol[object]:
    return ask(dict.fromkeys(run.names[1:], CloseScoring()))


def _agreed(offers: Mapping[str, ScoringOffer], lead: str) -> ScoringOffer:
    for name, offer in offers.items():
        if offer.trainings != offers[lead].trainings:
            raise InputError(
                f"The model parts of {lead} and {name} are not from one training. "
                "Give each party its part of the same training, or train again."
            )
    return offers[lead]


def _settings(offer: ScoringOffer) -> LinkSettings | None:
    try:
        return None if offer.linkage is None else LinkSettings.model_validate(offer.linkage)
    except ValidationError:
        raise InputError(
            "The linkage settings in the lead's model part are damaged, or are from a newer "
            "fedvrl. Restore the part from a copy, or train again."
        ) from None


def _can_link(study: Study) -> bool:
    """Cosine linkage reads the shared columns."""
    return bool(study.shared if study.linkage.method == "cosine" else study.linkage.identifiers)
