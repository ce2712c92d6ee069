"""What each of two parties can tell of its linked rows in ``linked``, from all that it has.

Every attack must succeed once its protection is taken out, and be at chance with it. The circuit's
own messages are tested in ``tests/oblivious``.
"""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from clients.protocols import matching, oblivious
from clients.registry import load_handlers
from fedvrl import Study
from fedvrl.crypto import curve
from fedvrl.crypto.randomness import normal_matrix
from fedvrl.errors import RunError
from fedvrl.two_party import alignment, ridge
from fedvrl.two_party.counts import LinkCounts
from fedvrl.two_party.table import OwnRows
from simulations.federation import simulated_order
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


def watch(folder, weaken=None, seed=0):
    """A run's messages, the lead's own rows, and all that the circuit revealed to the lead."""
    study, seen, scaled, solve = wide_study(seed), {}, OwnRows.scaled, ridge.solve_mixed
    load_handlers()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ridge, "solve_mixed", lambda system: solve(seen.setdefault("system", system)))
        patch.setattr(
            OwnRows,
            "scaled",
            lambda own, small: seen.setdefault(len(own.terms), scaled(own, small)),
        )
        if weaken:
            weaken(patch)
        ridge.ridge_schedule.cache_clear()
        run = pair.train(study, folder)
        ridge.ridge_schedule.cache_clear()
    ids = {name: party.data["customer"] for name, party in study.parties.items()}
    linked = {
        name: ids[name].isin(ids[other]).to_numpy()[simulated_order(study, party.table)]
        for (name, party), other in zip(run.federation.parties.items(), reversed(ids), strict=True)
    }
    sent = run.federation.sent
    return SimpleNamespace(
        sent={(s.sender, s.receiver, s.payload.kind): s.payload for s in sent},
        sizes=[(s.payload.kind, len(s.data)) for s in sent if "insurer" in (s.sender, s.receiver)],
        linked=linked,
        links=run.strategy.links,
        system=seen["system"],
        own=seen[COLUMNS].matrix[:, :COLUMNS],
    )


def items(data):
    return np.frombuffer(data, "V32")


def lead_by_order(view):
    return np.isin(np.arange(ROWS), view.links.rows["bank"])


def by_equal_keys(view, own, other):
    ours, theirs = (items(view.sent[n, "coordinator", "blinded-keys"].points) for n in (own, other))
    return np.isin(ours, theirs).reshape(ROWS, -1).any(axis=1)


def lead_by_equal_keys(view):
    return by_equal_keys(view, "bank", "insurer")


def partner_by_equal_keys(view):
    return by_equal_keys(view, "insurer", "bank")


def lead_by_the_system(view):
    """Its own block is a sum over its linked rows, with one equation for each pair of columns."""
    first, second = np.triu_indices(COLUMNS, 1)
    products = view.own[:, first] * view.own[:, second]
    return np.linalg.lstsq(products.T, view.system[first, second], rcond=None)[0]


def no_shuffle(patch):
    for module in matching, oblivious:
        patch.setattr(module, "lead_shuffle", lambda _, rows: np.arange(rows))


def no_blinding(patch):
    patch.setattr(curve, "blind", lambda points, *_: points)


