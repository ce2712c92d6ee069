"""What a run would refuse, foreseen from the tables that are at hand."""

from collections.abc import Mapping

from fedvrl.advice.costs import PartySize
from fedvrl.join.dp.budget import NoiseBudget
from fedvrl.join.small_groups import (
    LINKS_PER_COLUMN,
    expected_groups,
    require_links,
    require_partner_links,
)
from fedvrl.learning.logistic import require_size
from fedvrl.learning.logistic_table import require_no_wild_value, unclipped
from fedvrl.linkage.counts import rounded_down
from fedvrl.methods import LINKED_LOGISTIC, Need, Solver
from fedvrl.plan import Plan
from fedvrl.privacy.guarantee import require_public_knowledge
from fedvrl.rados.dp_release import Design


def require_fit(plan: Plan, sizes: Mapping[str, PartySize]) -> None:
    """Refuse beforehand what the run would refuse on these tables, which need not be all.

    The run makes the same checks as it learns each figure. These fail even if every person of
    the smallest table is linked.
    """
    study, needs = plan.study, plan.method.needs
    if not (sizes := _in_use(plan, sizes)):
        return
    terms = sum(len(size.features.terms) for size in sizes.values())
    columns = {name: size.columns for name, size in sizes.items()}
    if plan.method is LINKED_LOGISTIC:
        require_size(terms + len(study.names), max(len(s.table) for s in sizes.values()))
        for size in sizes.values():
            require_no_wild_value(
                unclipped(size.features, size.table, study), size.table, study.privacy.min_group
            )
    if Need.BLOCKS in needs:
        for size in sizes.values():
            plan.require_blocks(size.table, size.features)
    if Need.BAGS in needs:
        for size in sizes.values():
            plan.require_bags(size.table)
    if Need.NOISY_SUMS in needs:
        for name in sizes:
            Design.of(study, name, columns[name])
    if plan.solver is Solver.NOISY:
        require_public_knowledge(study, columns, shared=False)
    if plan.solver is Solver.NOISY and len(sizes) == len(study.names):
        NoiseBudget.forecast(study, columns)
    if plan.solver in Solver.OPEN | Solver.BLIND | Solver.NOISY and plan.method.linked:
        for name, size in sizes.items():
            plan.require_encryptable(name, size.rows * size.is_large, len(size.terms) + 1)
    if linker := plan.linker:
        for size in sizes.values():
            linker.require_table(size.table, study)
    if not plan.method.linked or plan.method.private:
        return
    links, least = min(size.people for size in sizes.values()), study.privacy.min_group
    require_links(links, 0, least)
    if plan.solver is Solver.MIXED:
        from fedvrl.two_party.table import free_terms

        links = rounded_down(links, 2 * least)
        plan.require_between_two(terms, links)
        if partner := sizes.get(study.names[1]):
            own, people = partner.features.terms, partner.table.people
            groups = expected_groups(partner.encoded, own, people, links, least)
            plan.require_partner_terms(free_terms(own, groups))


def require_typical_links(plan: Plan, sizes: Mapping[str, PartySize]) -> None:
    """Refuse what the small-group step would, if the linked people are typical of each table.

    This is a forecast. A partner may know most of the lead's rare class, and no file shows it.
    """
    opens_totals = not plan.method.flexible or Need.MOMENTS in plan.method.needs
    exact = plan.method.linked and not plan.method.private
    partners = len(plan.study.names) - 1 - len(left_out(plan, sizes))
    if not (exact and opens_totals and (sizes := _in_use(plan, sizes))):
        return
    links, least = min(size.people for size in sizes.values()), plan.study.privacy.min_group
    labelled, apart = links, plan.any_partner and plan.solver is not Solver.OPEN
    if apart:  # the lead and its largest partner
        theirs = [size.people for name, size in sizes.items() if name != plan.study.lead]
        labelled = max(theirs or [links])
    columns = int(bool(plan.study.weight))
    for size in sizes.values():
        if label := size.label:
            people = size.table.people
            counted = rounded_down(min(labelled, size.people), 2 * least)
            columns += len(expected_groups(label.matrix, label.terms, people, counted, least))
    terms = sum(len(size.features.terms) for size in sizes.values())
    if links >= LINKS_PER_COLUMN * (columns + terms + plan.any_partner):
        return  # however few terms are merged, so no table need be encoded
    ours, most = plan.study.lead, dict.fromkeys(sizes, links)
    if apart and ours in sizes:  # each partner brings its own links
        most = {name: min(size.people, sizes[ours].people) for name, size in sizes.items()}
        links = most[ours] = min(most[ours], sum(most.values()) - most[ours]) or links
    for name, size in sizes.items():
        own, people = size.features.terms, size.table.people
        counted = rounded_down(most[name], 2 * least)
        kept = len(expected_groups(size.encoded, own, people, counted, least))
        if not apart or name == ours or most[name] >= LINKS_PER_COLUMN * (kept + 1):
            columns += kept
        elif not (partners := partners - 1):  # the others are left out too
            require_partner_links(name, most[name], kept + 1, least)
    require_links(links, columns, least)


def left_out(plan: Plan, sizes: Mapping[str, PartySize]) -> list[str]:
    """The partners whose files are too short for the run to use, if it can do without them."""
    partners, least = plan.study.names[1:], 2 * plan.study.privacy.min_group
    short = [name for name in partners if name in sizes and sizes[name].people < least]
    goes_on = plan.any_partner and plan.method.linked and len(short) < len(partners)
    return short if goes_on else []


def _in_use(plan: Plan, sizes: Mapping[str, PartySize]) -> dict[str, PartySize]:
    return {name: size for name, size in sizes.items() if name not in left_out(plan, sizes)}
