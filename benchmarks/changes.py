"""How often honest data is refused in scoring, and how often broken data is, on the public tables.

python -m benchmarks.changes [--data DIR] [--seed N] [--tables A,B] [--show]

Each table's rows get invented people. Half of them train, as a partner's table and as the lead's.
Every fault is made in up to four columns, chosen at random among those that it can befall.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from fedvrl import ChangedData, Study
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.tables.profile import TableProfile
from simulations.data.datasets import catalogue, data_folder
from simulations.data.people import IDENTIFIERS, invent, mistype

Cases = Iterator[tuple[str, pd.DataFrame]]
MOST_ROWS, LEAST_ROWS = 10_000, 200


@dataclass
class Halves:
    """``then`` trained, and ``now`` has other people, with the ``risk`` of a model of ``then``."""

    then: pd.DataFrame
    now: pd.DataFrame
    risk: np.ndarray
    rng: np.random.Generator

    @classmethod
    def of(cls, table: pd.DataFrame, label: str, seed: int) -> "Halves":
        table = table.sample(min(len(table), MOST_ROWS), random_state=seed, ignore_index=True)
        labels, half = table.pop(label), len(table) // 2
        terms = scale(pd.get_dummies(table, dtype=float).fillna(0))
        model = LogisticRegression(max_iter=500).fit(terms[:half], labels[:half])
        rows = invent(len(table), seed).join(table)
        now = rows[half:].reset_index(drop=True)
        return cls(
            rows[:half], now, model.decision_function(terms[half:]), np.random.default_rng(seed)
        )

    @property
    def features(self) -> list[str]:
        return [name for name in self.then if name not in IDENTIFIERS]

    @property
    def amounts(self) -> list[str]:
        numeric = self.then[self.features].select_dtypes("number")
        return [name for name in numeric if numeric[name].nunique() > 20]

    @property
    def levels(self) -> list[str]:
        return list(self.then[self.features].select_dtypes(exclude="number"))

    def some(self, names: list[str]) -> list[str]:
        return self.rng.permutation(names)[:4].tolist()

    def drifted(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Each amount grows by up to 30%, and by some more or less for each person."""
        noise = self.rng.lognormal(0, 0.1, (len(self.amounts), len(rows)))
        growth = self.rng.uniform(1, 1.3, (len(self.amounts), 1)) * noise
        return rows.assign(**{n: rows[n] * by for n, by in zip(self.amounts, growth, strict=True)})


def honest_exports(table: Halves) -> Cases:
    then, now, rng = table.then, table.now, table.rng
    yield "the same people, in another order", then.sample(frac=1, random_state=rng)
    yield "other people", now
    yield "twice the people, or two thirds", pd.concat([then, now])
    yield "twice the people, or two thirds", then.sample(frac=0.67, random_state=rng)
    yield "amounts up to 30% higher", table.drifted(then)
    yield "amounts up to 30% higher", table.drifted(now)
    yield "a riskier clientele", now[table.risk > np.quantile(table.risk, 0.4)]
    yield "the same people, with typos", then.assign(**mistype(then[list(IDENTIFIERS)], 0.1, 0))
    yield "the same people, with new values", now[: len(then)].assign(**then[list(IDENTIFIERS)])


def honest_batches(table: Halves) -> Cases:
    now, rng = table.now, table.rng
    for rows in 1, 10, 30, 100, 1000:
        yield "1 to 1,000 at random", now.sample(min(rows, len(now)), random_state=rng)
        yield "amounts up to 30% higher", table.drifted(now.sample(frac=1, random_state=rng)[:rows])
    ranked = now.take(np.argsort(table.risk))
    for rows in 20, 50, 500:
        yield "the 20 to 500 riskiest, or safest", ranked[-rows:]
        yield "the 20 to 500 riskiest, or safest", ranked[:rows]
    for name in table.some(table.amounts):
        yield "the 50 highest or lowest in a column", now.nlargest(50, name)
        yield "the 50 highest or lowest in a column", now.nsmallest(50, name)
    for name in table.some([name for name in table.features if name not in table.amounts]):
        counts = now[name].value_counts(dropna=False)
        for level in counts[counts >= 20].index[:4]:
            yield "all of one level", now[now[name].isin([level])]


