from fedvrl.evaluation.quality import Gain, Quality
from fedvrl.evaluation.verdict import decide


def gain(value, error):
    return Gain(
        auc=value, low=value - 1.96 * error, high=value + 1.96 * error, standard_error=error
    )


def quality(value, error=0.003, **more):
    return Quality(
        auc=0.7 + value, error=0.2, gain=gain(value, error), mean_probability=0.2, **more
    )


def answer(rows=500, **methods):
    return decide({name.replace("_", "-"): q for name, q in methods.items()}, "bank", rows)


def test_the_best_clear_gain_is_worth_it_and_the_more_private_runner_up_is_named():
    verdict = answer(ideal=quality(0.06), linked=quality(0.04), dp_rados=quality(0.03))
    assert (verdict.answer, verdict.method) == ("worth it", "linked")
    assert "dp-rados keeps 75%" in verdict.reason


def test_a_gain_that_is_ruled_out_is_not_worth_it_and_a_wide_interval_cannot_tell():
    assert answer(linked=quality(0.001, 0.002)).answer == "not worth it"
    assert answer(linked=quality(0.001, 0.02)).answer == "cannot tell"


def test_trying_more_methods_asks_for_more_evidence():
    marginal = quality(0.021, 0.01)
    assert answer(linked=marginal).answer == "worth it"
    assert answer(linked=marginal, rados=quality(0), drl=quality(0)).answer == "cannot tell"


def test_a_gain_that_deployment_undoes_or_that_no_partner_adds_is_not_credited():
    assert "disappears" in answer(linked=quality(0.04, gain_deployed=gain(-0.01, 0.01))).reason
    own = answer(rados=quality(0.04, contributions={"bank": 0.2, "insurer": 0.0}))
    assert own.answer == "cannot tell"


def test_a_partner_that_no_method_could_use_is_not_written_off():
    unused = quality(0, 0.0001, contributions={"bank": 0.2, "insurer": 0.0})
    assert answer(rados=unused).answer == "cannot tell"
    assert answer(rados=unused, linked=unused).answer == "not worth it"
    tried = answer(rados=quality(0, 0.001, contributions={"bank": 0.2, "insurer": 0.001}))
    assert tried.answer == "not worth it"
    assert "None of them links rows" in tried.reason


def test_a_handful_of_cases_or_no_federated_method_cannot_tell():
    assert answer(rows=5, linked=quality(0.2)).answer == "cannot tell"
    assert answer(ideal=quality(0.2)).method is None


def test_it_says_when_the_leads_own_trees_win():
    assert "own trees" in answer(linked=quality(0.04), local_trees=quality(0.05)).reason
    assert "own trees" not in answer(linked=quality(0.04), local_trees=quality(0.03)).reason


def test_columns_of_proven_value_are_not_written_off_before_linking_is_tried():
    missed = quality(0, 0.001)
    assert answer(ideal=quality(0.1), rados=missed).answer == "cannot tell"
    assert answer(ideal=quality(0.1), linked=missed).answer == "not worth it"
    assert answer(ideal=missed, rados=missed).answer == "not worth it"


def test_a_method_that_ignored_the_partner_is_not_named_the_best_joint_one():
    unused = quality(0, 0, contributions={"bank": 0.2, "insurer": 0.0})
    used = quality(-0.002, contributions={"bank": 0.2, "insurer": 0.003})
    assert answer(linked=used, rados=unused).method == "linked"
