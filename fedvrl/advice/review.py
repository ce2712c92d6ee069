"""What ``fedvrl check`` finds: how the files were understood, and what can run on them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fedvrl.advice import pitfalls, shared_columns
from fedvrl.advice.costs import Cost, PartySize, link_words
from fedvrl.advice.refusals import left_out, require_fit, require_typical_links
from fedvrl.crypto.cores import without_native_threads
from fedvrl.errors import InputError
from fedvrl.features.encoding import Features
from fedvrl.join.dp.solving import too_few_rows
from fedvrl.learning.tasks import Targets
from fedvrl.linkage.excerpts import Excerpts
from fedvrl.linkage.linker import can_link, find_linker
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.steps import check_study
from fedvrl.methods import ENGINES, Need, Solver, choose_engine, choose_methods, known
from fedvrl.plan import Plan, plan, two_party_methods
from fedvrl.study import Study
from fedvrl.tables.batches import Table
from fedvrl.tables.io.sheet import listing
from fedvrl.tables.parsing.cells import holds_numbers
from fedvrl.tables.party import PartyTable
from fedvrl.tables.party_file import load_evaluation


@dataclass(frozen=True)
class Outlook:
    """For one method: why it cannot run; or its ``costs`` by engine, and any ``remark``.

    ``doubt`` is a refusal that is likely, but depends on who turns out to be linked.
    """

    refusal: InputError | None = None
    doubt: InputError | None = None
    remark: str = ""
    costs: dict[str, Cost] = field(default_factory=dict)


@dataclass(frozen=True)
class Review:
    study: Study
    tables: dict[str, PartyTable]
    rows: dict[str, int]
    features: dict[str, Features]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    methods: dict[str, Outlook]
    shared: tuple[str, ...] = ()


def review(
    study: Study, party: str | None = None, methods: str | None = None, engine: str = "paillier"
) -> Review:
    """Check every party's file, or only ``party``'s. A file that cannot be used raises.

    With one file, the costs assume that the other parties' tables are of its size.
    """
    asked, chosen = choose_engine(engine), choose_methods(methods)
    if methods is None:
        chosen = known(lambda m: (m.by_default or Need.CIRCUIT in m.needs) and not m.alone)
        if party:  # real nodes never know who is who
            chosen = tuple(method for method in chosen if not method.ideal)
        if study.coordinator:
            chosen = tuple(m for m in chosen if m.ideal or m.name in two_party_methods(study))
    find_linker(study.linkage.method)
    names = [party] if party else study.names
    whole = {name: _load(study, name, names) for name in names}
    tables = Excerpts.of(whole, study.lead).tables
    rows = {name: len(table) for name, table in whole.items()}
    training = {name: table.take(~table.held_out) for name, table in tables.items()}
    features = {name: Features.of(table, study) for name, table in training.items()}
    notes = [note for table in tables.values() for note in table.notes]
    warnings = pitfalls.warnings(study, tables)
    if party is None and study.evaluation is not None and study.label:
        notes += load_evaluation(study, tables)[study.lead].notes
    if not study.label:
        return Review(
            study, tables, rows, features, tuple(notes), tuple(warnings), _unlabelled(study)
        )
    # A comparison keeps held-out people out of every party's rows, and the lead's show how many.
    share = 1 - (tables[study.lead].held_out.mean() if study.lead in tables else study.holdout)
    large = [name for name in names if len(whole[name].sample) < rows[name]]
    sizes = {
        name: PartySize(
            table,
            features[name],
            Targets.of(table, study) if name == study.lead else None,
            rows[name] if name in large else round(share * rows[name]),
            link_words(study, table, rows[name]),
            name in large,
        )
        for name, table in training.items()
    }
    outlooks, shared = {}, list[str]()
    for method in chosen:
        try:
            require_fit(made := plan(study, method, asked), sizes)
        except InputError as refusal:
            outlooks[method.name] = Outlook(_explained(refusal, study, tables))
            continue
        outlooks[method.name] = Outlook(
            None, _doubt(made, sizes), _remark(made, sizes), _costs(made, sizes)
        )
        if made.solver is Solver.APART and study.lead in training:
            with without_native_threads():
                shared += shared_columns.outlook(study, training)
        if made.solver is Solver.NOISY:
            people = round(share * min(len(set(table.people)) for table in tables.values()))
            warnings += too_few_rows(study, {n: s.columns for n, s in sizes.items()}, people)
    return Review(
        study, tables, rows, features, tuple(notes), tuple(warnings), outlooks, tuple(shared)
    )


def _load(study: Study, name: str, checked: Sequence[str]) -> Table:
    try:
        return load_party(study, name, need_label=bool(study.label))
    except InputError as error:
        files = {each: study.party(each).data for each in checked}
        here = [each for each, file in files.items() if not isinstance(file, Path) or file.exists()]
        if name in here or not here:
            raise
        raise InputError(
            f"{error} If {name}'s file is on another machine, add --party {here[0]}."
        ) from None


def _unlabelled(study: Study) -> dict[str, Outlook]:
    outlooks = {"link": Outlook(), "all others": Outlook(InputError("There is no label."))}
    try:
        check_study(study)
    except InputError as refusal:
        outlooks["link"] = Outlook(refusal)
    return outlooks


def _doubt(made: Plan, sizes: Mapping[str, PartySize]) -> InputError | None:
    try:
        require_typical_links(made, sizes)
    except InputError as likely:
        return likely
    return None


def _costs(made: Plan, sizes: Mapping[str, PartySize]) -> dict[str, Cost]:
    """On every engine that protects the method's rows and can serve this study."""
    if made.study.coordinator:  # its circuits are slow to import
        from fedvrl.advice.two_party_costs import cost_of
    else:
        from fedvrl.advice.costs import cost_of

    alike = {name: sizes.get(name, next(iter(sizes.values()))) for name in made.study.names}
    plans = {}
    for engine in ENGINES:
        with suppress(InputError):
            other = plan(made.study, made.method, engine)
            plans[other.engine] = other
    costs = {each.title: cost_of(own, alike) for each, own in plans.items() if each.protects}
    return {engine: cost for engine, cost in costs.items() if cost}


def _remark(made: Plan, sizes: Mapping[str, PartySize]) -> str:
    study, parties = made.study, made.study.parties.values()
    if short := left_out(made, sizes):
        return f"runs, but leaves out {' and '.join(short)}, for too few people to train on."
    if not made.method.linkage_free:
        return ""
    if not (can_link(study) or study.evaluation is not None or all(p.truth for p in parties)):
        return (
            "can train, but `fedvrl compare` cannot score it without identifiers, a truth or an "
            "evaluation table."
        )
    if not study.shared and not all(party.labels for party in parties):
        return "runs, but gains nothing without shared columns, or labels at every party."
    return ""


def _explained(refusal: InputError, study: Study, tables: Mapping[str, PartyTable]) -> InputError:
    """With the rows at hand, the refusal can say which form each undeclared column needs."""
    lacking: dict[str, dict[str, None]] = {"bounds": {}, "categories": {}}
    for table in tables.values():
        for name, column in (*table.shared.items(), *table.features.items()):
            if study.column(str(name)) is None:
                lacking["bounds" if holds_numbers(column) else "categories"][str(name)] = None
    if study.task == "regression" and study.column(study.label) is None:
        lacking["bounds"][study.label] = None
    needs = [f"{key} for {listing(names, 12)}" for key, names in lacking.items() if names]
    if refusal.code != "public-bounds" or not needs:
        return refusal
    return InputError(f"[columns] must give public {'; and '.join(needs)}.", refusal.code)
