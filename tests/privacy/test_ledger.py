from concurrent.futures import ThreadPoolExecutor

import pytest

from fedvrl.errors import InputError, Refusal
from fedvrl.privacy.ledger import Budget, Ledger, Use


def use(method="dp-rados", **amounts):
    return Use(run="r", study="s", method=method, **amounts)


def reopened(tmp_path, **budget):
    return Ledger(tmp_path / "ledger", Budget(**budget))


def test_spending_adds_up_exactly_and_outlives_restarts(tmp_path):
    for _ in range(3):
        reopened(tmp_path, epsilon=0.3, delta=3e-6).charge(use(epsilon=0.1, delta=1e-6))
    ledger = reopened(tmp_path, epsilon=0.3, delta=1e-3)
    with pytest.raises(Refusal, match="needs epsilon = 1e-09, and 0 is left"):
        ledger.charge(use(epsilon=1e-9))
    assert len(ledger.uses()) == 3


@pytest.mark.parametrize("amounts", [{"epsilon": 1, "delta": 2e-6}, {"scored_rows": 11}])
def test_each_total_is_a_limit_of_its_own(tmp_path, amounts):
    ledger = reopened(tmp_path, epsilon=5, delta=1e-6, scored_rows=10)
    for attempt in ledger.check, ledger.charge:
        with pytest.raises(Refusal, match=f"needs {list(amounts)[-1]} ="):
            attempt(use(**amounts))
    assert ledger.uses() == ()


def test_a_use_without_differential_privacy_is_recorded_and_voids_the_guarantee(tmp_path):
    reopened(tmp_path, epsilon=2).charge(use(epsilon=2))
    lowered = reopened(tmp_path, epsilon=1)
    assert "guarantee" not in lowered.summary()
    lowered.charge(use("linked"))
    assert "epsilon 2 of 1" in lowered.summary()
    assert "served linked, so no differential privacy guarantee" in lowered.summary()


def test_charges_made_at_the_same_time_cannot_overspend(tmp_path):
    def spend(_):
        try:
            reopened(tmp_path, epsilon=5).charge(use(epsilon=1))
        except Refusal:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(spend, range(16))) == 5
    assert len(reopened(tmp_path).uses()) == 5


@pytest.mark.parametrize("content", ["", '{"format": 1}', '{"format": 1, "uses": [{"ru'])
def test_a_damaged_ledger_is_no_fresh_budget(tmp_path, content):
    (tmp_path / "ledger").write_text(content)
    with pytest.raises(InputError, match="damaged"):
        reopened(tmp_path, epsilon=5).charge(use(epsilon=1))
    assert (tmp_path / "ledger").read_text() == content


def test_a_ledger_shared_through_a_link_stays_shared(tmp_path):
    shared = reopened(tmp_path, epsilon=2)
    shared.charge(use(epsilon=1))
    (tmp_path / "link").symlink_to(shared.path)
    Ledger(tmp_path / "link", shared.budget).charge(use(epsilon=1))
    with pytest.raises(Refusal, match="budget is spent"):
        shared.charge(use(epsilon=1))


def test_the_lead_is_shown_no_cap_on_scored_rows(tmp_path):
    ledger = reopened(tmp_path, scored_rows=10)
    assert "scored_rows 0 of 10" in ledger.summary()
    assert "scored_rows" not in ledger.summary(of_lead=True)


def test_a_party_that_never_chose_differential_privacy_is_not_told_of_it(tmp_path):
    (ledger := reopened(tmp_path)).charge(use("linked"))
    assert len(ledger.uses()) == 1 and "differential" not in ledger.summary()