def faults(table: Halves, rows: pd.DataFrame, *, whole: bool) -> Cases:
    def each(names: list[str], change: Callable[[pd.Series], object]) -> Iterator[pd.DataFrame]:
        return (rows.assign(**{name: change(rows[name])}) for name in table.some(names))

    def commonest(column: pd.Series) -> pd.Series:
        return column == column.value_counts().index[table.rng.integers(2) % column.nunique()]

    features, amounts, levels, rng = table.features, table.amounts, table.levels, table.rng
    kinds = {
        "units: 100 times more or less": each(amounts, lambda c: c * rng.choice([100, 0.01])),
        "units: 12 times more or less": each(amounts, lambda c: c * rng.choice([12, 1 / 12])),
        "a column is blank": each(features, lambda c: None),
        "a level is renamed": each(levels, lambda c: c.mask(commonest(c), "new")),
        "columns slipped one header along": [
            rows.assign(**dict(zip(names, rows[np.roll(names, 1)].to_numpy().T, strict=True)))
            for names in (features, features[len(features) // 2 :])
        ],
        "one column sorted alone": each(features, lambda c: c.sort_values().to_numpy()),
        "half the columns a row down": [
            rows.assign(**{name: np.roll(rows[name], 1) for name in features[::2]})
        ],
        "all columns out of step with the identifiers": [
            rows.assign(**{name: rows[name].to_numpy()[order] for name in features})
            for order in (np.roll(np.arange(len(rows)), 1), rng.permutation(len(rows)))
        ],
    }
    if whole:
        kinds["a level's rows are gone"] = (rows[~commonest(rows[n])] for n in table.some(levels))
        kinds["cut short to 40%"] = [rows[: int(0.4 * len(table.then))]]
    return ((kind, frame) for kind, frames in kinds.items() for frame in frames)


def trials(table: Halves) -> Iterator[tuple[str, str, str | None]]:
    """Where, the case, and the refusal if there was one."""
    then, now = table.then, table.now
    lead = {"data": then.assign(y=np.arange(len(then)) % 2), "labels": True}
    study = Study(
        label="y",
        holdout=0,
        linkage={"identifiers": IDENTIFIERS},
        parties={"lead": lead, "partner": {"data": then}},
    )
    profiles = {name: TableProfile.of(load_party(study, name), study) for name in study.names}
    later = pd.concat([then.sample(frac=0.9, random_state=0), now[: len(then) // 10]])
    for where, party, cases in (
        ("honest export", "partner", honest_exports(table)),
        ("honest batch", "lead", honest_batches(table)),
        ("export", "partner", faults(table, later.reset_index(drop=True), whole=True)),
        (
            "batch of 1,000",
            "lead",
            faults(table, now[:1000], whole=False) if len(now) >= 1000 else (),
        ),
        ("batch of 50", "lead", faults(table, now[:50], whole=False)),
    ):
        for case, rows in cases:
            try:
                open_for_scoring(study, party, rows)(profiles[party])
                yield where, case, None
            except ChangedData as error:
                yield where, case, str(error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seed", type=int, default=10)
    parser.add_argument("--tables", help="by default, all that are in the folder")
    parser.add_argument("--show", action="store_true", help="print each wrong refusal")
    options = parser.parse_args()
    refused: dict[tuple[str, str], list[bool]] = defaultdict(list)
    if not (folder := data_folder(options.data)):
        parser.error("name the folder that has uci/ with --data, or in FEDVRL_DATA")
    tables = [t for t in catalogue().values() if t.rows >= LEAST_ROWS and t.found_in(folder)]
    tables = [t for t in tables if not options.tables or t.name in options.tables.split(",")]
    for table in tables:
        halves = Halves.of(table.load(options.data), table.label, options.seed)
        for where, case, said in trials(halves):
            refused[where, case].append(bool(said))
            if said and options.show and where.startswith("honest"):
                print(f"{table.name}, {where}, {case}: {said}")
    print(f"Refused, over {len(tables)} tables")
    for where in dict.fromkeys(where for where, _ in refused):
        for case, said in ((case, said) for (at, case), said in refused.items() if at == where):
            print(f"{where:16}{case:46}{sum(said):4} of{len(said):4}{np.mean(said):6.0%}")


if __name__ == "__main__":
    main()
