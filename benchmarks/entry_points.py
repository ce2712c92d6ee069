"""Every command and Python entry point, at two sizes: python -m benchmarks.entry_points

The tables are generated anew from --seed, with skewed numbers, blanks, categories and a curve in
the label. Four in five of a party's people are at the other, with a typo in a tenth of their
identifiers. A command runs in a new process, start-up included; Python is timed with fedvrl
already imported. Memory is what the large run adds, over all its processes. The engine is shares
unless an entry names another. Between two parties the files have a clean ID. The commands party
and coordinator, and so run_party, are timed through rehearse, and serving has a benchmark of its
own. reproduce has tables of a fixed size, and linkage-impact is left out without FEDVRL_DATA.

Some entries, with any whose models they read: python -m benchmarks.entry_points --only REGEX
"""

import argparse
import logging
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

import fedvrl
from benchmarks.service import Deployment
from fedvrl.methods import PAILLIER, Need, known
from fedvrl.plan import two_party_methods
from fedvrl.versions import Versions
from simulations.data.splitting import save_study
from simulations.runtimes.rehearsal import prepare_roles

MOST_GROWTH = 12
SWEEP = """sweep = { table = "table.csv", label = "y" }
grid = { methods = ["local", "linked"], seeds = 2 }"""


@dataclass(frozen=True)
class Entry:
    """What comes ``before`` is not timed. One that is not ``sized`` ignores the tables."""

    name: str
    command: str | Callable[[], object] | None
    python: Callable[[], object] | None = None
    before: Callable[[], object] = lambda: None
    sized: bool = True


def table(rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 16))
    kinds = rng.zipf(1.5, (rows, 4)) % [4, 9, 30, 6]
    risk = x.sum(axis=1) / 3 + abs(x[:, 1]) * (x[:, 0] > 0) + (kinds == 2).sum(axis=1) / 2
    x[:, ::3] = np.exp(x[:, ::3])
    numbers = pd.DataFrame(x.round(3)).add_prefix("x").mask(rng.random(x.shape) < 0.03)
    levels = pd.DataFrame(np.char.add("kind ", kinds.astype(str))).add_prefix("c")
    common = {"age": rng.integers(18, 90, rows), "zone": rng.choice(list("ABCDEF"), rows)}
    return numbers.join(levels).assign(**common, y=(risk + rng.logistic(size=rows) > 2) * 1)


def write_studies(rows: int, seed: int) -> fedvrl.Study:
    """In this folder: a study with labels at the lead, one with labels at both, one between two."""
    (frame := table(round(rows * 1.2), seed)).to_csv("table.csv", index=False)
    Path("sweep.toml").write_text(SWEEP)
    split = partial(fedvrl.split, frame, "y", shared=["age", "zone"], seed=seed)
    for labels in "lead", "all":
        study = split(labels=labels, out=labels)
    clean = split(typos=0)
    by_id = {
        name: {"data": party.data.drop(columns=[*study.linkage.identifiers, party.id])}
        | {"labels": party.labels}
        for name, party in clean.parties.items()
    }
    alone = {"coordinator": clean.lead, "linkage": {"identifiers": ["entity"]}, "parties": by_id}
    return save_study(fedvrl.Study(**{**dict(clean), **alone}), Path("two"))


def entries(between_two: fedvrl.Study) -> Iterator[Entry]:
    study = "lead/study.toml"
    split = partial(fedvrl.split, "table.csv", "y")
    yield Entry("split", "split table.csv --label y --out dealt", split)
    yield Entry("init", "init lead/a.csv lead/b.csv --label y --force")
    yield Entry("init --party", "init lead/a.csv --party a --label y --force")
    yield Entry("check", f"check {study}")
    yield Entry("check --sheet", f"check {study} --party b --sheet sheet.html")
    yield Entry("link", f"link {study} --out links.csv")
    for method in known(lambda method: method.federated):
        folder = "all" if Need.CLASSES in method.needs or Need.RADOS in method.needs else "lead"
        yield from trained(method.name, folder, "shares", method.name)
        if PAILLIER in method.engines:
            yield next(trained(method.name, folder, "paillier", f"{method.name}, paillier"))
    for method in known(lambda m: m.federated and m.name in two_party_methods(between_two)):
        yield from trained(method.name, "two", "shares", f"{method.name}, two")
    model = "lead-linked-trees-shares"
    yield Entry("predict --reasons", f"predict {study} --model {model} --out why.csv --reasons 3")
    compare = partial(fedvrl.compare, study, engine="shares", out="results")
    yield Entry("compare", f"compare {study} --engine shares --out results", compare)
    yield Entry("compare, paillier", f"compare {study}")
    linked = f"{study} --engine shares --methods local,linked"
    yield Entry("compare --value columns", f"compare {linked} --value columns")
    yield Entry("compare --runtime ray", f"compare {linked} --runtime ray")
    yield Entry("Results.load", None, lambda: str(fedvrl.Results.load("results")))
    yield Entry("Model.predict", None, partial(scored_in_the_clear, model))
    yield Entry("rehearse", f"rehearse {study} --engine shares --methods local,linked,linked-trees")
    yield Entry("rehearse --score", f"rehearse {linked} --score linked")
    yield Entry("rehearse, two", "rehearse two/study.toml")
    yield Entry("coordinator --use", go_back_a_version, before=deploy_two_versions)
    yield Entry("sweep", "sweep sweep.toml --out swept", lambda: fedvrl.sweep("sweep.toml", "py"))
    yield Entry("models", f"models --out {model}")
    yield Entry("erase", f"erase {study} --name b --out {model}")
    yield Entry("keygen", "keygen a")
    yield Entry("reproduce weak-labels", "reproduce weak-labels --domains gaussians", sized=False)
    if os.environ.get("FEDVRL_DATA"):
        impact = "reproduce linkage-impact --domains fertility --noise 0.3"
        yield Entry("reproduce linkage-impact", impact, sized=False)


