"""What each party of ``rados-trees`` works out from its table, and the lead from the outlines."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.errors import PublicInputError
from fedvrl.learning.amounts import Softplus
from fedvrl.learning.metrics import probability
from fedvrl.learning.tasks import MULTICLASS, REGRESSION, task_named
from fedvrl.learning.trees.local import Link, LocalTrees, fitted_labels, link_for, squeezed
from fedvrl.learning.trees.share import TreeShare, crowded_cells, dealt, folds_of
from fedvrl.names import find
from fedvrl.rados import stacking
from fedvrl.rados.bag_model import coarse_codes, fit_to_bags
from fedvrl.rados.bags import MOST_BAGS, BagTree
from fedvrl.rados.stacking import Pair, PartOutline
from fedvrl.records import FloatMatrix, FloatVector, Record
from fedvrl.study import Study
from fedvrl.tables.batches import Table
from fedvrl.tables.parsing.cells import canonical
from fedvrl.tables.party import PartyTable

_LEAST_A_BAG = 10
_OTHER_UNITS = 4  # a label whose deviation differs from the lead's by this factor
_WIDER = 1.4  # or is only so much larger, as it is in pounds beside kilograms
_SLOPES = np.linspace(0, 1.2, 25)


class Terms(Record):
    """What the lead seals for its partners, so that their parts fit its own.

    ``usable`` are the shared columns that it lets a model use. ``classes`` are those of a
    multiclass label. For a number, ``spread`` is roughly its deviation, and ``unit`` that of a
    ``TreeShare``.
    """

    bags: BagTree
    usable: tuple[str, ...]
    classes: tuple[str, ...] = ()
    link: Link = "identity"
    spread: float = Field(default=1.0, gt=0)
    unit: float = Field(default=1.0, gt=0)

    @classmethod
    def of(cls, lead: PartyTable, study: Study, rng: np.random.Generator) -> Self:
        task, label = task_named(study.task), dict[str, object]()
        if task is MULTICLASS:
            label = {"classes": lead.classes}
        elif task is REGRESSION:
            numbers, link = fitted_labels(lead, study), link_for(lead, study)
            unit = _power_of_two(numbers.max()) if link == "log" else 1.0
            label = {"link": link, "spread": _roughly(numbers.std()), "unit": unit}
        bags = BagTree.grow(one_row_each(lead).shared, least_in_a_bag(study), most_bags(lead), rng)
        usable = tuple(str(name) for name in lead.shared if name in lead.features)
        return cls.model_validate({"bags": bags, "usable": usable, **label})


class OwnPart(Record):
    """What a part is weighed by. Only a lead with a partner without labels has the last two.

    ``errors`` are the rados of its labels less its probabilities, and ``scores`` are quantiles of
    its log-odds.
    """

    outline: PartOutline
    rados: FloatMatrix
    errors: FloatMatrix = np.zeros((0, 1))
    scores: FloatVector = np.zeros(0)


class Weight(Record):
    """Of a party's part. Only the lead's has the other fields of its ``TreeShare``."""

    value: float = Field(ge=0)
    offset: float = 0.0
    substitutes: tuple[tuple[float, float], ...] = ()


def least_in_a_bag(study: Study) -> int:
    """A bag whose count gets noise needs enough people to outweigh it."""
    noisy = not all(party.labels for party in study.parties.values())
    return max(
        study.privacy.min_group, math.ceil(_LEAST_A_BAG / min(study.privacy.epsilon, 1)) * noisy
    )


def most_bags(lead: PartyTable) -> int:
    """Each bag takes a ciphertext for each score."""
    classes = len(lead.classes or ())
    return MOST_BAGS // (classes if classes > 2 else 1)


def one_row_each(table: PartyTable) -> PartyTable:
    return table.take(np.unique(table.people, return_index=True)[1])


def with_labels(table: PartyTable, study: Study, terms: Terms) -> tuple[TreeShare, OwnPart]:
    """Boost trees, and describe their part by its scores of rows that they did not see."""
    leads, least = table.name == study.lead, study.privacy.min_group
    table = table if leads else _labelled_as_the_lead(table, study, terms)
    counts = terms.bags.counts(members := terms.bags.members(table.shared))
    used = table.with_shared(_usable(table, study, terms))

    def folds(codes: Integers) -> Int64s:
        return dealt(codes, crowded_cells(codes, least), folds_of(table))

    trees, unseen = LocalTrees.train(used, study, terms.link, None if leads else folds)
    common = trees.rough(used, study)
    start = common.sums(used.features)
    whole = (np.log(unseen) if terms.link == "log" else unseen).reshape(start.shape)
    slope = 1.0 if leads else _own_slope(table, study, start, whole - start, terms.link)
    if table.classes is None and terms.link != "log":  # a logarithm's part has no units
        ratio = _spread_ratio(table, study, terms)
        slope /= ratio if ratio > _WIDER else 1
    part, targets = slope * (whole - start), _targets(table, study, terms.link)
    rest, explained = stacking.given_label(part, targets, start)
    rados = stacking.rados_of(counts, terms.bags.sums(members, rest), least)
    outline = PartOutline.of(
        float(np.sqrt(rest.var(axis=0).sum())),
        rados,
        1.0 if leads else terms.bags.overlap(members),
        explained * (table.classes is None),
    )
    furthest = _power_of_two(terms.unit * np.abs(part).max())
    amount = leads and terms.link != "identity"
    share = TreeShare(
        trees=trees,
        common=common,
        shared=terms.usable,
        leads=leads,
        weight=slope,
        unit=terms.unit,
        furthest=furthest,
        crowded=() if leads else crowded_cells(trees.features.codes(used.features), least),
        softplus=Softplus(width=terms.unit * (terms.link == "log")) if amount else None,
    )
    described = OwnPart(outline=outline, rados=rados)
    if not leads or all(party.labels for party in study.parties.values()):
        return share, described
    errors = stacking.rados_of(
        counts, terms.bags.sums(members, targets - probability(whole)), least
    )
    scores = np.quantile(whole, (np.arange(500) + 0.5) / 500)
    return share, described.model_copy(update={"errors": errors, "scores": scores})


def from_proportions(
    rows: Table, study: Study, terms: Terms, proportions: Floats
) -> tuple[TreeShare, OwnPart]:
    """All of a large partner's ``rows`` are counted in the bags."""
    bags, usable = terms.bags, _usable(table := rows.sample, study, terms)
    members = np.concatenate([bags.members(batch.shared) for batch in rows.batches("shared")])
    coded, epsilon = coarse_codes(rows, study), study.privacy.epsilon
    part, left_out = fit_to_bags(*coded, bags, members, proportions, epsilon, usable)
    share, counts = TreeShare(trees=part, shared=terms.usable), bags.counts(members)
    rados = stacking.rados_of(counts, (left_out * counts)[:, None], study.privacy.min_group)
    spread = float(share.share(share.inputs(table)).std())
    outline = PartOutline.of(spread, rados, bags.overlap(members))
    return share, OwnPart(outline=outline, rados=rados)


