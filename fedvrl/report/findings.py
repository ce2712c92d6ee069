"""What the report says about a set of results, before any markup."""

from dataclasses import dataclass
from functools import cached_property

from fedvrl.evaluation.quality import Quality
from fedvrl.evaluation.results import MethodResult, StoredResults
from fedvrl.methods import LOCAL_TREES, choose_engine, method_named
from fedvrl.privacy.cautions import Caution
from fedvrl.report.charts import Axis, whisker
from fedvrl.report.words import byte_size, duration, listed, signed, title


@dataclass(frozen=True)
class Tile:
    """A headline figure."""

    name: str
    figure: str
    detail: str


@dataclass(frozen=True)
class Findings:
    results: StoredResults

    @cached_property
    def scored(self) -> dict[str, MethodResult]:
        return {name: ran for name, ran in self.results.methods.items() if ran.quality}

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
    def _quality(self) -> Quality | None:
        return self.best.quality if self.best else None

    @property
    def question(self) -> str:
        return f"Is a joint model worth it for {listed(list(self.results.parties))}?"

    @property
    def in_plain_words(self) -> str:
        """What the AUC means, with the verdict's figures in it."""
        best, lead = self._quality, self.results.lead
        if best is None:
            return "No joint model was scored, so this report cannot say what one would gain."
        partners = listed(list(self.results.parties)[1:])
        finding = {
            "worth it": f"With the columns of {partners}, {lead} predicts better.",
            "not worth it": f"With these methods, the columns of {partners} add next to nothing.",
            "cannot tell": f"These rows do not settle whether the columns of {partners} help.",
        }[self.results.verdict.answer]
        return (
            f"{finding} Given one positive and one negative case, the joint model puts them in "
            f"the right order {best.auc:.1%} of the time. With {lead}'s columns alone, the same "
            f"learner does so {best.auc - best.gain.auc:.1%} of the time."
        )

    @property
    def tiles(self) -> list[Tile]:
        best, name = self.best, self.results.verdict.method
        if best is None or best.gain is None or name is None:
            return []
        tiles = [Tile("Best joint method", title(name, self.results.lead), name)]
        for label, gain in ("Gain in AUC", best.gain), ("Gain as deployed", best.gain_deployed):
            if gain:
                interval = f"95%: {signed(gain.low)} to {signed(gain.high)}"
                tiles.append(Tile(label, signed(gain.auc), interval))
        cost = f"{byte_size(best.bytes)} in {best.rounds} rounds"
        return [*tiles, Tile("Training took", duration(best.seconds), cost)]

    @property
    def if_trees_win(self) -> str | None:
        """What to do next, if the lead's own trees beat the verdict's method."""
        best, trees = self._quality, self.scored.get(LOCAL_TREES.name)
        if not best or not trees or trees.auc is None or trees.auc <= best.auc:
            return None
        if self.results.study.get("basis") == "binned":
            return "Weigh that before sharing anything."
        return 'The joint model is linear: try basis = "binned" in the study before deciding.'

    @property
    def cautions(self) -> list[Caution]:
        """What a reader of the verdict alone must not miss."""
        results, cautions = self.results, []
        best, trees = self._quality, self.scored.get(LOCAL_TREES.name)
        if best and trees and (remedy := self.if_trees_win):
            cautions.append(
                Caution(
                    f"{results.lead}'s own trees beat the joint model.",
                    f"With no partner, gradient boosting reaches an AUC of {trees.auc:.3f}, "
                    f"against {best.auc:.3f}. {remedy}",
                )
            )
        if best and method_named(results.verdict.method or "").linkage_free:
            cautions.append(
                Caution(
                    "Using this model still takes linkage.",
                    "It was trained without matching anybody, but to score a person it needs that "
                    "person's columns from every party.",
                )
            )
        return cautions

    @property
    def gain_axis(self) -> Axis:
        gains = [g for ran in self.scored.values() for g in (ran.gain, ran.gain_deployed) if g]
        return Axis.over(end for gain in gains for end in (gain.low, gain.high))

    @property
    def curves(self) -> dict[str, MethodResult]:
        return {name: ran for name, ran in self.scored.items() if ran.roc}

    @property
    def calibrated(self) -> str:
        """The one method whose calibration is drawn: several such lines cannot be read."""
        name = self.results.verdict.method
        return name if name and name in self.curves else next(iter(self.curves))

    @property
    def calibration_axis(self) -> Axis:
        ends = [end for point in self.curves[self.calibrated].calibration for end in whisker(point)]
        return Axis.over([0.01, *(round(value, 6) for end in ends for value in end)], most_steps=5)

    @property
    def linkages(self) -> dict[str, MethodResult]:
        return {name: ran for name, ran in self.joint.items() if ran.linkage}

    @property
    def contributions(self) -> dict[str, float]:
        """The AUC lost without each party's share. A real lead values its partners together."""
        return self.best.contributions if self.best else {}

    @property
    def setting(self) -> str:
        if self.results.runtime == "nodes":
            return "Run on separate nodes"
        return "Simulation on synthetic data" if self.results.synthetic else "Simulation"

    @property
    def settings(self) -> dict[str, object]:
        """The agreed settings that have a value, under their names in the study file."""
        flat: dict[str, object] = {}
        for key, value in self.results.study.items():
            if key in ("linkage", "privacy") and isinstance(value, dict):
                flat |= {f"{key}.{inner}": setting for inner, setting in value.items()}
            elif key not in ("parties", "columns"):
                flat[key] = value
        flat["engine"] = self.results.engine
        return {key: _shown(value) for key, value in flat.items() if value not in (None, [], {})}


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} = {_shown(inner)}" for key, inner in value.items())
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