def trained(method: str, folder: str, engine: str, name: str) -> Iterator[Entry]:
    study, model = f"{folder}/study.toml", f"{folder}-{method}-{engine}"
    yield Entry(
        f"train {name}",
        f"train {study} --method {method} --engine {engine} --out {model}",
        partial(fedvrl.train, study, method, engine=engine, out=f"py-{model}"),
    )
    yield Entry(
        f"predict {name}",
        f"predict {study} --model {model} --out scores.csv",
        partial(fedvrl.predict, study, f"py-{model}"),
    )


def scored_in_the_clear(model: str) -> None:
    fedvrl.Model.load(model).predict(pd.read_csv("table.csv"))


def deploy_two_versions() -> None:
    shutil.copytree("lead", root := Path("nodes").absolute())
    prepare_roles(fedvrl.Study.load(root), root, ["linked"], "shares")
    for _ in range(2):
        Deployment(root).run("--methods", "linked", "--engine", "shares", "--use", "new")


def go_back_a_version() -> None:
    """With each role in a process of its own."""
    nodes = Deployment(Path("nodes").absolute())
    [own] = Versions.of_all(nodes.out(nodes.study.lead))
    nodes.run("--use", next(each.id for each in own.all() if each.id not in own.in_use()))


def run_command(arguments: str) -> None:
    command = [sys.executable, "-m", "fedvrl", *arguments.split()]
    if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        sys.exit(f"fedvrl {arguments}\n{done.stderr}")


def held() -> int:
    """The bytes in memory of this process and its descendants."""
    with suppress(psutil.Error):
        own = psutil.Process()
        return sum(each.memory_info().rss for each in (own, *own.children(recursive=True)))
    return 0


def measure(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and the gigabytes that it added at its peak."""
    seen, done = [held()], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            seen.append(held())

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    work()
    done.set()
    return time.perf_counter() - began, (max(seen) - seen[0]) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3000, help="at each party, in the small study")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="a regular expression for the entries' names")
    options = parser.parse_args()
    logging.getLogger("fedvrl").setLevel(logging.ERROR)
    sizes, growths = (options.rows, 10 * options.rows), {}
    print("Seconds for {:,} and {:,} rows, their ratio, and GB:".format(*sizes))
    print(f"{'':29}{'command':^25}{'Python':^25}")
    with TemporaryDirectory() as small, TemporaryDirectory() as large:
        for rows, folder in zip(sizes, (small, large), strict=True):
            with chdir(folder):
                two = write_studies(rows, options.seed)
        fedvrl.compare(engine="shares")  # imports everything, and loads the compiled loops
        for entry in (entry for entry in entries(two) if re.search(options.only, entry.name)):
            line = f"{entry.name:29}"
            command, folders = entry.command, (small, large) if entry.sized else (small,)
            command = partial(run_command, command) if isinstance(command, str) else command
            for door, work in ("command", command), ("Python", entry.python):
                found = []
                for folder in folders if work else ():
                    with chdir(folder):
                        entry.before()
                        found.append(measure(work))
                cells = ""
                if len(found) == 2:
                    (a, _), (b, gigabytes) = found
                    growths[f"{entry.name} ({door})"] = b / a
                    cells = f"{a:6.1f}{b:6.1f}{b / a:6.1f}x{gigabytes:5.1f}"
                elif found:
                    cells = "{:6.1f}{:18.1f}".format(*found[0])
                line += f"{cells:25}"
            print(line.rstrip(), flush=True)
    if growths:
        worst = max(growths, key=growths.__getitem__)
        print(f"The most growth: {growths[worst]:.1f} times, in {worst} (at most {MOST_GROWTH}).")


if __name__ == "__main__":
    main()
