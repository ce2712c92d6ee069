import pytest

from fedvrl import Study
from fedvrl.evaluation.decision import decide
from fedvrl.evaluation.quality import Gain
from fedvrl.evaluation.results import Evaluation, MethodResult

STUDY = Study(label="y", parties={"bank": {"data": "a", "labels": True}, "insurer": {"data": "b"}})
ROWS = {"rows": 1600, "positives": 400, "held_out": 2000, "joined_by": "truth", "overlap": 0.8}
ROWS |= {"coverage": 0.8, "case_coverage": 0.8, "cases": 400, "held_out_cases": 500}
RIVALS = {"local": 0.0, "local-trees": 0.02}


def gain(value, error=0.003, people=300):
    ends = {"low": value - 1.96 * error, "high": value + 1.96 * error}
    return Gain(auc=value, standard_error=error, effective_people=people, **ends)


def ran(value, error=0.003, *, linked_rows=None, rivals=RIVALS, people=300, **more):
    """``value`` is the deployed gain over the best of ``rivals``, which are given over local."""
    top = max(rivals.values())
    deployed, measured = (
        {name: gain(own + top - rival, error, people) for name, rival in rivals.items()}
        for own in (value, value if linked_rows is None else linked_rows)
    )
    figures = {"gain": measured["local"], "gains": measured, "gains_deployed": deployed}
    figures["linkage"] = {"links": 4800}
    return MethodResult(auc_deployed=0.7 + top + value, **figures | more)


def judge(rows=(), study=STUDY, **tried):
    named = {name.replace("_", "-"): result for name, result in tried.items()}
    return decide(named, Evaluation(**ROWS | dict(rows)), study)


def test_a_clear_gain_over_the_best_rival_is_worth_it_and_says_what_needs_no_linkage():
    verdict = judge(linked=ran(0.04), rados=ran(0.01), dp_linked=ran(0.041))
    assert (verdict.answer, verdict.method, verdict.baseline) == (
        "worth it",
        "linked",
        "local-trees",
    )
    assert dict(verdict.gain) == pytest.approx({"value": 0.04, "low": 0.03412, "high": 0.04588})
    assert verdict.without_linkage == pytest.approx(0.25)
    assert "from 0.720" in verdict.reason and "to 0.760" in verdict.reason
    assert "without linkage, rados keeps 25%" in verdict.reason
    assert "with differential privacy, dp-linked keeps" in verdict.reason


def test_beating_local_is_not_enough():
    beaten = ran(-0.01)
    assert beaten.gain.low > 0
    verdict = judge(linked=beaten)
    assert verdict.answer == "cannot tell"
    assert "beaten by bank's own trees" in verdict.caveats[0]


def test_the_study_sets_the_bar():
    assert judge(linked_trees=ran(0.02)).answer == "worth it"
    demanding = STUDY.replace(min_gain=0.04)
    assert judge(study=demanding, linked_trees=ran(0.02)).answer == "not worth it"


def test_a_real_gain_within_half_an_error_of_the_bar_is_too_near_to_call():
    verdict = judge(linked_trees=ran(0.011))
    assert verdict.answer == "cannot tell"
    assert "too near min_gain (0.01) to call" in verdict.reason and "4,600 held" in verdict.reason
    assert judge(linked_trees=ran(0.012)).answer == "worth it"


def test_only_a_flexible_linked_learner_can_write_a_partner_off():
    for tried in {"rados": ran(0)}, {"rados": ran(0), "linked": ran(0)}:
        verdict = judge(**tried)
        assert (verdict.answer, verdict.shortfall) == ("cannot tell", None)
        assert "Run linked-trees" in verdict.reason
    verdict = judge(rados=ran(0.002, 0.02), linked=ran(0.001), linked_trees=ran(0))
    assert (verdict.answer, verdict.method) == ("not worth it", "linked-trees")
    assert verdict.shortfall == "columns"


