"""Each side gets all that it holds and receives, and tries to tell its linked rows from the rest.

Every attack is run on the real protocol, where it must do no better than chance, and on one with
a shuffle or a mask taken out, where it must succeed. What a party's own coefficients tell it is no
fault of the protocol, and benchmarks/leaks/unlinked.py measures that.
"""

from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
import phe
import pytest
from sklearn.metrics import roc_auc_score

from clients.protocols import linkage as linking
from clients.protocols import solve as solving
from clients.session import Session
from fedvrl import Study
from fedvrl.crypto import curve
from fedvrl.crypto.paillier.arithmetic import Encryptor
from fedvrl.two_party import alignment, mixing, moments, small_groups, solve
from fedvrl.two_party.moments import Sizes, TableSummary
from fedvrl.two_party.table import STANDARD_UNIT
from simulations.federation import simulated_order
from strategies.methods import two_party
from strategies.protocols.linkage import align
from tests.two_party import pair

ROWS, COMMON, COLUMNS = 120, 60, 16
CHANCE = 0.24
"""An AUC is this close to a half but once in 200,000 times."""


def wide_study(seed):
    """The lead has more moments than rows, so its exact block would give every link away."""
    rng = np.random.default_rng(0)
    bank = pd.DataFrame(rng.normal(size=(ROWS, COLUMNS))).add_prefix("a")
    insurer = pd.DataFrame(rng.normal(size=(ROWS, 3))).add_prefix("b")
    bank["y"], rng = rng.integers(2, size=ROWS), np.random.default_rng(seed)
    for first, frame in (0, bank), (ROWS - COMMON, insurer):
        frame["customer"] = [f"C{7919 * n:08d}" for n in first + rng.permutation(ROWS)]
    return Study(
        label="y",
        holdout=0,
        coordinator="bank",
        seed=seed,
        linkage={"identifiers": ["customer"], "method": "keys"},
        parties={"bank": {"data": bank, "labels": True}, "insurer": {"data": insurer}},
    )


class Stopped(Exception):
    pass


def stop(*_):
    raise Stopped


def watch(folder, weaken=None, seed=0):
    """A run's messages, what each node kept, and all that either side decrypted."""
    study, kept, read = wide_study(seed), {}, {"bank": [], "insurer": []}
    with pytest.MonkeyPatch.context() as patch:
        keep, decrypt = Session.keep, mixing.read

        encrypt, fresh = phe.PaillierPublicKey.raw_encrypt, []

        def refreshing(key, plaintext):
            fresh.append(plaintext)
            return encrypt(key, plaintext)

        def keeping(session, state, *slot):
            kept[session.name, type(state).__name__] = state
            keep(session, state, *slot)

        matched = []

        def reading(side):
            return lambda *given: read[side].append(decrypt(*given)) or read[side][-1]

        patch.setattr(Session, "keep", keeping)
        patch.setattr(mixing, "read", reading("bank"))
        patch.setattr(solving, "read", reading("insurer"))
        patch.setattr(phe.PaillierPublicKey, "raw_encrypt", refreshing)
        if weaken:
            weaken(patch)
        if weaken not in (None, no_mixing):  # the other attacks have all that they use by then
            patch.setattr(solve, "with_partner_block", stop)
        patch.setattr(
            two_party, "align", lambda run, found: matched.append(found) or align(run, found)
        )
        run = pair.ready(study, folder)
        with suppress(Stopped):
            run.federation.run(run.strategy)
    ids = {name: party.data["customer"] for name, party in study.parties.items()}
    linked = {
        name: ids[name].isin(ids[other]).to_numpy()[simulated_order(study, party.table)]
        for (name, party), other in zip(run.federation.parties.items(), reversed(ids), strict=True)
    }
    sent = {(s.sender, s.receiver, s.payload.kind): s for s in run.federation.sent}
    return SimpleNamespace(
        kept=kept, read=read, fresh=fresh, sent=sent, linked=linked, links=matched[0].links
    )


def to_partner(view, kind):
    return view.sent["coordinator", "insurer", kind].payload


def from_partner(view, kind):
    return view.sent["insurer", "coordinator", kind].payload


def items(data, size=32):
    return np.frombuffer(data, f"V{size}")


def repeats(values):
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[index]


def lead_by_order(view):
    return np.isin(np.arange(ROWS), view.links.rows["bank"])


def lead_by_slots(view):
    """Rows that matched are in a known place in its list of pseudonyms."""
    return np.isin(view.kept["bank", "KeptRows"].slots, view.links.rows["bank"])


def lead_by_equal_keys(view):
    own = items(view.sent["bank", "coordinator", "blinded-keys"].payload.points)
    return np.isin(own, items(from_partner(view, "blinded-keys").points))


