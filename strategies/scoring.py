"""Scoring across parties: look the lead's rows up in the index, and add up the parts for it.

The coordinator learns the encodings and which of them matched. The lead learns which of its
rows were linked, and the sum of the partners' rounded parts. A partner learns how many rows
the lead brought.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto import curve
from fedvrl.crypto.randomness import Words
from fedvrl.errors import InputError
from fedvrl.evaluation.columns import ColumnSet
from fedvrl.evaluation.leaks import Leak
from fedvrl.learning.joint import add_linked
from fedvrl.linkage.identifiers import FORMAT
from fedvrl.linkage.index import look_up
from fedvrl.linkage.linker import can_link, find_linker
from fedvrl.linkage.links import Links
from fedvrl.linkage.tokens import numbered
from fedvrl.messages.evaluation import HeldOutFigures, NameLeaks, ReportFigures, ScoreOwnModels
from fedvrl.messages.index import UseIndex
from fedvrl.messages.scoring import (
    AnswerQueries,
    BlindBatch,
    ChargeBatch,
    CloseScoring,
    DeliverScores,
    LinkedSums,
    OpenPads,
    OpenScoring,
    ScoringOffer,
    TakeBatch,
    UnblindQueries,
)
from fedvrl.methods import (
    EVALUATION,
    OBLIVIOUS,
    PAILLIER,
    SCORING,
    SHARES,
    BackEnd,
    Need,
    choose_federated,
    choose_methods,
    method_named,
    values_columns,
)
from fedvrl.study import Study
from fedvrl.two_party.alignment import PadChoice
from strategies.base import ProtocolStrategy
from strategies.index import Index, IndexStore
from strategies.protocols.evaluation import find_later_rows, measure_on_shares, valued_columns
from strategies.protocols.index import current_index
from strategies.protocols.linkage import as_encodings, link, share_calendars
from strategies.protocols.opening import share_secret
from strategies.protocols.presence import substitutes
from strategies.rounds import Protocol, Run, ask, ask_all, ask_one, together
from strategies.training import strategy_class

_Sums = tuple[Words, Links, dict[str, Int64s]]
"""Each link's masked sum, the links, and each party's position in each as the lead is told it."""

NO_IDENTIFIERS = (
    "To score a person, a joint model needs that person's columns from every party, however it "
    "was trained, and the study names no identifiers to find them by. Add identifiers = [...] "
    "under [linkage]; or, with a table that is already joined, use Model.load in Python."
)


@dataclass(frozen=True)
class Opened:
    """What every batch of a scoring is scored with."""

    model: str
    offer: ScoringOffer
    index: Index


class ScoringStrategy(ProtocolStrategy[int]):
    """Scores the lead's new rows with the model that the method ``model`` trained.

    The scores stay with the lead. The outcome's value is the number of rows that were linked.
    The partners' tables are sent only if the ``store`` has no current index of them.
    """

    serves = False

    def __init__(
        self, study: Study, model: str = "linked", store: IndexStore | None = None
    ) -> None:
        self.model, self.store = choose_federated(model).name, store or IndexStore()
        super().__init__(study, SCORING.name, _engine(study, self.model))
        if not can_link(study):
            raise InputError(NO_IDENTIFIERS)

    def protocol(self, run: Run) -> Protocol[int]:
        opened, using = yield from self.open(run)
        _, sums = yield from together(using, _batch(run, opened, 1))
        yield from together(ask_one(run.lead, DeliverScores(sums=sums)), dismiss_partners(run))
        return len(sums.words)

    def open(self, run: Run) -> Protocol[tuple[Opened, Protocol[None]]]:
        """The last step is left to the caller, so that it can share a round."""
        _, found = yield from together(share_secret(run), self._find_index(run))
        yield from share_calendars(run)
        return found

    def _find_index(self, run: Run) -> Protocol[tuple[Opened, Protocol[None]]]:
        opening = OpenScoring(models=(self.model,), rows="new", serves=self.serves)
        offers = yield from _open(run, opening)
        offer, partners = offers[run.lead], run.names[1:]
        if offer.link_format == FORMAT:  # an earlier release's model keeps its links
            _refuse_look_alikes(run.study, opening.models)
        run.any_partner, apart = offer.any_partner, all(offers[name].apart for name in partners)
        run.reasons = offer.reasons * apart
        index, outdated = yield from current_index(run, self.model, offer, apart, self.store)
        using = UseIndex(
            settings=index.settings,
            bits=max((each.bits for each in index.people.values()), default=0),
            ids=index.ids,
            columns={name: offers[name].columns for name in partners},
            apart=apart,
            outdated=outdated,
        )
        return Opened(self.model, offer, index), ask_one(run.lead, using)


class ServingStrategy(ScoringStrategy):
    """Scores one batch of the lead's requests after another, until a role leaves or refuses.

    ``on_open`` is called once it can score.
    """

    serves = True
    on_open: Callable[[], None] = staticmethod(lambda: None)

    def __init__(
        self, study: Study, model: str = "linked", store: IndexStore | None = None
    ) -> None:
        super().__init__(study, model, store)
        if find_linker(study.linkage.method).reads_features:
            raise InputError(
                f'method = "{study.linkage.method}" under [linkage] compares each row with all of '
                "a partner's, so it cannot be served. Train with identifiers and method = "
                '"keys" there, or score in batches with --score.'
            )

    def protocol(self, run: Run) -> Protocol[int]:
        opened, last = yield from self.open(run)
        yield from last
        self.on_open()
        sums = yield from _batch(run, opened, 1)
        for number in count(2):
            self.transcript.clear()
            run.warnings.clear()
            delivery = ask_one(run.lead, DeliverScores(sums=sums))
            _, sums = yield from together(delivery, _batch(run, opened, number))
        raise AssertionError


class EvaluationStrategy(ProtocolStrategy[HeldOutFigures]):
    """Measures each method's model on the lead's held-out rows, linking them once for all.

    It runs on shares, and the lead gets only noisy figures. ``local`` and ``local-trees`` take
    nothing from a partner. With ``value="columns"``, the columns of each partner that consents to
    it are valued. ``challengers`` and ``champions`` are those of ``OpenScoring``.
    """

    def __init__(
        self,
        study: Study,
        methods: str | Iterable[str],
        value: str = "parties",
        challengers: Mapping[str, str] = {},
        champions: Iterable[str] = (),
    ) -> None:
        self.challengers, self.champions = dict(challengers), tuple(champions)
        self.values_columns = values_columns(value)
        self.methods = tuple(m.name for m in choose_methods(methods, lambda m: not m.ideal))
        joint = tuple(name for name in self.methods if method_named(name).federated)
        self.own = tuple(name for name in self.methods if name not in joint)
        self.joint = joint if can_link(study) else ()
        self.unlinkable = dict.fromkeys(() if self.joint else joint, NO_IDENTIFIERS)
        super().__init__(study, EVALUATION.name, SHARES.name)

    def protocol(self, run: Run) -> Protocol[HeldOutFigures]:
        if not (run.study.holdout or run.study.holdout_from):
            why = "No rows are held out to score it on. Raise holdout under [study]."
            return HeldOutFigures(skipped=dict.fromkeys(self.methods, why))
        if self.joint:
            _, (later, columns) = yield from together(share_secret(run), self._measure(run))
            figures = yield from ask_one(run.lead, ReportFigures(own=self.own, columns=columns))
            asked = {n: NameLeaks(suspicion=s) for n, s in figures.suspicions.items()}
            named, _ = yield from together(ask(asked), dismiss_partners(run))
            leaks = (*later, *figures.leaks, *(leak for own in named.values() for leak in own))
            return figures.model_copy(update={"leaks": leaks, "suspicions": {}})
        _, figures = yield from together(
            ask_one(run.lead, OpenScoring(models=(), rows="held-out")),
            ask_one(run.lead, ReportFigures(own=self.own)),
        )
        return figures.model_copy(update={"skipped": figures.skipped | self.unlinkable})

    def _measure(
        self, run: Run
    ) -> Protocol[tuple[tuple[Leak, ...], dict[str, tuple[ColumnSet, ...]]]]:
        opening = OpenScoring(
            models=self.joint,
            rows="held-out",
            challengers=self.challengers,
            champions=self.champions,
        )
        offers, sizes = yield from together(
            _open(run, opening), ask_one(run.lead, ScoreOwnModels())
        )
        if not sizes.rivals:
            return (), {}
        measuring = measure_on_shares(run, offers[run.lead], sizes, self.values_columns)
        _, later = yield from together(measuring, find_later_rows(run))
        return later, (yield from valued_columns(run)) if self.values_columns else {}


def _engine(study: Study, model: str) -> str:
    """Adding up the parts of a score needs none, and names the default."""
    engine = strategy_class(model).scoring_engine or PAILLIER
    return (OBLIVIOUS if study.coordinator and engine is SHARES else engine).name


def _open(run: Run, opening: OpenScoring) -> Protocol[dict[str, ScoringOffer]]:
    offers = yield from ask_all(run, opening)
    offer = offers[run.lead]
    for name in run.names[1:]:
        if offers[name].trainings != offer.trainings:
            raise InputError(
                f"The model parts of {run.lead} and {name} are not from one training. "
                "Give each party its part of the same training, or train again."
            )
    run.facts["rows"] = {run.lead: offer.rows}
    return offers


def _refuse_look_alikes(study: Study, models: tuple[str, ...]) -> None:
    """Only a model that learnt from such pairs knows how little a look-alike's columns say."""
    for method in map(
        method_named, models if find_linker(study.linkage.method).reads_features else ()
    ):
        if not method.linked or Need.CLASSES in method.needs:
            raise InputError(
                f'method = "{study.linkage.method}" under [linkage] pairs rows that only look '
                f"alike, and a {method.name} model would score them as one person's, far too "
                'surely. Train with method = "keys" and identifiers there; or, with a table that '
                "is already joined, use Model.load in Python."
            )


