"""What each role gets in a scoring run, read off the messages that were really sent."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import chisquare

from fedvrl.errors import Refusal
from fedvrl.learning.joint import GRID, add_linked, in_steps, mask_parts, unmask_sums
from fedvrl.linkage.encodings import EncodedRows
from fedvrl.messages.index import CheckIndex, IndexParts
from fedvrl.messages.scoring import ChargeBatch, DeliverScores, LinkedSums, TakeBatch
from fedvrl.privacy.ledger import Budget, Ledger
from simulations.federation import Federation
from strategies.rounds import ask_one
from strategies.scoring import ScoringStrategy
from tests.scoring.trained import KNOWN, PEOPLE, sent, trained


@given(arrays(np.float64, (3, 6, 2), elements=st.floats(-1e6, 1e6)), st.data())
def test_unmasking_gives_the_sum_of_the_rounded_parts(parts, data):
    names = ["a", "b", "c"]
    keys = {name: name.encode() * 32 for name in names}
    links = data.draw(st.integers(0, 8))
    at = {name: data.draw(arrays(np.int64, links, elements=st.integers(0, 5))) for name in names}
    masked = [
        (mask_parts(in_steps(part, GRID), keys[n]), at[n])
        for n, part in zip(names, parts, strict=True)
    ]
    plain = sum(np.round(part[at[n]] / GRID) * GRID for n, part in zip(names, parts, strict=True))
    masks = [(keys[name], at[name]) for name in names]
    np.testing.assert_allclose(unmask_sums(add_linked(masked), masks) * GRID, plain, atol=1e-8)


def real_run(case, **data):
    """With secrets from the operating system, as on real nodes."""
    federation = case.unseeded([], **data)
    federation.run(ScoringStrategy(case.study))
    return federation


def test_equal_parts_look_uniform_and_no_mask_serves_twice():
    case = trained(parties=3)
    alike = {
        "insurer": case.rows("insurer").assign(claims=0.0, cover="full"),
        "telco": case.rows("telco").assign(calls=0.0),
    }
    words = [
        message.payload.words.ravel()
        for _ in range(2)
        for message in sent(real_run(case, **alike), IndexParts.Reply)
    ]
    assert len(words) == 4
    # Without its lowest bytes, a word is its mask whatever the part.
    assert len(np.unique(np.concatenate(words) >> 16)) == sum(map(len, words))
    assert chisquare(np.bincount(np.concatenate(words).view(np.uint8))).pvalue > 1e-9


def test_the_lead_gets_one_sum_a_linked_row_and_no_single_partners_part():
    _, federation = trained(parties=3).watch()
    [delivery] = sent(federation, DeliverScores)
    assert (delivery.receiver, delivery.payload.sums.words.shape) == ("bank", (KNOWN, 1))
    parts = np.concatenate(
        [message.payload.words for message in sent(federation, IndexParts.Reply)]
    )
    assert not np.isin(delivery.payload.sums.words, parts).any()
    assert {message.sender for message in sent(federation, IndexParts.Reply)} == {
        "insurer",
        "telco",
    }


def test_a_partner_is_sent_the_same_whoever_is_scored_and_whether_they_link():
    case = trained()

    def inbox(row):
        _, federation = case.watch(bank=case.rows("bank").iloc[[row]])
        got = [message for message in federation.sent if message.receiver == "insurer"]
        return [(message.payload.kind, len(message.data)) for message in got]

    assert inbox(0) == inbox(KNOWN)
    assert [kind for kind, _ in inbox(0)] == [
        *["hello", "open-scoring", "accept-secret"],
        *["check-index", "index-people", "index-parts", "charge-batch", "close-scoring"],
    ]


def test_no_message_holds_a_score_an_id_a_value_or_the_encoding_key():
    case = trained(linkage="clk")
    scores, federation = case.watch()
    key = json.loads((case.folder / "bank.key").read_text())["key"]
    texts = [key, "c0001", "nurse", "fleet", *case.joined["date_of_birth"][:20]]
    texts += [name for name in case.joined["surname"][:40] if len(name) > 6]
    secrets = [bytes.fromhex(key), *(text.encode() for text in texts)]
    secrets += [np.float64(score).tobytes() for score in scores["score"][:20]]
    everything = b"".join(message.data for message in federation.sent)
    assert not [secret for secret in secrets if secret in everything]
    assert key not in (case.folder / "bank.part.json").read_text()


def test_rows_are_encoded_under_the_stored_key_and_shuffled_afresh():
    def codes(case):
        [ours] = [m for m in sent(real_run(case), EncodedRows) if m.sender == "insurer"]
        return ours.payload.codes[:, 0]

    first, second = codes(trained()), codes(trained())
    assert set(first) == set(second)
    assert np.mean(first == second) < 0.05


def test_the_cap_counts_the_leads_rows_and_stops_parts_and_encodings(tmp_path):
    case, delivered = trained(), []
    federation = case.federation(delivered)
    insurer = federation.parties["insurer"]
    ledger = Ledger(tmp_path / "ledger", Budget(scored_rows=2 * PEOPLE - 1))
    insurer.consent = replace(insurer.consent, ledger=ledger)
    federation.run(ScoringStrategy(case.study))
    assert [use.scored_rows for use in ledger.uses()] == [PEOPLE]
    federation.sent.clear()
    with pytest.raises(Refusal, match="insurer declined: Its budget is spent"):
        federation.run(ScoringStrategy(case.study))
    kinds = {m.payload.kind for m in federation.sent if m.sender == "insurer"}
    assert kinds == {"greeting", "scoring-terms", "done", "declined"}
    assert len(delivered) == 1


def test_a_lead_with_no_rows_to_score_says_so():
    case = trained()
    with pytest.raises(Refusal, match="not started with rows to score"):
        Federation(case.study, case.folder).run(ScoringStrategy(case.study))


def sums(bank=(0,), insurer=(0,), models=1):
    positions = {"bank": np.array(bank), "insurer": np.array(insurer)}
    words = np.zeros((len(bank), models), np.uint64)
    quarters = np.full(len(bank), 4)
    return DeliverScores(sums=LinkedSums(words=words, positions=positions, quarters=quarters))


@pytest.mark.parametrize(
    ("requests", "reason"),
    [
        (lambda t: [("insurer", ChargeBatch(number=1, ticket=t + b"?"))], "changed"),
        (lambda t: [("insurer", ChargeBatch(number=2, ticket=t))], "changed"),
        (lambda t: [("insurer", ChargeBatch(number=1, ticket=t))] * 2, "only once"),
        (lambda t: [("insurer", CheckIndex(ticket=t))], "only once"),
        (lambda t: [("bank", ChargeBatch(number=1, ticket=t))], "Only a partner"),
        (lambda t: [("bank", TakeBatch(number=2))], "no part of the protocol"),
        (lambda t: [("insurer", sums())], "Only the lead"),
        (lambda t: [("bank", sums(bank=[PEOPLE]))], "did not bring"),
        (lambda t: [("bank", sums(bank=[1, 1], insurer=[0, 1]))], "twice"),
        (lambda t: [("bank", sums(models=2))], "parties and models"),
    ],
)
def test_requests_beyond_the_protocol_are_refused(requests, reason):
    class Straying(ScoringStrategy):
        def protocol(self, run):
            _, using = yield from self.open(run)
            yield from using
            batch = yield from ask_one("bank", TakeBatch(number=1))
            for party, request in requests(batch.ticket):
                yield from ask_one(party, request)

    case = trained()
    with pytest.raises(Refusal, match=reason):
        case.federation([]).run(Straying(case.study))