def weights_of(
    study: Study,
    lead: OwnPart,
    outlines: Mapping[str, PartOutline],
    cosines: Mapping[tuple[str, str], Pair],
) -> dict[str, Weight]:
    """At the lead: each party's weight."""
    labelled = {name: own for name, own in outlines.items() if study.parties[name].labels}
    weights, repeats = stacking.labelled_weights(labelled, cosines, len(lead.rados))
    offsets = dict[str, float]()
    if len(labelled) < len(outlines):
        unlabelled = {name: own for name, own in outlines.items() if name not in labelled}
        others = sum(weight > 0 for name, weight in weights.items() if name != study.lead)
        found = _bag_weights(
            lead, unlabelled, {n: cosines[study.lead, n] for n in unlabelled}, others
        )
        offsets = {
            n: stacking.offset_for(lead.scores, w * outlines[n].spread) for n, w in found.items()
        }
        weights |= found
    substitutes = tuple((repeats.get(n, 0.0), -offsets.get(n, 0.0)) for n in study.names[1:])
    ours = Weight(
        value=weights[study.lead],
        offset=sum(offsets.values()),
        substitutes=substitutes if len(substitutes) > 1 else (),
    )
    return {name: Weight(value=weights[name]) for name in study.names} | {study.lead: ours}