@pytest.mark.parametrize(
    ("others", "why"),
    [
        ({"linked": ran(0.005)}, "linked: there may be up to +0.011"),
        ({"linked_trees": ran(0.003)}, "for linked-trees: there may be up to +0.010"),
        ({"rados": ran(0.02, 0.02)}, "may be chance"),
        ({"ideal_trees": ran(0.05)}, "the true join would gain +0.050"),
        ({"linked": ran(0, added=gain(0.03))}, "columns add +0.030"),
        ({"linked_trees": ran(0, linkage={"doubtful": True})}, "links are doubtful"),
        ({"linked_trees": ran(0, linkage={"links": 60})}, "in training only about 15"),
    ],
)
def test_other_signs_of_a_gain_keep_the_question_open(others, why):
    verdict = judge(**{"linked_trees": ran(0), **others})
    assert verdict.answer == "cannot tell"
    assert why in verdict.reason


def test_the_reason_does_not_give_the_number_of_links_away():
    own = dict.fromkeys(["blank", "identical", "duplicates"], 0) | {"rows": 500}
    linkages = ({"links": n, "people": n, "files": {STUDY.lead: own}} for n in (60, 69))
    [reason] = {judge(linked_trees=ran(0, linkage=linkage)).reason for linkage in linkages}
    assert "in training only about 15" in reason


def test_the_rows_that_it_asks_for_would_settle_it():
    assert "about 15,000 held-out rows" in judge(linked_trees=ran(0.003, 0.0075)).reason
    error = 0.0075 * (2000 / 15_000) ** 0.5
    assert judge(linked_trees=ran(0.003, error)).answer == "not worth it"
    assert "no likely number of rows" in judge(linked_trees=ran(0.0084)).reason


def test_more_methods_or_fewer_deciding_people_ask_for_more_evidence():
    assert judge(linked=ran(0.021, 0.01)).answer == "worth it"
    assert judge(linked=ran(0.021, 0.01), rados=ran(0), drl=ran(0)).answer == "cannot tell"
    assert judge(linked=ran(0.021, 0.01, people=5)).answer == "cannot tell"


def test_a_gain_that_the_lead_could_have_alone_is_not_credited():
    unused = ran(0.04, contributions={"bank": 0.2, "insurer": 0.0})
    for tried in {"rados": unused}, {"linked_trees": ran(0.04, added=gain(0.001))}:
        verdict = judge(**tried)
        assert verdict.answer == "cannot tell"
        assert "do not account for that gain" in verdict.reason
    used = ran(-0.002, contributions={"bank": 0.2, "insurer": 0.003})
    unused = ran(0, 0, contributions={"bank": 0.2, "insurer": 0.0})
    assert judge(linked=used, rados=unused).method == "linked"


def test_coverage_and_linkage_are_told_apart():
    few = {"coverage": 0.002, "case_coverage": 0.002, "cases": 3}
    trees = ran(0.0002, 0.0001, linked_rows=0.1)
    verdict = judge(few | {"overlap": 0.002}, linked_trees=trees)
    assert (verdict.answer, verdict.shortfall) == ("not worth it", "coverage")
    verdict = judge(few, linked_trees=trees, ideal_trees=ran(0.08))
    assert (verdict.answer, verdict.shortfall) == ("cannot tell", "linkage")


def test_a_handful_of_cases_no_linkage_or_no_federated_method_cannot_tell():
    for value in 0.2, 0:
        verdict = judge({"cases": 5}, linked_trees=ran(value))
        assert verdict.answer == "cannot tell"
        assert "at least 8,000 held-out rows" in verdict.reason
    undeployed = judge(rados=ran(0.2, gains_deployed={}))
    assert (undeployed.answer, undeployed.gain) == ("cannot tell", None)
    assert judge(ideal=ran(0.2)).method is None


@pytest.mark.parametrize(
    ("value", "terms_a_row", "answer"),
    [(0.035, 0.05, "cannot tell"), (0.035, 0.001, "worth it"), (0.15, 0.05, "worth it")],
)
def test_a_real_partner_earns_nothing_by_fitting_the_held_out_people(value, terms_a_row, answer):
    rados = ran(value, auc=0.72 + value, facts={"terms_a_row": terms_a_row})
    assert judge(rados=rados).answer == "worth it"
    assert decide({"rados": rados}, Evaluation(**ROWS), STUDY, withheld=False).answer == answer
