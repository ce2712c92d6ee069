"""The evaluation on shares beside the plain figures: python -m benchmarks.evaluation

Each study is made up, trained once, and then evaluated by the real protocol, with fresh secrets
and with ledgers that allow no scoring. The plain figures are from the same models on the true join.
"""

import argparse
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import pandas as pd

from clients.assessment import noisy_figures
from clients.party import ScoringContext
from fedvrl import Model, Study
from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.crypto.randomness import seeded_key
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.crypto.sharing.twin import run_in_clear
from fedvrl.evaluation.assessor import Assessor, OwnModels, own_models
from fedvrl.evaluation.on_shares.circuit import draw_noise, evaluation_program
from fedvrl.evaluation.on_shares.design import EvaluationDesign, ModelShape, Removal
from fedvrl.evaluation.on_shares.figures import OpenedFigures
from fedvrl.evaluation.on_shares.inputs import KnownScores, LeadView, tamed
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.joint import GRID, step_for
from fedvrl.learning.tasks import MULTICLASS, REGRESSION, Labels, Task, task_named
from fedvrl.messages.evaluation import HeldOutFigures
from fedvrl.privacy.ledger import Budget, Ledger
from simulations.federation import Federation
from strategies import EvaluationStrategy, strategy_for
from strategies.outcome import Outcome

TASKS = ("binary", "regression", "multiclass")


@dataclass(frozen=True)
class Joint:
    """Each method's ``deployed`` scores of all the held-out rows, as scoring gives them.

    ``partners`` has how much of each of those the partners added.
    """

    linked: Bools
    deployed: Mapping[str, Floats]
    partners: Mapping[str, Floats]

    def take(self, rows: Bools | Int64s) -> Self:
        deployed, partners = (
            {name: scores[rows] for name, scores in by_method.items()}
            for by_method in (self.deployed, self.partners)
        )
        return type(self)(self.linked[rows], deployed, partners)


def plain_figures(rows: LabelledRows, own: OwnModels, joint: Joint) -> HeldOutFigures:
    """The exact figures, from every row's score."""
    linked, assessor = joint.linked, Assessor(rows, own, joint.linked, joint.linked)
    qualities = {name: assessor.alone(name) for name in own.scores}
    for name, deployed in joint.deployed.items():
        added = joint.partners[name][linked]
        shares = {"lead": deployed[linked] - added, "partner": added}
        qualities[name] = assessor.joint(deployed[linked], deployed, shares)
    return HeldOutFigures(qualities=qualities, evaluation=assessor.evaluation("linkage"))


