"""How often a person is linked to a relative: python -m benchmarks.relatives

The lead has some people who are not in the partner's file, where a relative is. They are
linked in training, and again as newcomers to a model that was trained without them. The target is
15% for sons and spouses. The last figures are the share of the people in both files who are linked.
"""

import argparse

import numpy as np
import pandas as pd

from benchmarks import linkage_cases as cases
from benchmarks.linkage_cases import Files
from simulations.data.people import invent, mistype

KINDS = "son", "spouse", "sibling", "twin"
NAME = "given_name", "surname"
COLUMNS = {
    "birth date, postcode": (*NAME, "date_of_birth", "postcode"),
    "birth date, phone": (*NAME, "date_of_birth", "phone"),
    "birth date, address, phone": (*NAME, "date_of_birth", "address", "postcode", "phone"),
    "address, phone": (*NAME, "address", "postcode", "phone"),
}
_YEARS_APART = {"son": (20, 42), "spouse": (0, 6), "sibling": (1, 8)}


def households(
    rows: int, kinds: tuple[str, ...], share: float, typos: float, seed: int = 0
) -> Files:
    """Half of the lead's ``rows`` are in both files. A ``share`` more have each kind of relative.

    Such a row's ``entity`` begins with its kind. The partner's file has the ``typos``.
    """
    rng, people = np.random.default_rng(seed), invent(rows * 3 // 2, seed)
    others = invent(len(people), seed + 1000)
    people["address"] = [f"{rng.integers(1, 200)} {name} Road" for name in others["surname"]]
    people["phone"] = [f"07{number:09}" for number in rng.integers(10**9, size=len(people))]
    entities, lead, count = people.index.astype(str), [], round(share * rows)
    for place, kind in enumerate(kinds):
        kin = people[rows + place * count :][:count].copy()
        if kind != "son":
            kin["given_name"] = others["given_name"][kin.index]
        if kind in _YEARS_APART:
            days = rng.integers(*np.multiply(_YEARS_APART[kind], 365), count)
            born = pd.to_datetime(kin["date_of_birth"]) + pd.to_timedelta(days, "D")
            kin["date_of_birth"] = born.where(
                born < "2020", born - pd.to_timedelta(2 * days, "D")
            ).astype(str)
        lead.append(kin.assign(entity=kind + " " + entities[kin.index]))
    theirs = mistype(people[rows // 2 :], typos, seed).assign(entity=entities[rows // 2 :])
    ours = pd.concat([people[:rows].assign(entity=entities[:rows]), *lead], ignore_index=True)
    return ours, theirs.reset_index(drop=True)


def linked(files: Files, *, newcomers: bool, between_two: bool = False) -> "pd.Series[float]":
    """The share linked of each kind of relative; and under "both", of the people in both files."""
    kinds = files[0]["entity"].str.extract("^([a-z]+)")[0]
    mode = {"coordinator": "a"} if between_two else {}
    study, settings = cases.study_of(files).replace(**mode), None
    if newcomers:
        earlier = cases.study_of((files[0][kinds.isna()], files[1])).replace(**mode)
        settings = cases.link_study(earlier).settings
    found = files[0].index.isin(cases.link_study(study, settings).rows["a"])
    kinds = kinds.mask(files[0]["entity"].isin(files[1]["entity"]), "both")
    return pd.Series(found).groupby(kinds).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--share", type=float, default=0.03, help="with each kind of relative")
    parser.add_argument("--typos", nargs="+", type=float, default=[0.0, 0.1, 0.2])
    parser.add_argument("--two", action="store_true", help="with the keys of two parties alone")
    options = parser.parse_args()
    print(f"{'In training / as newcomers':34}" + "".join(f"{k:>14}" for k in (*KINDS, "both")))
    for name, columns in COLUMNS.items():
        kinds = KINDS if "date_of_birth" in columns else ("spouse",)
        for typos in options.typos:
            files = cases.only(households(options.rows, kinds, options.share, typos), columns)
            old, new = (linked(files, newcomers=n, between_two=options.two) for n in (False, True))
            each = (f"{old[k]:.0%} / {new[k]:.0%}" if k in old else "" for k in (*KINDS, "both"))
            print(f"{name:28}{typos:6.0%}" + "".join(f"{cell:>14}" for cell in each), flush=True)


if __name__ == "__main__":
    main()
