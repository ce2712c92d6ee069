"""A synthetic bank and insurer that share customers but no customer number."""

import numpy as np
import pandas as pd

from fedvrl.arrays import Floats
from fedvrl.study import Study
from simulations.data.people import IDENTIFIERS, deal, invent

_PEOPLE = 6250  # at this overlap, 5,000 at each party
_OVERLAP = 0.75
_TYPOS = 0.1
_REGIONS = ["north", "east", "south", "west", "centre", "coast"]
_EMPLOYMENT = ["salaried", "self-employed", "casual", "retired"]
_COVER = ["basic", "standard", "full"]

_COLUMNS = {
    "age": {"bounds": [18, 95], "cuts": [35, 50, 65]},
    "region": {"categories": _REGIONS},
    "income": {"bounds": [0, 150_000]},
    "credit_used": {"bounds": [0, 1]},
    "late_payments": {"bounds": [0, 6]},
    "years_as_customer": {"bounds": [0, 30]},
    "employment": {"categories": _EMPLOYMENT},
    "claims": {"bounds": [0, 5]},
    "lapsed_policies": {"bounds": [0, 4]},
    "premium": {"bounds": [0, 2500]},
    "vehicle_age": {"bounds": [0, 25]},
    "cover": {"categories": _COVER},
}
_HELD_BY = {
    "bank": ["income", "credit_used", "late_payments", "years_as_customer", "employment"],
    "insurer": ["claims", "lapsed_policies", "premium", "vehicle_age", "cover"],
}


def demo_study(seed: int = 0) -> Study:
    """Will a customer default? Only the bank knows who did.

    Default depends on two hidden traits. The bank's columns mostly reflect strain on a
    person's money, and the insurer's their carelessness.
    """
    rng, people = np.random.default_rng(seed), invent(_PEOPLE, seed)

    def noise(scale: float = 1.0) -> Floats:
        return rng.normal(0, scale, _PEOPLE)

    age = 2025 - people["date_of_birth"].str[:4].astype(int).to_numpy()
    region, older = rng.integers(0, len(_REGIONS), _PEOPLE), (age - 50) / 20
    strain = noise() - 0.2 * older
    careless = noise() - 0.3 * older + rng.normal(0, 0.4, len(_REGIONS))[region]
    work = np.where(age > 66, 3, np.digitize(0.5 * strain + noise(), [0.4, 1.1]))
    table = pd.DataFrame(
        {
            "age": age,
            "region": np.take(_REGIONS, region),
            "income": np.exp(10.7 - 0.2 * strain + noise(0.4)).round(-2),
            "credit_used": (1 / (1 + np.exp(0.5 - 0.8 * strain + noise()))).round(2),
            "late_payments": rng.poisson(np.exp(-0.7 + 0.5 * strain + 0.1 * careless)),
            "years_as_customer": np.minimum(rng.exponential(8, _PEOPLE), age - 18).round(),
            "employment": np.take(_EMPLOYMENT, work),
            "claims": rng.poisson(np.exp(-0.4 + 0.5 * careless)),
            "lapsed_policies": rng.poisson(np.exp(-1 + 0.6 * careless + 0.2 * strain)),
            "premium": np.exp(6.5 + 0.3 * careless + noise(0.25)).round(),
            "vehicle_age": np.maximum(8 + strain + noise(4), 0).round(),
            "cover": np.take(_COVER, np.digitize(noise() - 0.5 * careless, [-0.5, 0.6])),
            "default": np.where(strain + careless + rng.logistic(size=_PEOPLE) > 1.9, "yes", "no"),
        }
    )
    table["income"] = table["income"].mask(rng.random(_PEOPLE) < 0.05)
    table["vehicle_age"] = table["vehicle_age"].mask(rng.random(_PEOPLE) < 0.1)
    held = {name: ["age", "region", *columns] for name, columns in _HELD_BY.items()}
    held["bank"].append("default")
    frames = deal(table, held, people, overlap=_OVERLAP, typos=_TYPOS, seed=seed)
    return Study(
        label="default",
        shared=["age", "region"],
        seed=seed,
        linkage={"identifiers": IDENTIFIERS},
        columns=_COLUMNS,
        parties={
            name: {"data": frame, "labels": name == "bank", "id": "record", "truth": "entity"}
            for name, frame in frames.items()
        },
    )
