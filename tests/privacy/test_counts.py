"""No party is told the number of links or of linked people, by a number or by a message's size."""

import numpy as np
import pytest

from benchmarks.leaks import counts
from fedvrl.linkage.counts import rounded_down, rounded_up
from fedvrl.linkage.links import rounded_facts
from fedvrl.messages.join import BeginJoin
from fedvrl.messages.oblivious import AcceptCounts
from simulations.federation import Federation
from strategies import strategy_for
from tests.learning.studies import people, study_of

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("count", "down", "up"), [(5, 0, 9), (27, 24, 29), (39, 30, 39), (1000, 1000, 1099)]
)
def test_people_are_rounded_down_but_not_under_what_a_run_needs(count, down, up):
    assert (rounded_down(count, 24), rounded_up(count), rounded_up(down)) == (down, up, up)


def view(folder, known, method, engine, repeats, **settings):
    """The first person has five rows, if anybody has several."""
    table = people(rows=200).assign(known=np.isin(np.arange(200), known))
    if repeats:
        table = table.loc[table.index.repeat(np.r_[5, np.arange(199) % 3 + 1])]
    partner = table.drop_duplicates("key")[["key", "claims", "calls", "income", "known"]]
    partner = partner.assign(key=partner.key + np.where(partner.known, "", "XYZ"))
    study = study_of(table, trees={"count": 3, "depth": 2})
    parties = {
        "bank": {"data": study.parties["bank"].data, "labels": True},
        "insurer": {"data": partner.drop(columns="known").rename(columns={"income": "pay"})},
    }
    study = study.replace(parties=parties, **settings)
    strategy, federation = (
        strategy_for(study, method, engine),
        Federation(study, folder, record=True),
    )
    strategy.key_bits = 512
    federation.run(strategy)
    return federation.sent, strategy.outcome.linkage


@pytest.mark.parametrize(
    ("method", "engine", "repeats"),
    [
        ("linked", "shares", True),
        ("linked", "paillier", False),
        pytest.param("linked", "paillier", True, marks=slow),
        pytest.param("linked-logistic", "shares", False, marks=slow),
        pytest.param("linked-logistic", "shares", True, marks=slow),
        pytest.param("linked-trees", "shares", False, marks=slow),
        pytest.param("linked-trees", "shares", True, marks=slow),
    ],
)
def test_a_few_more_links_change_no_count_and_no_size(tmp_path, method, engine, repeats):
    def seen(known):
        sent, facts = view(tmp_path, known, method, engine, repeats)
        assert facts["people"] == len(known)
        told = [each.payload for each in sent if isinstance(each.payload, BeginJoin)]
        # Short messages hold numbers in decimal digits.
        sizes = [(each.payload.kind, len(each.data) // 1024) for each in sent]
        return told, sizes, rounded_facts(facts, "bank")

    assert seen(range(1, 131)) == seen(range(137))


@slow
def test_the_partner_of_a_lead_that_coordinates_is_told_a_rounded_count(tmp_path):
    def seen(known):
        linkage = {"method": "keys", "identifiers": ["key"], "kinds": {"key": "code"}}
        sent, facts = view(
            tmp_path, known, "linked", "paillier", False, coordinator="bank", linkage=linkage
        )
        assert facts["people"] == len(known)
        [told] = [each.payload for each in sent if isinstance(each.payload, AcceptCounts)]
        return told, [len(each.data) // 1024 for each in sent]

    assert seen(range(1, 131)) == seen(range(137))


@slow
def test_counts_and_totals_show_one_customer_only_without_their_protection():
    for found in counts.measure(quick=True):
        assert found.unprotected == 1
        assert found.by_default < 0.8
