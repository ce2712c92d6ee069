import importlib
import pkgutil
from dataclasses import replace

import pytest

import fedvrl.messages
from clients.party import ScoringContext
from fedvrl.messages.knowledge import describe
from fedvrl.messages.opening import Declined
from fedvrl.messages.payload import Payload
from fedvrl.messages.steps import Step
from fedvrl.privacy.disclosure import COORDINATOR, Protection
from fedvrl.report.page import report_page
from fedvrl.report.sheet import limits, promises, run_sheets
from simulations import compare
from simulations.federation import Federation
from strategies import EvaluationStrategy
from tests import studies
from tests.report.examples import Page, awkward, everything, opened
from tests.scoring.trained import trained


def sendable_kinds():
    """Every request, and every reply to one: nothing else can cross between the roles."""
    for module in pkgutil.walk_packages(fedvrl.messages.__path__, "fedvrl.messages."):
        importlib.import_module(module.name)
    requests = [
        kind
        for kind in Payload.kinds.values()
        if issubclass(kind, Step) and kind is not Step
        if kind.__module__.startswith(("fedvrl.", "clients.", "strategies."))
    ]
    return {kind.kind for kind in [Declined, *requests, *(r.Reply for r in requests)]}


def test_every_kind_that_can_be_sent_has_a_description():
    kinds = sendable_kinds()
    assert {entry.kind for ran in everything().methods.values() for entry in ran.transcript} < kinds
    assert [kind for kind in sorted(kinds) if describe(kind).protection is Protection.UNKNOWN] == []


def test_an_unknown_kind_is_shown_and_not_called_safe():
    results = everything()
    linked = results.methods["linked"]
    strange = replace(linked.transcript[0], kind="from-the-future")
    changed = linked.model_copy(update={"transcript": (*linked.transcript, strange)})
    text = Page(report_page(results.model_copy(update={"methods": {"linked": changed}}))).text
    assert "from-the-future Not described" in text


def test_the_sheet_accounts_for_every_byte_that_each_role_received():
    results = everything()
    sheets = run_sheets(results)
    assert sheets[0].method == results.verdict.method
    assert len(sheets) == 6
    for sheet in sheets:
        transcript = results.methods[sheet.method].transcript
        assert [inbox.role for inbox in sheet.inboxes] == [COORDINATOR, "bank", "insurer", "telco"]
        for inbox in sheet.inboxes:
            received = sum(entry.bytes for entry in transcript if entry.receiver == inbox.role)
            assert sum(receipt.bytes for receipt in inbox.receipts + inbox.routine) == received


def at_the_coordinator(results, method):
    [sheet] = [sheet for sheet in run_sheets(results) if sheet.method == method]
    inbox = sheet.inboxes[0]
    return {receipt.exposure.protection for receipt in inbox.receipts}, " ".join(inbox.learned)


def test_the_sheet_follows_what_was_really_sent():
    protections, learned = at_the_coordinator(everything(), "linked")
    assert Protection.NONE not in protections
    assert "which codes match" in learned
    assert "secret rotation" in learned
    assert "two-way table" not in learned and "The model's weights" not in learned
    assert "two-way table" in at_the_coordinator(opened(), "linked")[1]
    assert "label of each row" not in learned
    protections, learned = at_the_coordinator(everything(), "linked-labels")
    assert Protection.NONE in protections
    assert "label of each row" in learned
    assert "which codes match" not in at_the_coordinator(everything(), "rados")[1]
    protections, learned = at_the_coordinator(awkward(), "linked")
    assert Protection.NONE in protections
    assert "no encryption" in learned
    assert "The clear engine encrypts nothing. No real party" in Page(report_page(awkward())).text


def test_the_limits_are_those_of_the_methods_and_the_engine_that_ran():
    def stated(results):
        return " ".join(f"{limit.heading} {limit.text}" for limit in limits(results))

    for words in "A blind solve", "match keys", "cap on rows", "every party's joined rows":
        assert words in stated(everything())
    assert "two-way tables" not in stated(everything())
    assert "two-way tables" in stated(opened()) and "A blind solve" not in stated(opened())
    rados = {"rados": opened().methods["rados"]}
    fewer = stated(everything().model_copy(update={"methods": rados, "engine": "paillier"}))
    assert "two-way tables" not in fewer
    assert "which of their rows were linked" in fewer


@pytest.fixture
def private():
    """dp-rados as real parties that allow nothing else would report it."""
    results = everything()
    ran = results.methods["dp-rados"]
    real = {"seeded": False, "alone": True, "holds": True, "statement": "It is private."}
    facts = {"privacy": {party: own | real for party, own in ran.facts["privacy"].items()}}
    methods = {"dp-rados": ran.model_copy(update={"facts": facts})}
    return results.model_copy(update={"methods": methods, "runtime": "nodes"})


def holders(results):
    holding = [promise.party for promise in promises(results) if promise.holds]
    assert report_page(results).count("Guarantee holds") == len(holding)
    return holding


def test_a_simulation_claims_no_guarantee():
    assert holders(everything()) == []
    assert "also served linked, linked-labels, rados" in promises(everything())[0].text


def test_the_guarantee_holds_until_another_method_uses_the_rows(private):
    assert holders(private) == ["bank", "insurer", "telco"]
    both = private.methods | {"rados": everything().methods["rados"]}
    assert holders(private.model_copy(update={"methods": both})) == []


@pytest.mark.parametrize(("methods", "left"), [("local", ["insurer", "telco"]), ("linked", [])])
def test_an_evaluation_ends_the_guarantee_of_each_party_that_served_it(private, methods, left):
    case = trained(parties=3)
    federation = Federation(case.study, case.folder)
    for party in federation.parties.values():
        party.scoring = ScoringContext(lambda _: case.folder)
    transcript = federation.run(EvaluationStrategy(case.study, methods)).transcript
    scored = private.model_copy(update={"scoring": transcript})
    assert holders(scored) == left
    assert "also served evaluation" in promises(scored)[0].text


def test_a_partys_own_totals_are_a_limit_only_where_they_were_sent():
    unlabelled = compare(studies.study(300), "rados", engine="shares")
    for results, stated in (opened(), True), (unlabelled, True), (everything(), False):
        assert any("its own table" in caution.heading for caution in limits(results)) == stated