def no_mixing(patch):
    patch.setattr(ridge, "mixing", lambda normal: np.eye(len(normal) // 2))


ATTACKS = {
    lead_by_order: no_shuffle,
    lead_by_equal_keys: no_blinding,
    lead_by_the_system: no_mixing,
    partner_by_equal_keys: no_blinding,
}


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return watch(tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("attack", ATTACKS, ids=lambda attack: attack.__name__)
def test_an_attack_fails_until_its_protection_is_taken_out(attack, real, tmp_path):
    side, weak = (
        "bank" if "lead" in attack.__name__ else "insurer",
        watch(tmp_path, ATTACKS[attack]),
    )
    assert abs(roc_auc_score(real.linked[side], attack(real)) - 0.5) < CHANCE
    assert roc_auc_score(weak.linked[side], attack(weak)) > 0.95


def test_no_size_depends_on_who_is_linked_and_the_mixing_is_new(real, tmp_path):
    """But for the digits of a few random numbers, written in a header."""
    other = watch(tmp_path, seed=1)
    assert (real.linked["bank"] != other.linked["bank"]).any()
    for (kind, size), (other_kind, other_size) in zip(real.sizes, other.sizes, strict=True):
        assert kind == other_kind and abs(size - other_size) <= 16
    upper = np.triu_indices(len(real.system), 1)
    assert abs(np.corrcoef(real.system[upper], other.system[upper])[0, 1]) < 0.35


@pytest.mark.parametrize("rows", [2, 30])
def test_the_noise_on_the_totals_hides_whether_a_heavy_person_was_linked(rows):
    counts = LinkCounts(rows=299 + rows, people=300, partner_people=300, linked=150, padded=200)
    heaviest = 1 << (rows - 1).bit_length()
    design = ridge.RidgeDesign(counts, (3, 3), 1, heaviest, "auto", 10, calibrates=True)
    assert min(design.deviations) >= 2 * rows


def test_a_match_does_not_show_which_key_agreed():
    points = alignment.key_points(np.arange(1, 1601, dtype=np.uint64).reshape(200, 8))
    blinded = curve.blind(points, bytes(range(32)))
    first = curve.digests(blinded[:, :1])[..., 0]
    sent = curve.digests(alignment.blind_rows(points, bytes(range(32)), ""))[..., 0]
    for words in sent, alignment.comparable(blinded):
        assert np.bincount((words == first).argmax(axis=1), minlength=8).max() < 50


def test_the_mixed_system_shows_no_exact_eigenvalue():
    """Their sum is a sum over the linked rows, which a rotation would leave as it is."""
    mixers = (ridge.mixing(normal_matrix(bytes([n]) * 32, 52)) for n in range(50))
    traces = np.array([np.trace(mixer.T @ mixer) for mixer in mixers])
    assert traces.std() / traces.mean() > 0.03


def test_the_mixed_system_is_lopsided_only_by_its_noise(real, tmp_path):
    """Anything more is the rounding in one party's block, whose directions it would show."""

    def strengths(view):
        matrix = view.system[:, :-1]
        return np.linalg.svd(matrix - matrix.T, compute_uv=False)

    weak = watch(tmp_path, lambda patch: patch.setattr(ridge, "symmetric", lambda matrix: matrix))
    noise = 2**-22 * np.sqrt(2 / 3) * 2 * np.sqrt(len(real.system))  # the edge of its spectrum
    assert strengths(real)[0] < 1.5 * noise and strengths(weak)[0] > 10 * noise


def test_moments_that_overflowed_are_not_solved():
    with pytest.raises(RunError, match="impossible"):
        ridge.solve_mixed(np.column_stack([np.diag([1.0, 10_000 - 2**14]), np.ones(2)]))


@pytest.mark.parametrize("size", [4, 7, 21])
def test_a_mixture_that_overflowed_is_not_solved(size):
    """The few links hold all the variance of columns that are much alike."""
    moments, wrapped = 2800 * (0.9 + 0.1 * np.eye(size)), 0
    for n in range(200):
        mixer = ridge.mixing(normal_matrix(bytes([n]) * 32, 2 * size))
        exact = mixer.T @ moments @ mixer
        if abs(exact).max() >= 2**13:
            wrapped += 1
            with pytest.raises(RunError, match="impossible"):
                ridge.solve_mixed(np.column_stack([(exact + 2**13) % 2**14 - 2**13, np.ones(size)]))
    assert wrapped


@pytest.mark.parametrize(("members", "counted"), [(10, False), (19, False), (20, True)])
def test_a_party_is_not_told_that_nearly_all_of_a_rare_group_are_linked(members, counted):
    """It is opened whether each of its marks has 10 linked people."""
    people = np.arange(200)
    own = OwnRows((people < members).astype(np.int8)[:, None], (), people, 100, 10)
    told = {tuple(own.marks() @ np.roll(people < 100, first) < 10) for first in (0, 100)}
    assert len(told) == 1 + counted
