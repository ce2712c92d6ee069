"""What ``fedvrl check`` finds: how the files were understood, and what can run on them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fedvrl.advice import pitfalls
from fedvrl.advice.costs import Cost, Size, linked_costs, two_party_cost, with_linkage
from fedvrl.errors import FedvrlError, InputError
from fedvrl.features.encoding import Features
from fedvrl.features.terms import CONSTANT, LABEL
from fedvrl.join.dp.plan import NoisePlan
from fedvrl.join.small_groups import require_links
from fedvrl.learning.logistic import require_size
from fedvrl.learning.targets import Targets
from fedvrl.learning.trees.cost import trees_cost
from fedvrl.linkage.linker import COSINE, can_link
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.registry import find_linker
from fedvrl.linkage.steps import check_study
from fedvrl.methods import LINKED, LINKED_LOGISTIC, LINKED_TREES, PAILLIER, Method, Need, known
from fedvrl.privacy.sizing import too_few_rows
from fedvrl.rados.dp_design import Design
from fedvrl.study import Study
from fedvrl.tables.io.sheet import listing
from fedvrl.tables.parsing.cells import holds_numbers
from fedvrl.tables.party import PartyTable
from fedvrl.tables.party_file import load_evaluation
from fedvrl.two_party import rules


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
    tables = {
        n: load_party(study, n, need_label=bool(study.label))
        for n in ([party] if party else study.names)
    }
    training = {name: table.take(~table.held_out) for name, table in tables.items()}
    features = {name: Features.of(table, study) for name, table in training.items()}
    notes = [note for table in tables.values() for note in table.notes]
    warnings = [str(leak) for leak in pitfalls.leaks(study, tables)]
    warnings += [
        w for n, table in tables.items() for w in pitfalls.of_party(study, table, features[n])
    ]
    if party is None:
        warnings += pitfalls.of_parties(study, tables)
        if study.evaluation is not None and study.label:
            notes += load_evaluation(study, tables)[study.lead].notes
    if not study.label:
        obstacles = {"link": _against_linking(study), "all others": "cannot run without a label."}
        return Review(study, tables, features, tuple(notes), tuple(warnings), obstacles, {})
    # A comparison keeps held-out people out of every party's rows, and the lead's show how many.
    share = 1 - (tables[study.lead].held_out.mean() if study.lead in tables else study.holdout)
    lead = training.get(study.lead)
    sizes, labels = [], (LABEL,) if lead is None else Targets.of(lead, study).terms
    for name in study.names:
        seen = party or name
        label = labels if name == study.lead else ()
        sizes.append(
            Size(round(share * len(tables[seen])), (*features[seen].terms, *label, CONSTANT))
        )
    methods = known(lambda m: (m.by_default or Need.CIRCUIT in m.needs) and not m.alone)
    terms = sum(len(size.terms) for size in sizes) - len(labels)
    obstacles = {method.name: _against(method, study, tables, sizes, terms) for method in methods}
    if any(m.private and m.linked and not obstacles[m.name] for m in methods):
        people = round(share * min(len(set(table.people)) for table in tables.values()))
        warnings += too_few_rows(study, _columns(tables), people)
        warnings += [f'dp-linked trains without "{study.weight}".'] * bool(study.weight)
    costs: dict[str, Cost] = {}
    if not obstacles[LINKED.name] and study.coordinator:
        costs["two parties"] = two_party_cost(sizes, len(study.linkage.identifiers))
    elif not obstacles[LINKED.name]:
        costs |= linked_costs(sizes, blind=study.privacy.blind_solve)
    if study.weight and not study.coordinator:  # weighted sums are a circuit on shares
        costs.pop(PAILLIER.name, None)
    if not obstacles[LINKED_TREES.name]:
        alike = {name: training[party or name] for name in study.names}
        trees = trees_cost(study, alike, min(size.rows for size in sizes))
        costs[LINKED_TREES.name] = with_linkage(Cost(trees.seconds, trees.bytes), sizes)
    return Review(study, tables, features, tuple(notes), tuple(warnings), obstacles, costs)


def _against(
    method: Method, study: Study, tables: Mapping[str, PartyTable], sizes: list[Size], terms: int
) -> str | None:
    """The first of the method's needs that the study does not meet. ``terms`` are the model's."""
    needs, most_rows = method.needs, max(size.rows for size in sizes)
    return (
        _refusal(lambda: method.check_serves(study.task))
        or _refusal(lambda: rules.require_allowed(study, method, PAILLIER))
        or (method.ideal and _against_ideal(study))
        or (method.linked and _against_linking(study))
        or (Need.LINKS | Need.MOMENTS in needs and _against_moments(study, sizes))
        or (method is LINKED_LOGISTIC and _refusal(lambda: require_size(terms, most_rows)))
        or (Need.PUBLIC_BOUNDS in needs and _against_privacy(study, tables))
        or (Need.NOISY_SUMS in needs and _against_noisy_sums(study, tables))
        or (Need.NOISY_MOMENTS in needs and _against_noisy_moments(study, tables))
        or (method.linkage_free and _against_rados(study))
        or None
    )


def _refusal(check: Callable[[], object]) -> str | None:
    try:
        check()
    except FedvrlError as error:
        return f"cannot run. {error}"
    return None


def _against_ideal(study: Study) -> str | None:
    if lacking := [name for name in study.names if study.parties[name].truth is None]:
        return f"cannot run: {lacking[0]} has no truth column, which only simulations have."
    return None


def _against_linking(study: Study) -> str | None:
    return _refusal(lambda: check_study(study))


def _against_moments(study: Study, sizes: list[Size]) -> str | None:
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
    lacking: dict[str, dict[str, None]] = {"bounds": {}, "categories": {}}
    for table in tables.values():
        for name, column in (*table.shared.items(), *table.features.items()):
            if study.column(str(name)) is None:
                lacking["bounds" if holds_numbers(column) else "categories"][str(name)] = None
    if study.task == "regression" and study.column(study.label) is None:
        lacking["bounds"][study.label] = None
    if needs := [f"{key} for {listing(names, 12)}" for key, names in lacking.items() if names]:
        return f"cannot run until [columns] gives public {'; and '.join(needs)}."
    return None


def _against_noisy_sums(study: Study, tables: Mapping[str, PartyTable]) -> str | None:
    return _refusal(lambda: [Design.of(study, *party) for party in _columns(tables).items()])


def _against_noisy_moments(study: Study, tables: Mapping[str, PartyTable]) -> str | None:
    """With one party's file alone, the others' columns are not known."""
    whole = len(tables) == len(study.parties)
    return _refusal(lambda: NoisePlan.of(study, _columns(tables))) if whole else None


def _columns(tables: Mapping[str, PartyTable]) -> dict[str, list[str]]:
    return {name: list(map(str, table.features)) for name, table in tables.items()}
