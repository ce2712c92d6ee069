"""The invented tables behind the golden files. No row is a real person's."""

from itertools import chain

import numpy as np
import pandas as pd
from faker import Faker

CUSTOMERS, APPLICANTS = 360, 90
IDENTIFIERS = ["given_name", "surname", "born", "postcode"]
CONTACTS = ["phone", "email", "company", "address"]
_COMMON = [*IDENTIFIERS, *CONTACTS, "member_no", "region", "age", "height", "weight"]
_OWN = {
    "bank": ["income", "job", "opened"],
    "insurer": ["claims", "months", "cover"],
    "telco": ["calls"],
}
_PLACEHOLDERS = {
    "given_name": "Unknown",
    "surname": "XXX",
    "born": "1900-01-01",
    "postcode": "00000",
    "phone": "000-000-0000",
    "email": "none@example.com",
    "company": "Self-employed",
    "address": "No fixed abode",
    "member_no": "999999",
}


def tables():
    """Each party's rows to train on and to score, and the applicants with every column."""
    people = _people(CUSTOMERS + APPLICANTS)
    old, new = people[:CUSTOMERS], people[CUSTOMERS:].copy()
    new.loc[new.index[:3], "job"] = "diver"
    new.loc[new.index[3:6], ["income", "claims"]] = 1e6
    new.loc[new.index[6:9], "cover"] = "BASIC"
    made = {"joined": new[["region", "age", "height", "weight", *chain(*_OWN.values())]]}
    for seed, (party, own) in enumerate(_OWN.items()):
        for name, rows in (party, old), (f"{party}_new", new):
            rows = rows[["no", *_COMMON, *own, "default"]].copy()
            if party != "bank":
                rows = _respelled(rows).sample(frac=0.9, random_state=seed)
            made[name] = _with_repeats(rows, own[0], seed)
    return made


def later_tables():
    """For the second release: the bank with more labels and a weight, and monthly statements."""
    made, rng = tables(), np.random.default_rng(2)
    claims = _people(CUSTOMERS + APPLICANTS).set_index("no")["claims"].fillna(0)
    bank = made["bank"]
    risk = bank["income"].fillna(0) + claims[bank["no"].str[:5]].to_numpy()
    risk += rng.normal(scale=0.5, size=len(bank))
    later = {
        "bank": bank.assign(
            spend=(200 + 30 * risk).round(),
            plan=pd.cut(risk, [-np.inf, -0.7, 0.7, np.inf], labels=["small", "medium", "large"]),
            exposure=rng.integers(1, 5, len(bank)) / 4,
        ),
        "bank_new": made["bank_new"],
    }
    for name in "insurer", "insurer_new":
        rows = made[name][["no", *IDENTIFIERS, "region", "age", *_OWN["insurer"]]]
        rows = pd.concat([rows.assign(month=1), *(_a_month_later(rows, m, rng) for m in (2, 4))])
        later[name.replace("insurer", "statements")] = rows.rename(columns={"no": "customer"})
    return later


def _a_month_later(rows, month, rng):
    again = rows.sample(frac=0.3, random_state=month)
    return again.assign(
        month=month, claims=(again["claims"] + rng.normal(size=len(again))).round(2)
    )


def _people(count):
    fake, rng = Faker("en_GB"), np.random.default_rng(0)
    fake.seed_instance(0)

    def days(first, span):
        return (np.datetime64(first) + rng.integers(span, size=count)).astype(str)

    people = pd.DataFrame(
        {
            "no": [f"c{row // 2:03}" + "aA"[row % 2] for row in range(count)],
            "given_name": [fake.first_name() for _ in range(count)],
            "surname": [fake.last_name() for _ in range(count)],
            "born": days("1945-01-01", 20_000),
            "postcode": [fake.postcode() for _ in range(count)],
            "phone": [f"07700 900{number:03}" for number in rng.permutation(1000)[:count]],
            "email": [f"{fake.user_name()}@example.org" for _ in range(count)],
            "company": [f"{fake.last_name()} & {fake.last_name()} Ltd" for _ in range(count)],
            "address": [f"{row % 97 + 1} {fake.last_name()} Street" for row in range(count)],
            "member_no": [fake.bothify("0?#?-##?#") for _ in range(count)],
            "region": rng.choice(["north", "south", "coast"], count),
            "age": 10 * rng.integers(2, 8, count),
            "height": rng.normal(170, 9, count).round(1),
            "weight": rng.normal(75, 12, count).round(1),
            "income": rng.normal(size=count).round(2),
            "job": rng.choice(["clerk", "nurse", "smith", "poet"], count, p=[0.4, 0.3, 0.29, 0.01]),
            "opened": days("2020-01-01", 1500),
            "claims": rng.normal(size=count).round(2),
            "months": np.where(rng.random(count) < 0.15, -9, rng.integers(60, size=count)),
            "cover": rng.choice(["basic", "full", "fleet"], count),
            "calls": rng.normal(size=count).round(2),
        }
    )
    risk = people["income"] + people["claims"] + people["calls"] + (people["cover"] == "full")
    people["default"] = np.where(risk + rng.logistic(size=count) > 1, "yes", "no")
    for column in "income", "claims", "cover":
        people[column] = people[column].mask(rng.random(count) < 0.08)
    for column, placeholder in _PLACEHOLDERS.items():
        people.loc[rng.random(count) < 0.06, column] = placeholder
    people.loc[people.index[20::45], list(_PLACEHOLDERS)] = list(_PLACEHOLDERS.values())
    # Two people whose numbers differ only in letter case, and twins at one address.
    for row in range(10, count, 40):
        people.loc[row + 1, "member_no"] = people.loc[row, "member_no"].swapcase()
        household = ["surname", "born", "postcode", "phone", "address"]
        people.loc[row + 3, household] = people.loc[row + 2, household]
    return people


def _respelled(rows):
    """One row in four has each identifier as another organisation might write it."""
    spellings = {
        "given_name": lambda text: text[:-1],
        "surname": lambda text: text.upper().replace("E", "É"),
        "postcode": lambda text: text.replace(" ", "").lower(),
        "phone": lambda text: "+44 " + text[1:],
        "email": lambda text: text.title().replace("@", "+shop@"),
        "company": lambda text: text.replace("&", "and").replace("Ltd", "Limited"),
        "address": lambda text: text.replace("Street", "St."),
        "member_no": lambda text: text.swapcase(),
    }
    rng = np.random.default_rng(1)
    for column, respell in spellings.items():
        chosen = rng.random(len(rows)) < 0.25
        rows.loc[chosen, column] = rows.loc[chosen, column].map(respell)
    return rows


def _with_repeats(rows, feature, seed):
    """Four people come again with another value of ``feature``, and two rows come twice."""
    again = rows.sample(6, random_state=seed)
    again.loc[again.index[:4], feature] += 1.5
    return pd.concat([rows, again.assign(no=again["no"] + "2")])
