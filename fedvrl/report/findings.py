"""What the report says about a set of results, before any markup."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from fedvrl.evaluation.quality import Gain, Value
from fedvrl.evaluation.results import MethodResult, StoredResults
from fedvrl.evaluation.value import Advice, advice
from fedvrl.methods import LINKED, LOCAL, Method, Need, choose_engine, method_named
from fedvrl.report.charts import Axis, whisker
from fedvrl.report.sheet import engine_used
from fedvrl.report.words import (
    advice_sentences,
    byte_size,
    duration,
    listed,
    percent,
    signed,
    title,
)


@dataclass(frozen=True)
class Tile:
    """A headline figure."""

    name: str
    figure: str
    detail: str


@dataclass(frozen=True)
class Trade:
    """What a method's privacy costs: ``kept`` is its share of the gain that has no noise."""

    method: str
    epsilon: float | None
    gain: Gain
    kept: float | None


@dataclass(frozen=True)
class Route:
    """The best method with linkage, or the best without: its gain, cost and what it shows."""

    method: Method
    ran: MethodResult
    gain: Value
    shows: str

    @property
    def sentence(self) -> str:
        cost = f"{duration(self.ran.seconds)}, {byte_size(self.ran.bytes)}"
        return (
            f"{self.method.name} gains {self.gain.value:+z.3f} ({cost}, {self.ran.rounds} rounds). "
            f"{self.shows}"
        )


