"""The results as users get them: assembled in one way, printed, and saved with their report."""

import os
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any, Self

import pandas as pd

from fedvrl.evaluation.decision import decide, with_leaks
from fedvrl.evaluation.leaks import Leak
from fedvrl.evaluation.quality import Values
from fedvrl.evaluation.results import (
    REPORT_FILE,
    RESULTS_FILE,
    Evaluation,
    MethodResult,
    PartySummary,
    StoredResults,
    Verdict,
)
from fedvrl.evaluation.value import advice, to_drop
from fedvrl.files import write_file
from fedvrl.learning.tasks import BINARY, Task, task_named
from fedvrl.methods import method_named
from fedvrl.report.page import notebook_summary, report_page
from fedvrl.report.terminal import as_text
from fedvrl.report.words import REPEATED_COLUMNS, advice_sentences, gap_sentence, plain
from fedvrl.study import Study

_FRAME_TYPES = {
    **dict.fromkeys(("net_gain", "net_gain_low", "net_gain_high"), "float64"),
    **dict.fromkeys(("auc", "error", "gain", "gain_low", "gain_high", "auc_deployed"), "float64"),
    "links": "Int64",
    "linkage_f1": "float64",
    "seconds": "float64",
    "bytes": "int64",
    "rounds": "int64",
}

_GROUPS_ON_SHARES = (
    " On real nodes a group must also stand out of the noise that hides each person, which grows "
    "with the number of columns. Hold out more rows, or list fewer groups under [study]: the "
    "first have priority."
)
_UNEVEN_WEIGHTS = " The noise must hide the heaviest people, so capping the weights helps too."
_ON_SHARES = (
    "No held-out row's score or link was opened. Figures that depend on the links have noise, "
    "which their intervals allow for, and counts of linked rows are estimates."
)


class Results(StoredResults):
    """The outcome of a comparison or a run on real nodes: what ``results.json`` holds."""

    @classmethod
    def assemble(
        cls,
        study: Study,
        methods: Mapping[str, MethodResult],
        evaluation: Evaluation | str,
        notes: Sequence[str] = (),
        leaks: Sequence[Leak] = (),
        **fields: Any,
    ) -> Self:
        """Add the verdict and its notes. A text for ``evaluation`` says why there was none."""
        if isinstance(evaluation, str):
            verdict, said = Verdict(answer="cannot tell", method=None, reason=evaluation), []
        else:
            verdict = decide(methods, evaluation, study, withheld=fields["runtime"] != "nodes")
            by_linkage = "The held-out rows were joined by the linkage, errors and all."
            said = [by_linkage] * (evaluation.joined_by == "linkage")
            said += [_ON_SHARES] * evaluation.on_shares
        if verdict.method and method_named(verdict.method).linkage_free:
            said.append(
                "A linkage-free model still needs a person's columns from every party to score "
                "them."
            )
        parties = {name: PartySummary(labels=study.parties[name].labels) for name in study.names}
        best = methods.get(verdict.method or "", MethodResult())
        values = best.value or Values()
        widened = [gap_sentence(gap, task_named(study.task)) for gap in best.gaps]
        if best.gains_deployed and not isinstance(evaluation, str):
            said += _withheld(study, best, evaluation.on_shares)
        if not (isinstance(evaluation, str) or leaks):  # a leak makes all else look cheap
            drop = to_drop(verdict, values, evaluation, best.facts.get("left_out", ()))
            verdict = _with_advice(verdict, values, drop, task_named(study.task))
        said += [REPEATED_COLUMNS] * bool(values.columns)
        return cls(
            value=values,
            verdict=with_leaks(verdict, leaks, study.lead, widened),
            groups=best.groups,
            gaps=best.gaps,
            leaks=tuple(leaks),
            methods=dict(methods),
            evaluation=None if isinstance(evaluation, str) else evaluation,
            study=study.agreed(),
            notes=(*said, *notes),
            **{"parties": parties, **fields},
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a results file, or the one in a folder."""
        path = Path(path)
        return cls.read(path / RESULTS_FILE if path.is_dir() else path)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write ``results.json`` and ``report.html`` into ``folder``."""
        self.write(Path(folder) / RESULTS_FILE)
        write_file(Path(folder) / REPORT_FILE, report_page(self))

    def to_frame(self) -> pd.DataFrame:
        """One row for each method that ran, from the highest ``net_gain``, the verdict's figure.

        ``gain`` is over ``local``, on the rows that a partner has. Regression and multiclass
        add their ``metrics``.
        """
        rows = {name: result.row() for name, result in self.methods.items()}
        more = [key for ran in self.methods.values() for key in ran.metrics]
        types = _FRAME_TYPES | dict.fromkeys([] if self.task is BINARY else more, "float64")
        frame = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=list(types))
        frame = frame.astype(types).rename_axis("method")
        return frame.sort_values("net_gain", ascending=False, kind="stable")

    def __repr__(self) -> str:
        return as_text(self) + "".join(f"\nWarning: {plain(text)}" for text in self.warnings)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        warnings = "".join(f"<p><b>Warning:</b> {escape(text)}</p>" for text in self.warnings)
        return notebook_summary(self) + warnings


def _with_advice(verdict: Verdict, values: Values, drop: tuple[str, ...], task: Task) -> Verdict:
    verdict = verdict.model_copy(update={"drop": drop})
    grounds = f"{verdict.grounds} {advice_sentences(advice(verdict, values, task))}".rstrip()
    return verdict.model_copy(update={"reason": " ".join([grounds, *verdict.caveats])})


def _withheld(study: Study, best: MethodResult, on_shares: bool) -> list[str]:
    """Why figures by group are missing, where they are."""
    notes = []
    for column in study.groups:
        groups = best.groups.get(column, {}).values()
        if not groups:
            notes.append(
                f"There are no results by {column}: it has no two groups that are large enough, "
                "have linked people, and differ enough from those of the other columns."
                + _GROUPS_ON_SHARES * on_shares
                + _UNEVEN_WEIGHTS * bool(on_shares and study.weight)
            )
        elif any(group.predicted is None for group in groups):
            notes.append(
                f"The joint model's figures by {column} are withheld: they would show a group of "
                "which nearly nobody is linked."
            )
    return notes
