"""The outcome of a comparison or a rehearsal: what ``results.json`` holds."""

import os
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import JsonValue

from fedvrl.evaluation.quality import Details, Figures, Gain, Quality
from fedvrl.evaluation.verdict import Verdict
from fedvrl.files import write_file
from fedvrl.messages.transcript import Entry
from fedvrl.stored import Stored

if TYPE_CHECKING:
    import pandas as pd

RESULTS_FILE = "results.json"
REPORT_FILE = "report.html"
_FRAME_TYPES = {
    **dict.fromkeys(("auc", "error", "gain", "gain_low", "gain_high", "auc_deployed"), "float64"),
    "links": "Int64",
    "linkage_f1": "float64",
    "seconds": "float64",
    "bytes": "int64",
    "rounds": "int64",
}


class MethodResult(Details):
    """A method's ``Quality``, if it was scored, and its cost. ``facts`` are the method's own."""

    auc: float | None = None
    error: float | None = None
    gain: Gain | None = None
    mean_probability: float | None = None
    seconds: float = 0.0
    bytes: int = 0
    rounds: int = 0
    linkage: dict[str, JsonValue] | None = None
    facts: dict[str, JsonValue] = {}
    warnings: tuple[str, ...] = ()
    transcript: tuple[Entry, ...] = ()

    @property
    def quality(self) -> Quality | None:
        if self.auc is None:
            return None
        return Quality(**{name: getattr(self, name) for name in Quality.model_fields})


class PartySummary(Figures):
    """``rows`` and ``columns`` are left out where whoever wrote the results did not see them."""

    labels: bool
    rows: int | None = None
    columns: tuple[str, ...] = ()


class Evaluation(Figures):
    """The ``rows`` that every method was scored on, out of all that were ``held_out``."""

    rows: int
    positives: int
    held_out: int
    joined_by: Literal["truth", "linkage", "evaluation table", "nothing"]


class Results(Stored):
    """``parties`` lists the lead first, and ``study`` holds the settings that they agreed.

    ``skipped`` says for each method that could not run what would let it. On real nodes,
    ``scoring`` is the transcript of the evaluation on the held-out rows. ``reading_notes`` say
    how a simulation read the files, and ``warnings`` what in them may spoil the result. Both may
    quote a cell, so the report leaves them out.
    It does the same with the reasons of the skipped methods that ``private_reasons`` names.
    """

    what: ClassVar[str] = "results file"

    verdict: Verdict
    methods: dict[str, MethodResult]
    skipped: dict[str, str] = {}
    private_reasons: tuple[str, ...] = ()
    parties: dict[str, PartySummary]
    evaluation: Evaluation | None
    study: dict[str, JsonValue]
    engine: str
    runtime: Literal["local", "ray", "nodes"]
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    reading_notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    scoring: tuple[Entry, ...] = ()

    @property
    def lead(self) -> str:
        return next(iter(self.parties))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a results file, or the one in a folder."""
        path = Path(path)
        return cls.read(path / RESULTS_FILE if path.is_dir() else path)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write ``results.json`` and ``report.html`` into ``folder``."""
        from fedvrl.report.page import report_page

        self.write(Path(folder) / RESULTS_FILE)
        write_file(Path(folder) / REPORT_FILE, report_page(self))

    def to_frame(self) -> "pd.DataFrame":
        """One row for each method that ran."""
        import pandas as pd

        rows = {
            name: {
                "auc": result.auc,
                "error": result.error,
                "gain": result.gain and result.gain.auc,
                "gain_low": result.gain and result.gain.low,
                "gain_high": result.gain and result.gain.high,
                "auc_deployed": result.auc_deployed,
                "links": (result.linkage or {}).get("links"),
                "linkage_f1": (result.linkage or {}).get("f1"),
                "seconds": result.seconds,
                "bytes": result.bytes,
                "rounds": result.rounds,
            }
            for name, result in self.methods.items()
        }
        frame = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=list(_FRAME_TYPES))
        return frame.astype(_FRAME_TYPES).rename_axis("method")

    def __repr__(self) -> str:
        from fedvrl.report.terminal import as_text
        from fedvrl.report.words import plain

        return "".join(f"Warning: {plain(text)}\n" for text in self.warnings) + as_text(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        from fedvrl.report.page import notebook_summary

        warnings = "".join(f"<p><b>Warning:</b> {escape(text)}</p>" for text in self.warnings)
        return warnings + notebook_summary(self)
