"""What Paillier adds to linked training: python -m benchmarks.paillier

Whole training runs through Flower's messages, so CPU time covers every role, each with its own keys
and tables. The engine uses threads only, and child processes would be counted too.
"""

import argparse
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import phe

from benchmarks.numeric_study import numeric_study
from fedvrl import Model
from fedvrl.crypto.paillier.keypair import KEY_BITS
from fedvrl.learning.joint import JointPart
from fedvrl.study import Study
from simulations.federation import Federation
from strategies.methods.linked import LinkedStrategy
from strategies.outcome import Outcome
from strategies.protocols.models import Trained

TARGET_ENCRYPTIONS_A_ROW = 0.5
TARGET_SPEED_UP = 1.6
TARGET_ROUNDS = 14


@dataclass(frozen=True)
class Timed:
    outcome: Outcome[Trained]
    cpu: float
    model: list[JointPart]


def cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def train(study: Study, engine: str, cores: list[int]) -> Timed:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        with TemporaryDirectory() as folder:
            federation = Federation(study, Path(folder))
            began = cpu_seconds()
            outcome = federation.run(LinkedStrategy(study, engine=engine))
            cpu, parts = cpu_seconds() - began, Model.load(folder).parts
            return Timed(outcome, cpu, [part.joint for part in parts.values()])
    finally:
        os.sched_setaffinity(0, allowed)


def median_run(runs: Sequence[Timed]) -> Timed:
    return sorted(runs, key=lambda run: run.outcome.seconds)[len(runs) // 2]


def phe_encryption_seconds(repeats: int = 100) -> float:
    key, _ = phe.generate_paillier_keypair(n_length=KEY_BITS)
    began = time.process_time()
    for value in range(repeats):
        key.encrypt(value)
    return (time.process_time() - began) / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000, help="at each of two parties")
    parser.add_argument("--columns", type=int, default=12, help="at each of two parties")
    parser.add_argument("--overlap", type=float, default=1.0, help="the share of rows linked")
    parser.add_argument("--repeats", type=int, default=3, help="the median run is reported")
    options = parser.parse_args()
    study, _ = numeric_study(options.rows, options.columns, options.overlap)
    cores = sorted(os.sched_getaffinity(0))[:2]

    train(study, "clear", cores)  # so that imports are not credited to the clear run
    clear = train(study, "clear", cores)
    # In turns, since a machine's speed drifts. Two cores go first, and pay for loading the kernel.
    turns = [
        [train(study, "paillier", used) for used in (cores, cores[:1])]
        for _ in range(options.repeats)
    ]
    two, one = (median_run(runs) for runs in zip(*turns, strict=True))
    encryption = phe_encryption_seconds()

    if clear.model != two.model:
        raise SystemExit("The engines gave different models.")
    print(f"{options.rows:,} rows of {options.columns} + {options.columns} columns")
    for name, run in ("clear", clear), ("paillier, one core", one), ("paillier, two cores", two):
        print(
            f"  {name:20} {run.cpu:7.2f} s CPU {run.outcome.seconds:7.2f} s wall"
            f" {run.outcome.bytes / 1e6:7.1f} MB"
        )
    added = (two.cpu - clear.cpu) / options.rows
    print(f"One phe encryption: {1e3 * encryption:.2f} ms; added for a row: {1e3 * added:.2f} ms")
    print(f"Encryptions a row:  {added / encryption:.3f} (at most {TARGET_ENCRYPTIONS_A_ROW})")
    if len(cores) == 2:
        speed_up = one.outcome.seconds / two.outcome.seconds
        each = ", ".join(f"{b.outcome.seconds / a.outcome.seconds:.2f}" for a, b in turns)
        print(f"Two cores over one: {speed_up:.2f} (at least {TARGET_SPEED_UP}); by turn, {each}")
    print(f"Rounds:             {two.outcome.rounds} (at most {TARGET_ROUNDS})")


if __name__ == "__main__":
    main()
