"""What each role is sent in a service, read off the messages."""

import numpy as np
import pytest
from scipy.stats import chi2_contingency

from clients.party import ScoringContext
from fedvrl.messages.scoring import DeliverScores, TakeBatch
from simulations.federation import Federation
from strategies import strategy_for
from tests.scoring.trained import KNOWN, sent, trained
from tests.serving.served import serving
from tests.two_party import pair


def blobs(value):
    """Every array and byte string in a payload's fields."""
    if isinstance(value, np.ndarray | bytes):
        return [bytes(value)]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
    return [blob for each in inner for blob in blobs(each)]


@pytest.fixture(
    params=[
        ("linked", False),
        ("linked", True),
        pytest.param(("linked-trees", False), marks=pytest.mark.slow),
        pytest.param(("linked-trees", True), marks=pytest.mark.slow),
    ],
    ids=str,
)
def case(request, tmp_path):
    """What starts a service, and the rows of two people whom the partner knows and a stranger."""
    method, two = request.param
    study, rows = (pair.study(300, 220), [100, 200, 0]) if two else (None, [0, 1, KNOWN])
    if two and method == "linked":
        pair.train(study, tmp_path)
    elif two:
        Federation(study, tmp_path).run(strategy_for(study, method))

    def started():
        if not two:
            return serving(trained(method, "keys", 3).unseeded([]), method, tmp_path)
        federation = Federation(study, tmp_path, record=True)
        federation.parties["bank"].scoring = ScoringContext(lambda _: tmp_path)
        return serving(federation, method, tmp_path)

    people = (study or trained(method, "keys", 3).study).parties["bank"].data
    return started, [people.iloc[[row]] for row in rows]


def test_a_partner_cannot_tell_who_was_asked_about_or_that_somebody_came_again(case):
    (started, (one, other, stranger)), views, linked, counts = case, [], [], []
    for requests in [other, stranger, stranger, one], [one] * 4:
        with started() as service:
            before = len(service.federation.sent)
            linked += [service.post(rows).json()["predictions"][0]["linked"] for rows in requests]
        views.append(service.kinds("insurer", before))
        got = [s.payload for s in service.federation.sent[before:] if s.receiver == "insurer"]
        seen = blobs(tuple(each.model_dump(exclude={"digest"}) for each in got))  # that is public
        data = b"".join(blob[: len(blob) // 16 * 16] for blob in seen)
        assert len(np.unique(np.frombuffer(data, "V16"))) == len(data) // 16 > 20
        counts.append(np.bincount(np.frombuffer(data, np.uint8) >> 4))
    assert linked == [True, False, False, *[True] * 5] and views[0] == views[1]
    assert chi2_contingency(counts).pvalue > 1e-9


def test_an_absent_partners_place_is_as_steady_as_a_present_ones(tmp_path):
    case = trained(linkage="keys", parties=3)
    rows = case.rows("bank")[:20]
    telco = case.rows("telco").drop(index=range(10))
    with serving(case.unseeded([], telco=telco), "linked", tmp_path) as service:
        for some in rows, rows[5:15]:
            service.post(some)
        first, again = (
            each.payload.sums.positions for each in sent(service.federation, DeliverScores)
        )
    for name in "insurer", "telco":
        assert len(set(first[name])) == 20 and len(set(first[name]) & set(again[name])) == 10


def test_the_coordinator_sees_no_key_that_two_strangers_share(tmp_path):
    case = trained(linkage="keys", parties=3)
    stranger = case.rows("bank").iloc[[KNOWN]]
    with serving(case.unseeded([]), "linked", tmp_path) as service:
        for rows in stranger, stranger.assign(postcode="99999"):
            service.post(rows)
        one, other = (each.payload.encodings for each in sent(service.federation, TakeBatch.Reply))
    assert not np.isin(one.codes, other.codes).any()
    assert not (one.buckets << np.uint64(9)).any()  # 800 rows of 128 keys fill 2^8 buckets
