"""Beside phe, HEU and FATE, all with 2048-bit keys: python -m benchmarks.encrypted_peers

The product is W' Enc(M) for 16-bit matrices, whose rows neither peer packs. FATE runs its
coordinated logistic regression in full batches on aligned rows, and needs many epochs.
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np
import phe

from benchmarks.environments import Peer
from benchmarks.numeric_study import numeric_study
from benchmarks.paillier import train
from fedvrl.arrays import Int64s
from fedvrl.crypto.paillier.arithmetic import Encryptor, decrypt, signed
from fedvrl.crypto.paillier.keypair import KEY_BITS, generate_key
from fedvrl.crypto.paillier.packing import Packing
from fedvrl.crypto.paillier.powers import weighted_sums

SCRIPTS = Path(__file__).parent / "peers"
HEU = Peer("heu", ("sf-heu==0.5.2b0", "numpy<2"))
FATE = Peer("fate", ("pyfate==2.2.0", "torch==2.13.0", "pandas==2.2.3", "setuptools<80"))

TARGET_OVER_HEU = 20
PHE_ROWS = 20  # its cost is the same for every row, so a few rows are timed and scaled
BOUND = 32767

T = TypeVar("T")
Steps = dict[str, dict[str, float]]


def timed(steps: Steps, name: str, work: Callable[[], T]) -> T:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    steps[name] = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    return result


def our_product(m: Int64s, w: Int64s) -> Steps:
    """From the public key alone, with the building of the table counted."""
    key, steps = generate_key(KEY_BITS), Steps()
    packing = Packing.of([len(m) * BOUND**2] * m.shape[1], KEY_BITS)
    uses = len(m) * packing.plaintexts
    rows = timed(steps, "encrypt", lambda: Encryptor(key.public, uses).encrypt_rows(m, packing))
    product = timed(steps, "multiply", lambda: weighted_sums(key.public, rows, w))
    opened = timed(
        steps, "decrypt", lambda: packing.unpack(signed(key.public, decrypt(key, product)))
    )
    if not np.array_equal(opened, w.T @ m):
        raise SystemExit("Our product is wrong.")
    return steps


def phe_product(m: Int64s, w: Int64s) -> Steps:
    (public, private), steps = phe.generate_paillier_keypair(n_length=KEY_BITS), Steps()
    few, weights = m[:PHE_ROWS].astype(object), w[:PHE_ROWS].astype(object)
    rows = timed(steps, "encrypt", lambda: np.frompyfunc(public.encrypt, 1, 1)(few))
    product = timed(steps, "multiply", lambda: weights.T @ rows)
    steps = {name: {k: v * len(m) / len(few) for k, v in s.items()} for name, s in steps.items()}
    timed(steps, "decrypt", lambda: np.frompyfunc(private.decrypt, 1, 1)(product))
    return steps


def products(rows: int, columns: int, folder: Path) -> None:
    m, w = np.random.default_rng(0).integers(-BOUND, BOUND + 1, (2, rows, columns))
    w = np.abs(w)  # a negative weight costs the peers an inversion, which a user could avoid
    np.savez(folder / "matrices.npz", m=m, w=w)
    our_product(m[:50], w[:50])  # loads the compiled kernel
    runs = {
        "fedvrl": our_product(m, w),
        "HEU": HEU.run(SCRIPTS / "heu_product.py", folder / "matrices.npz", KEY_BITS),
        f"phe, from {PHE_ROWS} rows": phe_product(m, w),
    }
    print(f"W' Enc(M), both {rows:,} x {columns} of 16 bits. Seconds of wall time (of CPU):")
    for name, steps in runs.items():
        spent = (f"{step} {s['wall']:.2f} ({s['cpu']:.2f})" for step, s in steps.items())
        print(f"  {name:18} {', '.join(spent)}")
    for counted in ["multiply"], ["encrypt", "multiply", "decrypt"]:
        ours, *peers = (sum(steps[step]["wall"] for step in counted) for steps in runs.values())
        print(
            f"{' + '.join(counted)}: {peers[0] / ours:.1f} times as fast as HEU "
            f"(at least {TARGET_OVER_HEU}), {peers[1] / ours:.0f} times as fast as phe"
        )


def training(rows: int, columns: int, folder: Path) -> None:
    study, joined = numeric_study(rows, columns, 1.0)
    joined.to_csv(folder / "joined.csv", index=False)
    one, two = FATE.run(SCRIPTS / "fate_epoch.py", folder / "joined.csv", KEY_BITS)
    ours = train(study, "paillier", sorted(os.sched_getaffinity(0))).cpu
    print(f"Training on {rows:,} rows of {columns} + {columns} columns. CPU seconds, all roles:")
    print(f"  fedvrl, the whole run with linkage  {ours:.1f}")
    print(f"  FATE, one epoch with its start-up   {one:.1f}")
    print(f"  FATE, one more epoch                {two - one:.1f}")
    print(f"A whole run over one more epoch: {ours / (two - one):.2f} (under 1)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--columns", type=int, default=12)
    parser.add_argument("--only", choices=["products", "training"])
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        for part in products, training:
            if options.only in (None, part.__name__):
                part(options.rows, options.columns, Path(folder))


if __name__ == "__main__":
    main()
