"""Training between two parties, beside its bare curve operations and Paillier encryptions."""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import phe
from nacl import bindings

from benchmarks import linkage_cases as cases
from clients.registry import load_handlers
from fedvrl import Study
from fedvrl.crypto import curve
from fedvrl.crypto.paillier.arithmetic import Encryptor
from fedvrl.crypto.paillier.keypair import generate_key
from simulations.federation import Federation
from strategies import strategy_for
from strategies.base import ProtocolStrategy

TARGETS = "Targets: 10 rounds, 6 kB a row, 2 x the bare operations; 10 x the rows in 12 x the time"


def study_of(rows: int, terms: int, clean_id: bool) -> Study:
    """Half of each file's people are in the other."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2 * rows, terms))
    labels = (values.sum(axis=1) / terms**0.5 + rng.logistic(size=2 * rows) > 0).astype(int)
    if clean_id:
        people = np.arange(rows), np.arange(rows) + rows // 2
        files = tuple(
            pd.DataFrame({"entity": p, "customer": [f"C{n:08d}" for n in p]}) for p in people
        )
    else:
        files = cases.generated(rows)
    parties: dict[str, dict[str, object]] = {}
    for name, file, own in zip("ab", files, np.array_split(range(terms), 2), strict=True):
        who = file["entity"].astype(int).to_numpy()
        table = file.drop(columns="entity").assign(**{f"x{n}": values[who, n] for n in own})
        parties[name] = {"data": table if parties else table.assign(y=labels[who])}
    parties["a"]["labels"] = True
    linkage = {"identifiers": list(files[0].columns[1:]), "method": "keys"}
    return Study(label="y", holdout=0, coordinator="a", linkage=linkage, parties=parties)


def cpu_seconds(work: Callable[[], object], times: int) -> float:
    began = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - began) / times


def bare_operations() -> dict[str, Callable[[], float]]:
    """What times one operation of each kind, on one core. The table for rows is built already."""
    secret, key = os.urandom(32), generate_key()
    point, encryptor = bindings.crypto_scalarmult_base(secret), Encryptor(key, 6000)
    multiply, to_curve = bindings.crypto_scalarmult, bindings.crypto_core_ed25519_from_uniform
    zeros, encrypt = encryptor.zeros, key.public.phe.raw_encrypt
    zeros(1)
    return {
        "scalar multiplications": lambda: cpu_seconds(lambda: multiply(secret, point), 1000),
        "maps to the curve": lambda: cpu_seconds(lambda: to_curve(secret), 500),
        "row encryptions": lambda: cpu_seconds(lambda: zeros(256), 1) / 256,
        "phe encryptions": lambda: cpu_seconds(lambda: encrypt(1), 3),
    }


def measure(study: Study, rows: int, bare: dict[str, Callable[[], float]]) -> float:
    """The bare operations are timed after every round, since a shared machine's speed drifts."""
    calls: list[tuple[str, int]] = []
    samples, sampling = [], []

    def before(owner: object, name: str, note: Callable[..., object]) -> object:
        plain = getattr(owner, name)
        return patch.object(owner, name, lambda *given: (note(*given), plain(*given))[1])

    def counted(owner: object, name: str, kind: str, count: Callable[..., int]) -> object:
        return before(owner, name, lambda *given: calls.append((kind, count(*given))))

    def sample(*_: object) -> None:
        began = time.process_time()
        samples.append({kind: timed() for kind, timed in bare.items()})
        sampling.append(time.process_time() - began)

    with (
        TemporaryDirectory() as folder,
        counted(curve, "blind", "scalar multiplications", lambda points, *_: points.size // 32),
        counted(curve, "hash_to_curve", "maps to the curve", lambda values, _: values.size),
        counted(Encryptor, "zeros", "row encryptions", lambda _, count: count),
        counted(phe.PaillierPublicKey, "raw_encrypt", "phe encryptions", lambda *_: 1),
        before(ProtocolStrategy, "configure_train", sample),
    ):
        federation, strategy = Federation(study, Path(folder)), strategy_for(study, "linked")
        began = time.process_time()
        outcome = federation.run(strategy)
        seconds = time.process_time() - began - sum(sampling)
    counts = pd.DataFrame(calls).groupby(0)[1].sum()
    costs = pd.DataFrame(samples).mean()
    print(
        f"{rows:,} rows a side: {outcome.rounds} rounds, {outcome.bytes / rows / 1000:.2f} kB a "
        f"row, {seconds:.1f} CPU s, {seconds / (counts * costs).sum():.2f} x the bare operations"
    )
    for kind, count in counts.items():
        print(f"  {count:,} {kind} at {costs[kind] * 1e6:,.0f} us: {count * costs[kind]:.1f} s")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000], help="in each file")
    parser.add_argument("--terms", type=int, default=26, help="at the two parties together")
    parser.add_argument("--clean-id", action="store_true", help="in place of names with typos")
    options = parser.parse_args()
    print(TARGETS)
    cases.link(cases.generated(50), method="keys")  # loads the compiled kernels
    bare = bare_operations()
    load_handlers()
    seconds = [
        measure(study_of(rows, options.terms, options.clean_id), rows, bare)
        for rows in options.rows
    ]
    if len(seconds) > 1:
        growth = options.rows[-1] / options.rows[0]
        print(f"{growth:g} x the rows took {seconds[-1] / seconds[0]:.1f} x the time")


if __name__ == "__main__":
    main()
