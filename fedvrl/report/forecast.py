"""One party's privacy sheet before any data moves, from the study's plans and its own file alone.

The steps that a plan allows stand in for a transcript. So the sheet is made from the same
declarations as the one that follows a run, and names nothing that this study cannot do.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fedvrl.errors import InputError
from fedvrl.linkage.linker import can_link, find_linker
from fedvrl.messages.knowledge import foretold, planned_transcript
from fedvrl.methods import EVALUATION, Engine, Method, Need
from fedvrl.plan import Plan, plan
from fedvrl.privacy.cautions import Caution
from fedvrl.privacy.disclosure import COORDINATOR, Entry
from fedvrl.report.sheet import limits_of
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS
from fedvrl.tables.party import PartyTable


@dataclass(frozen=True)
class Fields:
    """Columns of the party's file that serve one purpose, and the form in which they leave it."""

    purpose: str
    names: Sequence[str]
    leave: str


@dataclass(frozen=True)
class Forecast:
    """``transcripts`` has the messages that each of the ``plans`` allows, by its method's name."""

    study: Study
    table: PartyTable
    plans: tuple[Plan, ...]
    transcripts: dict[str, list[Entry]]

    @classmethod
    def of(
        cls, study: Study, table: PartyTable, methods: Sequence[Method], engine: Engine
    ) -> "Forecast":
        """A method that cannot run is refused: nobody should sign for a run that is not made."""
        plans = tuple(plan(study, method, engine) for method in methods if method.federated)
        if not plans:
            raise InputError(
                "None of these methods sends anything, so there is nothing for a sheet to say. "
                "Name the joint ones, as in --methods linked."
            )
        sheet = cls(study, table, plans, {p.method.name: planned_transcript(p) for p in plans})
        if sheet.evaluates and can_link(study):
            sheet.transcripts[EVALUATION.name] = planned_transcript(plan(study, EVALUATION))
        return sheet

    @property
    def party(self) -> str:
        return self.table.name

    @property
    def fields(self) -> list[Fields]:
        """A field that leaves for one purpose is not also said to stay."""
        *leaving, kept = self._fields()
        used = {name for fields in leaving for name in fields.names}
        kept = replace(kept, names=[name for name in kept.names if name not in used])
        return [fields for fields in (*leaving, kept) if fields.names]

    @property
    def knowledge(self) -> dict[str, list[str]]:
        """What each organisation comes to know, over all the methods. A host has two roles."""
        study, known = self.study, dict[str, dict[str, None]]()
        plans = list(self.plans)
        if EVALUATION.name in self.transcripts:
            plans.append(plan(study, EVALUATION))
        for role in (COORDINATOR, *study.names):
            who = (study.coordinator or "The coordinator") if role == COORDINATOR else role
            for each in plans:
                known.setdefault(who, {}).update(dict.fromkeys(foretold(role, each)))
        common = [s for s in known[study.lead] if all(s in known[name] for name in study.names)]
        further = {
            f"{who}, also" if who in study.names and common else who: [
                sentence for sentence in own if who not in study.names or sentence not in common
            ]
            for who, own in known.items()
        }
        return {who: said for who, said in {"Every party": common, **further}.items() if said}

    @property
    def limits(self) -> list[Caution]:
        study, engines = self.study, {p.method.name: p.engine for p in self.plans}
        if EVALUATION.name in self.transcripts and (study.coordinator or len(study.names) > 2):
            engines[EVALUATION.name] = plan(study, EVALUATION).engine
        linker = study.linkage.method if self.links else None
        return limits_of(self.transcripts, engines, linker, hosted=bool(study.coordinator))

    @property
    def links(self) -> bool:
        """Whether people are matched: to train, or to judge the models on held-out rows."""
        return any(p.method.linked for p in self.plans) or (self.evaluates and can_link(self.study))

    @property
    def evaluates(self) -> bool:
        return self.study.holds_out and not self.private

    @property
    def private(self) -> bool:
        return all(p.method.private for p in self.plans)

    def _fields(self) -> Iterator[Fields]:
        study, table, own = self.study, self.table, self.study.parties[self.party]
        needs = Need.NOTHING
        for each in self.plans:
            needs |= each.method.needs
        totals = "totals with added noise" if self.private else "totals over many people"
        hidden = f"Only encrypted or masked, or in {totals}"
        if not all(p.engine.protects for p in self.plans):
            hidden = "Readable, row by row"
        by_shared = self.links and find_linker(study.linkage.method).reads_features
        groups = bool(needs & (Need.BLOCKS | Need.BAGS | Need.NOISY_SUMS))
        cuts = Need.BAGS in needs and self.party == study.lead
        yield Fields(
            "To find the same person at another party",
            list(map(str, table.shared if by_shared else table.identifiers)) * self.links,
            "Only scrambled with a secret key. Such codes are still personal data",
        )
        yield Fields(
            "To put people in groups",
            list(map(str, table.shared)) * groups,
            f"Only as {'the bounds of' if cuts else 'a code for'} each group, or in {totals}",
        )
        features = [str(name) for name in table.features if name != PERSON_ROWS]
        yield Fields("For the model to learn from", features, hidden)
        uses_label = self.party == study.lead or groups or Need.CLASSES in needs
        yield Fields(
            "The outcome to predict",
            [study.label] * (table.labels is not None and uses_label),
            "Readable by the coordinator, beside each code" if Need.CLASSES in needs else hidden,
        )
        yield Fields(
            "To weigh each row", [study.weight or ""] * (table.weights is not None), hidden
        )
        compared = table.baseline is not None
        yield Fields("To compare the model with", [study.baseline or ""] * compared, hidden)
        yield Fields(
            "To tell which rows are one person's",
            [own.person] if own.person else [],
            "Only as which scrambled rows belong together",
        )
        dates = [*list(study.holdout_from or ()) * (self.party == study.lead), *(own.until or ())]
        yield Fields("To choose rows by date", dates, "Only as the number of rows chosen")
        joined_by = study.as_of if self.party == study.lead else own.time
        yield Fields(
            "To join as of a date",
            [joined_by] if joined_by else [],
            "Only as codes of months, which no partner gets",
        )
        yield Fields("Only within its own machine", [n for n in (own.id, own.truth) if n], "Never")
