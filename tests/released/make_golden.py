"""Write ``golden/`` with the released fedvrl, commit 84c2cc9. See README.md beside this file."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
from invented import CONTACTS, IDENTIFIERS, tables

from fedvrl import Model, Study
from fedvrl.cli.main import main
from fedvrl.deployment import keys
from fedvrl.privacy.ledger import Budget, Ledger, Use
from simulations import compare, predict, split, sweep, train

GOLDEN = Path(__file__).resolve().parent / "golden"
COLUMNS = {
    "region": {"categories": ["north", "south", "coast"]},
    "age": {"bounds": [18, 95], "cuts": [35, 55]},
    "income": {"bounds": [-4, 4]},
    "job": {"categories": ["clerk", "nurse", "smith"]},
    "opened": {"bounds": [18262, 20089], "dates": True},
    "claims": {"bounds": [-4, 4]},
    "months": {"bounds": [-9, 60]},
    "cover": {"categories": ["basic", "full", "fleet"]},
}
FEATURES = {
    "bank": ["income", "job", "opened"],
    "insurer": ["claims", "months", "cover"],
    "telco": ["calls"],
}


def linking(method, identifiers):
    return {"linkage": {"method": method, "identifiers": identifiers}}


MODELS = {
    "linked-clk": ("linked", "paillier", {}),
    "linked-clk-contacts": ("linked", "clear", linking("clk", CONTACTS)),
    "linked-clk-binned": ("linked", "clear", {"basis": "binned"}),
    "linked-clk-three-parties": ("linked", "shares", {"parties": 3}),
    "linked-clk-blind": ("linked", "paillier", {"privacy": {"blind_solve": True}}),
    "linked-exact": ("linked", "clear", linking("exact", IDENTIFIERS)),
    "linked-exact-number": ("linked", "clear", linking("exact", ["member_no"])),
    "linked-exact-phone-email": ("linked", "clear", linking("exact", ["phone", "email"])),
    "linked-exact-company": ("linked", "clear", linking("exact", ["company", "address"])),
    "linked-cosine": (
        "linked",
        "clear",
        {**linking("cosine", []), "shared": ["region", "age", "height", "weight"]},
    ),
    "linked-labels": ("linked-labels", "clear", {"labels": True}),
    "rados": ("rados", "clear", {}),
    "rados-binned-contacts": (
        "rados",
        "clear",
        {"basis": "binned", "labels": True, **linking("clk", CONTACTS)},
    ),
    "dp-rados": ("dp-rados", "clear", {"columns": COLUMNS, "privacy": {"epsilon": 20}}),
    "drl": ("drl", "clear", {"labels": True, **linking("exact", ["member_no"])}),
    "radoboost": ("radoboost", "clear", {"labels": True, **linking("exact", ["email"])}),
}

EVERY_KEY = """\
[study]
label = "default"
positive = "yes"
shared = ["region", "age"]
holdout = 0.3
holdout_from = { opened = 2023-01-01 }
evaluation = "../tables/joined.csv"
seed = 7
basis = "binned"
ridge = 0.5
proportions = "laplacian"

[linkage]
method = "clk"
identifiers = ["name", "born", "postcode", "address"]
threshold = 0.8
kinds = { name = "name", born = "date", postcode = "code", address = "text" }

[privacy]
epsilon = 2
delta = 1e-7
min_group = 12
blind_solve = true

[columns]
age = { bounds = [18, 95], cuts = [30, 45, 60] }
opened = { bounds = [2015-01-01, 2025-01-01] }
region = { categories = ["north", "south", "coast"] }

[parties.bank]
data = "../tables/bank.csv"
labels = true
id = "no"
truth = "no"
rename = { given_name = "name", surname = "name" }
features = ["income", "job"]
decimal = "."
dates = "day-first"
encoding = "utf-8"
separator = ","
header_row = 1

[parties.insurer]
data = "insurer.xlsx"
sheet = "Customers"
recode = { region = { N = "north" } }
ignore = ["phone", "email"]
"""
CONSENT = """\
format = 1
methods = ["linked", "linked-labels", "rados", "dp-rados", "drl", "radoboost"]
engines = ["paillier", "shares"]
min_links = 150
min_key_bits = 3072
reveal_proportions = true
ledger = "all-studies.ledger"

[budget]
epsilon = 3
delta = 1e-5
scored_rows = 1000

[peers]
bank = "{}"
"""
SWEEP = """\
[sweep]
table = "../tables/bank.csv"
label = "default"
shared = ["region"]
holds = { bank = ["height", "job"], insurer = ["income"] }

