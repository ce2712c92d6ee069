"""Training between two parties alone, and with a third: python -m benchmarks.two_party"""

import argparse
import resource
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks import linkage_cases as cases
from fedvrl import Study, train
from fedvrl.crypto import curve
from simulations.federation import Federation
from strategies import strategy_for

TARGETS = (
    "Targets for trees on 100,000 links: 700 rounds, 80 kB a link, 4 GB, and after the matching "
    "1.5 times the CPU with a third organisation. For linked: 60 rounds."
)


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
        numbers = pd.DataFrame(values[who][:, own], file.index, own).add_prefix("x")
        table = file.drop(columns="entity").join(numbers)
        parties[name] = {"data": table if parties else table.assign(y=labels[who])}
    parties["a"]["labels"] = True
    linkage = {"identifiers": list(files[0].columns[1:]), "method": "keys"}
    return Study(label="y", holdout=0, coordinator="a", linkage=linkage, parties=parties)


def measure(study: Study, method: str) -> None:
    """The operations on the curve, which are the matching's cost, are also timed apart."""
    matching, blinding = [0.0], {name: getattr(curve, name) for name in ("blind", "hash_to_curve")}

    def timed(name: str, *given: object) -> object:
        began = time.process_time()
        found = blinding[name](*given)
        matching[0] += time.process_time() - began
        return found

    with (
        TemporaryDirectory() as folder,
        patch.multiple(curve, **{name: partial(timed, name) for name in blinding}),
    ):
        federation, strategy = (
            Federation(study, Path(folder)),
            strategy_for(study, method, "shares"),
        )
        began, started = time.process_time(), time.perf_counter()
        outcome = federation.run(strategy)
        seconds, wall = time.process_time() - began, time.perf_counter() - started
    links, remote = (
        outcome.linkage["links"],
        [e for e in outcome.transcript if "b" in (e.sender, e.receiver)],
    )
    sent, trips = sum(entry.bytes for entry in remote), len({entry.round for entry in remote})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{method}, {links:,} links: {outcome.rounds} rounds, {wall:.1f} s, {seconds:.1f} CPU s of "
        f"which {matching[0]:.1f} on the curve, {peak:.1f} GB.\n"
        f"  The partner has {trips} round trips and {sent / links / 1000:.1f} kB a link, which at "
        f"100 Mbit/s and 30 ms each way add {sent / 12.5e6 + 0.06 * trips:.0f} s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="linked-trees")
    parser.add_argument("--rows", type=int, default=20_000, help="in each file")
    parser.add_argument("--terms", type=int, default=24, help="at the two parties together")
    parser.add_argument("--names", action="store_true", help="with typos, in place of a clean ID")
    parser.add_argument("--third", action="store_true", help="also with a third organisation")
    options = parser.parse_args()
    print(TARGETS)
    study = study_of(options.rows, options.terms, not options.names)
    for coordinator in ("a", None)[: 1 + options.third]:
        warm = study_of(600, 8, not options.names).replace(coordinator=coordinator)
        train(warm, options.method, engine="shares")  # loads the compiled kernels
        measure(study.replace(coordinator=coordinator), options.method)


if __name__ == "__main__":
    main()
