import logging
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from clients.desk import MOST_ROWS, MOST_WAITING, Busy
from clients.hosting.api import MOST_BYTES
from clients.hosting.front import Front, api_token
from clients.session import Session
from fedvrl import predict
from fedvrl.deployment.network import Status
from fedvrl.errors import InputError
from fedvrl.privacy.ledger import Budget, Ledger
from tests.scoring.trained import KNOWN, trained
from tests.serving.served import TOKEN, serving

CASE = {"linkage": "keys", "parties": 3}


@pytest.fixture(scope="module")
def rows():
    return trained(**CASE).rows("bank").drop(columns="default")[KNOWN - 6 : KNOWN + 4]


@pytest.fixture(scope="module")
def expected(rows):
    return predict(trained(**CASE).study, trained(**CASE).folder, {"bank": rows})


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(trained(**CASE).federation([]), "linked", tmp_path_factory.mktemp("out")) as found:
        yield found


def test_both_forms_get_the_scores_of_predict(service, rows, expected):
    split = rows.to_dict("split")
    for answer in (
        service.post(rows),
        service.http.post("/invocations", json={"dataframe_split": split}),
    ):
        pd.testing.assert_frame_equal(pd.DataFrame(answer.json()["predictions"]), expected)
    assert expected["linked"].tolist() == [True] * 6 + [False] * 4


def test_requests_that_wait_together_share_a_batch_and_score_as_alone(service, rows, expected):
    order, before = [0, 7, *[3] * 30], len(service.federation.sent)
    answers = service.together([*(rows.iloc[[at]] for at in order), rows[:4]])
    got = pd.DataFrame([row for answer in answers for row in answer.result(10)])
    pd.testing.assert_frame_equal(got, expected.iloc[[*order, 0, 1, 2, 3]].reset_index(drop=True))
    assert [kind for kind, _ in service.kinds("insurer", before)].count("charge-batch") == 1


def test_a_request_that_cannot_be_read_fails_alone(service, rows, expected):
    first, bad, last = service.together([rows[:1], rows[:1].map(lambda _: None), rows[1:2]])
    assert isinstance(bad.exception(10), InputError)
    assert [first.result(10)[0]["score"], last.result(10)[0]["score"]] == [*expected["score"][:2]]


@pytest.mark.parametrize(
    ("body", "status", "says"),
    [
        (b"", 400, "malformed"),
        (b"\xff{", 400, "malformed"),
        (b"[" * 10_000, 400, "malformed"),
        (b"{}", 400, "either dataframe_records or dataframe_split"),
        (b'{"inputs": [1]}', 400, "at inputs"),
        (b'{"dataframe_records": []}', 400, "at least one row"),
        (b'{"dataframe_records": [{"age": [1]}]}', 400, "dataframe_records.0.age"),
        (b'{"dataframe_records": [{"age": 30}]}', 400, "no column"),
        (b'{"dataframe_split": {"columns": ["a"], "data": [[1, 2]]}}', 400, "each column"),
        (b'{"dataframe_records": [%s{}]}' % (b"{}," * MOST_ROWS), 413, "1,000 rows"),
        (b" " * (MOST_BYTES + 1), 413, "2 MiB"),
    ],
    ids=range(11),
)
def test_a_malformed_or_large_request_gets_its_cause(service, body, status, says):
    answer = service.http.post("/invocations", content=body)
    assert answer.status_code == status and says in answer.json()["message"]


def test_no_value_ends_the_service_or_reaches_a_log(service, rows, caplog):
    caplog.set_level(logging.DEBUG, "fedvrl")
    odd = ["SECRET\0", "SECRET" * 5000, "=SECRET()", 10**400, -1e308, True, "", "\U0001f600SECRET"]
    rng, record = np.random.default_rng(0), rows.astype(object).iloc[0].to_dict()
    for value in odd:
        changed = record | dict.fromkeys(rng.choice(list(record), 5), value)
        answer = service.http.post("/invocations", json={"dataframe_records": [changed]})
        assert answer.status_code in (200, 400)
    assert service.post(rows).status_code == 200 and "SECRET" not in caplog.text


@pytest.mark.parametrize("path", ["/invocations", "/metrics", "/watch", "/docs", "/openapi.json"])
def test_only_health_needs_no_token(service, path):
    verb = "POST" if path == "/invocations" else "GET"
    for header in "", "Bearer", f"Bearer {TOKEN}x", TOKEN, "Basic ???":
        assert (
            service.http.request(verb, path, headers={"Authorization": header}).status_code == 401
        )
    by_browser = service.http.request(verb, path, auth=("anybody", TOKEN))
    assert by_browser.status_code == (200 if verb == "GET" else 401)
    assert service.http.get("/health", headers={"Authorization": ""}).status_code == 200


