"""A small lead against a large partner, from Parquet to a model: python -m benchmarks.large_partner

Half of the lead's people are at the partner. Each party has 12 columns. The files are written once,
and ``fedvrl train`` runs in a process of its own, start-up and reading included. Its peak memory is
the sum over that process and its workers.

Twenty million: --rows 20000000        A hundred million: --rows 100000000 --clean-id --memory 8GB
"""

import argparse
import os
import runpy
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

COLUMNS, TYPOS, ROWS_A_FILE, MOST_IN_ONE_FILE = 12, 0.1, 250_000, 5_000_000
NAMES = ["given_name", "surname", "date_of_birth", "postcode"]
JOIN = ("deal-marks", "sum-marks", "deal-rows", "copy-rows", "select-rows", "widen-bits")

STUDY = """
[study]
label = "y"
holdout = 0
[linkage]
identifiers = {identifiers}
[parties.lead]
data = "lead.parquet"
labels = true
id = "entity"
[parties.partner]
data = "{partner}"
id = "entity"
"""


def write_files(folder: Path, lead: int, rows: int, clean_id: bool) -> None:
    """The partner's table as a folder for ``study.toml``, and as one file for ``single.toml``."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq

    from simulations.data.people import invent, mistype

    def people(first: int, count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        rng, entity = np.random.default_rng(first), np.arange(first, first + count)
        who = pd.DataFrame({"code": np.char.add("P", entity.astype(str))})
        values = rng.normal(size=(count, 2 * COLUMNS))
        curves = abs(values[:, -1]) - 1 + (values[:, 0] > 0) * values[:, -2]
        label = 4 * values.mean(axis=1) + curves + rng.logistic(size=count) > 0
        table = pd.DataFrame(values.round(4)).add_prefix("x")
        return who if clean_id else invent(count, first), table.assign(entity=entity, y=label * 1)

    ours, theirs = ([f"x{at + i}" for i in range(COLUMNS)] for at in (0, COLUMNS))
    common = min(lead // 2, rows)
    (folder / "partner").mkdir(parents=True, exist_ok=True)
    leads, single = [pd.concat(people(rows, lead - common), axis=1)], None
    for first in range(0, rows, ROWS_A_FILE):
        stop = min(first + ROWS_A_FILE, rows)
        who, table = people(first, stop - first)
        shared = common * stop // rows - common * first // rows
        leads.append(pd.concat([who, table], axis=1).sample(shared, random_state=0))
        typed = who if clean_id else mistype(who, TYPOS, first)
        part = pa.Table.from_pandas(typed.join(table[["entity", *theirs]]), preserve_index=False)
        pq.write_table(part, folder / "partner" / f"part-{first // ROWS_A_FILE:05}.parquet")
        single = single or pq.ParquetWriter(folder / "partner.parquet", part.schema)
        if rows <= MOST_IN_ONE_FILE:
            single.write_table(part)
    single.close()
    identifiers = ["code"] if clean_id else NAMES
    whole = pd.concat(leads).sample(frac=1, random_state=0)[[*identifiers, "entity", "y", *ours]]
    whole.to_parquet(folder / "lead.parquet", index=False)
    for name, partner in ("single", "partner.parquet"), ("study", "partner"):
        (folder / f"{name}.toml").write_text(STUDY.format(identifiers=identifiers, partner=partner))


def train(study: str, flags: list[str], began: float, common: int) -> None:
    """In the child: run the command, and then look at the run that it made."""
    import numpy as np

    from simulations.federation import Federation, linked_rows

    runs, run = [], Federation.run

    def watched(federation, strategy):
        runs.append((federation, strategy, outcome := run(federation, strategy)))
        return outcome

    Federation.run = watched
    with TemporaryDirectory() as out, redirect_stdout(sys.stderr):
        sys.argv = ["fedvrl", "train", study, *flags, "--engine", "shares"]
        sys.argv += ["--out", str(Path(out, "model"))]
        try:
            runpy.run_module("fedvrl", run_name="__main__")
        except SystemExit as end:
            if end.code:
                raise
    print(f"Wall time {time.time() - began:.1f} s")
    federation, strategy, outcome = next(each for each in runs if each[2].linkage)
    tables = {name: party.table for name, party in federation.parties.items()}
    rows, rounds = len(tables["partner"]), [e.round for e in outcome.transcript if e.kind in JOIN]
    stages = Counter()
    for entry in outcome.transcript:
        stage = "the join" if entry.round <= max(rounds) else "learning"
        stages["linkage" if entry.round < min(rounds) else stage] += entry.bytes
    print(f"{outcome.rounds} rounds, and bytes for each of the partner's {rows:,} rows:")
    for stage, sent in stages.items():
        print(f"  {stage}: {sent / rows:,.1f} ({sent / 1e6:,.0f} MB)")
    links = linked_rows(strategy.study, tables, strategy)
    ours, theirs = (tables[name].take(links[name]).ids.astype(str) for name in tables)
    print(f"Linkage F1 {2 * np.count_nonzero(ours == theirs) / (len(ours) + common):.4f}")


def watched(command: list[str], **how) -> int:
    import psutil

    child, peak, cpu = psutil.Popen(command, **how), 0, {}
    while child.poll() is None:
        with suppress(psutil.Error):
            family = [child, *child.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
            cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
        time.sleep(0.1)
    print(f"CPU time {sum(cpu.values()):.1f} s, peak memory {peak / 1e9:.2f} GB", flush=True)
    return child.returncode


def yardstick(folder: Path, memory: str) -> None:
    """What DuckDB needs to hash each ID, and to write the rows, or only the IDs, sorted by that."""
    import duckdb

    for what, columns in ("rows", "*"), ("IDs", "code"):
        with TemporaryDirectory() as out:
            engine = duckdb.connect(config={"memory_limit": memory, "temp_directory": out})
            engine.execute("SET enable_progress_bar = false")
            began, rows = time.time(), engine.read_parquet(str(folder / "partner" / "*.parquet"))
            rows.project(f"hash(code) AS key, {columns}").order("key").write_parquet(
                f"{out}/sorted"
            )
            print(f"DuckDB sorts the {what} in {time.time() - began:.1f} s", flush=True)
            engine.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lead", type=int, default=100_000, help="the lead's rows")
    parser.add_argument("--rows", type=int, default=2_000_000, help="the partner's rows")
    parser.add_argument("--clean-id", action="store_true", help="link on an ID, not on names")
    parser.add_argument("--folder", type=Path, default=Path(gettempdir(), "fedvrl-large-partner"))
    parser.add_argument("--method", default="linked-trees")
    parser.add_argument("--memory", default="4GB")
    parser.add_argument("--python", help="of another installed release, which gets single files")
    options = parser.parse_args()
    sizes = options.lead, options.rows
    folder = options.folder.resolve() / "{}-{}-{}".format(
        *sizes, "id" if options.clean_id else "names"
    )
    if not (folder / "study.toml").exists():
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
            pool.submit(write_files, folder, *sizes, options.clean_id).result()
    study = folder / ("single.toml" if options.python else "study.toml")
    flags = ["--method", options.method, *["--memory", options.memory] * (not options.python)]
    arguments = str(study), flags, time.time(), min(options.lead // 2, options.rows)
    code = f"import runpy; runpy.run_path({__file__!r})['train'](*{arguments!r})"
    elsewhere = {"cwd": folder, "env": os.environ | {"PYTHONPATH": ""}} if options.python else {}
    command = [options.python or sys.executable, "-c", code]
    if status := watched(command, **elsewhere):
        sys.exit(status)
    if options.clean_id:
        yardstick(folder, options.memory)


if __name__ == "__main__":
    main()
