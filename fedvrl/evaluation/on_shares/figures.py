"""From the noisy numbers that the circuit opens to the figures of the results, at the lead."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.evaluation.assessor import Assessor
from fedvrl.evaluation.columns import ColumnSet
from fedvrl.evaluation.groups import Reading, least_share, own_figures, with_gaps
from fedvrl.evaluation.on_shares.deciles import NoisyDeciles
from fedvrl.evaluation.on_shares.design import (
    OPENED_UNIT,
    RARITY_WEIGHT,
    Column,
    EvaluationDesign,
    noise_width,
)
from fedvrl.evaluation.on_shares.groups import from_headline, is_scored, noisy_reading
from fedvrl.evaluation.on_shares.inputs import LeadView
from fedvrl.evaluation.promotion import Standing
from fedvrl.evaluation.quality import Gain, Quality, Segment, Values, calibration
from fedvrl.evaluation.results import Evaluation
from fedvrl.evaluation.sample import LabelledRows, group_figures
from fedvrl.evaluation.value import values_of
from fedvrl.learning.metrics import Estimate
from fedvrl.learning.tasks import BINARY, MULTICLASS, REGRESSION
from fedvrl.methods import LOCAL
from fedvrl.tables.party import PartyTable

_PRIOR_VARIANCE = 4  # of a row's being linked: wide, since whole kinds of people go together
_DIGITS = 4
_NEARLY_PERFECT, _PERFECT = (0.975, 0.85), (0.999, 0.98)  # an AUC, and an R²
_FEW_PEOPLE = 300
_LINKED_ONLY = "error", "lift_10"


class OpenedFigures:
    """Nothing here is secret from the lead, so nothing here protects anybody."""

    def __init__(
        self, design: EvaluationDesign, view: LeadView, opened: Mapping[str, Int64s]
    ) -> None:
        self.design, self.view, self.rows, self.task = design, view, view.rows, view.rows.task
        self.opened = {name: values / OPENED_UNIT for name, values in opened.items()}

    @property
    def enough_linked(self) -> bool:
        return bool(self.opened["tallies"][0] >= self.design.least_people)

    def evaluation(self) -> Evaluation:
        """Its counts of linked rows and people are estimates."""
        rows, cases = self.rows, self.rows.cases
        coverage, of_cases = self._share(rows.weights), self._share(rows.weights * cases)
        effective, positive = rows.take(cases).effective_size, rows.labels > 0
        positives = round(positive.sum() * self._share(positive))
        return Evaluation(
            rows=self._linked_rows,
            positives=min(positives, self._linked_rows) if self.task is BINARY else None,
            held_out=len(rows),
            joined_by="linkage",
            people=min(
                round(rows.head_count * self._share(self.view.tallies[0])), self._linked_rows
            ),
            cases=round(effective * of_cases),
            held_out_cases=round(effective),
            overlap=coverage,
            coverage=coverage,
            case_coverage=of_cases,
            on_shares=True,
        )

    def suspects(self, parties: Sequence[str]) -> dict[str, tuple[int, ...]]:
        """The numbers of each party's probes that give the label away.

        Ranks are among all of a partner's rows, so the models must bear them out: among a few
        people, by being perfect.
        """
        joint = (Column("joined", "joint", number) for number in range(len(self.design.models)))
        least = _NEARLY_PERFECT if self._linked_rows >= _FEW_PEOPLE else _PERFECT
        sorts = max(map(self._headline, joint)) >= least[self.task is REGRESSION]
        flags = iter(self.opened.get("leaks", ()))
        return {
            party: tuple(at for at, k in enumerate(kinds) if next(flags) and (sorts or k != "rank"))
            for party, kinds in zip(parties, self.design.probes, strict=False)
        }

    def alone(self, name: str) -> Quality:
        """One of the lead's own models, which it measures exactly on all the rows.

        On the linked rows only the headline figure is opened. The rest is estimated from the
        lead's own rows, each weighted by its chance of being linked.
        """
        scores, everyone = self.view.own.scores[name], np.ones(len(self.rows), np.bool_)
        exact, likely = (
            Assessor(rows, self.view.own, everyone, None, self.design.min_group).alone(name)
            for rows in (self.rows, self._weighted(self._chances))
        )
        column = Column("joined", "rival", list(self.view.rivals).index(name))
        measured = self._measured(column, likely.metrics)
        sizes = ((d, round(d.share * self._linked_rows)) for d in likely.deciles)
        deciles = tuple(
            d.model_copy(
                update={"rows": size, "effective_people": min(d.effective_people, size or 1)}
            )
            for d, size in sizes
        )
        linked = self._segment(self._chances, scores, measured["metrics"])
        return exact.model_copy(
            update=measured
            | {
                "error": likely.error,
                "mean_probability": likely.mean_probability,
                "deciles": deciles,
                "roc": likely.roc,
                "calibration": calibration(deciles) if self.task is BINARY else (),
                "segments": self._segments(linked, scores),
            }
        )

    def joint(
        self, number: int, parties: Sequence[str], columns: Mapping[str, Sequence[ColumnSet]] = {}
    ) -> Quality:
        """The joint model of this number. ``columns`` are those that each partner had valued."""
        linked, everywhere = Column("joined", "joint", number), Column("all", "joint", number)
        deciles, others = self._deciles(linked), self._other_metrics(linked)
        error = others.pop("error", None)
        measured = self._measured(linked, others)
        others = self._other_metrics(everywhere)
        overall = self._metrics(everywhere, {k: others[k] for k in others if k not in _LINKED_ONLY})
        gains, lead, *partners = self._gains(everywhere), *parties
        without = {
            lead: Column("joined", "without lead", number),
            " + ".join(partners): Column("joined", "without partners", number),
        }
        added = self._opened[Column("all", "blend", number), Column("all", "own blend")]
        unlinked = self.view.models[number].unlinked
        segment = self._segment(self._chances, unlinked, measured["metrics"])
        segment = segment.model_copy(update=deciles.means())
        binary = self.task is BINARY
        return Quality(
            **measured,
            error=error,
            mean_probability=segment.predicted if binary else None,
            auc_deployed=overall.get("auc"),
            gain_deployed=gains[LOCAL.name],
            gains_deployed=gains,
            metrics_deployed=overall,
            added=Gain.of(added, self.task),
            segments=self._segments(segment, unlinked),
            contributions={party: self._opened[linked, c].value for party, c in without.items()},
            deciles=deciles.deciles(),
            roc=deciles.roc() if binary else (),
            calibration=calibration(deciles.deciles()) if binary else (),
            value=self._values(number, parties, columns),
            **self._groups(number),
        )

    def standing(self, number: int, table: PartyTable) -> Standing:
        """What decides whether the joint model of this number is used. ``table`` has the rows."""
        deployed, best = Column("all", "joint", number), next(iter(self.view.rivals))
        value, gains = self._headline(deployed), self._gains(deployed)
        return Standing.of(table, self.rows, value, gains, self.view.own.scores[best])

    def _values(
        self, number: int, parties: Sequence[str], columns: Mapping[str, Sequence[ColumnSet]]
    ) -> Values:
        deployed, names = Column("all", "joint", number), {p: iter(s) for p, s in columns.items()}
        partners, valued = dict[str, Gain](), dict[tuple[str, ColumnSet], Gain]()
        for at, removal in enumerate(self.design.models[number].removals):
            lost = Gain.of(self._opened[deployed, Column("all", "removal", number, at)], self.task)
            party = parties[removal.party]
            if removal.whole:
                partners[party] = lost
            else:
                valued[party, next(names[party], ())] = lost
        if len(parties) == 2:
            coverage = [self._share(self.rows.weights)]
            partners[parties[1]] = self._over_unlinked(deployed)
        else:
            shares = self.opened["coverage"] * self.view.weight_unit / self.rows.weights.sum()
            coverage = np.clip(shares, 0, 1).tolist()
        return values_of(partners, dict(zip(parties[1:], coverage, strict=True)), valued)

    def _over_unlinked(self, deployed: Column) -> Gain:
        """Nothing more is opened: without its one partner, a model is a rival, shifted."""
        unlinked, own = self.view.models[deployed.number].unlinked, self.view.own.scores
        alone, influences = self.rows.influences(unlinked)
        alike = min(own, key=lambda n: np.abs(self.rows.influences(own[n])[1] - influences).sum())
        gain, value = self._gains(deployed)[alike], self._headline(deployed) - alone
        return Gain.of(Estimate(value, gain.standard_error, gain.effective_people or 0), self.task)

    def _groups(self, number: int) -> dict[str, Any]:
        places, groups = count(), self.view.groups.items()
        readings = {
            column: {name: self._group(number, next(places), rows) for name, rows in each.items()}
            for column, each in groups
        }
        return with_gaps(self.task, readings)

    def _group(self, number: int, place: int, rows: Bools) -> Reading:
        view, prefix, least = self.view, f"{number} groups ", self.design.min_group
        own, (centre, unit) = view.own.scores[next(iter(view.rivals))], view.label_units
        has_figures, has_share = self.opened["groups told"][:, place]
        if not has_figures:
            return Reading(own_figures(self.rows, rows, own), {})
        weight = float(self.rows.weights @ rows) / view.weight_unit
        means = {
            name.removeprefix(prefix): unit * float(totals[place]) / weight
            for name, totals in self.opened.items()
            if name.startswith(prefix)
        }
        means["predicted"] += centre
        if has_share:
            margin = least_share(self.rows, rows, least)
            share = self.opened["groups linked"][place] / weight
            means["coverage"] = float(np.clip(share, margin, 1 - margin))
        gain = self._opened[Column(place, "joint", number), Column(place, "rival")]
        noise, scored = unit * self.design.group_noise / weight, is_scored(self.rows, rows, least)
        return noisy_reading(self.rows, rows, own, means, noise, gain if scored else None)

    @cached_property
    def linked(self) -> Floats:
        """The best linear estimate, from the tallies, of whether each row is linked."""
        tallies, opened = self.view.tallies, self.opened["tallies"]
        usual = np.clip(opened[0] / tallies[0].sum(), 0, 1)
        noise = self.design.noise_people**2 / _PRIOR_VARIANCE * np.eye(len(tallies))
        surprise = opened - usual * tallies.sum(axis=1)
        estimate = usual + np.linalg.solve(tallies @ tallies.T + noise, surprise) @ tallies
        missing = tallies[0] @ (1 - estimate)
        return np.asarray(estimate if missing > 2 * self.design.noise_people else estimate * 0 + 1)

    @property
    def _chances(self) -> Floats:
        return np.clip(self.linked, 1e-4, 1 - 1e-4)

    @cached_property
    def _linked_rows(self) -> int:
        return max(1, round(len(self.rows) * self._share(np.ones(len(self.rows)))))

    def _share(self, weights: Floats | Bools) -> float:
        return float(np.clip(self.linked @ weights / (weights.sum() or 1), 0, 1))

    def _weighted(self, chances: Floats) -> LabelledRows:
        return replace(self.rows, weights=self.rows.weights * chances)

    @cached_property
    def _opened(self) -> dict[tuple[Column, Column | None], Estimate]:
        """A standard error includes that of the noise. A value that was not opened is zero.

        It is worked out from the two columns' gains over the first rival, and has their noise.
        """
        values, found, widths = iter(self.opened["values"]), {}, dict[Column, float]()
        errors, people = 2 ** self.opened["errors"], 2 ** np.maximum(self.opened["people"], 0)
        for each, error, heads in zip(self.design.comparisons, errors, people, strict=True):
            value = round(float(next(values)), _DIGITS) if each.usual_noise else 0.0
            fewer = 1 / (1 / heads + RARITY_WEIGHT * self._rarity)
            ours, theirs = float(noise_width(error, fewer, each.usual_noise, each.among)), 0.0
            shared = 0.0  # of the one draw that all the gains on the linked rows have in them
            if each.theirs and each.theirs.scores == "rival":
                ours = widths.setdefault(each.ours, ours)  # the first rival is listed first
                theirs = widths.get(each.theirs, 0.0) if each.theirs.number else 0.0
                shared = (ours - theirs) * (each.ours.rows == "joined")
            noise = math.hypot(ours, theirs, shared) / 3**0.5
            spread = math.hypot(error, noise)
            spread = float(f"{spread:.3g}") if spread > 2**-19 else 0.0
            found[each.ours, each.theirs] = Estimate(value, spread, min(heads, len(self.rows)))
        return found

    @cached_property
    def _rarity(self) -> float:
        """Its estimate of what the circuit sized the noise by: one over the linked cases."""
        if self.task is REGRESSION:
            return self.view.weight_unit / float(self.rows.weights @ self._chances)
        sides = self.view.side_totals(self._chances)
        return float((1 / np.maximum(sides[sides[:, 0] > 0], 1)).sum(axis=1).mean())

    def _headline(self, column: Column) -> float:
        best, exact = Column(column.rows, "rival"), list(self.view.rivals.values())
        if column.rows == "all" and column.scores == "rival":
            return exact[column.number]
        level = exact[0] if column.rows == "all" else self._opened[best, None].value
        return level + (0.0 if column == best else self._opened[column, best].value)

    def _gains(self, column: Column) -> dict[str, Gain]:
        gains, order = {}, list(self.view.rivals)
        for name in self.view.own.scores:
            rival = Column(column.rows, "rival", order.index(name))
            known = self._opened.get((column, rival)) or self._opened.get((rival, column))
            value = self._headline(column) - self._headline(rival)
            gains[name] = Gain.of(replace(known or Estimate(0, 0), value=value), self.task)
        return gains

    def _measured(self, column: Column, others: Mapping[str, float]) -> dict[str, Any]:
        metrics, gains = self._metrics(column, others), self._gains(column)
        return {
            "metrics": metrics,
            "auc": metrics.get("auc"),
            "gains": gains,
            "gain": gains[LOCAL.name],
        }

    def _metrics(self, column: Column, others: Mapping[str, float]) -> dict[str, float]:
        """The headline figure and what follows from it, and then the ``others``."""
        rows = self.rows if column.rows == "all" else self._weighted(self._chances)
        first = from_headline(rows, self._headline(column))
        return first | {name: value for name, value in others.items() if name not in first}

    def _other_metrics(self, column: Column) -> dict[str, float]:
        prefix, unit = f"{column.number} {column.rows} mean ", self.view.label_units[1]
        found = {
            name.removeprefix(prefix): unit * max(float(total[0]), 0) / self._weight(column)
            for name, total in self.opened.items()
            if name.startswith(prefix)
        }
        if "error" in found:
            found["error"] = min(found["error"], 1.0)
        if self.task is MULTICLASS:
            found["accuracy"] = 1 - found["error"]
        if self.task is BINARY:
            return self._deciles(column).metrics(self._headline(column)) | found
        return found

    def _weight(self, column: Column) -> float:
        share = 1 if column.rows == "all" else self._share(self.rows.weights)
        return max(float(share * self.rows.weights.sum() / self.view.weight_unit), 1.0)

    def _deciles(self, column: Column) -> NoisyDeciles:
        rows, weight = self.rows, self._weight(column)
        share = weight * self.view.weight_unit / rows.weights.sum()
        return NoisyDeciles(
            task=self.task,
            opened=self.opened[f"{column.number} {column.rows} deciles"][:, ::-1],
            weight=weight,
            rows=len(rows) if column.rows == "all" else self._linked_rows,
            people=share * rows.effective_size,
            noise=self.design.noise_people,
            outcome_noise=self.design.noise_people * self.view.outcome_scale,
            min_group=self.design.min_group,
            label_units=self.view.label_units,
        )

    def _segment(self, chances: Floats, scores: Floats, metrics: Mapping[str, float]) -> Segment:
        share, everyone = self.rows.mean(chances), np.ones(len(chances), np.bool_)
        sizes = {"rows": round(chances.sum()), "share": share}
        sizes["effective_people"] = round(share * self.rows.effective_size, 1)
        figures = group_figures(self._weighted(chances), scores, everyone)
        return Segment(**figures | sizes, metrics=dict(metrics))

    def _segments(self, linked: Segment, unlinked: Floats) -> dict[str, Segment]:
        if len(self.rows) - self._linked_rows < self.design.least_people:
            return {}
        return {"linked": linked, "unlinked": self._segment(1 - self._chances, unlinked, {})}
