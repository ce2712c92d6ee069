"""The rule that turns the methods' figures into a verdict, and the reason that it gives."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from fedvrl.evaluation.evidence import (
    LEAST_CASES,
    LEAST_TRAINING_CASES,
    SELECTION_BIAS,
    Evidence,
    half_width,
)
from fedvrl.evaluation.leaks import Leak
from fedvrl.evaluation.quality import Gain
from fedvrl.evaluation.results import Answer, Evaluation, MethodResult, Shortfall, Verdict
from fedvrl.learning.tasks import BINARY, task_named
from fedvrl.methods import BASELINE, LINKED_TREES, LOCAL_TREES, Method, method_named
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS
from fedvrl.tables.io.sheet import quote

_MOST_GROWTH = 100
_HIGH_COVERAGE = 0.8
"""With this share linked, what is missing is not blamed on the people who are not."""


def decide(
    methods: Mapping[str, MethodResult], evaluation: Evaluation, study: Study, withheld: bool = True
) -> Verdict:
    """Judge the federated methods, as deployed, against the best that the lead can do alone."""
    scored = {name: result for name, result in methods.items() if result.gains}
    evidence = Evidence(scored, evaluation, study.lead, study.min_gain, withheld)
    if not evidence.joint:
        return Verdict(
            answer="cannot tell",
            method=None,
            reason="No federated method was scored, so there is nothing to judge.",
            baseline=evidence.baseline if scored else None,
            min_gain=study.min_gain,
        )
    return _Judge(evidence, study).verdict()


def with_leaks(
    verdict: Verdict, leaks: Sequence[Leak], lead: str, cautions: Sequence[str] = ()
) -> Verdict:
    """A column that gives the label away fakes a gain. At the lead it may also hide one.

    A partner's rows from after the lead's dates may do either. Other ``cautions`` come after
    that, and ahead of the verdict's own.
    """
    later = [f"Caution about {leak}" for leak in leaks if leak.as_of]
    leaks = [leak for leak in leaks if not leak.as_of]
    in_doubt = bool(leaks) and verdict.answer == "worth it"
    if (in_doubt or later or any(leak.party == lead for leak in leaks)) and verdict.method:
        measured = verdict.reason.partition("). ")[0] + ")." if verdict.gain else verdict.grounds
        verdict = verdict.model_copy(
            update={"answer": "cannot tell", "reason": measured, "caveats": ()}
            | {"shortfall": None, "without_linkage": None}
        )
    return verdict.with_caveats([*later, *([_given_away(leaks)] if leaks else ()), *cautions])


def _given_away(leaks: Sequence[Leak]) -> str:
    columns = [f"{quote(leak.column)} at {leak.party}" for leak in leaks]
    more = f" and {len(columns) - 3} more" if len(columns) > 3 else ""
    caution = (
        f"Caution: the label is given away by {', '.join(columns[:3])}{more}, so these figures "
        "may not hold in use. Drop each such column; or, if it really is known before "
        "the outcome, give it known_in_advance = true under [columns]."
    )
    if any(leak.column == PERSON_ROWS for leak in leaks):
        caution += f" {PERSON_ROWS} is how many rows a partner has of a person, if any."
    return caution


class _Judge:
    """Answers from the evidence, and puts the grounds into words. ``best`` is the method named."""

    def __init__(self, evidence: Evidence, study: Study) -> None:
        self.evidence, self.study, self.task = evidence, study, task_named(study.task)
        self.evaluation, self.goal = evidence.evaluation, f"min_gain ({study.min_gain:g})"
        gains = evidence.deployed or {name: evidence.measured(name) for name in evidence.joint}
        using = [name for name in gains if not evidence.ignores_partners(name)]
        self.best = max(using or gains, key=lambda n: gains[n].value - evidence.optimism(n))
        if evidence.proven:  # noise can put a private method ahead only by chance
            self.best = max(
                evidence.proven,
                key=lambda name: (
                    gains[name].low if method_named(name).private else evidence.fair(name)
                ),
            )

    def verdict(self) -> Verdict:
        evidence = self.evidence
        if not evidence.deployed:
            return self._without_deployed_gains()
        answer, why = self._answer()
        if answer == "not worth it":
            self.best = max(evidence.flexible, key=lambda name: evidence.deployed[name].value)
        gain, alone = evidence.deployed[self.best], evidence.baseline_figure(self.best)
        measured = (
            f"As deployed, {self.best} moves the {self.task.metric_title} from {alone:.3f} for "
            f"{self._baseline()} to {alone + gain.value:.3f}, a gain of {_with_interval(gain)}."
        )
        shortfall, lacking = self._shortfall() if gain.value < evidence.min_gain else (None, "")
        kept, linkage_free, private = None, "", ""
        if answer == "worth it":
            kept, linkage_free = self._share_kept("without linkage", lambda m: m.linkage_free)
            private = self._share_kept("with differential privacy", lambda m: m.private)[1]
        return Verdict(
            answer=answer,
            method=self.best,
            reason=" ".join(filter(None, [measured, why, lacking, linkage_free, private])),
            baseline=evidence.baseline,
            gain=gain.in_brief,
            min_gain=evidence.min_gain,
            shortfall=shortfall,
            without_linkage=kept,
        ).with_caveats(list(self._caveats(answer)))

    def _answer(self) -> tuple[Answer, str]:
        evidence, evaluation = self.evidence, self.evaluation
        hopeless = evidence.too_few_linked and not evidence.proven
        cases = (evaluation.held_out_cases if hopeless else evaluation.cases) or 0
        if cases < LEAST_CASES:
            return "cannot tell", self._too_few(
                cases, "held-out" if hopeless else "linked held-out"
            )
        if evidence.proven:
            return "worth it", f"That reaches {self.goal}, and chance does not explain it."
        if doubt := self._doubt():
            return "cannot tell", doubt
        return "not worth it", f"That rules out a gain of {self.goal}."

    def _doubt(self) -> str:
        """Why a gain that is not proven is not ruled out either."""
        evidence, lead = self.evidence, self.study.lead
        gain = evidence.deployed[self.best]
        if evidence.fair(self.best) >= evidence.min_gain:
            if not evidence.is_clear(self.best):
                rivals = evidence.methods[self.best].gains_deployed.values()
                tries = evidence.tries(self.best)
                rows = self._rows_needed(
                    max(_growth(half_width(g, tries), g.value) for g in rivals)
                )
                return f"Allowing for the methods tried, that may be chance. {rows}"
            if evidence.is_due_to_partners(self.best):
                growth = _growth(
                    SELECTION_BIAS * gain.standard_error, gain.value - evidence.min_gain
                )
                rows = self._rows_needed(growth)
                return f"The gain is real, but too near {self.goal} to call. {rows}"
            return (
                f"The partners' columns do not account for that gain: {lead} can get most of it "
                "from its own. Try a blend of its own models first."
            )
        if not evidence.flexible:
            ceiling = f" {self._ceiling(evidence.true_join)}" if evidence.true_join else ""
            return self._no_flexible_learner() + ceiling
        if evidence.undecided:
            gains = {name: evidence.deployed[name] for name in evidence.undecided}
            growth = max(
                _growth(half_width(g), evidence.null_bound(n) - g.value) for n, g in gains.items()
            )
            most = max((g.value + half_width(g)) / evidence.null_bound(n) for n, g in gains.items())
            return (
                f"The rows neither show a gain of {self.goal} nor rule one out for "
                f"{' or '.join(gains)}: there may be up to {most * evidence.min_gain:+.3f} to "
                f"be had. {self._rows_needed(growth)}"
            )
        if evidence.true_join:
            return f"{self._ceiling(evidence.true_join)} The methods that ran do not reach it."
        if evidence.gain_in_blend:
            remedy = (
                f"Give {lead} a copy of its current score as a feature, and compare again."
                if self.study.baseline
                else 'Try basis = "binned", or bring more linked rows.'
            )
            return (
                f"Yet the partners' columns add {evidence.gain_in_blend.value:+z.3f} when a "
                f"joint model is blended with {lead}'s own. {remedy}"
            )
        if any((evidence.methods[n].linkage or {}).get("doubtful") for n in evidence.flexible):
            return 'But the links are doubtful. Check the identifiers with "fedvrl link".'
        if evidence.training_cases < LEAST_TRAINING_CASES and not evidence.too_few_linked:
            return (
                f"But of the linked people in training only about {evidence.training_cases:.0f} "
                f"{self._are_cases}: too few to find a gain that is there. It takes "
                f"{LEAST_TRAINING_CASES}."
            )
        return ""

    def _no_flexible_learner(self) -> str:
        linked = any(method_named(name).linked for name in self.evidence.joint)
        missed = (
            "No method that ran can find curves or interactions on linked rows"
            if linked
            else "No method that ran links rows, and linking can find what they miss"
        )
        return f"{missed}, so a gain is not ruled out. Run {LINKED_TREES.name}."

    def _ceiling(self, gain: Gain) -> str:
        return f"The columns do have value: the true join would gain {gain.value:+z.3f}."

    @property
    def _are_cases(self) -> str:
        return "are of the rarer class" if self.task is BINARY else "differ from the usual label"

    def _too_few(self, cases: int, which: str) -> str:
        weighted = ", allowing for weights" if self.study.weight else ""
        rows = _rounded(self.evaluation.held_out * LEAST_CASES / max(cases, 1))
        return (
            f"Only {cases} {which} people {self._are_cases}{weighted}: too few to judge by. "
            f"It takes {LEAST_CASES}, or at least {rows} held-out rows like these."
        )

    def _rows_needed(self, growth: float) -> str:
        if growth > _MOST_GROWTH:
            return "The gain is so near that bound that no likely number of rows would settle it."
        rows = self.evaluation.held_out
        return (
            f"If the gain stays as it is, about {_rounded(rows * max(growth, 1.1))} held-out rows "
            f"would settle it, where there are {rows:,}."
        )

    def _shortfall(self) -> tuple[Shortfall | None, str]:
        evidence, evaluation = self.evidence, self.evaluation
        coverage, overlap = evaluation.coverage or 0.0, evaluation.overlap or 0.0
        gains = [evidence.measured(name) for name in evidence.exact or evidence.joint]
        gain = max(gains, key=lambda gain: gain.value)
        reached = f"{coverage:.1%} of the held-out rows were linked"
        valuable = evidence.is_worthwhile(gain) and (evaluation.cases or 0) >= LEAST_CASES
        there = f" Where a partner has the person, the gain is {gain.value:+z.3f}." * valuable
        if coverage < _HIGH_COVERAGE * overlap and (valuable or evidence.true_join):
            return "linkage", (
                f"The linkage falls short: {reached}, though partners have {overlap:.1%}.{there}"
            )
        if evidence.too_few_linked or (valuable and coverage < _HIGH_COVERAGE):
            return "coverage", f"The partners' coverage falls short: {reached}.{there}"
        learned = evidence.flexible and evidence.training_cases >= LEAST_TRAINING_CASES
        if learned and not (evidence.true_join or evidence.gain_in_blend):
            ruled_out = all(each.value + half_width(each) < evidence.min_gain for each in gains)
            if ruled_out or (coverage >= _HIGH_COVERAGE and not evidence.undecided):
                return "columns", (
                    "The partners' columns fall short: even where a partner has the person, the "
                    f"gain is {gain.value:+z.3f}."
                )
            if not evidence.undecided:
                return None, (
                    f"The rows do not show whether columns or coverage fall short: {reached}, and "
                    f"where a partner has the person the gain is {_with_interval(gain)}."
                )
        if coverage < 1 - _HIGH_COVERAGE and (evaluation.cases or 0) < LEAST_CASES:
            return "coverage", f"The partners' coverage falls short: {reached}."
        return None, ""

    def _share_kept(self, how: str, able: Callable[[Method], bool]) -> tuple[float | None, str]:
        """The best such method's share of the largest gain."""
        gains = {name: self.evidence.fair(name) for name in self.evidence.deployed}
        names = [name for name in gains if able(method_named(name))]
        if not names:
            return None, ""
        name, top = (max(among, key=gains.__getitem__) for among in (names, gains))
        whole = top if self.best in names else self.best
        share = max(gains[name], 0.0) / gains[whole]
        if name == whole:
            others = [other for other in gains if other not in names]
            rival = max(others, key=gains.__getitem__, default=None)
            beside = (
                f"; the best of the others, {rival}, gains {gains[rival]:+z.3f}" if rival else ""
            )
            return share, f"It is trained {how}{beside}."
        if share < 0.005:
            labelled = all(party.labels for party in self.study.parties.values())
            blind = method_named(name).linkage_free and not (self.study.shared or labelled)
            why = ": it needs shared columns, or labels at every party" * blind
            return share, f"Trained {how}, {name} keeps none of the gain{why}."
        of = "the gain" if whole == self.best else f"the larger but less certain gain of {whole}"
        unsure = ", which may be chance" if self.evidence.deployed[name].low <= 0 else ""
        return share, f"Trained {how}, {name} keeps {share:.0%} of {of}{unsure}."

    def _caveats(self, answer: Answer) -> Iterator[str]:
        evidence, evaluation = self.evidence, self.evaluation
        gain = evidence.deployed[self.best]
        for name in evidence.deployed:
            if (optimism := evidence.optimism(name)) > evidence.min_gain / 10:
                yield (
                    f"The answer takes {optimism:.3f} off the gain of {name}, since partners train "
                    "it on their own labels of the held-out people."
                )
        if gain.high < 0:
            yield f"The joint model is beaten by {self._baseline()}, with no partner."
        if answer == "worth it":
            if evaluation.joined_by == "evaluation table":
                yield (
                    "The evaluation table has every party's columns for everyone. The gain shrinks "
                    "with each person whom a partner does not know, or whom linkage misses."
                )
            elif evidence.measured(self.best).value < gain.value / 2:
                yield (
                    "Most of the gain comes from knowing whom the partners have, and not from "
                    "their columns. It lasts only while they cover the same kind of people."
                )
            if gain.low < evidence.min_gain:
                yield f"The true gain may be as low as {gain.low:+z.3f}, under {self.goal}."
        elif evaluation.joined_by == "linkage" and (evaluation.coverage or 0.0) < 0.5:
            yield (
                "People whom the linkage missed look like people whom the partners do not know. If "
                'you expected more in common, check the identifiers with "fedvrl link".'
            )

    def _without_deployed_gains(self) -> Verdict:
        evidence = self.evidence
        return Verdict(
            answer="cannot tell",
            method=self.best,
            reason=f"Where a partner has the person, {self.best} gains "
            f"{_with_interval(evidence.measured(self.best))} in {self.task.metric_title} over "
            f"{self._baseline()}. But a joint model scores only people who can be linked, and "
            "these rows could not be. Name identifiers under [linkage], or give a joined table "
            "as evaluation under [study].",
            baseline=evidence.baseline,
            min_gain=evidence.min_gain,
        )

    def _baseline(self) -> str:
        lead, name = self.study.lead, self.evidence.baseline
        kinds = {LOCAL_TREES.name: "own trees", BASELINE.name: "current score"}
        return f"{lead}'s {kinds.get(name, 'own linear model')} ({name})"


def _with_interval(gain: Gain) -> str:
    return f"{gain.value:+z.3f} (95% interval {gain.low:+z.3f} to {gain.high:+z.3f})"


def _growth(width: float, distance: float) -> float:
    """How many times the rows bring an interval's half-width down to ``distance``."""
    return (width / distance) ** 2 if distance > 1e-9 else math.inf


def _rounded(rows: float) -> str:
    """Up, to two significant digits."""
    unit = 10 ** max(0, math.floor(math.log10(rows)) - 1)
    return f"{math.ceil(rows / unit) * unit:,}"