def made_up_scores(
    task: Task, people: int, *, hard: bool = False, seed: int = 0
) -> tuple[LabelledRows, OwnModels, Joint]:
    """Held-out rows, with their own and joint scores. ``hard`` adds weights and repeats."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(people), rng.geometric(0.6, people) if hard else 1)
    count, outputs = len(person), 3 if task is MULTICLASS else 1
    own, added = rng.normal(size=(2, people, outputs))[:, person]
    truth, linked = own + added, (rng.random(people) < 0.75)[person]
    labels: Labels = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    if task is not MULTICLASS:
        own, added, noisy = own[:, 0] - 1, added[:, 0], truth[:, 0] - 1 + rng.logistic(size=count)
        labels = noisy if task is REGRESSION else np.where(noisy > 0, 1, -1)
    weights, added = rng.lognormal(0, 0.5 * hard, count), (added.T * linked).T
    joint = Joint(linked, {"linked": own + added}, {"linked": added})
    return (
        LabelledRows(task, labels, weights, person),
        OwnModels({"local": own}),
        joint,
    )


def made_up(
    task: str,
    people: int,
    *,
    weights: bool = False,
    repeats: bool = False,
    seed: int = 0,
    two: bool = False,
) -> Study:
    """The partner knows about three in four of the lead's people, and more of the riskier.

    Between ``two``, the lead coordinates.
    """
    rng = np.random.default_rng(seed)
    a, b, c, d, own = rng.normal(size=(5, people))
    codes = np.array([f"P{number:07}" for number in range(people)])
    known = rng.random(people) < 0.75 + 0.1 * np.tanh(a)
    partner = pd.DataFrame({"code": codes, "c": c, "d": d})[known]
    person = np.repeat(np.arange(people), rng.geometric(0.5, people) if repeats else 1)
    lead = pd.DataFrame({"code": codes[person], "a": a[person]})
    lead["b"] = b[person] + rng.normal(size=len(person)) / 2 * repeats
    risk = lead["a"] + lead["b"] * (lead["a"] > 0) + (0.8 * c + (d > 0.5) + own)[person]
    risk += rng.logistic(size=len(person))
    classes = np.take(["low", "mid", "high"], np.digitize(risk, [-0.5, 1.5]))
    lead["y"] = {"binary": risk > 1.5, "regression": 50 + 10 * risk, "multiclass": classes}[task]
    if weights:
        lead["w"] = rng.lognormal(0, 0.5, len(person))
    return Study(
        label="y",
        task=task,
        holdout=0.5,
        seed=seed,
        **({"weight": "w"} if weights else {}),
        coordinator="lead" if two else None,
        linkage={"method": "keys" if two else "exact", "identifiers": ["code"]},
        parties={"lead": {"data": lead, "labels": True}, "partner": {"data": partner}},
    )


@dataclass(frozen=True)
class Trained:
    """A study with exact identifiers, whose ``methods`` each have a model under ``folder``."""

    study: Study
    methods: tuple[str, ...]
    folder: Path

    @classmethod
    def of(cls, study: Study, methods: tuple[str, ...], folder: Path) -> Self:
        alike = study.replace(coordinator=None)  # that is quicker, and serves either mode
        for method in methods:
            Federation(alike, folder / method).run(strategy_for(alike, method, "clear"))
        return cls(study, methods, folder)

    def federation(self, seed: int = 0, *, record: bool = False) -> Federation:
        """Each ``seed`` gives other secrets and other noise."""
        federation = Federation(self.study, self.folder, record=record)
        for party in federation.parties.values():
            ledger = Ledger(self.folder / f"{party.name}.ledger", Budget(evaluations=10**6))
            party.scoring, party.seed = ScoringContext(self.folder.joinpath), seed
            party.consent = replace(party.consent, ledger=ledger)
        return federation

    def on_shares(self, own: str = "local", seed: int = 0) -> Outcome[HeldOutFigures]:
        methods = [*own.split(","), *self.methods]
        return self.federation(seed).run(EvaluationStrategy(self.study, methods))

    def plain(self) -> HeldOutFigures:
        lead, partner = (party.table for party in self.federation().parties.values())
        held_out = lead.take(lead.held_out)
        codes = pd.Index(partner.identifiers.iloc[:, 0])
        places: Int64s = codes.get_indexer(held_out.identifiers.iloc[:, 0])
        linked, deployed, added = places >= 0, dict[str, Floats](), dict[str, Floats]()
        frames = {lead.name: held_out.features, partner.name: partner.features.iloc[places]}
        for method in self.methods:
            model = Model.load(self.folder / method)
            joint, alone = model.joint_scores(frames), model.unlinked_scores(held_out.features)
            deployed[method] = np.where(linked, joint.T, alone.T).T
            added[method] = model.part_scores(frames).get(partner.name, joint - alone)
        rows = LabelledRows.of(task_named(self.study.task), held_out)
        alone = own_models(self.study, lead.take(~lead.held_out), held_out)
        return plain_figures(rows, alone, Joint(linked, deployed, added))


def opened_by_the_twin(
    study: Study,
    rows: LabelledRows,
    own: OwnModels,
    joint: Joint,
    seed: int,
    noise: bool = True,
    groups: pd.DataFrame | None = None,
    removed: Sequence[Floats] = (),
) -> OpenedFigures:
    """The circuit on plain integers, for linear models that give these scores.

    Each of ``removed`` is what the partner adds to a lone yes/no model without one of its columns.
    """
    order, count = np.argsort(rows.people, kind="stable"), len(rows)
    rows, joint = tamed(rows.take(order), study.privacy.min_group), joint.take(order)
    own = replace(own, scores={name: scores[order] for name, scores in own.scores.items()})
    step = step_for(rows.labels.std()) if rows.task is REGRESSION else GRID
    table, known = [np.ones((1, count)), joint.linked[None]], []
    for name, deployed in joint.deployed.items():
        added = joint.partners[name].reshape(count, -1) * joint.linked[:, None]
        table.append(np.rint(added / step).T)
        known.append(KnownScores(deployed.reshape(count, -1) - added, step, deployed))
    table += [np.rint(added[order] * joint.linked / step)[None] for added in removed]
    removals = (Removal(party=1, places=(0,)),) * len(removed)
    view = LeadView(rows, own, known).by(study, None if groups is None else groups.iloc[order])
    design = EvaluationDesign(
        task=study.task,
        rows=count,
        outputs=view.outputs,
        depth=view.depth,
        ties=view.ties,
        rivals=len(own.scores),
        groups=view.group_counts,
        min_group=study.privacy.min_group,
        models=(ModelShape(kind=None, layout="", widths=(0, view.outputs), removals=removals),)
        * len(known),
    )
    program, key = evaluation_program(design, study.lead), seeded_key(seed, "evaluation")
    inputs = {name: drawn * noise for name, drawn in draw_noise(program, key).items()}
    inputs |= {TABLE: np.vstack(table).astype(np.int64)} | view.inputs()
    return OpenedFigures(design, view, run_in_clear(program, inputs, key))


def by_the_twin(
    study: Study, rows: LabelledRows, own: OwnModels, joint: Joint, seed: int
) -> HeldOutFigures | None:
    opened = opened_by_the_twin(study, rows, own, joint, seed)
    if not opened.enough_linked:
        return None
    return noisy_figures(study, opened, list(own.scores), list(joint.deployed))


def gaps(found: HeldOutFigures, plain: HeldOutFigures) -> Mapping[str, float]:
    """The largest gap in a headline figure, in a gain, and in a standard error as a share."""
    headlines, gains, errors = [], [], []
    for name, ours in found.qualities.items():
        theirs = plain.qualities[name]
        headlines.append(np.subtract(ours.headline or 0, theirs.headline or 0))
        headlines.append(np.subtract(ours.headline_deployed or 0, theirs.headline_deployed or 0))
        pairs = [(gain, theirs.gains[rival]) for rival, gain in ours.gains.items()]
        pairs += [(gain, theirs.gains_deployed[r]) for r, gain in ours.gains_deployed.items()]
        gains += [a.value - b.value for a, b in pairs]
        errors += [a.standard_error / b.standard_error - 1 for a, b in pairs if b.standard_error]
    every = {"headline": headlines, "gain": gains, "error": errors}
    return {name: float(np.abs(each).max(initial=0)) for name, each in every.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=5000)
    parser.add_argument("--methods", default="linked,linked-trees")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--two", action="store_true", help="with the lead as the coordinator")
    options = parser.parse_args()
    own, methods = "local,local-trees", tuple(options.methods.split(","))
    print("| Study | Rows | Headline | Gain | Standard error | Rounds | MB | CPU s |")
    print("|---" * 8 + "|")
    for task in TASKS:
        for hard in False, True:
            study = made_up(task, options.people, weights=hard, repeats=hard, two=options.two)
            with TemporaryDirectory() as folder:
                trained = Trained.of(study, methods, Path(folder))
                plain, began = trained.plain(), time.process_time()
                runs = [trained.on_shares(own, seed) for seed in range(options.repeats)]
            seconds = (time.process_time() - began) / len(runs)
            worst = pd.DataFrame([gaps(run.value, plain) for run in runs]).max()
            assert plain.evaluation
            print(
                f"| {task}{', weights and repeats' * hard} | {plain.evaluation.held_out:,} | "
                f"{worst['headline']:.4f} | {worst['gain']:.4f} | {worst['error']:.0%} | "
                f"{runs[0].rounds} | {runs[0].result(None).bytes / 1e6:.0f} | "
                f"{seconds:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
