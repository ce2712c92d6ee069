"""The value of partners and columns: python -m benchmarks.value [noise] [ranks] [nodes]

"noise" values a partner of pure noise over many seeds. "ranks" sets the columns' values beside
scikit-learn's permutation importance. "nodes" sets the real protocol's beside those of the same
model in the clear, and then beside a simulation's, for three seeds.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from sklearn.inspection import permutation_importance

from benchmarks.evaluation import Trained
from fedvrl import Model, Study
from fedvrl.evaluation.quality import Value, Values
from simulations import compare, split
from simulations.evaluation.holdout import HoldoutSplit
from simulations.evaluation.valuer import Valuer
from simulations.federation import load_tables
from strategies import EvaluationStrategy

TABLES = ("adult", "credit_default", "magic_gamma", "phishing", "wine_quality_white", "splice")
PARTNERS = ("telco", "shop", "gym")
_LEAST_WORTH = 0.002


def partnership(
    people: int, seed: int = 0, partners: tuple[str, ...] = PARTNERS, task: str = "binary"
) -> Study:
    """A good partner that knows 75% of the bank's people; and a weak one and one of noise, 35%.

    The telco's "arrears" and "reminders" repeat each other, and its "handset" is noise. A "twin"
    has what the telco has.
    """
    rng = np.random.default_rng(seed)
    age, income, arrears, tenure, basket, *noise = rng.normal(size=(12, people))
    plan, sex = rng.choice(["a", "b", "c"], people), np.where(tenure + noise[0] > 0, "f", "m")
    risk = 0.6 * (age - income) + arrears - 0.6 * tenure + 0.6 * (plan == "a") + 0.2 * basket
    risk += rng.logistic(size=people)
    label = {"binary": risk > 1, "regression": risk, "multiclass": np.digitize(risk, [-1, 1])}[task]
    telco = {"arrears": arrears, "reminders": arrears + noise[1] / 10, "tenure": tenure}
    telco |= {"plan": plan, "handset": noise[2]}
    held = {
        "bank": ({"age": age, "income": income, "sex": sex, "default": label}, 1),
        "telco": (telco, 0.75),
        "twin": (telco, 0.75),
        "shop": ({"basket": basket, "visits": noise[3]}, 0.35),
        "gym": ({f"habit {n}": noise[4 + n] for n in range(3)}, 0.35),
    }
    code, parties = {"code": [f"P{number:07}" for number in range(people)]}, {}
    for name in "bank", *partners:
        columns, share = held[name]
        known = np.random.default_rng([seed, len(columns), *name.encode()]).random(people) < share
        parties[name] = {"data": pd.DataFrame(code | columns)[known], "labels": name == "bank"}
    linkage = {"method": "keys", "identifiers": ["code"]}
    return Study(
        label="default", task=task, seed=seed, groups=["sex"], linkage=linkage, parties=parties
    )


def noise_partner(people: int, method: str, seeds: int) -> dict[str, float]:
    """The shares of seeds in which each thing that should happen does."""
    runs = [compare(partnership(people, seed), method, engine="clear") for seed in range(seeds)]
    found = [
        {
            "gym's interval holds zero": run.value.parties["gym"].low
            <= 0
            <= run.value.parties["gym"].high,
            "gym dropped": "gym" in run.verdict.drop,
            "telco kept": "telco" not in run.verdict.drop,
        }
        for run in runs
    ]
    return {str(name): float(share) for name, share in pd.DataFrame(found).mean().items()}


def beside_scikit_learn(study: Study, method: str) -> pd.DataFrame:
    """Each partner column's value, and its importance to the same model on the true join."""
    with patch.object(Valuer, "values", autospec=True, side_effect=Valuer.values) as valuing:
        values = compare(study, method, engine="clear", value="columns").value.columns
    valuer, model = valuing.call_args.args[:2]
    assert isinstance(model, Model)
    rows = valuer.split.measured  # of one partner, who knows them all
    frames = (frame.add_prefix(f"{party}.") for party, frame in rows.frames.items())
    joined = pd.concat([frame.reset_index(drop=True) for frame in frames], axis=1)
    theirs, others = joined[list(values)], joined.drop(columns=list(values))

    def area(_: Model, columns: pd.DataFrame, labels: np.ndarray) -> float:
        scores = model.decision_function(pd.concat([others, columns], axis=1))
        return float(valuer.split.task.headline(labels, scores))

    labels = valuer.split.labels[rows.found]
    found = permutation_importance(
        model, theirs, labels, scoring=area, n_repeats=10, random_state=0
    )
    ours = [value.value for value in values.values()]
    return pd.DataFrame({"ours": ours, "theirs": found.importances_mean}, index=list(values))


def on_nodes(study: Study, method: str, folder: Path) -> Values:
    """Trained on what real parties would have, and valued by the real protocol."""
    federation = Trained.of(study, (method,), folder).federation()
    figures = federation.run(EvaluationStrategy(study, method, "columns")).value
    return figures.qualities[method].value or Values()


def in_the_clear(study: Study, folder: Path) -> Values:
    """What a simulation would make of the model in ``folder``."""
    rows, model = HoldoutSplit(study, load_tables(study)), Model.load(folder)
    served = rows.deployed
    assert served
    unlinked = model.unlinked_scores(rows.held_out.features)
    deployed = unlinked.copy()
    deployed[served.found] = model.joint_scores(served.frames, served.present)
    return Valuer(rows, served, columns=True).values(model, deployed, unlinked)


def gaps_on_nodes(study: Study, method: str, *, two: bool) -> tuple[float, float]:
    """From the same model valued in the clear, and from a simulation, which trains its own."""
    simulated = compare(study, method, engine="clear", value="columns").value
    with TemporaryDirectory() as folder:
        found = on_nodes(
            study.replace(coordinator=study.lead if two else None), method, Path(folder)
        )
        return largest_gap(found, in_the_clear(study, Path(folder) / method)), largest_gap(
            found, simulated
        )


def largest_gap(ours: Values, theirs: Values) -> float:
    left, right = (dict[str, Value](v.parties) | v.columns | v.sets for v in (ours, theirs))
    assert left.keys() == right.keys()
    return max(abs(each.value - right[name].value) for name, each in left.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["noise", "ranks", "nodes"])
    parser.add_argument("--data", type=Path, default=os.environ.get("FEDVRL_DATA"))
    parser.add_argument("--methods", default="linked,linked-trees")
    parser.add_argument("--people", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    for method in options.methods.split(","):
        if "noise" in options.parts:
            print(method, noise_partner(options.people, method, options.seeds), flush=True)
        if "ranks" in options.parts:
            studies = {name: split(name, data=options.data, typos=0) for name in TABLES}
            both = pd.concat({name: beside_scikit_learn(s, method) for name, s in studies.items()})
            both = both[both["theirs"] > _LEAST_WORTH]
            for name, some in [*both.groupby(level=0), ("all", both)]:
                rank = spearmanr(some["ours"], some["theirs"]).statistic
                print(f"{method}, {name}: {rank:.2f} over {len(some)} columns", flush=True)
        if "nodes" in options.parts:
            for partners, two in (PARTNERS, False), (("telco",), False), (("telco",), True):
                studies = {str(n): partnership(options.people, n, partners) for n in range(3)}
                gaps = [gaps_on_nodes(study, method, two=two) for study in studies.values()]
                where = "between two" if two else f"{len(partners)} partners and a coordinator"
                print(f"{method}, {where}: {np.round(gaps, 4).T.tolist()}", flush=True)


if __name__ == "__main__":
    main()
