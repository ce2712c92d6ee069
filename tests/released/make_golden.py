"""Write ``golden/RELEASE`` with that release's fedvrl. See README.md beside this file."""

import importlib
import json
import os
import shutil
import sys
from pathlib import Path

import pandas as pd
from invented import CONTACTS, IDENTIFIERS, later_tables, tables
from observed import joined_outputs, new_rows, run_roles, sheet_entries

from fedvrl import Model, Results, Study
from fedvrl.cli.main import main
from simulations import compare, predict, split, sweep, train

# By name, since these are where the releases had them, and today's code need not.
keys = importlib.import_module("fedvrl.deployment.keys")
ledgers = importlib.import_module("fedvrl.privacy.ledger")
keys._CERTIFICATE_DAYS = 36_500  # or the tests would fail when it expires

GOLDEN = Path(__file__).resolve().parent / "golden"
FIRST, SECOND = "84c2cc9", "3e56b28"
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


# Each model's method, engine, and arguments of ``study_of``.
FIRST_MODELS = {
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

NUMBER = {"label": "spend", "task": "regression"}
CLASSES = {"label": "plan", "task": "multiclass"}
WEIGHTED = {"weight": "exposure"}
FEW_TREES = {"trees": {"count": 4, "depth": 2}}
PRIVATE = {"columns": COLUMNS | {"spend": {"bounds": [0, 400]}}, "privacy": {"epsilon": 20}}
BLIND = {"privacy": {"blind_solve": True}}
ALTERNATING = {"proportions": "alternating"}
TWO_PARTY = {"coordinator": "bank", **linking("keys", IDENTIFIERS)}
STATEMENTS = {
    "insurer": {
        "data": "tables/statements.csv",
        "person": "customer",
        "aggregate": {"claims": ["mean", "max"], "cover": ["last"]},
        "until": {"month": 4},
    }
}
ANY_CONTACT = {
    "method": "exact",
    "identifiers": ["phone", "email"],
    "any_of": [["phone"], ["email"]],
}
TWINS_APART = {"identifiers": IDENTIFIERS, "must_agree": ["given_name"]}
COSINE = {**linking("cosine", []), "shared": ["region", "age", "height", "weight"]}
STAND_INS = {"basis": "binned", "columns": {"months": {"missing": [-9]}}}
SECOND_MODELS = {
    "trees": ("linked-trees", "shares", FEW_TREES),
    "trees-number": ("linked-trees", "shares", FEW_TREES | NUMBER | WEIGHTED),
    "trees-classes": ("linked-trees", "shares", FEW_TREES | CLASSES),
    "trees-three-parties": ("linked-trees", "shares", FEW_TREES | {"parties": 3}),
    "logistic": ("linked-logistic", "shares", {}),
    "logistic-number": ("linked-logistic", "shares", NUMBER),
    "dp-linked": ("dp-linked", "shares", PRIVATE),
    "dp-linked-number": ("dp-linked", "clear", PRIVATE | NUMBER),
    "dp-rados": ("dp-rados", "clear", PRIVATE | {"labels": True}),
    "two-party": ("linked", "paillier", TWO_PARTY),
    "two-party-number": ("linked", "paillier", TWO_PARTY | NUMBER | linking("keys", ["email"])),
    "two-party-dp-rados": ("dp-rados", "paillier", TWO_PARTY | PRIVATE),
    "weighted": ("linked", "shares", WEIGHTED),
    "classes": ("linked", "clear", CLASSES | {"parties": 3}),
    "clk-contacts": ("linked", "clear", linking("clk", CONTACTS) | STAND_INS),
    "clk-free-text": ("linked", "clear", linking("clk", ["address"])),
    "clk-must-agree": ("linked", "clear", {"linkage": TWINS_APART}),
    "keys": ("linked", "clear", linking("keys", IDENTIFIERS)),
    "keys-contacts": ("linked", "clear", linking("keys", CONTACTS)),
    "exact-any-of": ("linked", "clear", {"linkage": ANY_CONTACT}),
    "exact-number": ("linked", "clear", linking("exact", ["member_no"])),
    "cosine": ("linked", "clear", COSINE),
    "repeated-people": ("linked", "clear", {"sections": STATEMENTS}),
    "rados": ("rados", "clear", {}),
}
# Each comparison's methods, engine and study. Between them they send most kinds of message.
SECOND_RESULTS = {
    "paillier": ("linked,dp-linked,dp-rados,rados", "paillier", PRIVATE),
    "shares": ("local-trees,linked-trees,linked-logistic", "shares", FEW_TREES | {"parties": 3}),
    "labels": ("linked-labels,rados,drl,radoboost", "shares", {"labels": True}),
    "proportions": ("drl", "paillier", {}),
    "clear": ("dp-linked,rados", "clear", PRIVATE | ALTERNATING),
    "classes": ("local,linked", "clear", CLASSES),
    "blind-cosine": ("linked", "paillier", BLIND | COSINE),
    "weighted-number": ("linked", "shares", WEIGHTED | NUMBER),
    "two-party": ("local,linked", "paillier", TWO_PARTY),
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
RUN_CONSENT = """\
methods = {}
engines = ["shares"]
reveal_proportions = true

[budget]
epsilon = 20
delta = 1e-6
scored_rows = 10000

[peers]
{} = "{}"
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


def command_status(*arguments):
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code


def command(*arguments):
    assert not command_status(*arguments)


def write_json(path, content):
    Path(path).write_text(json.dumps(content, indent=1, default=str) + "\n")


def study_of(parties=2, labels=False, sections=None, **settings):
    """A party's table is this release's own, or else the first release's."""
    specs = {}
    for name in list(FEATURES)[:parties]:
        own = Path(f"tables/{name}.csv")
        data = own if own.exists() else Path("..", FIRST, own)
        specs[name] = {"data": data, "labels": labels, "features": FEATURES[name]}
        specs[name] |= (sections or {}).get(name, {})
    specs["bank"] |= {"labels": True, "id": "no"}
    usual = {"label": "default", "shared": ["region", "age"], **linking("clk", IDENTIFIERS)}
    return Study(parties=specs, **usual | settings)


def write_tables(made):
    Path("tables").mkdir()
    for name, table in made.items():
        table.to_csv(f"tables/{name}.csv", index=False)


def write_study(study, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "study.toml").write_text(study.to_toml(folder))
    return folder / "study.toml"


def write_figures(table, path):
    table.to_csv(path, index=False, float_format="%.10f")


def make_models(models):
    joined = pd.read_csv(GOLDEN / FIRST / "tables/joined.csv")
    for name, (method, engine, settings) in models.items():
        folder, study = Path("models", name), study_of(**settings)
        model = train(study, method, engine=engine, out=folder)
        scores = predict(write_study(study, folder), folder, new_rows(study))
        write_figures(scores, folder / "scores.csv")
        write_figures(joined_outputs(Model.load(folder), joined), folder / "joined_scores.csv")
        print(name, "links", scores["linked"].sum(), "of", len(scores))
        if models is SECOND_MODELS:  # the first release gave no reasons
            reasons = predict(study, folder, new_rows(study), reasons=2).filter(like="reason")
            write_figures(reasons, folder / "reasons.csv")
            if method == "linked-logistic":
                write_figures(model.summary(), folder / "summary.csv")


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


def make_keys(folder):
    """Returns each role's fingerprint."""
    command("keygen", "coordinator", "--host", "127.0.0.1", "--out", folder)
    prints = {"coordinator": keys.certificate_fingerprint(keys.load_certificate(folder))}
    for party in "bank", "insurer":
        command("keygen", party, "--out", folder)
        prints[party] = keys.PartyKeys.load(folder, party).fingerprint
    return prints


def make_deployment():
    folder = Path("deployment")
    prints = make_keys(folder)
    write_json(folder / "fingerprints.json", prints)

    template = (folder / "bank.consent.toml").read_text()
    filled = template.replace("methods = []", 'methods = ["linked"]')
    filled = filled.replace("scored_rows = 0", "scored_rows = 500")
    (folder / "bank.consent.toml").write_text(f'{filled}insurer = "{prints["insurer"]}"\n')
    (folder / "insurer.consent.toml").write_text(CONSENT.format(prints["bank"]))

    Budget, Ledger, Use = ledgers.Budget, ledgers.Ledger, ledgers.Use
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


def make_unfinished_run(folder, allowed):
    """Real nodes whose run fails at the first method, or scoring, that is not ``allowed``."""
    prints = make_keys(folder)
    write_study(study_of(**PRIVATE), folder)
    for party, peer in ("bank", "insurer"), ("insurer", "bank"):
        consent = RUN_CONSENT.format(json.dumps(allowed), peer, prints[peer])
        (folder / f"{party}.consent.toml").write_text(consent)
    assert run_roles(folder, command_status) == 1
    assert (folder / "unfinished.json").exists()


def make_first_results():
    everything = "local,local-trees,ideal,linked,linked-labels,rados,dp-rados,drl,radoboost"
    table = pd.read_csv("tables/bank.csv")[["region", "height", "income", "job", "default"]]
    study = split(table, "default", shared=["region"], labels="all")
    compare(study, everything, out="results/every-method")
    blind = study_of(privacy={"blind_solve": True})
    compare(blind, "local,ideal,linked,dp-rados", out="results/blind-with-skips")
    compare(study_of(parties=3), "local,linked", engine="shares", out="results/shares")
    command("rehearse", "studies/split/study.toml", "--out", "results/nodes")
    keep_only_results_files()


def make_second_results():
    for name, (methods, engine, settings) in SECOND_RESULTS.items():
        compare(study_of(**settings), methods, engine=engine, out=f"results/{name}")
    for name, model, method in (
        ("nodes-trees", "trees", "linked-trees"),
        ("nodes-linear", "keys", "linked"),
        ("nodes-two-party", "two-party", "linked"),
    ):
        engine = SECOND_MODELS[model][1].replace("clear", "shares")
        options = "--methods", method, "--score", method, "--engine", engine
        command("rehearse", f"models/{model}/study.toml", *options, "--out", f"results/{name}")
    keep_only_results_files()
    # The sheets of both releases' results, as the second release words them.
    entries = {}
    for path in sorted(GOLDEN.glob("*/results/*")):
        name = f"{path.parents[1].name}/{path.name}"
        for role, entry in sheet_entries(Results.load(path)):
            entries.setdefault(entry, {}).setdefault(name, []).append(role)
    lines = (f"{json.dumps(entry)}: {json.dumps(places)}" for entry, places in entries.items())
    Path("sheet_entries.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def keep_only_results_files():
    for path in Path("results").glob("*/*"):
        if path.name != "results.json":
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def make_demo(methods):
    demo = compare(None, methods, engine="clear")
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


def make_first_release():
    write_tables(tables())
    make_studies()
    make_deployment()
    make_sweep()
    make_models(FIRST_MODELS)
    make_first_results()
    make_demo("local,ideal,linked,linked-labels,rados,dp-rados,drl,radoboost")


def make_second_release():
    write_tables(later_tables())
    make_sweep()
    make_models(SECOND_MODELS)
    make_second_results()
    make_unfinished_run(Path("unfinished/in-training"), ["linked", "dp-linked"])
    make_unfinished_run(Path("unfinished/in-scoring"), ["linked", "dp-linked", "rados"])
    make_demo(None)


if __name__ == "__main__":
    release = sys.argv[1]
    make = {FIRST: make_first_release, SECOND: make_second_release}[release]
    (GOLDEN / release).mkdir(parents=True)
    os.chdir(GOLDEN / release)
    make()
    mark_keys()