@dataclass(frozen=True)
class Findings:
    results: StoredResults

    @cached_property
    def scored(self) -> dict[str, MethodResult]:
        return {name: ran for name, ran in self.results.methods.items() if ran.gain}

    @cached_property
    def joint(self) -> dict[str, MethodResult]:
        """The federated methods that ran, scored or not."""
        return {
            name: ran for name, ran in self.results.methods.items() if method_named(name).federated
        }

    @property
    def in_the_clear(self) -> bool:
        joins = any(method_named(name).engines for name in self.joint)
        return joins and not choose_engine(self.results.engine).protects

    @property
    def unfinished(self) -> list[str]:
        return [name for name in self.results.skipped if method_named(name).federated]

    @property
    def best(self) -> MethodResult | None:
        return self.scored.get(self.results.verdict.method or "")

    @property
    def question(self) -> str:
        return f"Is a joint model worth it for {listed(list(self.results.parties))}?"

    @property
    def metric(self) -> str:
        return self.results.task.metric_title

    @property
    def baseline(self) -> str:
        """What the shown gains are over. Stored results may have them over ``local`` alone."""
        return self.results.verdict.baseline or LOCAL.name

    def gains(self, name: str) -> tuple[Gain | None, Gain | None]:
        """A method's measured and deployed gain over the baseline, unless it is the baseline."""
        ran = self.results.methods[name]
        if name == self.baseline:
            return None, None
        if not ran.gains:
            return ran.gain, ran.gain_deployed
        return ran.gains[self.baseline], ran.gains_deployed.get(self.baseline)

    @property
    def in_plain_words(self) -> str:
        results, lead = self.results, self.results.lead
        if self.best is None:
            return "No joint model was scored, so this report cannot say what one would gain."
        partners, verdict = listed(list(results.parties)[1:]), results.verdict
        if said := advice_sentences(self.advice):
            return said
        if verdict.answer == "worth it":
            return f"With the columns of {partners}, {lead} predicts better than it does alone."
        if verdict.answer == "cannot tell":
            return f"This run does not settle whether the columns of {partners} help enough."
        if verdict.shortfall in ("coverage", "linkage"):
            return f"Too few of {lead}'s people are linked to {partners} to make a difference."
        return f"The columns of {partners} add too little to what {lead} can do alone."

    @property
    def tiles(self) -> list[Tile]:
        verdict, best, lead = self.results.verdict, self.best, self.results.lead
        if best is None or verdict.method is None:
            return []
        measured, deployed = self.gains(verdict.method)
        gain, reached = (
            (deployed, best.headline_deployed) if deployed else (measured, best.headline)
        )
        assert gain is not None and reached is not None
        alone = f"{reached - gain.value:z.3f}"
        interval = f"95%: {signed(gain.low)} to {signed(gain.high)}"
        tiles = [
            Tile(
                f"Baseline {self.metric}", alone, f"{title(self.baseline, lead)} ({self.baseline})"
            ),
            Tile(
                f"Joint {self.metric}",
                f"{reached:z.3f}",
                f"{title(verdict.method, lead)} ({verdict.method})",
            ),
            Tile("Gain as deployed" if deployed else "Gain", signed(gain.value), interval),
        ]
        evaluation = self.results.evaluation
        if verdict.without_linkage is not None:
            tiles.append(Tile("Without linkage", f"{verdict.without_linkage:.0%}", "of that gain"))
        if evaluation and evaluation.coverage is not None and self._by_linkage:
            tiles.append(Tile("Coverage", percent(evaluation.coverage), "of held-out rows linked"))
        return tiles

    @property
    def _by_linkage(self) -> bool:
        evaluation = self.results.evaluation
        return evaluation is not None and evaluation.joined_by in ("truth", "linkage")

    @property
    def caveats(self) -> list[str]:
        """What a reader of the verdict alone must not miss, gravest first."""
        results, caveats = self.results, list(self.results.verdict.caveats)
        if self.best is None:
            return caveats
        if results.synthetic:
            caveats.insert(0, "The data is synthetic, so this says nothing about real partners.")
        if results.warnings:
            caveats.append(
                "The files drew warnings, which may change the answer. They can quote cells, so "
                "read them in results.json or with fedvrl check."
            )
        if method_named(results.verdict.method or "").linkage_free:
            caveats.append(
                "Using this model still takes linkage. It was trained without matching anybody, "
                "but to score a person it needs that person's columns from every party."
            )
        return caveats or [
            "This is one test on one later period, and holds while people and columns stay alike."
            if results.study.get("holdout_from")
            else "The held-out rows are not set apart in time, so this does not show that the "
            "result lasts. For out-of-time validation, set holdout_from in the study."
        ]

    @property
    def held_out(self) -> str:
        """How the rows that were scored had been set aside."""
        results = self.results
        if results.evaluation and results.evaluation.joined_by == "evaluation table":
            return "the study's evaluation table"
        if isinstance(rule := results.study.get("holdout_from"), dict) and rule:
            return " ".join(f"rows with {key} from {value} on" for key, value in rule.items())
        return f"{float(str(results.study.get('holdout', 0))):.0%} of people, at random"

    @property
    def gain_axis(self) -> Axis:
        gains = [gain for name in self.scored for gain in self.gains(name) if gain]
        return Axis.over(end for gain in gains for end in (gain.low, gain.high))

    @property
    def examined(self) -> dict[str, MethodResult]:
        """The baseline and the verdict's method, where they are listed."""
        names = (self.baseline, self.results.verdict.method)
        return {name: self.scored[name] for name in names if name and name in self.scored}

    @property
    def ranked(self) -> str | None:
        """The method whose deciles are shown."""
        able = (name for name in (*reversed(self.examined), *self.scored))
        return next((name for name in able if self.scored[name].deciles), None)

    @cached_property
    def routes(self) -> tuple[Route, ...]:
        """The linked one and the linkage-free one, or none if either is lacking.

        Methods with noise buy something else with their loss, so they meet only each other.
        """
        found = [
            Route(method, ran, ran.net_gain, _shows(method, self.results))
            for name, ran in self.results.methods.items()
            if (method := method_named(name)).federated and ran.net_gain
        ]
        for private in False, True:
            alike = sorted(
                (route for route in found if route.method.private == private),
                key=lambda route: route.gain.value,
            )
            best = {route.method.linked: route for route in alike}
            if len(best) == 2:
                return best[True], best[False]
        return ()

    @property
    def trade(self) -> list[Trade]:
        """The private methods beside the same kind of learner without noise."""
        plain = self.scored.get(LINKED.name)
        private = [name for name in self.scored if method_named(name).private]
        if not private or plain is None or plain.gain is None:
            return []
        whole, trades = plain.gain.value if plain.gain.low > 0 else None, []
        for name in (LINKED.name, *private):
            ran = self.scored[name]
            spent = [party["epsilon"] for party in ran.facts.get("privacy", {}).values()]
            assert ran.gain is not None
            kept = whole and max(ran.gain.value, 0.0) / whole
            trades.append(Trade(name, max(spent, default=None), ran.gain, kept))
        return trades

    @property
    def curves(self) -> dict[str, MethodResult]:
        return {name: ran for name, ran in self.scored.items() if ran.roc}

    @property
    def calibrated(self) -> str:
        """The one method whose calibration is drawn: several such lines cannot be read."""
        name = self.results.verdict.method
        return name if name and name in self.curves else next(iter(self.curves))

    @property
    def calibration(self) -> list[tuple[float, float, float]]:
        """(predicted, observed, people): weights and repeated rows count for less."""
        ran = self.curves[self.calibrated]
        points = [(d.predicted, d.observed, d.effective_people) for d in ran.deciles]
        return points or list(ran.calibration)

    @property
    def calibration_axis(self) -> Axis:
        ends = [end for point in self.calibration for end in whisker(point)]
        return Axis.over([0.01, *(round(value, 6) for end in ends for value in end)], most_steps=5)

    @property
    def linkages(self) -> list[tuple[list[str], MethodResult]]:
        """Methods that made the same links, with the first one's result."""
        alike: dict[str, list[str]] = {}
        for name, ran in self.joint.items():
            if ran.linkage:
                alike.setdefault(repr(ran.linkage), []).append(name)
        return [(names, self.joint[names[0]]) for names in alike.values()]

    @property
    def advice(self) -> dict[str, Advice]:
        return advice(self.results.verdict, self.results.value, self.results.task)

    @property
    def contributions(self) -> dict[str, float]:
        """What results that were stored without a ``value`` have in its place."""
        return self.best.contributions if self.best and not self.advice else {}

    @property
    def setting(self) -> str:
        if self.results.runtime == "nodes":
            return "Run on separate nodes"
        return "Simulation on synthetic data" if self.results.synthetic else "Simulation"

    @property
    def engines(self) -> str:
        """Those that the methods ran on, which need not be the one that was asked for."""
        used = {
            engine_used(self.results, name, ran.transcript).title
            for name, ran in self.results.methods.items()
            if method_named(name).engines
        }
        return " and ".join(sorted(used))

    @property
    def settings(self) -> dict[str, object]:
        """The settings that this run used, under their names in the study file."""
        results, flat = self.results, dict[str, object]()
        for key, value in results.study.items():
            if key in ("linkage", "privacy") and isinstance(value, dict):
                flat |= {f"{key}.{inner}": setting for inner, setting in value.items()}
            elif key not in ("parties", "columns", "holdout_from"):
                flat[key] = self.held_out if key == "holdout" else value
        flat |= {"min_gain": results.verdict.min_gain, "engine": self.engines}
        ran = [method_named(name) for name in results.methods]
        used = {key: any(map(uses, ran)) for key, uses in _USED_BY.items()}
        used["linkage"] |= bool(results.evaluation and results.evaluation.joined_by == "linkage")
        used["proportions"] &= not all(party.labels for party in results.parties.values())
        return {
            key: _shown(value)
            for key, value in flat.items()
            if value not in (None, [], {}) and used.get(key, used.get(key.split(".")[0], True))
        }


