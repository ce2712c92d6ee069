"""All that the roles of rados-trees are opened, sealed messages included."""

import numpy as np
import pytest

from clients.protocols.bags import EncryptedRados, Outlined, Proportions
from clients.session import Session
from fedvrl.messages.payload import decode
from fedvrl.rados.own_parts import Terms, Weight
from simulations import split
from simulations.federation import Federation
from strategies import strategy_for
from tests import studies

SEALED = {kind.__name__: kind for kind in (Proportions, Outlined, Weight)}


def opened_in(monkeypatch, tmp_path, study):
    """What each party opened that another had sealed, and the run's outcome."""
    opened = {name: [] for name in study.names}
    open_from, open_for_all = Session.open_from, Session.open_for_all

    def from_one(session, sender, purpose, sealed):
        data = open_from(session, sender, purpose, sealed)
        if purpose not in ("run secret", "product"):
            opened[session.name].append(decode(data, SEALED[purpose]))
        return data

    def from_any(session, purpose, sealed, kind):
        opened[session.name].append(record := open_for_all(session, purpose, sealed, kind))
        return record

    monkeypatch.setattr(Session, "open_from", from_one)
    monkeypatch.setattr(Session, "open_for_all", from_any)
    federation, strategy = Federation(study, tmp_path), strategy_for(study, "rados-trees")
    strategy.key_bits = 512
    outcome = federation.run(strategy)
    lead = federation.parties[study.lead].table
    return opened, lead.take(~lead.held_out), outcome


def study_with(labels, **changes):
    own = {"bank": ["x0"], "insurer": ["x2", "x3", "shade"]}
    settings = {"positive": "insolvent", "shared": ["zone", "x1"], "labels": labels}
    return split(studies.table(), "outcome", parties=own, **settings).replace(**changes)


def test_a_partner_without_labels_gets_no_row_and_no_exact_count(monkeypatch, tmp_path):
    opened, lead, outcome = opened_in(monkeypatch, tmp_path, study_with("lead"))
    terms, proportions, rados, weight = opened["insurer"]
    assert (type(terms), type(rados), type(weight)) == (Terms, EncryptedRados, Weight)
    assert outcome.rounds <= 12
    members = terms.bags.members(lead.shared)
    sizes, positives = terms.bags.counts(members), np.bincount(members, lead.labels > 0)
    assert sizes.min() >= 10
    assert np.mean(terms.bags.sizes == sizes) < 0.5
    assert np.abs(proportions.shares * sizes - positives).mean() > 0.5  # even given the true sizes
    assert not np.isin(terms.bags.axes[1].rule.cuts, lead.shared["x1"]).any()
    assert "lands" not in terms.bags.axes[0].model_dump_json()


@pytest.mark.parametrize("labels", ["lead", "all"])
def test_a_lead_that_hosts_is_opened_a_few_rounded_numbers(monkeypatch, tmp_path, labels):
    opened, _, _ = opened_in(monkeypatch, tmp_path, study_with(labels, coordinator="bank"))
    own_terms, told = opened["bank"]
    assert isinstance(own_terms, Terms)
    assert told.cosines == {}  # besides, it decrypts two products
    figures = np.hstack([figure for _, figure in told.outline]).tolist()
    assert [float(f"{figure:.2g}") for figure in figures] == figures
    assert len(figures) == 5
    assert any(isinstance(each, Proportions) for each in opened["insurer"]) == (labels == "lead")
