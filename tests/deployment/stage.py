"""A small study, and real parties' files for it."""

import socket
import time
import tomllib
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

from clients.party import Party, ScoringContext
from clients.policy.consent import load_consent
from fedvrl.deployment.credentials import PartyKeys
from fedvrl.linkage.loading import load_party
from fedvrl.study import Study
from simulations.runtimes.rehearsal import prepare_roles

STUDY = """
[study]
label = "default"
shared = ["band"]
holdout = {holdout}

[linkage]
method = "exact"
identifiers = ["person"]

[privacy]
epsilon = 4

[columns]
band = {{ categories = ["low", "mid", "top"] }}
income = {{ bounds = [-4, 4] }}
claims = {{ bounds = [-4, 4] }}

[parties.bank]
data = "bank.csv"
labels = true
id = "person"

[parties.insurer]
data = "insurer.csv"
labels = true
"""

_tables = {}
"""Tests start the same parties hundreds of times, and each distinct file is read once."""


def write_study(folder, rows=200, holdout=0):
    """Returns the joined table. The bank lacks its first tenth, and the insurer its last."""
    rng = np.random.default_rng(0)
    income, claims = rng.normal(size=(2, rows)).round(3)
    joined = pd.DataFrame(
        {
            "person": [f"P{row:06}" for row in range(rows)],
            "band": rng.choice(["low", "mid", "top"], rows),
            "default": (2 * claims - income + rng.logistic(size=rows) > 0).astype(int),
            "income": income,
            "claims": claims,
        }
    )
    joined[rows // 10 :].drop(columns="claims").to_csv(folder / "bank.csv", index=False)
    joined[: -rows // 10].drop(columns="income").to_csv(folder / "insurer.csv", index=False)
    (folder / "study.toml").write_text(STUDY.format(holdout=holdout))
    return joined


def staged(folder, methods=("linked",), engine="shares", **study_options):
    """The study, with a folder of keys and consent for each role."""
    write_study(folder, **study_options)
    study = Study.load(folder)
    prepare_roles(study, folder, methods, engine)
    return study


def amend_consent(folder, name, **changes):
    path = folder / name / f"{name}.consent.toml"
    path.write_text(tomli_w.dumps(tomllib.loads(path.read_text()) | changes))
    return path


def real_party(study, folder, name):
    consent = load_consent(folder / name / f"{name}.consent.toml", study, name)
    identity = PartyKeys.load(folder / name, name).identity
    public = consent.methods == {"dp-rados"}
    source = study.digest(), name, public, study.party(name).data.read_bytes()
    if source not in _tables:
        _tables[source] = load_party(study, name, public=public)
    out = folder / name / "out"
    return Party(
        study, _tables[source], identity, consent, out, scoring=ScoringContext(out.joinpath)
    )


def model_files(folder):
    return sorted(
        path.relative_to(folder).as_posix()
        for path in folder.glob("*/out/**/*")
        if path.is_file() and path.parent.parent.name == "out" and path.parent.name[0] != "."
    )


def descendants(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, listing.read_text().split()):
            found += [child, *descendants(child)]
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def free_ports(count):
    with ExitStack() as held:
        ports = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [port.getsockname()[1] for port in ports]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