_USED_BY: dict[str, Callable[[Method], bool]] = {
    "basis": lambda method: not method.flexible,
    "ridge": lambda method: not method.flexible,
    "proportions": lambda method: method.linkage_free and not method.flexible,
    "trees": lambda method: method.flexible and method.linked,
    "engine": lambda method: bool(method.engines),
    "linkage": lambda method: method.linked,
    "privacy.epsilon": lambda method: method.private or Need.BAGS in method.needs,
    "privacy.delta": lambda method: method.private,
    "privacy.blind_solve": lambda method: Need.MOMENTS in method.needs,
}
"""The methods that read a setting. Every run uses the settings that are not here."""


def _shows(method: Method, results: StoredResults) -> str:
    """In short. The privacy sheet has every message."""
    lead, hosted = results.lead, bool(results.study.get("coordinator"))
    host = lead if hosted else "The coordinator"
    if method.linked:
        seen = "how many people match, and not who" if hosted else "which scrambled people match"
        return f"Every party's identifiers leave it, scrambled. {host} learns {seen}."
    if Need.BAGS not in method.needs:
        sums = "noisy" if method.private else "exact"
        return f"No identifier leaves a party. {host} learns from {sums} sums over groups."
    unlabelled = not all(party.labels for party in results.parties.values())
    noisy = " and, with noise, their shares of positives" * unlabelled
    return (
        f"No identifier or row leaves a party. Partners learn {lead}'s groups{noisy}, and {lead} a "
        "few rounded figures about each partner's model."
    )


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} = {_shown(inner)}" for key, inner in value.items())
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
