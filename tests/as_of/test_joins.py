"""As-of joins against a point-in-time join in pandas, and what their messages show."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedvrl import InputError, Model, compare, predict, train
from fedvrl.learning.joint import GRID
from fedvrl.linkage.patterns import complete
from fedvrl.messages.join import AcceptPlan
from fedvrl.messages.payload import encode
from fedvrl.methods import known
from fedvrl.plan import plan
from simulations.federation import Federation, linked_rows
from strategies import strategy_for
from tests.as_of.panel import FEATURES, Panel

slow = pytest.mark.slow
TWO = {"coordinator": "bank"}


def trained(study, folder, method="linked", engine="shares"):
    federation = Federation(study, folder, record=True)
    strategy = strategy_for(study, method, "paillier" if study.coordinator else engine)
    return federation, strategy, federation.run(strategy)


@pytest.mark.parametrize(
    ("method", "engine", "window", "settings"),
    [
        ("linked", "shares", 3, {"linker": "exact"}),
        pytest.param("linked", "shares", None, {"names": True}, marks=slow),
        pytest.param("linked", "paillier", 1, {"shop": True}, marks=slow),
        pytest.param("linked", "shares", 3, {"names": True, "linker": "clk"}, marks=slow),
        pytest.param("linked-logistic", "shares", None, {"shop": True}, marks=slow),
        pytest.param("linked-trees", "shares", 3, {"shop": True}, marks=slow),
        pytest.param("linked", "", 3, TWO, marks=slow),
        pytest.param("linked", "", None, TWO | {"names": True}, marks=slow),
        pytest.param("linked-trees", "", None, TWO, marks=slow),
    ],
)
def test_training_and_scoring_join_as_pandas_does(method, engine, window, settings, tmp_path):
    settings = dict(settings)
    panel = Panel.of(400, window=window, names=settings.pop("names", False))
    study, joined = panel.study(trees={"count": 4}, **settings), panel.joined
    federation, strategy, outcome = trained(study, tmp_path, method, engine)
    tables = {name: party.table for name, party in federation.parties.items()}

    rows = complete(linked_rows(study, tables, strategy))
    used = tables["telco"].features.iloc[rows["telco"]].set_index(tables["bank"].ids[rows["bank"]])
    expected = joined.set_index("loan")[FEATURES]
    pd.testing.assert_frame_equal(used.sort_index(), expected.sort_index(), check_names=False)
    if not study.coordinator:
        assert outcome.linkage["partners"]["telco"]["people"] == joined.key.nunique()

    scores = predict(study, tmp_path).set_index("id")
    if "shop" in study.names:  # whom the telco meets later is scored as one whom it never meets
        others = panel.statements.assign(key="X" + panel.statements.key)
        never = predict(study, tmp_path, {"telco": others}).set_index("id").drop(joined.loan)
        assert scores.linked.all() and scores.score[never.index].equals(never.score)
    else:
        assert set(scores.index[scores.linked]) == set(joined.loan)
    plain = Model.load(tmp_path).decision_function(joined.merge(panel.shop[["key", "visits"]]))
    assert scores.score[joined.loan].to_numpy() == pytest.approx(plain, abs=2 * GRID)


@slow
@pytest.mark.parametrize("settings", [{}, TWO])
def test_the_model_is_least_squares_on_the_pandas_join(settings):
    panel = Panel.of(900)
    joined, columns = panel.joined, ["income", "spend_last", "spend_max", "spend_sum"]
    bounds = {"income": [-2, 2], "spend": [0, 100], "spend_sum": [0, 300], "amount": [-9, 9]}
    study = panel.study(
        label="amount",
        task="regression",
        ridge=0,
        basis="linear",
        columns={name: {"bounds": ends} for name, ends in bounds.items()},
        telco={"aggregate": {"spend": ["sum", "max", "last"]}, "ignore": ["calls"]},
        **settings,
    )
    x = joined[[*columns, "person_rows"]].assign(constant=1.0).to_numpy()
    fitted = x @ np.linalg.lstsq(x, joined.amount)[0]
    model = train(study, engine="paillier" if settings else "shares")
    assert model.decision_function(joined) == pytest.approx(fitted, abs=0.01)


def _size_but_for_small_groups(sent):
    """Which of its terms are merged or dropped follows from the snapshots that are linked."""
    if isinstance(sent.payload, AcceptPlan):
        return len(encode(sent.payload.model_copy(update={"groups": ()})))
    return len(sent.data)


@pytest.mark.parametrize("settings", [{}, pytest.param(TWO, marks=slow)])
def test_the_partners_view_is_the_same_whatever_the_leads_dates(settings, tmp_path):
    """Everybody is known throughout, so the same people link. Masked bytes have only a size."""
    panel, views = Panel.of(150, months=4, window=None), []
    first = panel.statements.drop_duplicates("key").assign(day=pd.Timestamp("2021-12-01"))
    statements, loans = pd.concat([first, panel.statements]), panel.loans.drop_duplicates("key")
    for days in np.zeros(len(loans)), np.arange(len(loans)) * 7:
        opened = pd.Timestamp("2022-01-09") + pd.to_timedelta(days, "D")
        moved = replace(panel, loans=loans.assign(opened=opened), statements=statements)
        study = moved.study(
            telco={"aggregate": {}, "ignore": ["calls"] * (not settings)}, **settings
        )
        federation, _, _ = trained(study, tmp_path, "linked-trees" if settings else "linked")
        seen = [s for s in federation.sent if "telco" in (s.sender, s.receiver)]
        views.append([(s.payload.kind, _size_but_for_small_groups(s)) for s in seen])
        codes = [s.payload.months["telco"] for s in federation.sent if _are_codes(s, "bank")]
        for code in np.unique(codes):
            assert not any(code.tobytes() in s.data for s in seen if s.receiver == "telco")
        assert len(codes) == (not settings)
    assert views[0] == views[1]


def _are_codes(sent, sender):
    return sent.sender == sender and sent.payload.kind == "encoded-rows"


def test_people_are_encoded_once_and_no_month_is_sent_in_the_clear(tmp_path):
    panel = Panel.of(150)
    federation, _, _ = trained(panel.study(), tmp_path, engine="clear")
    [theirs] = [s.payload for s in federation.sent if _are_codes(s, "telco")]
    assert len(theirs.codes) == panel.statements.key.nunique() < len(theirs.snapshots)
    assert abs(theirs.months["telco"]).min() > 2**32
    assert not any(b"24264" in s.data[:2000] for s in federation.sent)  # 12 * 2022


@pytest.mark.parametrize("settings", [{}, pytest.param(TWO, marks=slow)])
def test_many_dates_of_a_few_people_are_too_few_links(settings, tmp_path):
    panel = Panel.of(150, months=12, window=None)
    known = panel.statements.sort_values("day").key.drop_duplicates()[:8]
    dates = pd.DataFrame({"opened": pd.date_range("2022-03-01", periods=10, freq="MS")})
    few = panel.loans[panel.loans.key.isin(known)].drop_duplicates("key").drop(columns="opened")
    strangers = panel.loans[~panel.loans.key.isin(panel.statements.key)]
    loans = pd.concat([few.merge(dates, how="cross"), strangers], ignore_index=True)
    study = replace(panel, loans=loans.assign(loan=loans.index)).study(**settings)
    with pytest.raises(InputError, match="too few links"):
        trained(study, tmp_path)


@slow
@pytest.mark.parametrize("settings", [{}, TWO])
def test_a_level_of_a_few_linked_people_is_merged_however_many_dates_they_have(settings):
    panel = Panel.of(400, months=12, window=None)
    linked = panel.joined.key.drop_duplicates()
    few = panel.statements[panel.statements.key.isin(linked)].sort_values("day").key.unique()[:4]
    strangers = panel.statements.key[~panel.statements.key.isin(panel.loans.key)]
    plan = np.where(panel.statements.key.str[-1] < "5", "basic", "plus")
    plan = np.where(panel.statements.key.isin([*few, *strangers]), "rare", plan)
    dates = pd.DataFrame({"opened": pd.date_range("2022-03-01", periods=10, freq="MS")})
    again = panel.loans[panel.loans.key.isin(few)].drop(columns="opened").merge(dates, how="cross")
    loans = pd.concat([panel.loans, again], ignore_index=True)
    panel = replace(
        panel, loans=loans.assign(loan=loans.index), statements=panel.statements.assign(plan=plan)
    )
    model = train(panel.study(**settings), engine="paillier" if settings else "shares")
    row = panel.joined.head(1)
    scores = {each: model.decision_function(row.assign(plan=each))[0] for each in set(plan)}
    assert scores["basic"] != scores["plus"]
    assert min(abs(scores["rare"] - scores[each]) for each in ("basic", "plus")) < 1e-9


def test_what_cannot_honour_the_dates_is_refused():
    study = Panel.of(40).study(shared=[])
    for method in known(lambda m: m.linkage_free or m.private or m.name == "linked-labels"):
        with pytest.raises(
            InputError, match=r"cannot honour as_of.*These can: linked, "
        ) as refused:
            plan(study, method)
        assert refused.value.code == "as-of"
    with pytest.raises(InputError, match="cannot honour as_of"):
        strategy_for(study.replace(linkage={"method": "cosine"}), "linked")


@slow
def test_a_comparison_measures_and_its_ideal_trains_on_the_same_join(tmp_path):
    panel = Panel.of(1500, names=True)
    study = panel.study(holdout=0.3)
    results = compare(study, "local,ideal,ideal-trees,linked,rados", engine="shares", out=tmp_path)
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert (scores.is_linked == scores.id.isin(panel.joined.loan)).all()
    assert results.evaluation.rows == scores.is_linked.sum()
    assert results.methods["linked"].auc == pytest.approx(results.methods["ideal"].auc, abs=0.002)
    assert results.methods["linked"].linkage["f1"] == 1
    assert results.verdict.answer == "worth it" and "as_of" in results.skipped["rados"]


@slow
@pytest.mark.parametrize("settings", [{}, TWO])
def test_real_nodes_train_evaluate_and_score_as_of_the_dates(settings, cli, tmp_path):
    panel = Panel.of(1500, months=5)
    panel.loans.to_csv(tmp_path / "bank.csv", index=False)
    panel.statements.to_csv(tmp_path / "telco.csv", index=False)
    study = panel.study(holdout=0.4, **settings)
    files = {n: dict(party) | {"data": tmp_path / f"{n}.csv"} for n, party in study.parties.items()}
    study = study.replace(parties=files)
    (tmp_path / "study.toml").write_text(study.to_toml(tmp_path))
    ran = cli(
        *("rehearse", tmp_path / "study.toml", "--methods", "local,linked", "--json"),
        *("--engine", "paillier" if settings else "shares", "--out", tmp_path / "out"),
        *("--score", "linked", "--data", f"bank={tmp_path / 'bank.csv'}"),
    )
    assert ran.status == 0, ran.err
    results, simulated = json.loads(ran.out), compare(study, "linked", engine="clear")
    assert results["verdict"]["answer"] == "worth it"
    assert results["verdict"]["gain"]["value"] == pytest.approx(
        simulated.verdict.gain.value, abs=0.03
    )
    assert results["evaluation"]["coverage"] == pytest.approx(
        simulated.evaluation.coverage, abs=0.03
    )
    scores = pd.read_csv(tmp_path / "out/scores.csv")
    assert set(scores.id[scores.linked]) == set(panel.joined.loan)
