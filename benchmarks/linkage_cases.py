"""Pairs of files with a known truth, for the linkage benchmarks and tests.

A file is a table of text: ``entity``, equal for the same person, and the identifiers.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.links import Links
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.plain import link_tables
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable
from simulations.data.people import IDENTIFIERS, invent, mistype

Files = tuple[pd.DataFrame, ...]

KEY = bytes(range(32))
NAMES = "abcd"
BIRTH_DATES = ("date_of_birth", "dob")
_TRADES = (
    "Builders Catering Consulting Engineering Farms Foods Haulage Holdings Logistics Media Motors "
    "Plumbing Printing Properties Services Software Textiles Trading"
)
_PERSONAL = ("given_name", "givenname", "first_name", *BIRTH_DATES)


def public(data: Path, name: str, parties: str = "ab") -> Files:
    files = [
        pd.read_csv(data / "linkage" / name / f"{party}.csv.gz", dtype=str, keep_default_na=False)
        for party in parties
    ]
    common = [column for column in files[0] if all(column in file for file in files)]
    return tuple(file[common] for file in files)


def counties(data: Path) -> Files:
    tables = tables_of(Study.load(data / "counties" / "study.toml")).values()
    return tuple(t.identifiers.assign(entity=t.truth)[["entity", "county"]] for t in tables)


def generated(
    rows: int, overlap: float = 0.5, typos: float = 0.2, seed: int = 0, households: float = 0.0
) -> Files:
    """The second file has the typos. A share ``households`` of the people live with another."""
    common = round(rows * overlap)
    people = invent(2 * rows - common, seed)
    if homes := int(households * len(people) / 2):
        one, other = (
            np.random.default_rng(seed).permutation(len(people))[: 2 * homes].reshape(2, -1)
        )
        for column in "surname", "postcode":
            people.loc[one, column] = people[column].to_numpy()[other]
    files = people[:rows], mistype(people[rows - common :], typos, seed)
    return tuple(
        file.assign(entity=file.index.astype(str))[["entity", *IDENTIFIERS]].reset_index(drop=True)
        for file in files
    )


def organisations(rows: int, overlap: float = 0.5, typos: float = 0.2, seed: int = 0) -> Files:
    """Firms with addresses. The second file has typos, and drops some legal forms and trades."""
    common, rng = round(rows * overlap), np.random.default_rng(seed)
    count = 2 * rows - common
    founders, places = invent(count, seed), invent(count, seed + 1000)
    trades, forms, streets = (
        pd.Series(rng.choice(words.split(), count), founders.index)
        for words in (_TRADES, "Ltd Ltd Limited plc LLP GmbH", "Road Street Lane Avenue Way")
    )
    partners = (" & " + places["surname"]).where(rng.random(count) < 0.4, "")
    stems = founders["surname"] + partners
    stems = stems.where(rng.random(count) < 0.6, founders["given_name"] + " " + stems)
    numbers = pd.Series(rng.geometric(0.02, count).astype(str), founders.index)
    firms = pd.DataFrame(
        {
            "company": stems + " " + trades + " " + forms,
            "address": numbers + " " + places["given_name"] + " " + streets,
            "postcode": founders["postcode"],
        }
    )
    firms = firms[~firms["company"].duplicated()]
    rows, lots = rows * len(firms) // count, rng.random(len(firms))
    short = (stems + " " + trades)[firms.index].where(lots < 0.2, (stems + " " + forms))
    theirs = firms.assign(company=firms["company"].where(lots > 0.3, short))[-rows:]
    files = firms[:rows], mistype(theirs, typos, seed)
    return tuple(
        file.assign(entity=file.index.astype(str))[["entity", *firms]].reset_index(drop=True)
        for file in files
    )


def only(files: Files, columns: Sequence[str]) -> Files:
    return tuple(file[["entity", *columns]] for file in files)


def subsample(files: Files, rows: int, overlap: float, seed: int) -> Files:
    rng = np.random.default_rng(seed)
    both = rng.permutation(sorted(set(files[0]["entity"]) & set(files[1]["entity"])))
    common, spare = np.split(both, [round(rows * overlap)])
    chosen = []
    for side, file in enumerate(files):
        alone = rng.permutation([*file["entity"][~file["entity"].isin(both)], *spare[side::2]])
        chosen.append(file[file["entity"].isin([*common, *alone[: rows - len(common)]])])
    return tuple(chosen)


def respelled(files: Files, layout: str = "{d}/{m}/{y}") -> Files:
    """The second file in capitals, with its dates in another layout."""
    file = files[1].apply(lambda column: column if column.name == "entity" else column.str.upper())
    for column in file.columns.intersection(list(BIRTH_DATES)):
        day_first = file[column].str.fullmatch(r"\d\d-\d\d-\d{4}").mean() > 0.5
        pattern = r"^(?P<y>\d{4})-?(?P<m>\d\d)-?(?P<d>\d\d)$"
        pattern = r"^(?P<d>\d\d)-(?P<m>\d\d)-(?P<y>\d{4})$" if day_first else pattern
        spelling = layout.replace("{d}/{m}", "{m}/{d}") if day_first else layout
        template = spelling.format(y=r"\g<y>", m=r"\g<m>", d=r"\g<d>")
        file[column] = file[column].astype(object).str.replace(pattern, template, regex=True)
    return files[0], file


def with_duplicates(files: Files, share: float = 0.15) -> Files:
    """Each file with mistyped copies of some of its rows."""
    grown = []
    for seed, file in enumerate(files, 1):
        again = file.sample(frac=share, random_state=seed)
        copies = mistype(again.drop(columns="entity"), 0.25, seed).assign(entity=again["entity"])
        grown.append(pd.concat([file, copies], ignore_index=True))
    return tuple(grown)


def repeated(files: Files, typos: float = 0.2, most: int = 5) -> Files:
    """Each row one to ``most`` times, and each copy with fresh errors in a share of its cells."""
    grown = []
    for seed, file in enumerate(files, 7):
        times = np.random.default_rng(seed).integers(1, most + 1, len(file))
        rows = file.iloc[np.repeat(np.arange(len(file)), times)].reset_index(drop=True)
        copies = mistype(rows.drop(columns="entity"), typos, seed)
        grown.append(copies.assign(entity=rows["entity"])[file.columns])
    return tuple(grown)


def with_relatives(files: Files, share: float = 0.15) -> Files:
    """Each file with new people who differ from somebody in it only by given name and birthday."""
    grown = []
    for seed, file in enumerate(files, 1):
        kin = file.sample(frac=share, random_state=seed)
        for place, column in enumerate(file.columns.intersection(list(_PERSONAL))):
            kin[column] = file[column].sample(len(kin), random_state=9 * seed + place).to_numpy()
        kin["entity"] = [f"relative {seed} {number}" for number in range(len(kin))]
        grown.append(pd.concat([file, kin], ignore_index=True))
    return tuple(grown)


def with_households(files: Files, share: float = 0.15, *, scattered: bool = False) -> Files:
    """A share of the people gain a relative, who is in the same files as they are.

    If ``scattered``, the relative is in the same files as some other person.
    """
    everybody = pd.concat(files).drop_duplicates("entity").set_index("entity")
    heads = everybody.sample(frac=share, random_state=0).index
    models, likes = (everybody.sample(len(heads), random_state=seed).index for seed in (1, 2))
    names = np.array([f"relative {number}" for number in range(len(heads))])
    grown = []
    for file in files:
        known = file.drop_duplicates("entity").set_index("entity").combine_first(everybody)
        kin = known.loc[heads].assign(entity=names)
        for column in file.columns.intersection(list(_PERSONAL)):
            kin[column] = np.roll(known.loc[models, column], file.columns.get_loc(column))
        present = (likes if scattered else heads).isin(file["entity"])
        grown.append(pd.concat([file, kin[present]], ignore_index=True))
    return tuple(grown)


def study_of(files: Files, **linkage: object) -> Study:
    """The smallest study that links these files. Labels alternate, and nothing is held out."""
    parties: dict[str, dict[str, object]] = {
        name: {"data": file.assign(**{f"x_{name}": np.arange(len(file)) % 7}), "truth": "entity"}
        for name, file in zip(NAMES, files, strict=False)
    }
    lead = files[0].assign(x_a=np.arange(len(files[0])) % 7, y=np.arange(len(files[0])) % 2)
    parties["a"] |= {"data": lead, "labels": True}
    identifiers = [column for column in files[0] if column != "entity"]
    return Study(
        label="y", holdout=0, linkage={"identifiers": identifiers, **linkage}, parties=parties
    )


def tables_of(study: Study) -> dict[str, PartyTable]:
    return {name: load_party(study, name, need_label=False) for name in study.names}


def link(files: Files, settings: LinkSettings | None = None, **linkage: object) -> Links:
    """The links by their rows in ``files``. One row stands for a person whom a partner repeats."""
    return link_study(study_of(files, **linkage), settings)


def link_study(study: Study, settings: LinkSettings | None = None) -> Links:
    tables = tables_of(study)
    links = link_tables(tables, study, KEY, settings=settings)
    rows = {n: tables[n].take(rows).ids.astype(np.int64) - 1 for n, rows in links.rows.items()}
    return replace(links, rows=rows)


def accuracy(files: Files, links: Links) -> tuple[np.ndarray, np.ndarray]:
    """Precision and F1 of the best 0, 1, 2, ... links. A person found twice is recalled once."""
    order = np.argsort(-links.scores, kind="stable")
    who = [
        f["entity"].to_numpy()[rows[order]]
        for f, rows in zip(files, links.rows.values(), strict=True)
    ]
    right = np.all([entities == who[0] for entities in who], axis=0)
    new = right & ~pd.Series(np.where(right, who[0], "")).duplicated().to_numpy()
    possible = len(set.intersection(*(set(file["entity"]) for file in files)))
    precision = np.append(0, np.cumsum(right) / np.arange(1, len(right) + 1))
    recall = np.append(0, np.cumsum(new) / max(possible, 1))
    return precision, 2 * precision * recall / np.maximum(precision + recall, 1e-12)


def f1(files: Files, **linkage: object) -> float:
    return float(accuracy(files, link(files, **linkage))[1][-1])
