"""A scoring service's latency, throughput and soak: python -m benchmarks.serving

Each role is a process, over TLS on loopback, and the applicants come one to a request. A start is
timed until the service is healthy, first with no index and then with the one that it stored.

Between two parties: --two-parties --rows 100000
With kills and a new export: --soak 20000 --rows 20000
"""

import argparse
import json
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from starlette.responses import JSONResponse

from benchmarks.numeric_study import numeric_table
from benchmarks.service import Client, Deployment, free_port, records
from fedvrl import predict
from fedvrl.deployment.credentials import CERTIFICATE, COORDINATOR_SECRET
from fedvrl.deployment.listening import listening, tls
from fedvrl.deployment.network import Address
from fedvrl.privacy.disclosure import COORDINATOR
from fedvrl.study import Study
from simulations.data.people import IDENTIFIERS, invent, mistype
from simulations.data.splitting import save_study
from simulations.runtimes.rehearsal import prepare_roles

COLUMNS, TRAINING, APPLICANTS, KNOWN, TYPOS, CROWD = 12, 5000, 2000, 0.8, 0.1, 32
METHODS = ("linked", "linked-trees")
TARGET_MS = {("linked", False): 50, ("linked", True): 50}
TARGET_MS |= {("linked-trees", False): 250, ("linked-trees", True): 500}


