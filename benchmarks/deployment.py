"""What real nodes add to training: python -m benchmarks.deployment

For many rounds: --method linked-trees --rows 10000 --engine shares --delayed
For the largest rehearsal: --rows 1000000 --engine shares --deployed-only
"""

import argparse
import os
import time
from collections import Counter
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import repeat

from benchmarks.numeric_study import write_study
from benchmarks.relayed import relayed
from fedvrl.messages.models import KeepModels
from fedvrl.report.words import byte_size
from fedvrl.study import Study
from simulations.runtimes.rehearsal import rehearse
from simulations.training import train_into
from strategies.hosting.run_plan import RunPlan

TARGET_SECONDS = {"linked": 45, "linked-trees": 90}
TARGET_ROUND_SECONDS = 0.2
DELAY_SECONDS = 0.03
OVERLAP = 0.8
TYPOS = 0.1


def cpu_seconds() -> float:
    """Of this process and of the children that have ended."""
    return sum(os.times()[:4])


def through_a_relay(study_file: Path, plan: RunPlan, delayed: bool) -> None:
    nothing = KeepModels(study=plan.study.digest(), runs={})
    with relayed(study_file, plan.methods, plan.engine) as (coordinator, relay):
        for relay.delay in 0.0, DELAY_SECONDS:
            rounds = repeat(lambda: coordinator.ask_all(nothing), number=1, repeat=100)
            target = f"target: at most {TARGET_ROUND_SECONDS} s"
            print(
                f"  empty round      {median(rounds):.3f} s, at worst {max(rounds):.3f} s "
                f"({f'{relay.delay:g} s of delay each way' if relay.delay else target})"
            )
        if delayed:
            [result] = plan.follow(coordinator).methods.values()
            print(f"  with that delay  {result.seconds:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000, help="at each of two parties")
    parser.add_argument("--columns", type=int, default=12, help="at each of two parties")
    parser.add_argument("--method", choices=TARGET_SECONDS, default="linked")
    parser.add_argument("--delayed", action="store_true", help="also with 30 ms of delay each way")
    parser.add_argument("--engine", choices=["paillier", "shares"], default="paillier")
    parser.add_argument("--deployed-only", action="store_true", help="skip the in-process run")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        study_file = write_study(Path(scratch), options.rows, options.columns, OVERLAP, TYPOS)
        # The rehearsal goes first, so it pays for any cold start.
        began, cpu = time.perf_counter(), cpu_seconds()
        deployed = rehearse(study_file, options.method, options.engine).methods[options.method]
        whole, cpu = time.perf_counter() - began, cpu_seconds() - cpu
        messages = Counter[tuple[int, str, str]]()
        for entry in deployed.transcript:
            messages[entry.round, entry.sender, entry.receiver] += entry.bytes
        print(
            f"{options.rows:,} rows and {options.columns} columns a party, on {options.engine}\n"
            f"  links            {(deployed.linkage or {})['links']:,}\n"
            f"  traffic          {byte_size(deployed.bytes)} in {deployed.rounds} rounds; "
            f"the largest message has {byte_size(max(messages.values()))}\n"
            f"  whole rehearsal  {whole:.1f} s and {cpu:.0f} CPU s, with starting and reading\n"
            f"  deployed         {deployed.seconds:.1f} s, from when the nodes are connected",
            flush=True,
        )
        if options.deployed_only:
            return
        study = Study.load(study_file)
        through_a_relay(
            study_file, RunPlan.of(study, options.method, options.engine), options.delayed
        )
        cpu = cpu_seconds()
        alone = train_into(study, options.method, options.engine, Path(scratch, "model"))
    print(
        f"  in process       {alone.seconds:.1f} s, and {cpu_seconds() - cpu:.0f} CPU s\n"
        f"  deployment adds  {deployed.seconds - alone.seconds:+.1f} s "
        f"(target: at most {TARGET_SECONDS[options.method]} s), "
        f"a ratio of {deployed.seconds / alone.seconds:.2f}"
    )


if __name__ == "__main__":
    main()