def test_the_pages_load_nothing_and_the_metrics_count(service, rows):
    service.post(rows)
    assert "dataframe_records" in (page := service.http.get("/docs").text) and "://" not in page
    assert 'fedvrl_requests_total{status="200"}' in service.http.get("/metrics").text


def test_a_role_that_is_away_gives_503_and_no_score(service, rows, monkeypatch):
    for name in "_heard_at", "_away":
        monkeypatch.setattr(service.desk, name, getattr(service.desk, name))
    away = Status(phase="serving", away="No answer from telco.")
    for status, says in (away, "telco"), (None, "coordinator"):
        service.desk.hear(status)
        answer = service.post(rows)
        assert answer.status_code == service.http.get("/health").status_code == 503
        assert says in answer.json()["message"]


def test_too_many_waiting_requests_are_turned_down(service):
    with service.desk._news:
        waiting = [service.desk.submit(["a"], [[1]]) for _ in range(MOST_WAITING)]
        with pytest.raises(Busy):
            service.desk.submit(["a"], [[1]])
        assert all(request.cancel() for request in waiting)


def test_each_answer_is_charged_once_in_one_entry_until_the_cap_is_spent(rows, tmp_path):
    federation, ledger = (
        trained(**CASE).federation([]),
        Ledger(tmp_path / "l", Budget(scored_rows=12)),
    )
    federation.parties["telco"].consent = replace(
        federation.parties["telco"].consent, ledger=ledger
    )
    with serving(federation, "linked", tmp_path) as service:
        statuses = [service.post(some).status_code for some in (rows, rows[["age"]], rows[:1])]
        assert statuses == [200, 400, 200] and [use.scored_rows for use in ledger.uses()] == [11]
        spent = service.post(rows[:2])
        assert spent.status_code == 503 and "budget is spent" in spent.json()["message"]
    assert [use.scored_rows for use in ledger.uses()] == [11]


def test_the_api_needs_tls_beyond_this_machine_and_keeps_its_token(tmp_path):
    with pytest.raises(InputError, match="needs TLS"):
        Front.of("0.0.0.0:8080")
    assert api_token(tmp_path) == api_token(tmp_path)
    assert (tmp_path / "api.token").stat().st_mode & 0o077 == 0
    (tmp_path / "api.token").write_text("\n")
    with pytest.raises(InputError, match="20 or more"):
        api_token(tmp_path)


@pytest.mark.slow
def test_a_model_without_averages_measures_reasons_from_the_leads_file(tmp_path):
    case = trained(**CASE)
    for name, part in case.model.parts.items():
        shutil.copy(case.folder / f"{name}.key", tmp_path)
        bare = {
            field: own.model_copy(update={"means": None})
            for field in ("joint", "local")
            if (own := getattr(part, field))
        }
        part.model_copy(update=bare).save(tmp_path)
    federation, some = case.federation([]), slice(KNOWN - 2, KNOWN + 2)
    for party in federation.parties.values():
        party.scoring = replace(party.scoring, models=lambda _: tmp_path, reasons=2)
    rows, reasons = case.rows("bank"), ["reason_1", "reason_2"]
    expected = predict(case.study, tmp_path, {"bank": rows}, reasons=2)[some][reasons]
    with serving(federation, "linked", tmp_path) as service:
        alone = [service.post(rows[some][n : n + 1]).json()["predictions"][0] for n in range(4)]
    assert pd.DataFrame(alone)[reasons].values.tolist() == expected.values.tolist()
    assert "income" in expected.values


def test_a_batch_gets_no_more_reasons_than_its_rows_were_priced_for(tmp_path, rows, monkeypatch):
    def greedy(session, purpose, ticket):
        more = {"reasons": 3} if session.batch else {}
        return seal(session, purpose, ticket.model_copy(update=more))

    seal = Session.seal_for_all
    with serving(trained(**CASE).federation([]), "linked", tmp_path) as service:
        monkeypatch.setattr(Session, "seal_for_all", greedy)
        answer = service.post(rows)
    assert answer.status_code == 503 and "other reasons" in answer.json()["message"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linked", "rados-trees"])
def test_a_request_that_lacks_a_column_fails_alone(method, rows, tmp_path):
    with serving(trained(method, **CASE).federation([]), method, tmp_path) as service:
        for column in "income", "job", "age":
            answer = service.post(rows.drop(columns=column))
            assert answer.status_code == 400 and column in answer.json()["message"]
            assert service.post(rows).status_code == 200