def lead_by_equal_pseudonyms(view):
    matched = items(to_partner(view, "align-union").points)[view.links.rows["bank"]]
    return np.isin(items(from_partner(view, "aligned-rows").points)[:ROWS], matched)


def lead_by_equal_ciphertexts(view):
    rows = items(from_partner(view, "aligned-rows").rows, pair.KEY_BITS // 4)
    return -repeats(rows)[view.kept["bank", "KeptRows"].slots]


def lead_by_opened_figures(view):
    """Take the system for its own block of A, and solve for the rows that add up to it."""
    own = np.column_stack([view.kept["bank", "KeptRows"].matrix, np.full(ROWS, STANDARD_UNIT)])
    block = view.read["bank"][-1][: COLUMNS + 1, : COLUMNS + 1].astype(float) / solve.MIXING_UNIT**2
    block[:-1, :-1] -= np.eye(COLUMNS) * moments.PRIOR_WEIGHT * (COLUMNS + 3) * STANDARD_UNIT**2
    first, second = np.triu_indices(COLUMNS + 1)
    return np.linalg.lstsq((own[:, first] * own[:, second]).T, block[first, second])[0]


def partner_by_equal_keys(view):
    own = items(from_partner(view, "blinded-keys").points)
    return np.isin(own, items(to_partner(view, "reblind-keys").points))


def partner_by_equal_pseudonyms(view):
    lead, own = items(to_partner(view, "align-union").points).reshape(2, -1)
    return np.isin(own[:ROWS], lead[:ROWS])


def partner_by_slots(view):
    return view.kept["insurer", "KeptRows"].slots < ROWS


def partner_by_equal_ciphertexts(view):
    """The marks of its own slots that equal the commonest one: two in three are 1."""
    marks = items(to_partner(view, "mix-rows").marks, pair.KEY_BITS // 4)
    return repeats(marks)[view.kept["insurer", "KeptRows"].slots]


def partner_by_opened_figures(view):
    """Even told the true set among others, it must find which has the column sums that it holds."""
    rng, own = np.random.default_rng(0), view.kept["insurer", "KeptRows"].matrix
    sets = [rng.permutation(view.linked["insurer"]) for _ in range(50)] + [view.linked["insurer"]]
    sums = view.read["insurer"][1][COLUMNS]
    fitting = [rows for rows in sets if (own[rows].sum(axis=0) * STANDARD_UNIT == sums).all()]
    return (fitting or sets)[0]


def no_shuffle(patch):
    patch.setattr(linking, "lead_shuffle", lambda _, rows: np.arange(rows))


def no_blinding(patch):
    patch.setattr(curve, "blind", lambda points, *_: points)


def no_randomness(patch):
    patch.setattr(Encryptor, "_refresh", lambda _, ciphertexts: ciphertexts)


def no_mixing(patch):
    patch.setattr(solve, "mixing", lambda _, size: np.eye(size, dtype=int) * solve.MIXING_UNIT)


def no_masks(patch):
    patch.setattr(moments, "masks_for", lambda p, rows: np.zeros((rows, len(p.slots)), object))


def no_sorting(patch):
    """Pseudonyms that are their own place in the union."""
    no_shuffle(patch)
    no_blinding(patch)
    hashing = curve.hash_to_curve

    def numbered(values, domain):
        if domain != b"fedvrl/pseudonym":
            return hashing(values, domain)
        places = np.arange(len(values), dtype=">u8")
        return np.repeat(places, 4).view(np.uint8).reshape(-1, 32)

    patch.setattr(curve, "hash_to_curve", numbered)


ATTACKS = {
    lead_by_order: no_shuffle,
    lead_by_slots: no_sorting,
    lead_by_equal_keys: no_blinding,
    lead_by_equal_pseudonyms: no_blinding,
    lead_by_equal_ciphertexts: no_randomness,
    lead_by_opened_figures: no_mixing,
    partner_by_equal_keys: no_blinding,
    partner_by_equal_pseudonyms: no_blinding,
    partner_by_slots: no_sorting,
    partner_by_equal_ciphertexts: no_randomness,
    partner_by_opened_figures: no_masks,
}


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    seen = {}

    def view(weaken):
        if weaken not in seen:
            seen[weaken] = watch(tmp_path_factory.mktemp("model"), weaken)
        return seen[weaken]

    return view


@pytest.mark.parametrize("attack", ATTACKS, ids=lambda attack: attack.__name__)
def test_an_attack_fails_until_its_protection_is_taken_out(attack, views):
    side = "bank" if attack.__name__.startswith("lead") else "insurer"
    real, weak = (
        roc_auc_score(view.linked[side], attack(view))
        for view in map(views, (None, ATTACKS[attack]))
    )
    assert abs(real - 0.5) < CHANCE
    assert weak > 0.95


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return watch(tmp_path_factory.mktemp("model"), seed=1)


def test_whatever_is_decrypted_under_a_mask_is_as_long_as_the_mask(views):
    view = views(None)
    bound = view.kept["bank", "KeptRows"].sizes.bound
    own, cross = view.read["insurer"]
    assert min(own.min(), cross.min()) > bound << 8
    assert view.read["bank"][0].min() > bound * solve.MIXING_UNIT << 16
    theirs = items(to_partner(view, "keep-own-coefficients").masked, pair.KEY_BITS // 8)
    assert len(theirs) == 3
    assert all(len(set(value.tobytes()[16:-1])) > 20 for value in theirs)


def test_whatever_returns_to_a_keys_holder_has_fresh_randomness_of_full_length(views):
    view = views(None)
    shares, mixed = to_partner(view, "mix-rows"), from_partner(view, "mixed-rows")
    returned = [shares.own, shares.cross, mixed.rows, mixed.counts]
    returned += [to_partner(view, "mix-columns").columns]  # as long as the locked system
    returned += [from_partner(view, "unmixed-model").value]
    assert len(view.fresh) == sum(map(len, returned)) / (pair.KEY_BITS // 4)


def test_the_mixing_follows_from_the_partners_secret(views, other):
    """The same tables give nearly the same A, so under one S the systems would be alike."""
    one, two = (view.read["bank"][-1][:-1].astype(float) for view in (views(None), other))
    above = np.triu_indices(len(one), 1)
    assert abs(np.corrcoef(one[above], two[above])[0, 1]) < 0.4


@pytest.mark.parametrize("rows", [2, 30])
def test_the_totals_do_not_show_whether_a_heavy_person_was_linked(rows):
    lead = TableSummary(
        rows=299 + rows, people=300, binary=(), heaviest=1 << (rows - 1).bit_length()
    )
    sizes, unit = Sizes(lead=lead, partner=lead, links=150), STANDARD_UNIT**2
    opened = np.array(
        [solve.blurred((extra * unit, extra * unit), sizes) for extra in [0, rows - 1] * 500]
    )
    for total in opened.T:
        assert roc_auc_score([0, 1] * 500, total) < 0.72
    estimated = solve.LinkedTotals.estimated
    weights = [estimated((150 * unit + w, y), sizes, 1.0).weight for w, y in opened]
    assert np.median(np.abs(np.log(np.divide(weights, 150)))) < 0.2


def test_no_size_depends_on_who_is_linked(views, other):
    """But for the digits of a few random numbers, written in a header."""
    one = views(None)
    assert (one.linked["bank"] != other.linked["bank"]).any()
    assert list(one.sent) == list(other.sent)
    for place, sent in one.sent.items():
        if "insurer" in place:
            assert abs(len(sent.data) - len(other.sent[place].data)) <= 16, place


def test_a_match_does_not_show_which_key_agreed():
    points = alignment.key_points(np.arange(1, 1601, dtype=np.uint64).reshape(200, 8))
    blinded = curve.blind(points, bytes(range(32)))
    first = curve.digests(blinded[:, :1])[..., 0]
    sent = curve.digests(alignment.blind_rows(points, bytes(range(32)), ""))[..., 0]
    for words in sent, alignment.comparable(blinded):
        assert np.bincount((words == first).argmax(axis=1), minlength=8).max() < 50


def test_the_mixed_system_shows_no_exact_eigenvalue():
    """Their sum is a sum over the linked rows, which a rotation would leave as it is."""
    mixers = (solve.mixing(bytes([n]) * 32, 26) / solve.MIXING_UNIT for n in range(50))
    traces = np.array([np.trace(mixer.T @ mixer) for mixer in mixers])
    assert traces.std() / traces.mean() > 0.03


@pytest.mark.parametrize("counts", [(5, 40, 17), (4, 40, 17), (0, 0, 40), (40, 5, 4)])
def test_the_test_for_small_groups_opens_one_bit_and_its_answers_are_coins(counts, monkeypatch):
    rng, answers, point = np.random.default_rng(sum(counts)), [], small_groups._point
    monkeypatch.setattr(small_groups, "_point", lambda bits: answers.append(bits) or point(bits))
    counts = np.repeat(counts, 20)
    theirs = rng.integers(-(2**50), 2**50, len(counts))
    asked = small_groups.blinded_prefixes(theirs.tolist(), 40, bytes(32))
    test = small_groups.SmallGroupTest.of(asked, (counts - theirs).tolist(), 40, least=5)
    opened = test.unlock(*test.challenge.lock(b"the system", bytes(32)))
    assert opened == (b"the system" if counts.min() >= 5 else None)
    coins, partners = answers
    assert ((partners == coins) == (counts >= 5)).all()
    assert 10 < partners.sum() < 50
