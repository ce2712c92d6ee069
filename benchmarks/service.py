"""A scoring service with each role in a process of its own, and a client for it."""

import json
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any

import pandas as pd

from fedvrl.deployment.credentials import CERTIFICATE, COORDINATOR_SECRET
from fedvrl.privacy.disclosure import COORDINATOR
from fedvrl.privacy.ledger import Budget, Ledger
from fedvrl.study import Study


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as port:
        return int(port.getsockname()[1])


def records(rows: pd.DataFrame) -> list[dict[str, Any]]:
    return list(json.loads(rows.to_json(orient="records")))


class Client:
    """One connection, kept alive. The status is 0 if nothing answers."""

    def __init__(self, port: int, certificate: Path, token: str = "") -> None:
        context = ssl.create_default_context(cafile=certificate)
        self._connection = HTTPSConnection("127.0.0.1", port, context=context, timeout=120)
        self._headers = {"Authorization": f"Bearer {token}"}

    def ask(self, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        try:
            self._connection.request("GET" if body is None else "POST", path, body, self._headers)
            answer = self._connection.getresponse()
            return answer.status, answer.read()
        except (OSError, HTTPException):
            self._connection.close()
            return 0, b"{}"

    def score(self, rows: Sequence[Mapping[str, Any]]) -> tuple[int, dict[str, Any]]:
        status, body = self.ask("/invocations", json.dumps({"dataframe_records": rows}).encode())
        return status, json.loads(body)


@dataclass
class Deployment:
    """``root`` has study.toml and a folder for each role, as ``prepare_roles`` makes them.

    ``options`` are further ones for each role. Each role's output goes to ``root/ROLE.log``.
    """

    root: Path
    options: dict[str, list[str]] = field(default_factory=dict)
    processes: dict[str, "subprocess.Popen[bytes]"] = field(default_factory=dict)
    port: int = field(default_factory=free_port)
    api: int = field(default_factory=free_port)

    def __post_init__(self) -> None:
        self.study = Study.load(self.root)
        self.host = self.study.coordinator or COORDINATOR
        self.roles = list(dict.fromkeys([self.host, *self.study.names]))
        self.certificate = self.root / COORDINATOR / CERTIFICATE
        self.plan: list[str] = []

    def out(self, role: str) -> Path:
        return self.root / role / "out"

    def start(self, role: str) -> None:
        own, address = self.root / role, f"127.0.0.1:{self.port}"
        command = ["coordinator"] if role == COORDINATOR else ["party", "--name", role]
        command += [str(self.root), "--keys", str(own), "--out", str(self.out(role))]
        command += (
            ["--listen", address, *self.plan] if role == self.host else ["--connect", address]
        )
        if role == self.host:
            for file in (self.root / COORDINATOR).glob("*.*"):
                if not (own / file.name).exists():
                    (own / file.name).hardlink_to(file)
        if role == self.study.lead and "--serve" in self.plan:
            command += ["--api", f"127.0.0.1:{self.api}", "--api-cert", str(self.certificate)]
            command += ["--api-key", str(self.certificate.with_name(COORDINATOR_SECRET))]
        with (self.root / f"{role}.log").open("ab") as log:
            arguments = [sys.executable, "-m", "fedvrl", *command, *self.options.get(role, [])]
            self.processes[role] = subprocess.Popen(arguments, stdout=log, stderr=log)

    def kill(self, role: str) -> None:
        (process := self.processes.pop(role)).kill()
        process.wait()

    def said(self, role: str) -> str:
        return (self.root / f"{role}.log").read_text()

    @contextmanager
    def running(self, *plan: str) -> Iterator[None]:
        self.plan = list(plan)
        try:
            for role in self.roles:
                self.start(role)
            yield
        finally:
            for role in list(self.processes):
                self.kill(role)

    def run(self, *plan: str) -> None:
        """A command that ends by itself."""
        with self.running(*plan):
            for role, process in self.processes.items():
                if process.wait():
                    raise RuntimeError(self.said(role))

    def client(self) -> Client:
        token = ""
        with suppress(OSError):
            token = (self.out(self.study.lead) / "api.token").read_text()
        return Client(self.api, self.certificate, token)

    def wait_until_healthy(self, seconds: float = 3600) -> None:
        deadline = time.monotonic() + seconds
        while self.client().ask("/health")[0] != 200:
            for role, process in self.processes.items():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(self.said(role))
            time.sleep(0.1)

    def charged(self, partner: str) -> int:
        ledger = Ledger(self.root / partner / f"{partner}.ledger", Budget())
        return sum(use.scored_rows for use in ledger.uses())

    def megabytes(self, role: str) -> float:
        """Its resident memory."""
        pages = Path(f"/proc/{self.processes[role].pid}/statm").read_text().split()[1]
        return int(pages) * 4096 / 1e6
