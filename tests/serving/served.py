"""A service with all its roles on one thread of this process, behind the real API."""

import math
from contextlib import contextmanager
from dataclasses import dataclass, replace

from starlette.testclient import TestClient

from benchmarks.service import records
from clients.desk import Desk
from clients.hosting.api import scoring_api
from fedvrl.deployment.processes import in_background
from simulations.federation import Federation
from strategies.scoring import ServingStrategy
from tests.deployment.stage import eventually

TOKEN = "the-token-of-these-tests"


@dataclass
class Served:
    desk: Desk
    http: TestClient
    federation: Federation

    def post(self, rows):
        return self.http.post("/invocations", json={"dataframe_records": records(rows)})

    def together(self, requests):
        """Their answers. The desk's lock is held, so all of them wait for one batch."""
        with self.desk._news:
            return [self.desk.submit(list(r), r.astype(object).values.tolist()) for r in requests]

    def kinds(self, receiver, since=0):
        got = [sent for sent in self.federation.sent[since:] if sent.receiver == receiver]
        return [(sent.payload.kind, len(sent.data)) for sent in got]


@contextmanager
def serving(federation, method, folder):
    lead = next(iter(federation.parties.values()))
    desk = Desk(lead.study, folder)
    lead.scoring = replace(lead.scoring, desk=desk)
    running = in_background(lambda: federation.run(ServingStrategy(lead.study, method)))
    eventually(lambda: running.done() or not desk.trouble)
    assert not running.done(), running.exception()
    desk._heard_at = math.inf  # there are no heartbeats here
    running.add_done_callback(lambda ended: desk.close(str(ended.exception())))
    http = TestClient(scoring_api(desk, TOKEN), headers={"Authorization": f"Bearer {TOKEN}"})
    try:
        yield Served(desk, http, federation)
    finally:
        desk.close("Over.")
        running.exception(10)
