"""What ``fedvrl check`` finds: how the files were understood, and what can run on them."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedvrl.advice import pitfalls
from fedvrl.advice.costs import Cost, Size, linked_costs
from fedvrl.errors import FedvrlError, InputError
from fedvrl.features.encoding import Features
from fedvrl.join.small_groups import require_links
from fedvrl.linkage.linker import COSINE, can_link
from fedvrl.linkage.registry import find_linker
from fedvrl.linkage.steps import check_study
from fedvrl.messages.rows import CONSTANT, LABEL
from fedvrl.methods import DP_RADOS, IDEAL, LINKED, RADOS
from fedvrl.rados.dp.design import Design
from fedvrl.study import Study
from fedvrl.tables.io.sheet import listing
from fedvrl.tables.parsing.cells import holds_numbers
from fedvrl.tables.party import PartyTable, load_evaluation, load_party


@dataclass(frozen=True)
class Review:
    """``obstacles`` says, for each method looked at, what stands in its way; None if nothing."""

    study: Study
    tables: dict[str, PartyTable]
    features: dict[str, Features]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    obstacles: dict[str, str | None]
    costs: dict[str, Cost]


def review(study: Study, party: str | None = None) -> Review:
    """Check every party's file, or only ``party``'s. A file that cannot be used raises.

    With one file, the costs assume that the other parties' tables are of its size.
    """
    if study.linkage.method != COSINE:
        find_linker(study.linkage.method)
    tables = {name: load_party(study, name) for name in ([party] if party else study.names)}
    training = {name: table.take(~table.held_out) for name, table in tables.items()}
    features = {name: Features.of(table, study) for name, table in training.items()}
    notes = [note for table in tables.values() for note in table.notes]
    warnings = [str(leak) for leak in pitfalls.leaks(study, tables)]
    warnings += [
        w for n, table in tables.items() for w in pitfalls.of_party(study, table, features[n])
    ]
    if party is None:
        warnings += pitfalls.of_parties(study, tables)
        if study.evaluation is not None:
            notes += load_evaluation(study, tables)[study.lead].notes
    # A comparison keeps held-out people out of every party's rows, and the lead's show how many.
    share = 1 - (tables[study.lead].held_out.mean() if study.lead in tables else study.holdout)
    sizes = []
    for name in study.names:
        seen = party or name
        label = (LABEL,) if name == study.lead else ()
        sizes.append(
            Size(round(share * len(tables[seen])), (*features[seen].terms, *label, CONSTANT))
        )
    obstacles = {
        IDEAL.name: _against_ideal(study),
        LINKED.name: _against_linked(study, sizes),
        RADOS.name: _against_rados(study),
        DP_RADOS.name: _against_privacy(study, tables),
    }
    blind = study.privacy.blind_solve
    costs = {} if obstacles[LINKED.name] else linked_costs(sizes, blind=blind)
    return Review(study, tables, features, tuple(notes), tuple(warnings), obstacles, costs)


def _against_ideal(study: Study) -> str | None:
    if lacking := [name for name in study.names if study.parties[name].truth is None]:
        return f"cannot run: {lacking[0]} has no truth column, which only simulations have."
    return None


def _against_linked(study: Study, sizes: list[Size]) -> str | None:
    try:
        check_study(study)
    except InputError as error:
        return f"cannot run. {error}"
    rows, width = min(size.rows for size in sizes), sum(len(size.terms) for size in sizes)
    try:
        require_links(rows, width, study.privacy.min_group)
    except InputError:
        return f"cannot run: {rows:,} rows are too few for {width:,} terms. Use fewer columns."
    return None


def _against_rados(study: Study) -> str | None:
    if not can_link(study) and study.evaluation is None and _against_ideal(study):
        return (
            "can train, but `fedvrl compare` cannot score it without identifiers, a truth or an "
            "evaluation table."
        )
    if not study.shared and not all(party.labels for party in study.parties.values()):
        return "runs, but gains nothing without shared columns, or labels at every party."
    return None


def _against_privacy(study: Study, tables: Mapping[str, PartyTable]) -> str | None:
    columns = {name: [str(c) for c in table.features] for name, table in tables.items()}
    lacking: dict[str, dict[str, None]] = {"bounds": {}, "categories": {}}
    for table in tables.values():
        for name, column in (*table.shared.items(), *table.features.items()):
            if study.column(str(name)) is None:
                lacking["bounds" if holds_numbers(column) else "categories"][str(name)] = None
    if needs := [f"{key} for {listing(names, 12)}" for key, names in lacking.items() if names]:
        return f"cannot run until [columns] gives public {'; and '.join(needs)}."
    try:
        for name, names in columns.items():
            Design.of(study, name, names)
    except FedvrlError as error:
        return f"cannot run. {error}"
    return _against_rados(study)
