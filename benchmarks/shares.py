"""The shares join and solve beside scikit-learn on the plaintext: python -m benchmarks.shares

The clock covers every role of the join, one after another, through Flower's messages: from encoded
rows and known links to the fitted model, with the small-group step.
"""

import argparse
import resource
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.linear_model import RidgeClassifier

from benchmarks.numeric_study import numeric_study
from fedvrl.arrays import Int64s
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import fit
from fedvrl.messages.join import PrepareRows
from simulations.federation import Federation
from strategies.base import ProtocolStrategy
from strategies.hidden_table import hidden_join
from strategies.protocols.linkage import link
from strategies.protocols.opening import share_secret
from strategies.rounds import Protocol, Run, ask_all, together

TARGET_RATIO = 10


class TimedJoin(ProtocolStrategy[Int64s]):
    def protocol(self, run: Run) -> Protocol[Int64s]:
        _, links, shapes = yield from together(
            share_secret(run), link(run), ask_all(run, PrepareRows())
        )
        wall, cpu, sent = time.perf_counter(), time.process_time(), len(self.transcript)
        table = yield from hidden_join(run, shapes, links.rows, merge_small=True)
        kinds = [
            shapes[n].terms[group[0]].kind for n in run.names for group in table.plan.groups[n]
        ]
        features = [i for i, kind in enumerate(kinds) if kind == "numeric"]
        label, constant = kinds.index("label"), kinds.index("constant")
        gram = yield from table.gram()
        fit(Moments.from_gram(gram, features, label=label, constant=constant))
        self.wall, self.cpu = time.perf_counter() - wall, time.process_time() - cpu
        self.traffic = sum(entry.bytes for entry in self.transcript[sent:])
        return gram


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="at each of two parties")
    parser.add_argument("--columns", type=int, default=12, help="at each of two parties")
    parser.add_argument("--overlap", type=float, default=1.0, help="the share of rows linked")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    study, joined = numeric_study(options.rows, options.columns, options.overlap)
    study = study.replace(privacy={"blind_solve": False})  # the join alone, checked by its result
    x, y = np.ascontiguousarray(joined.drop(columns="y")), joined["y"].to_numpy()

    runs, plain = [], []
    with TemporaryDirectory() as folder:
        federation = Federation(study, Path(folder))
        expected = federation.run(TimedJoin(study, "linked", "clear")).value
        for _ in range(options.repeats):
            runs.append(TimedJoin(study, "linked", "shares"))
            if not np.array_equal(federation.run(runs[-1]).value, expected):
                raise SystemExit("The engines gave different moments.")
            began = time.perf_counter()
            RidgeClassifier().fit(x, y)
            plain.append(time.perf_counter() - began)

    ours = median(run.wall for run in runs)
    print(f"{options.rows:,} rows of {options.columns} + {options.columns} columns")
    print("  shares, wall:    " + ", ".join(f"{run.wall:.2f} s" for run in runs))
    print("  shares, CPU:     " + ", ".join(f"{run.cpu:.2f} s" for run in runs))
    print("  RidgeClassifier: " + ", ".join(f"{seconds:.2f} s" for seconds in plain))
    print("The first run also loads the compiled kernel.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"Traffic: {runs[0].traffic / 1e6:,.0f} MB. Peak memory of this script: {peak:.1f} GB")
    print(f"Ratio of medians: {ours / median(plain):.1f} (at most {TARGET_RATIO})")


if __name__ == "__main__":
    main()
