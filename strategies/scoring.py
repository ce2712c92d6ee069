"""Scoring across parties: link the lead's rows, and add up the partners' masked parts for it.

The coordinator learns the encodings and which of them matched. The lead learns which of its
rows were linked, and the sum of the partners' rounded parts. A partner learns how many rows
the lead brought.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto import curve
from fedvrl.crypto.randomness import Words, fresh_key, permutation
from fedvrl.errors import InputError, MalformedMessage
from fedvrl.evaluation.columns import ColumnSet
from fedvrl.evaluation.leaks import Leak
from fedvrl.learning.joint import add_linked
from fedvrl.linkage.identifiers import FORMAT, LinkSettings
from fedvrl.linkage.linker import can_link, find_linker
from fedvrl.linkage.links import Links
from fedvrl.linkage.match_keys import KeyLinker
from fedvrl.linkage.patterns import ABSENT, components
from fedvrl.linkage.tokens import numbered
from fedvrl.messages.evaluation import HeldOutFigures, NameLeaks, ReportFigures, ScoreOwnModels
from fedvrl.messages.scoring import (
    AnswerQueries,
    BlindQueries,
    CloseScoring,
    DeliverScores,
    LinkedSums,
    MaskParts,
    OpenPads,
    OpenScoring,
    PadParts,
    ScoringOffer,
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
from strategies.protocols.evaluation import find_later_rows, measure_on_shares, valued_columns
from strategies.protocols.linkage import agree_on_keys, link, match_words, share_calendars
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


class ScoringStrategy(ProtocolStrategy[int]):
    """Scores the lead's new rows with the model that the method ``model`` trained.

    The scores stay with the lead. The outcome's value is the number of rows that were linked.
    """

    def __init__(self, study: Study, model: str = "linked") -> None:
        self.model = choose_federated(model).name
        super().__init__(study, SCORING.name, _engine(study, self.model))
        if not can_link(study):
            raise InputError(NO_IDENTIFIERS)

    def protocol(self, run: Run) -> Protocol[int]:
        _, sums = yield from together(share_secret(run), linked_sums(run, (self.model,)))
        yield from together(ask_one(run.lead, DeliverScores(sums=sums)), dismiss_partners(run))
        return len(sums.words)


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


def linked_sums(run: Run, models: tuple[str, ...]) -> Protocol[LinkedSums]:
    """Link the lead's rows and add up the partners' parts, then run each model's own protocol."""
    offers = yield from _open(run, OpenScoring(models=models, rows="new"))
    offer = offers[run.lead]
    if offer.link_format == FORMAT:  # an earlier release's model keeps its links
        _refuse_look_alikes(run.study, models)
    summing = _looked_up if run.plan.back_end is BackEnd.TWO_PARTIES else _added_up
    apart = all(offers[name].apart for name in run.names[1:])
    run.any_partner, parts = offer.any_partner, MaskParts(ticket=offer.ticket, apart=apart)
    words, links, positions = yield from summing(run, offer, parts)
    run.warn(*links.warnings)
    for model in models:
        yield from strategy_class(model).score(run, links)
    columns = {name: offers[name].columns for name in run.names[1:]}
    return LinkedSums(
        words=words, positions=positions, quarters=links.quarters, columns=columns, apart=apart
    )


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


def _added_up(run: Run, offer: ScoringOffer, parts: MaskParts) -> Protocol[_Sums]:
    """Each partner is asked for its parts first, so a spent cap stops its encodings too.

    An absent partner gives a blank row, the same one to all the rows of a person.
    """
    partners = run.names[1:]
    seeds = {name: fresh_key() for name in partners if run.any_partner}
    masked, links = yield from together(
        ask({name: parts.model_copy(update={"seed": seeds.get(name)}) for name in partners}),
        link(run, settings=offer.linkage, new_rows=True, format=offer.link_format),
    )
    links = links.without(offer.left_out)
    rows, positions = dict(links.rows), dict(links.rows)
    for name in partners:
        count, width = masked[name].shape
        own = count - offer.rows * run.any_partner
        if width != masked[partners[0]].shape[1] or links.rows[name].max(initial=-1) >= own:
            raise MalformedMessage(f"{name} did not send a part for each of its rows and models.")
        if run.any_partner and len(links):
            blanks = own + components(*(links.rows[each] for each in partners))
            rows[name] = np.where(rows[name] == ABSENT, blanks, rows[name])
            positions[name] = permutation(seeds[name], count)[rows[name]]
    words = add_linked((masked[name], rows[name]) for name in partners)
    if count := min(offer.substitutes, words.shape[1]):
        words[:, :count] += yield from substitutes(run, links.rows, offer.rows, count)
    return words, links, positions


def _looked_up(run: Run, offer: ScoringOffer, parts: MaskParts) -> Protocol[_Sums]:
    """Between two parties. The partner's parts come first, so a spent cap stops all the rest."""
    lead, partner = run.names
    padded, (settings, queries) = yield from together(
        ask_one(partner, PadParts(parts=parts)),
        _queries(run, offer),
    )
    answers = yield from ask_one(partner, AnswerQueries(settings=settings, points=queries))
    if len(answers.words) != len(padded):
        raise MalformedMessage(f"{partner} did not send a part for each of its rows.")
    candidates = KeyLinker().fitted(settings.identifiers).candidates
    unblinding = UnblindQueries(points=answers.points, keys=candidates)
    ours = yield from ask_one(lead, unblinding)
    files = {lead: (numbered(ours), ()), partner: (answers.words, answers.strangers)}
    links = match_words(run, settings, files)

    choice = PadChoice.of(links.rows[partner], offer.rows)
    opened = yield from ask_one(partner, OpenPads(points=choice.asked.tobytes()))
    pads = choice.pads(curve.points_from_bytes(opened, offer.rows), padded.shape[1])
    return padded[links.rows[partner]] - pads, links, dict(links.rows)


def _queries(run: Run, offer: ScoringOffer) -> Protocol[tuple[LinkSettings, bytes]]:
    """The lead's blinded match keys. A model trained without linkage has no settings for them."""
    settings = offer.linkage or (
        yield from agree_on_keys(run, new_rows=True, format=offer.link_format)
    )
    yield from share_calendars(run)
    blinded = yield from ask_one(run.lead, BlindQueries(settings=settings))
    return settings, blinded
