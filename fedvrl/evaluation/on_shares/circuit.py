"""The circuit of an evaluation: from hidden scores to noisy figures, on any back end.

Its table has every held-out row of the lead's, linked or not, so its size shows nothing of the
links. Besides the table it takes stored arrays, whose names begin with whose they are: the
``KNOWN`` ones of whoever has the labels, the ``NOISE`` of somebody else, and the models' shares.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial, reduce
from itertools import accumulate

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import derive_key, words
from fedvrl.crypto.sharing.backend import Backend, IndicatorBackend
from fedvrl.crypto.sharing.circuit import Secret, concatenate, stack
from fedvrl.crypto.sharing.functions import clamp, is_negative, rescale, where
from fedvrl.crypto.sharing.program import Listing, Program
from fedvrl.crypto.sharing.steps import Operation, Shape
from fedvrl.evaluation.on_shares.design import (
    DECILES,
    LOSS_NOISE,
    MOST_LOGIT_STEPS,
    MOST_NUMBER_STEPS,
    MOST_WEIGHT,
    NOISE_UNIT,
    OPENED_UNIT,
    OWN_DIRECTIONS,
    RARITY_WEIGHT,
    STEPS_A_DEVIATION,
    STEPS_A_WIDTH,
    TALLIES,
    UNITS,
    Column,
    EvaluationDesign,
    error_noise_width,
    noise_width,
    stored_prefix,
)
from fedvrl.evaluation.on_shares.groups import SecretGroups
from fedvrl.evaluation.on_shares.measures import (
    FIGURE_UNIT,
    MEASURES,
    READING_UNIT,
    Cells,
    Headline,
    Measure,
    Readings,
    Scope,
    coarser,
    inverse,
    log2,
    midpoints,
    whole,
)
from fedvrl.evaluation.on_shares.screen import screen
from fedvrl.learning.parts import kind_named
from fedvrl.learning.tasks import BINARY, REGRESSION, task_named

EVALUATING = "evaluating"
"""The name of the circuit."""

KNOWN, NOISE = "known/", "noise/"
WORD_BYTES = 8

_DECILE_DITHER = 128  # the deciles' edges move by up to one part in so many
_LEAST_SHIFT = 25  # in steps: bins are still fine that far from their centre
_CELLS_AT_ONCE = 200_000  # rows times scores, which bounds the memory and each round's messages


@lru_cache(maxsize=2)
def evaluation_program(design: EvaluationDesign, receiver: str) -> Program:
    backend = IndicatorBackend(WORD_BYTES, sum(design.terms), design.rows)
    open_figures(backend, design, receiver)
    return Program(backend)


def open_figures(backend: Backend, design: EvaluationDesign, receiver: str) -> None:
    """All that is opened, in ``OPENED_UNIT``. With too few linked, all but tallies is zero."""
    run = _Evaluation(backend, design)
    tallies = run.noisy_total(run.known("tallies", len(TALLIES), design.rows) @ run.linked)
    figures = dict(run.rivals_and_models()) | run.comparisons() | run.leaks() | run.coverage()
    enough = 1 - is_negative((tallies[:1] - design.least_people).integers, 40)
    for name, value in figures.items():
        backend.open(name, _bits(enough) * coarser(value, OPENED_UNIT), to=receiver)
    backend.open("tallies", tallies, to=receiver)


def stored_shapes(program: Listing) -> dict[str, Shape]:
    return {step.name: step.shape for step in program.steps if step.operation is Operation.STORED}


def draw_noise(program: Listing, key: bytes) -> dict[str, Int64s]:
    """Every ``NOISE`` array: standard normal, or uniform between -1 and 1."""
    from scipy.special import ndtri

    drawn = {}
    for name, shape in stored_shapes(program).items():
        if name.startswith(NOISE):
            uniform = ((words(derive_key(key, name), int(np.prod(shape))) >> 12) + 0.5) / 2**52
            values = ndtri(uniform) if name.endswith("normal") else 2 * uniform - 1
            drawn[name] = np.rint(values * NOISE_UNIT).astype(np.int64).reshape(shape)
    return drawn


class _Evaluation:
    def __init__(self, backend: Backend, design: EvaluationDesign) -> None:
        self.backend, self.design, self._draws = backend, design, 0
        self.task = task_named(design.task)
        self.shape = design.outputs, design.rows
        self.starts = [0, *accumulate(design.terms)]
        self.present = [_bits(backend.table[start]) for start in self.starts[1:-1]]
        self.linked = _any(self.present)
        labels, weights = self.known("labels", *self.shape), self.known("weights", design.rows)
        labels = labels if self.task is REGRESSION else _bits(labels)
        sides = self.known("side weights", *self.shape)
        self.centres = self.known("centres", 1 + len(design.models), len(labels), 1)
        self.measure = MEASURES[design.task](backend, labels, self.centres[0])
        self.joint_measures: list[Measure] = []
        self.scopes = {
            rows: Scope(backend, labels, *(each.within(MOST_WEIGHT, signed=False) for each in own))
            for rows, own in (
                ("joined", (weights * self.linked, sides * self.linked)),
                ("all", (weights, sides)),
            )
        }
        self.groups = SecretGroups(design, self.scopes["all"], self.linked, self.known, self.people)
        self.headlines: dict[Column, Headline] = {}
        self._earlier = self.linked

    def known(self, name: str, *shape: int) -> Secret:
        return self.backend.stored(KNOWN + name, shape).read_as(UNITS.get(name, 1))

    def noise(self, distribution: str, shape: Shape) -> Secret:
        self._draws += 1
        name = f"{NOISE}{self._draws} {distribution}"
        return self.backend.stored(name, shape).read_as(NOISE_UNIT)

    def people(self, shape: Shape, deviation: float = 0) -> Secret:
        """The noise of some totals, to each of which a person adds about 1."""
        return (
            self.noise("normal", shape) * round(16 * (deviation or self.design.noise_people)) / 16
        )

    def noisy_total(self, totals: Secret, each: Secret | int = 1) -> Secret:
        return rescale(totals + self.people(totals.shape) * each, OPENED_UNIT)

    def rivals_and_models(self) -> Iterator[tuple[str, Secret]]:
        """Work out every column's headline, and give the joint models' other figures."""
        design, on_links = self.design, self.scopes["joined"]
        rivals = self.known("rivals", design.rivals, *self.shape)
        for number in range(design.rivals):
            self._headline(rivals[number], Column("joined", "rival", number))
        self._headline(self.known("own blend", *self.shape), Column("all", "own blend"))
        unlinked = self.known("unlinked", len(design.models), *self.shape)
        for number in range(len(design.models)):
            own, joint, served = self._scores(number)
            added, rows = joint - own, on_links
            if served is not self.linked:
                weights = (on_links.weights * served).within(MOST_WEIGHT, signed=False)
                rows = replace(on_links, weights=weights)
            usual = rows.mean(added)
            sums = [joint, added + rows.mean(own), own + usual]
            scores, theirs, ours = map(self.measure.comparable, self._predictions(number, sums))
            deployed = where(served, scores, unlinked[number]).within(scores.bound)
            if served is not self.linked:
                scores, theirs, ours = (
                    where(served, each, unlinked[number]).within(each.bound)
                    for each in (scores, theirs, ours)
                )
            self.joint_measures.append(self._centred(number, scores, usual))
            ties = self._ties(number, served)
            self._headline(deployed, Column("joined", "joint", number), ties)
            self._headline(self._blended(deployed), Column("all", "blend", number))
            self._headline(theirs, Column("joined", "without lead", number))
            self._headline(ours, Column("joined", "without partners", number), ties)
            self._removals(number)
            readings = self.joint_measures[number].readings(deployed.after(self._earlier))
            for name, figures in self._summaries(readings):
                yield f"{number} {name}", figures
            yield from self.groups.totals(number, deployed, readings)
        yield from self.groups.linked()

    def _predictions(self, number: int, sums: list[Secret]) -> list[Secret]:
        """A number passes through the lead's softplus: a floor, and a bend that rounds it off."""
        if self.task is not REGRESSION:
            return sums
        zero, width, sharpness = (
            self.known(name, len(self.design.models))[number]
            for name in ("zero", "width", "sharpness")
        )
        line = stack(sums)
        above = line - zero
        near = clamp(rescale(above * sharpness, 1), MOST_LOGIT_STEPS)
        bend = near.apply(lambda steps: np.log1p(np.exp(-abs(steps) / STEPS_A_WIDTH)), 2**18)
        bent = line - is_negative(above, 24) * above + rescale(bend * width, 1)
        return [bent[at] for at in range(len(sums))]

    def _centred(self, number: int, scores: Secret, added: Secret) -> Measure:
        """Bins around the lead's part, which its ties assume, unless the partners shift that."""
        below, above = (is_negative(_LEAST_SHIFT + added * sign, 32) for sign in (1, -1))
        centre = where(below + above, self.scopes["joined"].mean(scores), self.centres[1 + number])
        return MEASURES[self.design.task](self.backend, self.measure.labels, centre)

    def _scores(self, number: int, removal: int | None = None) -> tuple[Secret, Secret, Secret]:
        """A model's scores without what its joint part adds, and with it; and the rows it serves.

        The work for a ``removal`` waits its turn, which bounds the memory.
        """
        design, model = self.design, self.design.models[number]
        table, absent = self.backend.table, set(model.left_out)
        if removal is not None:
            table, taken = table.after(self._earlier), model.removals[removal]
            absent |= {taken.party} if taken.whole and model.any_partner else set()
        present = [bit * 0 if at in absent else bit for at, bit in enumerate(self.present, 1)]
        columns = [
            table[rows] * 0 if party in absent else table[rows]
            for party, rows in enumerate(design.columns_of(number, removal))
            if len(rows)
        ]
        kind, start = kind_named(model.kind), self.known("starts", len(design.models), *self.shape)
        added = kind.secret_steps(self.backend, model.layout, columns, stored_prefix(number))
        if model.any_partner and model.kind is None:
            instead = self.known(f"substitutes {number}", len(present), *self.shape)
            added += (instead * _bits(1 - stack(present))[:, None]).sum(axis=0)
        if self.task is REGRESSION:
            added = (added * self.known("worth", len(design.models))[number]).to(1)
        if model.any_partner or len(present) == 1:
            served = _any(present) if absent else self.linked
        else:
            served = reduce(lambda a, b: _bits(a * b), present)
        return kind.secret_scores(start[number]), kind.secret_scores(start[number] + added), served

    def _removals(self, number: int) -> None:
        """The model's headline, as deployed, without each partner or column."""
        unlinked = self.known("unlinked", len(self.design.models), *self.shape)[number]
        for at, removal in enumerate(self.design.models[number].removals):
            column = Column("all", "removal", number, at)
            if not (removal.places or removal.whole):  # the model makes no use of it
                self.headlines[column] = self.headlines[Column("all", "joint", number)]
                continue
            _, joint, served = self._scores(number, at)
            scores = self.measure.comparable(*self._predictions(number, [joint]))
            deployed = where(served, scores, unlinked).within(scores.bound)
            self._headline(deployed, column, self._ties(number, served))

    def coverage(self) -> dict[str, Secret]:
        """The weight that is linked to each of several partners."""
        if len(self.present) == 1:
            return {}
        return {"coverage": self.noisy_total(stack(self.present) @ self.scopes["all"].weights)}

    def _ties(self, number: int, served: Secret) -> Secret | None:
        if self.design.ties == 1:
            return None
        both = self.known("ties", len(self.design.models), 2, *self.shape)[number]
        return where(served, both[0], both[1]).within(self.design.ties, signed=False)

    def _headline(self, scores: Secret, column: Column, ties: Secret | None = None) -> None:
        everywhere = column.scores in ("rival", "joint")
        columns = [column, column._replace(rows="all")][: 1 + everywhere]
        scopes, own = [self.scopes[str(each.rows)] for each in columns], column.scores == "rival"
        if column.scores == "joint" or (own and not column.number):
            columns += [column._replace(rows=number) for number in range(len(self.groups.scopes))]
            scopes += self.groups.scopes
        of_own = own or column.scores in ("blend", "own blend")
        measure = self.measure if of_own else self.joint_measures[column.number]
        found = measure.headlines(scores.after(self._earlier), scopes, ties, own)
        before = len(self.headlines) * np.prod(self.shape) // _CELLS_AT_ONCE
        self.headlines |= zip(columns, found, strict=True)
        if len(self.headlines) * np.prod(self.shape) // _CELLS_AT_ONCE > before:
            self._earlier = found[0].influences

    def _blended(self, deployed: Secret) -> Secret:
        """One Newton step from the lead's own blend, along what is new in the deployed scores."""
        directions = self.design.outputs, OWN_DIRECTIONS, self.design.rows
        known = rescale(self.known("dual basis", *directions).dot(deployed[:, None], axis=2), 2**6)
        known = known.within(2 * deployed.bound)[:, :, None]  # the basis is orthonormal
        new = whole(deployed - self.known("basis", *directions).dot(known, axis=1)).within(2**23)
        slope, curvature = (
            values.reshape(1, -1) @ derivatives.reshape(-1) / 64
            for values, derivatives in (
                (new, self.known("slope", *self.shape)),
                (new * new, self.known("curvature", *self.shape).within(2, signed=False)),
            )
        )
        weight = rescale(rescale(slope, 2**10) * inverse(self.backend, curvature + 0.25), 2**12)
        return clamp(self.known("own blend", *self.shape) + whole(weight * new), MOST_NUMBER_STEPS)

    def _summaries(self, readings: Readings) -> Iterator[tuple[str, Secret]]:
        cells = Cells(readings.bins)
        for rows, scope in self.scopes.items():
            for name, losses in readings.losses.items():
                total = losses[None] @ scope.weights
                yield f"{rows} mean {name}", self.noisy_total(total, LOSS_NOISE.get(name, 1))
            if rows == "joined" or self.task is BINARY:
                yield f"{rows} deciles", self._deciles(cells, readings, scope)

    def _deciles(self, cells: Cells, readings: Readings, scope: Scope) -> Secret:
        """(3, deciles), from the lowest: their weight, mean prediction and total outcome."""
        weights = scope.weights
        most = (MOST_NUMBER_STEPS + 1) / STEPS_A_DEVIATION if self.task is REGRESSION else 1
        values = weights, weights * readings.predicted, weights * readings.observed
        histograms = [cells.histogram(self.backend, each, most) for each in values]
        # Or one person could tip a whole bin into the next decile, by more than the noise.
        moved = self.noise("uniform", (1,)) / _DECILE_DITHER
        passed = (midpoints(histograms[0]) * scope.inverse_total + moved).within(2)
        members = passed.apply(
            lambda share: np.clip(share * DECILES // 1, 0, DECILES - 1) == np.c_[:DECILES],
            step=1 / 512,
        )
        weight, predicted, observed = (members @ histogram for histogram in histograms)
        share = rescale(inverse(self.backend, weight), 2**26)
        mean = rescale(coarser(predicted, READING_UNIT) * share, OPENED_UNIT)
        drift = rescale(self.people(mean.shape) * share, OPENED_UNIT)
        if self.task is REGRESSION:  # about how far a prediction lies from its decile's mean
            mean += rescale(drift / 4, OPENED_UNIT)
        else:
            mean += rescale(drift * mean * (1 - mean), OPENED_UNIT)
        outcomes = self.noisy_total(observed, self.known("outcome scale", 1))
        return stack([self.noisy_total(weight), mean, outcomes])

    def leaks(self) -> dict[str, Secret]:
        """For each of the partners' probes, whether it gives the label away."""
        design = self.design
        if not any(design.probes):
            return {}
        sides, found = _bits(self.known("sides", 2 * design.cuts, design.rows)), []
        for kinds, end, known in zip(design.probes[1:], self.starts[2:], self.present, strict=True):
            if kinds:
                probes = self.backend.table[end - len(kinds) : end]
                found.append(screen(probes, kinds, known, sides, partial(self.noise, "normal")))
        return {"leaks": concatenate(found)}

    def comparisons(self) -> dict[str, Secret]:
        """Each one's value, and the logarithms of its standard error and of its people."""
        listed, values, influences = self.design.comparisons, [], []
        for ours, theirs, *_ in listed:
            value, influence = self.headlines[ours]
            if theirs is not None:
                value -= self.headlines[theirs].value
                influence -= self.headlines[theirs].influences
            values.append(value)
            influences.append(influence)
        rarity = self.measure.rarity(self.scopes["joined"])
        errors, fourths = self._spread(stack(influences))
        people, fewer = (
            (-log2(self.backend, each, 20, -20)).within(64)
            for each in (fourths, fourths + rarity * RARITY_WEIGHT)
        )

        # One look-up, at a quarter of an octave of the error and half an octave of the people.
        place = errors.apply(lambda x: np.clip(4 * (x + 24), 0, 127)) * 32
        place += fewer.apply(lambda x: np.clip(2 * x, 0, 31))
        error, count = 2 ** (np.arange(4096) // 32 / 4 - 24), 2 ** (np.arange(4096) % 32 / 2)
        opened = [at for at, each in enumerate(listed) if each.usual_noise]
        tables = [noise_width(error, count, *listed[at][2:]) for at in opened]
        widths = concatenate(
            [place[[at]].lookup(t, unit=2**24) for at, t in zip(opened, tables, strict=True)]
        )
        floor = rescale(rarity * rarity, 2**24)  # a lone case has no influence on its own AUC
        widths += floor * np.array([2 * (listed[at].theirs is None) for at in opened])
        blur = place.lookup(error_noise_width(count), unit=2**10)
        draws = self.noise("uniform", widths.shape)
        draws -= draws[:1] * np.array([listed[at].is_linked_gain for at in opened])
        figures = {
            "values": concatenate(values)[opened] + widths * draws,
            "errors": errors + blur * self.noise("uniform", errors.shape),
            "people": people + self.noise("uniform", people.shape),
        }
        return self.groups.withheld(figures)

    def _spread(self, influences: Secret) -> tuple[Secret, Secret]:
        """As ``Estimate.of``: the standard errors' logarithms, and one over the people."""
        most = 2**8 if self.task is REGRESSION else 4
        totals = self._by_person(rescale(influences, FIGURE_UNIT)).within(most)
        errors = (log2(self.backend, totals.dot(totals, axis=1), 16, -44) / 2).within(32)
        scale = errors.apply(lambda x: 2 ** -np.maximum(x, -20), 2**12)
        shares = rescale(totals * scale[:, None], 2**15).within(2)
        squares = (shares * shares).within(2, signed=False)
        return errors, rescale(squares.dot(squares, axis=1), 2**30)

    def _by_person(self, values: Secret) -> Secret:
        """Each person's total in their last row, and zeros in the others: a segmented scan."""
        if not (depth := self.design.depth):
            return values
        same = _bits(self.known("same person", depth, self.design.rows))
        for level in range(depth):
            values += same[level] * _rolled(values, 2**level)
        return values * _bits(1 - _rolled(same[:1], -1))


def _any(bits: Sequence[Secret]) -> Secret:
    return reduce(lambda a, b: _bits(a + b - a * b), bits)


def _bits(values: Secret) -> Secret:
    """A product between two parties costs in proportion to the range of a factor."""
    return values.within(2, signed=False)


def _rolled(values: Secret, by: int) -> Secret:
    return concatenate([values[:, -by:], values[:, :-by]], axis=1)
