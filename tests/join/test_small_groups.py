from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clients.policy.consent import Consent
from clients.protocols.join.inputs import JoinInput
from fedvrl.errors import InputError, MalformedMessage, Refusal
from fedvrl.features.terms import CONSTANT, LABEL, Term, merge
from fedvrl.join.small_groups import check_groups, marks, members, needed_checks, plan_groups
from fedvrl.messages.join import AcceptPlan, BeginJoin, JoinBegun, ShowRows
from fedvrl.messages.join.paillier import EncryptMarks
from fedvrl.messages.payload import encode
from tests.join.harness import ENGINES, Join, changing, numeric, random_case

LINKS, ROWS = 60, 100
NUMERIC = Term(column="n", kind="numeric", bound=32767)
FLAG = Term(column="f", kind="indicator", bound=1)


def level(column="c"):
    return Term(column=column, kind="level", bound=1)


def one_hot(linked_counts):
    """The first ``LINKS`` rows have these counts; each level is common among the others."""
    width = len(linked_counts)
    codes = np.r_[np.repeat(range(width), linked_counts), np.resize(range(width), ROWS - LINKS)]
    return list(np.eye(width, dtype=int)[codes].T), [level()] * width


def flag(ones, term=FLAG, low=0):
    return [np.r_[[1] * ones, [low] * (LINKS - ones), np.resize([1, low], ROWS - LINKS)]], [term]


def joined(engine, columns, terms, tamper=None, **options):
    own = JoinInput(
        matrix=np.column_stack([*columns, [1] * ROWS]).astype(np.int16), terms=(*terms, CONSTANT)
    )
    other = numeric(np.random.default_rng(0).integers(-32767, 32768, (ROWS, 2)))
    join = Join(engine, [own, other], [range(LINKS)] * 2, merge_small=True, **options)
    return join, join.run(tamper)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("counts", "groups"),
    [
        ((10, 20, 30), [(0,), (1,), (2,)]),
        ((1, 20, 39), [(0, 1), (2,)]),
        ((39, 0, 21), [(0,), (1, 2)]),
        ((4, 30, 6, 20), [(0, 2), (1,), (3,)]),
        ((4, 31, 5, 20), [(0, 2, 3), (1,)]),
        ((1, 59), []),
    ],
)
def test_small_levels_are_merged_until_no_group_is_small(engine, counts, groups):
    columns, terms = one_hot(counts)
    join, result = joined(engine, columns, terms)
    assert list(result.groups["a"]) == [*groups, (len(counts),)]
    kept = [sum(columns[i] for i in group) for group in groups]
    z = np.column_stack([*kept, [1] * ROWS, join.inputs["b"].matrix])[:LINKS].astype(np.int64)
    assert (result.gram == z.T @ z).all()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("ones", "kept"), [(1, False), (9, False), (10, True), (50, True), (51, False)]
)
def test_an_indicator_needs_a_group_on_each_side(engine, ones, kept):
    assert ((0,) in joined(engine, *flag(ones))[1].groups["a"]) == kept


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("differing", "kept"), [(1, False), (9, False), (10, True)])
def test_a_numeric_column_needs_enough_linked_rows_off_its_commonest_value(engine, differing, kept):
    column = np.r_[100 + np.arange(differing), [-5] * (LINKS - differing), range(ROWS - LINKS)]
    assert ((0,) in joined(engine, [column], [NUMERIC])[1].groups["a"]) == kept


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("unlinked", "kept"), [(0, False), (9, False), (10, True)])
def test_a_term_that_is_kept_does_not_show_that_its_members_are_all_linked(engine, unlinked, kept):
    has = np.r_[np.arange(LINKS) < 10, np.arange(ROWS - LINKS) < unlinked].astype(int)
    third = (1 - has) * (np.arange(ROWS) % 2)
    columns = [has, 7 * has, has, third, 1 - has - third]
    groups = joined(engine, columns, [FLAG, NUMERIC, *[level()] * 3])[1].groups["a"]
    assert [(term,) in groups for term in range(3)] == [kept] * 3