def _bag_weights(
    lead: OwnPart, outlines: Mapping[str, PartOutline], cosines: Mapping[str, Pair], others: int
) -> dict[str, float]:
    chances, errors = probability(lead.scores), stacking.lengths_of(lead.errors)
    information = float(np.mean(chances * (1 - chances)))
    alone = {
        name: stacking.unlabelled_weight(own, errors, cosines[name], len(lead.rados), information)
        for name, own in outlines.items()
    }
    return stacking.shared_out(alone, others)


def _usable(table: PartyTable, study: Study, terms: Terms) -> list[str]:
    return [name for name in terms.usable if not find(name, study.parties[table.name].ignore)]


def _labelled_as_the_lead(table: PartyTable, study: Study, terms: Terms) -> PartyTable:
    """With the lead's classes, and without the rows of any other. A number must be in its units."""
    own, problem = table.labels, ""
    assert own is not None
    if terms.classes:
        theirs = pd.Index([canonical(name) for name in terms.classes])
        places = theirs.get_indexer(pd.Index([canonical(name) for name in table.classes or ()]))
        labels = places[own]
        if np.count_nonzero(labels >= 0) < len(table) / 2:
            problem = "mostly has classes that the lead lacks"
        table = replace(table, labels=labels, classes=terms.classes).take(labels >= 0)
    elif table.classes is None:
        ratio = _spread_ratio(table, study, terms)
        if not 1 / _OTHER_UNITS < ratio < _OTHER_UNITS:
            problem = f"varies far {'more' if ratio > 1 else 'less'} than the lead's"
        elif terms.link == "log":
            table = replace(table, labels=np.maximum(own, 0))
    if problem:
        raise PublicInputError(
            f'{table.name}\'s "{study.label}" {problem}. Write it as {study.lead} does, in the '
            f"same spelling and units; or set labels = false for {table.name}.",
            code="other-label",
        )
    return table


def _spread_ratio(table: PartyTable, study: Study, terms: Terms) -> float:
    return float(fitted_labels(table, study).std() / terms.spread)


def _targets(table: PartyTable, study: Study, link: Link) -> Floats:
    """(rows, scores): the labels, on a scale on which the parts are roughly linear in them."""
    labels = fitted_labels(table, study)
    if len(table.classes or ()) > 2:
        return np.asarray(np.eye(len(table.classes or ()))[labels])
    scaled = np.log(labels + labels.mean() / 4) if link == "log" else labels
    return scaled.astype(np.float64)[:, None]


def _own_slope(table: PartyTable, study: Study, start: Floats, part: Floats, link: Link) -> float:
    """How much of its part holds for unseen rows: none, if its own columns are noise."""
    assert table.labels is not None
    task = task_named(study.task)
    labels = table.labels if table.classes else fitted_labels(table, study)

    def loss(scores: Floats) -> float:
        each = np.exp(scores) - labels * scores if link == "log" else task.loss(labels, scores)
        return float(each.sum())

    return float(_SLOPES[np.argmin([loss(squeezed(start + each * part)) for each in _SLOPES])])


def _roughly(value: float) -> float:
    """To within a tenth, on a fixed grid."""
    return 2.0 ** (round(4 * math.log2(value)) / 4) if value > 0 else 1.0


def _power_of_two(value: float) -> float:
    """The least that is no smaller, so that it gives no one value away."""
    return 2.0 ** math.ceil(math.log2(value)) if value > 0 else 1.0