[grid]
wrong_links = [0, 0.5]
methods = ["local", "linked", "dp-rados"]
seeds = 1
"""


def command(*arguments):
    try:
        main(arguments)
    except SystemExit as stop:
        if stop.code:
            raise


def write_json(path, content):
    Path(path).write_text(json.dumps(content, indent=1, default=str) + "\n")


def study_of(parties=2, labels=False, **settings):
    specs = {
        name: {"data": f"tables/{name}.csv", "labels": labels, "features": FEATURES[name]}
        for name in list(FEATURES)[:parties]
    }
    specs["bank"] |= {"labels": True, "id": "no"}
    usual = {"shared": ["region", "age"], **linking("clk", IDENTIFIERS)}
    return Study(label="default", parties=specs, **usual | settings)


def make_models():
    joined = pd.read_csv("tables/joined.csv")
    for name, (method, engine, settings) in MODELS.items():
        folder, study = Path("models", name), study_of(**settings)
        train(study, method, engine=engine, out=folder)
        (folder / "study.toml").write_text(study.to_toml(folder))
        new = {party: f"tables/{party}_new.csv" for party in study.names}
        scores = predict(folder / "study.toml", folder, new)
        scores.to_csv(folder / "scores.csv", index=False, float_format="%.10f")
        on_joined = pd.DataFrame({"score": Model.load(folder).decision_function(joined)})
        on_joined.to_csv(folder / "joined_scores.csv", index=False, float_format="%.10f")
        print(name, "links", scores["linked"].sum(), "of", len(scores))


def make_studies():
    Path("studies").mkdir()
    Path("studies/every-key.toml").write_text(EVERY_KEY)
    files = "tables/bank.csv", "tables/insurer.csv"
    command("init", *files, "--label", "default", "--out", "studies/init.toml")
    table = pd.read_csv("tables/bank.csv")[["region", "height", "income", "job", "default"]]
    split(table[:200], "default", shared=["region"], out="studies/split")
    settings = {}
    for path in sorted(Path("studies").rglob("*.toml")):
        settings[path.as_posix()] = Study.load(path).model_dump()
        for holder in settings[path.as_posix()], *settings[path.as_posix()]["parties"].values():
            for key in {"data", "evaluation"} & set(holder):
                holder[key] = holder[key] and os.path.relpath(holder[key])
    write_json("studies/settings.json", settings)


def make_deployment():
    keys._CERTIFICATE_DAYS = 36_500  # or the tests would fail when it expires
    command("keygen", "coordinator", "--host", "127.0.0.1", "--out", "deployment")
    folder = Path("deployment")
    prints = {"coordinator": keys.certificate_fingerprint(keys.load_certificate(folder))}
    for party in "bank", "insurer":
        command("keygen", party, "--out", "deployment")
        prints[party] = keys.PartyKeys.load(folder, party).fingerprint
    write_json(folder / "fingerprints.json", prints)

    template = (folder / "bank.consent.toml").read_text()
    filled = template.replace("methods = []", 'methods = ["linked"]')
    filled = filled.replace("scored_rows = 0", "scored_rows = 500")
    (folder / "bank.consent.toml").write_text(f'{filled}insurer = "{prints["insurer"]}"\n')
    (folder / "insurer.consent.toml").write_text(CONSENT.format(prints["bank"]))

    study, budget = study_of().digest(), Budget(epsilon=3.0, delta=1e-5, scored_rows=1000)
    Ledger(folder / "bank.ledger", budget).charge(Use(run="0" * 32, study=study, method="linked"))
    uses = [
        {"method": "dp-rados", "epsilon": 1.0, "delta": 1e-6},
        {"method": "dp-rados", "epsilon": 1.5, "delta": 1e-6},
        {"method": "linked"},
        {"method": "scoring", "scored_rows": 120},
    ]
    for run, use in enumerate(uses):
        ledger = Ledger(folder / "all-studies.ledger", budget)
        ledger.charge(Use(run=str(run) * 32, study=study, **use))


def make_results():
    everything = "local,local-trees,ideal,linked,linked-labels,rados,dp-rados,drl,radoboost"
    table = pd.read_csv("tables/bank.csv")[["region", "height", "income", "job", "default"]]
    study = split(table, "default", shared=["region"], labels="all")
    compare(study, everything, out="results/every-method")
    blind = study_of(privacy={"blind_solve": True})
    compare(blind, "local,ideal,linked,dp-rados", out="results/blind-with-skips")
    compare(study_of(parties=3), "local,linked", engine="shares", out="results/shares")
    command("rehearse", "studies/split/study.toml", "--out", "results/nodes")
    for folder in Path("results").iterdir():
        for path in folder.iterdir():
            if path.name != "results.json":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    demo = compare(None, everything.replace("local-trees,", ""), engine="clear")
    aucs = {name: [result.auc, result.auc_deployed] for name, result in demo.methods.items()}
    write_json("demo_aucs.json", aucs)


def make_sweep():
    """Finish a sweep, then take away what it would not have written if stopped halfway."""
    Path("sweep").mkdir()
    Path("sweep/sweep.toml").write_text(SWEEP.replace("[0, 0.5]", "[0]"))
    sweep("sweep/sweep.toml", "sweep", workers=1)
    kept = {*Path("sweep/runs").iterdir(), Path("sweep/sweep.toml"), Path("sweep/results.csv")}
    Path("sweep/sweep.toml").write_text(SWEEP)
    sweep("sweep/sweep.toml", "sweep", workers=1)
    for path in {*Path("sweep").rglob("*.*")} - kept:
        path.unlink()
    Path("sweep/results.csv").rename("sweep/finished.csv")


def mark_keys():
    """Version control ignores real keys by their suffixes. The tests put the names back."""
    for path in [*Path().rglob("*.key"), *Path().rglob("*.secret")]:
        path.rename(f"{path}.for-tests")
    for path in Path().rglob("*.lock"):
        path.unlink()


if __name__ == "__main__":
    (GOLDEN / "tables").mkdir(parents=True)
    os.chdir(GOLDEN)
    for name, table in tables().items():
        table.to_csv(f"tables/{name}.csv", index=False)
    make_studies()
    make_deployment()
    make_sweep()
    make_models()
    make_results()
    mark_keys()
