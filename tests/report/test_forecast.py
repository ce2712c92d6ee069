"""The privacy sheet that a party's officer signs before any data moves."""

import pytest

from fedvrl.linkage.loading import load_party
from fedvrl.messages.knowledge import learned
from fedvrl.methods import choose_engine, method_named
from fedvrl.privacy.disclosure import COORDINATOR
from fedvrl.report.forecast import Forecast
from simulations.federation import Federation
from strategies import strategy_for
from tests.plan.test_plan import study

ONLY_IF_NEEDED = ("How many linked people are in each category", "were not linked", "unlinked")
"""A run leaves these steps out where the number of links makes them needless."""


def forecast(agreed, method="linked", engine="paillier", party="insurer"):
    table = load_party(agreed, party)
    return Forecast.of(agreed, table, [method_named(method)], choose_engine(engine))


@pytest.mark.parametrize(
    ("method", "engine", "changes"),
    [
        ("linked", "paillier", {}),
        ("linked", "shares", {"weight": True}),
        ("linked", "shares", {"linker": "cosine"}),
        ("linked", "paillier", {"lead_hosts": True}),
        ("linked-trees", "shares", {"parties": 3}),
        ("dp-linked", "shares", {}),
        ("rados", "shares", {"labels_everywhere": False}),
        ("drl", "shares", {}),
        ("dp-rados", "paillier", {}),
    ],
)
def test_it_foretells_all_that_each_role_learns_and_nothing_else(method, engine, changes, tmp_path):
    agreed = study(**changes)
    strategy = strategy_for(agreed, method, engine)
    strategy.key_bits = 512
    transcript = Federation(agreed, tmp_path).run(strategy).transcript
    planned = forecast(agreed, method, engine).transcripts[method]
    for role in (COORDINATOR, *agreed.names):
        real, foretold = (set(learned(role, method, sent)) for sent in (transcript, planned))
        assert real <= foretold
        assert [s for s in foretold - real if not any(map(s.__contains__, ONLY_IF_NEEDED))] == []


def test_it_names_each_field_by_its_use():
    def uses(*given, **more):
        return {fields.purpose: list(fields.names) for fields in forecast(*given, **more).fields}

    own = [f"insurer{n}" for n in range(4)]
    assert uses(study()) == {
        "To find the same person at another party": ["code"],
        "For the model to learn from": own,
    }
    assert uses(study(), "rados") == {
        "To put people in groups": ["age", "size"],
        "For the model to learn from": own,
        "The outcome to predict": ["y"],
    }
    assert uses(study(weight=True), party="bank")["To weigh each row"] == ["w"]


def test_it_needs_only_the_partys_own_file_and_keeps_its_text_as_text(cli, tmp_path):
    agreed = study()
    own = agreed.parties["insurer"].data.rename(columns={"insurer0": "<script>x</script>"})
    own.to_csv(tmp_path / "insurer.csv", index=False)
    parties = {name: {"data": tmp_path / f"{name}.csv", "labels": True} for name in agreed.names}
    (tmp_path / "study.toml").write_text(agreed.replace(parties=parties).to_toml(tmp_path))
    sheet = tmp_path / "sheet.html"
    assert cli("check", tmp_path, "--party", "insurer", "--sheet", sheet).status == 0
    page = sheet.read_text()
    assert "&lt;script&gt;x" in page and "<script" not in page
    assert own["code"][0] not in page
    for heading in "The fields used", "Who learns what", "How long", "not protected", "Signature":
        assert heading in page
    for other_runs in "trees", "Bloom", "epsilon", "groups' sums":
        assert other_runs not in page.partition("<body>")[2]
    nobodys = cli("check", tmp_path, "--sheet", sheet)
    assert (nobodys.status, "--party" in nobodys.err) == (2, True)


def test_an_id_that_is_also_linked_on_is_not_said_to_stay_at_home():
    agreed = study()
    parties = {name: dict(party) | {"id": "code"} for name, party in agreed.parties.items()}
    fields = forecast(agreed.replace(parties=parties)).fields
    assert [each.purpose for each in fields if "code" in each.names] == [
        "To find the same person at another party"
    ]


@pytest.mark.parametrize("method", ["linked", "linked-trees", "linked-logistic", "dp-linked"])
def test_it_says_nothing_of_steps_that_the_method_lacks_or_of_other_labels(method):
    known = forecast(study().replace(holdout=0.2), method, "shares").knowledge
    said, counts = str(known), method in ("linked", "linked-logistic")
    assert ("in each category" in said, "too few linked people" in said) == (counts, counts)
    assert "For a numeric label" not in said and "wild value" not in said
