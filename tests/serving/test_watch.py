"""The lead's record of its scorings."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.serving import watch as module
from fedvrl.serving.watch import LEAST_ROWS, RECORD, Watch, record_batch
from tests.scoring.trained import trained


@pytest.fixture(scope="module")
def part():
    return trained().model.parts["bank"]


def batch(part, count, **columns):
    rows = trained().rows("bank").head(count).assign(**columns)
    table = open_for_scoring(trained().study, "bank", rows, accept_changes=True)(part.profile)
    place = np.arange(count)
    scores = {"id": table.ids, "probability": (place % 10 + 0.5) / 10, "linked": place % 4 > 0}
    return table, pd.DataFrame(scores).assign(outside=np.where(place == 3, "income", ""))


def samples(watch):
    families = text_string_to_metric_families(watch.metrics())
    return {
        (name, *(value for key, value in labels.items() if key not in ("day", "model"))): number
        for family in families
        for name, labels, number, *_ in family.samples
    }


def test_single_rows_from_two_threads_add_up_to_the_batch(part, tmp_path):
    table, scores = batch(part, 120)
    whole, apart = Watch.open(tmp_path / "a", part), Watch.open(tmp_path / "b", part)
    whole.add(table, scores)

    def request(row):
        apart.add(table.take([row]), scores[row : row + 1])
        apart.count("requests", status=200 if row else 400)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(request, range(120)))
    found = samples(apart)
    assert samples(whole) == pytest.approx({key: found[key] for key in samples(whole)})
    assert found["fedvrl_requests_total", "200"] == 119
    assert found["fedvrl_scored_rows_total",] == found["fedvrl_score_bucket", "+Inf"] == 120
    assert found["fedvrl_score_bucket", "0.3"] == 36
    assert (found["fedvrl_day_linked_share",], found["fedvrl_marked_rows_total",]) == (0.75, 1)


def test_only_the_column_that_moved_has_drifted(part, tmp_path):
    watch = Watch.open(tmp_path, part)
    watch.add(*batch(part, 300, income=lambda rows: rows["income"] + 1))
    drift = dict(watch.days()[0].drift)
    assert drift.pop("income") > 0.5
    assert max(drift.values()) < 0.05
    assert "<b>75%</b>" in watch.page()


def test_a_number_s_predictions_keep_the_bins_of_the_first_batch(part, tmp_path):
    part, (table, scores) = (
        part.model_copy(update={"task": "regression", "step": 2}),
        batch(part, 40),
    )
    for middle in 5000, 5300:
        record_batch(
            tmp_path, part, table, scores.assign(prediction=middle + scores["probability"])
        )
    [day] = Watch.open(tmp_path, part).days()
    assert (day.edges[7:9], day.scores[8:12], day.mean) == ((5000, 5100), (40, 0, 0, 40), 5150.5)


def test_the_record_describes_nobody(part, tmp_path):
    watch = Watch.open(tmp_path, part)
    watch.add(*batch(part, LEAST_ROWS - 1))
    watch.save()
    [day] = json.loads((tmp_path / RECORD).read_text())["days"]
    assert (day["rows"], day["scores"], day["columns"], day["total"]) == (LEAST_ROWS - 1, [], {}, 0)
    watch.add(*batch(part, 1))
    watch.save()
    assert sum(watch.days()[0].columns["job"]) == LEAST_ROWS
    written = (tmp_path / RECORD).read_text() + watch.page() + watch.metrics()
    assert not any(cell in written for cell in ("nurse", "coast", "c0000"))


def test_it_is_shared_bounded_and_outlives_damage(part, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MOST_DAYS", 3)
    rows, first = batch(part, 40), date(2030, 1, 1)
    watches = [Watch.open(tmp_path, part), Watch.open(tmp_path, part)]
    watches.append(Watch.open(tmp_path, part.model_copy(update={"model": "<b>"})))
    for day in first, first + timedelta(1):
        monkeypatch.setattr(module, "_today", lambda day=day: day)
        for watch in watches:
            watch.add(*rows)
            watch.save()
    again = Watch.open(tmp_path, part)
    assert [(day.day.day, day.rows) for day in again.days()] == [(1, 40), (2, 80), (2, 40)]
    assert "Model &lt;b&gt;" in again.page()
    (tmp_path / RECORD).write_text("{")
    assert "Nothing has been scored" in Watch.open(tmp_path, part).page()
    assert [file.read_text() for file in tmp_path.glob("watch.*.json")] == ["{"]
