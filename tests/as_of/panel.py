"""Dated loans, a partner's monthly statements, and their point-in-time join in plain pandas."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedvrl import Study
from simulations.data.people import invent

AGGREGATE = {"spend": ["sum", "max", "last"], "calls": ["mean", "count"]}
FEATURES = ["spend_sum", "spend_max", "spend_last", "calls_mean", "calls_count", "person_rows"]
START = pd.Timestamp("2022-01-01")


def point_in_time(loans, statements, window):
    """The reference: for each loan that has any, its person's statements from earlier months."""
    both = loans[["loan", "key", "opened"]].merge(statements[["key", "day", "spend", "calls"]])
    age = (both.opened.dt.year - both.day.dt.year) * 12 + both.opened.dt.month - both.day.dt.month
    rows = both[(age >= 1) & (age <= (window or np.inf))].sort_values("day").groupby("loan")
    totals = rows.agg(
        spend_sum=("spend", "sum"),
        spend_max=("spend", "max"),
        spend_last=("spend", "last"),
        calls_mean=("calls", "mean"),
        calls_count=("calls", "count"),
        person_rows=("day", "size"),
    )
    return loans.merge(totals.astype(float), on="loan")


@dataclass
class Panel:
    """Some people have two loans. The telco meets people late, and skips some of their months."""

    loans: pd.DataFrame
    statements: pd.DataFrame
    shop: pd.DataFrame
    window: int | None
    identifiers: list[str]

    @classmethod
    def of(cls, people=200, months=8, window=3, seed=0, names=False):
        rng = np.random.default_rng(seed)
        who = invent(people, seed) if names else pd.DataFrame(index=range(people))
        identifiers = list(who) or ["key"]
        who["key"] = [f"C{7919 * n:08d}" for n in range(people)]
        person, month = np.divmod(np.arange(people * months), months)
        met = rng.integers(-months, months, people).clip(0)
        kept = (month >= met[person]) & (rng.random(len(month)) < 0.8) & (person >= people // 5)
        first = pd.date_range(START, periods=months, freq="MS")[month[kept]]
        statements = who.iloc[person[kept]].reset_index(drop=True)
        statements["day"] = first + pd.to_timedelta(rng.integers(0, 28, kept.sum()), "D")
        statements["spend"] = rng.uniform(0, 100, kept.sum()).round(2)
        statements["calls"] = pd.Series(rng.uniform(0, 9, kept.sum())).mask(lambda c: c < 0.5)

        loans = pd.concat([who.iloc[: people * 9 // 10], who.iloc[::4]], ignore_index=True)
        loans["loan"] = [f"L{n}" for n in range(len(loans))]
        days = rng.integers(-20, (months + 2) * 30, len(loans))
        loans["opened"] = START + pd.to_timedelta(days, "D")
        loans["income"] = rng.uniform(-2, 2, len(loans)).round(3)
        last = point_in_time(loans, statements, window).set_index("loan").spend_last
        loans["amount"] = loans.income + loans.loan.map(last).fillna(50) / 20
        loans["amount"] += rng.uniform(-1, 1, len(loans))
        loans["bad"] = (loans.amount > 2.5).astype(int)
        shop = who.assign(visits=rng.uniform(0, 20, people).round(1))
        return cls(loans, statements.sample(frac=1, random_state=0), shop, window, identifiers)

    @property
    def joined(self):
        return point_in_time(self.loans, self.statements, self.window)

    def study(self, *, shop=False, linker="keys", telco=(), **settings):
        truth = {} if "key" in self.identifiers else {"truth": "key"}
        bank = {"data": self.loans, "labels": True, "id": "loan", "features": ["income"]}
        dated = {"time": "day", "window": self.window, "aggregate": AGGREGATE}
        parties = {"bank": bank, "telco": {"data": self.statements} | dated | dict(telco)}
        if shop:
            parties["shop"] = {"data": self.shop}
        return Study(
            linkage={"method": linker, "identifiers": self.identifiers},
            parties={name: party | truth for name, party in parties.items()},
            **{"label": "bad", "as_of": "opened", "holdout": 0} | settings,
        )