def test_the_commonest_linked_value_need_not_be_the_tables_commonest():
    column = np.r_[7, [5] * 29, [0] * 70].astype(np.int16)[:, None]
    checks = needed_checks(column, [NUMERIC], 30, 10)
    counts = marks(column, checks)[:30].sum(axis=0).tolist()
    assert (
        plan_groups([NUMERIC], [check.term for check in checks], counts, 30, 10, [20] * len(checks))
        == ()
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_a_lone_members_row_never_leaves_its_party_as_a_moment(engine):
    """Unmerged, the level's moments with the partner's columns are that person's cells."""
    for min_group, exposed in (1, True), (10, False):
        join, result = joined(engine, *one_hot((1, 20, 39)), min_group=min_group)
        assert (join.inputs["b"].matrix[0].tolist() in result.gram[:, -2:].tolist()) == exposed


def test_what_is_merged_or_dropped_is_zero_before_it_is_sent():
    (levels, terms), ([rare], _) = one_hot((1, 20, 39)), flag(1)
    join, _ = joined("clear", [*levels, rare], [*terms, FLAG])
    sent = join.exchanges(ShowRows, "a")[0].reply
    assert sent[:LINKS].sum(axis=0).tolist() == [21, 0, 39, 0, LINKS]
    assert join.coordinator.facts["small_groups"] == {"merged": 2, "dropped": 1}


@pytest.mark.parametrize("engine", ["paillier", "shares"])
def test_a_partys_messages_do_not_show_anothers_plan(engine):
    def sizes_at_b(counts):
        join, _ = joined(engine, *one_hot(counts))
        assert join.exchanges(AcceptPlan, "b")[0].request.groups == ((0,), (1,))
        return [len(encode(e.request)) for e in join.log if e.party == "b"]

    assert sizes_at_b((1, 2, 20, 37)) == sizes_at_b((15, 15, 15, 15))


def test_nothing_is_counted_where_the_number_of_links_settles_it():
    join = Join("paillier", *random_case((50, 60), links=40), merge_small=True)
    join.run()
    assert [e.reply for e in join.exchanges(EncryptMarks)] == [b"", b""]
    assert join.rounds - 2 == 4


@settings(max_examples=200)
@given(seed=st.integers(0, 2**32), links=st.integers(8, 40), min_group=st.integers(1, 4))
def test_whichever_rows_are_linked_no_small_group_is_left(seed, links, min_group):
    rng = np.random.default_rng(seed)

    def codes(values):
        return rng.choice(values, 40, p=rng.dirichlet([0.5] * values))

    columns = [*np.eye(5)[codes(5)].T, *np.eye(2)[codes(2)].T, codes(2), 7 * codes(4)]
    matrix = np.column_stack(columns).astype(np.int16)
    terms = [*[level()] * 5, *[level("d")] * 2, FLAG, NUMERIC]
    linked = rng.permutation(40)[:links]
    checks = needed_checks(matrix, terms, links, min_group)
    checked = [check.term for check in checks]
    counts = marks(matrix, checks)[linked].sum(axis=0).tolist()
    own = members(np.array_split(marks(matrix, checks), 3), terms, checks, min_group)
    groups = plan_groups(terms, checked, counts, links, min_group, own)
    check_groups(groups, terms, checked)
    merged = merge(matrix, groups)[linked]
    for group in groups:
        assert links - np.bincount(merged[:, group[0]]).max() >= min_group
    assert set(merged[:, :5].sum(axis=1)) in ({0}, {1})  # no level is the total less the others


@pytest.mark.parametrize(
    "groups",
    [
        [(0,), (1,), (2,), (3,), (4,)],  # without the constant
        [(0,), (1,), (2,), (3,), (5,)],  # without the label
        [(1,), (2,), (3,), (4,), (5,)],  # a level dropped alone
        [(0,), (1,), (2, 3), (4,), (5,)],  # across columns
        [(0, 1), (1, 2), (3,), (4,), (5,)],
        [(0,), (1,), (2,), (3,), (4,), (5,), (6,)],
        [(), (0,), (1,), (2,), (3,), (4,), (5,)],
    ],
)
def test_a_party_refuses_a_plan_that_no_counts_could_give(groups):
    parts = one_hot((10, 20, 30)), flag(10), flag(10, LABEL, -1)
    columns, terms = ([item for part in parts for item in part[i]] for i in (0, 1))
    with pytest.raises(MalformedMessage, match="no small group calls for"):
        joined("clear", columns, terms, changing(AcceptPlan, "a", groups=lambda _: tuple(groups)))


def test_counts_of_terms_that_do_not_exist_are_refused():
    with pytest.raises(MalformedMessage, match="count"):
        joined("clear", *flag(10), changing(JoinBegun, "a", checked=lambda _: (9,)))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_label_with_a_small_linked_class_is_refused(engine):
    with pytest.raises(InputError, match="One class of the label has fewer than min_group = 10"):
        joined(engine, *flag(9, LABEL, -1))


@pytest.mark.parametrize(
    ("links", "width", "text"),
    [(0, 1, "min_group = 10"), (19, 1, "at least 20"), (39, 10, "20 joined columns.* at least 40")],
)
def test_too_few_links_are_refused_with_a_remedy(links, width, text):
    with pytest.raises(InputError, match=f"{text}.*rados"):
        Join("clear", *random_case((50, 50), width, links), merge_small=True).run()


def test_a_party_holds_the_number_of_links_against_its_consent():
    with pytest.raises(Refusal, match="60 links"):
        joined("clear", *flag(10), consent=replace(Consent.to_everything(), min_links=LINKS + 1))


def test_a_party_insists_on_the_step_in_a_linked_run():
    with pytest.raises(Refusal, match="small-group step"):
        joined("clear", *flag(1), changing(BeginJoin, merge_small=lambda _: False))
