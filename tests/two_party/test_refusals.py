"""The partner refuses what is unsafe between two parties, whatever the lead's software asks."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import linkage_cases as cases
from clients import registry
from clients.policy.consent import load_consent
from fedvrl import InputError, Study, methods
from fedvrl.errors import Refusal
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.index import IndexPeople
from fedvrl.messages.join import PrepareRows
from fedvrl.messages.linkage import BlindKeys, DescribeIdentifiers, EncodeIdentifiers, ProposeKeys
from fedvrl.messages.models import DeliverModel
from fedvrl.messages.ridge import KeepCoefficients, SumSquares
from fedvrl.plan import Plan, plan, two_party_methods
from fedvrl.two_party.line import Line
from simulations.federation import Federation
from strategies import strategy_for
from strategies.base import ProtocolStrategy
from strategies.protocols.linkage import agree_on_keys, match_blindly
from strategies.rounds import ask_one
from tests.two_party import pair

STUDY = pair.study()


def unless_at_the_lead():
    """The parties are greeted in order, so the first plan asked for is the lead's."""
    planners = iter([Plan.unchecked, plan])
    return lambda *arguments: next(planners)(*arguments)


def ask(folder, steps, method="linked", engine="paillier", study=STUDY, **consent):
    """A lead that checks nothing itself."""

    class Asking(ProtocolStrategy):
        def protocol(self, run):
            return steps(run) if callable(steps) else ask_one("insurer", steps)

    federation = Federation(study, folder)
    partner = federation.parties["insurer"]
    partner.consent = replace(partner.consent, **consent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("strategies.base.plan", Plan.unchecked)
        patch.setattr("clients.protocols.opening.plan", unless_at_the_lead())
        return federation.run(Asking(study, method, engine))


def test_the_partner_must_allow_the_mode_by_name(tmp_path):
    with pytest.raises(Refusal, match=r"insurer declined: .*two_party = true"):
        ask(tmp_path, ProposeKeys(), two_party=False)
    path = tmp_path / "consent.toml"
    for line, allowed in ("", False), ("two_party = true", True):
        path.write_text(f'methods = ["linked"]\n{line}\n[peers]\nbank = "SHA256:{"0" * 64}"')
        assert load_consent(path, STUDY, "insurer").two_party is allowed


def test_every_other_method_is_refused_with_a_remedy(tmp_path):
    others = set(methods.names(lambda method: method.federated)) - set(two_party_methods(STUDY))
    assert {"rados", "drl", "radoboost", "linked-labels", "dp-linked"} <= others
    for name in others:
        engine = methods.engine_for(
            methods.method_named(name), methods.PAILLIER, weighted=False
        ).name
        with pytest.raises(Refusal, match=r"insurer declined: .*Use linked, linked-trees, rados-t"):
            ask(tmp_path, ProposeKeys(), name, engine)


@pytest.mark.parametrize(
    ("changes", "method", "engine", "reason"),
    [
        ({"linkage": {"method": "clk"}}, "linked", "paillier", 'Set method = "keys"'),
        ({"linkage": {"method": "exact"}}, "scoring", "paillier", 'Set method = "keys"'),
        ({"ridge": 1e6}, "linked", "paillier", "nearly exact sums"),
    ],
)
def test_unsafe_settings_are_refused(changes, method, engine, reason, tmp_path):
    with pytest.raises(Refusal, match=f"insurer declined: .*{reason}"):
        ask(tmp_path, ProposeKeys(), method, engine, STUDY.replace(**changes))


@pytest.mark.parametrize(
    ("method", "request_"),
    [
        ("linked", DescribeIdentifiers()),
        ("linked", EncodeIdentifiers(settings=LinkSettings(method="keys"))),
        ("linked", PrepareRows()),
        ("scoring", EncodeIdentifiers(settings=LinkSettings(method="keys"))),
        ("scoring", IndexPeople(settings=LinkSettings(method="keys"))),
    ],
)
def test_requests_that_count_on_a_third_organisation_are_refused(method, request_, tmp_path):
    with pytest.raises(Refusal, match="counts on a coordinator that is not a party"):
        ask(tmp_path, request_, method)


def test_a_partner_takes_no_model_with_weights_or_link_settings_of_the_leads_choosing(tmp_path):
    with pytest.raises(Refusal, match="no part of a linked run"):
        ask(tmp_path, DeliverModel(weights=np.ones(5)))
    linking = DeliverModel(weights=np.ones(5), linkage=LinkSettings(method="keys"))
    with pytest.raises(Refusal, match="keeps no link settings"):
        ask(tmp_path, linking, "dp-rados")


def test_a_study_with_a_third_organisation_serves_no_two_party_request(tmp_path):
    registry.load_handlers()
    with pytest.raises(Refusal, match="only for a study whose lead is the coordinator"):
        ask(tmp_path, ProposeKeys(), study=pair.with_a_third(STUDY))


def test_steps_out_of_order_and_keys_that_it_did_not_propose_are_refused(tmp_path):
    def other_keys(run):
        settings = yield from agree_on_keys(run)
        weak = settings.identifiers[0].model_copy(update={"parts": ("first-1",)})
        settings = settings.model_copy(update={"identifiers": (weak,)})
        yield from ask_one("insurer", BlindKeys(settings=settings))

    with pytest.raises(Refusal, match="no part of the protocol"):
        ask(tmp_path, other_keys)
    with pytest.raises(Refusal, match="out of order"):
        ask(tmp_path, SumSquares())


def test_its_limit_on_links_holds(tmp_path):
    with pytest.raises(Refusal, match=r"insurer declined: .*120 links"):
        ask(tmp_path, strategy_for(STUDY, "linked").train, min_links=121)


@pytest.mark.parametrize("name", ["bank", "insurer"])
def test_a_file_too_short_for_min_links_is_not_matched_at_all(name, tmp_path):
    run = pair.ready(STUDY, tmp_path)
    party = run.federation.parties[name]
    party.consent = replace(party.consent, min_links=241)
    with pytest.raises(Refusal, match=f"{name} declined: The other party has 240 people"):
        run.federation.run(run.strategy)
    assert (name, "reblinded-keys") not in {(s.sender, s.payload.kind) for s in run.federation.sent}


@pytest.mark.parametrize("columns", [["x2", "x3"], ["shade"]])
def test_a_partner_with_too_few_columns_is_refused(columns, tmp_path):
    own = STUDY.parties["insurer"].data[["customer", *columns]]
    bank = {"data": STUDY.parties["bank"].data, "labels": True}
    with pytest.raises(InputError, match=r"insurer declined: .*fewer than 3 columns"):
        pair.train(STUDY.replace(parties={"bank": bank, "insurer": {"data": own}}), tmp_path)


def test_a_lead_cannot_cut_the_keys_down_to_one_column(tmp_path):
    def one_column(run):
        settings = yield from agree_on_keys(run)
        alone = settings.identifiers[0].model_copy(update={"parts": ("whole",)})
        settings = settings.model_copy(update={"identifiers": (alone,)})
        yield from ask_one("insurer", BlindKeys(settings=settings))

    study = cases.study_of(cases.only(cases.generated(60), ["surname", "postcode"]), method="keys")
    parties = dict(zip(["bank", "insurer"], study.parties.values(), strict=True))
    study = Study(label="y", coordinator="bank", linkage=study.linkage, parties=parties)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedvrl.linkage.match_keys.plan_keys", lambda *_: [("first-3",), ("whole",)])
        with pytest.raises(Refusal, match="no part of the protocol"):
            ask(tmp_path, one_column, study=study)


def test_the_partner_keeps_no_model_with_other_keys_than_it_trained_with(tmp_path):
    def other_keys(run):
        yield from match_blindly(run)
        linkage = LinkSettings(method="keys")
        yield from ask_one("insurer", KeepCoefficients(line=Line(scale=1), linkage=linkage))

    with pytest.raises(Refusal, match="no part of the protocol"):
        ask(tmp_path, other_keys)