def dismiss_partners(run: Run) -> Protocol[object]:
    return ask(dict.fromkeys(run.names[1:], CloseScoring()))


def _batch(run: Run, opened: Opened, number: int) -> Protocol[LinkedSums]:
    """Link a batch, add up the partners' parts for it, and run the model's own protocol."""
    summing = _looked_up if run.plan.back_end is BackEnd.TWO_PARTIES else _added_up
    words, links, positions = yield from summing(run, opened, number)
    run.warn(*links.warnings)
    yield from strategy_class(opened.model).score(run, opened.index, links)
    return LinkedSums(words=words, positions=positions, quarters=links.quarters)


def _added_up(run: Run, opened: Opened, number: int) -> Protocol[_Sums]:
    partners, offer, index = run.names[1:], opened.offer, opened.index
    batch = yield from ask_one(run.lead, TakeBatch(number=number))
    strategy_class(opened.model).require_room(run, index, batch.rows)
    charging = ask(dict.fromkeys(partners, ChargeBatch(number=number, ticket=batch.ticket)))
    if index.settings and batch.encodings:  # first, so that no partner can time the look-up
        links = look_up(run.study, index.settings, batch.encodings, index.people)
        links = links if run.any_partner else links.complete()
        yield from charging
    else:
        yield from charging
        links = yield from link(
            run, settings=offer.linkage, new_rows=True, format=offer.link_format
        )
    links = links.without(offer.left_out)
    rows = index.rows_of(links)
    every = np.arange(len(links))
    words = add_linked((index.partners[name].parts[rows[name]], every) for name in partners)
    if outputs := min(offer.substitutes, words.shape[1]):
        words[:, :outputs] += yield from substitutes(run, links.rows, batch.rows, outputs)
    positions = {name: index.partners[name].positions(rows[name]) for name in partners}
    return words, links, {run.lead: links.rows[run.lead], **positions}


def _looked_up(run: Run, opened: Opened, number: int) -> Protocol[_Sums]:
    """Between two parties, the lead finds its rows in the index by their blinded match keys."""
    (lead, partner), index = run.names, opened.index
    assert index.settings
    batch = yield from ask_one(lead, BlindBatch(number=number))
    strategy_class(opened.model).require_room(run, index, batch.rows)
    _, answers = yield from together(
        ask_one(partner, ChargeBatch(number=number, ticket=batch.ticket)),
        ask_one(partner, AnswerQueries(points=batch.points)),
    )
    keys = yield from ask_one(lead, UnblindQueries(points=answers))
    ours = as_encodings(run, numbered(keys), ()).model_copy(update={"buckets": keys.ravel()})
    links, padded = look_up(run.study, index.settings, ours, index.people), index.partners[partner]

    choice = PadChoice.of(links.rows[partner], batch.rows)
    answer = yield from ask_one(partner, OpenPads(points=choice.asked.tobytes()))
    pads = choice.pads(curve.points_from_bytes(answer, batch.rows), padded.parts.shape[1])
    return padded.parts[links.rows[partner]] - pads, links, dict(links.rows)
