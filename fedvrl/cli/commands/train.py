"""``fedvrl train``."""

from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli import console
from fedvrl.cli.options import Engine, StudyFile
from fedvrl.methods import choose_engine, method_named, names


def command(
    study: StudyFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the model's parts go.")],
    method: Annotated[
        str, typer.Option(metavar="M", help=f"One of: {', '.join(names(lambda m: m.federated))}.")
    ] = "linked",
    engine: Engine = "paillier",
) -> None:
    """Train one joint model in a simulation, and write each party's part of it."""
    from fedvrl.report.terminal import linkage_sentence
    from fedvrl.report.words import byte_size
    from fedvrl.study import Study
    from simulations.training import train_into

    agreed = Study.load(study)
    outcome = train_into(agreed, method, engine, out)
    lines = [
        f"Trained {method} in {outcome.seconds:.1f} s, with {outcome.rounds} rounds and "
        f"{byte_size(outcome.bytes)} of traffic."
    ]
    if (used := method_named(method).engine_for(choose_engine(engine)).name) != engine:
        lines.append(f"It ran on the {used} engine: {engine} cannot serve it.")
    if outcome.linkage:
        lines.append(linkage_sentence(outcome.linkage))
    if agreed.holdout or agreed.holdout_from:
        lines.append(f"{agreed.lead}'s held-out rows were not used. To use all, set holdout = 0.")
    lines += [
        f"Wrote a part and a private key for each of {', '.join(agreed.names)} in {out}.",
        f"A simulation: its keys, shuffles and noise follow from seed {agreed.seed}.",
    ]
    console.out.print(console.plain("\n".join(lines)), soft_wrap=True)