def prepare(root: Path, rows: int, two: bool) -> None:
    """A partner of ``rows`` people, both models, and applicants whom neither was trained on."""
    ours = min(TRAINING, rows // 2) + APPLICANTS
    strangers = round(ours * (1 - KNOWN))
    people, table = (
        invent(rows + strangers, 7),
        numeric_table(rows + strangers, COLUMNS, curved=True),
    )
    table = table.round(4)
    lead = mistype(people[:ours], TYPOS, 1).join(table.iloc[:ours, [*range(COLUMNS), -1]])
    lead = lead.sample(frac=1, random_state=0).assign(no=np.arange(ours))
    partner = mistype(people, TYPOS, 2).join(table.iloc[:, COLUMNS:-1])[strangers:]
    study = Study(
        label="y",
        holdout=0,
        coordinator="bank" if two else None,
        linkage={"identifiers": IDENTIFIERS},
        parties={
            "bank": {"data": lead[APPLICANTS:], "labels": True, "id": "no"},
            "telco": {"data": partner.sample(frac=1, random_state=1)},
        },
    )
    save_study(study, root)
    prepare_roles(Study.load(root), root, METHODS, "shares")
    Deployment(root).run("--methods", ",".join(METHODS), "--engine", "shares")
    lead[:APPLICANTS].drop(columns="y").to_csv(root / "applicants.csv", index=False)


def applicants(root: Path) -> list[dict[str, Any]]:
    return records(pd.read_csv(root / "applicants.csv", dtype=dict.fromkeys(IDENTIFIERS, str)))


def predicted(nodes: Deployment, method: str) -> list[dict[str, Any]]:
    with TemporaryDirectory() as model:
        for name in nodes.study.names:
            shutil.copytree(nodes.out(name) / method, model, dirs_exist_ok=True)
        scores = predict(nodes.study, model, {"bank": nodes.root / "applicants.csv"})
    return [{str(k): v for k, v in row.items()} for row in scores.to_dict("records")]


def same(answer: dict[str, Any], expected: dict[str, Any]) -> bool:
    return answer.keys() == expected.keys() and all(
        abs(answer[key] - value) < 1e-9 if isinstance(value, float) else answer[key] == value
        for key, value in expected.items()
    )


def _answer_at_once(keys: Path, port: int) -> None:
    context = tls(keys / CERTIFICATE, keys / COORDINATOR_SECRET, "")
    with listening(JSONResponse({}), Address("127.0.0.1", port), context, ""):
        time.sleep(3600)


@contextmanager
def bare_server(keys: Path) -> Iterator[Client]:
    """The same server, TLS and client, with an app that does nothing."""
    process = get_context("spawn").Process(target=_answer_at_once, args=(keys, port := free_port()))
    process.start()
    try:
        client = Client(port, keys / CERTIFICATE)
        while not client.ask("/")[0]:
            time.sleep(0.1)
        yield client
    finally:
        process.kill()


def milliseconds(ask: Callable[[int], object], times: int) -> tuple[float, float]:
    """The median and the 95th percentile, after a tenth as many that are not timed."""
    taken = []
    for number in range(-times // 10, times):
        began = time.perf_counter()
        ask(number)
        taken.append(1000 * (time.perf_counter() - began))
    median, high = np.percentile(taken[-times:], [50, 95])
    return float(median), float(high)


def measure(nodes: Deployment, method: str, times: int, compare: bool) -> None:
    rows, answers = applicants(nodes.root), dict[int, dict[str, Any]]()

    def ask(client: Client, number: int) -> None:
        status, body = client.score([rows[number % len(rows)]])
        assert status == 200, body
        [answers[number % len(rows)]] = body["predictions"]

    def rate(clients: int, seconds: float = 10) -> float:
        numbers, began = count(), time.perf_counter()

        def keep_asking(client: Client) -> None:
            while time.perf_counter() - began < seconds:
                ask(client, next(numbers))

        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(keep_asking, [nodes.client() for _ in range(clients)]))
        return next(numbers) / (time.perf_counter() - began)

    with bare_server(nodes.root / COORDINATOR) as empty:
        _, bare = milliseconds(lambda number: empty.score([rows[number]]), 1000)
    shutil.rmtree(nodes.out(nodes.host) / "index", ignore_errors=True)
    began = time.perf_counter()
    with nodes.running("--serve", method):
        nodes.wait_until_healthy()
        cold, client = time.perf_counter() - began, nodes.client()
        median, high = milliseconds(lambda number: ask(client, number), times)
        one, many = rate(1), rate(CROWD)
    began = time.perf_counter()
    with nodes.running("--serve", method):
        nodes.wait_until_healthy()
        warm = time.perf_counter() - began
    size = next((nodes.out(nodes.host) / "index").glob(f"{method}.*")).stat().st_size
    print(
        f"{method}\n  one applicant  {median:.0f} ms, and {high:.0f} ms at the 95th percentile "
        f"(target: {TARGET_MS[method, bool(nodes.study.coordinator)]}), which is {high / bare:.0f} "
        f"times a bare HTTPS request's {bare:.2f} ms\n"
        f"  {CROWD} clients     {many:.0f} a second, {many / one:.1f} times one's {one:.0f}\n"
        f"  starting       {cold:.0f} s, or {warm:.0f} s with its index of {size / 1e6:.0f} MB"
        f"\n  linked         {np.mean([a['linked'] for a in answers.values()]):.1%}",
        flush=True,
    )
    if compare:
        expected = predicted(nodes, method)
        wrong = sum(not same(answer, expected[number]) for number, answer in answers.items())
        print(f"  unlike predict {wrong} of {len(answers):,}", flush=True)


def soak(nodes: Deployment, method: str, requests: int, clients: int = 8) -> None:
    """Each role is killed in turn, and then the partner's file is replaced, with requests going."""
    rows, export = applicants(nodes.root), Path(str(nodes.study.party("telco").data))
    first = export.read_bytes()
    table = pd.read_csv(export, dtype=str)
    table[table.columns[-1]] = (table.iloc[:, -1].astype(float) + 0.1).round(4)
    table.to_csv(later := export.with_name("later.csv"), index=False)
    expected = [predicted(nodes, method)]
    shutil.copy(later, export)
    expected.append(predicted(nodes, method))
    export.write_bytes(first)
    seen, numbers, slowest = Counter[str](), count(), [0.0]

    def keep_asking(_: int) -> None:
        client, on_new = nodes.client(), False
        while seen["answered"] < requests:
            at, began = next(numbers) % len(rows), time.perf_counter()
            status, body = client.score([rows[at]])
            if status != 200:
                seen[f"status {status}"] += 1
                slowest.append(time.perf_counter() - began)
                time.sleep(0.1)
                continue
            old, new = (same(body["predictions"][0], each[at]) for each in expected)
            on_new |= new and not old
            seen["answered"] += 1
            seen["from the new export"] += new and not old
            seen["wrong"] += not (new or (old and not on_new)) or (not old and later.exists())

    def reach(share: float) -> dict[str, int]:
        while seen["answered"] < share * requests:
            time.sleep(0.05)
        return {role: round(nodes.megabytes(role)) for role in nodes.roles}

    before = nodes.charged("telco")
    with nodes.running("--serve", method), ThreadPoolExecutor(clients) as pool:
        nodes.wait_until_healthy()
        asking = pool.map(keep_asking, range(clients))
        for place, role in enumerate(nodes.roles, 1):
            reach(0.05 * place)
            nodes.kill(role)
            nodes.start(role)
        reach(0.2)
        later.replace(export)
        memory = {f"{share:.0%}": reach(share) for share in (0.5, 0.75, 1)}
        list(asking)
    export.write_bytes(first)
    print(
        f"{method}\n  {dict(seen)}\n  charged {nodes.charged('telco') - before:,}; the slowest "
        f"refusal took {max(slowest):.1f} s\n  resident MB: {json.dumps(memory)}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="at the partner")
    parser.add_argument("--two-parties", action="store_true")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--times", type=int, default=500, help="requests to time")
    parser.add_argument("--soak", type=int, default=0, help="requests in a soak, with no timing")
    parser.add_argument("--compare", action="store_true", help="the answers with predict's")
    parser.add_argument("--folder", type=Path, help="keep the trained study there, and reuse it")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        root = options.folder or Path(scratch)
        if not (root / "applicants.csv").exists():
            prepare(root, options.rows, options.two_parties)
        print(
            f"A partner of {options.rows:,} rows, {TYPOS:.0%} typos, {COLUMNS} + {COLUMNS} columns"
        )
        for method in options.methods:
            if options.soak:
                soak(Deployment(root), method, options.soak)
            else:
                measure(Deployment(root), method, options.times, options.compare)


if __name__ == "__main__":
    main()
