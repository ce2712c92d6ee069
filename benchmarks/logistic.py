"""``linked-logistic`` on shares beside statsmodels on the joined table.
The last columns give the worst difference in a coefficient, in statsmodels' standard errors (SE),
and the worst in a standard error.

python -m benchmarks.logistic    (the public tables are read from FEDVRL_DATA)
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import statsmodels.api as sm

from fedvrl import Model, Study
from simulations.training import train_into


def cases() -> Iterator[tuple[str, pd.DataFrame, pd.Series]]:
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(10_000, 24))).add_prefix("x")
    yield "24 normal columns", x, x @ rng.normal(size=24) / 3 + rng.logistic(size=len(x)) > 0
    if not (data := os.environ.get("FEDVRL_DATA")):
        return
    a, b = (pd.read_csv(Path(data, "troubles/rare-exposure", f"{n}.csv")) for n in "ab")
    joined = a.merge(b, on="key")
    yield "rare-exposure", joined[["u", "exposed"]], joined["y"] == 1
    for name, label, positive in (
        ("banknote", "class", 1),
        ("magic_gamma", "class", "g"),
        ("credit_default", "default payment next month", 1),
    ):
        table = pd.read_csv(Path(data, "uci", f"{name}.csv.gz")).drop(columns="ID", errors="ignore")
        yield name, table.drop(columns=label), table[label] == positive


def main() -> None:
    print(
        f"{'':20}{'rows':>8}{'rounds':>8}{'MB':>6}{'CPU s':>7}{'off, in SE':>12}{'SE off by':>11}"
    )
    for name, x, y in cases():
        key, half = np.arange(len(x)), x.shape[1] // 2
        parties = {
            "a": {"data": x.iloc[:, :half].assign(key=key, y=y), "labels": True},
            "b": {"data": x.iloc[:, half:].assign(key=key)},
        }
        linkage = {"method": "exact", "identifiers": ["key"]}
        study = Study(label="y", holdout=0, basis="linear", linkage=linkage, parties=parties)
        with TemporaryDirectory() as folder:
            began = time.process_time()
            run = train_into(study, "linked-logistic", "shares", Path(folder))
            seconds, ours = time.process_time() - began, Model.load(folder).summary()
        theirs = sm.Logit(y, sm.add_constant(x.astype(float))).fit(disp=0, maxiter=100)
        ours = ours.set_index("term").loc[x.columns]
        off = ((ours["coefficient"] - theirs.params) / theirs.bse).abs().max()
        errors = (ours["standard_error"] / theirs.bse - 1).abs().max()
        print(
            f"{name:20}{len(x):8,}{run.rounds:8}{run.bytes / 1e6:6.0f}{seconds:7.1f}{off:12.3f}"
            f"{errors:11.1%}{'  (warned)' * bool(run.warnings)}"
        )


if __name__ == "__main__":
    main()
